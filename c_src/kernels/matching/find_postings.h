/* Finds the postings of selected rows. Every list is sorted by row. */

/* Interpolates the index of `row`, assuming that the list's rows are uniformly distributed. */
INLINE int64_t estimate_row_index(const ntn_inverted_lists *lists, posting_list list, int64_t row) {
    return MIN((int64_t)((double)row / (double)lists->row_count * (double)list.size),
               list.size - 1);
}

INLINE void prefetch_row_ids(const ntn_inverted_lists *lists, posting_list list, int64_t row) {
    if (!list.size) return;
    const int64_t index = estimate_row_index(lists, list, row);
    prefetch_bytes(list.ids + 8 * MAX(index - 12, 0), 8 * 32);
}

/* Returns the index of the first posting whose row is at least `row`. An exponential search from
 * the estimated index has fewer cache misses than a binary search of the entire list. */
INLINE int64_t find_lower_bound(const ntn_inverted_lists *lists, posting_list list, int64_t row) {
    if (!list.size) return 0;
    int64_t low = estimate_row_index(lists, list, row), high = low;
    for (int64_t step = 8; low > 0 && get_posting_row(list, low - 1) >= row; step *= 2)
        high = low, low = MAX(low - step, 0);
    for (int64_t step = 8; high < list.size && get_posting_row(list, high) < row; step *= 2)
        low = high, high = MIN(high + step, list.size);
    for (int64_t length = high - low; length > 0;) { /* branchless binary search */
        const int64_t half = length / 2, is_below = get_posting_row(list, low + half) < row;
        low += is_below * (half + 1);
        length = is_below ? length - half - 1 : half;
    }
    return low;
}

/* Returns one search per selected row, or 0 if a linear scan of the ids is faster. */
INLINE int choose_search_count(posting_list list, int32_t selected_count) {
    return list.size > 48 * (int64_t)selected_count ? selected_count : 0;
}

static int64_t find_matches(const ntn_inverted_lists *lists, const ntn_similarity *similarity,
                            const ntn_query_entries *entries, const int32_t *selected_rows,
                            int32_t selected_count, const uint8_t *row_mask, int64_t capacity,
                            int32_t *entry_indices, int64_t *ids, float *votes, float *scratch) {
    enum { CHUNK_SIZE = 256, LOOKAHEAD = 3 };
    const int code_size = lists->code_size;
    const int64_t query_code_size =
        similarity->type == NTN_CODE_BINARY ? code_size : 4 * similarity->dim;
    int64_t match_count = 0;
    for (int64_t e = 0; e < entries->entry_count; e++) {
        if (e + LOOKAHEAD < entries->entry_count) {
            const posting_list next_list = get_list(lists, entries->words[e + LOOKAHEAD]);
            const int search_count = choose_search_count(next_list, selected_count);
            for (int r = 0; r < search_count; r++)
                prefetch_row_ids(lists, next_list, selected_rows[r]);
            if (!search_count) prefetch_bytes(next_list.ids, MIN(next_list.size * 8, 1024));
        }
        const posting_list list = get_list(lists, entries->words[e]);
        if (!list.size) continue;
        const void *query = prepare_query(
            similarity, code_size, (const char *)entries->codes + e * query_code_size, scratch);
        const int search_count = choose_search_count(list, selected_count);
        for (int64_t r = 0, i = 0, end = list.size; r < MAX(search_count, 1); r++) {
            if (search_count) {
                i = end = find_lower_bound(lists, list, selected_rows[r]);
                while (end < list.size && get_posting_row(list, end) == selected_rows[r]) end++;
            }
            while (i < end) {
                int64_t postings[CHUNK_SIZE], posting_count = 0;
                for (const int64_t chunk_end = MIN(i + CHUNK_SIZE, end); i < chunk_end; i++) {
                    postings[posting_count] = i;
                    posting_count += row_mask[MIN(get_posting_row(list, i), lists->row_count)];
                }
                for (int64_t p = 0; p < posting_count; p++)
                    PREFETCH(list.codes + postings[p] * code_size);
                for (int64_t p = 0; p < posting_count; p++) {
                    const uint8_t *code = list.codes + postings[p] * code_size;
                    const float vote =
                        compute_vote(similarity, similarity->type, code_size, query, code);
                    if (match_count < capacity) {
                        entry_indices[match_count] = (int32_t)e, votes[match_count] = vote;
                        ids[match_count] = (int64_t)read_u64(list.ids + 8 * postings[p]);
                    }
                    match_count += vote > 0;
                }
            }
        }
    }
    return match_count;
}

static int64_t read_rows(const ntn_inverted_lists *lists, int32_t word_count, int32_t start_row,
                         int32_t end_row, int64_t capacity, int32_t *words, uint8_t *codes,
                         int64_t *ids) {
    enum { LOOKAHEAD = 8 };
    const int code_size = lists->code_size;
    int64_t posting_count = 0;
    for (int32_t word = 0; word < word_count; word++) {
        if (word + LOOKAHEAD < word_count)
            prefetch_row_ids(lists, get_list(lists, word + LOOKAHEAD), start_row);
        const posting_list list = get_list(lists, word);
        int64_t i = find_lower_bound(lists, list, start_row);
        for (; i < list.size && get_posting_row(list, i) < end_row; i++, posting_count++) {
            if (posting_count >= capacity) continue;
            words[posting_count] = word, ids[posting_count] = (int64_t)read_u64(list.ids + 8 * i);
            memcpy(codes + posting_count * code_size, list.codes + i * code_size,
                   (size_t)code_size);
        }
    }
    return posting_count;
}
