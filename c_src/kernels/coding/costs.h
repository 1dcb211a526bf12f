/* Costs, which are non-negative, and the soft codes exp(-cost) / sum that they define. */

#define MAX_COST 1e37f            /* costs saturate here, so that they stay finite */
#define ROUNDING_BIAS 12582912.0f /* 1.5 * 2^23: x + this has round(x) in its low mantissa bits */
#define MAX_COST_EXCESS 20.0f     /* above the minimum cost; exp(-20) = 2e-9 is flushed to 0 */

INLINE uint64_t pack_cost(float cost, int32_t word) { return pack_result(read_i32(&cost), word); }

INLINE float unpack_cost(uint64_t result) {
    return read_f32(&(uint32_t){(uint32_t)(result >> 32)});
}

INLINE void clear_results(uint64_t *results, int top_k) {
    for (int k = 0; k < top_k; k++) results[k] = NO_RESULT;
}

INLINE void insert_cost(uint64_t *results, int top_k, float cost, int32_t word) {
    const uint64_t result = pack_cost(cost, word);
    if (result < results[top_k - 1]) insert_result(results, top_k, result);
}

/* exp(min_cost - cost) = 2^n exp(r), with integer n and |r| <= ln(2) / 2 for a Taylor series. */
INLINE vf compute_likelihood_ratio(vf cost, vf min_cost) {
    const vf bias = vf_splat(ROUNDING_BIAS);
    const vf excess = vf_min(vf_sub(cost, min_cost), vf_splat(MAX_COST_EXCESS));
    const vf n = vf_fma(excess, vf_splat(-1.44269504f), bias);
    const vf r = vf_sub(vf_mul(vf_sub(n, bias), vf_splat(-0.69314718f)), excess);
    static const float coefficients[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    vf series = vf_splat(1.0f / 720);
    UNROLL for (int i = 0; i < 6; i++) series = vf_fma(series, r, vf_splat(coefficients[i]));
    const vf ratio = vi_as_float(vi_add(vf_as_int(series), vi_shl(vf_as_int(n), 23)));
    return vf_select(vf_lt(excess, vf_splat(MAX_COST_EXCESS)), ratio, vf_splat(0));
}
