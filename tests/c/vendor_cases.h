/* What the tests of the vendors' engines share. */
#ifndef BZ_TESTS_VENDOR_CASES_H
#define BZ_TESTS_VENDOR_CASES_H

#include "backends/cuda/cuda.h"
#include "backends/hip/hip.h"
#include "harness.h"

typedef enum test_library { TEST_BLAS, TEST_DNN } test_library;

/* The name of the device's engine of that kind. Skips the test when its library is absent. */
static inline const char *test_vendor_engine(const bz_device *device, test_library kind) {
    static const struct {
        const char *engine;
        const bz_library *(*library)(void);
    } rows[2][2] = {{{"cublas", bz_cublas_library}, {"cudnn", bz_cudnn_library}},
                    {{"rocblas", bz_rocblas_library}, {"miopen", bz_miopen_library}}};
    bool is_amd = device->location.kind == BZ_MEMORY_HIP;
    if (!rows[is_amd][kind].library()->handle)
        skip_because("the vendor's library was not found");
    return rows[is_amd][kind].engine;
}

typedef struct test_epilogue {
    bool bias, residual;
    bz_function activation; /* none when left out */
    bool clamps;
} test_epilogue;

static inline bz_value test_apply_epilogue(bz_graph *g, bz_value y, test_epilogue e) {
    if (e.bias)
        y = bz_add(g, y, test_weights(g, y->type, BZ_DIMS(bz_size(y, -1)), 1));
    if (e.residual)
        y = bz_add(g, y, bz_input(g, y->type, y->shape));
    if (e.clamps)
        y = bz_clamp(g, y, bz_like(g, y, 0), bz_like(g, y, 1.5));
    return e.activation ? bz_unary(g, e.activation, y) : y;
}

/* `dims` ends with 0. */
static inline bz_shape test_shape(const int64_t *dims) {
    int rank = 0;
    while (dims[rank])
        rank++;
    return bz_shape_of(rank, dims);
}

static inline void test_claimed(bz_device *device, const test_case *c) {
    test_outcome outcome = test_check(device, c);
    if (outcome.claimed != 1)
        fail_msg("%s: %s took %d of %d steps instead of one", c->name, c->engine, outcome.claimed, outcome.steps);
}

#endif
