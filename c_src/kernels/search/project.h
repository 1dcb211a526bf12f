/* Projects 7-bit rows onto 7-bit axes with a zero point of 64. */

static void project_rows(const uint8_t *bytes, int64_t row_count, int32_t quad_count,
                         const ntn_blocks *axes, const float *offsets, float scale,
                         uint8_t *sketches) {
    const int64_t block_count = axes->group_starts[axes->group_count];
    for (int64_t start = 0; start < row_count; start += DOT_ROWS) {
        const uint8_t *rows[DOT_ROWS];
        int32_t sums[DOT_ROWS] = {0};
        for (int r = 0; r < DOT_ROWS; r++) {
            rows[r] = bytes + MIN(start + r, row_count - 1) * 4 * quad_count;
            for (int j = 0; j < 4 * quad_count; j++) sums[r] += rows[r][j];
        }
        for (int64_t block = 0; block < block_count; block++) {
            vi products[1][DOT_ROWS];
            compute_byte_products(axes->bytes + block * quad_count * VECTOR_BYTES, 1, rows,
                                  quad_count, 0, products);
            UNROLL for (int r = 0; r < DOT_ROWS; r++) {
                const vf projected = vi_to_float(vi_sub(products[0][r], vi_splat(64 * sums[r])));
                const vf scaled =
                    vf_mul_add(projected, vf_splat(scale), vf_load(offsets + block * LANES));
                const vf clipped = vf_min(vf_max(scaled, vf_splat(0)), vf_splat(127));
                vi_store_bytes(
                    sketches + (MIN(start + r, row_count - 1) * block_count + block) * LANES,
                    vf_to_int(clipped));
            }
        }
    }
}
