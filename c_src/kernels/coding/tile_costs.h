/* Computes the costs of candidate words for a tile of 16 descriptors, one per lane. */

typedef struct {
    walk_state walk; /* the candidates; scores[0] and words[0] hold each lane's minimum cost */
    ntn_tile_scorer *scorer;
    const ntn_coding_batch *batch;
    int32_t rows[LANES], row_count;
    const float *values[LANES]; /* for Gaussians */
    const uint8_t *int16_pairs; /* for quantized Gaussians */
    vi norms;                   /* for bytes */
} soft_tile;

/* Returns the tile as the int16_t pairs of ntn_quantized_gaussians, or NULL if a descriptor is out
 * of their range. */
static const uint8_t *quantize_tile(const ntn_tile_scorer *scorer, int dim) {
    const ntn_quantized_gaussians *gaussians = scorer->quantized_gaussians;
    float *values = scorer->tile, *pairs = values + 2 * LANES * dim;
    vf norms = vf_splat(0), max_square = vf_splat(0);
    for (int j = 0; j < dim; j++) {
        const vf centered = vf_sub(vf_load(values + j * LANES), vf_splat(gaussians->center[j]));
        const vf u = vf_mul(centered, vf_splat(gaussians->scale[j])), square = vf_mul(u, u);
        norms = vf_add(norms, square), max_square = vf_max(max_square, square);
        const vi low =
            vf_as_int(vf_mul_add(square, vf_splat(1.0f / (1 << 15)), vf_splat(ROUNDING_BIAS)));
        const vi high = vi_shl(vf_as_int(vf_add(u, vf_splat(ROUNDING_BIAS))), 16);
        vi_store(pairs + j * LANES, vi_add(high, vi_sub(low, vf_as_int(vf_splat(ROUNDING_BIAS)))));
    }
    const vm is_in_range = vm_and(vf_lt(norms, vf_splat(gaussians->max_norm)),
                                  vf_lt(max_square, vf_splat(32767.0f * 32767)));
    return vm_to_bits(is_in_range) == 0xffff ? (const uint8_t *)pairs : NULL;
}

static void load_soft_tile(soft_tile *tile) {
    const ntn_tile_scorer *scorer = tile->scorer;
    const ntn_rows *rows = &tile->batch->rows;
    tile->walk.scores[0] = vi_splat(INT32_MAX), tile->walk.words[0] = vi_splat(-1);
    if (!scorer->gaussians) {
        load_tile(scorer->bytes, scorer->quad_count, tile->rows, scorer->tile);
        tile->norms = vi_splat(0);
        for (int q = 0; q < scorer->quad_count; q++) {
            const vi quads = vi_load(scorer->tile + q * LANES);
            tile->norms = vi_dot4(tile->norms, quads, quads);
        }
        tile->walk.is_narrow =
            !vm_to_bits(vi_lt(vi_splat(scorer->graph->max_narrow_norm), tile->norms));
        return;
    }
    float *converted = scorer->tile + LANES * rows->dim;
    for (int i = 0; i < LANES; i++)
        tile->values[i] = get_float_row(rows, tile->rows[i], converted + i * rows->dim);
    if (rows->is_float) load_tile(rows->data, rows->dim, tile->rows, scorer->tile);
    else load_tile(converted, rows->dim, LANE_INDICES, scorer->tile);
    if (scorer->quantized_gaussians) tile->int16_pairs = quantize_tile(scorer, rows->dim);
}

INLINE void compute_gaussian_costs(const soft_tile *tile, const int32_t *words, vf *costs) {
    const ntn_gaussians *gaussians = tile->scorer->gaussians;
    const int64_t dim = tile->batch->rows.dim;
    const float *terms[DOT_ROWS], *values = tile->scorer->tile;
    UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        terms[r] = gaussians->terms + 2 * words[r] * dim;
        costs[r] = vf_splat(0);
    }
    for (int64_t j = 0; j < dim; j++) {
        const vf x = vf_load(values + j * LANES);
        UNROLL for (int r = 0; r < DOT_ROWS; r++) {
            const vf z = vf_fma(x, vf_splat(terms[r][j]), vf_splat(terms[r][dim + j]));
            costs[r] = vf_fma(z, z, costs[r]);
        }
    }
    UNROLL for (int r = 0; r < DOT_ROWS; r++)
        costs[r] = vf_add(costs[r], vf_splat(gaussians->constants[words[r]]));
}

