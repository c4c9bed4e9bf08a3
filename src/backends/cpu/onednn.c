/* The engine "onednn": float32 products and convolutions through oneDNN, which brings its own OpenMP threads. */
#include "backends/cpu/onednn.h"
#include "backends/cpu/onednn_api.h"
#include "backends/operands/convolution.h"
#include "backends/operands/product.h"
#include "engine/weights.h"
#include "ir/evaluate.h"
#include "os/lock.h"

#include <string.h>

static bz_library library;
static struct { BZ_ONEDNN_CALLS(BZ_CALL_POINTER) } dnn;
static struct {
    int (*get)(void);
    void (*set)(int);
} openmp; /* NULL in a build of oneDNN that has other threads */

static bz_version version(void *handle) {
    typedef const int *getter(void);
    getter *get = (getter *)bz_library_symbol(handle, "dnnl_version");
    return get ? (bz_version){get()[0], get()[1], get()[2]} : (bz_version){0};
}

static void load(void) {
    static const char *const names[] = {BZ_ONEDNN_CALLS(BZ_CALL_NAME)};
    static const bz_library_spec spec = {
        .title = "oneDNN",
        .files = {"libdnnl.so.3", "libdnnl.so.2"},
        .variable = "DNNLROOT",
        .root = "/opt/intel/oneapi/dnnl/latest",
        .version = version,
        .minimum = {3, 4},
        .advice = "only --engines onednn needs it: install conda-forge's onednn, or set DNNLROOT",
    };
    bz_library_open(&library, &spec);
    if (!bz_library_bind(&library, (const void *)names, &dnn, sizeof dnn))
        return;
    openmp.get = (int (*)(void))bz_library_symbol(library.handle, "omp_get_max_threads");
    openmp.set = (void (*)(int))bz_library_symbol(library.handle, "omp_set_num_threads");
}

const bz_library *bz_onednn_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &library;
}

/* Gives the calling thread's earlier count, to be put back. */
static int use_threads(int count) {
    if (!openmp.get || !openmp.set)
        return count;
    int earlier = openmp.get();
    openmp.set(count);
    return earlier;
}

enum { SOURCE, WEIGHTS, RESULT, SCRATCH, BIAS, RESIDUAL, OPERANDS, MOST_OBJECTS = 32 };

typedef struct kernel {
    bz_kernel base;
    bz_epilogue epilogue;
    int threads;
    void *engine, *stream, *plan, *primitive, *packed;
    void *dense_weights; /* their layout before packing; NULL when they come with each launch */
    const void *layouts[OPERANDS];
    void *memories[OPERANDS];
    int object_count;
    struct {
        void *object;
        int (*destroy)(void *);
    } objects[MOST_OBJECTS];
} kernel;

static bool check(const char *name, int status, bz_error *err) {
    return status == 0 || bz_fail(err, status == BZ_dnnl_out_of_memory ? BRAZE_NO_MEMORY : BRAZE_UNSUPPORTED,
                                  "%s failed: %s", name, dnn.dnnl_status2str(status));
}
#define call(err, name, ...) check(#name, dnn.name(__VA_ARGS__), err)

