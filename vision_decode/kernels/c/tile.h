/* The product of some rows with a panel. Every row is computed on its own, so its result does not depend on its batch. */
#pragma once
#include "rounding.h"

#define TILE_ROWS 6
#define STRIP_ROWS (4 * TILE_ROWS) /* with fewer the limit is memory, which slabs read in order */
#define FETCHING_TILES 8 /* that share the fetching of the next slab, which in one burst would stall them */

typedef struct {
    const uint8_t *bytes;
    long groups, columns;
    const float *scales; /* [groups, N] if its columns have a scale for each group */
    const float *target; /* where the caller will put the result, if it is worth fetching meanwhile */
    long target_stride;
    int has_next; /* the panel that follows it in memory is the next to be used */
} Panel;

/* One group of a panel. */
typedef struct {
    const uint8_t *bytes;
    const float *scales;
    long columns;
} Slab;

typedef Integers Sums[TILE_ROWS / STACKED][STACKED * VECTORS];

INLINE void start_sums(const int rows, const int vectors, const Group *a, Sums sums) {
    UNROLL for (int r = 0; r < rows; r += STACKED)
        UNROLL for (int c = 0; c < STACKED * vectors; c++) sums[r / STACKED][c] = first_sums(a[r].start);
}

/* One group of some rows, times a strip of a slab. `streaming` is for a slab that is not in the cache yet. */
INLINE void sum_group(const int rows, const int vectors, const int streaming, const Group *a, const uint8_t *strip, Sums sums) {
    UNROLL for (int k = 0; k < N; k += DEPTH) {
        Integers weights[STACKED * VECTORS];
        UNROLL for (int c = 0; c < STACKED * vectors; c++) {
            const uint8_t *from = strip + k * N + 4 * c * LANES;
            weights[c] = INTEGERS(from);
            if (streaming && c * LANES % 16 == 0) __builtin_prefetch(from + (rows > 1 ? N * N : N * N / 4));
        }
        UNROLL for (int r = 0; r < rows; r += STACKED) {
            const __auto_type inputs = inputs_at(a[r].values + k, a[MIN(r + 1, rows - 1)].values + k);
            UNROLL for (int c = 0; c < STACKED * vectors; c += 2) add_products(sums[r / STACKED] + c, weights + c, inputs);
        }
    }
}

/* out = before + a·slab, for a tile of rows. */
INLINE void add_tile(const int rows, const int scaled, const int streaming, const Group *a, Slab slab,
                     const float before[][N], float out[][N]) {
    /* With few rows the limit is memory, which is fastest read in order, and there are registers for wider strips. */
    const int vectors = rows > 2 ? TILE_VECTORS : rows == 2 ? 4 : MIN(VECTORS, 8 / STACKED);
    long strip = 0;
    do {
        Sums sums;
        start_sums(rows, vectors, a, sums);
        sum_group(rows, vectors, streaming, a, slab.bytes + DEPTH * strip, sums);
        __asm__ volatile("" ::: "memory"); /* or GCC keeps `out` in the registers that the sums need */
        UNROLL for (int r = 0; r < rows; r++) {
            const float scale = a[r].scale;
            Floats results[VECTORS]; /* stored together, which Arm does in pairs */
            UNROLL for (int c = 0; c < vectors; c++) {
                const long column = strip + c * LANES;
                Floats sum = sums_of(sums[r / STACKED], r % STACKED, c);
                if (scaled) sum *= FLOATS(slab.scales + column);
                results[c] = sum * scale + FLOATS(before[r] + column);
            }
            UNROLL for (int c = 0; c < vectors; c++) FLOATS(out[r] + strip + c * LANES) = results[c];
        }
    } while (vectors < VECTORS && (strip += vectors * LANES) < slab.columns);
}

INLINE void fetch(const void *from, const int bytes) {
    UNROLL for (int i = 0; i < bytes; i += 64) __builtin_prefetch((const char *)from + i);
}

/* A slab stays in the nearest cache while all rows pass by. */
INLINE void add_slabs(const int scaled, long rows, Rows a, const Panel *panel, float out[][N]) {
    static const float zeros[TILE_ROWS][N] ALIGNED;
    const int share = N * N / FETCHING_TILES;
    for (long g = 0; g < panel->groups; g++, a.first += a.stride) {
        const Slab slab = {panel->bytes + g * N * N, scaled ? panel->scales + g * N : NULL, panel->columns};
        long r = 0;
        if (scaled) fetch(slab.scales + 2 * N, N * sizeof(float));
#define ADD(count, streaming) \
    add_tile(count, scaled, streaming, a.first + r, slab, g ? (const float (*)[N])out + r : zeros, out + r), r += count
        if (TILE_ROWS <= rows && rows < (FETCHING_TILES - 1) * TILE_ROWS) ADD(TILE_ROWS, 1);
        for (const uint8_t *ahead = slab.bytes + N * N; r + TILE_ROWS <= rows; ahead += share) {
            if (r < FETCHING_TILES * TILE_ROWS) fetch(ahead, share);
            fetch(a.first + a.stride + r, TILE_ROWS * sizeof(Group));
            if (panel->target && g < N / 16) /* a line of each row */
                UNROLL for (int i = 0; i < TILE_ROWS; i++)
                    __builtin_prefetch(panel->target + (r + i) * panel->target_stride + 16 * g, 1, 2);
            ADD(TILE_ROWS, 0);
        }
        if (r + 4 <= rows) ADD(4, 1);
        if (r + 2 <= rows) ADD(2, 1);
        if (r < rows) ADD(1, 1);
#undef ADD
    }
}

