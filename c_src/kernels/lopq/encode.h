/* Finds the nearest codewords, for encoding and for k-means. */

enum { PQ_MAX_SUBVECTORS = 256 };
typedef uint8_t pq_code[PQ_MAX_SUBVECTORS];

/* Encodes one subvector of `row_count` rows. Ties go to the lowest codeword. */
INLINE void find_nearest_codewords(const ntn_pq_codebooks *codebooks, int codebook, int subvector,
                                   const float *rotated, int64_t stride, const int row_count,
                                   pq_code *codes) {
    vf min_scores[PQ_ROWS], scores[4 * PQ_ROWS];
    vi min_columns[PQ_ROWS];
    UNROLL for (int r = 0; r < row_count; r++)
        min_scores[r] = vf_splat(FLT_MAX), min_columns[r] = vi_splat(0);
    for (int column = 0; column < NTN_CODEWORD_COUNT; column += 4 * LANES) {
        score_codewords(codebooks, codebook, subvector, rotated, stride, row_count, column, 4,
                        scores);
        UNROLL for (int s = 0; s < 4 * row_count; s++) {
            const vm is_lower = vf_lt(scores[s], min_scores[s / 4]);
            min_scores[s / 4] = vf_select(is_lower, scores[s], min_scores[s / 4]);
            min_columns[s / 4] =
                vi_select(is_lower, vi_splat(column + s % 4 * LANES), min_columns[s / 4]);
        }
    }
    UNROLL for (int r = 0; r < row_count; r++) {
        /* Converted from sign-magnitude to two's complement, float bits sort as integers. */
        vi bits = vf_as_int(min_scores[r]);
        bits = vi_select(vi_lt(bits, vi_splat(0)), vi_sub(vi_splat(INT32_MIN), bits), bits);
        const vm is_min = vi_eq(bits, vi_splat(vi_reduce_min(bits)));
        const vi indices = vi_add(min_columns[r], vi_load(LANE_INDICES));
        codes[r][subvector] =
            (uint8_t)vi_reduce_min(vi_select(is_min, indices, vi_splat(NTN_CODEWORD_COUNT)));
    }
}

/* Encodes up to NTN_PQ_BATCH_SIZE rows one subvector at a time, so its codewords stay cached. */
static void encode_batch(const ntn_pq_codebooks *codebooks, int codebook, const float *rotated,
                         int64_t stride, int row_count, pq_code *codes) {
    for (int subvector = 0; subvector < codebooks->subvector_count; subvector++) {
        int r = 0;
        for (; r + PQ_ROWS <= row_count; r += PQ_ROWS)
            find_nearest_codewords(codebooks, codebook, subvector, rotated + r * stride, stride,
                                   PQ_ROWS, codes + r);
        for (; r < row_count; r++)
            find_nearest_codewords(codebooks, codebook, subvector, rotated + r * stride, stride, 1,
                                   codes + r);
    }
}

static void accumulate_assignments(const ntn_pq_codebooks *codebooks, const float *rotated,
                                   const float *weights, int64_t row_count, float *sums,
                                   float *weight_sums) {
    const int dim = codebooks->dim, subvector_count = codebooks->subvector_count;
    const int subvector_dim = dim / subvector_count;
    pq_code codes[NTN_PQ_BATCH_SIZE];
    for (int64_t row = 0; row < row_count; row++, rotated += dim) {
        if (row % NTN_PQ_BATCH_SIZE == 0)
            encode_batch(codebooks, 0, rotated, dim, (int)MIN(NTN_PQ_BATCH_SIZE, row_count - row),
                         codes);
        const float weight = weights[row];
        for (int subvector = 0; subvector < subvector_count; subvector++) {
            const int codeword = codes[row % NTN_PQ_BATCH_SIZE][subvector];
            float *sum = sums + codeword * dim;
            int i = subvector * subvector_dim;
            for (; i + LANES <= (subvector + 1) * subvector_dim; i += LANES)
                vf_store(sum + i,
                         vf_mul_add(vf_splat(weight), vf_load(rotated + i), vf_load(sum + i)));
            for (; i < (subvector + 1) * subvector_dim; i++) sum[i] += weight * rotated[i];
            weight_sums[codeword * subvector_count + subvector] += weight;
        }
    }
}

static void subtract_nearest_codewords(const ntn_pq_codebooks *codebooks, float *rotated,
                                       int64_t row_count) {
    pq_code codes[NTN_PQ_BATCH_SIZE];
    for (int64_t row = 0; row < row_count; row++, rotated += codebooks->dim) {
        if (row % NTN_PQ_BATCH_SIZE == 0)
            encode_batch(codebooks, 0, rotated, codebooks->dim,
                         (int)MIN(NTN_PQ_BATCH_SIZE, row_count - row), codes);
        subtract_codewords(codebooks, 0, codes[row % NTN_PQ_BATCH_SIZE], rotated);
    }
}

static void encode_part(const ntn_lopq *model, const ntn_rows *rows, int32_t part,
                        const int32_t *assignments, const int32_t *order, uint8_t *codes,
                        float *scratch) {
    const ntn_pq_codebooks *primary = &model->primary, *refinement = &model->refinement;
    const int padded_dim = get_padded_dim(primary->dim);
    const int64_t code_size =
        model->part_count * (primary->subvector_count + refinement->subvector_count);
    float *residuals = scratch, *rotated = scratch + NTN_PQ_BATCH_SIZE * padded_dim;
    float buffer[NTN_MAX_DIM];
    pq_code batch_codes[NTN_PQ_BATCH_SIZE];
    int batch_size;
    for (const int32_t *end = order + rows->row_count; order < end; order += batch_size) {
        const int assignment = assignments[*order];
        const int center = part * model->center_count + assignment;
        for (batch_size = 0; batch_size < MIN(NTN_PQ_BATCH_SIZE, end - order) &&
                             assignments[order[batch_size]] == assignment;
             batch_size++)
            subtract_centroid(model, center,
                              get_float_row(rows, order[batch_size], buffer) + part * primary->dim,
                              residuals + batch_size * padded_dim);
        rotate_residuals(model, center, residuals, batch_size, PQ_ROWS, rotated);
        encode_batch(primary, primary->codebook_indices[center], rotated, padded_dim, batch_size,
                     batch_codes);
        for (int r = 0; r < batch_size; r++)
            memcpy(codes + order[r] * code_size + part * primary->subvector_count, batch_codes[r],
                   (size_t)primary->subvector_count);
        if (!refinement->subvector_count) continue;

        for (int r = 0; r < batch_size; r++)
            subtract_codewords(primary, primary->codebook_indices[center], batch_codes[r],
                               rotated + r * padded_dim);
        encode_batch(refinement, refinement->codebook_indices[center], rotated, padded_dim,
                     batch_size, batch_codes);
        const int offset =
            model->part_count * primary->subvector_count + part * refinement->subvector_count;
        for (int r = 0; r < batch_size; r++)
            memcpy(codes + order[r] * code_size + offset, batch_codes[r],
                   (size_t)refinement->subvector_count);
    }
}
