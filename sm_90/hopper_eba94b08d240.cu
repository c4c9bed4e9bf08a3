#define BZ_WAVE 32
/* What comes before all generated source, so that one text compiles as CUDA, HIP or host C11, with no header.
 *
 * BZ_WAVE, the size of a warp (AMD's wavefront), comes from the command line. To run GPU kernels on the host, an
 * emulator first defines threadIdx, blockIdx, blockDim, gridDim, __syncthreads(), atomicCAS(), and
 * `unsigned bz_shuffle_word(unsigned word, int mask)`, which gives the word of the lane numbered `lane ^ mask`. */
typedef signed char bz_i8;
typedef unsigned char bz_u8;
typedef short bz_i16;
typedef unsigned short bz_u16;
typedef int bz_i32;
typedef unsigned bz_u32;
typedef long long bz_i64;
typedef unsigned long long bz_u64;
typedef float bz_f32;
typedef double bz_f64;

#ifndef BZ_WAVE
#define BZ_WAVE 32
#endif

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#define BZ_ON_GPU 1
#define BZ_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define BZ_FUNCTION static __device__ inline __attribute__((always_inline))
#define BZ_SHARED __shared__ __attribute__((aligned(16)))
#define BZ_MATH(name) name
#define BZ_UNROLL _Pragma("unroll")
#define BZ_PACKET(bytes) __attribute__((aligned(bytes)))
#else
#define BZ_ON_GPU 0
#define BZ_KERNEL(threads) void
#define BZ_FUNCTION static inline __attribute__((unused))
#define BZ_SHARED static __attribute__((aligned(16)))
#define BZ_MATH(name) __builtin_##name
#define BZ_UNROLL
#define BZ_PACKET(bytes) __attribute__((aligned(bytes), may_alias))
#endif

#ifdef __CUDACC_RTC__
#define BZ_CUDA_ARCH __CUDA_ARCH__
#else
#define BZ_CUDA_ARCH 0
#endif

/* Programmatic dependent launch (PDL): lets the next kernel start, and waits until the one before has ended. The
 * compiler may move a load through a `const __restrict__` pointer above this, so only constants may be read
 * through one. */
#if BZ_CUDA_ARCH >= 900
#define BZ_AWAIT_PREVIOUS() asm volatile("griddepcontrol.launch_dependents;\n\tgriddepcontrol.wait;" ::: "memory")
#else
#define BZ_AWAIT_PREVIOUS() ((void)0)
#endif

#define BZ_BLOCK(backwards) ((backwards) ? gridDim.x - 1 - blockIdx.x : blockIdx.x)

/* Every thread of the warp must take part. */
#if defined(__CUDACC_RTC__)
#define bz_shuffle_word(word, mask) __shfl_xor_sync(0xffffffffu, word, mask)
#elif defined(__HIPCC_RTC__)
#define bz_shuffle_word(word, mask) ((bz_u32)__shfl_xor((int)(word), mask, BZ_WAVE))
#endif

/* Bytes that move in one instruction. */
typedef struct BZ_PACKET(16) {
    bz_u32 w[4];
} bz_packet16;
typedef struct BZ_PACKET(8) {
    bz_u32 w[2];
} bz_packet8;
typedef struct BZ_PACKET(4) {
    bz_u32 w[1];
} bz_packet4;
typedef struct BZ_PACKET(2) {
    bz_u16 w[1];
} bz_packet2;
typedef struct BZ_PACKET(1) {
    bz_u8 w[1];
} bz_packet1;

#define BZ_REINTERPRET(name, To, From) \
    BZ_FUNCTION To name(From from) {   \
        union {                        \
            From from;                 \
            To to;                     \
        } both = {from};               \
        return both.to;                \
    }
BZ_REINTERPRET(bz_f32_of_bits, bz_f32, bz_u32)
BZ_REINTERPRET(bz_bits_of_f32, bz_u32, bz_f32)
BZ_REINTERPRET(bz_f64_of_bits, bz_f64, bz_u64)
BZ_REINTERPRET(bz_bits_of_f64, bz_u64, bz_f64)
#define BZ_INFINITY bz_f32_of_bits(0x7f800000u)
#define BZ_NAN bz_f32_of_bits(0x7fc00000u)

