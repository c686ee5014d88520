/* Rounding to 8 bits.
 *
 * A row has one scale for each group of 64 inputs, so an outlier costs precision only in its own group and nothing
 * needs calibrating. A row that was mixed is as exact with one scale, which saves a conversion for each group.
 * A panel holds 64 columns as [input / DEPTH][column][input % DEPTH], the order in which the instructions read them.
 */
#pragma once
#include "vectors.h"

#define DEPTH (4 * STACKED)

typedef struct {
    int8_t values[N];
    float scale;
    int32_t start; /* of its sums */
} Group;

/* Rounded rows, as [group][row]. */
typedef struct {
    Group *first;
    long stride;
} Rows;

INLINE Rows from_row(Rows rows, long row) { return (Rows){rows.first + row, rows.stride}; }

INLINE void round_group(const float *x, float step, Group *group) {
    group->start = to_bytes(x, 1 / step, group->values);
    group->scale = step;
}

static void pack_row(const float *x, long groups, Rows to) {
    float steps[groups]; /* apart, so that the processor overlaps the groups' long chains */
    for (long g = 0; g < groups; g++) steps[g] = step_for(x + g * N, 1);
    for (long g = 0; g < groups; g++) round_group(x + g * N, steps[g], to.first + g * to.stride);
}

/* With one scale for the row, its sums run on from group to group, starting from the first one's `start`. */
static void pack_even_row(const float *x, long groups, Rows to) {
    float tops[N] ALIGNED = {0};
    for (long g = 0; g < groups; g++)
        EACH(i) FLOATS(tops + i) = maximum(FLOATS(tops + i), (Floats)(INTEGERS(x + g * N + i) & INT32_MAX));
    const float step = step_for(tops, 1) + (*x - *x); /* a norm's NaN fills its row, and must be passed on */
    for (long g = 0; g < groups; g++) round_group(x + g * N, step, to.first + g * to.stride);
    for (long g = 1; g < groups; g++) to.first->start += to.first[g * to.stride].start - EMPTY_SUM;
}

/* A Hadamard transform between up to 16 parts of a row, which spreads an outlier over them all. Two rows that went
 * through it have their old product, times the count that it returns. */
static int mix(float *x, long width) {
    int parts = 1;
    for (long half = width / 2; parts < 16 && half % 16 == 0; half /= 2, parts *= 2)
        for (long start = 0; start < width; start += 2 * half)
            for (long i = start; i < start + half; i += LANES) {
                const Floats a = FLOATS(x + i), b = FLOATS(x + i + half);
                FLOATS(x + i) = a + b, FLOATS(x + i + half) = a - b;
            }
    return parts;
}

/* Writes whole groups of values as one column of a panel. Returns their scale. */
static float pack_column(const float *x, long groups, uint8_t *panel, long column) {
    float step = 0;
    for (long g = 0; g < groups; g++) step = MAX(step, step_for(x + g * N, 0));
    for (long g = 0; g < groups; g++) {
        Group group;
        round_group(x + g * N, step, &group);
        UNROLL for (int k = 0; k < N; k += 4) {
            uint8_t *to = panel + (g * N + k - k % DEPTH) * N + DEPTH * column + k % DEPTH;
            *(uint32_t *)to = *(uint32_t *)(group.values + k) ^ ZERO * 0x01010101u;
        }
    }
    return step;
}
