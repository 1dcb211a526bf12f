/* Scans lists of PQ codes. The distance to a code is the sum of the table entries of its bytes.
 *
 * Long lists are first filtered with 8-bit tables, in which SIMD looks up 64 codes at a time. With
 * m the minimum entry of a subvector's table, a code is nearer than the k-th distance D only if
 *     sum (entry - m) < D - sum m.
 * The 8-bit entries are the terms on the left, scaled so that the right side is FILTER_RANGE, and
 * rounded down. The filter thus has no false negatives, and does not change the results. */

enum {
    FILTER_RANGE = 250,
    FILTER_MIN_CODES = 4 * FILTER_BLOCK_SIZE, /* fewer do not amortize quantizing the tables */
    FILTER_MAX_BLOCKS = 16                    /* blocks that are filtered with one value of D */
};

/* The scan of one cell for one query. */
typedef struct {
    const ntn_lopq *model;
    const ntn_lopq_search *search;
    posting_list list;
    int64_t row_count, code_size;
    int centers[2];
    const float *rotated[2], *tables[2];
    uint64_t *heap;
    int32_t *refined_distances; /* a new result holds ~posting_index until it is refined */
    int has_new_results;
} cell_scan;

INLINE uint32_t get_distance_bits(float distance) {
    return (uint32_t)read_i32(&distance) & INT32_MAX;
}

static void replace_heap_top(cell_scan *scan, uint64_t result, int64_t posting_index) {
    uint64_t *heap = scan->heap;
    const int64_t top_k = scan->search->top_k;
    int64_t node = 0;
    for (int64_t child; (child = 2 * node + 1) < top_k; node = child) {
        child += child + 1 < top_k && heap[child + 1] > heap[child];
        if (heap[child] <= result) break;
        heap[node] = heap[child];
        if (scan->refined_distances) scan->refined_distances[node] = scan->refined_distances[child];
    }
    heap[node] = result;
    if (scan->refined_distances) scan->refined_distances[node] = ~(int32_t)posting_index;
    scan->has_new_results = 1;
}

INLINE float sum_table_entries(const float *table, const uint8_t *code, const int subvector_count) {
    float even = 0, odd = 0;
    UNROLL for (int j = 0; j + 1 < subvector_count; j += 2) {
        even += table[j * NTN_CODEWORD_COUNT + code[j]];
        odd += table[(j + 1) * NTN_CODEWORD_COUNT + code[j + 1]];
    }
    return subvector_count % 2
               ? even + odd +
                     table[(subvector_count - 1) * NTN_CODEWORD_COUNT + code[subvector_count - 1]]
               : even + odd;
}

/* Computes the distance of one posting, and inserts it into the heap if it is in the top k. */
INLINE void score_posting(cell_scan *scan, int64_t posting_index, const int part_count,
                          const int subvector_count) {
    const uint8_t *code = scan->list.codes + posting_index * scan->code_size;
    float distance = sum_table_entries(scan->tables[0], code, subvector_count);
    if (part_count == 2)
        distance += sum_table_entries(scan->tables[1], code + subvector_count, subvector_count);
    const uint64_t key = (uint64_t)get_distance_bits(distance) << 32;
    if (key > scan->heap[0]) return;
    const int64_t row = get_posting_row(scan->list, posting_index);
    const uint8_t *row_mask = scan->search->row_mask;
    if (row < scan->row_count && (key | (uint64_t)row) < scan->heap[0] &&
        (!row_mask || row_mask[row]))
        replace_heap_top(scan, key | (uint64_t)row, posting_index);
}

/* Returns the table of byte j of a code. */
INLINE const float *get_subvector_table(const cell_scan *scan, int j) {
    const int subvector_count = scan->model->primary.subvector_count;
    return scan->tables[j / subvector_count] + j % subvector_count * NTN_CODEWORD_COUNT;
}

/* Writes the minimum entry of each table. Returns their sum. */
static float find_min_entries(const cell_scan *scan, int table_count, float *min_entries) {
    float sum = 0;
    for (int j = 0; j < table_count; j++) {
        const float *table = get_subvector_table(scan, j);
        vi bits = vi_load(table); /* the bits of non-negative floats sort as integers */
        UNROLL for (int c = LANES; c < NTN_CODEWORD_COUNT; c += LANES)
            bits = vi_min(bits, vi_load(table + c));
        sum += min_entries[j] = read_f32(&(int32_t){vi_reduce_min(bits)});
    }
    return sum;
}

