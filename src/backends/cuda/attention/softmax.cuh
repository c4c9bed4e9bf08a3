/* What the attention kernels share: their arguments, and the softmax that runs along with the keys.
 * The file that includes this one first names `bz_element`, the unsigned type of an element's bits.
 *
 * A kernel's blocks are numbered by queries, head and batch. Its recipe `C` has the functions `decode` and `encode`, and:
 *   HEADS, HEADS_PER_GROUP, WIDTH   WIDTH is a head's size, a multiple of 16 bytes
 *   WARPS, BLOCKS
 *   KEYS, STAGES                    shared memory holds STAGES tiles of KEYS keys and values
 *   BIAS_PACKET                     2 if the bias of two neighbouring keys can be read at once, else 1
 *   IS_BFLOAT, HAS_BIAS, IS_CAUSAL, IS_GUARDED, ZEROES_NAN
 *   HAS_ENDS                        with IS_CAUSAL: `bias` has the int64 ends of the queries' keys, and no bias
 * Its function `hides` tells whether a bias takes the place of its score: see ir/graph.h. */

/* Strides are in elements, for the axes batch, position and head; those of the bias for batch, head, query and key. */
struct bz_flash_arguments {
    const bz_element *q, *k, *v, *bias;
    bz_element *result;
    int batch, queries, keys;
    bz_i64 q_strides[3], k_strides[3], v_strides[3], bias_strides[4];
    float scale;
};

#if BZ_CUDA_ARCH
BZ_FUNCTION float bz_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#endif

/* One past the last key that a query sees. */
template <class C> BZ_FUNCTION int bz_key_end(const bz_flash_arguments &p, int query) {
    if constexpr (C::HAS_ENDS != 0) {
        bz_i64 end = ((const bz_i64 *)p.bias)[blockIdx.z * p.bias_strides[0] + min(query, p.queries - 1) * p.bias_strides[2]];
        return end < 0 ? 0 : end < p.keys ? (int)end : p.keys;
    }
    return C::IS_CAUSAL ? min(p.keys, query + 1 + p.keys - p.queries) : p.keys;
}

template <class C> BZ_FUNCTION float bz_biased(float product, float scale, float bias) {
    return C::hides(bias) ? bias : fmaf(product, scale, bias);
}

/* Turns a query's scores for KEYS keys into weights, and returns the factor for what it has summed so far.
 * As the tensor cores leave them, four threads share the scores, and each has two of them in every four registers.
 * Without READS_BIAS, the bias is known to be zero for these keys. */
template <class C, int KEYS, bool IS_EDGE, bool READS_BIAS = true>
BZ_FUNCTION float bz_soften(const bz_flash_arguments &p, float *scores, float &largest, int query, int first_key) {
    constexpr float LOG2_E = 1.4426950409f;
    int own_key = first_key + threadIdx.x % 4 * 2, seen = bz_key_end<C>(p, query) - own_key;
    const bz_element *bias = p.bias + blockIdx.z * p.bias_strides[0] + blockIdx.y * p.bias_strides[1] +
                         min(query, p.queries - 1) * p.bias_strides[2] + own_key * p.bias_strides[3];
    constexpr bool BIASED = C::HAS_BIAS && READS_BIAS;
    float before = largest, tops[2] = {-BZ_INFINITY, -BZ_INFINITY};
    BZ_UNROLL for (int i = 0; i < KEYS / 4; i++) {
        int key = i / 2 * 8 + i % 2;
        float &score = scores[i / 2 * 4 + i % 2];
        if (IS_EDGE && key >= seen)
            score = -BZ_INFINITY;
        else if (BIASED && C::BIAS_PACKET == 2)
            score = bz_biased<C>(score, p.scale, C::decode(((const bz_u32 *)bias)[key / 2] >> key % 2 * 16));
        else if (BIASED)
            score = bz_biased<C>(score, p.scale, C::decode(bias[key * p.bias_strides[3]]));
        tops[i % 2] = fmaxf(tops[i % 2], score);
    }
    float top = fmaxf(fmaxf(tops[0], tops[1]) * (C::HAS_BIAS && !BIASED ? p.scale : 1), before);
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
    largest = top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
    top = top == -BZ_INFINITY ? 0 : top;
    /* A mask may be so large that only its difference from the top can be scaled, and float32 needs those digits. */
    float unit = C::HAS_BIAS ? LOG2_E : LOG2_E * p.scale;
    BZ_UNROLL for (int i = 0; i < KEYS / 4; i++) {
        float &score = scores[i / 2 * 4 + i % 2];
        score = bz_exp2(BIASED || sizeof(bz_element) == 4 ? (score - top) * unit : fmaf(score, LOG2_E * p.scale, -top * unit));
    }
    return bz_exp2((before - top) * unit);
}

