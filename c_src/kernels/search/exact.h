/* Exact search: scans every group of words, for one chunk of descriptors at a time. */

enum { MAX_CHUNK_ROWS = 256, MAX_CHUNK_BYTES = 1 << 16 }; /* a chunk and a group fit the cache */

INLINE int is_7_bit(const uint8_t *bytes, int64_t byte_count) {
    uint8_t bits = 0;
    for (int64_t i = 0; i < byte_count; i++) bits |= bytes[i];
    return bits < 128;
}

/* Sets batch->bytes to the quantized values, and enables rescoring unless they are lossless.
 * Returns the largest quantization error of a row, in steps. */
INLINE float prepare_chunk(ntn_search_batch *batch, const ntn_codebook *codebook, uint8_t *bytes,
                           float *error_bounds) {
    const ntn_rows *values = &batch->values;
    const int is_quantized = codebook->is_identity && !values->is_float && values->dim % 4 == 0 &&
                             is_7_bit(values->data, values->row_count * values->dim);
    if (is_quantized) memset(error_bounds, 0, sizeof(float) * (size_t)values->row_count);
    else quantize_rows(values, codebook->offset, codebook->step, bytes, error_bounds);
    float max_error = 0;
    for (int r = 0; r < values->row_count; r++) {
        if (!(error_bounds[r] <= max_error))
            max_error = error_bounds[r] < FLT_MAX ? error_bounds[r] : INFINITY;
        error_bounds[r] += codebook->max_error; /* | |x - c| - |x' - c'| | <= |x - x'| + |c - c'| */
    }
    batch->bytes = is_quantized ? values->data : bytes;
    const int is_lossless = codebook->is_identity && codebook->max_error + max_error == 0;
    batch->centroids = is_lossless ? NULL : codebook->centroids;
    return max_error;
}

static int32_t search_exact(const ntn_codebook *codebook, const void *data, int32_t is_float,
                            int64_t row_count, int32_t top_k, uint64_t *results) {
    _Alignas(64) uint8_t bytes[MAX_CHUNK_BYTES];
    int32_t rows[MAX_CHUNK_ROWS], norms[MAX_CHUNK_ROWS], score_limits[MAX_CHUNK_ROWS];
    int32_t is_in_range = 1;
    float error_bounds[MAX_CHUNK_ROWS];
    const int quad_count = (codebook->dim + 3) / 4;
    const int max_rows = MIN(MAX_CHUNK_ROWS, MAX_CHUNK_BYTES / 32 / quad_count * SCAN_ROWS);
    const int64_t row_size = codebook->dim * (is_float ? 4 : 1);
    for (int64_t start = 0; start < row_count; start += max_rows) {
        const char *chunk = (const char *)data + start * row_size;
        const int chunk_rows = (int)MIN(max_rows, row_count - start);
        ntn_search_batch batch = {
            .row_count = chunk_rows, .quad_count = quad_count, .top_k = top_k,
            .results = results + start * top_k, .norms = norms, .score_limits = score_limits,
            .values = {chunk, chunk_rows, codebook->dim, is_float}, .error_bounds = error_bounds,
            .step = codebook->step,
        };
        is_in_range &=
            prepare_chunk(&batch, codebook, bytes, error_bounds) * codebook->step < 1e14f;
        init_rows(&batch, 0, chunk_rows, rows);
        const char *next_chunk =
            start + 2 * chunk_rows <= row_count ? chunk + chunk_rows * row_size : NULL;
        for (int group = 0; group < codebook->blocks.group_count; group++)
            scan_group(&batch, rows, chunk_rows, &codebook->blocks, group,
                       group ? NULL : next_chunk, row_size);
        for (int64_t i = 0; !batch.centroids && i < (int64_t)chunk_rows * top_k; i++) {
            const float distance = (float)(int32_t)(batch.results[i] >> 32);
            batch.results[i] = pack_result(read_i32(&distance), (int32_t)batch.results[i]);
        }
    }
    return is_in_range;
}
