/* Dense SIFT. Images are float planes, padded to multiples of NTN_LANES. */

enum { NTN_MAX_TAPS = 255 };

typedef struct {
    float *data; /* (height, width), each rounded up to a multiple of NTN_LANES */
    int32_t height, width;
} ntn_plane;

/* Gradient histograms of 8 orientations, pooled around pixels origin + stride * (row, column). */
typedef struct {
    float *data; /* (height, width, 8) */
    int32_t height, width, origin, stride;
} ntn_pooled_gradients;

/* Point (r, c) lies at (top, left) + step * (r, c). Lengths are in pooled positions. */
typedef struct {
    int32_t height, width, step, cell_size;
    int32_t cells_per_side; /* 2 or 4 */
    int32_t is_oriented;
    float top, left;
    float min_contrast;
    float cell_weights[16];
    float origin[2], spacing[2]; /* position p is image pixel origin + p spacing, as (x, y) */
    float patch_size;            /* a descriptor's width in image pixels */
} ntn_sift_grid;

typedef struct {
    /* Gaussian resampling to the size of `output`; sigma is in pixels of `input`.
     * Scratch: a plane of (input->width, output->height). */
    void (*resample_plane)(const ntn_plane *input, const ntn_plane *output, float sigma,
                           float *scratch);
    /* Returns the mean gradient magnitude over every fourth row and column of `pooled`.
     * Scratch: 8 (2 radius + 3) (padded width + 2 radius) floats. */
    double (*pool_gradients)(const ntn_plane *image, const float *taps, int32_t radius,
                             const ntn_pooled_gradients *pooled, float *scratch);
    /* Writes the descriptor, frame (x, y, width, angle) and contrast of each point that reaches
     * min_contrast, and returns their number. layout: for every point, its descriptor's index,
     * counted from `start_index`, or -1. */
    int32_t (*compute_descriptors)(const ntn_pooled_gradients *pooled, const ntn_sift_grid *grid,
                                   int32_t start_index, int32_t *layout, uint8_t *descriptors,
                                   float *frames, float *contrasts);
} ntn_sift_kernels;
