/* Rotations and lookup tables. Nothing here uses FMA, so codes are identical on every CPU. */

enum { PQ_ROWS = ACCUMULATOR_COUNT / 4 }; /* register blocking: rows that share each load */

INLINE int get_padded_dim(int dim) { return (dim + LANES - 1) / LANES * LANES; }

/* sums[r * vector_count + v] += sum over i < depth of weights[r * stride + i] * (vector v of matrix
 * row i). The matrix holds float32 or float16 values, and its rows are `pitch` bytes apart. */
INLINE void multiply_block(const float *weights, int64_t stride, const int row_count,
                           const void *matrix, const int is_float16, int64_t pitch, int depth,
                           const int vector_count, vf *sums) {
    for (int i = 0; i < depth; i++) {
        const uint8_t *matrix_row = (const uint8_t *)matrix + i * pitch;
        UNROLL for (int v = 0; v < vector_count; v++) {
            vf values = is_float16 ? vf_load_f16(matrix_row + 2 * LANES * v)
                                   : vf_load(matrix_row + 4 * LANES * v);
            UNROLL for (int r = 0; r < row_count; r++)
                sums[r * vector_count + v] = vf_mul_add(vf_splat(weights[r * stride + i]), values,
                                                        sums[r * vector_count + v]);
        }
    }
}

INLINE void rotate_block(const float *residuals, const int row_count, const float *rotation,
                         int dim, const int vector_count, float *rotated) {
    const int padded_dim = get_padded_dim(dim);
    vf sums[ACCUMULATOR_COUNT];
    UNROLL for (int s = 0; s < row_count * vector_count; s++) sums[s] = vf_splat(0);
    multiply_block(residuals, padded_dim, row_count, rotation, 0, 4 * padded_dim, dim, vector_count,
                   sums);
    UNROLL for (int s = 0; s < row_count * vector_count; s++)
        vf_store(rotated + s / vector_count * padded_dim + s % vector_count * LANES, sums[s]);
}

/* Rotates `block_rows` residuals at a time. Both arrays are (row_count, padded_dim). */
INLINE void rotate_residuals(const ntn_lopq *model, int center, const float *residuals,
                             int row_count, const int block_rows, float *rotated) {
    const int dim = model->primary.dim, padded_dim = get_padded_dim(dim);
    const float *rotation =
        model->rotations + (int64_t)model->rotation_indices[center] * dim * padded_dim;
    int j = 0;
    for (; j + 4 * LANES <= padded_dim; j += 4 * LANES)
        for (int r = 0; r < row_count; r += block_rows)
            rotate_block(residuals + r * padded_dim, block_rows, rotation + j, dim, 4,
                         rotated + r * padded_dim + j);
    for (; j < padded_dim; j += LANES)
        for (int r = 0; r < row_count; r += block_rows)
            rotate_block(residuals + r * padded_dim, block_rows, rotation + j, dim, 1,
                         rotated + r * padded_dim + j);
}

INLINE void subtract_centroid(const ntn_lopq *model, int center, const float *values,
                              float *residual) {
    const int dim = model->primary.dim;
    const float *centroid = model->centroids + (int64_t)center * dim;
    for (int i = 0; i < dim; i++) residual[i] = values[i] - centroid[i];
}

/* scores[r * vector_count + v] = |c|^2 - 2 x.c = |x - c|^2 - |x|^2, for one subvector x of each
 * rotated row r and the codewords c from `column` on. */
INLINE void score_codewords(const ntn_pq_codebooks *codebooks, int64_t codebook, int subvector,
                            const float *rotated, int64_t stride, const int row_count, int column,
                            const int vector_count, vf *scores) {
    const int subvector_dim = codebooks->dim / codebooks->subvector_count;
    const int start = subvector * subvector_dim;
    const uint8_t *codewords =
        codebooks->codewords +
        2 * ((codebook * codebooks->dim + start) * NTN_CODEWORD_COUNT + column);
    const float *norms = codebooks->norms +
                         (codebook * codebooks->subvector_count + subvector) * NTN_CODEWORD_COUNT +
                         column;
    UNROLL for (int s = 0; s < row_count * vector_count; s++) scores[s] = vf_splat(0);
    multiply_block(rotated + start, stride, row_count, codewords, 1, 2 * NTN_CODEWORD_COUNT,
                   subvector_dim, vector_count, scores);
    UNROLL for (int s = 0; s < row_count * vector_count; s++)
        scores[s] = vf_mul_add(vf_splat(-2 * codebooks->scale), scores[s],
                               vf_load(norms + s % vector_count * LANES));
}

/* table[subvector][c] = |x - c|^2, for each subvector x of one rotated residual. */
static void compute_distance_table(const ntn_pq_codebooks *codebooks, int codebook,
                                   const float *rotated, float *table) {
    const int subvector_dim = codebooks->dim / codebooks->subvector_count;
    for (int subvector = 0; subvector < codebooks->subvector_count; subvector++) {
        float norm = 0;
        for (int i = subvector * subvector_dim; i < (subvector + 1) * subvector_dim; i++)
            norm += rotated[i] * rotated[i];
        for (int column = 0; column < NTN_CODEWORD_COUNT; column += ACCUMULATOR_COUNT * LANES) {
            vf scores[ACCUMULATOR_COUNT];
            score_codewords(codebooks, codebook, subvector, rotated, 0, 1, column,
                            ACCUMULATOR_COUNT, scores);
            UNROLL for (int v = 0; v < ACCUMULATOR_COUNT; v++, table += LANES)
                vf_store(table, vf_max(vf_add(scores[v], vf_splat(norm)), vf_splat(0)));
        }
    }
}

/* rotated -= the reconstruction of `code`. */
static void subtract_codewords(const ntn_pq_codebooks *codebooks, int64_t codebook,
                               const uint8_t *code, float *rotated) {
    const int dim = codebooks->dim, subvector_dim = dim / codebooks->subvector_count;
    const uint8_t *codebook_row = codebooks->codewords + 2 * codebook * dim * NTN_CODEWORD_COUNT;
    uint8_t decoded[2 * NTN_MAX_DIM]; /* float16 */
    for (int subvector = 0, i = 0; subvector < codebooks->subvector_count; subvector++)
        for (int end = i + subvector_dim; i < end; i++, codebook_row += 2 * NTN_CODEWORD_COUNT)
            memcpy(decoded + 2 * i, codebook_row + 2 * code[subvector], 2);
    const vf scale = vf_splat(-codebooks->scale);
    int i = 0;
    for (; i + LANES <= dim; i += LANES)
        vf_store(rotated + i,
                 vf_mul_add(vf_load_f16(decoded + 2 * i), scale, vf_load(rotated + i)));
    if (i == dim) return;
    float tail[LANES];
    memset(decoded + 2 * dim, 0, 2 * (size_t)(i + LANES - dim));
    vf_store(tail, vf_mul(vf_load_f16(decoded + 2 * i), scale));
    for (int j = i; j < dim; j++) rotated[j] += tail[j - i];
}
