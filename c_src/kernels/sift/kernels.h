#include "resample.h"

#include "pool.h"

#include "describe.h"

#define SIFT_KERNELS                                                                              \
    {.resample_plane = resample_plane, .pool_gradients = pool_gradients,                          \
     .compute_descriptors = compute_descriptors}
