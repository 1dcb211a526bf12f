/* Reads inverted lists in place. */

typedef struct {
    const uint8_t *codes, *ids;
    int64_t size;
} posting_list;

INLINE posting_list get_list(const ntn_inverted_lists *lists, int32_t word) {
    return (posting_list){(const uint8_t *)(uintptr_t)lists->code_addresses[word],
                          (const uint8_t *)(uintptr_t)lists->id_addresses[word],
                          lists->sizes[word]};
}

INLINE int64_t get_posting_row(posting_list list, int64_t i) {
    return (uint32_t)read_i32(list.ids + 8 * i);
}

/* Returns the end of the run of postings that have the row of posting i. */
INLINE int64_t find_run_end(posting_list list, int64_t i) {
    const int64_t row = get_posting_row(list, i);
    while (++i < list.size && get_posting_row(list, i) == row) {}
    return i;
}

/* Prefetches postings ahead of a scan. The lists are scattered in memory, so the hardware
 * prefetcher cannot predict where the next one starts. */
typedef struct {
    const ntn_inverted_lists *lists;
    const ntn_query_entries *entries;
    int64_t next_entry;
    posting_list remaining;
} prefetch_cursor;

enum { PREFETCH_POSTINGS = 8 }; /* per call of prefetch_postings */

INLINE void prefetch_postings(prefetch_cursor *cursor, const int code_size) {
    while (cursor->remaining.size <= 0) {
        const ntn_query_entries *entries = cursor->entries;
        if (cursor->next_entry == entries->entry_count) return;
        const int32_t word = entries->words[MIN(cursor->next_entry + 8, entries->entry_count - 1)];
        PREFETCH(cursor->lists->code_addresses + word);
        PREFETCH(cursor->lists->id_addresses + word);
        PREFETCH(cursor->lists->sizes + word);
        cursor->remaining = get_list(cursor->lists, entries->words[cursor->next_entry++]);
    }
    prefetch_bytes(cursor->remaining.codes, PREFETCH_POSTINGS * code_size);
    PREFETCH(cursor->remaining.ids);
    cursor->remaining.codes += PREFETCH_POSTINGS * code_size;
    cursor->remaining.ids += PREFETCH_POSTINGS * 8;
    cursor->remaining.size -= PREFETCH_POSTINGS;
}

static void count_live_postings(const ntn_inverted_lists *lists, const uint8_t *live_mask,
                                int32_t once_per_row, int32_t word_count, int64_t *counts) {
    for (int32_t word = 0; word < word_count; word++) {
        const posting_list list = get_list(lists, word);
        for (int64_t i = 0; i < list.size; i = once_per_row ? find_run_end(list, i) : i + 1)
            if (get_posting_row(list, i) < lists->row_count)
                counts[word] += live_mask[get_posting_row(list, i)] != 0;
    }
}

static void copy_lists(const ntn_inverted_lists *lists, int32_t start_word, const int32_t *new_rows,
                       const ntn_list_buffer *output) {
    const int64_t code_size = lists->code_size, row_count = lists->row_count;
    for (int32_t i = 0; i < output->list_count; i++) {
        const posting_list list = get_list(lists, start_word + i);
        uint8_t *codes = output->bytes + output->code_offsets[i];
        uint8_t *ids = output->bytes + output->id_offsets[i];
        const int64_t capacity = output->capacities[i];
        int64_t copied_count = 0;
        /* Each iteration copies one run of postings that are not dropped. */
        for (int64_t start = 0, end; start < list.size; start = end + 1) {
            const int64_t output_start = copied_count;
            for (end = start; end < list.size && copied_count < capacity; end++, copied_count++) {
                const int64_t row = get_posting_row(list, end);
                if (row >= row_count || new_rows[row] < 0) break;
                const uint64_t id = read_u64(list.ids + 8 * end) - (uint64_t)(row - new_rows[row]);
                memcpy(ids + 8 * copied_count, &id, 8);
            }
            memcpy(codes + output_start * code_size, list.codes + start * code_size,
                   (size_t)((end - start) * code_size));
        }
        output->code_offsets[i] += copied_count * code_size;
        output->id_offsets[i] += copied_count * 8;
        output->capacities[i] -= copied_count;
    }
}
