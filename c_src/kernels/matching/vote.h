/* The sums of a match kernel:  K(X, Y) = sum over words c of w_c sum over pairs sigma(x . y).
 * Aggregated kernels have one pair per word. A row's votes are summed in the order of the query's
 * entries, so its score does not depend on the other rows in the lists. */

INLINE int compute_hamming_distance(const uint8_t *a, const uint8_t *b, const int code_size) {
    int distance = 0, j = 0;
    for (; j + 8 <= code_size; j += 8) distance += POPCOUNT(read_u64(a + j) ^ read_u64(b + j));
    if (j < code_size) distance += POPCOUNT((uint32_t)(read_i32(a + j) ^ read_i32(b + j)));
    return distance;
}

/* sigma(u) = sign(u) |u|^alpha if u >= tau, else 0. */
INLINE float apply_selectivity(const ntn_similarity *similarity, float u) {
    const float alpha = similarity->alpha, abs_u = fabsf(u);
    const float power = alpha == 3   ? abs_u * abs_u * abs_u
                        : alpha == 1 ? abs_u
                                     : powf(abs_u, alpha);
    return (float)(u >= similarity->tau) * copysignf(power, u);
}

/* For PQ, returns `table` filled with the query's dot products with all codewords,
 * (code_size, 256). For other types, returns `code`. */
INLINE const void *prepare_query(const ntn_similarity *similarity, int code_size, const void *code,
                                 float *table) {
    if (similarity->type != NTN_CODE_PQ) return code;
    const int subvector_dim = similarity->dim / code_size;
    for (int m = 0; m < code_size; m++)
        for (int c = 0; c < 256; c += LANES) {
            vf sum = vf_splat(0);
            for (int j = m * subvector_dim; j < (m + 1) * subvector_dim; j++)
                sum = vf_mul_add(vf_splat(((const float *)code)[j]),
                                 vf_load(similarity->codewords + j * 256 + c), sum);
            vf_store(table + m * 256 + c, sum);
        }
    return table;
}

/* `query` is the result of prepare_query, and `code` a stored code. */
INLINE float compute_vote(const ntn_similarity *similarity, const ntn_code_type type,
                          const int code_size, const void *query, const uint8_t *code) {
    const float *values = query;
    float u = 0;
    if (type == NTN_CODE_BINARY)
        return similarity->table[compute_hamming_distance(query, code, code_size)];
    if (type == NTN_CODE_FLOAT32) {
        vf sum = vf_splat(0);
        int j = 0;
        for (; j + LANES <= code_size / 4; j += LANES)
            sum = vf_mul_add(vf_load(values + j), vf_load(code + 4 * j), sum);
        if (j) u = vf_reduce_add(sum);
        for (; j < code_size / 4; j++) u += values[j] * read_f32(code + 4 * j);
    }
    if (type == NTN_CODE_PQ)
        for (int m = 0; m < code_size; m++) u += values[m * 256 + code[m]];
    if (type == NTN_CODE_FLOAT16) {
        vf sum = vf_splat(0);
        for (int j = 0; j < code_size / 2; j += LANES)
            sum = vf_mul_add(vf_load(values + j), vf_load_f16(code + 2 * j), sum);
        u = vf_reduce_add(sum);
    }
    return apply_selectivity(similarity, u);
}

/* Sums the votes of one query entry for postings [start, end), which have the same row. */
INLINE float sum_run_votes(const ntn_similarity *similarity, int code_size, const void *query,
                           posting_list list, int64_t start, int64_t end) {
    float sum = 0;
    int match_count = 0;
    for (int64_t i = start; i < end; i++) {
        const float vote = compute_vote(similarity, similarity->type, code_size, query,
                                        list.codes + i * code_size);
        sum += vote, match_count += vote != 0;
    }
    return similarity->burstiness && match_count > 1 ? sum / sqrtf((float)match_count) : sum;
}

/* Inlined with constant `type` and `code_size`, for which the compiler specializes the loop. */
INLINE void accumulate_votes_specialized(const ntn_inverted_lists *lists,
                                         const ntn_similarity similarity, const ntn_code_type type,
                                         const int code_size, const ntn_query_entries *entries,
                                         float *all_scores, float *scratch) {
    enum { PREFETCH_DISTANCE = 8192 }; /* bytes */
    const int64_t row_count = lists->row_count;
    const int64_t query_code_size = type == NTN_CODE_BINARY ? code_size : 4 * similarity.dim;
    prefetch_cursor cursor = {lists, entries, 0, {0}};
    for (int offset = 0; offset < PREFETCH_DISTANCE; offset += PREFETCH_POSTINGS * (code_size + 8))
        prefetch_postings(&cursor, code_size);
    for (int64_t e = 0; e < entries->entry_count; e++) {
        const posting_list list = get_list(lists, entries->words[e]);
        if (!list.size) continue;
        const float weight = entries->weights[e];
        float *restrict scores = all_scores + entries->query_indices[e] * row_count;
        const void *query = prepare_query(
            &similarity, code_size, (const char *)entries->codes + e * query_code_size, scratch);
        uint8_t query_copy[16]; /* unaliased, so the compiler can keep it in registers */
        if (type == NTN_CODE_BINARY && code_size <= 16)
            query = memcpy(query_copy, query, (size_t)code_size);
#define ADD_VOTE(i)                                                                                \
    if (get_posting_row(list, i) < row_count)                                                      \
        scores[get_posting_row(list, i)] +=                                                        \
            weight * compute_vote(&similarity, type, code_size, query, list.codes + (i) * code_size)
        int64_t start = 0;
        for (; start + PREFETCH_POSTINGS <= list.size; start += PREFETCH_POSTINGS) {
            prefetch_postings(&cursor, code_size);
            UNROLL for (int i = 0; i < PREFETCH_POSTINGS; i++) ADD_VOTE(start + i);
        }
        if (start < list.size) prefetch_postings(&cursor, code_size);
        for (; start < list.size; start++) ADD_VOTE(start);
#undef ADD_VOTE
    }
}