static void quantize_tables(const cell_scan *scan, int table_count, const float *min_entries,
                            float scale) {
    for (int j = 0; j < table_count; j++) {
        const float *table = get_subvector_table(scan, j);
        UNROLL for (int c = 0; c < NTN_CODEWORD_COUNT; c += LANES) {
            vf scaled =
                vf_mul(vf_sub(vf_load(table + c), vf_splat(min_entries[j])), vf_splat(scale));
            scaled = vf_select(vf_lt(scaled, vf_splat(255)), scaled, vf_splat(255));
            vi_store_bytes(scan->search->quantized_tables + j * NTN_CODEWORD_COUNT + c,
                           vf_to_int(scaled));
        }
    }
}

/* Scans the full blocks of the list with the filter. Returns the number of codes processed. */
INLINE int64_t scan_filtered_blocks(cell_scan *scan, const int part_count,
                                    const int subvector_count) {
    const int table_count = part_count * subvector_count, chunk_count = (table_count + 7) / 8;
    /* The filter reads chunks of 8 bytes, which must not extend past the end of the list. */
    const int64_t end =
        (scan->list.size - (table_count % 8 ? 7 : 0)) / FILTER_BLOCK_SIZE * FILTER_BLOCK_SIZE;
    float min_entries[PQ_MAX_SUBVECTORS], scale = 0;
    const float min_distance = find_min_entries(scan, table_count, min_entries);
    for (int64_t start = 0, block_count; start < end; start += block_count * FILTER_BLOCK_SIZE) {
        uint64_t pass_masks[FILTER_MAX_BLOCKS] = {~(uint64_t)0};
        /* The factor covers the rounding error of the sums. D is NaN until the heap is full. */
        const float threshold =
            read_f32(&(uint32_t){(uint32_t)(scan->heap[0] >> 32)}) * 1.0001f - min_distance;
        if (threshold < 0) return scan->list.size;
        block_count = 1;
        if (threshold > 1e-35f && threshold < FLT_MAX) {
            if (threshold * scale < 0.6f * FILTER_RANGE)
                quantize_tables(scan, table_count, min_entries, scale = FILTER_RANGE / threshold);
            /* D decreases fastest at the start of a list, so fewer blocks share it there. */
            block_count =
                MIN(scan->has_new_results ? start / FILTER_BLOCK_SIZE / 2 + 1 : FILTER_MAX_BLOCKS,
                    FILTER_MAX_BLOCKS);
            block_count = MIN(block_count, (end - start) / FILTER_BLOCK_SIZE);
            filter_codes(scan->list.codes + start * scan->code_size, scan->code_size,
                         (int)block_count, scan->search->quantized_tables, chunk_count,
                         (int)(threshold * scale), pass_masks);
        }
        for (int b = 0; b < block_count; b++)
            for (uint64_t mask = pass_masks[b]; mask; mask &= mask - 1)
                score_posting(scan, start + b * FILTER_BLOCK_SIZE + COUNT_TRAILING_ZEROS(mask),
                              part_count, subvector_count);
    }
    return end;
}

INLINE void scan_codes(cell_scan *scan, const int part_count, const int subvector_count) {
    int64_t i = scan->list.size < FILTER_MIN_CODES
                    ? 0
                    : scan_filtered_blocks(scan, part_count, subvector_count);
    for (; i < scan->list.size; i++) score_posting(scan, i, part_count, subvector_count);
}

/* Computes the distance under both quantizers for the results that this scan added to the heap. */
static void refine_results(const cell_scan *scan) {
    const ntn_pq_codebooks *primary = &scan->model->primary, *refinement = &scan->model->refinement;
    const int part_count = scan->model->part_count, padded_dim = get_padded_dim(primary->dim);
    for (int k = 0; k < scan->search->top_k; k++) {
        if (scan->refined_distances[k] >= 0) continue;
        const uint8_t *code = scan->list.codes + ~scan->refined_distances[k] * scan->code_size;
        vf sums = vf_splat(0);
        for (int part = 0; part < part_count; part++) {
            const int center = scan->centers[part];
            float residual[NTN_MAX_DIM];
            for (int i = 0; i < padded_dim; i += LANES)
                vf_store(residual + i, vf_load(scan->rotated[part] + i));
            subtract_codewords(primary, primary->codebook_indices[center],
                               code + part * primary->subvector_count, residual);
            subtract_codewords(
                refinement, refinement->codebook_indices[center],
                code + part_count * primary->subvector_count + part * refinement->subvector_count,
                residual);
            for (int i = 0; i < padded_dim; i += LANES)
                sums = vf_mul_add(vf_load(residual + i), vf_load(residual + i), sums);
        }
        scan->refined_distances[k] = (int32_t)get_distance_bits(vf_reduce_add(sums));
    }
}

