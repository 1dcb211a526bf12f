/* Nearest-word search.
 *
 * All searches compare descriptors and words that are quantized to 7 bits, on the grid
 * value = offset + step * byte. A quad is 4 bytes; a row is zero-padded to a multiple of that. */

enum {
    NTN_MAX_GROUP_BLOCKS = 32, /* blocks in a group */
    NTN_QUEUE_CAPACITY = 32,   /* descriptors queued for a cell before it is scanned */
    NTN_MAX_WALK_DEPTH = 32    /* results that a walk keeps for each descriptor */
};

/* Words in blocks of NTN_LANES, one word per lane, and blocks in groups.
 * A padding lane has zero bytes and a bias of INT32_MAX. */
typedef struct {
    const uint8_t *bytes;        /* (block_count, quad_count, NTN_LANES, 4) */
    const int32_t *bias;         /* (block_count, NTN_LANES): 64 |c|^2 + block index in its group */
    const int32_t *words;        /* (block_count, NTN_LANES), ascending in each group */
    const int32_t *group_starts; /* (group_count + 1): the first block of each group */
    int32_t group_count;
    int32_t max_narrow_norm; /* the largest |x|^2 for which vi_dot4_narrow cannot overflow */
} ntn_blocks;

typedef struct {
    ntn_blocks blocks;
    const float *centroids, *offset; /* (word_count, dim), (dim) */
    float step, max_error;           /* max_error: the largest quantization error, in steps */
    int32_t dim, is_identity;        /* is_identity: offset is 0 and step is 1 */
} ntn_codebook;

/* The neighbor graph of the words. */
typedef struct {
    const uint8_t *bytes; /* (word_count, 4 quad_count) */
    const int32_t *norms; /* (word_count): |c|^2 */
    const int32_t *edges; /* (word_count, max_degree), in order of priority */
    int32_t word_count, max_degree, max_narrow_norm;
} ntn_graph;

/* One batch of descriptors and their nearest words. */
typedef struct {
    const uint8_t *bytes; /* (row_count, 4 quad_count) */
    int64_t row_count;
    int32_t quad_count, top_k;
    /* (row_count, top_k), ascending: distance^2 << 32 | word, or UINT64_MAX for no result.
     * The distance is an integer or, with `centroids`, the bits of a float. */
    uint64_t *results;
    int32_t *norms, *score_limits; /* (row_count), scratch */

    /* NULL if quantization is lossless. Otherwise, words within the error bound of a result are
     * rescored in float. */
    const float *centroids; /* (word_count, values.dim) */
    ntn_rows values;
    const float *error_bounds; /* (row_count): of a quantized distance, in steps */
    float step;
} ntn_search_batch;

typedef struct {
    /* bytes = clip(round((row - offset) / step), 0, 127).
     * errors: the norm of each row's quantization error, in steps. */
    void (*quantize_rows)(const ntn_rows *rows, const float *offset, float step, uint8_t *bytes,
                          float *errors);

    /* norms (2, row_count): squared, over the first two bytes of each quad, then the last two. */
    void (*compute_half_norms)(const uint8_t *bytes, int64_t row_count, int32_t quad_count,
                               int32_t *norms);

    /* Exact search for (row_count, dim) bytes or floats. results: as in ntn_search_batch, but
     * always with a float distance. Returns 0 if a value is NaN or may exceed 1e15 in magnitude. */
    int32_t (*search_exact)(const ntn_codebook *codebook, const void *data, int32_t is_float,
                            int64_t row_count, int32_t top_k, uint64_t *results);

    /* Scans the groups of `cells` whose center's squared distance is at most max_ratio times that
     * of the nearest center. Returns the number of distances computed.
     * Scratch: keys (8, lanes of centers) and queues (cell count, NTN_QUEUE_CAPACITY + 1). */
    int64_t (*probe_cells)(const ntn_search_batch *batch, const ntn_blocks *centers,
                           const ntn_blocks *cells, float max_ratio, int32_t *keys,
                           int32_t *queues);

    /* layout: (height, width) row indices of the batch, or -1. hints: NULL, or (height, width)
     * initial words or -1. Returns the number of distances computed.
     * Scratch: visit_marks (2 word_count) and candidates (word_count + 16). */
    int64_t (*walk_graph)(const ntn_search_batch *batch, const ntn_graph *graph,
                          const int32_t *layout, const int32_t *hints, int32_t height,
                          int32_t width, int32_t degree, int32_t beam_width, uint8_t *visit_marks,
                          int32_t *candidates);

    /* sketches (row_count, lanes of axes) = clip(floor(scale (axes - 64) row + offsets), 0, 127) */
    void (*project_rows)(const uint8_t *bytes, int64_t row_count, int32_t quad_count,
                         const ntn_blocks *axes, const float *offsets, float scale,
                         uint8_t *sketches);

    /* sums[words[i]] += rows[i] */
    void (*accumulate_rows)(const ntn_rows *rows, const int32_t *words, double *sums);
} ntn_search_kernels;
