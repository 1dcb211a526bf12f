/* The tile walk: neighbor-to-neighbor search, adapted to SIMD.
 *
 * A 4x4 tile of adjacent descriptors fills the lanes, so one word is scored against all 16 at once.
 * The initial candidates are the nearest words of the descriptors around the tile. The graph
 * neighbors of each lane's best words are then added, until those words no longer change. */

enum { TILE_SIZE = 4 };

typedef struct {
    const ntn_graph *graph;
    uint8_t *visited, *expanded; /* for each word, the generation that last marked it */
    uint8_t generation;          /* advances with each tile, so the arrays rarely need clearing */
    int32_t *candidates, candidate_count, scored_count;
    int depth, is_narrow;
    vi scores[NTN_MAX_WALK_DEPTH], words[NTN_MAX_WALK_DEPTH]; /* top `depth` per lane, ascending */
} walk_state;

/* Appends the unvisited `words` to the candidates. */
INLINE void push_candidates(walk_state *walk, const int32_t *words, int word_count) {
    uint8_t *visited = walk->visited, generation = walk->generation;
    int32_t *next = walk->candidates + walk->candidate_count;
    for (int i = 0; i < word_count; i++) { /* branchless */
        const int32_t word = words[i];
        *next = word;
        next += visited[word] != generation;
        visited[word] = generation;
    }
    walk->candidate_count = (int32_t)(next - walk->candidates);
}

/* Compare-and-swap in each lane, so that (score, word) <= (other_score, other_word). */
INLINE void sort_pair(vi *score, vi *word, vi *other_score, vi *other_word) {
    vm swap = vm_or(vi_lt(*other_score, *score),
                    vm_and(vi_eq(*other_score, *score), vi_lt(*other_word, *word)));
    vi larger_score = vi_select(swap, *score, *other_score);
    vi larger_word = vi_select(swap, *word, *other_word);
    *score = vi_min(*score, *other_score);
    *word = vi_select(swap, *other_word, *word);
    *other_score = larger_score, *other_word = larger_word;
}

/* The top `cached_depth` results stay in registers. Deeper ones are accessed only when a candidate
 * enters the results of some lane. */
INLINE void score_candidates_cached(walk_state *walk, const uint8_t *tile, int64_t quad_count,
                                    const int cached_depth) {
    const uint8_t *bytes = walk->graph->bytes;
    const int32_t *norms = walk->graph->norms, end = walk->candidate_count, depth = walk->depth;
    int32_t *candidates = walk->candidates;
    vi scores[2], words[2];
    UNROLL for (int k = 0; k < cached_depth; k++)
        scores[k] = walk->scores[k], words[k] = walk->words[k];
    for (int i = 0; i < 2 * DOT_ROWS; i++) candidates[end + i] = 0; /* padding; scores discarded */
    for (int start = walk->scored_count; start < end; start += DOT_ROWS) {
        const uint8_t *rows[DOT_ROWS];
        UNROLL for (int r = 0; r < DOT_ROWS; r++) {
            rows[r] = bytes + candidates[start + r] * 4 * quad_count;
            const uint8_t *next = bytes + candidates[start + DOT_ROWS + r] * 4 * quad_count;
            PREFETCH(next), PREFETCH(next + 4 * quad_count - 1);
        }
        vi products[1][DOT_ROWS];
        compute_byte_products(tile, 1, rows, quad_count, walk->is_narrow, products);
        UNROLL for (int r = 0; r < DOT_ROWS; r++) {
            if (start + r >= end) break;
            vi word = vi_splat(candidates[start + r]);
            vi score = vi_sub(vi_splat(norms[candidates[start + r]]), vi_shl(products[0][r], 1));
            UNROLL for (int k = 0; k < cached_depth; k++)
                sort_pair(&scores[k], &words[k], &score, &word);
            if (cached_depth == 1 || depth == cached_depth ||
                vm_to_bits(vi_lt(walk->scores[depth - 1], score)) == 0xffff)
                continue;
            for (int k = cached_depth; k < depth; k++)
                sort_pair(&walk->scores[k], &walk->words[k], &score, &word);
        }
    }
    UNROLL for (int k = 0; k < cached_depth; k++)
        walk->scores[k] = scores[k], walk->words[k] = words[k];
    walk->scored_count = end;
}

static void score_candidates(walk_state *walk, const uint8_t *tile, int64_t quad_count) {
    if (walk->depth == 1) score_candidates_cached(walk, tile, quad_count, 1);
    else score_candidates_cached(walk, tile, quad_count, 2);
}

/* Pushes edges [start_edge, end_edge) of each lane's top `beam_width` words, once per
 * `generation`. */
INLINE void expand_beam(walk_state *walk, int beam_width, int start_edge, int end_edge,
                        uint8_t generation) {
    for (int k = 0; k < beam_width; k++) {
        int32_t words[LANES];
        vi_store(words, walk->words[k]);
        for (int lane = 0; lane < LANES; lane++) {
            const int32_t word = words[lane];
            if (word < 0 || walk->expanded[word] >= generation) continue;
            walk->expanded[word] = generation;
            push_candidates(
                walk, walk->graph->edges + (int64_t)word * walk->graph->max_degree + start_edge,
                end_edge - start_edge);
        }
    }
}