/* Returns the cache slot with the query's rotated residual and table for `center`. On a miss,
 * computes them in slot `*used_count` and increments that. */
static const float *get_table_slot(const ntn_lopq *model, const ntn_lopq_search *search, int center,
                                   const float *values, int *used_count) {
    const ntn_pq_codebooks *codebooks = &model->primary;
    const int64_t padded_dim = get_padded_dim(codebooks->dim);
    const int64_t slot_size = padded_dim + codebooks->subvector_count * NTN_CODEWORD_COUNT;
    const int cached_slot = search->center_slots[center];
    if (cached_slot < *used_count && search->slot_centers[cached_slot] == center)
        return search->tables + cached_slot * slot_size;
    float *slot = search->tables + *used_count * slot_size, residual[NTN_MAX_DIM];
    search->slot_centers[*used_count] = center, search->center_slots[center] = (*used_count)++;
    subtract_centroid(model, center, values, residual);
    rotate_residuals(model, center, residual, 1, 1, slot);
    compute_distance_table(codebooks, codebooks->codebook_indices[center], slot, slot + padded_dim);
    return slot;
}

/* A multi-index has short lists, so both the lists and their addresses are random accesses. */
INLINE void prefetch_cells(const ntn_inverted_lists *lists, const int32_t *cells,
                           int64_t remaining_count) {
    if (remaining_count > 8) {
        PREFETCH(lists->code_addresses + cells[8]);
        PREFETCH(lists->id_addresses + cells[8]);
        PREFETCH(lists->sizes + cells[8]);
    }
    if (remaining_count > 3) {
        const posting_list list = get_list(lists, cells[3]);
        prefetch_bytes(list.codes, MIN(list.size * lists->code_size, 512));
    }
}

static void scan_cells(const ntn_lopq *model, const ntn_inverted_lists *lists,
                       const ntn_lopq_search *search, const int32_t *query_indices,
                       const int32_t *cells, int64_t probe_count) {
    const int part_count = model->part_count, dim = model->primary.dim;
    const int subvector_count = model->primary.subvector_count;
    int used_count = 0;
    for (int64_t p = 0; p < probe_count; p++) {
        const int64_t query = query_indices[p];
        if (used_count + part_count > search->slot_count || (p && query != query_indices[p - 1]))
            used_count = 0;
        prefetch_cells(lists, cells + p, probe_count - p);
        if (p + 1 < probe_count && query_indices[p + 1] != query)
            prefetch_bytes(search->queries + (int64_t)query_indices[p + 1] * part_count * dim,
                           4 * part_count * dim);
        cell_scan scan = {
            .model = model, .search = search, .list = get_list(lists, cells[p]),
            .row_count = lists->row_count, .code_size = lists->code_size,
            .centers = {cells[p] % model->center_count,
                        model->center_count + cells[p] / model->center_count},
            .heap = search->results + query * search->top_k,
            .refined_distances = search->refined_distances
                                     ? search->refined_distances + query * search->top_k
                                     : NULL,
        };
        for (int part = 0; part < part_count; part++) {
            const float *values = search->queries + (query * part_count + part) * dim;
            scan.rotated[part] =
                get_table_slot(model, search, scan.centers[part], values, &used_count);
            scan.tables[part] = scan.rotated[part] + get_padded_dim(dim);
        }
        /* Constant arguments unroll the loops for the common code sizes. */
        if (part_count == 1 && subvector_count == 8) scan_codes(&scan, 1, 8);
        else if (part_count == 1 && subvector_count == 16) scan_codes(&scan, 1, 16);
        else if (part_count == 2 && subvector_count == 4) scan_codes(&scan, 2, 4);
        else if (part_count == 2 && subvector_count == 8) scan_codes(&scan, 2, 8);
        else scan_codes(&scan, part_count, subvector_count);
        if (scan.refined_distances && scan.has_new_results) refine_results(&scan);
    }
}
