/* Rounds descriptors to the codebook's 7-bit quantization grid. */

/* Returns the squared quantization error of each lane. */
INLINE vf quantize_lanes(const float *values, const float *offset, float inverse_step,
                         uint8_t *bytes) {
    vf scaled = vf_mul(vf_sub(vf_load(values), vf_load(offset)), vf_splat(inverse_step));
    vf positive = vf_select(vf_lt(vf_splat(0), scaled), scaled, vf_splat(0)); /* NaN gives 0 too */
    vf clipped = vf_min(positive, vf_splat(127));
    vi rounded = vf_to_int(vf_add(clipped, vf_splat(0.5f)));
    vi_store_bytes(bytes, rounded);
    vf error = vf_sub(scaled, vi_to_float(rounded));
    return vf_mul(error, error);
}

static void quantize_rows(const ntn_rows *rows, const float *offset, float step, uint8_t *bytes,
                          float *errors) {
    const int dim = rows->dim, padded_dim = (dim + 3) / 4 * 4, tail_start = dim / LANES * LANES;
    float buffer[NTN_MAX_DIM], tail[LANES] = {0}, tail_offset[LANES] = {0};
    memcpy(tail_offset, offset + tail_start, sizeof(float) * (size_t)(dim - tail_start));
    for (int64_t i = 0; i < rows->row_count; i++, bytes += padded_dim) {
        const float *values = get_float_row(rows, i, buffer);
        vf squares = vf_splat(0);
        for (int j = 0; j < tail_start; j += LANES)
            squares = vf_add(squares, quantize_lanes(values + j, offset + j, 1 / step, bytes + j));
        if (tail_start < dim) {
            uint8_t tail_bytes[LANES];
            memcpy(tail, values + tail_start, sizeof(float) * (size_t)(dim - tail_start));
            squares = vf_add(squares, quantize_lanes(tail, tail_offset, 1 / step, tail_bytes));
            memcpy(bytes + tail_start, tail_bytes, (size_t)(padded_dim - tail_start));
        }
        errors[i] = sqrtf(vf_reduce_add(squares));
    }
}

static void compute_half_norms(const uint8_t *bytes, int64_t row_count, int32_t quad_count,
                               int32_t *norms) {
    for (int64_t i = 0; i < row_count; i++) {
        int32_t low_norm = 0, high_norm = 0;
        for (int q = 0; q < quad_count; q++, bytes += 4) {
            low_norm += bytes[0] * bytes[0] + bytes[1] * bytes[1];
            high_norm += bytes[2] * bytes[2] + bytes[3] * bytes[3];
        }
        norms[i] = low_norm, norms[row_count + i] = high_norm;
    }
}
