/* Compiles every kernel with the including file's primitives, and defines the table ntn_<ISA>. */
#include "vector.h"

#include "../kernels/rows.h"

#include "../kernels/matching/kernels.h"
#include "../kernels/search/kernels.h"
#include "../kernels/sift/kernels.h"
#include "../kernels/verification/kernels.h"

#include "../kernels/coding/kernels.h"
#include "../kernels/lopq/kernels.h"

#define DEFINE_TABLE(isa)                                                                         \
    const ntn_kernels ntn_##isa = {                                                               \
        .name = #isa,                                                                             \
        .search = SEARCH_KERNELS,                                                                 \
        .sift = SIFT_KERNELS,                                                                     \
        .coding = CODING_KERNELS,                                                                 \
        .lopq = LOPQ_KERNELS,                                                                     \
        .verification = VERIFICATION_KERNELS,                                                     \
        .matching = MATCHING_KERNELS,                                                             \
    }
#define EXPAND_AND_DEFINE_TABLE(isa) DEFINE_TABLE(isa) /* expands ISA before pasting */
EXPAND_AND_DEFINE_TABLE(ISA);
