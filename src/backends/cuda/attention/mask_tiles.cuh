/* What a bias does to each tile of queries by keys, so that attention can skip the tiles that it hides, and need not
 * read it where it is zero. To follow attention/softmax.cuh. A tile's traits are these bits. */
enum { BZ_SHOWS_KEYS = 1, BZ_ADDS_BIAS = 2, BZ_HAS_FINITE_BIAS = 4 };

template <class C> BZ_FUNCTION int bz_traits_of(bz_u32 bits) {
    float bias = C::decode(bits);
    return (C::hides(bias) ? 0 : BZ_SHOWS_KEYS) | (bias == 0 ? 0 : BZ_ADDS_BIAS) | (bias == -BZ_INFINITY ? 0 : BZ_HAS_FINITE_BIAS);
}

template <class C> struct bz_mask_tiles {
    static constexpr int QUERIES = 16 * C::WARPS, MIXED = BZ_SHOWS_KEYS | BZ_ADDS_BIAS;

    static __device__ int per_row(const bz_flash_arguments &p) { return (p.keys + C::KEYS - 1) / C::KEYS; }
    static __device__ const bz_element *plane(const bz_flash_arguments &p) {
        return p.bias + blockIdx.z * p.bias_strides[0] + blockIdx.y * p.bias_strides[1];
    }
    /* In the table, which has one plane for all the heads, or batches, that share a bias. */
    static __device__ bz_i64 row_of(const bz_flash_arguments &p, int query_tile) {
        int plane = (p.bias_strides[0] ? blockIdx.z : 0) * C::HEADS + (p.bias_strides[1] ? blockIdx.y : 0);
        return ((bz_i64)plane * ((p.queries + QUERIES - 1) / QUERIES) + query_tile) * per_row(p);
    }

    static __device__ int of_packet(const bz_flash_arguments &p, const bz_element *row, int key) {
        if constexpr (C::MASK_PACKET < 8) {
            return bz_traits_of<C>(row[key * p.bias_strides[3]]);
        } else {
            bz_packet16 packet = *(const bz_packet16 *)(row + key);
            int traits = 0;
            BZ_UNROLL for (int i = 0; i < 8; i++) traits |= bz_traits_of<C>(packet.w[i / 2] >> i % 2 * 16);
            return traits;
        }
    }

    static __device__ int of_block(int traits) {
        return (__syncthreads_or(traits & 1) ? 1 : 0) | (__syncthreads_or(traits & 2) ? 2 : 0) | (__syncthreads_or(traits & 4) ? 4 : 0);
    }

    /* A kernel of its own, before the attention, with a block for each tile and a thread for each query. It has
     * done as soon as the tile proves mixed, so a dense bias is hardly read. */
    static __device__ void survey(const bz_flash_arguments &p, bz_u8 *table) {
        constexpr int STEP = C::MASK_PACKET < 8 ? 1 : 8;
        int query_tile = blockIdx.x / per_row(p), tile = blockIdx.x % per_row(p), first = tile * C::KEYS;
        const bz_element *row = plane(p) + min(query_tile * QUERIES + (int)threadIdx.x, p.queries - 1) * p.bias_strides[2];
        int traits = of_block(of_packet(p, row, first));
        if ((traits & MIXED) != MIXED) {
            BZ_UNROLL for (int key = STEP; key < C::KEYS; key += STEP) traits |= of_packet(p, row, min(first + key, p.keys - STEP));
            traits = of_block(traits);
        }
        if (threadIdx.x == 0)
            table[row_of(p, query_tile) + tile] = traits;
    }

    /* Brings the traits of a block's tiles into shared memory. A bias that all queries share needs no survey. */
    static __device__ void fetch(const bz_flash_arguments &p, const bz_u8 *table, int query_tile, bz_u8 *traits) {
        for (int tile = threadIdx.x; C::SURVEYS && tile < per_row(p); tile += 32 * C::WARPS)
            traits[tile] = table[row_of(p, query_tile) + tile];
        for (int tile = threadIdx.x / 32; !C::SURVEYS && tile < per_row(p); tile += C::WARPS) {
            int own = 0;
            BZ_UNROLL for (int key = 0; key < C::KEYS; key += 32)
                own |= bz_traits_of<C>(plane(p)[min(tile * C::KEYS + min(key + (int)threadIdx.x % 32, C::KEYS - 1), p.keys - 1) * p.bias_strides[3]]);
            own = __reduce_or_sync(~0u, own);
            if (threadIdx.x % 32 == 0)
                traits[tile] = own;
        }
        __syncthreads();
    }
};