/* float16 and bfloat16 are kept as bits. Decoding reads the low half of a word; encoding rounds to nearest even. */
#if BZ_CUDA_ARCH
BZ_FUNCTION bz_f32 bz_decode_float16(bz_u32 bits) {
    bz_f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((bz_u16)bits));
    return x;
}
BZ_FUNCTION bz_u32 bz_encode_float16(bz_f32 x) {
    bz_u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#elif BZ_ON_GPU
BZ_REINTERPRET(bz_half_of_bits, _Float16, bz_u16)
BZ_REINTERPRET(bz_bits_of_half, bz_u16, _Float16)
BZ_FUNCTION bz_f32 bz_decode_float16(bz_u32 bits) { return (bz_f32)bz_half_of_bits((bz_u16)bits); }
BZ_FUNCTION bz_u32 bz_encode_float16(bz_f32 x) { return bz_bits_of_half((_Float16)x); }
#else
BZ_FUNCTION bz_f32 bz_decode_float16(bz_u32 bits) {
    bz_u32 shifted = (bits & 0x7fffu) << 13;
    bz_u32 size = shifted >= 0x0f800000u ? shifted | 0x7f800000u : bz_bits_of_f32(bz_f32_of_bits(shifted) * 0x1p112f);
    return bz_f32_of_bits(size | (bits & 0x8000u) << 16);
}
BZ_FUNCTION bz_u32 bz_encode_float16(bz_f32 x) {
    bz_u32 size = bz_bits_of_f32(x) & 0x7fffffffu, sign = bz_bits_of_f32(x) >> 16 & 0x8000u;
    if (size >= 0x47800000u)
        return sign | (size > 0x7f800000u ? 0x7e00u : 0x7c00u);
    if (size < 0x38800000u) /* the last place of 0.5 is that of a subnormal, so the addition rounds */
        return sign | (bz_bits_of_f32(bz_f32_of_bits(size) + 0.5f) - 0x3f000000u);
    return sign | (size - 0x38000000u + 0xfffu + (size >> 13 & 1)) >> 13;
}
#endif

BZ_FUNCTION bz_f32 bz_decode_bfloat16(bz_u32 bits) { return bz_f32_of_bits(bits << 16); }
BZ_FUNCTION bz_u32 bz_encode_bfloat16(bz_f32 x) {
    bz_u32 bits = bz_bits_of_f32(x);
    return x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}

/* Two to a word, the first in its low half. */
#if BZ_CUDA_ARCH >= 800
BZ_FUNCTION bz_u32 bz_encode_pair_float16(bz_f32 low, bz_f32 high) {
    bz_u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
BZ_FUNCTION bz_u32 bz_encode_pair_bfloat16(bz_f32 low, bz_f32 high) {
    bz_u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#else
BZ_FUNCTION bz_u32 bz_encode_pair_float16(bz_f32 low, bz_f32 high) {
    return bz_encode_float16(low) | bz_encode_float16(high) << 16;
}
BZ_FUNCTION bz_u32 bz_encode_pair_bfloat16(bz_f32 low, bz_f32 high) {
    return bz_encode_bfloat16(low) | bz_encode_bfloat16(high) << 16;
}
#endif

/* The consumers of ring.cuh for float16 and bfloat16. The recipe adds the functions `activate`, `decode` and `encode`,
 * and PANEL, the columns in one TMA copy of the result. */

/* The activations of an epilogue whose result has 16 bits or fewer. */

#if BZ_CUDA_ARCH
BZ_FUNCTION float bz_quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
#endif
#if BZ_CUDA_ARCH >= 800
BZ_FUNCTION float bz_at_least(float x, float low) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    return x;
}
BZ_FUNCTION float bz_at_most(float x, float high) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
}
#else
BZ_FUNCTION float bz_at_least(float x, float low) { return x < low ? low : x; }
BZ_FUNCTION float bz_at_most(float x, float high) { return x > high ? high : x; }
#endif
BZ_FUNCTION float bz_gate(float x, float argument) { return fmaf(0.5f * x, bz_quick_tanh(argument), 0.5f * x); }

/* Named as by bz_activation_name, and accurate to the last place or so of a 16-bit result. */
#define BZ_ACTIVATION(name) BZ_FUNCTION float bz_activate_##name(float x, float low, float high)
BZ_ACTIVATION(none) { return x; }
BZ_ACTIVATION(relu) { return bz_at_least(x, 0); }
BZ_ACTIVATION(clamp) { return bz_at_most(bz_at_least(x, low), high); }
BZ_ACTIVATION(leaky_relu) { return x < 0 ? low * x : x; }
BZ_ACTIVATION(sigmoid) { return __fdividef(1, 1 + __expf(-x)); }
BZ_ACTIVATION(tanh) { return bz_quick_tanh(x); }
BZ_ACTIVATION(silu) { return bz_gate(x, 0.5f * x); }
BZ_ACTIVATION(hard_swish) { return x * __saturatef(fmaf(x, 1.0f / 6, 0.5f)); }
BZ_ACTIVATION(gelu_tanh) { return bz_gate(x, x * fmaf(x * x, 0.0356774081f, 0.7978845608f)); }
/* A minimax fit of the erf form, within 2.6e-5 of it. The polynomial turns down past 7, where tanh is long since 1. */
BZ_ACTIVATION(gelu) {
    float square = fminf(x * x, 49);
    return bz_gate(x, x * fmaf(fmaf(square, -3.51517e-4f, 3.700565e-2f), square, 0.7975079f));
}

/* The implicit GEMM of gemm.cuh on Hopper's warpgroup tensor cores.
 *
 * One thread fills a ring of shared-memory stages through TMA, and up to three warpgroups multiply. A "step" is one
 * stage's worth of the sum. Weights that fit are loaded once, and stay for all of a block's tiles.
 *
 * A "feed" knows how x reaches shared memory, and where a tile's rows lie: im2col.cuh or patches.cuh. A "consumer" knows
 * the element type: halves.cuh, floats.cuh or bytes.cuh. This file has the rest. */

/* Products and convolutions as one implicit GEMM, whatever the tensor cores:
 * result[pixel, n] = sum over taps and channels of x[pixel moved by the tap, channel] * weights[n, tap, channel].
 *
 * A "step" is C::DEPTH channels of one tap. bz_gemm_print_recipe gives the recipe `C` its epilogue's functions, and:
 *   ELEMENT, PARTS   the bytes of an operand's element, and how many of them add up to one weight
 *   SPATIAL, IS_GROUPED, HAS_BIAS, HAS_RESIDUAL, RECOMPUTES */

/* What the host hands to the kernels of an implicit GEMM. Both sides include this file. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_ARGUMENTS_CUH
#define BZ_BACKENDS_CUDA_TENSOR_CORES_ARGUMENTS_CUH

/* Spatial axes are listed from the innermost, and the rest is as in tensor_cores/shape.h. */
typedef struct bz_gemm_arguments {
    const void *bias, *residual;
    void *result;
    long long result_pitch; /* elements from row to row */
    int rows, columns, tiles, column_tiles;
    int leads, follows, backwards; /* see bz_launch */
    int steps, steps_per_tap, stages;
    int channels, merged_columns;
    int sizes[3], kernel[3], strides[3], dilations[3], first[3];
    float low, high;
    /* For what is read without TMA. */
    const void *x, *weights;
    long long x_strides[4]; /* the spatial axes, then images */
    int x_sizes[3], x_channels, group_channels, group_columns;
} bz_gemm_arguments;

enum { BZ_HOPPER_MOST_STAGES = 24, BZ_HOPPER_HEAD_BYTES = 1024 };

/* The epilogue of 8-bit operands: see engine/rescaling.h. Each coding is the inner one, then the outer. */
typedef struct bz_hopper_rescaling {
    const int *offsets, *row_offsets;
    const float *scales, *factors[2];
    float zeros[2], divisors[2], reciprocals[2], inner_scale, residual_zero, residual_scale;
} bz_hopper_rescaling;

/* What only Hopper's kernels take. */
typedef struct __attribute__((aligned(64))) bz_hopper_extras {
    unsigned long long x_map[16], weights_map[16], result_map[16], residual_map[16];
    int tile_steps, keeps_weights, x_offset; /* as in bz_hopper_tiling */
    int chunks, weights_across, weights_down; /* as in bz_hopper_patch */
    bz_hopper_rescaling rescaling;
    int unused[6]; /* C++ would put the next base in any padding here, and C would not */
} bz_hopper_extras;

#ifdef __cplusplus
struct bz_hopper_arguments : bz_hopper_extras, bz_gemm_arguments {};
#else
typedef struct bz_hopper_arguments {
    bz_hopper_extras extras;
    bz_gemm_arguments gemm;
} bz_hopper_arguments;
#endif

#endif


/* Where a step reads x. `at` is a window's corner, then its image. */
struct bz_cursor {
    int at[4], tap[3], chunk;
};

template <class C> BZ_FUNCTION int bz_first_channel(const bz_gemm_arguments &p, int column) {
    return C::IS_GROUPED ? (bz_u32)column / p.merged_columns * p.channels : 0;
}

/* Rows past the end stand for the last. The step is 0 unless IS_SPLIT. `by` has p's counts, in a form to divide by. */
template <class C, bool IS_SPLIT, class Divisors> BZ_FUNCTION bz_cursor bz_cursor_by(const bz_gemm_arguments &p, const Divisors &by, int row, int step) {
    bz_cursor c = {};
    bz_u32 pixel = min(row, p.rows - 1), tap = IS_SPLIT && C::SPATIAL ? (bz_u32)step / by.steps_per_tap : 0;
    c.chunk = IS_SPLIT ? step - tap * p.steps_per_tap : 0;
    BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
        c.at[axis] = (int)(pixel % by.sizes[axis]) * p.strides[axis] + p.first[axis];
        pixel = pixel / by.sizes[axis];
        c.tap[axis] = axis + 1 < C::SPATIAL ? tap % by.kernel[axis] : tap;
        tap = tap / by.kernel[axis];
    }
    c.at[C::SPATIAL] = pixel;
    return c;
}
template <class C, bool IS_SPLIT = false> BZ_FUNCTION bz_cursor bz_cursor_at(const bz_gemm_arguments &p, int row, int step = 0) {
    return bz_cursor_by<C, IS_SPLIT>(p, p, row, step);
}

