#include "inliers.h"

#include "fit.h"

#include "verify.h"

#define VERIFICATION_KERNELS {.verify_matches = verify_matches}
