/* The inner loop of every search: 8-bit dot products of rows with blocks of 16 vectors.
 * Each quad of a row is broadcast to all lanes, so no horizontal sum is needed. */

enum {
    SCAN_ROWS = 8,                                /* rows in one step of a group scan */
    DOT_ROWS = MIN(ACCUMULATOR_COUNT, SCAN_ROWS), /* register blocking: rows, */
    DOT_BLOCKS = ACCUMULATOR_COUNT / DOT_ROWS,    /* and blocks */
    VECTOR_BYTES = 4 * LANES                      /* one quad per lane */
};

/* A quad holds four bytes, accumulated in 32 bits or (narrow) 16 bits, or two int16_t values. */
typedef enum { QUAD_UINT8, QUAD_UINT8_NARROW, QUAD_INT16 } quad_type;

/* products[b][r] = (lanes of block b) . rows[r], for `block_count` consecutive blocks. */
INLINE void compute_dot_products(const uint8_t *blocks, const int block_count,
                                 const uint8_t *const *rows, int64_t quad_count,
                                 const quad_type type, vi products[][DOT_ROWS]) {
    UNROLL for (int b = 0; b < block_count; b++)
        UNROLL for (int r = 0; r < DOT_ROWS; r++) products[b][r] = vi_splat(0);
    UNROLL_4 for (int64_t q = 0; q < quad_count; q++, blocks += VECTOR_BYTES) {
        vi lanes[DOT_BLOCKS];
        UNROLL for (int b = 0; b < block_count; b++)
            lanes[b] = vi_load(blocks + b * quad_count * VECTOR_BYTES);
        UNROLL for (int r = 0; r < DOT_ROWS; r++) {
            vi quad = vi_splat(read_i32(rows[r] + 4 * q));
            UNROLL for (int b = 0; b < block_count; b++)
                products[b][r] = type == QUAD_UINT8   ? vi_dot4(products[b][r], lanes[b], quad)
                                 : type == QUAD_INT16 ? vi_dot2(products[b][r], lanes[b], quad)
                                                 : vi_dot4_narrow(products[b][r], lanes[b], quad);
        }
    }
    UNROLL for (int b = 0; b < block_count && type == QUAD_UINT8_NARROW; b++)
        UNROLL for (int r = 0; r < DOT_ROWS; r++) products[b][r] = vi_widen(products[b][r]);
}

INLINE void compute_byte_products(const uint8_t *blocks, const int block_count,
                                  const uint8_t *const *rows, int64_t quad_count, int is_narrow,
                                  vi products[][DOT_ROWS]) {
    if (HAS_NARROW_SUMS && is_narrow)
        compute_dot_products(blocks, block_count, rows, quad_count, QUAD_UINT8_NARROW, products);
    else compute_dot_products(blocks, block_count, rows, quad_count, QUAD_UINT8, products);
}
