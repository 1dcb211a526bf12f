/* Samples descriptors from the pooled gradients: upright, or rotated to the local mean gradient.
 * Each stage processes LANES points, so that their long dependency chains overlap. */

enum { SIFT_DIM = 16 * SIFT_BINS };
#define COS_45 0.70710678f

INLINE const float *get_bins(const ntn_pooled_gradients *pooled, int64_t y, int64_t x) {
    return pooled->data + (y * pooled->width + x) * SIFT_BINS;
}

INLINE void sample_upright_histogram(const ntn_pooled_gradients *pooled, const ntn_sift_grid *grid,
                                     float y, float x, const int cells_per_side,
                                     float *restrict histogram) {
    const float half_extent = 0.5f * (float)((cells_per_side - 1) * grid->cell_size);
    const float *corner = get_bins(pooled, (int)(y - half_extent), (int)(x - half_extent));
    UNROLL for (int cell = 0; cell < cells_per_side * cells_per_side; cell++) {
        const float *bins =
            corner + (cell / cells_per_side * (int64_t)pooled->width + cell % cells_per_side) *
                         grid->cell_size * SIFT_BINS;
        memcpy(histogram + cell * SIFT_BINS, bins, sizeof(float) * SIFT_BINS);
    }
}

/* The mean gradient over 3x3 cells, weighted 1 2 1, is histogram . (cos, sin) of the bins. */
INLINE void compute_mean_gradient(const ntn_pooled_gradients *pooled, int cell_size, int y, int x,
                                  float *dx, float *dy) {
    static const float cosines[LANES] = {1, COS_45, 0, -COS_45, -1, -COS_45, 0, COS_45};
    static const float sines[LANES] = {0, COS_45, 1, COS_45, 0, -COS_45, -1, -COS_45};
    vf sum = vf_splat(0); /* the upper lanes hold the next pixel, and are multiplied by zero */
    UNROLL for (int i = -1; i <= 1; i++)
        UNROLL for (int j = -1; j <= 1; j++)
            sum = vf_mul_add(vf_splat((float)((2 - i * i) * (2 - j * j))),
                             vf_load(get_bins(pooled, y + i * cell_size, x + j * cell_size)), sum);
    *dx = vf_reduce_add(vf_mul(sum, vf_load(cosines)));
    *dy = vf_reduce_add(vf_mul(sum, vf_load(sines)));
}

/* The positions of the 4x4 cells of a rotated descriptor, as integer and fractional parts. */
typedef struct {
    int32_t rows[LANES], columns[LANES];
    float row_fractions[LANES], column_fractions[LANES];
} cell_positions;

INLINE void compute_cell_positions(const ntn_pooled_gradients *pooled, float y, float x,
                                   float cosine, float sine, cell_positions *positions) {
    static const float u[LANES] = {-1.5f, -.5f, .5f, 1.5f, -1.5f, -.5f, .5f, 1.5f,
                                   -1.5f, -.5f, .5f, 1.5f, -1.5f, -.5f, .5f, 1.5f};
    static const float v[LANES] = {-1.5f, -1.5f, -1.5f, -1.5f, -.5f, -.5f, -.5f, -.5f,
                                   .5f, .5f, .5f, .5f, 1.5f, 1.5f, 1.5f, 1.5f};
    vf xs = vf_mul_add(vf_load(u), vf_splat(cosine),
                       vf_mul_add(vf_load(v), vf_splat(-sine), vf_splat(x)));
    vf ys = vf_mul_add(vf_load(u), vf_splat(sine),
                       vf_mul_add(vf_load(v), vf_splat(cosine), vf_splat(y)));
    xs = vf_min(vf_max(xs, vf_splat(0)), vf_splat((float)pooled->width - 1));
    ys = vf_min(vf_max(ys, vf_splat(0)), vf_splat((float)pooled->height - 1));
    vi columns = vi_min(vf_to_int(xs), vi_splat(pooled->width - 2));
    vi rows = vi_min(vf_to_int(ys), vi_splat(pooled->height - 2));
    vi_store(positions->columns, columns), vi_store(positions->rows, rows);
    vf_store(positions->column_fractions, vf_sub(xs, vi_to_float(columns)));
    vf_store(positions->row_fractions, vf_sub(ys, vi_to_float(rows)));
}

