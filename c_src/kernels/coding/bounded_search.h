/* Algorithms 1-4 of Inoue and Shinoda, "Fast Coding of Feature Vectors using Neighbor-To-Neighbor
 * Search", TPAMI 2016.
 *
 * Each word keeps its last computed cost, and a lower bound that decreases by slope * step length
 * along the path. Its cost is recomputed only when that bound reaches a threshold.
 *
 *   VQ, LLC    cost = |x - word|                      slope = delta                 (Eq. 9)
 *   GMM, KCB   cost = constant + |z|^2, z = a x + b   slope = delta 2 max(a) |z|    (Eq. 15, 30)
 *
 * since a step s shortens z by at most max(a) s, and so |z|^2 by at most 2 |z| max(a) s. */

#define BOUND_EPSILON (1.0f / (1 << 22))

typedef struct {
    ntn_bounded_search *search;
    ntn_coding_batch batch;
    int padded_word_count; /* the padding has infinite bounds */
    float *costs, *bounds, *slopes, *scratch;
    /* With delta = 1, bounds are relaxed by this fraction per step, and by 64 times as much per
     * distance, so that rounding errors cannot prune the nearest word. */
    float epsilon;
    int32_t path_index;
    const float *x;
    uint64_t *results;
} path_state;

/* Returns |scales x + shifts|^2. */
INLINE float compute_squared_z_score(const float *x, const float *scales, const float *shifts,
                                     int dim) {
    vf sums = vf_splat(0);
    int j = 0;
    for (; j + LANES <= dim; j += LANES) {
        const vf z = vf_fma(vf_load(x + j), vf_load(scales + j), vf_load(shifts + j));
        sums = vf_fma(z, z, sums);
    }
    float sum = vf_reduce_add(sums);
    for (; j < dim; j++) sum += (x[j] * scales[j] + shifts[j]) * (x[j] * scales[j] + shifts[j]);
    return sum;
}

/* Recomputes the cost and bound of `word`. Returns its packed result, whose sort key is the cost
 * for NTN_RULE_SOFT and otherwise, as in the exact search, the squared distance. */
INLINE uint64_t evaluate_word(const path_state *state, const ntn_rule rule, int64_t word,
                              const int dim) {
    const ntn_bounded_search *search = state->search;
    float cost, sort_key;
    if (rule == NTN_RULE_SOFT) {
        const ntn_gaussians *gaussians = search->gaussians;
        const float *scales = gaussians->terms + 2 * word * dim;
        const float squared_z = compute_squared_z_score(state->x, scales, scales + dim, dim);
        sort_key = cost = MIN(gaussians->constants[word] + squared_z, MAX_COST);
        state->slopes[word] = 2 * search->delta * gaussians->max_scales[word] * sqrtf(squared_z);
    } else {
        sort_key = compute_squared_distance(state->x, search->centroids + word * dim, dim);
        cost = sqrtf(sort_key);
    }
    state->costs[word] = cost;
    state->bounds[word] = cost * (1 - 64 * state->epsilon);
    if (search->path_indices) search->path_indices[word] = state->path_index;
    return pack_cost(sort_key, (int32_t)word);
}

INLINE void decrease_bounds(const path_state *state) {
    const vf decay = vf_splat(1 - state->epsilon);
    const vf step =
        vf_splat(state->search->step_lengths[state->path_index] * (1 + 64 * state->epsilon));
    float *bounds = state->bounds, *slopes = state->slopes;
    for (int k = 0, end = state->padded_word_count; k < end; k += LANES)
        vf_store(bounds + k,
                 vf_sub(vf_mul(vf_load(bounds + k), decay), vf_mul(vf_load(slopes + k), step)));
}

/* Figure 9: bounds from the direct distance to the descriptor of each word's last evaluation. */
static void compute_direct_bounds(const path_state *state) {
    float buffer[NTN_MAX_DIM];
    ntn_bounded_search *search = state->search;
    /* The path index at which each direct distance was last computed. */
    int32_t *computed_indices = search->path_indices + state->batch.word_count;
    for (int k = 0; k < state->batch.word_count; k++) {
        const int32_t last_index = search->path_indices[k];
        if (computed_indices[last_index] != state->path_index) {
            const float *last_x =
                get_float_row(&state->batch.rows, search->path[last_index], buffer);
            search->direct_distances[last_index] =
                sqrtf(compute_squared_distance(state->x, last_x, state->batch.rows.dim));
            computed_indices[last_index] = state->path_index, search->direct_distance_count++;
        }
        const float decrease = state->slopes[k] * search->direct_distances[last_index];
        state->bounds[k] =
            state->costs[k] - decrease - 64 * state->epsilon * (state->costs[k] + decrease);
    }
}

