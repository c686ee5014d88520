/* Rounding to 8 bits.
 *
 * A row has one scale for each group of 64 inputs, so an outlier costs precision only in its own group and nothing
 * needs calibrating. A panel holds 64 columns as [input / 4][column][input % 4], the order in which the instructions
 * read them.
 *
 * Without VNNI, a group's products are added up in two sums of 16 bits, which halves the multiplications. Each sum
 * covers a half of the group: inputs 0 and 1 of every four, or 2 and 3. Both sides are scaled so that no half is longer
 * than 181 as a vector, so no sum can pass 181² < 2¹⁵, whatever the signs. A sum may wrap on the way, harmlessly.
 */
#pragma once
#include "vectors.h"

#define ZERO 128 /* the instructions want unsigned columns, so this is added, and each sum starts by taking it out */
#define HALF_LENGTH 178.f /* rounding 32 values adds at most √32 / 2 */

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

INLINE __m256 magnitudes(__m256 x) { return _mm256_andnot_ps(_mm256_set1_ps(-0.f), x); }

INLINE __m128 largest(__m128 x) {
    x = _mm_max_ps(x, _mm_permute_ps(x, 0x4e));
    return _mm_max_ps(x, _mm_permute_ps(x, 0xb1));
}

/* The finest step in which a group can be rounded. */
INLINE float step_for(const float *x, const int is_row) {
    __m256 top = _mm256_set1_ps(1e-15f), pairs = {0}, squares = {0};
    UNROLL for (int i = 0; i < N; i += 8) {
        const __m256 some = _mm256_loadu_ps(x + i);
        top = _mm256_max_ps(top, magnitudes(some));
        pairs = _mm256_max_ps(pairs, magnitudes(some + _mm256_permute_ps(some, 0xb1)));
        squares += some * some;
    }
#ifdef SHORT_SUMS
    if (is_row) top = _mm256_max_ps(top, pairs); /* a pair's products saturate, unless it adds up to 128 or less */
#endif
    const __m128 peak = largest(_mm_max_ps(_mm256_castps256_ps128(top), _mm256_extractf128_ps(top, 1)));
    __m128 levels = _mm_set1_ps(127);
#ifdef SHORT_SUMS
    const __m128 quarters = _mm256_castps256_ps128(squares) + _mm256_extractf128_ps(squares, 1);
    const __m128 length = _mm_sqrt_ps(largest(quarters + _mm_permute_ps(quarters, 0xb1)));
    levels = _mm_min_ps(_mm_floor_ps(peak * HALF_LENGTH / length), levels); /* whole, so that the peak is exact */
#endif
    return peak[0] / levels[0];
}

INLINE void round_group(const float *x, float step, Group *group) {
    const float factor = 1 / step;
    __m256i sums = {0};
    UNROLL for (int i = 0; i < N; i += 32) {
        __m256i whole[4];
        UNROLL for (int j = 0; j < 4; j++) whole[j] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + i + 8 * j) * factor);
        __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)(group->values + i), bytes);
        sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes));
    }
    __m128i halves = _mm_add_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    halves = _mm_add_epi16(halves, _mm_shuffle_epi32(halves, 0x4e));
    halves = _mm_add_epi16(halves, _mm_shuffle_epi32(halves, 0xb1));
#ifdef SHORT_SUMS
    group->start = _mm_cvtsi128_si32(_mm_mullo_epi16(halves, _mm_set1_epi16(-ZERO)));
#else
    group->start = _mm_cvtsi128_si32(_mm_madd_epi16(halves, _mm_set1_epi16(-ZERO)));
#endif
    group->scale = step;
}

static void pack_row(const float *x, long groups, Rows to) {
    float steps[groups]; /* apart, so that the processor overlaps the groups' long chains */
    for (long g = 0; g < groups; g++) steps[g] = step_for(x + g * N, 1);
    for (long g = 0; g < groups; g++) round_group(x + g * N, steps[g], to.first + g * to.stride);
}

/* Writes whole groups of values as one column of a panel. Returns their scale. */
static float pack_column(const float *x, long groups, uint8_t *panel, long column) {
    float step = 0;
    for (long g = 0; g < groups; g++) step = MAX(step, step_for(x + g * N, 0));
    for (long g = 0; g < groups; g++) {
        Group group;
        round_group(x + g * N, step, &group);
        UNROLL for (int k = 0; k < N; k += 4)
            *(uint32_t *)(panel + (g * N + k) * N + 4 * column) = *(uint32_t *)(group.values + k) ^ ZERO * 0x01010101u;
    }
    return step;
}
