/* Splits each gradient between its two nearest orientation bins and pools the 8 planes.
 * Rows pass through a ring buffer, so the full-size planes are never stored. */

enum { SIFT_BINS = 8 };

/* Returns atan2(y, x) in units of 45 degrees, in [0, 8], with an error below 0.0001. */
INLINE vf compute_orientation(vf x, vf y) {
    const vf zero = vf_splat(0), abs_x = vf_abs(x), abs_y = vf_abs(y);
    vf t = vf_div(vf_min(abs_x, abs_y), vf_max(vf_max(abs_x, abs_y), vf_splat(1e-20f)));
    /* An odd polynomial approximation of 4 atan(t) / pi. */
    vf square = vf_mul(t, t), angle = vf_splat(-0.04964f);
    angle = vf_mul_add(angle, square, vf_splat(0.18623f));
    angle = vf_mul_add(angle, square, vf_splat(-0.40893f));
    angle = vf_mul(vf_mul_add(angle, square, vf_splat(1.27224f)), t);
    angle = vf_select(vf_lt(abs_x, abs_y), vf_sub(vf_splat(2), angle), angle);
    angle = vf_select(vf_lt(x, zero), vf_sub(vf_splat(4), angle), angle);
    return vf_select(vf_lt(y, zero), vf_sub(vf_splat(8), angle), angle);
}

/* Writes the orientation planes of row y as (vector_count, SIFT_BINS, LANES). Gradients are
 * central differences, and one-sided at the border. */
static void bin_row_gradients(const ntn_plane *image, int y, float *padded_row, float *planes) {
    const int64_t stride = round_up_to_lanes(image->width), last_x = image->width - 1;
    const int y_above = MAX(y - 1, 0), y_below = MIN(y + 1, image->height - 1);
    const float *row = image->data + y * stride;
    memcpy(padded_row + 1, row, sizeof(float) * (size_t)stride);
    padded_row[0] = 2 * row[0] - row[MIN(1, last_x)];
    padded_row[stride + 1] = 0;
    padded_row[last_x + 2] = 2 * row[last_x] - row[MAX(last_x - 1, 0)];
    const vf x_scale = vf_splat(0.5f), y_scale = vf_splat(y_below - y_above == 2 ? 0.5f : 1);
    for (int64_t x = 0; x < stride; x += LANES) {
        vf dx = vf_mul(x_scale, vf_sub(vf_load(padded_row + x + 2), vf_load(padded_row + x)));
        vf dy = vf_mul(y_scale, vf_sub(vf_load(image->data + y_below * stride + x),
                                       vf_load(image->data + y_above * stride + x)));
        vf magnitude = vf_sqrt(vf_mul_add(dx, dx, vf_mul(dy, dy)));
        vf angle = compute_orientation(dx, dy);
        UNROLL for (int bin = 0; bin < SIFT_BINS; bin++) {
            vf distance = bin ? vf_abs(vf_sub(angle, vf_splat((float)bin)))
                              : vf_min(angle, vf_sub(vf_splat(SIFT_BINS), angle));
            vf weight = vf_max(vf_sub(vf_splat(1), distance), vf_splat(0));
            vf_store(planes + x * SIFT_BINS + bin * LANES, vf_mul(weight, magnitude));
        }
    }
}

/* Writes the weighted sum of `tap_count` rows of planes as one row of (width, SIFT_BINS). */
static void pool_vertically(const float *const *rows, const float *taps, int tap_count,
                            int64_t width, float *output) {
    for (int64_t x = 0; x < width * SIFT_BINS; x += SIFT_BINS * LANES) {
        vf sums[SIFT_BINS];
        UNROLL for (int bin = 0; bin < SIFT_BINS; bin++) sums[bin] = vf_splat(0);
        for (int t = 0; t < tap_count; t++)
            UNROLL for (int bin = 0; bin < SIFT_BINS; bin++)
                sums[bin] =
                    vf_mul_add(vf_splat(taps[t]), vf_load(rows[t] + x + bin * LANES), sums[bin]);
        vi pixels[SIFT_BINS];
        UNROLL for (int bin = 0; bin < SIFT_BINS; bin++) pixels[bin] = vf_as_int(sums[bin]);
        vi_interleave(pixels, SIFT_BINS);
        UNROLL for (int i = 0; i < SIFT_BINS; i++) vi_store(output + x + i * LANES, pixels[i]);
    }
}

