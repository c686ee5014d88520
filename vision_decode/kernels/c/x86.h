/* The primitives that vectors.h lists, for AVX2 and AVX-512.
 *
 * Without VNNI, a group's products are added up in two sums of 16 bits, which halves the multiplications. Each sum
 * covers a half of the group: inputs 0 and 1 of every four, or 2 and 3. Both sides are scaled so that no half is longer
 * than 181 as a vector, so no sum can pass 181² < 2¹⁵, whatever the signs. A sum may wrap on the way, harmlessly.
 */
#define HALF_LENGTH 178.f /* rounding 32 values adds at most √32 / 2 */

#define ZERO 128
#define EMPTY_SUM 0
#define STACKED 1
#define TILE_VECTORS (LANES / 4)
#define SIDE 8
typedef __m256_u Side;

#define SPIN_TICKS 300000
#define ticks __rdtsc
#define relax _mm_pause

#ifndef EMULATED /* tests supply this part, to run the AVX-512 shapes on any processor */
#if LANES == 16
#define SIMD(name) _mm512_##name
typedef __m512i Register;
#else
#define SIMD(name) _mm256_##name
typedef __m256i Register;
#endif

#define ALL(value) ((Floats)SIMD(set1_ps)(value))
#define maximum(a, b) ((Floats)SIMD(max_ps)(a, b))
#define minimum(a, b) ((Floats)SIMD(min_ps)(a, b))
#define square_root(a) ((Floats)SIMD(sqrt_ps)(a))

/* Assembly, because with intrinsics GCC reorders the products and runs out of registers. */
#ifdef __AVX512VNNI__
#define add_products(sums, unsigned_bytes, signed_bytes) \
    __asm__("vpdpbusd %4, %2, %0; vpdpbusd %4, %3, %1" \
            : "+v"((sums)[0]), "+v"((sums)[1]) : "v"((unsigned_bytes)[0]), "v"((unsigned_bytes)[1]), "v"(signed_bytes))
#define whole_sums(sums) (sums)
#else
#define SHORT_SUMS /* a lane is two sums of 16 bits, which `whole_sums` adds up */
#define add_products(sums, unsigned_bytes, signed_bytes) \
    do { \
        Integers first, second; \
        __asm__("vpmaddubsw %6, %4, %2; vpmaddubsw %6, %5, %3; vpaddw %2, %0, %0; vpaddw %3, %1, %1" \
                : "+v"((sums)[0]), "+v"((sums)[1]), "=&v"(first), "=v"(second) \
                : "v"((unsigned_bytes)[0]), "v"((unsigned_bytes)[1]), "v"(signed_bytes)); \
    } while (0)
#define whole_sums(sums) ((Integers)SIMD(madd_epi16)((Register)(sums), SIMD(set1_epi16)(1)))
#endif
#endif

#define first_sums(start) ((start) + (Integers){0})
#define inputs_at(values, next_row) ALL(*(const float *)(values))
#define integers_of(sums, row, vector) whole_sums((sums)[vector])
#define sums_of(sums, row, vector) AS_FLOATS(integers_of(sums, row, vector))

INLINE float total(Floats x) {
    __m128 sum = ((__m128 *)&x)[0];
    UNROLL for (int i = 1; i < LANES / 4; i++) sum += ((__m128 *)&x)[i];
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

INLINE void transpose(Side square[SIDE]) {
    __m256 pairs[8], fours[8];
    UNROLL for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    UNROLL for (int i = 0; i < 8; i += 2) {
        const int from = i / 4 * 4 + i / 2 % 2;
        fours[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        fours[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

#ifdef __AVX512VNNI__
INLINE float step_for(const float *x, const int is_row) {
    Floats tops[2] = {ALL(1e-15f), ALL(1e-15f)};
    EACH(i) tops[i / LANES % 2] = maximum(tops[i / LANES % 2], _mm512_abs_ps(FLOATS(x + i)));
    return _mm512_reduce_max_ps(maximum(tops[0], tops[1])) / 127;
}

INLINE int32_t to_bytes(const float *x, float factor, int8_t *values) {
    __m512i whole[4];
    UNROLL for (int j = 0; j < 4; j++) whole[j] = _mm512_cvtps_epi32(FLOATS(x + j * LANES) * factor);
    const __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32(whole[0], whole[1]), _mm512_packs_epi32(whole[2], whole[3]));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(values, _mm512_permutexvar_epi32(order, bytes));
    return -_mm512_reduce_add_epi32(_mm512_dpbusd_epi32(_mm512_setzero_si512(), _mm512_set1_epi8(ZERO), bytes));
}
#else
INLINE __m256 magnitudes(__m256 x) { return _mm256_andnot_ps(_mm256_set1_ps(-0.f), x); }

INLINE __m128 largest(__m128 x) {
    x = _mm_max_ps(x, _mm_permute_ps(x, 0x4e));
    return _mm_max_ps(x, _mm_permute_ps(x, 0xb1));
}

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

INLINE int32_t to_bytes(const float *x, float factor, int8_t *values) {
    __m256i sums = {0};
    UNROLL for (int i = 0; i < N; i += 32) {
        __m256i whole[4];
        UNROLL for (int j = 0; j < 4; j++) whole[j] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + i + 8 * j) * factor);
        __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)(values + i), bytes);
        sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes));
    }
    __m128i halves = _mm_add_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    halves = _mm_add_epi16(halves, _mm_shuffle_epi32(halves, 0x4e));
    halves = _mm_add_epi16(halves, _mm_shuffle_epi32(halves, 0xb1));
#ifdef SHORT_SUMS
    return _mm_cvtsi128_si32(_mm_mullo_epi16(halves, _mm_set1_epi16(-ZERO)));
#else
    return _mm_cvtsi128_si32(_mm_madd_epi16(halves, _mm_set1_epi16(-ZERO)));
#endif
}
#endif
