/* Plain C: a register is one scalar lane. vector.h documents the primitives. */
#include "compiler.h"

/* Do not unroll: compilers auto-vectorize the loops over lanes only if they stay loops. */
#undef UNROLL
#undef UNROLL_4
#define UNROLL
#define UNROLL_4

#define ISA portable
#define REG_COUNT 16
#define ACCUMULATOR_COUNT 4
typedef int32_t reg_i;
typedef float reg_f;
typedef int32_t reg_m;

#define i_load read_i32
#define i_store(p, a) memcpy(p, &(reg_i){a}, 4)
#define i_load_bytes(p) (*(p))
#define i_store_bytes(p, a) (*(p) = (uint8_t)(a))
#define i_splat(x) (x)
#define i_add(a, b) (int32_t)((uint32_t)(a) + (uint32_t)(b))
#define i_sub(a, b) (int32_t)((uint32_t)(a) - (uint32_t)(b))
#define i_min MIN
#define i_shl(a, n) (int32_t)((uint32_t)(a) << (n))
#define i_lt(a, b) ((a) < (b))
#define i_eq(a, b) ((a) == (b))
#define i_select(m, a, b) ((m) ? (a) : (b))
#define i_reduce_min(a) (a)
#define i_reduce_add(a) (a)
#define i_to_float(a) (float)(a)
#define i_as_float(a) read_f32(&(reg_i){a})
#define m_and(a, b) ((a) & (b))
#define m_or(a, b) ((a) | (b))
#define m_to_bits(m) (m)
#define f_splat(x) (x)
#define f_add(a, b) ((a) + (b))
#define f_sub(a, b) ((a) - (b))
#define f_mul(a, b) ((a) * (b))
#define f_div(a, b) ((a) / (b))
#define f_fma(a, b, c) ((a) * (b) + (c))
#define f_min MIN
#define f_max MAX
#define f_sqrt sqrtf
#define f_lt(a, b) ((a) < (b))
#define f_reduce_add(a) (a)
#define f_to_int(a) (int32_t)(a)
#define f_as_int(a) read_i32(&(reg_f){a})

INLINE reg_i i_dot4(reg_i sum, reg_i a, reg_i b) {
    for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
    return sum;
}

INLINE reg_i i_dot2(reg_i sum, reg_i a, reg_i b) {
    return i_add(i_add(sum, (int16_t)a * (int16_t)b), (a >> 16) * (b >> 16));
}

INLINE void i_zip(reg_i a, reg_i b, reg_i *low, reg_i *high) { *low = a, *high = b; }

#define TWO_POW_112 5192296858534827628530496329220096.0f

/* Finite values only: shift into the float32 fields, then correct the exponent bias by 2^112. */
INLINE reg_f f_load_f16(const uint8_t *p) {
    float magnitude = i_as_float((p[0] | (p[1] & 127) << 8) << 13) * TWO_POW_112;
    return p[1] & 128 ? -magnitude : magnitude;
}

#include "kernel_table.h"
