/* Soft codes over all words, or over those that the tile walk visits.
 *
 * The walk follows the edges of every word with a significant code for some descriptor. The degree
 * that this needs depends on the data, so a periodic calibration scores all words for one tile, and
 * adapts the degree to the code mass that the walk missed. */

#define EXPANSION_MARGIN 1.0f /* a word within this of a lane's minimum cost is expanded */
/* In tiles. The intervals are prime, so that calibrations cover every column. */
enum { CALIBRATION_INTERVAL = 47, WARMUP_CALIBRATION_INTERVAL = 11, WARMUP_TILES = 128 };

static int64_t scan_soft(ntn_tile_scorer *scorer, const ntn_coding_batch *batch) {
    soft_tile tile = {.walk.candidates = scorer->candidates, .scorer = scorer, .batch = batch};
    for (int k = 0; k < batch->word_count; k++) scorer->candidates[k] = k;
    for (int64_t start = 0; start < batch->rows.row_count; start += LANES) {
        tile.row_count = (int32_t)MIN(LANES, batch->rows.row_count - start);
        for (int i = 0; i < LANES; i++)
            tile.rows[i] = (int32_t)start + (i < tile.row_count ? i : 0);
        tile.walk.scored_count = 0, tile.walk.candidate_count = batch->word_count;
        load_soft_tile(&tile);
        score_soft_tile(&tile);
        encode_soft_tile(&tile);
    }
    return batch->rows.row_count * batch->word_count;
}

static void search_soft_tile(soft_tile *tile, int degree) {
    walk_state *walk = &tile->walk;
    int32_t *indices = get_index_buffer(tile);
    while (walk->scored_count < walk->candidate_count) {
        /* Minimum costs only decrease, so earlier candidates cannot enter the margin. */
        const int start = walk->scored_count;
        score_soft_tile(tile);
        for (int i = 0, end = select_candidates(tile, start, EXPANSION_MARGIN, indices); i < end;
             i++) {
            const int64_t word = walk->candidates[indices[i]];
            push_candidates(walk, walk->graph->edges + word * walk->graph->max_degree, degree);
        }
    }
}

static void score_remaining_words(soft_tile *tile) {
    for (int32_t word = 0; word < tile->batch->word_count; word++)
        push_candidates(&tile->walk, &word, 1);
    score_soft_tile(tile);
}

/* Returns the mean fraction of code mass in the candidates from `visited_count` on. */
static float compute_missed_mass(const soft_tile *tile, int visited_count) {
    const vf min_costs = vi_as_float(tile->walk.scores[0]);
    vf visited_mass = vf_splat(0), missed_mass = vf_splat(0);
    for (int64_t i = 0; i < tile->walk.candidate_count; i++) {
        const vf ratio =
            compute_likelihood_ratio(vf_load(tile->scorer->costs + i * LANES), min_costs);
        if (i < visited_count) visited_mass = vf_add(visited_mass, ratio);
        else missed_mass = vf_add(missed_mass, ratio);
    }
    return vf_reduce_add(vf_div(missed_mass, vf_add(visited_mass, missed_mass))) / LANES;
}

/* An integral controller: log(degree) accumulates the relative excess of the missed mass, so its
 * mean stays at most max_missed_mass. */
static void calibrate_degree(soft_tile *tile) {
    ntn_tile_scorer *scorer = tile->scorer;
    const int visited_count = tile->walk.candidate_count;
    score_remaining_words(tile);
    const float excess =
        MIN(compute_missed_mass(tile, visited_count) / scorer->max_missed_mass - 1, 16);
    const float gain = scorer->tile_count < WARMUP_TILES ? 0.08f : 0.04f;
    const float degree = scorer->degree * expf(gain * excess);
    scorer->degree = MAX(MIN(degree, 2 * (float)scorer->graph->max_degree), scorer->min_degree);
}

INLINE void prefetch_tile(const soft_tile *tile, const int32_t *layout, int height, int width,
                          int top, int left) {
    const ntn_rows bytes = {.data = tile->scorer->bytes, .dim = 4 * tile->scorer->quad_count};
    int32_t rows[LANES];
    for (int i = 0, end = get_tile_rows(layout, height, width, top, left, rows); i < end; i++)
        prefetch_row(tile->scorer->gaussians ? &tile->batch->rows : &bytes, rows[i]);
}

static int64_t walk_soft(ntn_tile_scorer *scorer, const ntn_coding_batch *batch,
                         const int32_t *layout, const int32_t *hints, int32_t height,
                         int32_t width) {
    soft_tile tile = {
        .walk = create_walk_state(scorer->graph, scorer->visit_marks, scorer->candidates),
        .scorer = scorer, .batch = batch,
    };
    const int max_degree = scorer->graph->max_degree;
    int64_t cost_count = 0;
    for (int top = 0; top < height; top += TILE_SIZE)
        for (int left = 0; left < width; left += TILE_SIZE) {
            tile.row_count = get_tile_rows(layout, height, width, top, left, tile.rows);
            if (!tile.row_count) continue;
            seed_candidates(&tile.walk, batch->results, batch->top_k, layout, hints, height, width,
                            top, left);
            load_soft_tile(&tile);
            prefetch_tile(&tile, layout, height, width, top, left + TILE_SIZE);
            const int degree = (int)scorer->degree;
            search_soft_tile(&tile, MIN(degree, max_degree));
            const int interval = ++scorer->tile_count < WARMUP_TILES ? WARMUP_CALIBRATION_INTERVAL
                                                                     : CALIBRATION_INTERVAL;
            if (scorer->max_missed_mass > 0 && scorer->tile_count % interval == 0)
                calibrate_degree(&tile);
            else if (degree > max_degree || tile.walk.candidate_count < batch->top_k)
                score_remaining_words(&tile);
            cost_count += (int64_t)tile.walk.candidate_count * LANES;
            encode_soft_tile(&tile);
        }
    return cost_count;
}