template <class C> BZ_FUNCTION void bz_next_tap(const bz_gemm_arguments &p, bz_cursor &c, bool carry) {
    BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
        c.tap[axis] += carry;
        carry = c.tap[axis] == p.kernel[axis];
        c.tap[axis] = carry ? 0 : c.tap[axis];
    }
}

template <class C> BZ_FUNCTION void bz_next_step(const bz_gemm_arguments &p, bz_cursor &c) {
    bool carry = ++c.chunk == p.steps_per_tap;
    c.chunk = carry ? 0 : c.chunk;
    bz_next_tap<C>(p, c, carry);
}

template <class C> BZ_FUNCTION float bz_element_at(const void *data, bz_i64 index) {
    if constexpr (C::ELEMENT == 4)
        return ((const float *)data)[index];
    else
        return C::decode(((const bz_u16 *)data)[index]);
}

/* One result's sum, from the elements that the operator reads for it and no others. */
template <class C> BZ_FUNCTION float bz_plain_sum(const bz_gemm_arguments &p, int row, int column) {
    bz_cursor c = bz_cursor_at<C>(p, row);
    int channel = column / p.group_columns * p.group_channels, length = p.steps * C::DEPTH;
    bz_i64 weight = (bz_i64)column * C::PARTS * length + channel - bz_first_channel<C>(p, column);
    float sum = 0;
    _Pragma("unroll 1") for (int step = 0; step < p.steps && sum == sum; step += p.steps_per_tap, bz_next_tap<C>(p, c, true)) {
        bz_i64 at = c.at[C::SPATIAL] * p.x_strides[C::SPATIAL] + channel;
        bool is_inside = true;
        BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
            int position = c.at[axis] + c.tap[axis] * p.dilations[axis];
            is_inside &= (bz_u32)position < (bz_u32)p.x_sizes[axis];
            at += position * p.x_strides[axis];
        }
        _Pragma("unroll 1") for (int k = 0; k < p.group_channels && sum == sum; k++) {
            bz_i64 own = weight + step * C::DEPTH + k;
            float whole = bz_element_at<C>(p.weights, own) + (C::PARTS > 1 ? bz_element_at<C>(p.weights, own + length) : 0);
            sum = fmaf(is_inside ? bz_element_at<C>(p.x, at + k) : 0, whole, sum);
        }
    }
    return sum;
}

/* The zeros between merged groups, and the small parts of split operands, turn an infinity or a NaN into a NaN in
 * sums that exact arithmetic keeps it from. They spoil a sum in no other way, so only NaNs are computed again.
 * `d` has COUNT sums as the tensor cores leave them, four for each eight columns; `place` gives a sum's row and column. */
template <class C, int COUNT, class Place> BZ_FUNCTION void bz_recompute_nans(const bz_gemm_arguments &p, float *d, Place place) {
    if constexpr (C::RECOMPUTES) {
        float probes[4] = {d[0], d[1], d[2], d[3]};
        BZ_UNROLL for (int i = 4; i < COUNT; i++) probes[i % 4] += d[i];
        float probe = probes[0] + probes[1] + (probes[2] + probes[3]);
        /* The sums move round through the first register, since registers cannot be indexed. */
        _Pragma("unroll 1") for (int i = 0; probe != probe && i < COUNT; i++) {
            int row, column;
            place(i, row, column);
            float sum = d[0] != d[0] && row < p.rows && column < p.columns ? bz_plain_sum<C>(p, row, column) : d[0];
            BZ_UNROLL for (int j = 1; j < COUNT; j++) d[j - 1] = d[j];
            d[COUNT - 1] = sum;
        }
        __syncwarp();
    }
}

/* Hopper's barriers, TMA copies and tile layouts. Addresses of 32 bits are in shared memory. */

