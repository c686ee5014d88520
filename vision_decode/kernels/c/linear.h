/* Linear layers, with what comes just before and after them. Weights have a scale for each output. */
#pragma once
#include "team.h"
#include "tile.h"

#define BLOCK_ROWS (12 * TILE_ROWS) /* their sums stay in the nearest cache while a panel passes by */

/* The work that a thread takes at once, in rows times slabs. A long run keeps a block of rows in one thread's cache. */
#define SHORT_RUN (256 * TILE_ROWS)
#define LONG_RUN (576 * BLOCK_ROWS)

enum { IDENTITY, GELU, SILU };

typedef struct {
    uint8_t *panels;
    float *scales, *bias; /* padded to whole panels */
    float *gain;          /* of the norm on the way in, if there is one, padded; it is RMS unless `centred` */
    float *group_scales;  /* [panels, groups, N], if each group of an output has a scale of its own */
    float *balance;       /* [2, padded inputs]: a factor for each input and what is then taken from it, if any */
    long inputs, outputs, gated, centred, mixed;
    double eps;
} Matrix;

#ifdef SHORT_SUMS /* which hold no more than one group */
#define IS_EVEN(m) 0
#else
#define IS_EVEN(m) (m)->mixed
#endif

/* Where a product goes: into `floats`, added to them if `add`, or rounded into `groups` for the next product. */
typedef struct {
    float *floats;
    long add, activation;
    Group *groups;
    long panel_rows; /* if not 0, `floats` is [panels, panel_rows, N] */
} Target;

/* From one row of a target's floats to the next. */
INLINE long stride_of(const Matrix *m, const Target *target) { return target->panel_rows ? N : m->outputs; }

INLINE float *floats_at(const Matrix *m, const Target *target, long row, long p) {
    return target->floats ? target->floats + row * stride_of(m, target) + p * N * MAX(target->panel_rows, 1) : NULL;
}

static void team_pack(Team *team, const Matrix *m, const float *weights) {
    const long groups = PARTS(m->inputs, N);
    float padded[groups * N];
    memset(padded, 0, sizeof padded);
    SHARE(p, PARTS(m->outputs, N), 1)
        for (long n = p * N; n < MIN(p * N + N, m->outputs); n++) {
            memcpy(padded, weights + n * m->inputs, m->inputs * sizeof(float));
            uint8_t *panel = m->panels + p * groups * N * N;
            const int parts = m->mixed ? mix(padded, groups * N) : 1;
            m->scales[n] = m->group_scales ? 1 : pack_column(padded, groups, panel, n % N) / parts;
            for (long g = 0; m->group_scales && g < groups; g++)
                m->group_scales[(p * groups + g) * N + n % N] = pack_column(padded + g * N, 1, panel + g * N * N, n % N);
        }
}

INLINE const float *copy_padded(float *to, const float *from, long width) {
    if (width % N == 0) return from;
    EACH(i) FLOATS(to + width / N * N + i) = ALL(0);
    return memcpy(to, from, width * sizeof(float));
}

/* `x` is padded with zeros, and may be `row` itself. */
static void normalise(const Matrix *m, const float *x, float *row, long padded) {
    Floats sums = {0}, squares[2] = {0};
    for (long i = 0; m->centred && i < padded; i += 2 * LANES) sums += FLOATS(x + i) + FLOATS(x + i + LANES);
    const float mean = total(sums) / m->inputs;
    for (long i = m->inputs; i < padded; i++) row[i] = mean;
    for (long i = 0; i < padded; i += 2 * LANES)
        UNROLL for (int j = 0; j < 2; j++) squares[j] += (FLOATS(x + i + j * LANES) - mean) * (FLOATS(x + i + j * LANES) - mean);
    const float inverse = 1 / __builtin_sqrtf(total(squares[0] + squares[1]) / m->inputs + (float)m->eps);
    for (long i = 0; i < padded; i += LANES) FLOATS(row + i) = (FLOATS(x + i) - mean) * inverse * FLOATS(m->gain + i);
}

static void prepare_row(const Matrix *m, const float *given, Rows to) {
    const long groups = PARTS(m->inputs, N), padded = groups * N;
    float row[padded] ALIGNED, spare[padded] ALIGNED;
    const float *x = copy_padded(row, given, m->inputs);
    if (m->gain) normalise(m, x, row, padded), x = row;
    if (m->gated) {
        const float *up = copy_padded(spare, given + m->inputs, m->inputs);
        for (long i = 0; i < padded; i += LANES) FLOATS(row + i) = times_sigmoid(FLOATS(x + i) * FLOATS(up + i), FLOATS(x + i));
        x = row;
    }
    for (long i = 0; m->balance && i < padded; i += LANES)
        FLOATS(row + i) = FLOATS(x + i) * FLOATS(m->balance + i) - FLOATS(m->balance + padded + i);
    if (m->mixed) mix(row, padded);
    (IS_EVEN(m) ? pack_even_row : pack_row)(m->balance ? row : x, groups, to);
}

