/* Moving values between the host and the device. */
#include "runtime/aliases.h"

#include <string.h>

enum { DEVICE_ALIGNMENT = 16 };

bool bz_settle(braze_context *context, bz_error *err) {
    if (!context->is_busy)
        return true;
    context->is_busy = false;
    bool waited = context->model->device->calls->wait(context->stream, err), sound = waited;
    for (size_t i = 0; i < context->unchecked.count; i++) {
        bz_program *program = context->unchecked.items[i];
        bz_error later;
        if (waited)
            sound &= bz_plan_check(program->plan, sound ? err : &later);
        program->is_unchecked = false;
    }
    context->unchecked.count = 0;
    if (context->standing == BZ_STATE_AT_RISK)
        context->standing = sound ? BZ_STATE_SOUND : BZ_STATE_LOST;
    return sound;
}

static bool is_on_host(const braze_value *value) { return value->location.kind == BZ_MEMORY_HOST; }

bool bz_check_reachable(const braze_context *context, const braze_value *value, bz_error *err) {
    const bz_device *device = context->model->device;
    if (is_on_host(value) ||
        (value->location.kind == device->location.kind && value->location.index == device->location.index))
        return true;
    return bz_fail(err, BRAZE_BAD_INPUT, "a tensor is in the memory of GPU %d, but the model runs on %s",
                   value->location.index, device->name);
}

typedef braze_value *mover(braze_context *context, braze_value *value, bz_error *err);

/* The group itself, when no item changes. */
static braze_value *move_items(braze_context *context, braze_value *group, mover *move, bz_error *err) {
    braze_value **items = bz_allocate(group->item_count, sizeof(braze_value *), err), *result = NULL;
    size_t moved = 0;
    bool changed = false;
    for (; items && moved < group->item_count && (items[moved] = move(context, group->items[moved], err)); moved++)
        changed |= items[moved] != group->items[moved];
    if (items && moved == group->item_count)
        result = changed ? bz_value_group(group->kind, moved, items, err) : bz_value_retain(group);
    while (moved)
        bz_value_release(items[--moved]);
    bz_free(items);
    return result;
}

static braze_value *discard_unless(bool kept, braze_value *value) {
    if (!kept)
        bz_value_release(value);
    return kept ? value : NULL;
}

static braze_value *tensor_to_host(braze_context *context, braze_value *value, bz_error *err) {
    if (is_on_host(value))
        return bz_value_retain(value);
    const bz_tensor *t = &value->tensor;
    size_t bytes = bz_tensor_bytes(t);
    braze_value *copy =
        bz_check_reachable(context, value, err) ? bz_buffers_take_on_host(context->buffers, t, err) : NULL;
    if (copy)
        copy->logical = value->logical;
    return discard_unless(copy &&
                              (!bytes || context->model->device->calls->copy(context->stream, copy->tensor.data,
                                                                             t->data, bytes, BZ_DEVICE_TO_HOST, err)),
                          copy);
}

braze_value *bz_to_host(braze_context *context, braze_value *value, bz_error *err) {
    if (value->whole)
        return bz_value_retain(value);
    if (value->kind != BRAZE_TENSOR)
        return move_items(context, value, bz_to_host, err);
    braze_value *stored = tensor_to_host(context, value, err);
    if (!stored || !stored->logical.type)
        return stored;
    braze_value *logical = bz_show_state(stored, err);
    bz_value_release(stored);
    return logical;
}

braze_value *bz_copy_to_device(braze_context *context, const braze_value *value, size_t capacity, bz_error *err) {
    size_t bytes = bz_tensor_bytes(&value->tensor);
    braze_value *copy = bz_check_reachable(context, value, err)
                            ? bz_buffers_take(context->buffers, &value->tensor, capacity, err)
                            : NULL;
    if (copy)
        copy->logical = value->logical;
    bz_direction direction = is_on_host(value) ? BZ_HOST_TO_DEVICE : BZ_WITHIN_DEVICE;
    context->is_busy = true;
    return discard_unless(
        copy && (!bytes || context->model->device->calls->copy(context->stream, copy->tensor.data, value->tensor.data,
                                                               bytes, direction, err)),
        copy);
}

bool bz_suits_kernels(const braze_context *context, const braze_value *value) {
    const bz_device *device = context->model->device;
    uintptr_t alignment = bz_device_is_host(device) ? (uintptr_t)bz_dtype_size(value->tensor.type) : DEVICE_ALIGNMENT;
    return value->location.kind == device->location.kind && (uintptr_t)value->tensor.data % alignment == 0;
}

braze_value *bz_to_device(braze_context *context, braze_value *value, size_t capacity, bz_error *err) {
    if (!bz_check_reachable(context, value, err))
        return NULL;
    if (bz_suits_kernels(context, value))
        return bz_value_retain(value);
    return bz_copy_to_device(context, value, capacity, err);
}

static braze_value *copy_on_host(const braze_value *value, bz_error *err) {
    const bz_tensor *t = &value->tensor;
    braze_value *copy = bz_value_create(t->type, t->rank, t->dims, err);
    bool done = copy != NULL;
    if (done && t->type != BRAZE_STRING && bz_tensor_bytes(t))
        memcpy(copy->tensor.data, t->data, bz_tensor_bytes(t));
    for (int64_t i = 0; done && t->type == BRAZE_STRING && i < bz_tensor_count(t); i++) {
        const braze_string *string = (const braze_string *)t->data + i;
        done = bz_value_set_string(copy, i, string->bytes, string->size, err);
    }
    return discard_unless(done, copy);
}

braze_value *bz_detach(braze_context *context, braze_value *value, bz_error *err) {
    if (value->whole)
        return bz_value_retain(value);
    if (value->kind != BRAZE_TENSOR)
        return move_items(context, value, bz_detach, err);
    if (bz_is_buffer(value))
        return bz_value_retain(value);
    return is_on_host(value) ? copy_on_host(value, err) : bz_copy_to_device(context, value, 0, err);
}

braze_value *bz_context_move(braze_context *context, braze_value *value, braze_place place, bz_error *err) {
    if ((context->standing == BZ_WEIGHTS_LOST && !bz_check_standing(context, err)) ||
        !bz_device_enter(context->model->device, err))
        return NULL;
    braze_value *logical =
        place == BRAZE_ON_HOST || value->logical.type ? bz_to_host(context, value, err) : bz_value_retain(value);
    bool uploads = logical && place != BRAZE_ON_HOST && bz_value_is_numeric(logical);
    braze_value *moved = uploads ? bz_to_device(context, logical, 0, err) : bz_value_retain(logical);
    bz_value_release(logical);
    return discard_unless(moved && bz_settle(context, err), moved);
}
