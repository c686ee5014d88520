/* Arithmetic on vectors of whatever width the processor has. */
#pragma once
#include <stdint.h>
#include <string.h>

#ifdef __aarch64__
#include <arm_neon.h>
#define LANES 4
#else
#include <x86intrin.h>
#if defined(__AVX512BW__) || defined(EMULATED)
#define LANES 16
#else
#define LANES 8
#endif
#endif

#define N 64 /* inputs in a group, and outputs in a panel */
#define VECTORS (N / LANES)
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* given a count, it would unroll before it has inlined, and so before it knows a tile's size */
#pragma clang diagnostic ignored "-Wpass-failed" /* a few loops have no fixed length */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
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

/* Each family of processors supplies these, and nothing else differs between them.
 *
 * ALL, maximum, minimum, square_root, total     on Floats
 * Side, SIDE, transpose                         a square of SIDE vectors, with its rows and columns swapped
 * step_for                                      the finest step in which a group can be rounded
 * to_bytes                                      rounds a group, and returns what its sums start from
 * ZERO                                          what is added to a panel's bytes, where they must be unsigned
 * EMPTY_SUM                                     what sums start from if nothing was added
 * STACKED                                       the rows that one instruction multiplies
 * first_sums, inputs_at, add_products           the stages of a tile; add_products takes two vectors of a panel
 * integers_of, sums_of                          its sums as they stand, and those of one group as floats
 * TILE_VECTORS                                  with six rows, as many as there are registers for
 * ticks, relax, SPIN_TICKS                      for a busy wait of about 0.1 ms
 */
#ifdef __aarch64__
#include "arm.h"
#else
#include "x86.h"
#endif

/* 2ˣ within 1e-5, for x up to 120. */
INLINE Floats power_of_two(Floats x) {
    x = maximum(x, ALL(-60.f)); /* far from the denormals, which are slow */
    const Floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
    const Floats power = 1.f + f * (0.693121f + f * (0.24022349f + f * (0.05592198f + f * 0.00966637f)));
    return (Floats)((Words)power + ((Words)rounded << 23));
}

/* times·2ˣ within 4e-3, for what is then rounded to 8 bits. It takes x + ROUGH_ZERO, whose low bits are an exponent and
 * a fraction. Read as a float, those lie on the straight line between two powers, which a parabola then bends. */
#define ROUGH_ZERO (512.f + 127)
INLINE Floats rough_power_of_two(Floats x, const float times) {
    const Words line = (Words)maximum(x, ALL(ROUGH_ZERO - 60)) << 9;
    const Floats f = (Floats)((line & 0x7fffff) | 0x3f800000);
    return (Floats)line * (1.4570898f * times + f * (-0.6942312f * times + f * (0.2337028f * times)));
}

INLINE Floats times_sigmoid(Floats x, Floats of) { return x / (1.f + power_of_two(minimum(of * -LOG2_E, ALL(60.f)))); }