/* Step 2: evaluates `seeds`, the top words of the previous descriptor, then the words whose bound
 * is at most their cost. Only Algorithm 1 lowers that threshold in the loop. Returns |E|. */
INLINE int evaluate_candidates(const path_state *state, const ntn_rule rule, const uint64_t *seeds,
                               int seed_count) {
    const int top_k = rule == NTN_RULE_NEAREST ? state->batch.top_k : 1;
    const int dim = state->batch.rows.dim;
    float threshold = FLT_MAX;
    clear_results(state->results, top_k);
    for (int m = 0; m < seed_count; m++) {
        const int32_t word = (int32_t)seeds[m];
        insert_result(state->results, top_k, evaluate_word(state, rule, word, dim));
        threshold = m ? MAX(threshold, state->costs[word]) : state->costs[word];
        /* An infinite bound excludes the seed from the next loop. */
        state->scratch[m] = state->bounds[word], state->bounds[word] = INFINITY;
    }
    int evaluated_count = seed_count;
    uint64_t kth_result = state->results[top_k - 1];
    for (int base = 0; base < state->padded_word_count; base += 64) {
        uint64_t pruned_mask = 0;
        UNROLL for (int i = 0; i < 64; i += LANES) {
            const vm is_pruned = vf_lt(vf_splat(threshold), vf_load(state->bounds + base + i));
            pruned_mask |= (uint64_t)vm_to_bits(is_pruned) << i;
        }
        for (uint64_t mask = ~pruned_mask; mask; mask &= mask - 1) {
            const int word = base + COUNT_TRAILING_ZEROS(mask);
            if (rule == NTN_RULE_NEAREST && threshold < state->bounds[word]) continue;
            const uint64_t result = evaluate_word(state, rule, word, dim);
            evaluated_count++;
            if (result >= kth_result) continue; /* a branch avoids a loop-carried dependency */
            insert_result(state->results, top_k, result);
            kth_result = state->results[top_k - 1];
            if (rule == NTN_RULE_NEAREST && kth_result != NO_RESULT)
                threshold = sqrtf(unpack_cost(kth_result));
        }
    }
    for (int m = 0; m < seed_count; m++) state->bounds[(int32_t)seeds[m]] = state->scratch[m];
    return evaluated_count;
}

/* When inlined, this loop spills registers and takes twice as long. */
NOINLINE int evaluate_gaussians(const path_state *state, const uint64_t *seeds, int seed_count) {
    return evaluate_candidates(state, NTN_RULE_SOFT, seeds, seed_count);
}

static void select_top_words(const path_state *state, const float *costs) {
    const int top_k = state->batch.top_k;
    clear_results(state->results, top_k);
    for (int base = 0; base < state->batch.word_count; base += LANES) {
        const float limit = state->results[top_k - 1] == NO_RESULT
                                ? FLT_MAX
                                : unpack_cost(state->results[top_k - 1]);
        uint32_t mask = vm_to_bits(vf_lt(vf_load(costs + base), vf_splat(limit)));
        for (; mask; mask &= mask - 1)
            insert_cost(state->results, top_k, costs[base + COUNT_TRAILING_ZEROS(mask)],
                        base + COUNT_TRAILING_ZEROS(mask));
    }
}

/* Step 3 of LLC, in which a pruned word is ranked by its upper bound (Eq. 26). Returns the index
 * of the result with the largest weight. */
