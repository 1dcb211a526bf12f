/* Vectors of 16 lanes, made of REG_COUNT registers of the including instruction set.
 *
 * The width is the same on every instruction set, as is the rounding of every operation except
 * vf_fma, so a kernel that avoids vf_fma is bit-identical on every CPU.
 * ACCUMULATOR_COUNT is the number of vectors that a loop can keep in registers, operands aside. */

enum { LANES = NTN_LANES, REG_LANES = LANES / REG_COUNT };
typedef struct { reg_i reg[REG_COUNT]; } vi; /* int32_t; sums and shifts wrap around */
typedef struct { reg_f reg[REG_COUNT]; } vf; /* float */
typedef struct { reg_m reg[REG_COUNT]; } vm; /* a comparison mask */

static const int32_t LANE_INDICES[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

#define FOR_EACH_REG UNROLL for (int k = 0; k < REG_COUNT; k++)
#define LANEWISE(type, value) { type r; FOR_EACH_REG r.reg[k] = value; return r; }
#define UNARY_OP(out, in, op) INLINE out v##op(in a) LANEWISE(out, op(a.reg[k]))
#define BINARY_OP(out, in, op) INLINE out v##op(in a, in b) LANEWISE(out, op(a.reg[k], b.reg[k]))

BINARY_OP(vi, vi, i_add) BINARY_OP(vi, vi, i_sub) BINARY_OP(vi, vi, i_min)
BINARY_OP(vf, vf, f_add) BINARY_OP(vf, vf, f_sub) BINARY_OP(vf, vf, f_mul) BINARY_OP(vf, vf, f_div)
BINARY_OP(vf, vf, f_min) BINARY_OP(vf, vf, f_max) UNARY_OP(vf, vf, f_sqrt)
BINARY_OP(vm, vi, i_lt) BINARY_OP(vm, vi, i_eq) BINARY_OP(vm, vf, f_lt)
BINARY_OP(vm, vm, m_and) BINARY_OP(vm, vm, m_or)
UNARY_OP(vf, vi, i_to_float) UNARY_OP(vi, vf, f_to_int) /* converts, truncating */
UNARY_OP(vf, vi, i_as_float) UNARY_OP(vi, vf, f_as_int) /* reinterprets the bits */

INLINE vi vi_splat(int32_t x) LANEWISE(vi, i_splat(x))
INLINE vf vf_splat(float x) LANEWISE(vf, f_splat(x))
INLINE vi vi_shl(vi a, int bits) LANEWISE(vi, i_shl(a.reg[k], bits))
INLINE vf vf_abs(vf a) { return vf_max(a, vf_sub(vf_splat(0), a)); }
/* a b + c, fused if the CPU supports it. */
INLINE vf vf_fma(vf a, vf b, vf c) LANEWISE(vf, f_fma(a.reg[k], b.reg[k], c.reg[k]))
/* a b + c, rounded twice. */
INLINE vf vf_mul_add(vf a, vf b, vf c) { return vf_add(vf_mul(a, b), c); }
/* sum + the dot product of each lane's four bytes, all of them 0..127. */
INLINE vi vi_dot4(vi sum, vi a, vi b) LANEWISE(vi, i_dot4(sum.reg[k], a.reg[k], b.reg[k]))
#ifdef i_dot4_narrow
enum { HAS_NARROW_SUMS = 1 };
#else
enum { HAS_NARROW_SUMS = 0 };
#define i_dot4_narrow i_dot4
#define i_widen(a) (a)
#endif
/* The same, if the products of the quads' first two bytes, and of their last two, each sum to less
 * than 2^16. vi_widen then gives the total. */
INLINE vi vi_dot4_narrow(vi sum, vi a, vi b)
    LANEWISE(vi, i_dot4_narrow(sum.reg[k], a.reg[k], b.reg[k]))
UNARY_OP(vi, vi, i_widen)
/* sum + the dot product of each lane's two int16_t values. */
INLINE vi vi_dot2(vi sum, vi a, vi b) LANEWISE(vi, i_dot2(sum.reg[k], a.reg[k], b.reg[k]))

/* m ? a : b */
INLINE vi vi_select(vm m, vi a, vi b) LANEWISE(vi, i_select(m.reg[k], a.reg[k], b.reg[k]))
INLINE vf vf_select(vm m, vf a, vf b) {
    return vi_as_float(vi_select(m, vf_as_int(a), vf_as_int(b)));
}

/* Loads and stores may be unaligned. */
INLINE vi vi_load(const void *p) LANEWISE(vi, i_load((const char *)p + 4 * REG_LANES * k))
INLINE vi vi_load_bytes(const uint8_t *p) LANEWISE(vi, i_load_bytes(p + REG_LANES * k))
INLINE vf vf_load_f16(const uint8_t *p) LANEWISE(vf, f_load_f16(p + 2 * REG_LANES * k))
INLINE vf vf_load(const void *p) { return vi_as_float(vi_load(p)); }
INLINE void vi_store(void *p, vi a) {
    FOR_EACH_REG i_store((char *)p + 4 * REG_LANES * k, a.reg[k]);
}
INLINE void vi_store_bytes(uint8_t *p, vi a) {
    FOR_EACH_REG i_store_bytes(p + REG_LANES * k, a.reg[k]);
}
INLINE void vf_store(void *p, vf a) { vi_store(p, vf_as_int(a)); }

/* Bit i is lane i. */
INLINE uint32_t vm_to_bits(vm m) {
    uint32_t bits = 0;
    FOR_EACH_REG bits |= (uint32_t)m_to_bits(m.reg[k]) << REG_LANES * k;
    return bits;
}

INLINE int32_t vi_reduce_min(vi a) {
    reg_i minimum = a.reg[0];
    FOR_EACH_REG minimum = i_min(minimum, a.reg[k]);
    return i_reduce_min(minimum);
}

INLINE int32_t vi_reduce_add(vi a) {
    reg_i sum = i_splat(0);
    FOR_EACH_REG sum = i_add(sum, a.reg[k]);
    return i_reduce_add(sum);
}

/* Pairwise summation in a fixed order: adds the upper half to the lower until one lane remains. */
INLINE float vf_reduce_add(vf a) {
    UNROLL for (int half = REG_COUNT / 2; half > 0; half /= 2)
        UNROLL for (int k = 0; k < half; k++) a.reg[k] = f_add(a.reg[k], a.reg[k + half]);
    return f_reduce_add(a.reg[0]);
}

/* Interleaves `vector_count` vectors (a power of two up to 16) in place: lane 0 of each, then lane
 * 1 of each, and so on. For 16 vectors this is a transpose. Each stage is a perfect shuffle. */
INLINE void vi_interleave(vi *vectors, const int vector_count) {
    const int half = vector_count * REG_COUNT / 2;
    UNROLL for (int stage = 1; stage < vector_count; stage *= 2) {
        reg_i shuffled[LANES * REG_COUNT];
        UNROLL for (int i = 0; i < half; i++)
            i_zip(vectors[i / REG_COUNT].reg[i % REG_COUNT],
                  vectors[(i + half) / REG_COUNT].reg[(i + half) % REG_COUNT], &shuffled[2 * i],
                  &shuffled[2 * i + 1]);
        UNROLL for (int i = 0; i < vector_count; i++)
            FOR_EACH_REG vectors[i].reg[k] = shuffled[i * REG_COUNT + k];
    }
}
