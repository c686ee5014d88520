/* Arithmetic on vectors of whatever width the processor has. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "instructions.h"

#define N 64 /* inputs in a group, and outputs in a panel */
#define VECTORS (N / LANES)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define ALIGNED __attribute__((aligned(64)))
#define EACH(i) UNROLL for (int i = 0; i < N; i += LANES)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PARTS(count, size) (((count) + (size) - 1) / (size))
#define LOG2_E 1.44269504f

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(1)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES), aligned(1)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
#define FLOATS(address) (*(Floats *)(address))
#define INTEGERS(address) (*(Integers *)(address))
#define AS_FLOATS(integers) __builtin_convertvector(integers, Floats)

/* A float this large has no fraction, so adding it rounds and leaves the whole number in the low bits. */
#define ROUNDER 12582912.f

INLINE float total(Floats x) {
    __m128 sum = ((__m128 *)&x)[0];
    UNROLL for (int i = 1; i < LANES / 4; i++) sum += ((__m128 *)&x)[i];
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

/* 2ˣ within 1e-5, for x up to 120. */
INLINE Floats power_of_two(Floats x) {
    x = maximum(x, ALL(-60.f)); /* far from the denormals, which are slow */
    const Floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
    const Floats power = 1.f + f * (0.693121f + f * (0.24022349f + f * (0.05592198f + f * 0.00966637f)));
    return (Floats)((Words)power + ((Words)rounded << 23));
}

/* The same within 2e-3, for what is then rounded to 8 bits. */
INLINE Floats rough_power_of_two(Floats x) {
    x = maximum(x, ALL(-60.f));
    const Floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
    return (Floats)((Words)(1.00044314f + f * (0.70344801f + f * 0.23842894f)) + ((Words)rounded << 23));
}

INLINE Floats times_sigmoid(Floats x, Floats of) { return x / (1.f + power_of_two(minimum(of * -LOG2_E, ALL(60.f)))); }

/* Swaps the rows and columns of an 8 × 8 square. */
INLINE void transpose(__m256 square[8]) {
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
