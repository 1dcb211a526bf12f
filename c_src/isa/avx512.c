/* AVX-512 with VNNI. vector.h documents the primitives. */
#include "compiler.h"
#if defined(ARCH_X86_64)
#include <immintrin.h>
/* MSVC has no target attribute: build_ffi.py passes /arch for this file instead. */
#if defined(__GNUC__) && defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,fma,f16c,popcnt,bmi"))), \
    apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,fma,f16c,popcnt,bmi")
#endif

#define ISA avx512
#define REG_COUNT 1
#define ACCUMULATOR_COUNT 16
typedef __m512i reg_i;
typedef __m512 reg_f;
typedef __mmask16 reg_m;

#define i_load(p) _mm512_loadu_si512(p)
#define i_store(p, a) _mm512_storeu_si512(p, a)
#define i_load_bytes(p) _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(p)))
#define i_store_bytes(p, a) _mm_storeu_si128((__m128i *)(p), _mm512_cvtepi32_epi8(a))
#define i_splat _mm512_set1_epi32
#define i_add _mm512_add_epi32
#define i_sub _mm512_sub_epi32
#define i_min _mm512_min_epi32
#define i_shl(a, n) _mm512_slli_epi32(a, n)
#define i_lt _mm512_cmplt_epi32_mask
#define i_eq _mm512_cmpeq_epi32_mask
#define i_select(m, a, b) _mm512_mask_blend_epi32(m, b, a)
#define i_reduce_min _mm512_reduce_min_epi32
#define i_reduce_add _mm512_reduce_add_epi32
#define i_to_float _mm512_cvtepi32_ps
#define i_as_float _mm512_castsi512_ps
#define m_and _kand_mask16
#define m_or _kor_mask16
#define m_to_bits(m) (m)
#define f_load_f16(p) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(p)))
#define f_splat _mm512_set1_ps
#define f_add _mm512_add_ps
#define f_sub _mm512_sub_ps
#define f_mul _mm512_mul_ps
#define f_div _mm512_div_ps
#define f_fma _mm512_fmadd_ps
#define f_min _mm512_min_ps
#define f_max _mm512_max_ps
#define f_sqrt _mm512_sqrt_ps
#define f_lt(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ)
#define f_to_int _mm512_cvttps_epi32
#define f_as_int _mm512_castps_si512

#if defined(__GNUC__)
/* With the intrinsic, GCC 12 copies the accumulator before and after every product. */
INLINE reg_i i_dot4(reg_i sum, reg_i a, reg_i b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE reg_i i_dot2(reg_i sum, reg_i a, reg_i b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
#define i_dot4 _mm512_dpbusd_epi32
#define i_dot2 _mm512_dpwssd_epi32
#endif

INLINE void i_zip(reg_i a, reg_i b, reg_i *low, reg_i *high) {
    const reg_i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    *low = _mm512_permutex2var_epi32(a, order, b);
    *high = _mm512_permutex2var_epi32(a, i_add(order, i_splat(8)), b);
}

INLINE float f_reduce_add(reg_f a) {
    __m256 lanes_8 = _mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1));
    __m128 lanes_4 = _mm_add_ps(_mm256_castps256_ps128(lanes_8), _mm256_extractf128_ps(lanes_8, 1));
    __m128 lanes_2 = _mm_add_ps(lanes_4, _mm_movehl_ps(lanes_4, lanes_4));
    return _mm_cvtss_f32(_mm_add_ss(lanes_2, _mm_movehdup_ps(lanes_2)));
}

#include "kernel_table.h"
#if defined(__GNUC__) && defined(__clang__)
#pragma clang attribute pop
#endif
#endif
