/* A feed for ring.cuh whose tiles are runs of rows. TMA gathers each tap's pixels, and does the padding. */

/* `at` is the first window's corner, then its image; `offset` is the tap's place in a window. */
template <int SPATIAL>
BZ_FUNCTION void bz_load_pixels(bz_u32 to, const void *map, bz_u32 barrier, int channel, const int *at, const int *offset) {
    if constexpr (SPATIAL == 0)
        bz_load_tile(to, map, barrier, channel, at[0]);
    else if constexpr (SPATIAL == 1)
        asm volatile(BZ_TENSOR_LOAD("3d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "h"((bz_u16)offset[0]) : "memory");
    else if constexpr (SPATIAL == 2)
        asm volatile(BZ_TENSOR_LOAD("4d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"((bz_u16)offset[0]),
                     "h"((bz_u16)offset[1]) : "memory");
    else
        asm volatile(BZ_TENSOR_LOAD("5d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                     "h"((bz_u16)offset[0]), "h"((bz_u16)offset[1]), "h"((bz_u16)offset[2]) : "memory");
}

template <class C, int ROWS> struct bz_im2col {
    static constexpr int ROW_BYTES = C::DEPTH * C::ELEMENT, TAPS = 1, X_BYTES = ROWS * ROW_BYTES;

    typedef int corner; /* the tile's first row */
    typedef bz_cursor cursor;

    static __device__ corner corner_of(const bz_hopper_arguments &p, int index) { return index * ROWS; }
    static __device__ int row_of(const bz_hopper_arguments &p, corner at, int row) { return at + row; }
    static __device__ cursor start_of(const bz_hopper_arguments &p, corner at, int step) { return bz_cursor_at<C, (C::SPLIT > 1)>(p, at, step); }
    static __device__ int weights_of(const bz_hopper_arguments &p, int step, int tap) { return step * C::DEPTH; }

    static __device__ void load_x(const bz_hopper_arguments &p, bz_u32 to, bz_u32 barrier, cursor &c, int channel) {
        int offset[3] = {c.tap[0] * p.dilations[0], c.tap[1] * p.dilations[1], c.tap[2] * p.dilations[2]};
        bz_load_pixels<C::SPATIAL>(to, p.x_map, barrier, channel + c.chunk * C::DEPTH, c.at, offset);
        bz_next_step<C>(p, c);
    }

    static __device__ bz_u64 describe(bz_u32 address) { return bz_describe_tile<ROW_BYTES / 2>(address); }
    static __device__ constexpr int offset_of(int block, int tap) { return 64 * block * ROW_BYTES; }

    static __device__ void load_panel(const bz_hopper_arguments &p, bz_u32 to, bz_u32 barrier, corner at, int row, int column) {
        bz_load_tile(to, p.residual_map, barrier, column, at + row);
    }
    static __device__ void store_panel(const bz_hopper_arguments &p, bz_u32 from, corner at, int row, int column) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(p.result_map),
                     "r"(from), "r"(column), "r"(at + row) : "memory");
    }
};
