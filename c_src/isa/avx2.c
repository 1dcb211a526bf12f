/* AVX2 with FMA. vector.h documents the primitives. */
#include "compiler.h"
#if defined(ARCH_X86_64)
#include <immintrin.h>
/* MSVC has no target attribute: build_ffi.py passes /arch for this file instead. */
#if defined(__GNUC__) && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c,popcnt"))), apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx2,fma,f16c,popcnt")
#endif

#define ISA avx2
#define REG_COUNT 2
#define ACCUMULATOR_COUNT 4
typedef __m256i reg_i;
typedef __m256 reg_f;
typedef __m256i reg_m;

#define i_load(p) _mm256_loadu_si256((const __m256i *)(p))
#define i_store(p, a) _mm256_storeu_si256((__m256i *)(p), a)
#define i_load_bytes(p) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(p)))
#define i_splat _mm256_set1_epi32
#define i_add _mm256_add_epi32
#define i_sub _mm256_sub_epi32
#define i_min _mm256_min_epi32
#define i_shl(a, n) _mm256_slli_epi32(a, n)
#define i_dot2(sum, a, b) i_add(sum, _mm256_madd_epi16(a, b))
#define i_lt(a, b) _mm256_cmpgt_epi32(b, a)
#define i_eq _mm256_cmpeq_epi32
#define i_select(m, a, b) _mm256_blendv_epi8(b, a, m)
#define i_to_float _mm256_cvtepi32_ps
#define i_as_float _mm256_castsi256_ps
#define m_and _mm256_and_si256
#define m_or _mm256_or_si256
#define m_to_bits(m) _mm256_movemask_ps(i_as_float(m))
#define f_load_f16(p) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(p)))
#define f_splat _mm256_set1_ps
#define f_add _mm256_add_ps
#define f_sub _mm256_sub_ps
#define f_mul _mm256_mul_ps
#define f_div _mm256_div_ps
#define f_fma _mm256_fmadd_ps
#define f_min _mm256_min_ps
#define f_max _mm256_max_ps
#define f_sqrt _mm256_sqrt_ps
#define f_lt(a, b) f_as_int(_mm256_cmp_ps(a, b, _CMP_LT_OQ))
#define f_to_int _mm256_cvttps_epi32
#define f_as_int _mm256_castps_si256

/* maddubs saturates at 32767, which a sum of 2 products of 7-bit values cannot reach. */
INLINE reg_i i_dot4(reg_i sum, reg_i a, reg_i b) {
    return i_add(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)));
}

/* Half the multiplications of i_dot4. */
#define i_dot4_narrow(sum, a, b) _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))
#define i_widen(a) i_add(_mm256_srli_epi32(a, 16), _mm256_and_si256(a, i_splat(0xffff)))

INLINE void i_store_bytes(uint8_t *p, reg_i a) {
    __m128i shorts = _mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
    _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(shorts, shorts));
}

INLINE void i_zip(reg_i a, reg_i b, reg_i *low, reg_i *high) {
    reg_i first = _mm256_unpacklo_epi32(a, b), second = _mm256_unpackhi_epi32(a, b);
    *low = _mm256_permute2x128_si256(first, second, 0x20);
    *high = _mm256_permute2x128_si256(first, second, 0x31);
}

INLINE int32_t i_reduce_min(reg_i a) {
    __m128i lanes_4 = _mm_min_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
    __m128i lanes_2 = _mm_min_epi32(lanes_4, _mm_shuffle_epi32(lanes_4, 0x4e));
    return _mm_cvtsi128_si32(_mm_min_epi32(lanes_2, _mm_shuffle_epi32(lanes_2, 0xb1)));
}

INLINE int32_t i_reduce_add(reg_i a) {
    __m128i lanes_4 = _mm_add_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
    __m128i lanes_2 = _mm_hadd_epi32(lanes_4, lanes_4);
    return _mm_cvtsi128_si32(_mm_hadd_epi32(lanes_2, lanes_2));
}

INLINE float f_reduce_add(reg_f a) {
    __m128 lanes_4 = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    __m128 lanes_2 = _mm_add_ps(lanes_4, _mm_movehl_ps(lanes_4, lanes_4));
    return _mm_cvtss_f32(_mm_add_ss(lanes_2, _mm_movehdup_ps(lanes_2)));
}

#include "kernel_table.h"
#if defined(__GNUC__) && defined(__clang__)
#pragma clang attribute pop
#endif
#endif
