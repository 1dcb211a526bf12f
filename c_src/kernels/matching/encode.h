/* Encodes an image's word assignments as one code per entry. */

static void group_by_key(const int32_t *keys, int64_t key_count, int32_t group_count,
                         int64_t *starts, int32_t *order) {
    for (int64_t i = 0; i < key_count; i++) starts[keys[i] + 2]++;
    for (int32_t group = 0; group < group_count; group++) starts[group + 2] += starts[group + 1];
    for (int64_t i = 0; i < key_count; i++) order[starts[keys[i] + 1]++] = (int32_t)i;
}

static void sum_residuals(const ntn_rows *rows, const float *centroids, const int32_t *words,
                          const int32_t *members, const int64_t *starts, const int64_t *sizes,
                          int64_t entry_count, float *sums, int32_t *nearest_members) {
    const int64_t dim = rows->dim, row_size = dim * (rows->is_float ? 4 : 1), lookahead = 4;
    float buffer[NTN_MAX_DIM];
    for (int64_t e = 0; e < entry_count; e++) {
        if (e + lookahead < entry_count) {
            prefetch_bytes(centroids + words[e + lookahead] * dim, 4 * dim);
            prefetch_bytes((const char *)rows->data + members[starts[e + lookahead]] * row_size,
                           row_size);
        }
        const float *centroid = centroids + words[e] * dim;
        float *sum = sums + e * dim;
        uint64_t min_key = UINT64_MAX; /* distance bits << 32 | member */
        for (int64_t m = 0; m < sizes[e]; m++) {
            const int32_t member = members[starts[e] + m];
            const float *values = get_float_row(rows, member, buffer);
            vf squares = vf_splat(0);
            int64_t j = 0;
            for (; j + LANES <= dim; j += LANES) {
                vf residual = vf_sub(vf_load(values + j), vf_load(centroid + j));
                vf_store(sum + j, m ? vf_add(vf_load(sum + j), residual) : residual);
                squares = vf_mul_add(residual, residual, squares);
            }
            float distance = vf_reduce_add(squares);
            for (; j < dim; j++) {
                const float residual = values[j] - centroid[j];
                sum[j] = m ? sum[j] + residual : residual;
                distance += residual * residual;
            }
            min_key = MIN(min_key, (uint64_t)read_i32(&distance) << 32 | (uint32_t)member);
        }
        nearest_members[e] = (int32_t)min_key;
    }
}

/* Avoids FMA, so that the stored codes are identical on every CPU. */
static void binarize_vectors(const float *vectors, int64_t row_count, int32_t dim,
                             const float *projection, int32_t bit_count, const float *thresholds,
                             uint8_t *codes) {
    enum { BLOCK_ROWS = ACCUMULATOR_COUNT / 2 };
    for (int64_t start = 0; start < row_count; start += BLOCK_ROWS)
        for (int64_t bit = 0; bit < bit_count; bit += 2 * LANES) {
            vf sums[BLOCK_ROWS][2];
            const float *rows[BLOCK_ROWS];
            UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
                sums[r][0] = sums[r][1] = vf_splat(0);
                rows[r] = vectors + MIN(start + r, row_count - 1) * dim;
            }
            for (int64_t j = 0; j < dim; j++) {
                const float *axes = projection + j * bit_count + bit;
                const vf low = vf_load(axes), high = vf_load(axes + LANES);
                UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
                    sums[r][0] = vf_mul_add(vf_splat(rows[r][j]), low, sums[r][0]);
                    sums[r][1] = vf_mul_add(vf_splat(rows[r][j]), high, sums[r][1]);
                }
            }
            UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
                const int64_t bit_offset = MIN(start + r, row_count - 1) * bit_count + bit;
                uint32_t signs = 0;
                UNROLL for (int half = 0; half < 2; half++) {
                    vf threshold =
                        thresholds ? vf_load(thresholds + bit_offset + half * LANES) : vf_splat(0);
                    signs |= vm_to_bits(vf_lt(threshold, sums[r][half])) << half * LANES;
                }
                memcpy(codes + bit_offset / 8, &signs, 4);
            }
        }
}
