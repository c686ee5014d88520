/* The primitives that vectors.h lists, for NEON with its dot product or with i8mm. Both take signed bytes. */
#define ZERO 0
#define EMPTY_SUM 0x4b400000 /* ROUNDER's bits: a subtraction then makes a sum a float, in half a conversion's time */
#define SIDE 4
typedef Floats Side;

#define ALL(value) ((Floats)vdupq_n_f32(value))
#define maximum(a, b) ((Floats)vmaxnmq_f32(a, b))
#define minimum(a, b) ((Floats)vminnmq_f32(a, b))
#define square_root(a) ((Floats)vsqrtq_f32(a))
#define total vaddvq_f32

#define SYSTEM_REGISTER(name) ({ uint64_t value; __asm__ volatile("mrs %0, " name : "=r"(value)); value; })
#define SPIN_TICKS (SYSTEM_REGISTER("cntfrq_el0") / 10000)
#define ticks() SYSTEM_REGISTER("cntvct_el0")
#define relax() __asm__ volatile("isb")

/* A load, because copying a register would take the turn of a product. */
INLINE Integers first_sums(int32_t start) {
    static const volatile int32x4_t empty = {EMPTY_SUM, EMPTY_SUM, EMPTY_SUM, EMPTY_SUM};
    return (Integers)empty;
}

/* Assembly, because with intrinsics the compilers move the loads ahead and run out of registers. */
#define add_products(sums, weights, inputs) \
    UNROLL for (int i = 0; i < 2; i++) \
        __asm__ volatile(PRODUCT : "+w"((sums)[i]) : "w"((weights)[i]), "w"(inputs) : "memory")

#ifdef __ARM_FEATURE_MATMUL_INT8
/* A vector of sums is two columns of one row, and then the same two of the next. */
#define STACKED 2
#define TILE_VECTORS 2
#define PRODUCT "smmla %0.4s, %2.16b, %1.16b"
#define inputs_at(values, next_row) vcombine_s8(vld1_s8(values), vld1_s8(next_row))
INLINE Integers integers_of(const Integers *sums, int row, int vector) {
    const float64x2_t left = (float64x2_t)sums[2 * vector], right = (float64x2_t)sums[2 * vector + 1];
    return (Integers)(row ? vzip2q_f64(left, right) : vzip1q_f64(left, right));
}
#else
#define STACKED 1
#define TILE_VECTORS 4
#define PRODUCT "sdot %0.4s, %1.16b, %2.4b[0]"
#define inputs_at(values, next_row) (*(const float *)(values))
#define integers_of(sums, row, vector) ((sums)[vector])
#endif
#define sums_of(sums, row, vector) ((Floats)integers_of(sums, row, vector) - ROUNDER)

INLINE void transpose(Side square[SIDE]) {
    const float32x4x4_t turned = vld4q_f32((const float *)square);
    UNROLL for (int i = 0; i < SIDE; i++) square[i] = turned.val[i];
}

INLINE float step_for(const float *x, const int is_row) {
    Floats tops[2] = {ALL(1e-15f), ALL(1e-15f)}; /* unlike `maximum`, these pass a NaN on */
    EACH(i) tops[i / LANES % 2] = vmaxq_f32(tops[i / LANES % 2], vabsq_f32(FLOATS(x + i)));
    return vmaxvq_f32(vmaxq_f32(tops[0], tops[1])) / 127;
}

INLINE int32_t to_bytes(const float *x, float factor, int8_t *values) {
    UNROLL for (int i = 0; i < N; i += 4 * LANES) {
        int16x8_t whole[4];
        UNROLL for (int j = 0; j < 4; j++) whole[j] = (int16x8_t)(FLOATS(x + i + j * LANES) * factor + ROUNDER);
        vst1q_s8(values + i, vuzp1q_s8((int8x16_t)vuzp1q_s16(whole[0], whole[1]), (int8x16_t)vuzp1q_s16(whole[2], whole[3])));
    }
    return EMPTY_SUM;
}
