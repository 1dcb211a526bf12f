/* Access to descriptors of either element type. */

/* Returns row i as floats. Bytes are converted into `buffer`, which holds dim floats. */
INLINE const float *get_float_row(const ntn_rows *rows, int64_t i, float *buffer) {
    const int dim = rows->dim;
    if (rows->is_float) return (const float *)rows->data + i * dim;
    const uint8_t *bytes = (const uint8_t *)rows->data + i * dim;
    int j = 0;
    for (; j + LANES <= dim; j += LANES)
        vf_store(buffer + j, vi_to_float(vi_load_bytes(bytes + j)));
    for (; j < dim; j++) buffer[j] = bytes[j];
    return buffer;
}

INLINE float compute_squared_distance(const float *a, const float *b, int dim) {
    vf sums = vf_splat(0);
    int j = 0;
    for (; j + LANES <= dim; j += LANES) {
        vf difference = vf_sub(vf_load(a + j), vf_load(b + j));
        sums = vf_mul_add(difference, difference, sums);
    }
    float sum = vf_reduce_add(sums);
    for (; j < dim; j++) sum += (a[j] - b[j]) * (a[j] - b[j]);
    return sum;
}

INLINE void prefetch_bytes(const void *start, int64_t byte_count) {
    for (int64_t offset = 0; offset < byte_count; offset += 64)
        PREFETCH((const char *)start + offset);
}