/* Bilinear interpolation. The bins of each cell are written twice, so that any circular shift of
 * them is one contiguous read. */
INLINE void interpolate_cells(const ntn_pooled_gradients *pooled, const cell_positions *positions,
                              float (*restrict repeated_bins)[2 * SIFT_BINS]) {
    for (int cell = 0; cell < 16; cell++) {
        const float *corner = get_bins(pooled, positions->rows[cell], positions->columns[cell]);
        vf upper = vf_load(corner), lower = vf_load(corner + (int64_t)pooled->width * SIFT_BINS);
        float pair[LANES], bins[SIFT_BINS]; /* pair: the left and right pixels */
        vf_store(pair,
                 vf_mul_add(vf_splat(positions->row_fractions[cell]), vf_sub(lower, upper), upper));
        for (int b = 0; b < SIFT_BINS; b++)
            bins[b] = pair[b] + positions->column_fractions[cell] * (pair[SIFT_BINS + b] - pair[b]);
        memcpy(repeated_bins[cell], bins, sizeof bins);
        memcpy(repeated_bins[cell] + SIFT_BINS, bins, sizeof bins);
    }
}

INLINE void rotate_bins(float (*restrict repeated_bins)[2 * SIFT_BINS], float angle,
                        float *restrict histogram) {
    const int shift = (int)angle % SIFT_BINS;
    const float fraction = angle - (float)(int)angle;
    for (int cell = 0; cell < 16; cell++) {
        const float *bins = repeated_bins[cell] + shift;
        for (int b = 0; b < SIFT_BINS; b++)
            histogram[cell * SIFT_BINS + b] = bins[b] + fraction * (bins[b + 1] - bins[b]);
    }
}

static void sample_oriented_histograms(const ntn_pooled_gradients *pooled,
                                       const ntn_sift_grid *grid, float y, const float *xs,
                                       int point_count, float histograms[][SIFT_DIM],
                                       float *angles) {
    float dx[LANES] = {0}, dy[LANES] = {0}, cosines[LANES], sines[LANES];
    for (int i = 0; i < point_count; i++)
        compute_mean_gradient(pooled, grid->cell_size, (int)y, (int)xs[i], dx + i, dy + i);
    /* The epsilon gives a zero gradient the angle 0. */
    const vf gx = vf_add(vf_load(dx), vf_splat(1e-12f)), gy = vf_load(dy);
    const vf length = vf_max(vf_sqrt(vf_mul_add(gx, gx, vf_mul(gy, gy))), vf_splat(1e-12f));
    const vf scale = vf_div(vf_splat((float)grid->cell_size), length);
    vf_store(cosines, vf_mul(gx, scale)), vf_store(sines, vf_mul(gy, scale));
    vf_store(angles, compute_orientation(gx, gy));

    cell_positions positions[LANES];
    _Alignas(64) float repeated_bins[LANES][16][2 * SIFT_BINS];
    for (int i = 0; i < point_count; i++)
        compute_cell_positions(pooled, y, xs[i], cosines[i], sines[i], positions + i);
    for (int i = 0; i < point_count; i++)
        interpolate_cells(pooled, positions + i, repeated_bins[i]);
    for (int i = 0; i < point_count; i++) rotate_bins(repeated_bins[i], angles[i], histograms[i]);
}

/* Weights the cells and clips at 0.2 of the L2 norm, as in SIFT. Returns the sum before clipping,
 * which measures contrast, and writes the sum after it to `clipped_sum`. */
