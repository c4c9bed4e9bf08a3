/* What host operators need of the layers beside and above this one. The runtime supplies it. */
#ifndef BZ_LOWER_SERVICES_H
#define BZ_LOWER_SERVICES_H

#include "base/pool.h"
#include "ir/host/kernels.h"
#include "lower/segment.h"

typedef struct bz_host_services {
    /* bz_caffe2_save */
    bool (*save)(const bz_model *net, braze_string location, size_t count, const braze_string *names,
                 const bz_tensor *tensors, bz_error *err);
    /* Between ranks, as in dist/host.h. `receive` takes -1 for any rank or tag, and tells which it was. The caller
     * frees what it gives. */
    bool (*send)(const void *data, size_t bytes, int to, int tag, bz_error *err);
    void *(*receive)(int *from, int *tag, size_t *bytes, bz_error *err);
    bool (*meet)(bz_error *err);
    /* For lower/parallel.h. */
    bz_pool *(*pool)(void *runtime);
    bz_host_kernels (*kernels)(void);
} bz_host_services;

#endif
