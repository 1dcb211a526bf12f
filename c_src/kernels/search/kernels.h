#include "dot_products.h"

#include "top_k.h"

#include "accumulate.h"
#include "group_scan.h"
#include "quantize.h"

#include "exact.h"
#include "probe.h"
#include "project.h"
#include "walk.h"

#define SEARCH_KERNELS                                                                            \
    {.quantize_rows = quantize_rows, .compute_half_norms = compute_half_norms,                    \
     .search_exact = search_exact, .probe_cells = probe_cells, .walk_graph = walk_graph,          \
     .project_rows = project_rows, .accumulate_rows = accumulate_rows}