/* A vector holds two adjacent pixels, so one multiplication applies two taps: `bin_taps` repeats
 * each tap for its 8 bins, and the two halves of the vector are added at the end. */
static void pool_horizontally(const float *row, const float *bin_taps, int radius,
                              const ntn_pooled_gradients *pooled, float *output) {
    enum { BLOCK_WIDTH = 4 };
    for (int64_t x = 0; x < pooled->width; x += BLOCK_WIDTH) {
        vf sums[BLOCK_WIDTH];
        const float *windows[BLOCK_WIDTH];
        UNROLL for (int i = 0; i < BLOCK_WIDTH; i++) {
            sums[i] = vf_splat(0);
            windows[i] =
                row + (pooled->origin + pooled->stride * MIN(x + i, pooled->width - 1)) * SIFT_BINS;
        }
        for (int t = 0; t <= radius; t++)
            UNROLL for (int i = 0; i < BLOCK_WIDTH; i++)
                sums[i] = vf_mul_add(vf_load(bin_taps + t * LANES), vf_load(windows[i] + t * LANES),
                                     sums[i]);
        UNROLL for (int i = 0; i < BLOCK_WIDTH; i++) {
            float lanes[LANES], pixel[SIFT_BINS];
            vf_store(lanes, sums[i]);
            for (int bin = 0; bin < SIFT_BINS; bin++)
                pixel[bin] = lanes[bin] + lanes[SIFT_BINS + bin];
            memcpy(output + MIN(x + i, pooled->width - 1) * SIFT_BINS, pixel, sizeof pixel);
        }
    }
}

static double pool_gradients(const ntn_plane *image, const float *taps, int32_t radius,
                             const ntn_pooled_gradients *pooled, float *scratch) {
    const int tap_count = 2 * radius + 1;
    const int64_t width = round_up_to_lanes(image->width), row_size = width * SIFT_BINS;
    float *ring_buffer = scratch, *padded_sums = ring_buffer + tap_count * row_size;
    float *padded_row = padded_sums + row_size + (tap_count + 1) * SIFT_BINS;
    float *pixels = padded_sums + radius * SIFT_BINS;
    float bin_taps[(NTN_MAX_TAPS + 1) * SIFT_BINS];
    for (int i = 0; i < (tap_count + 1) * SIFT_BINS; i++)
        bin_taps[i] = i < tap_count * SIFT_BINS ? taps[i / SIFT_BINS] : 0;

    int next_y = 0;
    double sum = 0, sample_count = 0;
    for (int64_t r = 0; r < pooled->height; r++) {
        const int y = pooled->origin + pooled->stride * (int)r;
        for (next_y = MAX(next_y, y - radius); next_y <= MIN(y + radius, image->height - 1);
             next_y++)
            bin_row_gradients(image, next_y, padded_row,
                              ring_buffer + next_y % tap_count * row_size);
        const float *rows[NTN_MAX_TAPS];
        for (int t = 0; t < tap_count; t++)
            rows[t] =
                ring_buffer + CLAMP(y - radius + t, 0, image->height - 1) % tap_count * row_size;
        pool_vertically(rows, taps, tap_count, width, pixels);
        const float *last_pixel = pixels + (image->width - 1) * SIFT_BINS;
        for (int i = 0; i < radius; i++)
            memcpy(padded_sums + i * SIFT_BINS, pixels, sizeof(float) * SIFT_BINS);
        for (int i = 0; i <= radius; i++)
            memcpy(pixels + (image->width + i) * SIFT_BINS, last_pixel, sizeof(float) * SIFT_BINS);
        float *output = pooled->data + r * pooled->width * SIFT_BINS;
        pool_horizontally(padded_sums, bin_taps, radius, pooled, output);
        for (int64_t x = 0; r % 4 == 0 && x < pooled->width; x += 4, sample_count++)
            for (int bin = 0; bin < SIFT_BINS; bin++) sum += output[x * SIFT_BINS + bin];
    }
    return sum / sample_count;
}
