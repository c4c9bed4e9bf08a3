/* The values of state: their beginning, their growth, and their passage from one run to the next. */
#include "runtime/aliases.h"

#include <string.h>

/* In positions along the growing axis. A plan's range costs little, and memory is only taken as it is needed. */
enum { LEAST_RANGE = 4096, LEAST_ROOM = 512 };

#define EACH_ALIAS(alias, model)                           \
    for (const bz_alias *(alias) = (model)->aliases.items; \
         (alias) && (alias) < (model)->aliases.items + (model)->aliases.count; (alias)++)

/* The user's bound, or else a power of two. */
static int64_t bound_for(const bz_alias *alias, int64_t length, int64_t least) {
    if (length <= alias->bound)
        return alias->bound;
    while (least < length)
        least *= 2;
    return least;
}

static const bz_tensor *plain_input(const braze_context *context, int position) {
    const braze_value *value = context->inputs[position];
    return value && value->kind == BRAZE_TENSOR && !context->is_state[position] ? &value->tensor : NULL;
}

static int64_t batch_size(const braze_context *context) {
    for (int i = 0; i < context->model->source->graphs[0]->inputs.count; i++)
        if (plain_input(context, i) && plain_input(context, i)->rank > 0)
            return plain_input(context, i)->dims[0];
    return 1;
}

/* A guess at the number of new tokens: the shortest of the inputs' second axes, and of any later ones that are open. */
static int64_t fresh_count(const braze_context *context) {
    const bz_model *source = context->model->source;
    bz_ids inputs = source->graphs[0]->inputs;
    int64_t count = INT64_MAX;
    for (int i = 0; i < inputs.count; i++) {
        const bz_tensor *input = plain_input(context, i);
        const bz_declared *declared = &source->values[inputs.items[i]].declared;
        for (int axis = 1; input && axis < input->rank; axis++)
            if (axis == 1 || (axis < declared->rank && declared->dims[axis] < 0))
                count = bz_min(count, input->dims[axis]);
    }
    return count == INT64_MAX ? 1 : count;
}

/* Zeros, with nothing along the growing axis. The input stays unset if the model does not tell enough. */
static bool make_first_value(braze_context *context, const bz_alias *alias, bz_error *err) {
    const bz_source_value *input = &context->model->source->values[alias->input_id];
    const bz_declared *declared = &input->declared;
    if (alias->output == BZ_ABSENT || input->initializer || declared->kind != BRAZE_TENSOR || !declared->type ||
        declared->rank == BZ_ABSENT)
        return true;
    int64_t dims[BZ_MAX_RANK];
    for (int axis = 0; axis < declared->rank; axis++) {
        bz_input_axis source = alias->sizes[axis];
        const bz_tensor *other = source.input == BZ_ABSENT ? NULL : plain_input(context, source.input);
        dims[axis] = declared->dims[axis] >= 0 ? declared->dims[axis]
                     : axis == alias->axis     ? 0
                     : other                   ? other->dims[source.axis]
                     : axis == 0               ? batch_size(context)
                     : alias->takes_blank      ? 0
                                               : -1;
        if (dims[axis] < 0)
            return true;
    }
    context->inputs[alias->input] = bz_value_create(declared->type, declared->rank, dims, err);
    return context->inputs[alias->input] && bz_push(&context->first_values, err, alias->input);
}

bool bz_begin_state(braze_context *context, bz_error *err) {
    context->growth = (bz_growth){0};
    context->overwrote_state = false;
    EACH_ALIAS (alias, context->model) {
        const braze_value *value = context->inputs[alias->input];
        if (!value && !make_first_value(context, alias, err))
            return false;
        if (value && value->logical.type && !context->growth.length) {
            int64_t length = value->tensor.dims[0], fresh = fresh_count(context);
            context->growth = (bz_growth){length, fresh, bound_for(alias, length, LEAST_RANGE)};
        }
    }
    return true;
}

