/* Match kernels: encoding an image's words and scanning inverted lists. */

/* Inverted lists, read in place from FAISS or a memory-mapped file. Addresses may be unaligned.
 * A posting's id is row | geometry << 32. */
typedef struct {
    const uint64_t *code_addresses, *id_addresses; /* (word_count) */
    const int64_t *sizes;                          /* (word_count) */
    int64_t row_count;                             /* postings with row >= row_count are ignored */
    int32_t code_size;
} ntn_inverted_lists;

typedef enum { NTN_CODE_BINARY, NTN_CODE_FLOAT32, NTN_CODE_FLOAT16, NTN_CODE_PQ } ntn_code_type;

/* The similarity function of two codes of the same word. */
typedef struct {
    ntn_code_type type;
    int32_t dim;            /* of non-binary codes; for NTN_CODE_FLOAT16, a multiple of NTN_LANES */
    const float *table;     /* NTN_CODE_BINARY: the vote for each Hamming distance */
    const float *codewords; /* NTN_CODE_PQ: (dim, 256) */
    float alpha, tau;       /* non-binary codes: sign(u) |u|^alpha where u >= tau */
    int32_t burstiness;     /* divide an entry's votes for a row by sqrt(their number) */
} ntn_similarity;

/* The entries of one or more encoded queries, sorted by word so that they share each list's scan.
 * A code is in the stored format for NTN_CODE_BINARY, and `dim` floats otherwise. */
typedef struct {
    const int32_t *words;
    const void *codes;
    const float *weights;
    const int32_t *query_indices;
    int64_t entry_count;
} ntn_query_entries;

/* The output buffer for copies of `list_count` lists. */
typedef struct {
    uint8_t *bytes;
    int64_t *code_offsets, *id_offsets; /* (list_count): the next write offsets in `bytes` */
    int64_t *capacities;                /* (list_count): remaining, in postings */
    int32_t list_count;
} ntn_list_buffer;

typedef struct {
    /* Stable counting sort. starts: (group_count + 2) zeros on input; on output, the first
     * group_count + 1 are the offsets of the groups in `order`. */
    void (*group_by_key)(const int32_t *keys, int64_t key_count, int32_t group_count,
                         int64_t *starts, int32_t *order);
    /* Entry e covers rows members[starts[e] .. starts[e] + sizes[e]). Writes the sum of their
     * residuals from words[e], and the member nearest to that word. */
    void (*sum_residuals)(const ntn_rows *rows, const float *centroids, const int32_t *words,
                          const int32_t *members, const int64_t *starts, const int64_t *sizes,
                          int64_t entry_count, float *sums, int32_t *nearest_members);
    /* Bit b, least significant first, is (vectors @ projection)[b] > thresholds[b].
     * projection: (dim, bit_count), with bit_count a multiple of 32.
     * thresholds: (row_count, bit_count), or NULL for zeros. */
    void (*binarize_vectors)(const float *vectors, int64_t row_count, int32_t dim,
                             const float *projection, int32_t bit_count, const float *thresholds,
                             uint8_t *codes);
    /* scores[query][row] += weight * similarity, over the postings of the entries' words.
     * Scratch, here and below: 256 code_size floats for NTN_CODE_PQ. */
    void (*accumulate_votes)(const ntn_inverted_lists *lists, const ntn_similarity *similarity,
                             const ntn_query_entries *entries, float *scores, float *scratch);
    /* norms[row] += weights[word] * similarity, over all pairs of a row's postings in a word.
     * A row's postings must be adjacent in each list. */
    void (*accumulate_self_similarity)(const ntn_inverted_lists *lists,
                                       const ntn_similarity *similarity, const float *weights,
                                       int32_t word_count, float *norms, float *scratch);
    /* Finds the postings of the ascending `selected_rows` that get a positive vote, and writes the
     * entry index, posting id and vote of up to `capacity` of them. Returns the total number.
     * row_mask: (lists->row_count + 1), 1 for the selected rows and 0 elsewhere. */
    int64_t (*find_matches)(const ntn_inverted_lists *lists, const ntn_similarity *similarity,
                            const ntn_query_entries *entries, const int32_t *selected_rows,
                            int32_t selected_count, const uint8_t *row_mask, int64_t capacity,
                            int32_t *entry_indices, int64_t *ids, float *votes, float *scratch);
    /* Copies up to `capacity` postings of rows [start_row, end_row), sorted by word. Returns the
     * total number. */
    int64_t (*read_rows)(const ntn_inverted_lists *lists, int32_t word_count, int32_t start_row,
                         int32_t end_row, int64_t capacity, int32_t *words, uint8_t *codes,
                         int64_t *ids);
    /* counts[word] += the postings of live rows; with `once_per_row`, at most one for each row. */
    void (*count_live_postings)(const ntn_inverted_lists *lists, const uint8_t *live_mask,
                                int32_t once_per_row, int32_t word_count, int64_t *counts);
    /* Appends the lists from `start_word` on to `output`. Row r becomes new_rows[r], or is dropped
     * if that is negative. */
    void (*copy_lists)(const ntn_inverted_lists *lists, int32_t start_word, const int32_t *new_rows,
                       const ntn_list_buffer *output);
} ntn_matching_kernels;
