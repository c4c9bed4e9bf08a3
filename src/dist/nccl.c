#include "dist/nccl.h"

#include "backends/cuda/cuda.h"
#include "backends/hip/hip.h"
#include "dist/host.h"
#include "dist/nccl_api.h"
#include "os/lock.h"

typedef struct nccl_library {
    bz_library library;
    BZ_NCCL_CALLS(BZ_CALL_POINTER)
} nccl_library;

static nccl_library nvidia, amd;

/* The communicator is never destroyed: that waits for every CUDA graph that uses it, and for the other ranks. */
static const nccl_library *nccl;
static void *communicator;

static bz_version version(void *handle) {
    int (*get)(int *) = (int (*)(int *))bz_library_symbol(handle, "ncclGetVersion");
    int number = 0;
    if (get)
        get(&number);
    int major = number < 10000 ? 1000 : 10000; /* the numbering changed with 2.9 */
    return (bz_version){number / major, number % major / 100, number % 100};
}

static void bind_calls(nccl_library *n) {
    static const char *const names[] = {BZ_NCCL_CALLS(BZ_CALL_NAME)};
    bz_library_bind(&n->library, (const void *)names, (void *)&n->ncclGetErrorString, sizeof names);
}

static void load_nvidia(void) {
    static const bz_library_spec spec = {
        .title = "NCCL",
        .files = {"libnccl.so.2"},
        .variable = "CUDA_HOME",
        .root = "/usr/local/cuda",
        .wheel = "nccl",
        .version = version,
        .minimum = {2, 14},
        .advice = "for several GPUs, pip install nvidia-nccl-cu13 (for CUDA 12, nvidia-nccl-cu12)",
    };
    bz_library_open(&nvidia.library, &spec);
    bind_calls(&nvidia);
}

static void load_amd(void) {
    bz_library_spec spec = {
        .title = "RCCL",
        .files = {"librccl.so.1"},
        .version = version,
        .minimum = {2, 14},
        .advice = "for several GPUs, install ROCm's rccl package",
    };
    bz_hip_open_rocm_library(&amd.library, spec);
    bind_calls(&amd);
}

static const nccl_library *library_of(bz_memory_kind vendor) {
    static bz_once nvidia_once, amd_once;
    bool is_amd = vendor == BZ_MEMORY_HIP;
    bz_call_once(is_amd ? &amd_once : &nvidia_once, is_amd ? load_amd : load_nvidia);
    return is_amd ? &amd : &nvidia;
}

const bz_library *bz_nccl_library(bz_memory_kind vendor) { return &library_of(vendor)->library; }

static bool check(const char *name, int result, bz_error *err) {
    if (result == 0)
        return true;
    const char *details = nccl->ncclGetLastError(NULL);
    return bz_fail(err, BRAZE_DEVICE_FAILED, "%s failed: %s", name,
                   details && *details ? details : nccl->ncclGetErrorString(result));
}
#define call(err, name, ...) check(#name, nccl->name(__VA_ARGS__), err)

/* Ranks that share a GPU are refused by ncclCommInitRank, which alone can tell whatever each rank's devices are called.
 */
bool bz_nccl_connect(const bz_device *device, bz_error *err) {
    bz_ranks ranks = bz_launched_ranks();
    bz_nccl_id id = {0};
    bz_spread vendors;
    nccl = bz_device_is_host(device) ? NULL : library_of(device->location.kind);
    bool is_ready = nccl ? bz_library_ready(&nccl->library, err) && bz_device_enter((bz_device *)device, err) &&
                               (ranks.rank > 0 || call(err, ncclGetUniqueId, &id))
                         : bz_fail(err, BRAZE_NO_DEVICE, "the device is the CPU");
    if (!bz_ranks_compare(is_ready, device->location.kind, &vendors, err) || !is_ready)
        return false;
    if (vendors.least != vendors.most)
        return bz_fail(err, BRAZE_NO_DEVICE, "the ranks have GPUs of different vendors");
    return bz_ranks_broadcast(&id, sizeof id, 0, err) &&
           bz_ranks_agree(call(err, ncclCommInitRank, &communicator, ranks.count, id, ranks.rank), err);
}