static void replace_input(braze_context *context, int position, braze_value *value) {
    bz_value_release(context->inputs[position]);
    context->inputs[position] = value;
}

/* What no output replaces is copied once, to where kernels read it. */
static bool keep(braze_context *context, int position, bz_error *err) {
    braze_value *given = context->inputs[position];
    if (!given || (bz_is_buffer(given) && given->location.kind == context->model->device->location.kind))
        return true;
    braze_value *kept =
        bz_value_is_numeric(given) ? bz_copy_to_device(context, given, 0, err) : bz_detach(context, given, err);
    if (kept)
        replace_input(context, position, kept);
    return kept != NULL;
}

/* Merged encoder-decoders give an empty tensor in place of a KV cache that they leave alone. */
static braze_value *next_value(const braze_context *context, const bz_alias *alias) {
    braze_value *output = alias->output == BZ_ABSENT ? NULL : context->outputs.items[alias->output];
    return output && output->kind == BRAZE_TENSOR && bz_tensor_count(&output->tensor) == 0 ? NULL : output;
}

bool bz_keep_state(braze_context *context, bz_error *err) {
    while (context->first_values.count)
        replace_input(context, context->first_values.items[--context->first_values.count], NULL);
    EACH_ALIAS (alias, context->model)
        if (!next_value(context, alias) && !keep(context, alias->input, err))
            return false;
    return true;
}

void bz_end_state(braze_context *context, bool done) {
    if (!context->model->aliases.count)
        return;
    if (!done) {
        bz_error ignored;
        bool is_undone = bz_journal_undo(&context->journal, context->stream, &ignored);
        while (context->first_values.count)
            replace_input(context, context->first_values.items[--context->first_values.count], NULL);
        if (context->overwrote_state || !is_undone)
            context->standing = BZ_STATE_LOST;
        return;
    }
    bz_journal_forget(&context->journal);
    EACH_ALIAS (alias, context->model)
        if (next_value(context, alias))
            replace_input(context, alias->input, bz_value_retain(next_value(context, alias)));
    if (context->is_busy && !bz_device_is_host(context->model->device))
        context->standing = BZ_STATE_AT_RISK;
}

bool bz_check_standing(const braze_context *context, bz_error *err) {
    if (context->standing == BZ_WEIGHTS_LOST)
        return bz_fail(err, BRAZE_DEVICE_FAILED,
                       "an earlier step failed in the middle of its update, so this trainer neither goes on nor saves; "
                       "make a new one, and load the last checkpoint");
    return context->standing != BZ_STATE_LOST ||
           bz_fail(err, BRAZE_DEVICE_FAILED,
                   "an earlier run failed on the GPU after it had changed the state; reset the state to go on");
}

void bz_context_reset(braze_context *context) {
    EACH_ALIAS (alias, context->model)
        replace_input(context, alias->input, NULL);
    if (context->standing != BZ_WEIGHTS_LOST)
        context->standing = BZ_STATE_SOUND;
}

const bz_import *bz_last_import(const braze_context *context, const bz_segment *segment, int id) {
    if (context->facts[id].last_use >= segment->stop)
        return NULL;
    for (size_t i = 0; i < segment->exports.count; i++)
        if (segment->exports.items[i].kind == BZ_EXPORT_ALIAS && segment->exports.items[i].index == id)
            return NULL;
    for (size_t i = 0; i < segment->imports.count; i++)
        if (segment->imports.items[i].source == id && segment->imports.items[i].input != BZ_ABSENT)
            return &segment->imports.items[i];
    return NULL;
}

/* The input of the core graph that has the old state, if its memory can go to `output`; else -1. */
static int reusable_input(const braze_context *context, const bz_segment *segment, const bz_graph *g,
                          const bz_alias *alias, const bz_state_output *output) {
    const bz_import *in = bz_last_import(context, segment, alias->input_id);
    bool fits = in && bz_logical_form_same(in->logical, output->logical) &&
                g->inputs.items[in->input]->type == output->stored_type;
    return fits ? in->input : -1;
}

