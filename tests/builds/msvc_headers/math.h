/* The part of the C runtime that the core uses, for Clang in MSVC mode without a Windows SDK. */
#define INFINITY ((float)(1e300 * 1e300))
double ceil(double), exp(double), fabs(double), floor(double), sqrt(double);
float copysignf(float, float), expf(float), fabsf(float), powf(float, float), sqrtf(float);
