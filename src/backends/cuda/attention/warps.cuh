/* What the attention kernels on the warp-wide tensor cores (mma.sync) share: the tiles in shared memory, and the loop
 * over them. A warp has 16 * C::BLOCKS queries. */

#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/tensor_cores/warp.cuh"

template <class C> struct bz_flash_warps {
    static constexpr int KEYS = C::KEYS, QUERIES = 16 * C::BLOCKS * C::WARPS, PIECE = 16 / sizeof(bz_element);
    static constexpr int SQUARES = (C::WIDTH + 2 * PIECE - 1) / (2 * PIECE);
    static constexpr int ROW_BYTES = 32 * SQUARES + 16; /* the odd 16 bytes spread the rows over the banks */

    const bz_flash_arguments &p;
    bz_u32 memory;
    int lane, first_query; /* of this warp */

    __device__ bz_u32 keys_at(int tile) const { return memory + (QUERIES + tile % C::STAGES * 2 * KEYS) * ROW_BYTES; }
    __device__ bz_u32 own_rows() const { return memory + first_query % QUERIES * ROW_BYTES; }

    /* Sixteen rows by 32 bytes, as four matrices: top left, bottom left, top right, bottom right. */
    template <bool TRANSPOSED> __device__ void read_square(bz_u32 *to, bz_u32 rows, int square) const {
        bz_u32 address = rows + lane % 16 * ROW_BYTES + square * 32 + lane / 16 * 16;
        if constexpr (TRANSPOSED)
            bz_load_square_transposed(to, address);
        else
            bz_load_square(to, address);
    }

    /* Rows from `count` on, and elements past WIDTH, become zeros. */
    template <int ROWS> static __device__ void request_rows(bz_u32 to, const bz_element *from, bz_i64 stride, int count) {
        constexpr int PIECES = ROW_BYTES / 16 - 1, THREADS = 32 * C::WARPS, TOGETHER = 4; /* copies that may wait in registers */
        BZ_UNROLL for (int first = 0; first < ROWS * PIECES; first += TOGETHER * THREADS) {
            bz_copy copies[TOGETHER];
            BZ_UNROLL for (int j = 0; j < 2 * TOGETHER; j++) {
                int base = first + j % TOGETHER * THREADS, i = base + threadIdx.x, row = (bz_u32)i / PIECES, piece = (bz_u32)i % PIECES;
                bool exists = row < count && piece * PIECE < C::WIDTH;
                if (base >= ROWS * PIECES || (base + THREADS > ROWS * PIECES && row >= ROWS))
                    continue;
                if (j < TOGETHER)
                    copies[j].request(to + row * ROW_BYTES + piece * 16, exists ? from + row * stride + piece * PIECE : from, exists ? 16 : 0);
                else
                    copies[j - TOGETHER].land(to + row * ROW_BYTES + piece * 16);
            }
        }
    }

    __device__ void request_tile(int tile, int key_end) const {
        int group = blockIdx.y / C::HEADS_PER_GROUP, key = tile * KEYS;
        if (key < key_end) {
            request_rows<KEYS>(keys_at(tile), p.k + blockIdx.z * p.k_strides[0] + key * p.k_strides[1] + group * p.k_strides[2], p.k_strides[1], p.keys - key);
            request_rows<KEYS>(keys_at(tile) + KEYS * ROW_BYTES, p.v + blockIdx.z * p.v_strides[0] + key * p.v_strides[1] + group * p.v_strides[2], p.v_strides[1], p.keys - key);
        }
        bz_commit_copies();
    }

    /* `Kernel` adds the functions `begin`, for when the queries have arrived, `attend` and `store` to this struct. */
    template <class Kernel> static __device__ void run(const bz_flash_arguments &p) {
        int first = blockIdx.x * QUERIES;
        if (first >= p.queries || blockIdx.z >= p.batch)
            return;
        Kernel f = {{p, bz_dynamic_shared(), (int)threadIdx.x % 32,
                     first + __shfl_sync(~0u, (int)threadIdx.x / 32, 0) * 16 * C::BLOCKS}};
        int key_end = bz_key_end<C>(p, first + QUERIES - 1), own_end = bz_key_end<C>(p, f.first_query + 16 * C::BLOCKS - 1);
        request_rows<QUERIES>(f.memory, p.q + blockIdx.z * p.q_strides[0] + first * p.q_strides[1] + blockIdx.y * p.q_strides[2], p.q_strides[1], p.queries - first);
        BZ_UNROLL for (int tile = 0; tile < C::STAGES; tile++) f.request_tile(tile, key_end);
        for (int tile = 0; tile == 0 || tile * KEYS < key_end; tile++) {
            bz_await_copies<C::STAGES - 1>();
            __syncthreads();
            if (tile == 0)
                f.begin();
            if (f.first_query < p.queries && (tile + 1) * KEYS <= bz_key_end<C>(p, f.first_query))
                f.template attend<false>(tile, KEYS);
            else if (f.first_query < p.queries && tile * KEYS < own_end)
                f.template attend<true>(tile, own_end - tile * KEYS);
            if ((tile + C::STAGES) * KEYS < key_end)
                __syncthreads();
            f.request_tile(tile + C::STAGES, key_end);
        }
        f.store();
    }
};

/* C++ does not look in a base that is a template. */
#define BZ_USE_WARPS                                                                                                   \
    typedef bz_flash_warps<C> warps;                                                                                   \
    using warps::KEYS, warps::SQUARES, warps::ROW_BYTES, warps::p, warps::lane, warps::first_query, warps::keys_at,     \
        warps::own_rows
