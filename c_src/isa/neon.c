/* AArch64 NEON. vector.h documents the primitives. */
#include "compiler.h"
#if defined(ARCH_AARCH64)
#include <arm_neon.h>

#define ISA neon
#define REG_COUNT 4
#define ACCUMULATOR_COUNT 4
typedef int32x4_t reg_i;
typedef float32x4_t reg_f;
typedef uint32x4_t reg_m;

#define i_load(p) vreinterpretq_s32_u8(vld1q_u8((const uint8_t *)(p)))
#define i_store(p, a) vst1q_u8((uint8_t *)(p), vreinterpretq_u8_s32(a))
#define i_splat vdupq_n_s32
#define i_min vminq_s32
#define i_shl(a, n) vshlq_s32(a, vdupq_n_s32(n))
#define i_lt vcltq_s32
#define i_eq vceqq_s32
#define i_select vbslq_s32
#define i_reduce_min vminvq_s32
#define i_reduce_add vaddvq_s32
#define i_to_float vcvtq_f32_s32
#define i_as_float vreinterpretq_f32_s32
#define m_and vandq_u32
#define m_or vorrq_u32
#define m_to_bits(m) vaddvq_u32(vandq_u32(m, (uint32x4_t){1, 2, 4, 8}))
#define f_load_f16(p) vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p)))
#define f_splat vdupq_n_f32
#define f_add vaddq_f32
#define f_sub vsubq_f32
#define f_mul vmulq_f32
#define f_div vdivq_f32
#define f_fma(a, b, c) vfmaq_f32(c, a, b)
#define f_min vminq_f32
#define f_max vmaxq_f32
#define f_sqrt vsqrtq_f32
#define f_lt vcltq_f32
#define f_to_int vcvtq_s32_f32
#define f_as_int vreinterpretq_s32_f32

/* Unsigned, because signed overflow is undefined. */
#define WRAPPING_OP(op, a, b) \
    vreinterpretq_s32_u32(op(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)))
#define i_add(a, b) WRAPPING_OP(vaddq_u32, a, b)
#define i_sub(a, b) WRAPPING_OP(vsubq_u32, a, b)

INLINE reg_i i_dot4(reg_i sum, reg_i a, reg_i b) {
    int8x16_t x = vreinterpretq_s8_s32(a), y = vreinterpretq_s8_s32(b);
#if defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, x, y);
#else
    int16x8_t low = vmull_s8(vget_low_s8(x), vget_low_s8(y));
    return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(x, y)));
#endif
}

INLINE reg_i i_dot2(reg_i sum, reg_i a, reg_i b) {
    int16x8_t x = vreinterpretq_s16_s32(a), y = vreinterpretq_s16_s32(b);
    reg_i low = vmull_s16(vget_low_s16(x), vget_low_s16(y));
    return i_add(sum, vpaddq_s32(low, vmull_high_s16(x, y)));
}

INLINE reg_i i_load_bytes(const uint8_t *p) {
    uint16x8_t shorts = vmovl_u8(vreinterpret_u8_s32(vdup_n_s32(read_i32(p))));
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(shorts)));
}

INLINE void i_store_bytes(uint8_t *p, reg_i a) {
    int16x4_t shorts = vmovn_s32(a);
    int32_t bytes = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
    memcpy(p, &bytes, 4);
}

INLINE void i_zip(reg_i a, reg_i b, reg_i *low, reg_i *high) {
    *low = vzip1q_s32(a, b);
    *high = vzip2q_s32(a, b);
}

INLINE float f_reduce_add(reg_f a) {
    return vaddv_f32(vadd_f32(vget_low_f32(a), vget_high_f32(a)));
}

#include "kernel_table.h"
#endif
