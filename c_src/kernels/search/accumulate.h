/* The update step of k-means. */

static void accumulate_rows(const ntn_rows *rows, const int32_t *words, double *sums) {
    const int64_t dim = rows->dim, lookahead = 4;
    float buffer[NTN_MAX_DIM];
    for (int64_t i = 0; i < rows->row_count; i++) {
        if (i + lookahead < rows->row_count)
            prefetch_bytes(sums + words[i + lookahead] * dim, 8 * dim);
        const float *restrict values = get_float_row(rows, i, buffer);
        double *restrict sum = sums + words[i] * dim;
        for (int64_t j = 0; j < dim; j++) sum[j] += values[j];
    }
}
