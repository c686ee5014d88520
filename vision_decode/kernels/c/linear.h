/* Linear layers, with what comes just before and after them. Weights have a scale for each output. */
#pragma once
#include "team.h"
#include "tile.h"

#define BLOCK_ROWS (12 * TILE_ROWS) /* their sums stay in the nearest cache while a panel passes by */

enum { IDENTITY, GELU, SILU };

typedef struct {
    uint8_t *panels;
    float *scales, *bias; /* padded to whole panels */
    float *gain;          /* of the norm on the way in, if there is one, padded; it is RMS unless `centred` */
    float *group_scales;  /* [panels, groups, N], if each group of an output has a scale of its own */
    float *balance;       /* [2, padded inputs]: a factor for each input and what is then taken from it, if any */
    long inputs, outputs, gated, centred;
    double eps;
} Matrix;

/* Where a product goes: into `floats`, added to them if `add`, or rounded into `groups` for the next product. */
typedef struct {
    float *floats;
    long add, activation;
    Group *groups;
} Target;

static void team_pack(Team *team, const Matrix *m, const float *weights) {
    const long groups = PARTS(m->inputs, N);
    float padded[groups * N];
    memset(padded, 0, sizeof padded);
    SHARE(p, PARTS(m->outputs, N), 1)
        for (long n = p * N; n < MIN(p * N + N, m->outputs); n++) {
            memcpy(padded, weights + n * m->inputs, m->inputs * sizeof(float));
            uint8_t *panel = m->panels + p * groups * N * N;
            m->scales[n] = m->group_scales ? 1 : pack_column(padded, groups, panel, n % N);
            for (long g = 0; m->group_scales && g < groups; g++)
                m->group_scales[(p * groups + g) * N + n % N] = pack_column(padded + g * N, 1, panel + g * N * N, n % N);
        }
}

INLINE void copy_padded(float *to, const float *from, long width) {
    if (width % N) memset(to + width / N * N, 0, N * sizeof(float));
    memcpy(to, from, width * sizeof(float));
}

static void normalise(const Matrix *m, float *row, long padded) {
    Floats sums = {0}, squares = {0};
    for (long i = 0; m->centred && i < padded; i += 2 * LANES) sums += FLOATS(row + i) + FLOATS(row + i + LANES);
    const float mean = total(sums) / m->inputs;
    for (long i = m->inputs; i < padded; i++) row[i] = mean;
    for (long i = 0; i < padded; i += 2 * LANES) {
        const Floats first = FLOATS(row + i) - mean, second = FLOATS(row + i + LANES) - mean;
        squares += first * first + second * second;
    }
    const float inverse = 1 / __builtin_sqrtf(total(squares) / m->inputs + (float)m->eps);
    for (long i = 0; i < padded; i += LANES) FLOATS(row + i) = (FLOATS(row + i) - mean) * inverse * FLOATS(m->gain + i);
}

static void prepare_row(const Matrix *m, const float *x, Rows to) {
    const long groups = PARTS(m->inputs, N), padded = groups * N;
    if (!m->gated && !m->gain && !m->balance && padded == m->inputs) return pack_row(x, groups, to);
    float row[padded] ALIGNED, up[padded] ALIGNED;
    copy_padded(row, x, m->inputs);
    if (m->gain) normalise(m, row, padded);
    if (m->gated) {
        copy_padded(up, x + m->inputs, m->inputs);
        for (long i = 0; i < padded; i += LANES)
            FLOATS(row + i) = times_sigmoid(FLOATS(row + i) * FLOATS(up + i), FLOATS(row + i));
    }
    for (long i = 0; m->balance && i < padded; i += LANES)
        FLOATS(row + i) = FLOATS(row + i) * FLOATS(m->balance + i) - FLOATS(m->balance + padded + i);
    pack_row(row, groups, to);
}

/* The outputs of panel `p` for one row, from their sums `v`. */
INLINE void finish(const Matrix *m, long row, long p, float *v, const Target *target) {
    EACH(i) FLOATS(v + i) = FLOATS(v + i) * FLOATS(m->scales + p * N + i) + FLOATS(m->bias + p * N + i);
    if (target->activation) {
        /* The tanh form of GELU is x·sigmoid of a cubic. */
        const float linear = target->activation == GELU ? 1.59576912f : 1;
        const float cubic = target->activation == GELU ? 0.07135482f : 0;
        EACH(i) {
            const Floats x = FLOATS(v + i);
            FLOATS(v + i) = times_sigmoid(x, x * (linear + cubic * x * x));
        }
    }
    if (target->groups) return;
    float *to = target->floats + row * m->outputs + p * N;
    if (p * N + N > m->outputs) {
        for (long i = 0; i < m->outputs - p * N; i++) to[i] = target->add ? to[i] + v[i] : v[i];
    } else if (target->add) {
        EACH(i) FLOATS(to + i) += FLOATS(v + i);
    } else {
        EACH(i) FLOATS(to + i) = FLOATS(v + i);
    }
}

static void team_product(Team *team, const Matrix *m, Group *x, long rows, Target target) {
    const long groups = PARTS(m->inputs, N), panels = PARTS(m->outputs, N);
    const long tiles = PARTS(rows, TILE_ROWS), blocks = PARTS(rows, BLOCK_ROWS);
    SHARE(piece, blocks * panels, 1 + 256 / tiles * blocks / groups) {
        const long block = piece / panels, p = piece % panels, width = MIN(N, m->outputs - p * N);
        const long first = tiles * block / blocks * TILE_ROWS, last = MIN(tiles * (block + 1) / blocks * TILE_ROWS, rows);
        const float *scales = m->group_scales ? m->group_scales + p * groups * N : NULL;
        const float *to = target.floats ? target.floats + first * m->outputs + p * N : NULL;
        const Panel panel = {m->panels + p * groups * N * N, groups, width, scales, to, m->outputs};
        const long count = last - first;
        float out[BLOCK_ROWS][N] ALIGNED, steps[BLOCK_ROWS];
        if (width < N) memset(out, 0, count * sizeof *out);
        fetch(m->scales + p * N, N * sizeof(float));
        fetch(m->bias + p * N, N * sizeof(float));
        multiply(count, (Rows){x + first, rows}, &panel, out);
        for (long r = 0; r < count; r++) finish(m, first + r, p, out[r], &target);
        if (!target.groups) continue;
        for (long r = 0; r < count; r++) steps[r] = step_for(out[r], 1);
        for (long r = 0; r < count; r++) round_group(out[r], steps[r], target.groups + p * rows + first + r);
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
    SHARE(r, rows, 32) prepare_row(m, x + r * m->inputs * (1 + m->gated), (Rows){scratch + r, rows});
    team_product(team, m, scratch, rows, target);
}

/* down(activation(up(x))). What lies between the two exists only in 8 bits, behind x's groups in `scratch`. */
static void team_feed_forward(Team *team, const Matrix *up, const Matrix *down, const float *x, Group *scratch,
                              long rows, Target target) {
    Group *hidden = scratch + rows * PARTS(up->inputs, N);
    team_linear(team, up, x, scratch, rows, (Target){.activation = target.activation, .groups = hidden});
    team_product(team, down, hidden, rows, (Target){target.floats, target.add});
}