/* The instructions of the warp-wide tensor cores, from compute capability 7.5 on. Addresses of 32 bits are in shared
 * memory. Each function with PTX in it has a twin in tests/stand_in/twins.cuh. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_WARP_CUH
#define BZ_BACKENDS_CUDA_TENSOR_CORES_WARP_CUH

#if BZ_CUDA_ARCH
#define BZ_WARP_ARCH BZ_CUDA_ARCH

BZ_FUNCTION bz_u32 bz_dynamic_shared() {
    extern __shared__ __align__(128) unsigned char bz_warp_memory[];
    return (bz_u32)__cvta_generic_to_shared(bz_warp_memory);
}
BZ_FUNCTION bz_u32 bz_load_shared_word(bz_u32 address) {
    bz_u32 word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address));
    return word;
}
BZ_FUNCTION void bz_store_shared_word(bz_u32 address, bz_u32 word) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}
BZ_FUNCTION void bz_load_shared(bz_u32 *w, bz_u32 address) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address) : "memory");
}
BZ_FUNCTION void bz_store_shared(bz_u32 address, const bz_u32 *w) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
}
/* Past the first-level cache, so that it sees what other blocks have written. */
BZ_FUNCTION void bz_load_fresh(bz_u32 *w, const void *from) {
    asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
}
/* Adds one, or goes round to 0 from `last`, and returns the old count. It releases and acquires for the whole GPU. */
BZ_FUNCTION bz_u32 bz_count_arrival(bz_u32 *counter, bz_u32 last) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %0;" : "+r"(last) : "l"(counter) : "memory");
    return last;
}
BZ_FUNCTION void bz_prefetch(const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

/* Four matrices of eight rows by 16 bytes. Each lane gives the address of one row. */
BZ_FUNCTION void bz_load_square(bz_u32 *w, bz_u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address));
}
BZ_FUNCTION void bz_load_square_transposed(bz_u32 *w, bz_u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address));
}

BZ_FUNCTION void bz_mma_float16_k8(float *d, bz_u32 a0, bz_u32 a1, bz_u32 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a0), "r"(a1), "r"(b));
}

#if BZ_CUDA_ARCH >= 800
/* Adds to 16 x 8 sums the products over 32 bytes. */
#define BZ_MMA(name, shape, type)                                                                                         \
    BZ_FUNCTION void bz_mma_##name(float *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) {                                      \
        asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)); \
    }
BZ_MMA(float16, "m16n8k16", "f16")
BZ_MMA(bfloat16, "m16n8k16", "bf16")
BZ_MMA(tf32, "m16n8k8", "tf32")
#undef BZ_MMA

BZ_FUNCTION void bz_copy_async(bz_u32 to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
/* All 16 bytes or none, which takes fewer instructions. */
BZ_FUNCTION void bz_copy_whole_async(bz_u32 to, const void *from, bool exists) {
    asm volatile("{.reg .pred absent; setp.eq.b32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, absent;}" ::"r"(to), "l"(from), "r"((int)exists) : "memory");
}
BZ_FUNCTION void bz_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> BZ_FUNCTION void bz_await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
#endif
#endif

/* Sixteen bytes on their way to shared memory, of which those from `bytes` on are zeros and are not read. They have
 * arrived after `land`, bz_commit_copies and bz_await_copies. Before capability 8.0 they wait in registers.
 * Unless IS_RAGGED, any `bytes` above 0 mean 16. */
#if BZ_WARP_ARCH >= 800
struct bz_copy {
    template <bool IS_RAGGED = false> __device__ void request(bz_u32 to, const void *from, int bytes) {
        if constexpr (IS_RAGGED)
            bz_copy_async(to, from, bytes);
        else
            bz_copy_whole_async(to, from, bytes > 0);
    }
    __device__ void land(bz_u32 to) const {}
};
#else
struct bz_copy {
    bz_packet16 held;
    template <bool IS_RAGGED = false> __device__ void request(bz_u32 to, const void *from, int bytes) {
        held = {};
        if (IS_RAGGED ? bytes == 16 : bytes > 0)
            held = *(const bz_packet16 *)from;
        else if (IS_RAGGED)
            BZ_UNROLL for (int i = 0; i < 7; i++) held.w[i / 2] |= 2 * i < bytes ? (bz_u32)((const bz_u16 *)from)[i] << i % 2 * 16 : 0;
    }
    __device__ void land(bz_u32 to) const { bz_store_shared(to, held.w); }
};
BZ_FUNCTION void bz_commit_copies() {}
template <int PENDING> BZ_FUNCTION void bz_await_copies() {}

BZ_FUNCTION void bz_mma_float16(float *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) {
    bz_mma_float16_k8(d, a[0], a[1], b0);
    bz_mma_float16_k8(d, a[2], a[3], b1);
}
#endif

template <bool IS_BFLOAT> BZ_FUNCTION void bz_mma_halves(float *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) {
#if BZ_WARP_ARCH >= 800
    if constexpr (IS_BFLOAT)
        return bz_mma_bfloat16(d, a, b0, b1);
#endif
    bz_mma_float16(d, a, b0, b1);
}

/* Where a byte lies in a tile whose rows are 2 * WIDTH bytes, swizzled over their whole length. */
template <int WIDTH> BZ_FUNCTION bz_u32 bz_swizzle(bz_u32 offset) { return offset ^ (offset >> 7 & (WIDTH / 8 - 1)) << 4; }
/* A lane's part in moving sixteen rows by 32 bytes of such a tile. */
template <int WIDTH> BZ_FUNCTION bz_u32 bz_square_offset(int square, int lane) {
    return bz_swizzle<WIDTH>(lane % 16 * WIDTH * 2 + square * 32 + lane / 16 * 16);
}

#endif


BZ_FUNCTION void bz_barrier_init(bz_u32 barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
BZ_FUNCTION void bz_publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}
BZ_FUNCTION void bz_barrier_expect(bz_u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
BZ_FUNCTION void bz_barrier_arrive(bz_u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
BZ_FUNCTION void bz_barrier_wait(bz_u32 barrier, int parity) {
    asm volatile("{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}" ::"r"(barrier), "r"(parity) : "memory");
}
/* The same address in another block of the cluster. */
BZ_FUNCTION bz_u32 bz_in_block(bz_u32 address, int rank) {
    bz_u32 there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address), "r"(rank));
    return there;
}
BZ_FUNCTION void bz_await_previous() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
BZ_FUNCTION void bz_cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

#define BZ_TENSOR_LOAD(form) "cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes"

BZ_FUNCTION void bz_load_tile(bz_u32 to, const void *map, bz_u32 barrier, int column, int row) {
    asm volatile(BZ_TENSOR_LOAD("2d.shared::cluster.global") " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(map),
                 "r"(barrier), "r"(column), "r"(row) : "memory");
}
BZ_FUNCTION void bz_load_tile_for_pair(bz_u32 to, const void *map, bz_u32 barrier, int column, int row) {
    asm volatile(BZ_TENSOR_LOAD("2d.shared::cluster.global") ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
                 "l"(map), "r"(barrier), "r"(column), "r"(row), "h"((bz_u16)3) : "memory");
}
BZ_FUNCTION void bz_prefetch_tile(const void *map, int column, int row) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(map), "r"(column), "r"(row) : "memory");
}
BZ_FUNCTION void bz_prefetch_map(const void *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }
BZ_FUNCTION void bz_await_stores_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/* For the tensor cores: a tile whose rows are 2 * WIDTH bytes, swizzled over their whole length unless that is 16.
 * Its runs of eight rows lie RUN_BYTES apart. */