/* The same bits, from tiles half as wide whose totals stay in registers. Stores of 512 bits hold up the products. */
INLINE void add_strips(const int scaled, long rows, Rows a, const Panel *panel, float out[][N]) {
    const uint8_t *ahead = panel->bytes + panel->groups * N * N;
    for (long strip = 0; strip < panel->columns; strip += 2 * LANES)
        for (long next = 0; next < rows; next += TILE_ROWS) {
            const long first = MIN(next, rows - TILE_ROWS); /* the last tile may overlap the one before */
            Floats totals[TILE_ROWS][2] = {0};
#define EACH_TOTAL UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int c = 0; c < 2; c++)
            if (panel->target) EACH_TOTAL __builtin_prefetch(panel->target + (first + r) * panel->target_stride + strip + c * LANES, 1);
            for (long g = 0; g < panel->groups; g++) {
                const Group *inputs = a.first + g * a.stride + first;
                Sums sums;
                if (panel->has_next) UNROLL for (int i = 0; i < 3; i++) __builtin_prefetch(ahead, 0, 2), ahead += 64;
                start_sums(TILE_ROWS, 2, inputs, sums);
                sum_group(TILE_ROWS, 2, 0, inputs, panel->bytes + g * N * N + DEPTH * strip, sums);
                EACH_TOTAL {
                    Floats sum = sums_of(sums[r / STACKED], r % STACKED, c);
                    if (scaled) sum *= FLOATS(panel->scales + g * N + strip + c * LANES);
                    totals[r][c] = sum * inputs[r].scale + totals[r][c];
                }
            }
            EACH_TOTAL FLOATS(out[first + r] + strip + c * LANES) = totals[r][c];
        }
}

/* out = a·panel */
static __attribute__((noinline)) void multiply(long rows, Rows a, const Panel *panel, float out[][N]) {
    const int in_strips = LANES == 16 && rows >= STRIP_ROWS;
    if (in_strips && panel->scales) add_strips(1, rows, a, panel, out);
    else if (in_strips) add_strips(0, rows, a, panel, out);
    else if (panel->scales) add_slabs(1, rows, a, panel, out);
    else add_slabs(0, rows, a, panel, out);
}

/* The sums stay whole numbers, in registers, from the first group to the last. */
INLINE void multiply_even_tiles(const int tile, long rows, Rows a, const Panel *panel, float out[][N]) {
    const int width = TILE_VECTORS * LANES;
    const uint8_t *ahead = panel->bytes + panel->groups * N * N;
    for (long strip = 0; strip < panel->columns; strip += width)
        for (long next = 0; next < rows; next += tile) {
            const long first = MIN(next, rows - tile);
            Sums sums;
            UNROLL for (int r = 0; r < tile; r++)
                UNROLL for (int i = 0; i < width; i += 16)
                    __builtin_prefetch(panel->target + (first + r) * panel->target_stride + strip + i, 1);
            start_sums(tile, TILE_VECTORS, a.first + first, sums);
            for (long g = 0; g < panel->groups; g++) {
                UNROLL for (int i = 0; i < PARTS(TILE_ROWS * width, N); i++) __builtin_prefetch(ahead, 0, 2), ahead += 64;
                sum_group(tile, TILE_VECTORS, 0, a.first + g * a.stride + first, panel->bytes + g * N * N + DEPTH * strip, sums);
            }
            UNROLL for (int r = 0; r < tile; r++)
                UNROLL for (int c = 0; c < TILE_VECTORS; c++) {
                    const Integers whole = integers_of(sums[r / STACKED], r % STACKED, c) - EMPTY_SUM;
                    FLOATS(out[first + r] + strip + c * LANES) = AS_FLOATS(whole) * a.first[first + r].scale;
                }
        }
}

/* As `multiply`, for rows from `pack_even_row`. */
static __attribute__((noinline)) void multiply_even(long rows, Rows a, const Panel *panel, float out[][N]) {
    if (rows >= TILE_ROWS) multiply_even_tiles(TILE_ROWS, rows, a, panel, out);
    else multiply_even_tiles(1, rows, a, panel, out);
}
