/* The part of vector.h for what every processor of an architecture has: SSE2 on x86-64, NEON on Arm64. */
typedef bz_ints bz_mask;

BZ_INLINE bz_floats bz_vload_part(const float *from, int count) {
    bz_floats v = {0};
    for (int i = 0; i < count; i++)
        v[i] = from[i];
    return v;
}
BZ_INLINE void bz_vstore_part(float *to, bz_floats v, int count) {
    for (int i = 0; i < count; i++)
        to[i] = v[i];
}

BZ_INLINE bz_mask bz_vless(bz_floats a, bz_floats b) { return a < b; }
BZ_INLINE bz_mask bz_vless_equal(bz_floats a, bz_floats b) { return a <= b; }
BZ_INLINE bz_mask bz_vequal(bz_floats a, bz_floats b) { return a == b; }
BZ_INLINE bz_mask bz_vless_int(bz_ints a, bz_ints b) { return a < b; }
BZ_INLINE bz_mask bz_vequal_int(bz_ints a, bz_ints b) { return a == b; }
BZ_INLINE bz_floats bz_vselect(bz_mask mask, bz_floats yes, bz_floats no) {
    return (bz_floats)((mask & (bz_ints)yes) | (~mask & (bz_ints)no));
}
BZ_INLINE bool bz_vany(bz_mask mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

BZ_INLINE bz_floats bz_vfma(bz_floats a, bz_floats b, bz_floats c) { return a * b + c; }
BZ_INLINE bz_floats bz_vmax(bz_floats a, bz_floats b) { return bz_vselect(a > b, a, b); }
BZ_INLINE bz_floats bz_vmin(bz_floats a, bz_floats b) { return bz_vselect(a < b, a, b); }
BZ_INLINE bz_floats bz_vsqrt(bz_floats v) {
    return (bz_floats){__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
}
/* From 2^23 on every float is whole, so adding that much rounds. */
BZ_INLINE bz_floats bz_vround(bz_floats v) {
    bz_floats size = bz_vabs(v);
    return bz_vselect(size < 0x1p23F, bz_vcopysign(size + 0x1p23F - 0x1p23F, v), v);
}
BZ_INLINE bz_floats bz_vfloor(bz_floats v) {
    bz_floats nearest = bz_vround(v);
    return bz_vselect(nearest > v, nearest - 1.0F, nearest);
}
BZ_INLINE bz_floats bz_vceil(bz_floats v) { return -bz_vfloor(-v); }

BZ_INLINE float bz_vsum(bz_floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }
BZ_INLINE float bz_vlargest(bz_floats v) {
    float even = v[0] > v[2] ? v[0] : v[2], odd = v[1] > v[3] ? v[1] : v[3];
    return even > odd ? even : odd;
}

BZ_INLINE bz_floats bz_vshuffle(bz_floats v, bz_ints from) {
    return (bz_floats){v[from[0]], v[from[1]], v[from[2]], v[from[3]]};
}

BZ_INLINE void bz_vtranspose(bz_floats *rows) {
    bz_floats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    BZ_UNROLL
    for (int i = 0; i < 4; i++)
        rows[i] = (bz_floats){a[i], b[i], c[i], d[i]};
}
