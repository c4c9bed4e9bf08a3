/* The simd engine: float32 and 8-bit kernels for the CPU's vector units.
 *
 * The engine is a table of methods, each one way to compute one operation. A method reads its dimensions at each
 * launch, so that one kernel serves every batch, image size and sentence length up to the extents' bounds. */
#ifndef BZ_BACKENDS_CPU_SIMD_SIMD_H
#define BZ_BACKENDS_CPU_SIMD_SIMD_H

#include "backends/cpu/simd/compact.h"
#include "engine/weights.h"

typedef struct bz_simd bz_simd;

typedef struct bz_simd_method {
    bz_op op; /* BZ_OP_CONV also stands for BZ_OP_CONV_TRANSPOSE */
    const char *label;
    int variant; /* tells methods that share their functions apart */
    /* Declines what it cannot do. Types have been checked. */
    bool (*accepts)(const bz_simd *k, bz_error *err);
    /* Estimated cycles, which rank the methods of one operation. Without it, a method is the first choice. */
    double (*cost)(const bz_simd *k);
    /* Fetches weights and sizes the workspace. May be NULL. */
    bool (*prepare)(bz_simd *k, bz_build_env *env, bz_error *err);
    void (*run)(const bz_simd *k, const bz_launch *launch);
    bool integers; /* its inputs are int8 or uint8, not float32 */
    /* In place of `run`, for one that may take long, and so heeds the launch's watch. */
    bool (*run_watched)(const bz_simd *k, const bz_launch *launch, bz_error *err);
    const char *packing; /* the name of its form of the weights, where other methods compete with it by size */
} bz_simd_method;

extern const bz_simd_method bz_simd_matmul, bz_simd_matmul_rows, bz_simd_conv;
extern const bz_simd_method bz_simd_winograd_2, bz_simd_winograd_4, bz_simd_slide, bz_simd_pool;
extern const bz_simd_method bz_simd_softmax, bz_simd_layer_norm, bz_simd_attention;
extern const bz_simd_method bz_simd_conv_weights, bz_simd_winograd_weights, bz_simd_winograd_pairs;
extern const bz_simd_method bz_simd_matmul_dots, bz_simd_matmul_corrected, bz_simd_matmul_pairs, bz_simd_pool_bytes;
extern const bz_simd_method bz_simd_conv_dots, bz_simd_conv_corrected, bz_simd_conv_pairs, bz_simd_conv_channels;
extern const bz_simd_method bz_simd_matmul_blocks, bz_simd_matmul_block_dots, bz_simd_matmul_block_pairs;
extern const bz_simd_method bz_simd_matmul_unpacked, bz_simd_attention_decode, bz_simd_cells;
extern const bz_simd_method bz_simd_matmul_amx, bz_simd_matmul_bfloats, bz_simd_matmul_amx_bfloats;
extern const bz_simd_method bz_simd_conv_amx, bz_simd_conv_bfloats, bz_simd_conv_amx_bfloats;

/* All that a packed form depends on, beside the weights themselves. */
typedef struct bz_simd_form {
    bz_isa isa;
    int variant;
    int64_t transposed; /* a truth, wide enough to leave no gap */
    bz_window window;   /* with no padding */
} bz_simd_form;

typedef void bz_simd_packer(const void *form, const bz_tensor *source, void *packed, bz_pool *pool);

struct bz_simd {
    bz_kernel kernel;
    const bz_simd_method *method;
    const bz_problem *p;
    bz_pool *pool;
    int threads;
    bz_simd_form form;
    const bz_product_kernels *products;
    const float *weights;    /* the second input, packed, when it is constant */
    bz_simd_packer *pack;    /* else this packs it at each launch */
    bz_compact compact;      /* or, in fewer bits, this is it */
    const float *projection; /* a recurrent layer's W, packed */
    float *padding;          /* a pixel that stands for all those outside the input */
    /* The workspace holds these in turn, in floats: weights packed at launch, what threads share, and their own. */
    int64_t packed_size, shared_size, scratch_size;
    int64_t words_at; /* in what threads share: see words.h */
};

/* An input at its largest, with no strides or data. */
bz_tensor bz_simd_bound(const bz_simd *k, const bz_view *operand);
/* The size of image to choose a method for. A plan serves a whole range, so this lies between its example and a
 * quarter of its bound. The lower sizes also repay less of the memory that Winograd's weights take. */
bz_tensor bz_simd_likely(const bz_simd *k, const bz_view *operand);
static inline bz_tensor bz_simd_example(const bz_simd *k, const bz_view *v) { return bz_problem_example(k->p, v); }
/* Whether neighbours along `axis` are neighbours in memory, at all extents. A negative axis counts from the back. */
bool bz_simd_runs_along(const bz_view *operand, int axis);
/* Declines an input whose last axis does not. */
bool bz_simd_needs_rows(const bz_simd *k, int input, bz_error *err);

/* Arranges for bz_simd_weights to give the second input as `size` floats packed by `pack`. */
bool bz_simd_pack_weights(bz_simd *k, bz_build_env *env, const char *name, bz_simd_packer *pack, int64_t size,
                          bz_error *err);
/* Keeps a product's weights in 16 bits if that loses nothing, and then sets `compact` and replaces the method. It is no
 * choice of its own, since a stored choice goes by shapes and would meet other weights. */
bool bz_simd_prefer_halves(bz_simd *k, bz_build_env *env, bz_error *err);
const float *bz_simd_weights(const bz_simd *k, const bz_launch *launch);
bool bz_simd_make_padding(bz_simd *k, int64_t channels, float value, bz_error *err);
float *bz_simd_shared(const bz_simd *k, const bz_launch *launch);
void *bz_simd_scratch(const bz_simd *k, const bz_launch *launch, int thread);
bz_post_ops bz_simd_finish(const bz_simd *k, const bz_launch *launch);

/* The second-level cache that a thread can count on. Cores with more than a megabyte usually run two threads, which a
 * virtual machine may not tell. */
static inline int64_t bz_cache_floats(void) {
    return bz_min(bz_processor_info()->l2, 1 << 20) / (int64_t)sizeof(float);
}

/* How many threads a step of so many cycles is worth. */
int64_t bz_simd_threads(const bz_simd *k, double cycles);
/* Into how many tasks to cut it: a few for each thread, so that one that is held up can be helped. */
int64_t bz_simd_tasks(const bz_simd *k, double cycles);
/* Where part `index` of `parts` near-equal ones begins. */
static inline int64_t bz_part_start(int64_t count, int64_t parts, int64_t index) {
    return count / parts * index + bz_min(index, count % parts);
}
/* The size of the fewest near-equal parts that are no larger than `limit`. */
static inline int64_t bz_even_part(int64_t count, int64_t limit) {
    return count <= limit ? count : bz_ceil_div(count, bz_ceil_div(count, limit));
}

#endif
