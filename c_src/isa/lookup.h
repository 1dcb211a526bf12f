/* Byte lookups in 256-entry tables, for each instruction set.
 *
 * filter_codes reads blocks of FILTER_BLOCK_SIZE codes, which are `stride` bytes apart and hold
 * `chunk_count` chunks of 8 bytes. It sets bit i of pass_masks[block] if the sum over j of
 * tables[j][byte j of code i] is at most `limit`. As `limit` is below 255, sums may saturate. */

enum { FILTER_BLOCK_SIZE = 64 };

/* AVX2 uses this too: with 16-byte shuffles, a table takes more instructions than scalar loads. */
static inline void filter_codes_scalar(const uint8_t *codes, int64_t stride, int block_count,
                                       const uint8_t *tables, int chunk_count, int limit,
                                       uint64_t *pass_masks) {
    for (int block = 0; block < block_count; block++) {
        uint64_t bits = 0;
        for (int i = 0; i < FILTER_BLOCK_SIZE; i++, codes += stride) {
            int sum = 0;
            for (int chunk = 0; chunk < chunk_count; chunk++)
                UNROLL for (int j = 8 * chunk; j < 8 * chunk + 8; j++)
                    sum += tables[256 * j + codes[j]];
            if (sum <= limit) bits |= (uint64_t)1 << i;
        }
        pass_masks[block] = bits;
    }
}

#if defined(ARCH_X86_64) && REG_COUNT == 1 /* AVX-512 */

/* Loads one 8-byte chunk from each of 8 codes. */
INLINE __m512i load_chunks(const uint8_t *codes, int64_t stride, int chunk) {
    const __m512i lane_indices = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
    if (stride == 8) return i_load(codes);
    const __m512i offsets = _mm512_mullo_epi64(lane_indices, _mm512_set1_epi64(stride));
    if (stride != 16) return _mm512_i64gather_epi64(offsets, codes + 8 * chunk, 1);
    const __m512i indices =
        _mm512_add_epi64(_mm512_add_epi64(lane_indices, lane_indices), _mm512_set1_epi64(chunk));
    return _mm512_permutex2var_epi64(i_load(codes), indices, i_load(codes + 64));
}

#if defined(__GNUC__)
__attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,avx512vbmi,"
                      "fma,f16c,popcnt,bmi")))
#endif
static void filter_codes_vbmi(const uint8_t *codes, int64_t stride, int block_count,
                              const uint8_t *tables, int chunk_count, int limit,
                              uint64_t *pass_masks) {
    /* Transposes 8 x 8 bytes: byte 8 j + i comes from byte 8 i + j. */
    const __m512i transpose_indices = _mm512_add_epi64(
        _mm512_set1_epi64(0x3830282018100800),
        _mm512_mullo_epi64(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7),
                           _mm512_set1_epi64(0x0101010101010101)));
    const __m512i low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
    const __m512i high = _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15);
    for (int block = 0; block < block_count; block++, codes += FILTER_BLOCK_SIZE * stride) {
        __m512i sums = _mm512_setzero_si512();
        for (int chunk = 0; chunk < chunk_count; chunk++) {
            __m512i bytes[8], shuffled[8];
            UNROLL for (int i = 0; i < 8; i++)
                bytes[i] = _mm512_permutexvar_epi8(
                    transpose_indices, load_chunks(codes + 8 * i * stride, stride, chunk));
            /* Transposes, so that bytes[j] holds byte j of every code. */
            UNROLL for (int stage = 0; stage < 3; stage++) {
                UNROLL for (int i = 0; i < 8; i++)
                    shuffled[i] = _mm512_permutex2var_epi64(bytes[i / 2], i % 2 ? high : low,
                                                            bytes[i / 2 + 4]);
                UNROLL for (int i = 0; i < 8; i++) bytes[i] = shuffled[i];
            }
            UNROLL for (int j = 0; j < 8; j++) {
                const uint8_t *table = tables + 256 * (8 * chunk + j);
                const __m512i lower_entries =
                    _mm512_permutex2var_epi8(i_load(table), bytes[j], i_load(table + 64));
                const __m512i upper_entries =
                    _mm512_permutex2var_epi8(i_load(table + 128), bytes[j], i_load(table + 192));
                const __mmask64 is_upper_half = _mm512_movepi8_mask(bytes[j]);
                sums = _mm512_adds_epu8(
                    sums, _mm512_mask_blend_epi8(is_upper_half, lower_entries, upper_entries));
            }
        }
        pass_masks[block] = _mm512_cmple_epu8_mask(sums, _mm512_set1_epi8((char)limit));
    }
}

#if defined(__GNUC__)
/* Of the CPUs with VNNI, only Cascade Lake and Cooper Lake lack the byte permutes of VBMI. */
#define FILTER_CODES \
    (__builtin_cpu_supports("avx512vbmi") ? filter_codes_vbmi : filter_codes_scalar)
#else
#define FILTER_CODES filter_codes_vbmi /* dispatch.c has checked VBMI */
#endif

#elif defined(ARCH_AARCH64) && REG_COUNT == 4 /* NEON */

static void filter_codes_neon(const uint8_t *codes, int64_t stride, int block_count,
                              const uint8_t *tables, int chunk_count, int limit,
                              uint64_t *pass_masks) {
    const uint8x16_t bit_values = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    for (int group = 0; group < 4 * block_count; group++, codes += 16 * stride) {
        uint8x16_t sums = vdupq_n_u8(0);
        for (int chunk = 0; chunk < chunk_count; chunk++) {
            uint8x16_t bytes[8], shuffled[8];
            UNROLL for (int i = 0; i < 8; i++) {
                const uint8_t *pair = codes + 2 * i * stride + 8 * chunk;
                bytes[i] = vcombine_u8(vld1_u8(pair), vld1_u8(pair + stride));
            }
            /* Transposes, so that bytes[j] holds byte j of every code. */
            UNROLL for (int stage = 0; stage < 3; stage++) {
                UNROLL for (int i = 0; i < 4; i++) {
                    shuffled[i] = vuzp1q_u8(bytes[2 * i], bytes[2 * i + 1]);
                    shuffled[i + 4] = vuzp2q_u8(bytes[2 * i], bytes[2 * i + 1]);
                }
                UNROLL for (int i = 0; i < 8; i++) bytes[i] = shuffled[i];
            }
            UNROLL for (int j = 0; j < 8; j++) {
                uint8x16_t entries = vdupq_n_u8(0);
                UNROLL for (int start = 0; start < 256; start += 64)
                    entries = vqtbx4q_u8(entries,
                                         vld1q_u8_x4(tables + 256 * (8 * chunk + j) + start),
                                         vsubq_u8(bytes[j], vdupq_n_u8((uint8_t)start)));
                sums = vqaddq_u8(sums, entries);
            }
        }
        const uint8x16_t bits = vandq_u8(vcleq_u8(sums, vdupq_n_u8((uint8_t)limit)), bit_values);
        const uint64_t group_mask =
            vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
        pass_masks[group / 4] =
            (group % 4 ? pass_masks[group / 4] : 0) | group_mask << 16 * (group % 4);
    }
}
#define FILTER_CODES filter_codes_neon

#else
#define FILTER_CODES filter_codes_scalar
#endif

INLINE void filter_codes(const uint8_t *codes, int64_t stride, int block_count,
                         const uint8_t *tables, int chunk_count, int limit,
                         uint64_t *pass_masks) {
    FILTER_CODES(codes, stride, block_count, tables, chunk_count, limit, pass_masks);
}
