/* Unmasked attention with both products in 8 bits.
 *
 * Queries are the columns of both products, so the softmax runs down columns and needs no sums across a vector.
 */
#pragma once
#include "linear.h"

#define WIDEST_HEAD (2 * N)

typedef struct {
    const float *qkv; /* [windows, tokens, 3, heads, size] */
    float *y;         /* [windows, tokens, heads, size] */
    Group *groups;    /* for each window and head, its keys [size / N, tokens] and its values [tokens / N, size] */
    float *notes;     /* for each window and head, a `Notes` */
    long windows, tokens, heads, size;
    Group *rounded;   /* if given, heads are N wide, `qkv` is [3, heads, windows, tokens, N], and this takes y's place */
} Attention;

typedef struct {
    float balance[WIDEST_HEAD], mean_value[WIDEST_HEAD];
} Notes;

typedef struct {
    const float *q, *k, *v;
    Rows keys, values;
    Notes *notes;
    long stride, size_groups, token_groups, first_row, number;
} Head;

INLINE Head head_at(const Attention *a, long index) {
    const long width = a->heads * a->size, first = index / a->heads * a->tokens, number = index % a->heads;
    const long size_groups = PARTS(a->size, N), token_groups = PARTS(a->tokens, N);
    const long stride = a->rounded ? N : 3 * width, apart = a->rounded ? a->windows * a->tokens * N : a->size;
    const float *q = a->qkv + first * stride + number * apart;
    Group *keys = a->groups + index * (a->tokens * size_groups + a->size * token_groups);
    Group *values = keys + a->tokens * size_groups;
    return (Head){q, q + a->heads * apart, q + 2 * a->heads * apart, {keys, a->tokens}, {values, a->size},
                  (Notes *)a->notes + index, stride, size_groups, token_groups, first, number};
}

/* Tokens lie too far apart for the processor to see what comes next. */
INLINE void fetch_ahead(const float *token, long stride, long size) { fetch(token + 8 * stride, size * sizeof(float)); }

/* Taking out the mean key and value, and trading size between q and k, change no result. All three save bits. */
static void pack_head(const Attention *a, const Head *h) {
    const long size = a->size, tokens = a->tokens, every = tokens < 4 * N ? 1 : 5; /* a sample of tokens will do */
    float mean_key[WIDEST_HEAD] ALIGNED, row[WIDEST_HEAD] ALIGNED = {0};
    for (long i = 0; i < size; i += LANES) {
        Floats keys = {0}, values = {0}, key_squares = {0}, query_squares = {0};
        for (long at = i; at < tokens * h->stride; at += every * h->stride) {
            keys += FLOATS(h->k + at);
            values += FLOATS(h->v + at);
            key_squares += FLOATS(h->k + at) * FLOATS(h->k + at);
            query_squares += FLOATS(h->q + at) * FLOATS(h->q + at);
        }
        const float share = 1.f / PARTS(tokens, every);
        const Floats mean = FLOATS(mean_key + i) = keys * share;
        const Floats variance = maximum(key_squares * share - mean * mean, ALL(0));
        FLOATS(h->notes->balance + i) = square_root(square_root((variance + 1e-6f) / (query_squares * share + 1e-6f)));
        FLOATS(h->notes->mean_value + i) = values * share;
    }
    for (long t = 0; t < tokens; t++) {
        const float *key = h->k + t * h->stride;
        fetch_ahead(key, h->stride, size);
        for (long i = 0; i < size; i += LANES)
            FLOATS(row + i) = (FLOATS(key + i) - FLOATS(mean_key + i)) / FLOATS(h->notes->balance + i);
        pack_row(row, h->size_groups, from_row(h->keys, t));
    }
    for (long g = 0; g < h->token_groups; g++) {
        float turned[size][N] ALIGNED;
        for (long t = g * N; t < g * N + N; t += SIDE)
            for (long i = 0; i < size; i += SIDE) {
                const Side mean = *(Side *)(h->notes->mean_value + i);
                Side square[SIDE] = {0};
                fetch_ahead(h->v + (t + SIDE + i / SIDE) * h->stride, h->stride, size);
                UNROLL for (int j = 0; j < SIDE; j++)
                    if (t + j < tokens) square[j] = *(Side *)(h->v + (t + j) * h->stride + i) - mean;
                transpose(square);
                UNROLL for (int j = 0; j < SIDE; j++) *(Side *)(turned[i + j] + t % N) = square[j];
            }
        for (long i = 0; i < size; i++) pack_row(turned[i], 1, from_row(h->values, g * size + i));
    }
}

