/* Standard headers and compiler-specific macros. Each instruction set includes this file before it
 * changes the compiler's target. */
#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "../ntn.h"
#include "architecture.h"

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline, unused))
#define NOINLINE static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")
#define UNROLL_4 _Pragma("GCC unroll 4")
#elif defined(_MSC_VER)
#include <intrin.h>
#define INLINE static __forceinline
#define NOINLINE static __declspec(noinline)
#define UNROLL
#define UNROLL_4
/* /fp:precise allows contraction into FMA in clang-cl, and in MSVC before Visual Studio 2022. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#else
#pragma fp_contract(off)
#endif
#else
#define INLINE static inline
#define NOINLINE static
#define UNROLL
#define UNROLL_4
#endif

/* The argument of COUNT_TRAILING_ZEROS must be nonzero. */
#if defined(__GNUC__)
#define PREFETCH(address) __builtin_prefetch(address)
#define POPCOUNT(x) __builtin_popcountll(x)
#define COUNT_TRAILING_ZEROS(x) __builtin_ctzll(x)
#elif defined(ARCH_X86_64) && defined(__AVX2__) /* MSVC; dispatch.c checks POPCNT and BMI1 */
#define PREFETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#define POPCOUNT(x) ((int)_mm_popcnt_u64(x))
#define COUNT_TRAILING_ZEROS(x) ((int)_tzcnt_u64(x))
#else
#define PREFETCH(address) ((void)(address))
#define POPCOUNT(x) count_set_bits(x)
#define COUNT_TRAILING_ZEROS(x) count_set_bits(~(uint64_t)(x) & ((uint64_t)(x) - 1))

/* Counts within fields of 2, 4 and 8 bits; the product sums the bytes into the highest one. */
INLINE int count_set_bits(uint64_t x) {
    x -= x >> 1 & 0x5555555555555555;
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
    x = (x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f;
    return (int)(x * 0x0101010101010101 >> 56);
}
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)

/* Unaligned loads, also used to reinterpret bits. */
INLINE int32_t read_i32(const void *p) { int32_t x; memcpy(&x, p, 4); return x; }
INLINE uint64_t read_u64(const void *p) { uint64_t x; memcpy(&x, p, 8); return x; }
INLINE float read_f32(const void *p) { float x; memcpy(&x, p, 4); return x; }
