#include "runtime/targets.h"

#include "runtime/aliases.h"

static const bz_source_value *result_at(const braze_context *context, size_t position) {
    return &context->model->source->values[context->results.items[position]];
}

static bool check_target(const braze_context *context, size_t position, const braze_value *value, bz_error *err) {
    const bz_declared *declared = &result_at(context, position)->declared;
    if (!bz_value_is_numeric(value) || declared->kind != BRAZE_TENSOR)
        return bz_fail(err, BRAZE_BAD_INPUT, "only a numeric tensor can be written into the caller's memory");
    if (declared->type && declared->type != value->tensor.type)
        return bz_fail(err, BRAZE_BAD_INPUT, "the model gives %s, but the tensor to write into is %s",
                       bz_dtype(declared->type)->name, bz_dtype(value->tensor.type)->name);
    return bz_check_reachable(context, value, err);
}

bool bz_context_set_output(braze_context *context, const char *name, braze_value *value, bz_error *err) {
    int at = bz_find_result(context, name, err);
    if (at == BZ_ABSENT)
        return false;
    if (value && !check_target(context, (size_t)at, value, err))
        return bz_fail_in(err, "%s: output \"%s\"", context->model->source->path, name);
    while (context->targets.count <= (size_t)at)
        if (!bz_push(&context->targets, err, NULL))
            return false;
    braze_value *old = context->targets.items[at];
    if (old && old != value && context->outputs.items[at] == old) { /* its memory may go now */
        bz_value_release(old);
        context->outputs.items[at] = NULL;
    }
    context->targets.items[at] = bz_value_retain(value);
    bz_value_release(old);
    return true;
}