/* Four bytes for each of a vector of columns, as the `part`th four of their DEPTH. */
INLINE void store_quads(uint8_t *panel, int part, Words quads) {
    if (DEPTH == 4) INTEGERS(panel) = (Integers)quads;
    else UNROLL for (int i = 0; i < LANES; i++) ((uint32_t *)(panel + DEPTH * i))[part] = quads[i];
}

/* From one vector of queries' scores for a group of keys to their weights, rounded against the group's own peak so
 * that one huge weight does not erase the rest. Notes that peak, the step of the rounding and the weights' sum. */
INLINE void weigh(float *scores, Floats scale, uint8_t *weights, float *peak, float *step, float *sum) {
    Floats tops[4];
    UNROLL for (int j = 0; j < 4; j++) tops[j] = FLOATS(scores + j * N);
    for (int k = 4; k < N; k += 4)
        UNROLL for (int j = 0; j < 4; j++) tops[j] = maximum(tops[j], FLOATS(scores + (k + j) * N));
    const Floats offset = ROUGH_ZERO - maximum(maximum(tops[0], tops[1]), maximum(tops[2], tops[3])) * scale;
    FLOATS(peak) = ROUGH_ZERO - offset;
#ifdef SHORT_SUMS
    Floats squares[2] = {0};
    for (int k = 0; k < N; k += 4)
        UNROLL for (int j = 0; j < 4; j++) {
            const Floats weight = FLOATS(scores + (k + j) * N) = rough_power_of_two(FLOATS(scores + (k + j) * N) * scale + offset, 1);
            squares[j / 2] += weight * weight;
        }
    const Floats factor = HALF_LENGTH / square_root(maximum(squares[0], squares[1]));
#define WEIGHT(score) ((score) * factor)
#else
    const float factor = 127 + 127 * (ZERO > 0); /* a panel's bytes are unsigned only where they have a ZERO */
#define WEIGHT(score) rough_power_of_two((score) * scale + offset, factor)
#endif
    Integers sums[2] = {0};
    for (int k = 0; k < N; k += 4) {
        Words whole[4]; /* adding 2²³ rounds, and leaves the whole number alone in the low three bytes */
        UNROLL for (int j = 0; j < 4; j++) whole[j] = (Words)(WEIGHT(FLOATS(scores + (k + j) * N)) + 0x1p23f);
        const Words bytes = (whole[0] & 255) | whole[1] << 8 | whole[2] << 16 | whole[3] << 24;
        store_quads(weights + (k - k % DEPTH) * N, k % DEPTH / 4, bytes);
        sums[0] += (Integers)(bytes & 0xff00ff);
        sums[1] += (Integers)(bytes >> 8 & 0xff00ff);
    }
    sums[0] += sums[1];
    FLOATS(step) = ALL(1) / factor;
    FLOATS(sum) = AS_FLOATS((sums[0] & 0xffff) + (sums[0] >> 16));
}

