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

/* Eight rows of uint8 by eight columns of int8, over 16 bytes. */
BZ_FUNCTION void bz_mma_bytes_m8(int *d, bz_u32 a, bz_u32 b) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(d[0]), "+r"(d[1]) : "r"(a), "r"(b));
}
/* Four int32 as uint8, the first in the lowest bits. */
BZ_FUNCTION bz_u32 bz_saturate_bytes(const bz_u32 *four) {
    bz_u32 word;
    asm("{.reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0; cvt.pack.sat.u8.s32.b32 %0, %2, %1, high;}"
        : "=r"(word) : "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]));
    return word;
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
BZ_FUNCTION void bz_mma_bytes(int *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* a * b + c in each half. */
template <bool IS_BFLOAT> BZ_FUNCTION bz_u32 bz_fma_halves(bz_u32 a, bz_u32 b, bz_u32 c) {
    if constexpr (IS_BFLOAT)
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}
/* Written so, it becomes a selector on the operand of the instruction that uses it. */
BZ_FUNCTION bz_u32 bz_repeat_half(bz_u32 word, bool upper) {
    bz_u16 halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
    asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[upper]));
    return word;
}
/* (word & mask) | bits, for which the compiler would take two instructions. */
BZ_FUNCTION bz_u32 bz_and_or(bz_u32 word, bz_u32 mask, bz_u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}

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
            BZ_UNROLL for (int i = 0; i < 8; i++) held.w[i / 2] |= 2 * i < bytes ? (bz_u32)((const bz_u16 *)from)[i] << i % 2 * 16 : 0;
    }
    __device__ void land(bz_u32 to) const { bz_store_shared(to, held.w); }
};
BZ_FUNCTION void bz_commit_copies() {}
template <int PENDING> BZ_FUNCTION void bz_await_copies() {}

BZ_FUNCTION void bz_mma_float16(float *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) {
    bz_mma_float16_k8(d, a[0], a[1], b0);
    bz_mma_float16_k8(d, a[2], a[3], b1);
}
BZ_FUNCTION void bz_mma_bytes(int *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) {
    BZ_UNROLL for (int i = 0; i < 4; i++) bz_mma_bytes_m8(d + i % 2 * 2, a[i], i < 2 ? b0 : b1);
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