template <class C> BZ_FUNCTION float bz_invert_total(float total) {
    return C::IS_GUARDED && total == 0 ? 0 : __fdividef(1, total);
}

/* The tensor cores multiply a hidden value by its weight of zero, which gives NaN if it is not finite, as do the parts of
 * a float32 infinity. So a warp that finds NaN in `checksum`, each thread's sum of its results, redoes its `count`
 * queries key by key, stores them and returns true. */
template <class C> BZ_FUNCTION bool bz_redo_if_nan(const bz_flash_arguments &p, float checksum, int first_query, int count) {
    if (!(sizeof(bz_element) == 4 || C::HAS_BIAS || C::IS_CAUSAL || C::ZEROES_NAN) || !__any_sync(~0u, checksum != checksum))
        return false;
    constexpr int EACH = (C::WIDTH + 31) / 32;
    int lane = threadIdx.x % 32, group = blockIdx.y / C::HEADS_PER_GROUP;
    for (int query = first_query; query < min(first_query + count, p.queries); query++) {
        const bz_element *q = p.q + blockIdx.z * p.q_strides[0] + query * p.q_strides[1] + blockIdx.y * p.q_strides[2];
        const bz_element *biases = p.bias + blockIdx.z * p.bias_strides[0] + blockIdx.y * p.bias_strides[1] + query * p.bias_strides[2];
        float sums[EACH] = {}, largest = -BZ_INFINITY, total = 0;
        _Pragma("unroll 1") for (int key = 0; key < bz_key_end<C>(p, query); key++) {
            float bias = C::HAS_BIAS ? C::decode(biases[key * p.bias_strides[3]]) : 0, product = 0;
            if (bias == -BZ_INFINITY)
                continue;
            const bz_element *k = p.k + blockIdx.z * p.k_strides[0] + key * p.k_strides[1] + group * p.k_strides[2];
            const bz_element *v = p.v + blockIdx.z * p.v_strides[0] + key * p.v_strides[1] + group * p.v_strides[2];
            BZ_UNROLL for (int i = 0; i < EACH; i++)
                if (32 * i + lane < C::WIDTH)
                    product += C::decode(q[32 * i + lane]) * C::decode(k[32 * i + lane]);
            BZ_UNROLL for (int step = 1; step < 32; step *= 2) product += __shfl_xor_sync(~0u, product, step);
            float score = bz_biased<C>(product, p.scale, bias), top = fmaxf(largest, score), shift = top == -BZ_INFINITY ? 0 : top;
            float decay = __expf(largest - shift), weight = __expf(score - shift);
            largest = top;
            total = total * decay + weight;
            BZ_UNROLL for (int i = 0; i < EACH; i++)
                if (32 * i + lane < C::WIDTH)
                    sums[i] = sums[i] * decay + weight * C::decode(v[32 * i + lane]);
        }
        bz_element *result = p.result + (((bz_i64)blockIdx.z * p.queries + query) * C::HEADS + blockIdx.y) * C::WIDTH;
        BZ_UNROLL for (int i = 0; i < EACH; i++)
            if (32 * i + lane < C::WIDTH)
                result[32 * i + lane] = (bz_element)C::encode(C::ZEROES_NAN && !(total > 0) ? 0 : sums[i] * bz_invert_total<C>(total), 0);
    }
    return true;
}
