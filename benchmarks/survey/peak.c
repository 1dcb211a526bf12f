/* Peak 8-bit multiply-add throughput of one core: independent accumulators, and no loads. */
#include <stdint.h>

#define FOR_EACH_ACCUMULATOR(step) \
    step(2) step(3) step(4) step(5) step(6) step(7) step(8) \
    step(9) step(10) step(11) step(12) step(13)
#define CLOBBERED "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                  "xmm11", "xmm12", "xmm13", "xmm14"
#define VNNI(n) "vpdpbusd %%zmm0, %%zmm1, %%zmm" #n "\n"
/* Without VNNI, each byte multiplication needs a separate addition. */
#define AVX2(n) "vpmaddubsw %%ymm0, %%ymm1, %%ymm14\n vpaddw %%ymm14, %%ymm" #n ", %%ymm" #n "\n"

/* Each function returns the number of products that it computed. */
int64_t run_avx512(int64_t iterations) {
    for (int64_t i = 0; i < iterations; i++)
        __asm__ volatile(FOR_EACH_ACCUMULATOR(VNNI) ::: CLOBBERED);
    __asm__ volatile("vzeroupper");
    return iterations * 12 * 64;
}

int64_t run_avx2(int64_t iterations) {
    for (int64_t i = 0; i < iterations; i++)
        __asm__ volatile(FOR_EACH_ACCUMULATOR(AVX2) ::: CLOBBERED);
    __asm__ volatile("vzeroupper");
    return iterations * 12 * 32;
}