/* Follows the first quarter of the edges, and the rest only when those yield no new candidate. */
static void search_tile(walk_state *walk, const uint8_t *tile, int64_t quad_count, int degree,
                        int beam_width) {
    const int initial_degree = (degree + 3) / 4;
    for (int k = 0; k < walk->depth; k++)
        walk->scores[k] = vi_splat(INT32_MAX), walk->words[k] = vi_splat(-1);
    while (walk->scored_count < walk->candidate_count) {
        score_candidates(walk, tile, quad_count);
        expand_beam(walk, beam_width, 0, initial_degree, walk->generation);
        if (walk->scored_count == walk->candidate_count)
            expand_beam(walk, beam_width, initial_degree, degree, (uint8_t)(walk->generation + 1));
    }
}

/* Transposes 16 `rows` of `row_length` quads or floats into `output`, one row per lane. */
static void load_tile(const void *data, int64_t row_length, const int32_t *rows, void *output) {
    const uint8_t *bytes = data;
    uint8_t *tile = output;
    int q = 0;
    for (; q + LANES <= row_length; q += LANES) {
        vi quads[LANES];
        UNROLL for (int i = 0; i < LANES; i++)
            quads[i] = vi_load(bytes + 4 * (rows[i] * row_length + q));
        vi_interleave(quads, LANES);
        UNROLL for (int i = 0; i < LANES; i++) vi_store(tile + (q + i) * VECTOR_BYTES, quads[i]);
    }
    for (; q < row_length; q++)
        for (int i = 0; i < LANES; i++)
            memcpy(tile + q * VECTOR_BYTES + 4 * i, bytes + 4 * (rows[i] * row_length + q), 4);
}

/* Writes the row indices of a tile, padded to LANES with the first. Returns the unpadded count. */
INLINE int get_tile_rows(const int32_t *layout, int height, int width, int top, int left,
                         int32_t *rows) {
    int row_count = 0;
    for (int64_t y = top; y < MIN(top + TILE_SIZE, height); y++)
        for (int x = left; x < MIN(left + TILE_SIZE, width); x++)
            if (layout[y * width + x] >= 0) rows[row_count++] = layout[y * width + x];
    for (int i = row_count; row_count && i < LANES; i++) rows[i] = rows[0];
    return row_count;
}

/* Seeds the candidates with the nearest words above and left of the tile, and the hints in it. */
INLINE void seed_candidates(walk_state *walk, const uint64_t *results, int top_k,
                            const int32_t *layout, const int32_t *hints, int height, int width,
                            int top, int left) {
    if (walk->generation == 254)
        memset(walk->visited, walk->generation = 0, 2 * (size_t)walk->graph->word_count);
    walk->generation += 2;
    walk->candidate_count = walk->scored_count = 0;
    for (int64_t y = MAX(top - 1, 0); y < MIN(top + TILE_SIZE, height); y++)
        for (int x = MAX(left - 1, 0); x < MIN(left + TILE_SIZE + (y < top), width); x++) {
            const int64_t row = layout[y * width + x];
            int32_t word = hints ? hints[y * width + x] : -1;
            if ((y < top || x < left) && row >= 0) word = (int32_t)results[row * top_k];
            if (word >= 0) push_candidates(walk, &word, 1);
        }
    if (!walk->candidate_count) push_candidates(walk, &(int32_t){0}, 1);
}

/* Generation 254 makes the first tile clear `visit_marks`. */
INLINE walk_state create_walk_state(const ntn_graph *graph, uint8_t *visit_marks,
                                    int32_t *candidates) {
    return (walk_state){.graph = graph, .visited = visit_marks,
                        .expanded = visit_marks + graph->word_count, .generation = 254,
                        .candidates = candidates};
}

static int64_t walk_graph(const ntn_search_batch *batch, const ntn_graph *graph,
                          const int32_t *layout, const int32_t *hints, int32_t height,
                          int32_t width, int32_t degree, int32_t beam_width, uint8_t *visit_marks,
                          int32_t *candidates) {
    _Alignas(64) uint8_t tile[NTN_MAX_DIM * LANES];
    walk_state walk = create_walk_state(graph, visit_marks, candidates);
    /* Quantization can swap words at similar distances, so rescoring gets one extra candidate. */
    walk.depth =
        MIN(MAX(batch->top_k + (batch->centroids != NULL), beam_width), NTN_MAX_WALK_DEPTH);
    int64_t distance_count = 0;
    for (int top = 0; top < height; top += TILE_SIZE)
        for (int left = 0; left < width; left += TILE_SIZE) {
            int32_t rows[LANES];
            const int row_count = get_tile_rows(layout, height, width, top, left, rows);
            if (!row_count) continue;
            for (int i = 0; i < row_count; i++) init_row(batch, rows[i]);
            walk.is_narrow = can_use_narrow_sums(batch, rows, row_count, graph->max_narrow_norm);
            load_tile(batch->bytes, batch->quad_count, rows, tile);
            seed_candidates(&walk, batch->results, batch->top_k, layout, hints, height, width, top,
                            left);
            search_tile(&walk, tile, batch->quad_count, degree, beam_width);
            distance_count += (int64_t)walk.candidate_count * LANES;

            for (int k = 0; k < walk.depth; k++) {
                int32_t scores[LANES], words[LANES];
                vi_store(scores, walk.scores[k]), vi_store(words, walk.words[k]);
                for (int i = 0; i < row_count; i++)
                    if (words[i] >= 0 && scores[i] <= batch->score_limits[rows[i]])
                        update_top_k(batch, rows[i], words[i], scores[i]);
            }
        }
    return distance_count;
}
