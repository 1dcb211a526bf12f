/* Locality-constrained linear coding (Wang et al., 2010): the weights c of a few words that sum
 * to 1 and minimize the reconstruction error of x.
 *
 * As they sum to 1, the error is |Z c|^2, where Z's columns are word - x. So c is proportional to
 * G^-1 1, with G = Z'Z. A ridge keeps G invertible when words repeat or x is one of them. */

#define LLC_RIDGE 1e-4 /* relative to the trace of G */

/* Writes the lower triangle of G. */
INLINE void compute_gram_matrix(const float *x, const float *centroids, int64_t dim,
                                const int32_t *words, const int basis_count,
                                double gram[][NTN_MAX_LLC_BASES]) {
    for (int a = 0; a < basis_count; a++)
        for (int b = 0; b <= a; b++) {
            const float *word_a = centroids + words[a] * dim, *word_b = centroids + words[b] * dim;
            vf sums = vf_splat(0);
            int j = 0;
            for (; j + LANES <= dim; j += LANES)
                sums = vf_mul_add(vf_sub(vf_load(word_a + j), vf_load(x + j)),
                                  vf_sub(vf_load(word_b + j), vf_load(x + j)), sums);
            float sum = vf_reduce_add(sums);
            for (; j < dim; j++) sum += (word_a[j] - x[j]) * (word_b[j] - x[j]);
            gram[a][b] = sum;
        }
}

INLINE void solve_llc(const float *x, const float *centroids, int dim, const int32_t *words,
                      const int basis_count, float *weights) {
    double gram[NTN_MAX_LLC_BASES][NTN_MAX_LLC_BASES];
    double c[NTN_MAX_LLC_BASES], inverse_pivots[NTN_MAX_LLC_BASES];
    compute_gram_matrix(x, centroids, dim, words, basis_count, gram);
    double ridge = 1e-40, sum = 0;
    for (int a = 0; a < basis_count; a++) ridge += LLC_RIDGE * gram[a][a], c[a] = 1;
    /* G is positive definite, so elimination needs no pivoting and only the lower triangle. */
    for (int a = 0; a < basis_count; a++) {
        inverse_pivots[a] = 1 / (gram[a][a] + ridge);
        for (int b = a + 1; b < basis_count; b++) {
            const double factor = gram[b][a] * inverse_pivots[a];
            for (int i = a + 1; i <= b; i++) gram[b][i] -= factor * gram[i][a];
            c[b] -= factor * c[a];
        }
    }
    for (int a = basis_count - 1; a >= 0; a--) {
        for (int b = a + 1; b < basis_count; b++) c[a] -= gram[b][a] * c[b];
        sum += c[a] *= inverse_pivots[a];
    }
    for (int a = 0; a < basis_count; a++) weights[a] = (float)(c[a] * (1 / sum));
}

static void compute_llc_weights(const ntn_rows *rows, const float *centroids, const int32_t *words,
                                int32_t top_k, float *weights) {
    _Alignas(64) float buffer[NTN_MAX_DIM];
    const int64_t dim = rows->dim;
    for (int64_t row = 0; row < rows->row_count; row++, words += top_k, weights += top_k) {
        const float *x = get_float_row(rows, row, buffer);
        /* A constant argument unrolls the loops for the common size. */
        if (top_k == 5) solve_llc(x, centroids, (int)dim, words, 5, weights);
        else solve_llc(x, centroids, (int)dim, words, top_k, weights);
    }
}
