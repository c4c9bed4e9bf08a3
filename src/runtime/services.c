#include "runtime/services.h"

#include "dist/host.h"
#include "formats/caffe2/caffe2.h"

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

const bz_host_services bz_services = {bz_caffe2_save, bz_ranks_send, receive, meet};