INLINE void compute_quantized_costs(const soft_tile *tile, const int32_t *words, vf *costs) {
    const ntn_quantized_gaussians *gaussians = tile->scorer->quantized_gaussians;
    const int64_t dim = tile->batch->rows.dim;
    const uint8_t *rows[DOT_ROWS];
    vi products[1][DOT_ROWS];
    UNROLL for (int r = 0; r < DOT_ROWS; r++)
        rows[r] = (const uint8_t *)(gaussians->factors + 2 * dim * words[r]);
    compute_dot_products(tile->int16_pairs, 1, rows, dim, QUAD_INT16, products);
    UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        const vf step = vf_splat(gaussians->steps[words[r]]);
        const vf offset = vf_splat(gaussians->offsets[words[r]]);
        costs[r] = vf_max(vf_mul_add(vi_to_float(products[0][r]), step, offset), vf_splat(0));
    }
}

INLINE void compute_byte_costs(const soft_tile *tile, const int32_t *words, vf *costs) {
    const ntn_tile_scorer *scorer = tile->scorer;
    const uint8_t *rows[DOT_ROWS];
    vi products[1][DOT_ROWS];
    UNROLL for (int r = 0; r < DOT_ROWS; r++)
        rows[r] = scorer->graph->bytes + (int64_t)words[r] * 4 * scorer->quad_count;
    compute_byte_products((const uint8_t *)scorer->tile, 1, rows, scorer->quad_count,
                          tile->walk.is_narrow, products);
    UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        const vi norms = vi_add(tile->norms, vi_splat(scorer->graph->norms[words[r]]));
        const vi squared_distances = vi_sub(norms, vi_shl(products[0][r], 1));
        costs[r] = vf_mul(vi_to_float(squared_distances), vf_splat(scorer->distance_scale));
    }
}

/* Computes the costs of the unscored candidates. */
static void score_soft_tile(soft_tile *tile) {
    walk_state *walk = &tile->walk;
    vi min_costs = walk->scores[0], min_words = walk->words[0];
    const int32_t end = walk->candidate_count, *candidates = walk->candidates;
    float *all_costs = tile->scorer->costs;
    /* Pads with a duplicate, which cannot change the minimum. */
    for (int i = 0; i < DOT_ROWS; i++) walk->candidates[end + i] = candidates[0];
    for (int64_t start = walk->scored_count; start < end; start += DOT_ROWS) {
        vf costs[DOT_ROWS];
        if (tile->int16_pairs) compute_quantized_costs(tile, candidates + start, costs);
        else if (tile->scorer->gaussians) compute_gaussian_costs(tile, candidates + start, costs);
        else compute_byte_costs(tile, candidates + start, costs);
        UNROLL for (int r = 0; r < DOT_ROWS; r++) {
            vi cost = vf_as_int(vf_min(costs[r], vf_splat(MAX_COST)));
            vi word = vi_splat(candidates[start + r]);
            vi_store(all_costs + (start + r) * LANES, cost);
            sort_pair(&min_costs, &min_words, &cost, &word);
        }
    }
    walk->scores[0] = min_costs, walk->words[0] = min_words, walk->scored_count = end;
}

/* Writes the indices of the candidates from `start` on whose cost is within `margin` of the minimum
 * in some lane. Returns their number. */
INLINE int select_candidates(const soft_tile *tile, int start, float margin, int32_t *indices) {
    const vf min_costs = vi_as_float(tile->walk.scores[0]);
    const float *costs = tile->scorer->costs;
    int selected_count = 0;
    for (int64_t i = start, end = tile->walk.candidate_count; i < end; i++) { /* branchless */
        indices[selected_count] = (int32_t)i;
        selected_count +=
            vm_to_bits(vf_lt(vf_sub(vf_load(costs + i * LANES), min_costs), vf_splat(margin))) != 0;
    }
    return selected_count;
}

/* Returns the second row of scorer->candidates, as the output buffer for select_candidates. */
INLINE int32_t *get_index_buffer(const soft_tile *tile) {
    return tile->scorer->candidates + tile->batch->word_count + 16;
}