bool bz_plan_state(braze_context *context, bz_shared_program *program, bz_graph **g, bz_error *err) {
    bz_segment *segment = &program->segment;
    size_t count = (*g)->outputs.count;
    program->states = bz_arena_allocate(&segment->arena, count, sizeof *program->states, err);
    program->aliases = bz_arena_allocate(&segment->arena, count, sizeof(bz_alias *), err);
    program->updates = bz_arena_allocate(&segment->arena, count, sizeof *program->updates, err);
    if (!program->states || !program->aliases || !program->updates)
        return false;
    for (size_t i = 0; i < segment->exports.count; i++) {
        const bz_export *e = &segment->exports.items[i];
        if (e->kind != BZ_EXPORT_OUTPUT)
            continue;
        bz_value v = (*g)->outputs.items[e->index];
        const bz_alias *alias = program->aliases[e->index] = bz_alias_of(context->model, e->target, true);
        bz_state_output *s = &program->states[e->index];
        bool grows = alias && alias->axis != BZ_ABSENT && alias->axis < v->shape.rank;
        bool narrows = grows && v->type == BRAZE_FLOAT32 && v->shape.rank > 2;
        *s = (bz_state_output){grows ? (bz_logical_form){v->type, alias->axis} : (bz_logical_form){0},
                               narrows ? bz_activation_type(context->model) : v->type};
        s->input = alias ? reusable_input(context, segment, *g, alias, s) : -1;
    }
    if (!bz_store_state(g, program->states, err))
        return false;
    for (size_t i = 0; i < count; i++)
        program->updates[i] = program->states[i].input;
    return true;
}

size_t bz_state_room(const bz_alias *alias, const braze_value *old, const bz_tensor *like) {
    size_t bytes = bz_tensor_bytes(like);
    int64_t length = old->logical.type ? like->dims[0] : 0;
    return length ? bytes / (size_t)length * (size_t)bound_for(alias, length, LEAST_ROOM) : bytes;
}

braze_value *bz_extend_state(braze_context *context, const bz_alias *alias, const bz_tensor *like, bz_error *err) {
    enum { OWN_REFERENCES = 2 }; /* the context's input, and the slot */
    braze_value *old = context->slots[alias->input_id];
    size_t bytes = bz_tensor_bytes(like);
    if (old == context->inputs[alias->input] && atomic_load(&old->references) == OWN_REFERENCES &&
        bz_buffer_room(context->buffers, old) >= bytes && bytes > 0)
        return bz_buffer_share(old, like, err);
    braze_value *moved = bz_copy_to_device(context, old, bz_state_room(alias, old, like), err);
    if (!moved)
        return NULL;
    moved->tensor = bz_tensor_dense(like->type, like->rank, like->dims, moved->tensor.data);
    bz_buffer_outgrown(context->buffers, old);
    return moved;
}

braze_value *bz_show_state(const braze_value *stored, bz_error *err) {
    const bz_tensor *from = &stored->tensor;
    int axis = stored->logical.axis;
    int64_t dims[BZ_MAX_RANK], outer = 1, inner = 1, length = from->dims[0];
    for (int i = 0; i < from->rank; i++) {
        dims[i] = from->dims[i == axis ? 0 : i + (i < axis)];
        outer *= i < axis ? dims[i] : 1;
        inner *= i > axis ? dims[i] : 1;
    }
    braze_value *value = bz_value_create(stored->logical.type, from->rank, dims, err);
    size_t run = (size_t)(inner * bz_dtype_size(from->type));
    for (int64_t to = 0; value && to < outer * length; to++) {
        int64_t at = to % length * outer + to / length;
        if (from->type == stored->logical.type)
            memcpy((char *)value->tensor.data + (size_t)to * run, (const char *)from->data + (size_t)at * run, run);
        else
            for (int64_t i = 0; i < inner; i++)
                bz_tensor_set_real(&value->tensor, to * inner + i, bz_tensor_real(from, at * inner + i));
    }
    return value;
}