template <int WIDTH, int RUN_BYTES = 16 * WIDTH> BZ_FUNCTION bz_u64 bz_describe_tile(bz_u32 address) {
    constexpr bz_u64 swizzle = WIDTH == 64 ? 1 : WIDTH == 32 ? 2 : WIDTH == 16 ? 3 : 0;
    return (address & 0x3ffff) >> 4 | 1 << 16 | (bz_u64)(RUN_BYTES / 16) << 32 | swizzle << 62;
}
BZ_FUNCTION void bz_store_square(bz_u32 address, const bz_u32 *words) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

/* Keeps the compiler from moving a use of registers across the point where the tensor cores take or return them. */
template <int COUNT> BZ_FUNCTION void bz_pin(float (&d)[COUNT]) {
    BZ_UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(d[i])::"memory");
}
template <int COUNT> BZ_FUNCTION void bz_pin(int (&d)[COUNT]) {
    BZ_UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(d[i])::"memory");
}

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


template <class C, int ROWS, bool = (C::ACROSS > 0)> struct bz_feed : bz_im2col<C, ROWS> {};
template <class C, int ROWS> struct bz_feed<C, ROWS, true> : bz_patches<C, ROWS> {};

/* `C` is the recipe. Beyond what gemm.cuh lists, it has the function `multiply`, which is one wgmma, and:
 *   BLOCKS, COLUMNS, DEPTH  a warpgroup sums 64 * BLOCKS rows by COLUMNS, over DEPTH channels in a step
 *   GROUPS, IN_TURNS        the warpgroups share a tile, or take tiles in turns so that one's epilogue is hidden
 *   PAIR                    2 when two blocks with the same columns each load half of the weights for both
 *   SPLIT                   0 for blocks that loop over tiles; else one tile, whose steps SPLIT blocks share (split-K)
 *   ACROSS                  0 for im2col
 *   RING_OFFSET             where the weights begin in shared memory; x follows
 *   TAKES_REGISTERS         the producer is a whole warpgroup, which gives its registers to the others */
