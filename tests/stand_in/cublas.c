/* cuBLASLt's product. As with the real one, an algorithm suits only the shape and the alignments that it was chosen
 * for. Of the two that are offered, the second needs a workspace. With STAND_IN_UPGRADED it offers two others, and
 * for STAND_IN_NO_ALGORITHM columns none. Its ReLU turns NaN into 0. */
#include "backends/cuda/cublas/api.h"
#include "product.h"

enum { INVALID_ARGUMENT = 7, NOT_SUPPORTED = 15, ATTRIBUTES = 16, WORKSPACE = 4096 };
/* The words of an algorithm. Four alignments follow, for A to D. */
enum { NUMBER, SHAPE, ALIGNMENTS };

/* Any kind of descriptor. */
typedef struct object {
    int type;
    int64_t rows, columns, leading;
    uint64_t attributes[ATTRIBUTES];
} object;

static int create(object **o, object value) {
    *o = stand_in_create(sizeof **o);
    if (*o)
        **o = value;
    return *o ? 0 : BZ_CUBLAS_STATUS_ALLOC_FAILED;
}

/* Each kind of descriptor has one attribute that we use of 8 bytes, and the rest have 4. */
static int set(object *o, int attribute, int wide_attribute, const void *value, size_t size) {
    if (stand_in_fails())
        return INVALID_ARGUMENT;
    if (attribute < 0 || attribute >= ATTRIBUTES || size != (attribute == wide_attribute ? 8 : 4))
        return stand_in_refuse(INVALID_ARGUMENT, "an attribute is unknown, or has the wrong size");
    o->attributes[attribute] = size == 8 ? *(const uint64_t *)value : *(const uint32_t *)value;
    return 0;
}

EXPORT size_t cublasLtGetVersion(void) { return STAND_IN_TOOLKIT * 10000 + 100; }
EXPORT const char *cublasLtGetStatusString(int status) { return status ? "refused by the stand-in" : "success"; }
EXPORT int cublasLtCreate(object **handle) { return create(handle, (object){0}); }
EXPORT int cublasLtMatmulPreferenceCreate(object **preference) { return create(preference, (object){0}); }
EXPORT int cublasLtDestroy(object *o) { return stand_in_destroy(o); }
EXPORT int cublasLtMatmulDescDestroy(object *o) { return stand_in_destroy(o); }
EXPORT int cublasLtMatrixLayoutDestroy(object *o) { return stand_in_destroy(o); }
EXPORT int cublasLtMatmulPreferenceDestroy(object *o) { return stand_in_destroy(o); }

EXPORT int cublasLtMatmulDescCreate(object **operation, int compute_type, int scale_type) {
    bool wide = compute_type == BZ_CUBLAS_COMPUTE_64F;
    return scale_type == (wide ? BZ_CUDA_R_64F : BZ_CUDA_R_32F) ? create(operation, (object){scale_type})
                                                                : INVALID_ARGUMENT;
}

