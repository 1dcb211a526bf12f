/* Scans only the cells of words that are near each descriptor.
 *
 * A descriptor is appended to the queue of each cell that it probes, and a cell is scanned when its
 * queue is full. The dot products thus run in full batches, even if consecutive descriptors probe
 * different cells. Element 0 of a queue is its length. */

INLINE int64_t flush_queue(const ntn_search_batch *batch, const ntn_blocks *cells, int32_t *queues,
                           int cell) {
    int32_t *queue = queues + (int64_t)cell * (NTN_QUEUE_CAPACITY + 1), row_count = queue[0];
    queue[0] = 0;
    return scan_group(batch, queue + 1, row_count, cells, cell, NULL, 0);
}

static int64_t probe_cells(const ntn_search_batch *batch, const ntn_blocks *centers,
                           const ntn_blocks *cells, float max_ratio, int32_t *keys,
                           int32_t *queues) {
    const int block_count = centers->group_starts[centers->group_count];
    const int stride = block_count * LANES;
    int64_t distance_count = batch->row_count * stride;
    for (int64_t cell = 0; cell < cells->group_count; cell++)
        queues[cell * (NTN_QUEUE_CAPACITY + 1)] = 0;

    for (int64_t start = 0; start < batch->row_count; start += SCAN_ROWS) {
        int32_t rows[SCAN_ROWS];
        const int row_count = init_rows(batch, start, SCAN_ROWS, rows);
        compute_keys(batch, rows, row_count, centers, 0, block_count, keys, stride);
        for (int r = 0; r < row_count; r++) {
            const int32_t *row_keys = keys + (int64_t)r * stride, norm = batch->norms[rows[r]];
            const int32_t min_score = vi_reduce_min(find_min_keys(row_keys, block_count)) >> 6;
            const float margin = MIN((max_ratio - 1) * (float)(min_score + norm), (float)MAX_SCORE);
            const int32_t limit = MIN(min_score + (int32_t)margin, MAX_SCORE);
            for (int base = 0; base < stride; base += 64) {
                uint64_t cell_mask = select_keys(row_keys + base, stride - base, limit);
                for (; cell_mask; cell_mask &= cell_mask - 1) {
                    const int cell = base + COUNT_TRAILING_ZEROS(cell_mask);
                    int32_t *queue = queues + (int64_t)cell * (NTN_QUEUE_CAPACITY + 1);
                    queue[++queue[0]] = rows[r];
                    if (queue[0] == NTN_QUEUE_CAPACITY)
                        distance_count += flush_queue(batch, cells, queues, cell);
                }
            }
        }
    }
    for (int cell = 0; cell < cells->group_count; cell++)
        distance_count += flush_queue(batch, cells, queues, cell);
    return distance_count;
}
