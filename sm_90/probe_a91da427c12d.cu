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


#define BZ_ENTRY probe_a91da427c12d
BZ_KERNEL(1) BZ_ENTRY() {}
#undef BZ_ENTRY