static int encode_llc(const path_state *state) {
    for (int k = 0; k < state->padded_word_count; k += LANES) {
        const vf cost = vf_load(state->costs + k);
        const vf upper_bound = vf_add(cost, vf_sub(cost, vf_load(state->bounds + k)));
        /* The padding becomes NaN, which is never selected. */
        vf_store(state->scratch + k, vf_mul(upper_bound, upper_bound));
    }
    select_top_words(state, state->scratch);
    const int top_k = state->batch.top_k;
    int32_t words[NTN_MAX_LLC_BASES], argmax = 0;
    float weights[NTN_MAX_LLC_BASES];
    const ntn_rows descriptor = {state->x, 1, state->batch.rows.dim, 1};
    for (int m = 0; m < top_k; m++) words[m] = (int32_t)state->results[m];
    compute_llc_weights(&descriptor, state->search->centroids, words, top_k, weights);
    for (int m = 1; m < top_k; m++) argmax = weights[m] > weights[argmax] ? m : argmax;
    return argmax;
}

/* Step 3 of GMM and KCB, in which a pruned word keeps its previous likelihood. */
static void encode_soft(const path_state *state, int64_t row) {
    const ntn_coding_batch *batch = &state->batch;
    const ntn_pool *pool = batch->pool;
    if (batch->top_k > 1) select_top_words(state, state->costs);
    if (!batch->normalizers) return;
    const vf min_cost = vf_splat(unpack_cost(state->results[0]));
    vf sums = vf_splat(0);
    for (int k = 0; k < state->padded_word_count; k += LANES) {
        const vf ratios = compute_likelihood_ratio(vf_load(state->costs + k), min_cost);
        vf_store(state->scratch + k, ratios);
        sums = vf_add(sums, ratios);
    }
    const float sum = batch->normalizers[row] = vf_reduce_add(sums), inverse_sum = 1 / sum;
    if (!pool) return;
    if (!pool->first_moments) {
        double *counts = pool->counts + get_cell_offset(pool, row);
        for (int k = 0; k < batch->word_count; k++) counts[k] += state->scratch[k] * inverse_sum;
        return;
    }
    for (int base = 0; base < state->padded_word_count; base += LANES) {
        uint32_t mask =
            vm_to_bits(vf_lt(vf_splat(batch->min_code * sum), vf_load(state->scratch + base)));
        for (; mask; mask &= mask - 1) {
            const int word = base + COUNT_TRAILING_ZEROS(mask);
            pool_code(pool, &batch->rows, row, word, state->scratch[word] * inverse_sum);
        }
    }
}

INLINE int64_t traverse_path(ntn_bounded_search *search, const ntn_coding_batch *batch,
                             const ntn_rule rule) {
    _Alignas(64) float buffer[NTN_MAX_DIM];
    const int padded_word_count = (batch->word_count + 63) / 64 * 64;
    float *scratch = search->scratch;
    path_state state = {
        .search = search, .batch = *batch, .padded_word_count = padded_word_count,
        .costs = scratch, .bounds = scratch + padded_word_count,
        .slopes = scratch + 2 * padded_word_count, .scratch = scratch + 3 * padded_word_count,
        .epsilon = search->delta == 1 ? BOUND_EPSILON : 0,
    };
    for (int k = 0; k < padded_word_count; k++) {
        state.costs[k] = state.bounds[k] = k < batch->word_count ? 0 : INFINITY;
        state.slopes[k] = search->delta;
    }
    const uint64_t *seeds = NULL;
    int64_t evaluated_count = 0;
    for (int seed_count = 0; state.path_index < batch->rows.row_count; state.path_index++) {
        const int64_t row = search->path[state.path_index];
        state.x = get_float_row(&batch->rows, row, buffer);
        state.results = batch->results + row * batch->top_k;
        if (seeds && search->path_indices) compute_direct_bounds(&state);
        else decrease_bounds(&state);
        evaluated_count += rule == NTN_RULE_SOFT
                               ? evaluate_gaussians(&state, seeds, seed_count)
                               : evaluate_candidates(&state, rule, seeds, seed_count);
        if (rule == NTN_RULE_SOFT) encode_soft(&state, row);
        seeds = state.results + (rule == NTN_RULE_LLC ? encode_llc(&state) : 0);
        seed_count = rule == NTN_RULE_NEAREST ? batch->top_k : 1;
    }
    return evaluated_count;
}

static int64_t search_bounded(ntn_bounded_search *search, const ntn_coding_batch *batch) {
    if (search->rule == NTN_RULE_NEAREST) return traverse_path(search, batch, NTN_RULE_NEAREST);
    if (search->rule == NTN_RULE_LLC) return traverse_path(search, batch, NTN_RULE_LLC);
    return traverse_path(search, batch, NTN_RULE_SOFT);
}
