/* A row-major matrix of descriptors, in the caller's element type. */

enum { NTN_LANES = 16, NTN_MAX_DIM = 2048 };

typedef struct {
    const void *data; /* (row_count, dim), float or uint8_t */
    int64_t row_count;
    int32_t dim;
    int32_t is_float;
} ntn_rows;