template <class C> struct bz_ring {
    static constexpr int SHARERS = C::IN_TURNS ? 1 : C::GROUPS, ROWS = 64 * C::BLOCKS * SHARERS, WARPS = 4 * C::GROUPS;
    static constexpr int CLUSTER = C::SPLIT ? C::SPLIT : C::PAIR, ROW_BYTES = C::DEPTH * C::ELEMENT;
    typedef bz_feed<C, ROWS> feed;
    typedef typename feed::corner corner;
    typedef typename C::sum sums[C::BLOCKS][C::COLUMNS / 2];
    static constexpr int PIECE_BYTES = C::COLUMNS * ROW_BYTES, PIECES = C::PARTS * feed::TAPS; /* of a step's weights */
    static constexpr int X_SLOT = (feed::X_BYTES + 1023) / 1024 * 1024, WEIGHT_SLOT = (PIECES * PIECE_BYTES + 1023) / 1024 * 1024;

    const bz_hopper_arguments &p;
    bz_u32 memory;
    int warp, lane, rank, first_step, step_count;
    int stage, parity; /* this thread's place in the ring */

    __device__ bz_u32 full(int s) const { return memory + 8 * s; }
    __device__ bz_u32 empty(int s) const { return full(BZ_HOPPER_MOST_STAGES + s); }
    __device__ bz_u32 turn(int group) const { return empty(BZ_HOPPER_MOST_STAGES + group); }
    __device__ bz_u32 delivered(int w) const { return turn(2 + w); } /* a warp's residual */
    __device__ bz_u32 scratch() const { return memory + BZ_HOPPER_HEAD_BYTES; } /* the epilogue's, up to the ring */
    __device__ bz_u32 x_tile(int s) const { return memory + p.x_offset + s * X_SLOT; }
    __device__ bz_u32 weight_tile(int s, int step) const { return memory + C::RING_OFFSET + (keeps_weights() ? step : s) * WEIGHT_SLOT; }
    __device__ bool keeps_weights() const { return !C::SPLIT && C::PAIR == 1 && p.keeps_weights; }
    __device__ bz_u32 place(int tile) const { return !C::SPLIT && p.backwards ? p.tiles - 1 - tile : tile; }
    __device__ corner corner_of(int tile) const { return feed::corner_of(p, place(tile) / p.column_tiles * C::PAIR + (C::PAIR > 1 ? rank : 0)); }
    __device__ int first_column(int tile) const { return place(tile) % p.column_tiles * C::COLUMNS; }
    __device__ int first_tile() const { return blockIdx.x / CLUSTER; }
    __device__ int tile_stride() const { return gridDim.x / CLUSTER; }
    __device__ int first_block() const { return C::IN_TURNS ? 0 : warp / 4 * C::BLOCKS; }
    __device__ int warp_row(int block) const { return (first_block() + block) * 64 + warp % 4 * 16; } /* in the tile */

    __device__ void await_previous() const {
        if (p.leads)
            bz_await_previous();
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
        if (!p.follows)
            bz_await_previous();
    }

    __device__ void advance() {
        if (++stage == p.stages)
            stage = 0, parity ^= 1;
    }

    /* `step` counts from this block's first. */
    __device__ int weights_of(int step, int piece) const {
        return piece % C::PARTS * p.steps * C::DEPTH + feed::weights_of(p, first_step + step, piece / C::PARTS);
    }

    __device__ void load_weights(int s, int step, int column) const {
        bz_barrier_expect(full(s), feed::X_BYTES + PIECES * PIECE_BYTES);
        BZ_UNROLL for (int piece = 0; piece < PIECES; piece++) {
            bz_u32 to = weight_tile(s, step) + piece * PIECE_BYTES;
            if constexpr (C::PAIR > 1)
                bz_load_tile_for_pair(to + rank * (PIECE_BYTES / 2), p.weights_map, full(s), weights_of(step, piece), column + rank * (C::COLUMNS / 2));
            else
                bz_load_tile(to, p.weights_map, full(s), weights_of(step, piece), column);
        }
    }

    /* Weights are constants, so they are on their way while the kernel before this one still runs. */
    __device__ void produce() {
        int tile = first_tile(), column = first_column(tile), channel = bz_first_channel<C>(p, column), ahead = min(p.stages, step_count);
        for (int i = 0; i < ahead; i++)
            load_weights(i, i, column);
        for (int i = ahead; C::SPLIT && tile < p.column_tiles && i < step_count; i++)
            BZ_UNROLL for (int piece = 0; piece < PIECES; piece++) bz_prefetch_tile(p.weights_map, weights_of(i, piece), column);
        auto c = feed::start_of(p, corner_of(tile), first_step);
        await_previous();
        for (bool has_weights = false;; has_weights = keeps_weights()) {
            for (int i = 0; i < step_count; i++, advance()) {
                if (i >= ahead) {
                    bz_barrier_wait(empty(stage), parity ^ 1);
                    if (has_weights)
                        bz_barrier_expect(full(stage), feed::X_BYTES);
                    else
                        load_weights(stage, i, column);
                }
                feed::load_x(p, x_tile(stage), full(stage), c, channel);
            }
            if (C::SPLIT || (tile += tile_stride()) >= p.tiles)
                return;
            ahead = 0, column = first_column(tile), channel = bz_first_channel<C>(p, column), c = feed::start_of(p, corner_of(tile), 0);
        }
    }

    __device__ void release(int s) const {
        if constexpr (C::PAIR > 1) {
            if (lane < 2)
                asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(bz_in_block(empty(s), lane)) : "memory");
        } else if (lane == 0) {
            bz_barrier_arrive(empty(s));
        }
    }

    /* A tile's sums, from operands that the tensor cores read themselves. `before` is called ahead of each step. */
    template <class Hook> __device__ void multiply(sums &d, Hook before) {
        int previous = 0;
        for (int i = 0; i < step_count; i++) {
            before(i);
            bz_barrier_wait(full(stage), parity);
            bz_u64 x = feed::describe(x_tile(stage) + feed::offset_of(first_block(), 0));
            bz_u64 weights = bz_describe_tile<ROW_BYTES / 2>(weight_tile(stage, i));
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            BZ_UNROLL for (int tap = 0; tap < feed::TAPS; tap++)
                BZ_UNROLL for (int k = 0; k < ROW_BYTES / 32; k++)
                    BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
                        C::multiply(d[block], x + feed::offset_of(block, tap) / 16 + 2 * k, weights + tap * PIECE_BYTES / 16 + 2 * k, i > 0 || tap > 0 || k > 0);
            asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (i > 0)
                release(previous);
            previous = stage;
            advance();
        }
        if (C::IN_TURNS && lane == 0)
            bz_barrier_arrive(turn(warp / 4 ^ 1));
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) bz_pin(d[block]);
        release(previous);
    }

    __device__ void skip_tile() {
        stage += step_count;
        parity ^= (bz_u32)stage / p.stages & 1;
        stage = (bz_u32)stage % p.stages;
    }

    /* Calls `work` with each of this warpgroup's tiles, and how many it has had. That calls `await_turn`, then `multiply`. */
    template <class Work> __device__ void for_each_tile(Work work) {
        int group = C::IN_TURNS ? warp / 4 : 0, round = 0;
        if (group)
            skip_tile();
        await_previous();
        for (int tile = first_tile() + group * tile_stride(); tile < p.tiles; tile += (C::IN_TURNS ? 2 : 1) * tile_stride(), round++) {
            work(tile, round);
            if (C::IN_TURNS)
                skip_tile();
        }
    }

    __device__ void await_turn(int round) const {
        if (C::IN_TURNS)
            bz_barrier_wait(turn(warp / 4), (round ^ warp / 4 ^ 1) & 1);
    }

    /* Each block of the cluster gets every block's sums for its share of the columns, and adds them in a fixed order.
     * Bulk copies and asynchronous stores were no faster than these plain ones. */
    template <int OWN> __device__ void exchange(typename C::sum (&d)[C::COLUMNS / 2]) const {
        const bz_u32 *words = (const bz_u32 *)d;
        constexpr int SLOT = 32 * 16;
        bz_u32 inbox = scratch() + warp * C::SPLIT * OWN * SLOT;
        BZ_UNROLL for (int j = 0; j < C::COLUMNS / 8; j++)
            asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(
                             bz_in_block(inbox + (rank * OWN + j % OWN) * SLOT + lane * 16, j / OWN)),
                         "r"(words[4 * j]), "r"(words[4 * j + 1]), "r"(words[4 * j + 2]), "r"(words[4 * j + 3]) : "memory");
        bz_cluster_sync();
        BZ_UNROLL for (int i = 0; i < C::SPLIT * OWN; i++) {
            union {
                bz_u32 words[4];
                typename C::sum sums[4];
            } part;
            asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(part.words[0]), "=r"(part.words[1]), "=r"(part.words[2]), "=r"(part.words[3])
                         : "r"(inbox + i * SLOT + lane * 16));
            BZ_UNROLL for (int j = 0; j < 4; j++) d[i % OWN * 4 + j] = i < OWN ? part.sums[j] : d[i % OWN * 4 + j] + part.sums[j];
        }
    }

    /* `d` has COUNT sums, for the warp's 16 rows of a block. */
    template <int COUNT> __device__ void recompute_nans(float *d, corner at, int block, int column) const {
        bz_recompute_nans<C, COUNT>(p, d, [&](int i, int &own_row, int &own_column) {
            own_row = feed::row_of(p, at, warp_row(block) + lane / 4 + (i & 2) * 4), own_column = column + i / 4 * 8 + lane % 4 * 2 + i % 2;
        });
    }

    __device__ void prepare_barriers() const {
        if (lane < p.stages) {
            bz_barrier_init(full(lane), 1);
            bz_barrier_init(empty(lane), 4 * SHARERS * C::PAIR);
        }
        if (lane < 2)
            bz_barrier_init(turn(lane), 4);
        if (lane < WARPS)
            bz_barrier_init(delivered(lane), 1);
        if (lane < (C::SPLIT || C::ELEMENT != 2 ? 2 : C::HAS_RESIDUAL ? 4 : 3))
            bz_prefetch_map(p.x_map + 16 * lane);
        bz_publish_barriers();
    }

    /* `Consumer` adds the functions `consume_tiles` and `consume_one_tile` to this struct. */
    template <class Consumer> static __device__ void run(const bz_hopper_arguments &p) {
        extern __shared__ __align__(1024) unsigned char bz_hopper_memory[];
        Consumer k = {{p, (bz_u32)__cvta_generic_to_shared(bz_hopper_memory), __shfl_sync(~0u, (int)threadIdx.x / 32, 0),
                       (int)threadIdx.x % 32, (int)(blockIdx.x % CLUSTER), 0, p.tile_steps}};
        if (C::SPLIT > 1) {
            k.first_step = k.rank * p.steps / CLUSTER;
            k.step_count = (k.rank + 1) * p.steps / CLUSTER - k.first_step;
        }
        if (k.warp == WARPS)
            k.prepare_barriers();
        if (CLUSTER > 1)
            bz_cluster_sync();
        else
            __syncthreads();
        if (k.warp < WARPS) {
            if constexpr (C::TAKES_REGISTERS != 0)
                asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
            if constexpr (C::SPLIT > 0)
                k.consume_one_tile();
            else
                k.consume_tiles();
        } else {
            if constexpr (C::TAKES_REGISTERS != 0)
                asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
            if (k.lane == 0 && (!C::TAKES_REGISTERS || k.warp == WARPS)) {
                k.produce();
                if (p.follows && blockIdx.x == gridDim.x - 1)
                    bz_await_previous();
            }
        }
        if (C::PAIR > 1) /* the other block may still signal this one */
            bz_cluster_sync();
    }
};

