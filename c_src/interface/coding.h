/* Coding, fused with pooling. */

enum { NTN_MAX_LLC_BASES = 32 }; /* words in one LLC code */

/* The cost of word k is constants[k] + |scales[k] x + shifts[k]|^2: the negative log of a weighted
 * Gaussian, offset so that it is non-negative and its float bits sort as an integer. */
typedef struct {
    const float *terms;      /* (word_count, 2, dim): scales, then shifts */
    const float *constants;  /* (word_count) */
    const float *max_scales; /* (word_count) */
} ntn_gaussians;

/* The same costs in 16-bit arithmetic: half the instructions, for an error of a few hundredths.
 * With u = (x - center) scale, word k costs
 *     offsets[k] + steps[k] (factors[k] . (round(u^2 / 2^15), round(u))).
 * The dot product fits 32 bits while each |u| < 32767 and |u|^2 < max_norm. */
typedef struct {
    const int16_t *factors;       /* (word_count, dim, 2) */
    const float *offsets, *steps; /* (word_count) */
    const float *center, *scale;  /* (dim) */
    float max_norm;
} ntn_quantized_gaussians;

/* Sufficient statistics: sums over descriptors x with code c, for each spatial pyramid cell. */
typedef struct {
    const int32_t *cells;  /* (row_count): the cell of each descriptor; or NULL for one cell */
    const float *centers;  /* (word_count, dim) */
    double *counts;        /* (cell_count, word_count): c */
    float *first_moments;  /* (cell_count, word_count, dim): c (x - center); or NULL */
    float *second_moments; /* (cell_count, word_count, dim): c (x - center)^2; or NULL */
    int32_t word_count;
    int32_t is_max_pooling; /* `counts` holds the maximum of c instead of the sum */
} ntn_pool;

/* Descriptors and the outputs for their codes. A soft code is exp(min cost - cost) / normalizer. */
typedef struct {
    ntn_rows rows;
    int32_t word_count, top_k;
    uint64_t *results;    /* (row_count, top_k), ascending: cost bits << 32 | word */
    float *normalizers;   /* (row_count); NULL for hard assignment */
    const ntn_pool *pool; /* accumulates the soft codes; or NULL */
    float min_code;       /* smaller codes are omitted from the moments */
} ntn_coding_batch;

/* Scores tiles of 16 descriptors against `gaussians` or, if that is NULL, the graph's bytes. */
typedef struct {
    const ntn_gaussians *gaussians;
    const ntn_quantized_gaussians *quantized_gaussians; /* used for tiles in its range; or NULL */
    const ntn_graph *graph;
    const uint8_t *bytes; /* (row_count, 4 quad_count): descriptors on the quantization grid */
    int32_t quad_count;
    float distance_scale; /* cost = distance_scale * squared distance between bytes */
    float cost_margin;    /* a word is omitted if it costs this much above each lane's minimum */

    float degree;          /* edges followed from each word; above max_degree, scores all words */
    float max_missed_mass; /* the fraction of code mass that `degree` adapts to; 0 for no change */
    float min_degree;      /* the lower limit of that adaptation */
    int64_t tile_count;    /* tiles processed so far */

    /* Scratch. */
    float *tile;          /* (3, NTN_LANES, dim) */
    float *costs;         /* (word_count + 16, NTN_LANES) */
    uint8_t *visit_marks; /* (2 word_count) */
    int32_t *candidates;  /* (2, word_count + 16) */
} ntn_tile_scorer;

typedef enum {
    NTN_RULE_NEAREST, /* Algorithm 1, with the k-th nearest word as the threshold */
    NTN_RULE_LLC,     /* Algorithm 3 */
    NTN_RULE_SOFT     /* Algorithms 2 and 4 */
} ntn_rule;

/* The neighbor-to-neighbor search of Inoue and Shinoda. */
typedef struct {
    ntn_rule rule;
    float delta;
    const float *centroids;         /* (word_count, dim); unused by NTN_RULE_SOFT */
    const ntn_gaussians *gaussians; /* for NTN_RULE_SOFT */
    const int32_t *path;            /* (row_count): row indices in visiting order */
    const float *step_lengths;      /* (row_count): the distance from the previous descriptor */
    float *scratch;                 /* (4, word_count rounded up to a multiple of 64) */

    /* Scratch for bounds from direct distances; NULL for bounds from accumulated distances. */
    int32_t *path_indices;         /* (word_count + row_count) */
    float *direct_distances;       /* (row_count) */
    int64_t direct_distance_count; /* output */
} ntn_bounded_search;

typedef struct {
    /* neighbors: (row_count, degree) row indices or -1. Scratch: visited (row_count). */
    void (*find_greedy_path)(const ntn_rows *rows, const int32_t *neighbors, int32_t degree,
                             uint8_t *visited, int32_t *path, float *step_lengths);

    /* The next three return the number of costs computed. */
    int64_t (*search_bounded)(ntn_bounded_search *search, const ntn_coding_batch *batch);
    int64_t (*scan_soft)(ntn_tile_scorer *scorer, const ntn_coding_batch *batch);
    /* layout and hints: as for walk_graph. */
    int64_t (*walk_soft)(ntn_tile_scorer *scorer, const ntn_coding_batch *batch,
                         const int32_t *layout, const int32_t *hints, int32_t height,
                         int32_t width);

    /* words and weights: (row_count, top_k). pool_codes treats NULL weights as ones. */
    void (*compute_llc_weights)(const ntn_rows *rows, const float *centroids, const int32_t *words,
                                int32_t top_k, float *weights);
    void (*pool_codes)(const ntn_rows *rows, const int32_t *words, const float *weights,
                       int32_t top_k, const ntn_pool *pool);
} ntn_coding_kernels;
