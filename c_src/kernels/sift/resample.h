/* Gaussian smoothing and scaling of an image, in one step. */

INLINE int64_t round_up_to_lanes(int64_t length) { return (length + LANES - 1) / LANES * LANES; }

typedef struct {
    int tap_count;
    float weights[NTN_MAX_TAPS];
    int32_t rows[NTN_MAX_TAPS];
} row_filter;

/* Writes the rows around `center` and their weights. The border is replicated. */
INLINE void build_gaussian_filter(row_filter *filter, double center, double sigma, int height) {
    const double radius = MIN(MAX(3 * sigma, 1), NTN_MAX_TAPS / 2);
    const int first_row = (int)ceil(center - radius);
    filter->tap_count = (int)floor(center + radius) - first_row + 1;
    /* g(t + 1) / g(t) = exp(-(t + 1/2) / sigma^2) is geometric, so two exp calls give all taps. */
    const double decay = exp(-1 / (sigma * sigma));
    double ratio = exp(-(first_row - center + 0.5) / (sigma * sigma)), weight = 1, total = 0;
    double weights[NTN_MAX_TAPS];
    for (int t = 0; t < filter->tap_count; t++, weight *= ratio, ratio *= decay) {
        total += weights[t] = weight;
        filter->rows[t] = CLAMP(first_row + t, 0, height - 1);
    }
    for (int t = 0; t < filter->tap_count; t++) filter->weights[t] = (float)(weights[t] / total);
}

/* Filters vertically, which needs only contiguous loads, and writes the result transposed. */
static void resample_transposed(const ntn_plane *input, const ntn_plane *output, float sigma) {
    const int64_t input_stride = round_up_to_lanes(input->width);
    const int64_t output_stride = round_up_to_lanes(output->width);
    const double scale = (double)input->height / output->width;
    row_filter filters[LANES];
    for (int top = 0; top < output->width; top += LANES) {
        for (int i = 0; i < LANES; i++)
            build_gaussian_filter(&filters[i], (top + i + 0.5) * scale - 0.5, sigma, input->height);
        for (int64_t x = 0; x < input->width; x += LANES) {
            vi block[LANES];
            for (int i = 0; i < LANES; i++) {
                const row_filter *filter = &filters[i];
                vf sum = vf_splat(0);
                for (int t = 0; t < filter->tap_count; t++)
                    sum = vf_mul_add(vf_splat(filter->weights[t]),
                                     vf_load(input->data + filter->rows[t] * input_stride + x),
                                     sum);
                block[i] = vf_as_int(sum);
            }
            vi_interleave(block, LANES);
            UNROLL for (int i = 0; i < LANES; i++)
                vi_store(output->data + (x + i) * output_stride + top, block[i]);
        }
    }
}

static void resample_plane(const ntn_plane *input, const ntn_plane *output, float sigma,
                           float *scratch) {
    const ntn_plane transposed = {scratch, input->width, output->height};
    resample_transposed(input, &transposed, sigma);
    resample_transposed(&transposed, output, sigma);
}
