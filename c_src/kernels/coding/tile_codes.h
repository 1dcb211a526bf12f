/* Converts a tile's costs to soft codes, and pools them. */

static void store_top_words(const soft_tile *tile) {
    const int top_k = tile->batch->top_k;
    int32_t costs[LANES], words[LANES];
    vi_store(costs, tile->walk.scores[0]), vi_store(words, tile->walk.words[0]);
    for (int lane = 0; lane < tile->row_count; lane++) {
        uint64_t *results = tile->batch->results + (int64_t)tile->rows[lane] * top_k;
        results[0] = pack_result(costs[lane], words[lane]);
        if (top_k == 1) continue;
        clear_results(results, top_k);
        for (int64_t i = 0; i < tile->walk.candidate_count; i++)
            insert_cost(results, top_k, tile->scorer->costs[i * LANES + lane],
                        tile->walk.candidates[i]);
    }
}

/* Pools the candidates at `indices` into one cell. `scale` is 1 / normalizer in the lanes of that
 * cell, and 0 in the others. */
static void pool_soft_tile(const soft_tile *tile, const int32_t *indices, int selected_count,
                           vf scale, int64_t cell_offset) {
    const ntn_pool *pool = tile->batch->pool;
    const vf min_code = vf_splat(pool->first_moments ? tile->batch->min_code : 0);
    for (int64_t i = 0; i < selected_count; i++) {
        const vf code = vf_mul(vf_load(tile->scorer->costs + i * LANES), scale);
        const vm is_pooled = vf_lt(min_code, code);
        float codes[LANES];
        vf_store(codes, code);
        if (!vm_to_bits(is_pooled)) continue;
        const word_codes input = {tile->values, NULL, codes, vm_to_bits(is_pooled)};
        pool_word(pool, cell_offset, tile->walk.candidates[indices[i]], input,
                  vf_reduce_add(vf_select(is_pooled, code, vf_splat(0))), tile->batch->rows.dim);
    }
}

/* Normalizes and pools the likelihoods of the candidates, which overwrite scorer->costs. */
static void encode_soft_tile(const soft_tile *tile) {
    const ntn_coding_batch *batch = tile->batch;
    store_top_words(tile);
    if (!batch->normalizers) return;
    int32_t *indices = get_index_buffer(tile);
    const int selected_count = select_candidates(tile, 0, tile->scorer->cost_margin, indices);
    float *costs = tile->scorer->costs, normalizers[LANES];
    vf sums = vf_splat(0);
    for (int64_t i = 0; i < selected_count; i++) {
        const vf cost = vf_load(costs + (int64_t)indices[i] * LANES);
        const vf ratio = compute_likelihood_ratio(cost, vi_as_float(tile->walk.scores[0]));
        vf_store(costs + i * LANES, ratio);
        sums = vf_add(sums, ratio);
    }
    vf_store(normalizers, sums);
    for (int i = 0; i < tile->row_count; i++) batch->normalizers[tile->rows[i]] = normalizers[i];
    if (!batch->pool) return;

    int32_t lane_cells[LANES];
    const int32_t *row_cells = batch->pool->cells;
    for (int i = 0; i < LANES; i++)
        lane_cells[i] = i >= tile->row_count ? -1 : row_cells ? row_cells[tile->rows[i]] : 0;
    for (uint32_t mask = (1u << tile->row_count) - 1; mask;) {
        const int lane = COUNT_TRAILING_ZEROS(mask);
        const vm is_in_cell = vi_eq(vi_load(lane_cells), vi_splat(lane_cells[lane]));
        const vf scale = vf_select(is_in_cell, vf_div(vf_splat(1), sums), vf_splat(0));
        pool_soft_tile(tile, indices, selected_count, scale,
                       get_cell_offset(batch->pool, tile->rows[lane]));
        mask &= ~vm_to_bits(is_in_cell);
    }
}
