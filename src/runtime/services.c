#include "runtime/services.h"

#include "backends/cpu/host.h"
#include "dist/host.h"
#include "formats/caffe2/caffe2.h"
#include "runtime/state.h"

static void *receive(int *from, int *tag, size_t *bytes, bz_error *err) {
    bz_envelope envelope = {*from, *tag};
    void *data = bz_ranks_probe(&envelope, err) ? bz_allocate(envelope.bytes, 1, err) : NULL;
    if (!data || !bz_ranks_receive(data, &envelope, err)) {
        bz_free(data);
        return NULL;
    }
    *from = envelope.from;
    *tag = envelope.tag;
    *bytes = envelope.bytes;
    return data;
}

static bool meet(bz_error *err) { return bz_ranks_agree(true, err); }

static bz_pool *pool(void *context) { return ((braze_context *)context)->model->host->pool; }
static bz_host_kernels kernels(void) { return bz_host_kernels_for(bz_isa_current()); }

const bz_host_services bz_services = {bz_caffe2_save, bz_ranks_send, receive, meet, pool, kernels};