/* Up to N queries, from `first` on. */
static void attend(const Attention *a, const Head *h, long first) {
    const long size = a->size, count = MIN(N, a->tokens - first), groups = h->token_groups;
    uint8_t queries[WIDEST_HEAD * N] ALIGNED, weights[groups * N * N] ALIGNED;
    float row[WIDEST_HEAD] ALIGNED = {0}, scales[N] ALIGNED, out[WIDEST_HEAD][N] ALIGNED;
    float peaks[groups][N] ALIGNED, steps[groups][N] ALIGNED, sums[groups][N] ALIGNED;
    const long columns = PARTS(count, TILE_VECTORS * LANES) * TILE_VECTORS * LANES;
    if (columns < N) { /* a product's last rows read whole panels */
        memset(queries, 0, sizeof queries);
        memset(weights, 0, sizeof weights);
        memset(steps, 0, sizeof steps);
    }
    for (long t = 0; t < columns; t++) {
        const float *query = h->q + (first + MIN(t, count - 1)) * h->stride;
        fetch_ahead(query, h->stride, size);
        for (long i = 0; i < size; i += LANES) FLOATS(row + i) = FLOATS(query + i) * FLOATS(h->notes->balance + i);
        scales[t] = pack_column(row, h->size_groups, queries, t) * LOG2_E / __builtin_sqrtf(size);
    }
    for (long g = 0; g < groups; g++) {
        const long keys = MIN(N, a->tokens - g * N);
        multiply(keys, from_row(h->keys, g * N), &(Panel){queries, h->size_groups, columns}, out);
        for (long k = keys; k < N; k++) EACH(i) FLOATS(out[k] + i) = ALL(-__builtin_inff());
        for (long i = 0; i < columns; i += LANES)
            weigh(out[0] + i, FLOATS(scales + i), weights + g * N * N + DEPTH * i, peaks[g] + i, steps[g] + i, sums[g] + i);
    }
    for (long i = 0; i < columns; i += LANES) {
        Floats peak = FLOATS(peaks[0] + i), sum = {0};
        for (long g = 1; g < groups; g++) peak = maximum(peak, FLOATS(peaks[g] + i));
        for (long g = 0; g < groups; g++) {
            FLOATS(steps[g] + i) *= power_of_two(FLOATS(peaks[g] + i) - peak);
            sum += FLOATS(steps[g] + i) * FLOATS(sums[g] + i);
        }
        for (long g = 0; g < groups; g++) FLOATS(steps[g] + i) *= 1 / sum;
    }
    float own[N][N] ALIGNED;
    const long width = a->rounded ? N : a->heads * size;
    float *y = a->rounded ? own[0] : a->y + (h->first_row + first) * width + h->number * size;
    multiply(size, h->values, &(Panel){weights, groups, columns, steps[0], y, width}, out);
    for (long t = 0; t < count; t += SIDE)
        for (long i = 0; i < size; i += SIDE) {
            const Side mean = *(Side *)(h->notes->mean_value + i);
            Side square[SIDE];
            UNROLL for (int j = 0; j < SIDE; j++) square[j] = *(Side *)(out[i + j] + t);
            transpose(square);
            UNROLL for (int j = 0; j < SIDE; j++)
                if (t + j < count) *(Side *)(y + (t + j) * width + i) = square[j] + mean;
        }
    if (!a->rounded) return;
    for (long t = 0; t < count; t++) scales[t] = step_for(own[t], 1);
    for (long t = 0; t < count; t++) {
        const Rows to = row_at(a->rounded, a->heads, a->windows * a->tokens, h->first_row + first + t);
        round_group(own[t], scales[t], to.first + h->number * to.stride);
    }
}

static void team_full_attention(Team *team, const Attention *a) {
    const long heads = a->windows * a->heads, parts = PARTS(a->tokens, N);
    SHARE(index, heads, 1) {
        const Head head = head_at(a, index);
        pack_head(a, &head);
        for (long i = 0; i < a->size * parts; i++) head.values.first[i].start = EMPTY_SUM; /* nothing was added to the weights */
    }
    SHARE(piece, heads * parts, 4) {
        const Head head = head_at(a, piece / parts);
        attend(a, &head, piece % parts * N);
    }
}

/* x += out(attention(qkv(x))). Each head lies in one piece of memory, which spares the caches and the page tables. */
static void team_add_attention(Team *team, const Matrix *qkv, const Matrix *out, float *x, const Attention *a) {
    const long rows = a->windows * a->tokens;
    team_linear(team, qkv, x, a->rounded, rows, (Target){(float *)a->qkv, .panel_rows = rows});
    team_full_attention(team, a);
    team_product(team, out, a->rounded, rows, (Target){x, .add = 1});
}