/* C++ does not look in a base that is a template. */
#define BZ_USE_RING                                                                                                    \
    typedef bz_ring<C> ring;                                                                                           \
    typedef typename ring::feed feed;                                                                                  \
    typedef typename ring::corner corner;                                                                              \
    typedef typename ring::sums sums;                                                                                  \
    using ring::WARPS, ring::CLUSTER, ring::ROW_BYTES, ring::p, ring::warp, ring::lane, ring::rank, ring::step_count,   \
        ring::stage, ring::parity, ring::full, ring::delivered, ring::scratch, ring::x_tile, ring::weight_tile,         \
        ring::corner_of, ring::first_column, ring::first_tile, ring::warp_row, ring::await_previous, ring::await_turn,  \
        ring::for_each_tile, ring::advance, ring::release


template <class C> struct bz_hopper_halves : bz_ring<C> {
    BZ_USE_RING;
    static constexpr int PANEL_BYTES = 16 * C::PANEL * 2, PANELS = C::COLUMNS / C::PANEL;
    static constexpr int BIAS_BYTES = (WARPS * C::COLUMNS * 2 + 1023) / 1024 * 1024;

    __device__ bz_u32 biases() const { return scratch() + warp * C::COLUMNS * 2; }
    __device__ bz_u32 panel(int block, int index) const { return scratch() + BIAS_BYTES + ((warp * C::BLOCKS + block) * PANELS + index) * PANEL_BYTES; }

    __device__ void request_residual(corner at, int column) const {
        bz_await_stores_read();
        bz_barrier_expect(delivered(warp), C::BLOCKS * PANELS * PANEL_BYTES);
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
            BZ_UNROLL for (int i = 0; i < PANELS; i++)
                feed::load_panel(p, panel(block, i), delivered(warp), at, warp_row(block), column + i * C::PANEL);
    }

    /* Two neighbouring elements. */
    __device__ bz_u32 finish(float left, float right, bz_u32 bias, bz_u32 residual) const {
        if (C::HAS_BIAS)
            left += C::decode(bias), right += C::decode(bias >> 16);
        if (C::HAS_RESIDUAL)
            left += C::decode(residual), right += C::decode(residual >> 16);
        return C::encode(C::activate(left, p.low, p.high), C::activate(right, p.low, p.high));
    }

    /* Sixteen rows by sixteen columns, from the sums to their place in a swizzled panel. */
    __device__ void finish_square(const float *d, bz_u32 base, int square, int column) const {
        bz_u32 address = base + bz_square_offset<C::PANEL>(square, lane), words[4] = {}, bias[2] = {};
        if (C::HAS_BIAS)
            asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(bias[0]), "=r"(bias[1])
                         : "r"(biases() + column * 2 + (lane & 8) * 2));
        if (C::HAS_RESIDUAL)
            bz_load_square(words, address);
        BZ_UNROLL for (int i = 0; i < 4; i++) words[i] = finish(d[2 * i], d[2 * i + 1], bias[i / 2], words[i]);
        bz_store_square(address, words);
    }

    /* Each warp has its own panels and copies, so none waits for another. */
    __device__ void store_panels(sums &d, corner at, int column, int round) const {
        if (C::HAS_RESIDUAL)
            bz_barrier_wait(delivered(warp), round & 1);
        else if (lane == 0)
            bz_await_stores_read();
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) {
            BZ_UNROLL for (int i = 0; i < PANELS; i++)
                BZ_UNROLL for (int square = 0; square < C::PANEL / 16; square++)
                    finish_square(d[block] + (i * C::PANEL + square * 16) / 2, panel(block, i), square, i * C::PANEL + square * 16);
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncwarp();
            if (lane == 0) {
                BZ_UNROLL for (int i = 0; i < PANELS; i++)
                    feed::store_panel(p, panel(block, i), at, warp_row(block), column + i * C::PANEL);
                asm volatile("cp.async.bulk.commit_group;" ::: "memory");
            }
        }
        __syncwarp();
    }

    __device__ void consume_tiles() {
        sums d = {};
        for_each_tile([&](int tile, int round) {
            corner at = corner_of(tile);
            int column = first_column(tile);
            if (C::HAS_BIAS && lane < C::COLUMNS / 8 && column + lane * 8 < p.columns)
                asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(biases() + lane * 16), "l"((const bz_u16 *)p.bias + column + lane * 8) : "memory");
            await_turn(round);
            ring::multiply(d, [&](int step) {
                /* Late enough that the last tile's result has left, and early enough to arrive in time. */
                if (C::HAS_RESIDUAL && step == step_count / 4) {
                    if (lane == 0)
                        request_residual(at, column);
                    __syncwarp();
                }
            });
            BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
                ring::template recompute_nans<C::COLUMNS / 2>(d[block], at, block, column);
            store_panels(d, at, column, round);
        });
        if (lane == 0)
            bz_await_stores_read();
    }

    /* Stays where it is written, and gives zero unless `exists`. */
    static __device__ bz_u32 load_pair(const bz_u16 *from, bool exists) {
        bz_u32 word = 0;
        asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1];}" : "+r"(word) : "l"(from), "r"((int)exists) : "memory");
        return word;
    }

    /* For small problems, where the time is latency: operands of the epilogue wait in registers, and stores are direct. */
    __device__ void consume_one_tile() {
        constexpr int OWN = C::COLUMNS / 8 / CLUSTER;
        sums d = {};
        bz_u32 bias[OWN] = {}, words[2][OWN] = {};
        corner at = corner_of(first_tile());
        int row = feed::row_of(p, at, warp_row(0) + lane / 4), column = first_column(first_tile()) + rank * OWN * 8;
        const bz_u16 *residual = (const bz_u16 *)p.residual + (bz_i64)row * p.columns + column;
        bz_u16 *results[2] = {(bz_u16 *)p.result + row * p.result_pitch + column, (bz_u16 *)p.result + (row + 8) * p.result_pitch + column};
        bool has_row[2] = {row < p.rows, row + 8 < p.rows}, is_odd = lane % 2;
        int groups = (p.columns - column) / 8;
        await_previous();
        BZ_UNROLL for (int j = 0; j < OWN; j++) {
            if (C::HAS_BIAS)
                bias[j] = load_pair((const bz_u16 *)p.bias + column + 8 * j + lane % 4 * 2, j < groups);
            BZ_UNROLL for (int half = 0; C::HAS_RESIDUAL && half < 2; half++)
                words[half][j] = load_pair(residual + half * 8LL * p.columns + 8 * j + lane % 4 * 2, j < groups && has_row[half]);
        }
        ring::multiply(d, [](int) {});
        if constexpr (C::SPLIT > 1)
            ring::template exchange<OWN>(d[0]);
        ring::template recompute_nans<4 * OWN>(d[0], at, 0, column);
        BZ_UNROLL for (int i = 0; i < 2 * OWN; i++)
            words[i % 2][i / 2] = finish(d[0][2 * i], d[0][2 * i + 1], bias[i / 2], words[i % 2][i / 2]);
        /* Neighbours trade words, so that a store fills whole 32-byte sectors. */
        BZ_UNROLL for (int half = 0; half < 2; half++) {
            BZ_UNROLL for (int j = 0; j + 1 < OWN; j += 2) {
                bz_u32 traded = bz_shuffle_word(is_odd ? words[half][j] : words[half][j + 1], 1);
                if (j + is_odd < groups && has_row[half])
                    *(bz_packet8 *)(results[half] + 8 * (j + is_odd) + (lane & 2) * 2) = {is_odd ? traded : words[half][j], is_odd ? words[half][j + 1] : traded};
            }
            if (OWN % 2 && OWN <= groups && has_row[half])
                *(bz_u32 *)(results[half] + 8 * (OWN - 1) + lane % 4 * 2) = words[half][OWN - 1];
        }
    }
};

