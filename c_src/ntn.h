/* The C interface. With its includes expanded, this is also the input of cffi's cdef.
 *
 * No function allocates memory, keeps state or validates its arguments: ntnindex/_native validates
 * them and provides all scratch buffers. */
#ifndef NTN_H
#define NTN_H

#include <stdint.h>

#include "interface/rows.h"
#include "interface/search.h"

#include "interface/coding.h"
#include "interface/matching.h"

#include "interface/lopq.h"
#include "interface/sift.h"
#include "interface/verification.h"

/* The function table of all kernels, compiled for one instruction set. */
typedef struct {
    const char *name;
    ntn_search_kernels search;
    ntn_sift_kernels sift;
    ntn_coding_kernels coding;
    ntn_matching_kernels matching;
    ntn_lopq_kernels lopq;
    ntn_verification_kernels verification;
} ntn_kernels;

/* Returns the table at `index` among those that this CPU supports, fastest first, or NULL if
 * `index` is out of range. */
const ntn_kernels *ntn_get_supported_kernels(int32_t index);

#endif
