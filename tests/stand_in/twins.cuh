/* What comes before the tensor-core kernels, which are C++: CUDA's own words, and the twins of the functions that hold
 * PTX, which twins.c defines. BZ_WARP_ARCH is the target, so a kernel cannot use what its card lacks. */
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define __expf __builtin_expf
#define __fdividef(a, b) ((float)(a) / (b))
#define __saturatef(x) fminf(fmaxf(x, 0), 1)
#define __fmul_rn(a, b) ((float)(a) * (b))
#define __fadd_rn(a, b) ((float)(a) + (b))
#define bz_quick_tanh __builtin_tanhf
#define bz_exp2 __builtin_exp2f
#define bz_prefetch(from) ((void)*(const volatile char *)(from))
#define bz_dynamic_shared() 0u
#define __syncwarp() stand_in_any(0)
#define __any_sync(lanes, condition) stand_in_any(condition)
#define __shfl_sync(lanes, value, lane) stand_in_broadcast(value, lane)
#define __shfl_xor_sync(lanes, value, mask) bz_f32_of_bits(bz_shuffle_word(bz_bits_of_f32(value), mask))

static inline int min(int a, int b) { return a < b ? a : b; }
static inline int max(int a, int b) { return a > b ? a : b; }

static inline int __float2int_rn(float x) { return x != x ? 0 : __builtin_fmin(__builtin_fmax(__builtin_rint(x), -0x1p31), 0x1p31 - 1); }
static inline unsigned __byte_perm(unsigned a, unsigned b, unsigned places) {
    unsigned word = 0;
    for (int i = 0; i < 4; i++)
        word |= (((unsigned long long)b << 32 | a) >> 8 * (places >> 4 * i & 7) & 255) << 8 * i;
    return word;
}
static inline unsigned bz_saturate_bytes(const unsigned *four) {
    unsigned word = 0;
    for (int i = 0; i < 4; i++)
        word |= (unsigned)min(max(four[i], 0), 255) << 8 * i;
    return word;
}

extern "C" {
bool stand_in_any(bool condition);
unsigned stand_in_broadcast(unsigned word, int lane);
unsigned bz_load_shared_word(unsigned address);
void bz_store_shared_word(unsigned address, unsigned word);
void bz_load_shared(unsigned *w, unsigned address);
void bz_store_shared(unsigned address, const unsigned *w);
void bz_load_fresh(unsigned *w, const void *from);
unsigned bz_count_arrival(unsigned *counter, unsigned last);
void bz_load_square(unsigned *w, unsigned address);
void bz_load_square_transposed(unsigned *w, unsigned address);
void bz_mma_float16_k8(float *d, unsigned a0, unsigned a1, unsigned b);
void bz_mma_bytes_m8(int *d, unsigned a, unsigned b);
#if BZ_WARP_ARCH >= 800
void bz_mma_bytes(int *d, const unsigned *a, unsigned b0, unsigned b1);
void bz_mma_float16(float *d, const unsigned *a, unsigned b0, unsigned b1);
void bz_mma_bfloat16(float *d, const unsigned *a, unsigned b0, unsigned b1);
void bz_mma_tf32(float *d, const unsigned *a, unsigned b0, unsigned b1);
unsigned stand_in_fma_halves(unsigned a, unsigned b, unsigned c, bool is_bfloat);
unsigned bz_round_tf32(float x);
void bz_copy_async(unsigned to, const void *from, int bytes);
#define bz_copy_whole_async(to, from, exists) bz_copy_async(to, from, (exists) ? 16 : 0)
void bz_commit_copies(void);
void stand_in_await_copies(int pending);
#endif
}
#if BZ_WARP_ARCH >= 800
#define bz_and_or(word, mask, bits) (((word) & (mask)) | (bits))
#define bz_repeat_half(word, upper) (((word) >> 16 * (upper) & 0xffff) * 0x10001)
template <bool IS_BFLOAT> static unsigned bz_fma_halves(unsigned a, unsigned b, unsigned c) { return stand_in_fma_halves(a, b, c, IS_BFLOAT); }
template <int PENDING> static void bz_await_copies() { stand_in_await_copies(PENDING); }
#endif