EXPORT int cublasLtMatrixLayoutCreate(object **layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    return create(
        layout,
        (object){type, (int64_t)rows, (int64_t)columns, leading, {[BZ_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1}});
}

EXPORT int cublasLtMatmulDescSetAttribute(object *o, int attribute, const void *value, size_t size) {
    return set(o, attribute, BZ_CUBLASLT_MATMUL_DESC_BIAS_POINTER, value, size);
}

EXPORT int cublasLtMatrixLayoutSetAttribute(object *o, int attribute, const void *value, size_t size) {
    return set(o, attribute, BZ_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, value, size);
}

EXPORT int cublasLtMatmulPreferenceSetAttribute(object *o, int attribute, const void *value, size_t size) {
    return set(o, attribute, BZ_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, value, size);
}

EXPORT int cublasLtMatmulAlgoConfigGetAttribute(const bz_cublas_algorithm *algorithm, int attribute, int32_t *value,
                                                size_t size, size_t *written) {
    *value = attribute == BZ_CUBLASLT_ALGO_CONFIG_ID ? (int32_t)algorithm->data[NUMBER] : 0;
    *written = sizeof *value;
    return size == sizeof *value ? 0 : INVALID_ARGUMENT;
}

static element_type type_of(int code) {
    return code == BZ_CUDA_R_16F ? HALF : code == BZ_CUDA_R_16BF ? BFLOAT : code == BZ_CUDA_R_32F ? FLOAT : DOUBLE;
}

static double relu(double x) { return x > 0 ? x : 0; }
static double gelu(double x) { return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

static bool view(const product *p, const object *layout, uint64_t operation, int rows, int columns, matrix *x) {
    *x = (matrix){NULL, operation == BZ_CUBLAS_OP_T, layout->leading,
                  (int64_t)layout->attributes[BZ_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]};
    return layout->rows == (x->transposed ? columns : rows) && layout->columns == (x->transposed ? rows : columns) &&
           type_of(layout->type) == p->type &&
           layout->attributes[BZ_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] == (uint64_t)p->batch;
}

static bool describe(product *p, const object *operation, const object *a, const object *b, const object *c,
                     const object *d) {
    const uint64_t *settings = operation->attributes;
    uint64_t a_operation = settings[BZ_CUBLASLT_MATMUL_DESC_TRANSA],
             epilogue = settings[BZ_CUBLASLT_MATMUL_DESC_EPILOGUE];
    *p = (product){type_of(d->type), (int)d->rows, (int)d->columns, (int)(a_operation ? a->rows : a->columns),
                   (int)d->attributes[BZ_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]};
    if (epilogue & BZ_CUBLASLT_EPILOGUE_BIAS)
        memcpy((void *)&p->bias, &settings[BZ_CUBLASLT_MATMUL_DESC_BIAS_POINTER], sizeof p->bias);
    p->activation = epilogue & BZ_CUBLASLT_EPILOGUE_RELU ? relu : epilogue & BZ_CUBLASLT_EPILOGUE_GELU ? gelu : NULL;
    bool sound = epilogue != 0 && view(p, a, a_operation, p->m, p->k, &p->a) &&
                 view(p, b, settings[BZ_CUBLASLT_MATMUL_DESC_TRANSB], p->k, p->n, &p->b) &&
                 view(p, c, BZ_CUBLAS_OP_N, p->m, p->n, &p->c) && view(p, d, BZ_CUBLAS_OP_N, p->m, p->n, &p->d);
    return sound || stand_in_refuse(false, "the matrices do not fit the product");
}

static uint64_t shape_of(const product *p) { return (uint64_t)p->m << 42 ^ (uint64_t)p->n << 21 ^ (uint64_t)p->k; }

EXPORT int cublasLtMatmulAlgoGetHeuristic(object *handle, object *operation, object *a, object *b, object *c, object *d,
                                          object *preference, int wanted, bz_cublas_result *results, int *count) {
    const uint64_t *alignments = &preference->attributes[BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES];
    product p;
    if (stand_in_fails() || !handle || wanted < 1 || !describe(&p, operation, a, b, c, d))
        return INVALID_ARGUMENT;
    if (p.n == stand_in_number("STAND_IN_NO_ALGORITHM", -1))
        return NOT_SUPPORTED;
    *count = wanted > 1 && preference->attributes[BZ_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES] >= WORKSPACE ? 2 : 1;
    uint64_t first = getenv("STAND_IN_UPGRADED") ? 2 : 0;
    for (int i = 0; i < *count; i++)
        results[i] = (bz_cublas_result){
            {{first + (uint64_t)i, shape_of(&p), alignments[0], alignments[1], alignments[2], alignments[3]}},
            (size_t)i * WORKSPACE};
    return 0;
}

EXPORT int cublasLtMatmul(object *handle, object *operation, const void *alpha, const void *a, object *a_layout,
                          const void *b, object *b_layout, const void *beta, const void *c, object *c_layout, void *d,
                          object *d_layout, const bz_cublas_algorithm *algorithm, void *workspace,
                          size_t workspace_size, void *stream) {
    product p;
    if (!handle || !describe(&p, operation, a_layout, b_layout, c_layout, d_layout))
        return INVALID_ARGUMENT;
    matrix *matrices[] = {&p.a, &p.b, &p.c, &p.d};
    const void *data[] = {a, b, c, d};
    bool suits =
        algorithm->data[SHAPE] == shape_of(&p) && (uintptr_t)workspace % 256 == 0 &&
        (algorithm->data[NUMBER] % 2 == 0 || (workspace_size >= WORKSPACE && stand_in_owns(workspace, workspace_size)));
    for (int i = 0; i < 4; i++) {
        matrices[i]->data = data[i];
        uint64_t addresses = (uintptr_t)data[i] | (uint64_t)matrices[i]->stride * element_size(p.type);
        suits = suits && (addresses & (algorithm->data[ALIGNMENTS + i] - 1)) == 0;
    }
    if (STAND_IN_TOOLKIT > 12 && stand_in_capability() < 75)
        return stand_in_refuse(NOT_SUPPORTED, "there is no code for this card");
    if (!suits)
        return stand_in_refuse(NOT_SUPPORTED, "the algorithm was chosen for another shape, alignment or workspace");
    p.alpha = load_element(type_of(operation->type), alpha, 0);
    p.beta = load_element(type_of(operation->type), beta, 0);
    return enqueue_product(stream, &p) ? INVALID_ARGUMENT : 0;
}