#define BZ_ENTRY hopper_eba94b08d240
extern "C" __global__ void __launch_bounds__(288, 2)
BZ_ENTRY(const __grid_constant__ bz_hopper_arguments p) {
  struct recipe {
    typedef float sum;
    enum {
      BLOCKS = 1, ACROSS = 0, COLUMNS = 32, DEPTH = 16, GROUPS = 2, IN_TURNS = 0,
      PAIR = 1, SPLIT = 0, PANEL = 32, RING_OFFSET = 10240, TAKES_REGISTERS = 0,
    };
    enum {
      ELEMENT = 2, PARTS = 1, SPATIAL = 2, IS_GROUPED = 0, HAS_BIAS = 1, HAS_RESIDUAL = 0,
      RECOMPUTES = 0,
    };
    static __device__ float activate(float x, float low, float high) { return bz_activate_none(x, low, high); }
    static __device__ float decode(bz_u32 bits) { return bz_decode_float16(bits); }
    static __device__ bz_u32 encode(float a, float b) { return bz_encode_pair_float16(a, b); }
    static __device__ void multiply(float (&d)[16], bz_u64 x, bz_u64 w, int adds) {
      asm volatile("{.reg .pred p; setp.ne.b32 p, %16, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, %18, %17, p, 1, 1, 0, 0;}"
        : "+f"(d[0]),"+f"(d[1]),"+f"(d[2]),"+f"(d[3]),"+f"(d[4]),"+f"(d[5]),"+f"(d[6]),"+f"(d[7]),"+f"(d[8]),"+f"(d[9]),"+f"(d[10]),"+f"(d[11]),"+f"(d[12]),"+f"(d[13]),"+f"(d[14]),"+f"(d[15])
        : "r"(adds), "l"(w), "l"(x));
    }
  };
  bz_ring<recipe>::run<bz_hopper_halves<recipe>>(p);
}

#undef BZ_ENTRY
