#include "simd_cases.h"

#include "backends/backends.h"
#include "backends/cpu/isa.h"

#include <limits.h>

/* More threads than cores still cut the work as many ways. */
static bz_device *devices[3];

int simd_open_devices(void **state) {
    (void)state;
    static const int threads[BZ_COUNT(devices)] = {1, 3, 16};
    for (size_t i = 0; i < BZ_COUNT(devices); i++) {
        bz_error err;
        devices[i] = bz_cpu_open(threads[i], &err);
        if (!devices[i])
            return -1;
        devices[i]->engines = test_device("cpu")->engines;
    }
    return 0;
}

int simd_close_devices(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(devices); i++)
        devices[i]->calls->close(devices[i]);
    return 0;
}

test_outcome simd_check(test_case c, int claimed) {
    c.engine = c.engine ? c.engine : "simd";
    test_outcome all = {0, claimed, INT_MAX};
    int best = (int)bz_processor_info()->best;
    for (int isa = 0; test_use_isa(isa); isa++) {
        for (size_t i = isa == best ? 0 : 1; i < (isa == best ? BZ_COUNT(devices) : 2); i++) {
            test_outcome outcome = test_check(devices[i], &c);
            if (outcome.claimed != claimed)
                fail_msg("%s: %s took %d steps with %s", c.name, c.engine, outcome.claimed, bz_isa_name(isa));
            all.steps = (int)bz_max(all.steps, outcome.steps);
            all.choices = (int)bz_min(all.choices, outcome.choices);
        }
    }
    return all;
}

bz_dim simd_dim(bz_graph *g, int64_t n) { return n < 0 ? test_extent(g, 1, -n, 5 - 2 * n) : bz_dim_of(n); }

bz_shape simd_shape(bz_graph *g, const int64_t *dims) {
    bz_shape shape = {0};
    for (; shape.rank < SIMD_RANK && dims[shape.rank]; shape.rank++)
        shape.dims[shape.rank] = simd_dim(g, dims[shape.rank]);
    return shape;
}
