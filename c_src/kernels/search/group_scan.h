/* Scans groups of words.
 *
 * A key is 64 score + the block's index in its group, so one minimum gives both. */

INLINE void compute_block_keys(const ntn_blocks *blocks, int64_t block, const int block_count,
                               int64_t quad_count, const uint8_t *const *rows, int is_narrow,
                               int32_t *keys, int64_t stride) {
    vi products[DOT_BLOCKS][DOT_ROWS];
    compute_byte_products(blocks->bytes + block * quad_count * VECTOR_BYTES, block_count, rows,
                          quad_count, is_narrow, products);
    UNROLL for (int b = 0; b < block_count; b++) {
        vi bias = vi_load(blocks->bias + (block + b) * LANES);
        UNROLL for (int r = 0; r < DOT_ROWS; r++)
            vi_store(keys + r * stride + b * LANES, vi_sub(bias, vi_shl(products[b][r], 7)));
    }
}

/* Writes keys[r * stride + i] for up to SCAN_ROWS rows r and each lane i of the blocks
 * [start_block, end_block). */
static void compute_keys(const ntn_search_batch *batch, const int32_t *rows, int row_count,
                         const ntn_blocks *blocks, int start_block, int end_block, int32_t *keys,
                         int64_t stride) {
    const int is_narrow = can_use_narrow_sums(batch, rows, row_count, blocks->max_narrow_norm);
    for (int r = 0; r < row_count; r += DOT_ROWS) {
        const uint8_t *bytes[DOT_ROWS];
        for (int i = 0; i < DOT_ROWS; i++)
            bytes[i] = get_row_bytes(batch, rows[MIN(r + i, row_count - 1)]);
        int32_t *output = keys + r * stride;
        int block = start_block;
        for (; block + DOT_BLOCKS <= end_block; block += DOT_BLOCKS, output += DOT_BLOCKS * LANES)
            compute_block_keys(blocks, block, DOT_BLOCKS, batch->quad_count, bytes, is_narrow,
                               output, stride);
        if (block < end_block)
            compute_block_keys(blocks, block, 1, batch->quad_count, bytes, is_narrow, output,
                               stride);
    }
}

/* Returns the minimum of each lane over the blocks. */
INLINE vi find_min_keys(const int32_t *keys, int block_count) {
    vi min_keys = vi_load(keys);
    for (int b = 1; b < block_count; b++) min_keys = vi_min(min_keys, vi_load(keys + b * LANES));
    return min_keys;
}

/* Returns the index of the smallest key in its group, and writes that key's score. */
INLINE int find_min_index(vi min_keys, int32_t *score) {
    int32_t key = vi_reduce_min(min_keys);
    *score = key >> 6;
    return (key & (NTN_MAX_GROUP_BLOCKS - 1)) * LANES +
           COUNT_TRAILING_ZEROS(vm_to_bits(vi_eq(min_keys, vi_splat(key))));
}

/* Returns a mask of the first min(64, key_count) keys: bit i is set if score i <= limit. */
INLINE uint64_t select_keys(const int32_t *keys, int key_count, int32_t limit) {
    uint64_t mask = 0;
    for (int i = 0; i < MIN(64, key_count); i += LANES)
        mask |= (uint64_t)vm_to_bits(vi_lt(vi_load(keys + i), vi_splat(64 * (limit + 1)))) << i;
    return mask;
}

/* Merges a group into the results of `row`: its top k first, then any word within the limit. */
INLINE void merge_group_results(const ntn_search_batch *batch, int64_t row, int32_t *keys,
                                int block_count, const int32_t *words) {
    for (int k = 0; k < batch->top_k; k++) {
        vi min_keys = find_min_keys(keys, block_count);
        if (!vm_to_bits(vi_lt(min_keys, vi_splat(64 * (batch->score_limits[row] + 1))))) return;
        int32_t score;
        int index = find_min_index(min_keys, &score);
        update_top_k(batch, row, words[index], score);
        /* Removes the key with a vector store: a scalar one would stall store forwarding. */
        int32_t *block = keys + index / LANES * LANES;
        vm is_merged = vi_eq(vi_load(LANE_INDICES), vi_splat(index % LANES));
        vi_store(block, vi_select(is_merged, vi_splat(INT32_MAX), vi_load(block)));
    }
    for (int base = 0; base < block_count * LANES; base += 64)
        for (uint64_t mask =
                 select_keys(keys + base, block_count * LANES - base, batch->score_limits[row]);
             mask; mask &= mask - 1) {
            const int index = base + COUNT_TRAILING_ZEROS(mask);
            update_top_k(batch, row, words[index], keys[index] >> 6);
        }
}

/* Scans one group for `rows`. Unless `next_chunk` is NULL, also prefetches `row_size` bytes of it
 * per row. Returns the number of distances computed. */
static int64_t scan_group(const ntn_search_batch *batch, const int32_t *rows, int row_count,
                          const ntn_blocks *blocks, int group, const char *next_chunk,
                          int64_t row_size) {
    enum { STRIDE = (NTN_MAX_GROUP_BLOCKS + 1) * LANES }; /* odd, to avoid cache set conflicts */
    _Alignas(64) int32_t keys[SCAN_ROWS * STRIDE];
    const int start_block = blocks->group_starts[group];
    const int block_count = blocks->group_starts[group + 1] - start_block;
    const int32_t *words = blocks->words + (int64_t)start_block * LANES;
    const int is_lossless_top_1 = batch->top_k == 1 && !batch->centroids;
    for (int start = 0; start < row_count; start += SCAN_ROWS) {
        const int step_rows = MIN(SCAN_ROWS, row_count - start);
        if (next_chunk) prefetch_bytes(next_chunk + start * row_size, step_rows * row_size);
        for (int r = start + SCAN_ROWS; !next_chunk && r < MIN(start + 2 * SCAN_ROWS, row_count);
             r++)
            prefetch_bytes(get_row_bytes(batch, rows[r]), 4 * batch->quad_count);
        compute_keys(batch, rows + start, step_rows, blocks, start_block, start_block + block_count,
                     keys, STRIDE);
        for (int r = 0; r < step_rows; r++) {
            const int64_t row = rows[start + r];
            if (is_lossless_top_1) { /* the common case has no data-dependent branch */
                int32_t score;
                int index = find_min_index(find_min_keys(keys + r * STRIDE, block_count), &score);
                uint64_t result = pack_result(score + batch->norms[row], words[index]);
                batch->results[row] = MIN(batch->results[row], result);
            } else {
                merge_group_results(batch, row, keys + r * STRIDE, block_count, words);
            }
        }
    }
    return (int64_t)row_count * block_count * LANES;
}

/* Initializes up to `max_rows` rows from `start` on and writes their indices. Returns the count. */
INLINE int init_rows(const ntn_search_batch *batch, int64_t start, int max_rows, int32_t *rows) {
    const int row_count = (int)MIN(max_rows, batch->row_count - start);
    for (int r = 0; r < row_count; r++) init_row(batch, rows[r] = (int32_t)(start + r));
    return row_count;
}
