/* Locally optimized product quantization.
 *
 * A vector is split into `part_count` parts of `dim` values: one for an inverted file, two for a
 * multi-index. Each part is assigned to a center, whose rotation is applied to the residual before
 * a product quantizer encodes it. Over all parts, a center has the index
 * part * center_count + assignment. padded_dim is dim rounded up to a multiple of NTN_LANES. */

enum {
    NTN_CODEWORD_COUNT = 256,
    NTN_PQ_BATCH_SIZE = 32 /* rows that are encoded together */
};

/* Product quantizer codebooks. Column c of a codebook holds codeword c of every subvector. */
typedef struct {
    const uint8_t *codewords;        /* (codebook_count, dim, 256) float16, in units of `scale` */
    const float *norms;              /* (codebook_count, subvector_count, 256): |codeword|^2 */
    const int32_t *codebook_indices; /* for each center */
    float scale;
    int32_t dim, subvector_count;
} ntn_pq_codebooks;

/* A code is the `primary` bytes of each part, followed by the `refinement` bytes of each part. */
typedef struct {
    const float *centroids; /* (part_count center_count, dim) */
    const float *rotations; /* (rotation_count, dim, padded_dim): rotated = residual @ rotation */
    const int32_t *rotation_indices; /* for each center */
    ntn_pq_codebooks primary;
    ntn_pq_codebooks refinement; /* encodes the error of `primary`; 0 subvectors if absent */
    int32_t part_count, center_count;
} ntn_lopq;

typedef struct {
    const float *queries;    /* (query_count, part_count dim) */
    const uint8_t *row_mask; /* nonzero for the rows that may be returned; or NULL for all */
    /* (query_count, top_k): max-heaps of distance bits << 32 | row, initially UINT64_MAX. */
    uint64_t *results;
    int32_t *refined_distances; /* (query_count, top_k): float bits; NULL without a refinement */
    int32_t top_k;

    /* Scratch. The slots cache the lookup tables of the current query's recent centers. */
    int32_t slot_count; /* at least part_count */
    float *tables; /* (slot_count, padded_dim + 256 subvector_count): rotated residual, table */
    int32_t *slot_centers;     /* (slot_count) */
    int32_t *center_slots;     /* (part_count center_count), non-negative */
    uint8_t *quantized_tables; /* (part_count subvector_count rounded up to 8, 256), zeroed */
} ntn_lopq_search;

typedef struct {
    /* The k-means assignment step of codebook 0, for (row_count, dim) rotated rows. For the nearest
     * codewords, adds weight * row to sums (256, dim) and weight to weight_sums
     * (256, subvector_count). */
    void (*accumulate_assignments)(const ntn_pq_codebooks *codebooks, const float *rotated,
                                   const float *weights, int64_t row_count, float *sums,
                                   float *weight_sums);
    /* Subtracts the nearest codewords of codebook 0 from (row_count, dim) rotated rows. */
    void (*subtract_nearest_codewords)(const ntn_pq_codebooks *codebooks, float *rotated,
                                       int64_t row_count);
    /* Writes one part's bytes of each row's code. assignments: each row's center in that part.
     * order: the row indices, grouped by center. Scratch: (2 NTN_PQ_BATCH_SIZE, padded_dim). */
    void (*encode_part)(const ntn_lopq *model, const ntn_rows *rows, int32_t part,
                        const int32_t *assignments, const int32_t *order, uint8_t *codes,
                        float *scratch);
    /* Probe p scans list cells[p] for query query_indices[p]. With two parts, the index of a cell
     * is assignment0 + center_count assignment1. */
    void (*scan_cells)(const ntn_lopq *model, const ntn_inverted_lists *lists,
                       const ntn_lopq_search *search, const int32_t *query_indices,
                       const int32_t *cells, int64_t probe_count);
} ntn_lopq_kernels;