INLINE float weight_and_clip_histogram(float *histogram, const float *weights, const int dim,
                                       float *clipped_sum) {
    vf values[SIFT_DIM / LANES], sum = vf_splat(0), squares = sum, clipped_sums = sum;
    UNROLL for (int j = 0; j < dim / LANES; j++) {
        values[j] = vf_mul(vf_load(histogram + j * LANES), vf_load(weights + j * LANES));
        sum = vf_add(sum, values[j]);
        squares = vf_mul_add(values[j], values[j], squares);
    }
    const vf max_value = vf_splat(0.2f * sqrtf(vf_reduce_add(squares)));
    UNROLL for (int j = 0; j < dim / LANES; j++) {
        vf value = vf_min(values[j], max_value);
        vf_store(histogram + j * LANES, value);
        clipped_sums = vf_add(clipped_sums, value);
    }
    *clipped_sum = vf_reduce_add(clipped_sums);
    return vf_reduce_add(sum);
}

/* RootSIFT in 7 bits: min(round(255 sqrt(h / sum h)), 127). */
INLINE void quantize_root_sift(const float *histogram, float sum, const int dim, uint8_t *bytes) {
    const vf scale = vf_splat(255.f * 255.f / sum);
    UNROLL for (int j = 0; j < dim; j += LANES) {
        vf root = vf_sqrt(vf_max(vf_mul(vf_load(histogram + j), scale), vf_splat(0)));
        vi_store_bytes(bytes + j, vf_to_int(vf_min(vf_add(root, vf_splat(0.5f)), vf_splat(127))));
    }
}

/* Inlined once for each constant `cells_per_side`. */
INLINE int32_t describe_grid(const ntn_pooled_gradients *pooled, const ntn_sift_grid *grid,
                             const int cells_per_side, int32_t start_index, int32_t *layout,
                             uint8_t *descriptors, float *frames, float *output_contrasts) {
    const int dim = cells_per_side * cells_per_side * SIFT_BINS;
    _Alignas(64) float weights[SIFT_DIM], histograms[LANES][SIFT_DIM];
    for (int j = 0; j < dim; j++) weights[j] = grid->cell_weights[j / SIFT_BINS];
    int32_t next_index = start_index;
    for (int row = 0; row < grid->height; row++)
        for (int left = 0; left < grid->width; left += LANES) {
            const int point_count = MIN(LANES, grid->width - left);
            const float y = grid->top + (float)(row * grid->step);
            float xs[LANES], angles[LANES] = {0}, contrasts[LANES], sums[LANES];
            for (int i = 0; i < LANES; i++) xs[i] = grid->left + (float)((left + i) * grid->step);
            if (grid->is_oriented)
                sample_oriented_histograms(pooled, grid, y, xs, point_count, histograms, angles);
            else
                for (int i = 0; i < point_count; i++)
                    sample_upright_histogram(pooled, grid, y, xs[i], cells_per_side, histograms[i]);
            for (int i = 0; i < point_count; i++)
                contrasts[i] = weight_and_clip_histogram(histograms[i], weights, dim, sums + i);
            for (int i = 0; i < point_count; i++) {
                const int has_contrast = contrasts[i] >= grid->min_contrast && sums[i] > 1e-12f;
                *layout++ = has_contrast ? next_index++ : -1;
                if (!has_contrast) continue;
                quantize_root_sift(histograms[i], sums[i], dim, descriptors);
                descriptors += dim;
                *frames++ = xs[i] * grid->spacing[0] + grid->origin[0];
                *frames++ = y * grid->spacing[1] + grid->origin[1];
                *frames++ = grid->patch_size, *frames++ = angles[i] * 0.78539816f; /* pi / 4 */
                *output_contrasts++ = contrasts[i];
            }
        }
    return next_index - start_index;
}

static int32_t compute_descriptors(const ntn_pooled_gradients *pooled, const ntn_sift_grid *grid,
                                   int32_t start_index, int32_t *layout, uint8_t *descriptors,
                                   float *frames, float *contrasts) {
    return grid->cells_per_side == 4
               ? describe_grid(pooled, grid, 4, start_index, layout, descriptors, frames, contrasts)
               : describe_grid(pooled, grid, 2, start_index, layout, descriptors, frames,
                               contrasts);
}
