/* Adds codes to the sufficient statistics from which every pooled representation is computed. */

/* One word's codes for up to 16 descriptors: those at the set bits of `lane_mask`. */
typedef struct {
    const float *const *values;
    const uint8_t *bytes; /* a single descriptor, if `values` is NULL */
    const float *codes;
    uint32_t lane_mask;
} word_codes;

INLINE void prefetch_row(const ntn_rows *rows, int64_t row) {
    const int64_t row_size = rows->dim * (rows->is_float ? 4 : 1);
    prefetch_bytes((const char *)rows->data + row * row_size, row_size);
}

/* Returns the offset in pool->counts of the cell that contains `row`. */
INLINE int64_t get_cell_offset(const ntn_pool *pool, int64_t row) {
    return pool->cells ? (int64_t)pool->cells[row] * pool->word_count : 0;
}

/* Updates `vector_count` vectors of the moments from dimension j on, keeping them in registers
 * across the descriptors. */
INLINE void accumulate_moment_block(word_codes input, int64_t j, const int vector_count,
                                    const float *center, float *first_moment,
                                    float *second_moment) {
    vf centers[4], first_sums[4], second_sums[4];
    UNROLL for (int v = 0; v < vector_count; v++) {
        centers[v] = vf_load(center + j + v * LANES);
        first_sums[v] = vf_load(first_moment + j + v * LANES);
        second_sums[v] = second_moment ? vf_load(second_moment + j + v * LANES) : vf_splat(0);
    }
    for (uint32_t mask = input.lane_mask; mask; mask &= mask - 1)
        UNROLL for (int v = 0; v < vector_count; v++) {
            const vf x = input.values
                             ? vf_load(input.values[COUNT_TRAILING_ZEROS(mask)] + j + v * LANES)
                             : vi_to_float(vi_load_bytes(input.bytes + j + v * LANES));
            const vf residual = vf_sub(x, centers[v]);
            const vf weighted = vf_mul(residual, vf_splat(input.codes[COUNT_TRAILING_ZEROS(mask)]));
            first_sums[v] = vf_add(first_sums[v], weighted);
            if (second_moment) second_sums[v] = vf_mul_add(weighted, residual, second_sums[v]);
        }
    UNROLL for (int v = 0; v < vector_count; v++) {
        vf_store(first_moment + j + v * LANES, first_sums[v]);
        if (second_moment) vf_store(second_moment + j + v * LANES, second_sums[v]);
    }
}

INLINE void accumulate_moments(word_codes input, int64_t dim, const float *center,
                               float *first_moment, float *second_moment) {
    enum { BLOCK_VECTORS = ACCUMULATOR_COUNT / 4 };
    int64_t j = 0;
    for (; j + BLOCK_VECTORS * LANES <= dim; j += BLOCK_VECTORS * LANES)
        accumulate_moment_block(input, j, BLOCK_VECTORS, center, first_moment, second_moment);
    for (; j + LANES <= dim; j += LANES)
        accumulate_moment_block(input, j, 1, center, first_moment, second_moment);
    for (; j < dim; j++)
        for (uint32_t mask = input.lane_mask; mask; mask &= mask - 1) {
            const int lane = COUNT_TRAILING_ZEROS(mask);
            const float residual =
                (input.values ? input.values[lane][j] : input.bytes[j]) - center[j];
            first_moment[j] += residual * input.codes[lane];
            if (second_moment) second_moment[j] += residual * input.codes[lane] * residual;
        }
}

/* `code_sum` is the sum of the codes in `input`. */
INLINE void pool_word(const ntn_pool *pool, int64_t cell_offset, int64_t word, word_codes input,
                      float code_sum, int64_t dim) {
    double *count = pool->counts + cell_offset + word;
    *count = pool->is_max_pooling ? MAX(*count, code_sum) : *count + code_sum;
    if (!pool->first_moments) return;
    const int64_t offset = (cell_offset + word) * dim;
    const float *center = pool->centers + word * dim;
    if (pool->second_moments)
        accumulate_moments(input, dim, center, pool->first_moments + offset,
                           pool->second_moments + offset);
    else accumulate_moments(input, dim, center, pool->first_moments + offset, NULL);
}

INLINE void pool_code(const ntn_pool *pool, const ntn_rows *rows, int64_t row, int64_t word,
                      float code) {
    const int64_t cell_offset = get_cell_offset(pool, row), dim = rows->dim;
    if (rows->is_float) {
        const float *x = (const float *)rows->data + row * dim;
        pool_word(pool, cell_offset, word, (word_codes){&x, NULL, &code, 1}, code, dim);
    } else {
        const uint8_t *x = (const uint8_t *)rows->data + row * dim;
        pool_word(pool, cell_offset, word, (word_codes){NULL, x, &code, 1}, code, dim);
    }
}

/* `rows` and `pool` are passed by value: no store can alias them, so they stay in registers. */
INLINE void pool_rows(const ntn_rows rows, const int32_t *words, const float *weights,
                      int64_t top_k, const ntn_pool pool) {
    for (int64_t row = 0; row < rows.row_count; row++) {
        if (pool.first_moments) prefetch_row(&rows, MIN(row + 32, rows.row_count - 1));
        for (int64_t i = row * top_k; i < (row + 1) * top_k; i++)
            pool_code(&pool, &rows, row, words[i], weights ? weights[i] : 1);
    }
}

static void pool_codes(const ntn_rows *rows, const int32_t *words, const float *weights,
                       int32_t top_k, const ntn_pool *pool) {
    /* VLAD's search is so fast that pooling dominates, so its case is specialized. */
    const int is_vlad =
        top_k == 1 && !weights && !pool->cells && !pool->second_moments && !pool->is_max_pooling;
    if (is_vlad && pool->first_moments && !rows->is_float)
        pool_rows((ntn_rows){rows->data, rows->row_count, rows->dim, 0}, words, NULL, 1,
                  (ntn_pool){.centers = pool->centers, .counts = pool->counts,
                             .first_moments = pool->first_moments});
    else pool_rows(*rows, words, weights, top_k, *pool);
}
