#include "../../isa/lookup.h"

#include "tables.h"

#include "encode.h"
#include "scan.h"

#define LOPQ_KERNELS                                                                              \
    {.accumulate_assignments = accumulate_assignments,                                            \
     .subtract_nearest_codewords = subtract_nearest_codewords, .encode_part = encode_part,        \
     .scan_cells = scan_cells}
