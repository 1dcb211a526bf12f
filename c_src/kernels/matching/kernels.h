#include "encode.h"
#include "inverted_lists.h"

#include "vote.h"

#include "find_postings.h"

#define MATCHING_KERNELS                                                                          \
    {.group_by_key = group_by_key, .sum_residuals = sum_residuals,                                \
     .binarize_vectors = binarize_vectors, .accumulate_votes = accumulate_votes,                  \
     .accumulate_self_similarity = accumulate_self_similarity, .find_matches = find_matches,      \
     .read_rows = read_rows, .count_live_postings = count_live_postings, .copy_lists = copy_lists}
