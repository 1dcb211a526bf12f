/* Detects the target architecture. Any other one gets only the portable kernels. */

/* ARM64EC defines _M_X64 too, but has no AVX intrinsics. */
#if (defined(__GNUC__) && defined(__x86_64__)) || \
    (defined(_MSC_VER) && defined(_M_X64) && !defined(_M_ARM64EC))
#define ARCH_X86_64
#elif defined(__aarch64__)
#define ARCH_AARCH64
#endif