static bool is_like(const bz_tensor *a, const bz_tensor *b) {
    return a->type == b->type && a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

static bool overlaps(const braze_value *target, const braze_value *other) { // NOLINT(misc-no-recursion)
    for (size_t i = 0; other && i < other->item_count; i++)
        if (overlaps(target, other->items[i]))
            return true;
    if (!other || other->kind != BRAZE_TENSOR)
        return false;
    uintptr_t a = (uintptr_t)target->tensor.data, b = (uintptr_t)other->tensor.data;
    return a < b + bz_tensor_bytes(&other->tensor) && b < a + bz_tensor_bytes(&target->tensor);
}

static bool is_same_tensor(const braze_value *target, const braze_value *input) {
    return input && input->tensor.data == target->tensor.data && input->kind == BRAZE_TENSOR &&
           input->location.kind == target->location.kind && is_like(&input->tensor, &target->tensor);
}

bool bz_pair_targets(braze_context *context, bz_error *err) {
    bz_ids inputs = context->model->source->graphs[0]->inputs;
    context->pairing = (bz_hash){0};
    context->paired.count = 0;
    for (size_t t = 0; !context->model->aliases.count && t < context->targets.count; t++) {
        const braze_value *target = context->targets.items[t];
        int i = target && bz_tensor_count(&target->tensor) ? 0 : inputs.count;
        while (i < inputs.count && !is_same_tensor(target, context->inputs[i]))
            i++;
        if (i == inputs.count)
            continue;
        if (!bz_push(&context->paired, err, (bz_paired){inputs.items[i], context->results.items[t]}))
            return false;
        context->pairing = bz_hash_word(context->pairing, (uint64_t)(t + 1) << 32 | (uint64_t)i);
    }
    return true;
}

bool bz_plan_targets(const braze_context *context, bz_shared_program *program, const bz_graph *g, bz_error *err) {
    bz_segment *segment = &program->segment;
    if (!context->paired.count)
        return true;
    if (!(program->updates = bz_arena_allocate(&segment->arena, g->outputs.count, sizeof(int), err)))
        return false;
    for (size_t i = 0; i < g->outputs.count; i++)
        program->updates[i] = -1;
    for (size_t e = 0; e < segment->exports.count; e++)
        for (size_t p = 0; p < context->paired.count; p++) {
            const bz_export *export = &segment->exports.items[e];
            bz_paired pair = context->paired.items[p];
            if (export->kind != BZ_EXPORT_OUTPUT || export->target != pair.output_id)
                continue;
            const bz_import *import = bz_last_import(context, segment, pair.input_id);
            bz_value output = g->outputs.items[export->index], old = import ? g->inputs.items[import->input] : NULL;
            bool is_free = old && old->type == output->type;
            for (size_t i = 0; is_free && i < g->outputs.count; i++)
                is_free = program->updates[i] != import->input;
            if (is_free)
                program->updates[export->index] = import->input;
        }
    return true;
}

/* The value that the plan has been told to update with its output `index`, or BZ_ABSENT. */
static int updated_by(const bz_shared_program *program, size_t index) {
    for (size_t i = 0; program->updates && program->updates[index] >= 0 && i < program->segment.imports.count; i++)
        if (program->segment.imports.items[i].input == program->updates[index])
            return program->segment.imports.items[i].source;
    return BZ_ABSENT;
}

/* Whether nothing that the run still reads or writes is in the target's memory, but for the value `updated`. Host nodes
 * and earlier segments may have passed an input along under other names. */
static bool is_apart(const braze_context *context, size_t position, int updated) {
    const braze_value *target = context->targets.items[position];
    if (updated != BZ_ABSENT && is_same_tensor(target, context->slots[updated])) {
        for (size_t i = 0; i < context->filled.count; i++)
            if (context->filled.items[i] != updated && overlaps(target, context->slots[context->filled.items[i]]))
                return false;
    } else
        for (int i = 0; i < context->model->source->graphs[0]->inputs.count; i++)
            if (overlaps(target, context->inputs[i]))
                return false;
    for (size_t i = 0; i < context->targets.count; i++)
        if (i != position && overlaps(target, context->targets.items[i]))
            return false;
    return true;
}

braze_value *bz_direct_target(const braze_context *context, const bz_shared_program *program, size_t index,
                              const bz_tensor *like) {
    const bz_segment *segment = &program->segment;
    for (size_t e = 0; e < segment->exports.count; e++) {
        const bz_export *export = &segment->exports.items[e];
        bool is_it = export->kind == BZ_EXPORT_OUTPUT && (size_t) export->index == index;
        for (size_t i = 0; is_it && i < context->targets.count; i++) {
            braze_value *target = context->results.items[i] == export->target ? context->targets.items[i] : NULL;
            if (target && is_like(&target->tensor, like) && bz_tensor_count(like) &&
                bz_suits_kernels(context, target) && is_apart(context, i, updated_by(program, index)))
                return target;
        }
    }
    return NULL;
}

static bool copy_into(braze_context *context, braze_value *target, const braze_value *value, bz_error *err) {
    const bz_tensor *to = &target->tensor, *from = &value->tensor;
    if (value->kind != BRAZE_TENSOR)
        return bz_fail(err, BRAZE_BAD_INPUT, "it is no tensor, so it cannot be written into one");
    if (!is_like(to, from))
        return bz_fail(err, BRAZE_BAD_INPUT, "it is %s of shape %s, but the tensor to write into is %s of shape %s",
                       bz_dtype(from->type)->name, bz_dims_label(from->rank, from->dims).text, bz_dtype(to->type)->name,
                       bz_dims_label(to->rank, to->dims).text);
    bool to_host = target->location.kind == BZ_MEMORY_HOST, from_host = value->location.kind == BZ_MEMORY_HOST;
    size_t bytes = bz_tensor_bytes(to);
    if (bytes && to_host && from_host)
        memmove(to->data, from->data, bytes);
    if (!bytes || (to_host && from_host))
        return true;
    context->is_busy = true;
    bz_direction direction = to_host ? BZ_DEVICE_TO_HOST : from_host ? BZ_HOST_TO_DEVICE : BZ_WITHIN_DEVICE;
    return context->model->device->calls->copy(context->stream, to->data, from->data, bytes, direction, err);
}

static bool copy_output(braze_context *context, size_t position, bz_error *err) {
    braze_value *copy = bz_copy_to_device(context, context->outputs.items[position], 0, err);
    if (copy) {
        bz_value_release(context->outputs.items[position]);
        context->outputs.items[position] = copy;
    }
    return copy != NULL;
}

/* A target may be an earlier output, whose buffer this run has passed along as another output. */
static bool unshare_buffers(braze_context *context, bz_error *err) {
    for (size_t t = 0; t < context->targets.count; t++) {
        const braze_value *target = context->targets.items[t];
        for (size_t i = 0; target && bz_is_buffer(target) && i < context->outputs.count; i++)
            if (i != t && context->outputs.items[i]->owner == target->owner && !copy_output(context, i, err))
                return false;
    }
    return true;
}

bool bz_fill_targets(braze_context *context, bz_error *err) {
    if (!unshare_buffers(context, err))
        return false;
    for (size_t i = 0; i < context->targets.count; i++) {
        braze_value *target = context->targets.items[i], *output = context->outputs.items[i];
        if (!target || target == output)
            continue;
        braze_value *logical = output->logical.type ? bz_to_host(context, output, err) : bz_value_retain(output);
        bool done = logical && copy_into(context, target, logical, err);
        bz_value_release(logical);
        if (!done)
            return bz_fail_in(err, "output \"%s\"", result_at(context, i)->name);
    }
    return true;
}

bool bz_leave_target(braze_context *context, size_t position, bz_error *err) {
    braze_value *target = bz_target_of(context, position);
    if (!target || context->outputs.items[position] != target)
        return true;
    return bz_device_enter(context->model->device, err) && copy_output(context, position, err) &&
           bz_settle(context, err);
}

void bz_free_targets(braze_context *context) {
    for (size_t i = 0; i < context->targets.count; i++)
        bz_value_release(context->targets.items[i]);
    bz_free(context->targets.items);
    bz_free(context->paired.items);
}