static bool own(kernel *k, void *object, int (*destructor)(void *)) {
    k->objects[k->object_count].object = object;
    k->objects[k->object_count++].destroy = destructor;
    return true;
}
/* Makes `*object`, to be destroyed with the kernel. */
#define make(k, err, kind, object, name, ...) \
    (call(err, name, __VA_ARGS__) && own(k, object, dnn.dnnl_##kind##_destroy))

static void destroy(bz_kernel *base) {
    kernel *k = (kernel *)base;
    while (k->object_count-- > 0)
        k->objects[k->object_count].destroy(k->objects[k->object_count].object);
    bz_free(k);
}

/* With no strides, oneDNN chooses. */
static void *layout(kernel *k, int rank, const int64_t *dims, const int64_t *strides, bz_error *err) {
    void *made = NULL;
    return (strides ? make(k, err, memory_desc, made, dnnl_memory_desc_create_with_strides, &made, rank, dims,
                           BZ_dnnl_f32, strides)
                    : make(k, err, memory_desc, made, dnnl_memory_desc_create_with_tag, &made, rank, dims, BZ_dnnl_f32,
                           BZ_dnnl_format_tag_any))
               ? made
               : NULL;
}

/* Needs the result's layout. In bf16, oneDNN may round the operands, which lets it use AMX. */
static void *make_settings(kernel *k, const bz_problem *p, bz_error *err) {
    void *settings = NULL, *steps = NULL;
    k->layouts[RESIDUAL] = p->epilogue.residual ? k->layouts[RESULT] : NULL;
    bool ok = make(k, err, primitive_attr, settings, dnnl_primitive_attr_create, &settings) &&
              make(k, err, post_ops, steps, dnnl_post_ops_create, &steps) &&
              (!p->epilogue.residual ||
               call(err, dnnl_post_ops_append_binary, steps, BZ_dnnl_binary_add, k->layouts[RESULT])) &&
              call(err, dnnl_primitive_attr_set_post_ops, settings, steps) &&
              call(err, dnnl_primitive_attr_set_scratchpad_mode, settings, BZ_dnnl_scratchpad_mode_user) &&
              call(err, dnnl_primitive_attr_set_deterministic, settings, p->deterministic) &&
              call(err, dnnl_primitive_attr_set_fpmath_mode, settings,
                   p->precision == BZ_BF16 ? BZ_dnnl_fpmath_mode_bf16 : BZ_dnnl_fpmath_mode_strict);
    return ok ? settings : NULL;
}

static bool plan_convolution(kernel *k, const bz_problem *p, bz_error *err) {
    bz_dnn_convolution c;
    if (!bz_dnn_describe(p, &c, err))
        return false;
    const bz_dnn_tensor *x = &c.tensors[BZ_DNN_X], *w = &c.tensors[BZ_DNN_W], *y = &c.tensors[BZ_DNN_Y];
    int rank = (int)c.spatial + 2, grouped = c.groups > 1;
    /* Grouped weights have the groups as an axis of their own. */
    int64_t dims[BZ_DNN_MAX_SPATIAL + 3] = {c.groups},
                                      strides[BZ_DNN_MAX_SPATIAL + 3] = {w->strides[0] * (w->dims[0] / c.groups)};
    int64_t gaps[BZ_DNN_MAX_SPATIAL] = {c.dilations[0] - 1, c.dilations[1] - 1, c.dilations[2] - 1};
    memcpy(dims + grouped, w->dims, sizeof w->dims);
    memcpy(strides + grouped, w->strides, sizeof w->strides);
    dims[grouped] /= c.groups;
    void *given = layout(k, rank + grouped, dims, strides, err);
    k->dense_weights = bz_is_constant(p->inputs[1].value) ? given : NULL;
    void *weights = k->dense_weights ? layout(k, rank + grouped, dims, NULL, err) : given;
    k->layouts[SOURCE] = layout(k, rank, x->dims, x->strides, err);
    k->layouts[RESULT] = layout(k, rank, y->dims, y->strides, err);
    k->layouts[BIAS] = p->epilogue.bias ? layout(k, 1, &y->dims[1], (int64_t[]){1}, err) : NULL;
    void *settings = weights && k->layouts[SOURCE] && k->layouts[RESULT] && (k->layouts[BIAS] || !p->epilogue.bias)
                         ? make_settings(k, p, err)
                         : NULL;
    return settings &&
           make(k, err, primitive_desc, k->plan, dnnl_convolution_forward_primitive_desc_create, &k->plan, k->engine,
                BZ_dnnl_forward_inference, BZ_dnnl_convolution_direct, k->layouts[SOURCE], weights, k->layouts[BIAS],
                k->layouts[RESULT], c.strides, gaps, c.before, c.after, settings);
}

/* One that the whole batch shares has a batch of 1. */
static void *matrix_layout(kernel *k, int64_t batch, int64_t rows, int64_t columns, bz_blas_matrix m, bz_error *err) {
    int64_t whole = m.leading * (m.transposed ? columns : rows);
    int64_t strides[] = {m.batch_stride ? m.batch_stride : whole, m.transposed ? 1 : m.leading,
                         m.transposed ? m.leading : 1};
    return layout(k, 3, (int64_t[]){m.batch_stride ? batch : 1, rows, columns}, strides, err);
}

static bool plan_product(kernel *k, const bz_problem *p, bz_error *err) {
    bz_blas_weights form = bz_blas_has_weights(p) ? BZ_BLAS_BY_ROWS : BZ_BLAS_AS_GIVEN;
    if (!bz_blas_accepts(p, form, err))
        return false;
    bz_blas_product q = bz_blas_product_at(p, form, p->graph->variables.example);
    void *given = matrix_layout(k, q.batch, q.k, q.n, q.b, err);
    k->dense_weights = form == BZ_BLAS_BY_ROWS ? given : NULL;
    void *weights = k->dense_weights ? layout(k, 3, (int64_t[]){1, q.k, q.n}, NULL, err) : given;
    k->layouts[SOURCE] = matrix_layout(k, q.batch, q.m, q.k, q.a, err);
    k->layouts[RESULT] = matrix_layout(k, q.batch, q.m, q.n, (bz_blas_matrix){0, q.n, q.m * q.n}, err);
    k->layouts[BIAS] = p->epilogue.bias ? matrix_layout(k, 1, 1, q.n, (bz_blas_matrix){0, q.n}, err) : NULL;
    void *settings = weights && k->layouts[SOURCE] && k->layouts[RESULT] && (k->layouts[BIAS] || !p->epilogue.bias)
                         ? make_settings(k, p, err)
                         : NULL;
    return settings && make(k, err, primitive_desc, k->plan, dnnl_matmul_primitive_desc_create, &k->plan, k->engine,
                            k->layouts[SOURCE], weights, k->layouts[BIAS], k->layouts[RESULT], settings);
}

/* A kernel as far as oneDNN's choice of an implementation. */
static kernel *plan(bz_build_env *env, const bz_problem *p, bz_error *err) {
    if (!p->anchor || (p->anchor->op != BZ_OP_MATMUL && p->anchor->op != BZ_OP_CONV) ||
        p->anchor->type != BRAZE_FLOAT32) {
        bz_error_set(err, BRAZE_UNSUPPORTED, "it runs only float32 products and convolutions");
        return NULL;
    }
    if (p->epilogue.activation != BZ_ACTIVATION_NONE) {
        bz_error_set(err, BRAZE_UNSUPPORTED, "its activations may turn NaN into a number");
        return NULL;
    }
    kernel *k = bz_library_ready(bz_onednn_library(), err) ? bz_allocate(1, sizeof *k, err) : NULL;
    if (!k)
        return NULL;
    *k = (kernel){{.destroy = destroy}, p->epilogue, bz_pool_size(env->pool)};
    int earlier = use_threads(k->threads);
    bool ok = make(k, err, engine, k->engine, dnnl_engine_create, &k->engine, BZ_dnnl_cpu, 0) &&
              (p->anchor->op == BZ_OP_CONV ? plan_convolution : plan_product)(k, p, err);
    use_threads(earlier);
    if (ok)
        return k;
    destroy(&k->base);
    return NULL;
}

static bool propose(bz_build_env *env, const bz_problem *p, bz_choices *choices, bz_error *err) {
    kernel *k = plan(env, p, err);
    const char *name = NULL;
    bool ok = k && call(err, dnnl_primitive_desc_query, k->plan, BZ_dnnl_query_impl_info_str, 0, (void *)&name) &&
              (strncmp(name, "ref", 3) != 0 || bz_decline(err, "it has only its slow reference code for this"));
    if (ok)
        bz_choices_add(choices, &(int){0}, sizeof(int), "%s", name);
    if (k)
        destroy(&k->base);
    return ok || bz_decline(err, "%s", err->message);
}

/* All that can fail is made beforehand. Only `form` is the packing's recipe. */
typedef struct packer {
    bz_hash form;
    void *stream, *primitive, *from, *to, *dense;
} packer;

static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    (void)pool;
    const packer *with = recipe;
    bz_tensor dense = bz_tensor_dense(source->type, source->rank, source->dims, with->dense);
    bz_evaluate_copy(&dense, source);
    dnn.dnnl_memory_set_data_handle(with->from, with->dense);
    dnn.dnnl_memory_set_data_handle(with->to, packed);
    dnn.dnnl_primitive_execute(with->primitive, with->stream, 2,
                               (bz_onednn_argument[]){{BZ_DNNL_ARG_SRC, with->from}, {BZ_DNNL_ARG_DST, with->to}});
    dnn.dnnl_stream_wait(with->stream);
}

static bool pack_weights(kernel *k, bz_build_env *env, const bz_problem *p, bz_error *err) {
    const void *wanted = k->layouts[WEIGHTS];
    packer with = {.stream = k->stream, .to = k->memories[WEIGHTS]};
    void *reorder = NULL;
    size_t size = 0;
    uint8_t *blob = call(err, dnnl_memory_desc_get_blob, NULL, &size, wanted) ? bz_allocate(size, 1, err) : NULL;
    with.dense = blob ? bz_allocate_aligned(dnn.dnnl_memory_desc_get_size(k->dense_weights), err) : NULL;
    if (with.dense && call(err, dnnl_memory_desc_get_blob, blob, &size, wanted) &&
        make(k, err, primitive_desc, reorder, dnnl_reorder_primitive_desc_create, &reorder, k->dense_weights, k->engine,
             wanted, k->engine, NULL) &&
        make(k, err, primitive, with.primitive, dnnl_primitive_create, &with.primitive, reorder) &&
        make(k, err, memory, with.from, dnnl_memory_create, &with.from, k->dense_weights, k->engine, NULL)) {
        with.form = bz_hash_bytes((bz_hash){0}, blob, size);
        bz_packing packing = {"onednn", &with, sizeof with.form, dnn.dnnl_memory_desc_get_size(wanted), pack};
        k->packed = bz_weights_packed(env, p->graph, p->inputs[1].value, &packing, err);
    }
    bz_free(with.dense);
    bz_free(blob);
    return k->packed != NULL;
}

static bool launch(bz_kernel *base, const bz_launch *l, bz_error *err) {
    static const int roles[OPERANDS] = {BZ_DNNL_ARG_SRC,  BZ_DNNL_ARG_WEIGHTS,
                                        BZ_DNNL_ARG_DST,  BZ_DNNL_ARG_SCRATCHPAD,
                                        BZ_DNNL_ARG_BIAS, BZ_DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE | BZ_DNNL_ARG_SRC_1};
    const kernel *k = (kernel *)base;
    void *data[OPERANDS] = {
        l->inputs[0].data, k->packed ? k->packed : l->inputs[1].data, l->outputs[0].data,
        l->workspace,      l->inputs[k->epilogue.bias].data,          l->inputs[k->epilogue.residual].data};
    bz_onednn_argument arguments[OPERANDS];
    int count = 0;
    for (int i = 0; i < OPERANDS; i++) {
        if (!k->memories[i])
            continue;
        if (!call(err, dnnl_memory_set_data_handle, k->memories[i], data[i]))
            return false;
        arguments[count++] = (bz_onednn_argument){roles[i], k->memories[i]};
    }
    int earlier = use_threads(k->threads);
    bool ok = call(err, dnnl_primitive_execute, k->primitive, k->stream, count, arguments) &&
              call(err, dnnl_stream_wait, k->stream);
    use_threads(earlier);
    return ok;
}

static bz_kernel *build(bz_build_env *env, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)choice;
    kernel *k = plan(env, p, err);
    if (!k)
        return NULL;
    const void *scratch = dnn.dnnl_primitive_desc_query_md(k->plan, BZ_dnnl_query_scratchpad_md, 0);
    k->base.launch = launch;
    k->base.workspace = dnn.dnnl_memory_desc_get_size(scratch);
    k->base.held_inputs = k->dense_weights ? 1U << 1 : 0;
    k->layouts[SCRATCH] = k->base.workspace ? scratch : NULL;
    k->layouts[WEIGHTS] = dnn.dnnl_primitive_desc_query_md(k->plan, BZ_dnnl_query_weights_md, 0);
    int earlier = use_threads(k->threads);
    bool ok = make(k, err, stream, k->stream, dnnl_stream_create, &k->stream, k->engine, BZ_dnnl_stream_in_order) &&
              make(k, err, primitive, k->primitive, dnnl_primitive_create, &k->primitive, k->plan);
    for (int i = 0; ok && i < OPERANDS; i++)
        ok = !k->layouts[i] ||
             make(k, err, memory, k->memories[i], dnnl_memory_create, &k->memories[i], k->layouts[i], k->engine, NULL);
    ok = ok && (!k->dense_weights || pack_weights(k, env, p, err));
    use_threads(earlier);
    if (!ok) {
        destroy(&k->base);
        return NULL;
    }
    bz_problem_fix(p);
    return &k->base;
}

const bz_engine bz_onednn_engine = {.name = "onednn", .propose = propose, .build = build};
