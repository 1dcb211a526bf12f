/* Maintains the top-k words of each descriptor.
 *
 * Searches rank words by the score |c|^2 - 2 x.c on bytes: the squared distance minus |x|^2.
 * score_limits[row] is the largest score that can still enter the top k. */

#define NO_RESULT UINT64_MAX
/* Scores stay below NTN_MAX_DIM 127^2 < MAX_SCORE, and 64 MAX_SCORE + 63 < INT32_MAX. */
enum { MAX_SCORE = (1 << 25) - 2 };

INLINE const uint8_t *get_row_bytes(const ntn_search_batch *batch, int64_t row) {
    return batch->bytes + row * 4 * batch->quad_count;
}

INLINE void init_row(const ntn_search_batch *batch, int64_t row) {
    const uint8_t *bytes = get_row_bytes(batch, row);
    const int byte_count = 4 * batch->quad_count;
    vi squares = vi_splat(0);
    int j = 0;
    for (; j + VECTOR_BYTES <= byte_count; j += VECTOR_BYTES)
        squares = vi_dot4(squares, vi_load(bytes + j), vi_load(bytes + j));
    int32_t norm = vi_reduce_add(squares);
    for (; j < byte_count; j++) norm += bytes[j] * bytes[j];
    batch->norms[row] = norm;
    batch->score_limits[row] = MAX_SCORE;
    for (int k = 0; k < batch->top_k; k++) batch->results[row * batch->top_k + k] = NO_RESULT;
}

INLINE int can_use_narrow_sums(const ntn_search_batch *batch, const int32_t *rows, int row_count,
                               int32_t max_norm) {
    int is_narrow = HAS_NARROW_SUMS;
    for (int r = 0; r < row_count; r++) is_narrow &= batch->norms[rows[r]] <= max_norm;
    return is_narrow;
}

/* The distance is the high half and the word the low half, so ties go to the lowest word. */
INLINE uint64_t pack_result(int32_t distance, int32_t word) {
    return (uint64_t)(uint32_t)distance << 32 | (uint32_t)word;
}

INLINE void insert_result(uint64_t *results, int top_k, uint64_t result) {
    for (int k = 0; k < top_k; k++) { /* branchless */
        uint64_t current = results[k];
        results[k] = MIN(current, result);
        result = MAX(current, result);
    }
}

/* By the triangle inequality, a word within distance D has a quantized distance within
 * D / step + error bound. The constants are a margin for rounding. */
INLINE int32_t compute_rescoring_limit(const ntn_search_batch *batch, int64_t row,
                                       int32_t distance_bits) {
    float radius = sqrtf(read_f32(&distance_bits)) / batch->step + batch->error_bounds[row];
    float limit = radius * radius * 1.0001f + 8 - (float)batch->norms[row];
    return limit < (float)MAX_SCORE ? (int32_t)limit : MAX_SCORE;
}

/* Inserts `word` into the results of `row`, rescored if necessary, and updates the score limit. */
static void update_top_k(const ntn_search_batch *batch, int64_t row, int32_t word, int32_t score) {
    int32_t distance = score + batch->norms[row];
    if (batch->centroids) {
        float buffer[NTN_MAX_DIM];
        const int dim = batch->values.dim;
        float exact_distance =
            compute_squared_distance(get_float_row(&batch->values, row, buffer),
                                     batch->centroids + (int64_t)word * dim, dim);
        distance = read_i32(&exact_distance);
    }
    uint64_t *results = batch->results + row * batch->top_k;
    insert_result(results, batch->top_k, pack_result(distance, word));
    uint64_t kth_result = results[batch->top_k - 1];
    if (kth_result == NO_RESULT) return;
    distance = (int32_t)(kth_result >> 32);
    batch->score_limits[row] = batch->centroids ? compute_rescoring_limit(batch, row, distance)
                                                : distance - batch->norms[row];
}
