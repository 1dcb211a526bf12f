/* The part of the C runtime that the core uses, for Clang in MSVC mode without a Windows SDK. */
#include <stddef.h>
void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);
