/* The public functions that order Braze's work against the GPU streams of the host program. */
#include "api/status.h"
#include "runtime/device_values.h"
#include "runtime/state.h"
#include "train/training.h"
#include "workspace/state.h"

static bool follow(braze_context *context, void *stream, bz_error *err) {
    bz_device *device = context->model->device;
    return !device->calls->order ||
           (bz_device_enter(device, err) && device->calls->order(context->stream, stream, true, err));
}

braze_status braze_context_follow(braze_context *context, void *stream) {
    bz_error err;
    return context ? bz_status_of(follow(context, stream, &err), &err) : bz_status_of_null(__func__);
}

braze_status braze_trainer_follow(braze_trainer *trainer, void *stream) {
    bz_error err;
    return trainer ? bz_status_of(follow(bz_trainer_context(trainer), stream, &err), &err)
                   : bz_status_of_null(__func__);
}

/* A workspace may use several GPUs, of which all but the stream's own refuse it. */
braze_status braze_workspace_follow(braze_workspace *workspace, void *stream) {
    bz_error err;
    size_t gpus = 0, followers = 0;
    if (!workspace)
        return bz_status_of_null(__func__);
    for (size_t i = 0; i < workspace->homes.count; i++) {
        braze_context *home = workspace->homes.items[i].context;
        if (bz_device_is_host(home->model->device))
            continue;
        gpus++;
        followers += follow(home, stream, &err);
    }
    return bz_status_of(followers || !gpus, &err);
}

static bool is_gpu_buffer(const braze_value *value) {
    return bz_is_buffer(value) && braze_value_place(value) == BRAZE_ON_DEVICE;
}

static bool reuse_after(const braze_value *value, void *stream, bz_error *err) {
    bool done = !is_gpu_buffer(value) || bz_buffer_reuse_after(value, stream, err);
    for (size_t i = 0; i < value->item_count; i++)
        done &= reuse_after(value->items[i], stream, err);
    return done;
}

braze_status braze_value_reuse_after(braze_value *value, void *stream) {
    bz_error err;
    return value ? bz_status_of(reuse_after(value, stream, &err), &err) : bz_status_of_null(__func__);
}

static braze_value *copy_of(const braze_value *value, braze_place place, void *stream, bz_error *err) {
    const bz_tensor *t = &value->tensor;
    if (is_gpu_buffer(value))
        return bz_buffer_copy(value, place, stream, err);
    if (!bz_value_is_numeric(value) || (braze_value_place(value) != BRAZE_ON_HOST && !bz_is_made_on_gpu(value))) {
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "only a numeric tensor on the host, or in Braze's memory, can be copied");
        return NULL;
    }
    bz_location location = place == BRAZE_ON_HOST ? (bz_location){BZ_MEMORY_HOST} : value->location;
    braze_value *copy = bz_value_create_at(location, t->type, t->rank, t->dims, err);
    if (copy && bz_value_assign(copy, value, stream, err))
        return copy;
    bz_value_release(copy);
    return NULL;
}

braze_status braze_value_copy(const braze_value *value, braze_place place, void *stream, braze_value **copy) {
    bz_error err;
    if (copy)
        *copy = NULL;
    if (!value || !copy)
        return bz_status_of_null(__func__);
    return bz_status_of((*copy = copy_of(value, place, stream, &err)) != NULL, &err);
}
