/* A feed for ring.cuh whose tiles are rectangles of an image, for convolutions with few columns. There im2col spends
 * its time on reading each pixel once for every tap. Here a step brings a tile's pixels once, with their halo, and each
 * tap is the same patch from another address. A block of 64 rows is 8 x 8 pixels.
 *
 * The tensor cores undo the swizzle by the bits of the address, as TMA made it, so a tile may begin at any pixel.
 * Pixels of 16 bytes are not swizzled, and the 32 bytes of an instruction then run on into the next pixel.
 *
 * The recipe has, as in tensor_cores/patches.h: ACROSS, PIXEL_BYTES, PITCH, PATCH_BYTES, TAPS_ACROSS, TAPS_DOWN,
 * TAP_BYTES_ACROSS, TAP_BYTES_DOWN and STRIDE_DOWN. */

template <class C, int ROWS> struct bz_patches {
    static constexpr int TAPS = C::TAPS_ACROSS * C::TAPS_DOWN, X_BYTES = C::PATCH_BYTES, DOWN = ROWS / 64 / C::ACROSS;

    struct corner {
        int x, y, plane; /* in the result; planes count over the third axis and the images */
    };
    struct cursor {
        int x, y, z, image, chunk;
    };

    static __device__ corner corner_of(const bz_hopper_arguments &p, bz_u32 index) {
        bz_u32 across = (bz_u32)(p.sizes[0] + 8 * C::ACROSS - 1) / (8 * C::ACROSS), down = (bz_u32)(p.sizes[1] + 8 * DOWN - 1) / (8 * DOWN);
        return {(int)(index % across) * 8 * C::ACROSS, (int)(index / across % down) * 8 * DOWN, (int)(index / across / down)};
    }
    static __device__ corner pixel_of(corner at, bz_u32 row) {
        return {at.x + (int)(row / 64 % C::ACROSS * 8 + row % 8), at.y + (int)(row / 64 / C::ACROSS * 8 + row % 64 / 8), at.plane};
    }
    static __device__ int row_of(const bz_hopper_arguments &p, corner at, int row) {
        at = pixel_of(at, row);
        return at.x < p.sizes[0] && at.y < p.sizes[1] ? (at.plane * p.sizes[1] + at.y) * p.sizes[0] + at.x : p.rows;
    }

    static __device__ cursor start_of(const bz_hopper_arguments &p, corner at, int step) {
        int z = C::SPATIAL > 2 ? (int)((bz_u32)at.plane % p.sizes[2]) * p.strides[2] + p.first[2] : 0;
        return {at.x + p.first[0], at.y * C::STRIDE_DOWN + p.first[1], z, C::SPATIAL > 2 ? (int)((bz_u32)at.plane / p.sizes[2]) : at.plane};
    }
    static __device__ int weights_of(const bz_hopper_arguments &p, bz_u32 step, int tap) {
        int row = step / p.chunks * C::TAPS_DOWN + tap / C::TAPS_ACROSS;
        return row * p.weights_down + tap % C::TAPS_ACROSS * p.weights_across + step % p.chunks * C::DEPTH;
    }

    static __device__ void load_x(const bz_hopper_arguments &p, bz_u32 to, bz_u32 barrier, cursor &c, int channel) {
        constexpr bool IS_FLAT = C::PIXEL_BYTES == 16; /* a row of the image is one run of elements */
        asm volatile(BZ_TENSOR_LOAD("5d.shared::cluster.global") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to), "l"(p.x_map), "r"(barrier),
                     "r"(IS_FLAT ? c.x * (16 / C::ELEMENT) : channel + c.chunk * C::DEPTH), "r"(IS_FLAT ? 0 : c.x), "r"(c.y), "r"(c.z), "r"(c.image) : "memory");
        if (++c.chunk == p.chunks)
            c.chunk = 0, c.z += p.dilations[2];
    }

    static __device__ bz_u64 describe(bz_u32 address) { return bz_describe_tile<C::PIXEL_BYTES / 2, C::PITCH * C::STRIDE_DOWN>(address); }
    static __device__ constexpr int offset_of(int block, int tap) {
        return block / C::ACROSS * 8 * C::STRIDE_DOWN * C::PITCH + block % C::ACROSS * 8 * C::PIXEL_BYTES +
               tap / C::TAPS_ACROSS * C::TAP_BYTES_DOWN + tap % C::TAPS_ACROSS * C::TAP_BYTES_ACROSS;
    }

    static __device__ void load_panel(const bz_hopper_arguments &p, bz_u32 to, bz_u32 barrier, corner at, int row, int column) {
        at = pixel_of(at, row);
        asm volatile(BZ_TENSOR_LOAD("4d.shared::cluster.global") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(p.residual_map),
                     "r"(barrier), "r"(column), "r"(at.x), "r"(at.y), "r"(at.plane) : "memory");
    }
    static __device__ void store_panel(const bz_hopper_arguments &p, bz_u32 from, corner at, int row, int column) {
        at = pixel_of(at, row);
        asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(p.result_map),
                     "r"(from), "r"(column), "r"(at.x), "r"(at.y), "r"(at.plane) : "memory");
    }
};
