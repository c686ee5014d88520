/* 8-bit matrix products and attention for x86, compiled on first use by build.py.
 *
 * A weight matrix has one scale for each output. Activations have one for each group of 64
 * inputs, so an outlier costs precision only in its own group and nothing needs calibrating.
 * Weights lie in panels of 64 outputs, as [input / 4][output][input % 4], the order in which
 * the dot-product instructions read them. Every row is computed on its own, so a row's result
 * does not depend on its batch. A `team_` function is called by every thread of a parallel region.
 */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define N 64 /* inputs in a group, and outputs in a panel */
#define WEIGHT_ZERO 128 /* the instructions want one unsigned side; each sum starts by taking that back out */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#define EACH(i) _Pragma("omp simd") for (int i = 0; i < N; i++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct {
    int8_t values[N];
    float scale;
    int32_t sum;
} Group;

/* One tile: `rows` rows of groups times one panel, before the weights' scales. */
#ifdef __AVX512VNNI__
#define TILE_ROWS 6
#define FLAT_RANGE 127.f /* how large all the inputs of a group may be at once */

INLINE void tile_of(const int rows, const Group *a, long groups, const uint8_t *panel, float out[][N]) {
    for (long g = 0; g < groups; g++, a++) {
        __m512i sums[TILE_ROWS][4];
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int c = 0; c < 4; c++) sums[r][c] = _mm512_set1_epi32(-WEIGHT_ZERO * a[r * groups].sum);
        for (int k = 0; k < N; k += 4, panel += 4 * N) {
            __m512i weights[4];
            UNROLL for (int c = 0; c < 4; c++) {
                weights[c] = _mm512_loadu_si512(panel + 64 * c);
                __builtin_prefetch(panel + 64 * c + 4096);
            }
            UNROLL for (int r = 0; r < rows; r++) {
                __m512i inputs = _mm512_set1_epi32(*(const int32_t *)(a[r * groups].values + k));
                /* With the intrinsic, GCC copies every sum to another register and back. */
                UNROLL for (int c = 0; c < 4; c++)
                    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[r][c]) : "v"(weights[c]), "v"(inputs));
            }
        }
        __asm__ volatile("" ::: "memory"); /* or GCC keeps `out` in the registers that the sums need */
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int c = 0; c < 4; c++) {
                __m512 scale = _mm512_set1_ps(a[r * groups].scale), before = _mm512_loadu_ps(out[r] + 16 * c);
                _mm512_storeu_ps(out[r] + 16 * c, _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums[r][c]), scale, before));
            }
    }
}
#else
/* Without VNNI two products are summed in 16 bits. With weights up to 255, their inputs may add up to 128. */
#define SUMS_IN_PAIRS
#define FLAT_RANGE 64.f
#ifdef __AVX512BW__
#define TILE_ROWS 6
#define COLUMNS 4
#define LANES 16
#define SIMD(name) _mm512_##name
typedef __m512i Integers;
#else
#define TILE_ROWS 4
#define COLUMNS 2
#define LANES 8
#define SIMD(name) _mm256_##name
typedef __m256i Integers;
#endif

INLINE void tile_of(const int rows, const Group *a, long groups, const uint8_t *panel, float out[][N]) {
    const Integers ones = SIMD(set1_epi16)(1);
    for (long g = 0; g < groups; g++, a++, panel += N * N)
        for (int strip = 0; strip < N; strip += COLUMNS * LANES) {
            Integers sums[TILE_ROWS][COLUMNS];
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int c = 0; c < COLUMNS; c++)
                    sums[r][c] = SIMD(set1_epi32)(-WEIGHT_ZERO * a[r * groups].sum);
            for (int k = 0; k < N; k += 4) {
                Integers weights[COLUMNS];
                UNROLL for (int c = 0; c < COLUMNS; c++) {
                    const uint8_t *from = panel + k * N + 4 * (strip + c * LANES);
                    memcpy(weights + c, from, sizeof(Integers));
                    if (c * LANES % 16 == 0) __builtin_prefetch(from + N * N);
                }
                UNROLL for (int r = 0; r < rows; r++) {
                    Integers inputs = SIMD(set1_epi32)(*(const int32_t *)(a[r * groups].values + k)), part;
                    /* With intrinsics, GCC computes all the parts first and runs out of registers. */
                    UNROLL for (int c = 0; c < COLUMNS; c++)
                        __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                                : "+v"(sums[r][c]), "=&v"(part) : "v"(weights[c]), "v"(inputs), "v"(ones));
                }
            }
            __asm__ volatile("" ::: "memory");
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int c = 0; c < COLUMNS; c++) {
                    float *to = out[r] + strip + c * LANES;
                    SIMD(storeu_ps)(to, SIMD(fmadd_ps)(SIMD(cvtepi32_ps)(sums[r][c]),
                                                       SIMD(set1_ps)(a[r * groups].scale), SIMD(loadu_ps)(to)));
                }
        }
}
#endif

