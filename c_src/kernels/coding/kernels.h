#include "costs.h"

#include "llc.h"

#include "greedy_path.h"
#include "pool.h"

#include "bounded_search.h"
#include "tile_costs.h"

#include "tile_codes.h"

#include "soft_assignment.h"

#define CODING_KERNELS                                                                            \
    {.find_greedy_path = find_greedy_path, .search_bounded = search_bounded,                      \
     .scan_soft = scan_soft, .walk_soft = walk_soft, .compute_llc_weights = compute_llc_weights,  \
     .pool_codes = pool_codes}