/* Started sums run on a second stream, beside the kernels of the first. */
typedef struct side_stream {
    const bz_gpu_vendor *vendor;
    void *handle, *event;
    bool is_busy; /* with sums that the first stream has not been made to wait for */
} side_stream;

static void destroy_side(void *state) {
    side_stream *side = state;
    if (side->event)
        side->vendor->calls->event_destroy(side->event);
    if (side->handle)
        side->vendor->calls->stream_destroy(side->handle);
    bz_free(side);
}

static void *create_side(bz_gpu_stream *stream, bz_error *err) {
    side_stream *side = bz_allocate(1, sizeof *side, err);
    if (!side)
        return NULL;
    side->vendor = bz_gpu_of(stream->stream.device)->vendor;
    if (bz_gpu_call(side->vendor, err, stream_create, &side->handle, BZ_GPU_STREAM_NON_BLOCKING) &&
        bz_gpu_call(side->vendor, err, event_create, &side->event, BZ_GPU_EVENT_WITHOUT_TIMING))
        return side;
    destroy_side(side);
    return NULL;
}

static const bz_gpu_attachment side_kind = {create_side, destroy_side};

bool bz_nccl_prepare(bz_stream *stream, bz_error *err) { return bz_gpu_stream_state(stream, &side_kind, err) != NULL; }

/* During stream capture this forks the graph, or joins it again. */
static bool follow(const side_stream *side, void *follower, void *leader, bz_error *err) {
    return bz_gpu_call(side->vendor, err, event_record, side->event, leader) &&
           bz_gpu_call(side->vendor, err, stream_follow, follower, side->event, 0);
}

static bool all_reduce(bz_value node, const bz_launch *l, void *stream, bz_error *err) {
    static const int types[BZ_DTYPE_END] = {
        [BRAZE_FLOAT32] = BZ_ncclFloat32, [BRAZE_FLOAT64] = BZ_ncclFloat64, [BRAZE_INT32] = BZ_ncclInt32,
        [BRAZE_INT64] = BZ_ncclInt64,     [BRAZE_UINT64] = BZ_ncclUint64,
    };
    static const int operations[] = {[BZ_REDUCE_SUM] = BZ_ncclSum,
                                     [BZ_REDUCE_PRODUCT] = BZ_ncclProd,
                                     [BZ_REDUCE_MAX] = BZ_ncclMax,
                                     [BZ_REDUCE_MIN] = BZ_ncclMin};
    return call(err, ncclAllReduce, l->inputs[0].data, l->outputs[0].data, (size_t)bz_tensor_count(&l->outputs[0]),
                types[node->type], operations[node->as.collective.reduction], communicator, stream);
}

bool bz_nccl_launch(bz_value node, const bz_launch *l, bz_error *err) {
    side_stream *side = bz_gpu_stream_state(l->stream, &side_kind, err);
    void *stream = bz_gpu_stream_of(l->stream)->handle, *to = l->outputs[0].data;
    const bz_tensor *x = node->input_count ? &l->inputs[0] : &l->outputs[0];
    size_t bytes = bz_tensor_bytes(x);
    int peer = node->as.collective.peer;
    if (!side)
        return false;
    switch (node->as.collective.kind) {
    case BZ_COLLECTIVE_ALL_REDUCE: return all_reduce(node, l, stream, err);
    case BZ_COLLECTIVE_BROADCAST:
        return call(err, ncclBroadcast, x->data, to, bytes, BZ_ncclUint8, peer, communicator, stream);
    case BZ_COLLECTIVE_ALL_GATHER:
        return call(err, ncclAllGather, x->data, to, bytes, BZ_ncclUint8, communicator, stream);
    case BZ_COLLECTIVE_SEND:
        return !bytes || call(err, ncclSend, x->data, bytes, BZ_ncclUint8, peer, communicator, stream);
    case BZ_COLLECTIVE_RECEIVE: return call(err, ncclRecv, to, bytes, BZ_ncclUint8, peer, communicator, stream);
    case BZ_COLLECTIVE_START:
        side->is_busy = true;
        return follow(side, side->handle, stream, err) && all_reduce(node, l, side->handle, err);
    case BZ_COLLECTIVE_AWAIT: break;
    }
    bool was_busy = side->is_busy;
    side->is_busy = false;
    return !was_busy || follow(side, stream, side->handle, err);
}