/* The outputs of panel `p` for `count` rows from `first` on, from their sums. Loops are short, so that rows overlap. */
INLINE void finish(const Matrix *m, long first, long count, long p, float sums[][N], const Target *target) {
    Floats scales[VECTORS], bias[VECTORS];
    EACH(i) scales[i / LANES] = FLOATS(m->scales + p * N + i), bias[i / LANES] = FLOATS(m->bias + p * N + i);
#define OUTPUT(r, i) (FLOATS(sums[r] + i) * scales[i / LANES] + bias[i / LANES])
    const long width = MIN(N, m->outputs - p * N), stride = stride_of(m, target);
    float *to = floats_at(m, target, first, p);
    if (!target->activation && !target->groups && width == N) {
        if (target->add) for (long r = 0; r < count; r++) EACH(i) FLOATS(to + r * stride + i) += OUTPUT(r, i);
        else for (long r = 0; r < count; r++) EACH(i) FLOATS(to + r * stride + i) = OUTPUT(r, i);
        return;
    }
    /* The tanh form of GELU is x·sigmoid of a cubic. A rough power errs far less than the product before it. */
    const int gelu = target->activation == GELU;
    const float linear = -LOG2_E * (gelu ? 1.59576912f : 1), cubic = -LOG2_E * (gelu ? 0.07135482f : 0);
    for (long r = 0; r < count; r++) EACH(i) FLOATS(sums[r] + i) = OUTPUT(r, i);
    for (long r = 0; target->activation && r < count; r++)
        EACH(i) {
            const Floats x = FLOATS(sums[r] + i), exponent = x * (linear + cubic * x * x) + ROUGH_ZERO;
            FLOATS(sums[r] + i) = x / (1.f + rough_power_of_two(minimum(exponent, ALL(ROUGH_ZERO + 60)), 1));
        }
    for (long r = 0; !target->groups && r < count; r++, to += stride) {
        long i = 0;
        for (; i + LANES <= width; i += LANES) FLOATS(to + i) = target->add ? FLOATS(to + i) + FLOATS(sums[r] + i) : FLOATS(sums[r] + i);
        for (; i < width; i++) to[i] = target->add ? to[i] + sums[r][i] : sums[r][i];
    }
}

/* Rows are rounded into blocks of about equal size, each in one piece of memory. */
INLINE long block_size(long rows) { return PARTS(PARTS(rows, TILE_ROWS), PARTS(rows, BLOCK_ROWS)) * TILE_ROWS; }

INLINE Rows block_at(Group *x, long groups, long rows, long first) {
    return (Rows){x + first * groups, MIN(block_size(rows), rows - first)};
}

INLINE Rows row_at(Group *x, long groups, long rows, long row) {
    const long within = row % block_size(rows);
    return from_row(block_at(x, groups, rows, row - within), within);
}

static void team_product(Team *team, const Matrix *m, Group *x, long rows, Target target) {
    const long groups = PARTS(m->inputs, N), panels = PARTS(m->outputs, N);
    const long size = block_size(rows);
    SHARE(piece, PARTS(rows, size) * panels, 1 + (rows < STRIP_ROWS ? SHORT_RUN : LONG_RUN) / size / groups) {
        const long first = piece / panels * size, p = piece % panels, width = MIN(N, m->outputs - p * N);
        const float *scales = m->group_scales ? m->group_scales + p * groups * N : NULL;
        const long count = MIN(size, rows - first);
        Group *rounded = target.groups ? target.groups + first * panels + p * count : NULL;
        const float *to = rounded ? (float *)rounded : floats_at(m, &target, first, p);
        const long stride = rounded ? sizeof(Group) / sizeof(float) : stride_of(m, &target);
        const Panel panel = {m->panels + p * groups * N * N, groups, width, scales, to, stride, .has_next = 1};
        float out[BLOCK_ROWS][N] ALIGNED, steps[BLOCK_ROWS];
        if (width < N) memset(out, 0, count * sizeof *out);
        fetch(m->scales + p * N, N * sizeof(float));
        fetch(m->bias + p * N, N * sizeof(float));
        (IS_EVEN(m) ? multiply_even : multiply)(count, block_at(x, groups, rows, first), &panel, out);
        finish(m, first, count, p, out, &target);
        if (!rounded) continue;
        for (long r = 0; r < count; r++) steps[r] = step_for(out[r], 1);
        for (long r = 0; r < count; r++) round_group(out[r], steps[r], rounded + r);
    }
}

/* A thread that waits is seldom the one to take the first panels, so it fetches those after them. */
static void expect(Team *team, const Matrix *m) {
    const long size = PARTS(m->inputs, N) * PARTS(m->outputs, N) * N * N;
    if (team->ahead_end == m->panels + size) return;
    team->ahead = m->panels + size * 3 / 8;
    team->ahead_end = m->panels + size;
}

/* `scratch` has a Group for each of x's. */
static void team_linear(Team *team, const Matrix *m, const float *x, Group *scratch, long rows, Target target) {
    expect(team, m);
    SHARE(r, rows, 32) {
        for (long i = 0; r + 2 < rows && i < m->inputs; i += 16) __builtin_prefetch(x + (r + 2) * m->inputs * (1 + m->gated) + i);
        prepare_row(m, x + r * m->inputs * (1 + m->gated), row_at(scratch, PARTS(m->inputs, N), rows, r));
    }
    team_product(team, m, scratch, rows, target);
}

/* down(activation(up(x))). What lies between the two exists only in 8 bits, behind x's groups in `scratch`. */
static void team_feed_forward(Team *team, const Matrix *up, const Matrix *down, const float *x, Group *scratch,
                              long rows, Target target) {
    Group *hidden = scratch + rows * PARTS(up->inputs, N);
    team_linear(team, up, x, scratch, rows, (Target){.activation = target.activation, .groups = hidden});
    team_product(team, down, hidden, rows, (Target){target.floats, target.add});
}
