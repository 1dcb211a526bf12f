/* Detects the instruction sets that this CPU and its operating system support. */
#include <stddef.h>

#include "isa/architecture.h"
#include "ntn.h"

extern const ntn_kernels ntn_portable, ntn_avx2, ntn_avx512, ntn_neon;

#if defined(ARCH_X86_64) && defined(__GNUC__)

static int has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static int has_avx512(void) {
    return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
}

#elif defined(ARCH_X86_64) /* MSVC */
#include <intrin.h>

enum { EAX, EBX, ECX, EDX };

/* CPUID feature bits and XCR0 state bits. The masks include the extensions that /arch:AVX2 and
 * /arch:AVX512 let the compiler use by itself. */
enum {
    FMA = 1 << 12, POPCNT = 1 << 23, OSXSAVE = 1 << 27, AVX = 1 << 28, F16C = 1 << 29, /* 1, ECX */
    BMI1 = 1 << 3, AVX2 = 1 << 5, BMI2 = 1 << 8,                                       /* 7, EBX */
    AVX512_VBMI = 1 << 1, AVX512_VNNI = 1 << 11,                                       /* 7, ECX */
    YMM_STATE = 0x06, ZMM_STATE = 0xe0
};
#define AVX512_F_DQ_CD_BW_VL (1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31) /* 7, EBX */

static uint32_t read_cpuid(int leaf, int register_index) {
    int registers[4];
    __cpuidex(registers, leaf, 0);
    return (uint32_t)registers[register_index];
}

static int has_bits(uint64_t value, uint32_t mask) { return (value & mask) == mask; }

/* XGETBV is an illegal instruction without OSXSAVE, so the order of the conditions matters. */
static int has_avx2(void) {
    return read_cpuid(0, EAX) >= 7 &&
           has_bits(read_cpuid(1, ECX), FMA | POPCNT | OSXSAVE | AVX | F16C) &&
           has_bits(read_cpuid(7, EBX), BMI1 | AVX2 | BMI2) && has_bits(_xgetbv(0), YMM_STATE);
}

/* Requires VBMI, because CPUID is too slow for isa/lookup.h to run it on each call. */
static int has_avx512(void) {
    return has_avx2() && has_bits(read_cpuid(7, EBX), AVX512_F_DQ_CD_BW_VL) &&
           has_bits(read_cpuid(7, ECX), AVX512_VBMI | AVX512_VNNI) &&
           has_bits(_xgetbv(0), ZMM_STATE);
}

#endif

const ntn_kernels *ntn_get_supported_kernels(int32_t index) {
    const ntn_kernels *tables[3];
    int32_t table_count = 0;
#if defined(ARCH_X86_64)
    if (has_avx512()) tables[table_count++] = &ntn_avx512;
    if (has_avx2()) tables[table_count++] = &ntn_avx2;
#elif defined(ARCH_AARCH64)
    tables[table_count++] = &ntn_neon;
#endif
    tables[table_count++] = &ntn_portable;
    return index >= 0 && index < table_count ? tables[index] : NULL;
}