static void tile(long rows, const Group *a, long groups, const uint8_t *panel, float out[][N]) {
    memset(out, 0, sizeof(float[TILE_ROWS][N]));
    if (rows == TILE_ROWS) return tile_of(TILE_ROWS, a, groups, panel, out);
    for (; rows >= 2; rows -= 2, a += 2 * groups, out += 2) tile_of(2, a, groups, panel, out);
    if (rows) tile_of(1, a, groups, panel, out);
}

/* eˣ within 1e-5, in a form that vectorises. */
INLINE float exponential(float x) {
    x = MIN(MAX(x * 1.44269504f, -120.f), 120.f);
    float whole = __builtin_rintf(x), f = x - whole;
    union { float value; int32_t bits; } power;
    power.value = 1.f + f * (0.693121f + f * (0.24022349f + f * (0.05592198f + f * 0.00966637f)));
    power.bits += (int32_t)whole * (1 << 23);
    return power.value;
}

INLINE float largest(const float *x) {
    float top = x[0];
#pragma omp simd reduction(max : top)
    for (int i = 0; i < N; i++) top = MAX(top, x[i]);
    return top;
}

INLINE void round_group(const float *x, float factor, float scale, Group *group) {
    int32_t whole[N], sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < N; i++) sum += whole[i] = (int32_t)__builtin_rintf(x[i] * factor);
    EACH(i) group->values[i] = (int8_t)whole[i];
    group->scale = scale;
    group->sum = sum;
}

static void quantise(const float *x, Group *group) {
    float sizes[N];
    EACH(i) sizes[i] = __builtin_fabsf(x[i]);
    float top = MAX(largest(sizes), 1e-30f);
#ifdef SUMS_IN_PAIRS
#pragma omp simd reduction(max : top)
    for (int i = 0; i < N / 2; i++) top = MAX(top, __builtin_fabsf(x[2 * i] + x[2 * i + 1]) * (127.f / 126.f));
#endif
    round_group(x, 127.f / top, top / 127.f, group);
}

/* Writes one output's weights, padded to whole groups, into its column of a panel. Returns their scale. */
static float pack_output(const float *weights, long groups, uint8_t *column) {
    float top = 1e-30f;
#pragma omp simd reduction(max : top)
    for (long i = 0; i < groups * N; i++) top = MAX(top, __builtin_fabsf(weights[i]));
    for (long g = 0; g < groups; g++) {
        Group group;
        round_group(weights + g * N, 127.f / top, 0, &group);
        EACH(i) group.values[i] ^= WEIGHT_ZERO;
        for (int k = 0; k < N; k += 4) memcpy(column + (g * N + k) * N, group.values + k, 4);
    }
    return top / 127.f;
}

typedef struct {
    uint8_t *panels;
    float *scales, *bias; /* padded to whole panels */
    float *gain;          /* of the norm on the way in, if there is one; it is RMS unless `centred` */
    long inputs, outputs, gated, centred;
    double eps;
} Matrix;

void pack(const Matrix *m, const float *weights, long threads) {
    long groups = (m->inputs + N - 1) / N;
#pragma omp parallel for num_threads(threads) schedule(static, N)
    for (long n = 0; n < m->outputs; n++) {
        float padded[groups * N];
        memset(padded, 0, sizeof padded);
        memcpy(padded, weights + n * m->inputs, m->inputs * sizeof(float));
        m->scales[n] = pack_output(padded, groups, m->panels + n / N * groups * N * N + n % N * 4);
    }
}