/* Burstiness normalization needs the number of votes for each row, so this iterates over runs. */
static void accumulate_burst_votes(const ntn_inverted_lists *lists,
                                   const ntn_similarity *similarity,
                                   const ntn_query_entries *entries, float *all_scores,
                                   float *scratch) {
    const int code_size = lists->code_size;
    const int64_t query_code_size =
        similarity->type == NTN_CODE_BINARY ? code_size : 4 * similarity->dim;
    for (int64_t e = 0; e < entries->entry_count; e++) {
        const posting_list list = get_list(lists, entries->words[e]);
        if (!list.size) continue;
        float *scores = all_scores + entries->query_indices[e] * lists->row_count;
        const void *query = prepare_query(
            similarity, code_size, (const char *)entries->codes + e * query_code_size, scratch);
        for (int64_t i = 0, end; i < list.size; i = end) {
            end = find_run_end(list, i);
            if (get_posting_row(list, i) < lists->row_count)
                scores[get_posting_row(list, i)] +=
                    entries->weights[e] * sum_run_votes(similarity, code_size, query, list, i, end);
        }
    }
}

static void accumulate_votes(const ntn_inverted_lists *lists, const ntn_similarity *similarity,
                             const ntn_query_entries *entries, float *scores, float *scratch) {
    const int code_size = lists->code_size;
#define SPECIALIZE(type, size) \
    accumulate_votes_specialized(lists, *similarity, type, size, entries, scores, scratch)
    if (similarity->burstiness) accumulate_burst_votes(lists, similarity, entries, scores, scratch);
    else if (similarity->type == NTN_CODE_FLOAT16) SPECIALIZE(NTN_CODE_FLOAT16, code_size);
    else if (similarity->type == NTN_CODE_PQ) SPECIALIZE(NTN_CODE_PQ, code_size);
    else if (similarity->type == NTN_CODE_FLOAT32 && code_size == 4)
        SPECIALIZE(NTN_CODE_FLOAT32, 4);
    else if (similarity->type == NTN_CODE_FLOAT32) SPECIALIZE(NTN_CODE_FLOAT32, code_size);
    else if (code_size == 8) SPECIALIZE(NTN_CODE_BINARY, 8);
    else if (code_size == 16) SPECIALIZE(NTN_CODE_BINARY, 16);
    else SPECIALIZE(NTN_CODE_BINARY, code_size);
#undef SPECIALIZE
}

/* Converts a stored code to the format of a query code. */
INLINE const void *decode_stored_code(const ntn_similarity *similarity, int code_size,
                                      const uint8_t *code, float *buffer) {
    if (similarity->type == NTN_CODE_BINARY) return code;
    if (similarity->type == NTN_CODE_FLOAT32) memcpy(buffer, code, (size_t)code_size);
    if (similarity->type == NTN_CODE_FLOAT16)
        for (int j = 0; j < code_size / 2; j += LANES)
            vf_store(buffer + j, vf_load_f16(code + 2 * j));
    if (similarity->type == NTN_CODE_PQ)
        for (int j = 0; j < similarity->dim; j++)
            buffer[j] = similarity->codewords[j * 256 + code[j / (similarity->dim / code_size)]];
    return buffer;
}

static void accumulate_self_similarity(const ntn_inverted_lists *lists,
                                       const ntn_similarity *similarity, const float *weights,
                                       int32_t word_count, float *norms, float *scratch) {
    const int code_size = lists->code_size;
    float buffer[NTN_MAX_DIM];
    for (int32_t word = 0; word < word_count; word++) {
        const posting_list list = get_list(lists, word);
        for (int64_t start = 0, end; start < list.size; start = end) {
            const int64_t row = get_posting_row(list, start);
            end = find_run_end(list, start);
            for (int64_t i = start; i < end && row < lists->row_count; i++) {
                const void *query =
                    decode_stored_code(similarity, code_size, list.codes + i * code_size, buffer);
                query = prepare_query(similarity, code_size, query, scratch);
                norms[row] +=
                    weights[word] * sum_run_votes(similarity, code_size, query, list, start, end);
            }
        }
    }
}