static void prepare_row(const Matrix *m, const float *x, long groups, Group *to) {
    const long width = m->inputs;
    float row[groups * N];
    if (m->gated) {
#pragma omp simd
        for (long i = 0; i < width; i++) row[i] = x[i] / (1.f + exponential(-x[i])) * x[width + i];
    } else if (m->gain) {
        float total = 0, squares = 0;
#pragma omp simd reduction(+ : total)
        for (long i = 0; i < width; i++) total += x[i];
        float mean = m->centred ? total / width : 0;
#pragma omp simd reduction(+ : squares)
        for (long i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
        float inverse = 1.f / __builtin_sqrtf(squares / width + (float)m->eps);
#pragma omp simd
        for (long i = 0; i < width; i++) row[i] = (x[i] - mean) * inverse * m->gain[i];
    } else {
        memcpy(row, x, width * sizeof(float));
    }
    memset(row + width, 0, (groups * N - width) * sizeof(float));
    for (long g = 0; g < groups; g++) quantise(row + g * N, to + g);
}

/* y = x·Wᵀ + b, then the tanh GELU if `gelu`; added to what y holds if `add`. `scratch` has a Group for each of x's. */
static void team_linear(const Matrix *m, const float *x, float *y, Group *scratch, long rows, long gelu, long add) {
    const long groups = (m->inputs + N - 1) / N, panels = (m->outputs + N - 1) / N;
    const long block = 16 * TILE_ROWS, blocks = (rows + block - 1) / block; /* a block's groups stay in the cache */
#pragma omp for
    for (long r = 0; r < rows; r++) prepare_row(m, x + r * m->inputs * (1 + m->gated), groups, scratch + r * groups);
#pragma omp for collapse(2)
    for (long b = 0; b < blocks; b++)
        for (long p = 0; p < panels; p++) {
            const float *scales = m->scales + p * N, *bias = m->bias + p * N;
            const long width = MIN(N, m->outputs - p * N), first = rows * b / blocks / TILE_ROWS * TILE_ROWS;
            const long last = b + 1 < blocks ? rows * (b + 1) / blocks / TILE_ROWS * TILE_ROWS : rows;
            for (long start = first; start < last; start += TILE_ROWS) {
                float out[TILE_ROWS][N] __attribute__((aligned(64)));
                const long count = MIN(TILE_ROWS, last - start);
                for (long r = 0; r < count; r++)
                    for (int i = 0; i < N; i += 16) __builtin_prefetch(y + (start + r) * m->outputs + p * N + i, 1);
                tile(count, scratch + start * groups, groups, m->panels + p * groups * N * N, out);
                for (long r = 0; r < count; r++) {
                    float *v = out[r], *to = y + (start + r) * m->outputs + p * N;
                    EACH(i) v[i] = v[i] * scales[i] + bias[i];
                    if (gelu) {
                        EACH(i) v[i] /= 1.f + exponential(-v[i] * (1.59576912f + 0.07135482f * v[i] * v[i]));
                    }
                    if (width < N) {
                        for (long i = 0; i < width; i++) to[i] = add ? to[i] + v[i] : v[i];
                    } else if (add) {
                        EACH(i) to[i] += v[i];
                    } else {
                        EACH(i) to[i] = v[i];
                    }
                }
            }
        }
}

void linear(const Matrix *m, const float *x, float *y, Group *scratch, long rows, long gelu, long add, long threads) {
#pragma omp parallel num_threads(threads)
    team_linear(m, x, y, scratch, rows, gelu, add);
}

/* Unmasked attention with heads of 64 over whole groups of tokens, both products in 8 bits.
 * qkv is [tokens, 3, heads, 64]. `scratch` has 2·64·tokens bytes a head. */
void full_attention(const float *qkv, float *y, uint8_t *scratch, long tokens, long heads, long threads) {
    const long stride = 3 * heads * N, groups = tokens / N;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (long h = 0; h < heads; h++) {
        const float *q = qkv + h * N, *k = q + heads * N, *v = k + heads * N;
        uint8_t *keys = scratch + h * 2 * N * tokens, *values = keys + N * tokens;
        float key_scales[tokens], mean[N] = {0}, top[N] = {0}, spread[N] = {0}, reach[N] = {0}, row[N];
        for (long t = 0; t < tokens; t++) {
            EACH(i) {
                mean[i] += k[t * stride + i] / tokens;
                spread[i] += k[t * stride + i] * k[t * stride + i] / tokens;
                reach[i] += q[t * stride + i] * q[t * stride + i] / tokens;
                top[i] = MAX(top[i], __builtin_fabsf(v[t * stride + i]) + 1e-30f);
            }
        }
        /* Neither taking out the mean key nor trading size between q and k changes the softmax; both save bits. */
        float balance[N];
        EACH(i) {
            float variance = MAX(spread[i] - mean[i] * mean[i], 0.f);
            balance[i] = __builtin_sqrtf(__builtin_sqrtf((variance + 1e-6f) / (reach[i] + 1e-6f)));
        }
        for (long t = 0; t < tokens; t++) {
            EACH(i) row[i] = (k[t * stride + i] - mean[i]) / balance[i];
            key_scales[t] = pack_output(row, 1, keys + t / N * N * N + t % N * 4) / 8.f; /* 8 = √64 */
        }
        for (long t = 0; t < tokens; t += 4) {
            uint32_t words[N] = {0};
            for (int j = 0; j < 4; j++) {
                EACH(i) {
                    int32_t whole = (int32_t)__builtin_rintf(v[(t + j) * stride + i] * (127.f / top[i]));
                    words[i] |= (uint32_t)((whole ^ WEIGHT_ZERO) & 255) << 8 * j;
                }
            }
            memcpy(values + t * N, words, sizeof words);
        }
        for (long start = 0; start < tokens; start += TILE_ROWS) {
            const long count = MIN(TILE_ROWS, tokens - start);
            float out[TILE_ROWS][N] __attribute__((aligned(64))), peaks[TILE_ROWS][groups], totals[TILE_ROWS];
            Group queries[TILE_ROWS], weights[TILE_ROWS][groups];
            for (long r = 0; r < count; r++) {
                EACH(i) row[i] = q[(start + r) * stride + i] * balance[i];
                quantise(row, queries + r);
            }
            /* Each group of weights is rounded against its own peak, so one huge weight does not erase the rest. */
            for (long g = 0; g < groups; g++) {
                tile(count, queries, 1, keys + g * N * N, out);
                for (long r = 0; r < count; r++) {
                    EACH(i) out[r][i] *= key_scales[g * N + i];
                    peaks[r][g] = largest(out[r]);
                }
                for (long r = 0; r < count; r++) {
                    EACH(i) row[i] = exponential(out[r][i] - peaks[r][g]);
                    round_group(row, FLAT_RANGE, 0, &weights[r][g]);
                }
            }
            for (long r = 0; r < count; r++) {
                float peak = peaks[r][0];
                for (long g = 0; g < groups; g++) peak = MAX(peak, peaks[r][g]);
#pragma omp simd
                for (long g = 0; g < groups; g++) peaks[r][g] = exponential(MAX(peaks[r][g] - peak, -60.f));
                totals[r] = 0;
                for (long g = 0; g < groups; g++) totals[r] += (weights[r][g].scale = peaks[r][g]) * weights[r][g].sum;
            }
            tile(count, weights[0], groups, values, out);
            for (long r = 0; r < count; r++) {
                EACH(i) y[((start + r) * heads + h) * N + i] = out[r][i] * top[i] * (1.f / 127.f / totals[r]);
            }
        }
    }
}

INLINE float from_bfloat16(uint16_t half) {
    union { uint32_t bits; float value; } wide = {(uint32_t)half << 16};
    return wide.value;
}

INLINE uint16_t to_bfloat16(float value) {
    union { float value; uint32_t bits; } wide = {value};
    return (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;
}

typedef struct {
    uint16_t *cache;                       /* bfloat16 [layers, 2, cells, kv heads, 64] */
    const int64_t *table, *rows;           /* each row's cells [rows, longest]; each token's row */
    const int64_t *positions, *new_cells;  /* of each token */
    long cells, longest, tokens, kv_heads;
} Paging;

/* Stores k and v, then causal attention straight from the cache. q, k and v share the token stride `stride`. */
static void team_attention(const Paging *p, long layer, const float *q, const float *k, const float *v, float *y,
                           long stride, long heads) {
    const long width = p->kv_heads * N, shared = heads / p->kv_heads;
    uint16_t *keys = p->cache + layer * 2 * p->cells * width, *values = keys + p->cells * width;
#pragma omp for
    for (long t = 0; t < p->tokens; t++) {
#pragma omp simd
        for (long i = 0; i < width; i++) {
            keys[p->new_cells[t] * width + i] = to_bfloat16(k[t * stride + i]);
            values[p->new_cells[t] * width + i] = to_bfloat16(v[t * stride + i]);
        }
    }
#pragma omp for collapse(2)
    for (long t = 0; t < p->tokens; t++)
        for (long h = 0; h < heads; h++) {
            const int64_t *cells = p->table + p->rows[t] * p->longest;
            const long length = p->positions[t] + 1, offset = h / shared * N;
            const float *query = q + t * stride + h * N;
            float scores[length], sums[N] = {0}, peak = -1e30f, total = 0;
            for (long j = 0; j < length; j++) {
                const uint16_t *key = keys + cells[j] * width + offset;
                __builtin_prefetch(values + cells[j] * width + offset);
                __builtin_prefetch(values + cells[j] * width + offset + N / 2);
                float dot = 0;
#pragma omp simd reduction(+ : dot) simdlen(16)
                for (int i = 0; i < N; i++) dot += query[i] * from_bfloat16(key[i]);
                scores[j] = dot / 8.f;
                peak = MAX(peak, scores[j]);
            }
#pragma omp simd reduction(+ : total)
            for (long j = 0; j < length; j++) total += scores[j] = exponential(MAX(scores[j] - peak, -60.f));
            for (long j = 0; j < length; j++) {
                const uint16_t *value = values + cells[j] * width + offset;
                EACH(i) sums[i] += scores[j] * from_bfloat16(value[i]);
            }
            EACH(i) y[(t * heads + h) * N + i] = sums[i] / total;
        }
}

void paged_attention(const Paging *p, long layer, const float *q, const float *k, const float *v, float *y,
                     long stride, long heads, long threads) {
#pragma omp parallel num_threads(threads)
    team_attention(p, layer, q, k, v, y, stride, heads);
}

typedef struct {
    const Matrix *qkv, *out, *gate_up, *down;
} Layer;

typedef struct {
    float *x;              /* [tokens, width], updated in place */
    const float *turns;    /* rope, as a complex factor for each pair of a token's q, k and v */
    float *first, *second; /* room for any product's result */
    Group *scratch;
    const int64_t *probes;
    float *probed_qkv, *probed_x; /* [layers, probes, …] */
    const volatile long *abandoned;
    long layers, heads, probe_count;
} Pass;

static void team_copy_rows(const Pass *pass, long layer, const float *from, float *to, long width) {
    if (!pass->probe_count) return;
#pragma omp for
    for (long i = 0; i < pass->probe_count; i++)
        memcpy(to + (layer * pass->probe_count + i) * width, from + pass->probes[i] * width, width * sizeof(float));
}

/* Every layer of a Llama decoder. It ends early once another thread sets `abandoned`. */
void decode(const Layer *layers, const Paging *p, const Pass *pass, long threads) {
    const long stride = layers->qkv->outputs, tokens = p->tokens;
    float *x = pass->x, *q = pass->first, *k = q + pass->heads * N, *v = k + p->kv_heads * N;
    long stop = 0;
#pragma omp parallel num_threads(threads)
    for (long l = 0; l < pass->layers && !stop; l++) {
        team_linear(layers[l].qkv, x, q, pass->scratch, tokens, 0, 0);
#pragma omp master /* between two barriers, so that all threads leave at the same layer */
        stop = *pass->abandoned;
#pragma omp for
        for (long t = 0; t < tokens; t++) {
            float *row = q + t * stride;
            const float *turn = pass->turns + t * stride;
#pragma omp simd
            for (long i = 0; i < stride; i += 2) {
                const float a = row[i], b = row[i + 1];
                row[i] = a * turn[i] - b * turn[i + 1];
                row[i + 1] = a * turn[i + 1] + b * turn[i];
            }
        }
        team_copy_rows(pass, l, q, pass->probed_qkv, stride);
        team_attention(p, l, q, k, v, pass->second, stride, pass->heads);
        team_linear(layers[l].out, pass->second, x, pass->scratch, tokens, 0, 1);
        team_linear(layers[l].gate_up, x, pass->first, pass->scratch, tokens, 0, 0);
        team_linear(layers[l].down, pass->first, x, pass->scratch, tokens, 0, 1);
        team_copy_rows(pass, l, x, pass->probed_x, layers->qkv->inputs);
    }
}
