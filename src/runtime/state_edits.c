/* Changing the state between runs: cutting the KV caches back, and replacing one row of the batch. */
#include "ir/build.h"
#include "runtime/aliases.h"

#include <string.h>

static const char *name_of(const braze_context *context, const bz_alias *alias) {
    return context->model->source->values[alias->input_id].name;
}

/* Whether a run has left the value, with its growing axis first. */
static bool is_cache(const braze_value *value) { return value && value->logical.type; }

/* Gives the state another length, in the same memory. */
static braze_value *with_length(const braze_value *value, int64_t length, bz_error *err) {
    bz_tensor like = value->tensor;
    like.dims[0] = length;
    braze_value *resized = bz_buffer_share(value, &like, err);
    if (resized)
        resized->logical = value->logical;
    return resized;
}

/* Takes over `value`. The last run's output has the old state, and must not keep its memory from being reused. */
static void replace_state(braze_context *context, const bz_alias *alias, braze_value *value) {
    if (alias->output != BZ_ABSENT) {
        bz_value_release(context->outputs.items[alias->output]);
        context->outputs.items[alias->output] = bz_value_retain(value);
    }
    bz_value_release(context->inputs[alias->input]);
    context->inputs[alias->input] = value;
}

/* Makes all of `next`, an entry for each alias or NULL, the state; or none of it, unless `done`. Frees the list. */
static bool commit(braze_context *context, braze_value **next, bool done) {
    for (size_t i = 0; next && i < context->model->aliases.count; i++)
        if (done && next[i])
            replace_state(context, &context->model->aliases.items[i], next[i]);
        else
            bz_value_release(next[i]);
    bz_free((void *)next);
    return done;
}

/* A sliding window's cache that is long enough to have evicted nothing needs no cutting. */
static bool check_windows(const braze_context *context, int64_t held, bz_error *err) {
    for (size_t i = 0; i < context->model->aliases.count; i++) {
        const bz_alias *alias = &context->model->aliases.items[i];
        const braze_value *value = context->inputs[alias->input];
        if (alias->is_window && value && value->tensor.dims[2] < held)
            return bz_fail(err, BRAZE_BAD_ARGUMENT,
                           "state \"%s\" is a sliding window, and has lost positions that a shorter cache needs",
                           name_of(context, alias));
    }
    return true;
}

static bool truncate_caches(braze_context *context, int64_t length, bz_error *err) {
    const braze_model *model = context->model;
    size_t count = model->aliases.count, found = 0;
    braze_value **next = (braze_value **)bz_allocate(count + 1, sizeof(braze_value *), err);
    bool done = next != NULL;
    for (size_t i = 0; done && i < count; i++) {
        const bz_alias *alias = &model->aliases.items[i];
        const braze_value *value = context->inputs[alias->input];
        if (!bz_alias_grows(model, alias))
            continue;
        int64_t held = is_cache(value) ? value->tensor.dims[0] : 0;
        found++;
        if (value && !is_cache(value))
            done = bz_fail(err, BRAZE_BAD_ARGUMENT, "state \"%s\" was given, and needs a run first",
                           name_of(context, alias));
        else if (length < 0 || length > held)
            done = bz_fail(err, BRAZE_BAD_ARGUMENT,
                           "state \"%s\" has %" PRId64 " positions, so it cannot be cut to %" PRId64,
                           name_of(context, alias), held, length);
        else if (length > 0 && length < held)
            done = (found > 1 || check_windows(context, held, err)) && (next[i] = with_length(value, length, err));
    }
    done = commit(context, next, done && (found || bz_fail(err, BRAZE_BAD_ARGUMENT, "no state of the model grows")));
    for (size_t i = 0; done && length == 0 && i < count; i++)
        if (bz_alias_grows(model, &model->aliases.items[i]) || model->aliases.items[i].is_window)
            replace_state(context, &model->aliases.items[i], NULL);
    return done;
}

bool bz_context_truncate(braze_context *context, int64_t length, bz_error *err) {
    return (bz_check_standing(context, err) && truncate_caches(context, length, err)) ||
           bz_fail_in(err, "%s", context->model->source->path);
}

/* A stored state as [outer, batch, inner]. A cache's positions are the slowest part of `outer`. */
typedef struct rows {
    int64_t outer, batch, inner;
} rows;

/* It is the first open axis that does not grow, or else the first. What is only kept has none unless its first is open.
 */
static int batch_axis(const braze_model *model, const bz_alias *alias) {
    const bz_declared *declared = &model->source->values[alias->input_id].declared;
    if (alias->output == BZ_ABSENT)
        return declared->rank > 0 && declared->dims[0] < 0 ? 0 : BZ_ABSENT;
    for (int axis = 0; axis < declared->rank; axis++)
        if (declared->dims[axis] < 0 && axis != alias->axis)
            return axis;
    return alias->axis == 0 && bz_alias_grows(model, alias);
}

static int stored_axis(const braze_value *value, int axis) {
    return !is_cache(value) || axis > value->logical.axis ? axis : axis == value->logical.axis ? 0 : axis + 1;
}

static rows rows_of(const bz_tensor *t, int axis) {
    rows r = {1, t->dims[axis], 1};
    for (int i = 0; i < t->rank; i++)
        *(i < axis ? &r.outer : &r.inner) *= i == axis ? 1 : t->dims[i];
    return r;
}

typedef struct row_copy {
    braze_context *context, *source; /* the latter may be NULL */
    int64_t row, source_row;
    /* The plan in hand, which serves all state of one shape. */
    bz_plan *plan;
    rows to, from;
    braze_dtype type;
    int64_t extents[BZ_MAX_VARIABLES];
} row_copy;

static bool check_row(const braze_value *value, int axis, int64_t row, const char *whose, bz_error *err) {
    if (!value || !bz_value_is_numeric(value) || axis >= value->tensor.rank)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s has no rows%s", whose, value ? "" : " before its first run");
    int64_t batch = value->tensor.dims[stored_axis(value, axis)];
    return (row >= 0 && row < batch) ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "%s has %" PRId64 " rows, so there is no row %" PRId64, whose, batch, row);
}

/* What the state is to be like, once it has room for the source's row. */
static bool find_shape(const row_copy *c, const bz_alias *alias, int axis, bz_tensor *like, bz_error *err) {
    const braze_value *to = c->context->inputs[alias->input], *from = c->source ? c->source->inputs[alias->input] : to;
    if (!check_row(to, axis, c->row, "the batch", err) ||
        (c->source && !check_row(from, axis, c->source_row, "the source", err)))
        return false;
    *like = to->tensor;
    bool fits = bz_logical_form_same(to->logical, from->logical) && like->type == from->tensor.type &&
                like->rank == from->tensor.rank;
    for (int i = 0; fits && i < like->rank; i++)
        if (i != stored_axis(to, axis) && i == 0 && is_cache(to) && bz_alias_grows(c->context->model, alias))
            like->dims[0] = bz_max(like->dims[0], from->tensor.dims[0]);
        else
            fits = i == stored_axis(to, axis) || like->dims[i] == from->tensor.dims[i];
    return fits ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "the source's rows have another shape, or only one of the two has run");
}

/* The state, with zeros up to its new length, in memory that nothing else sees. */
static braze_value *make_writable(braze_context *context, const bz_alias *alias, const bz_tensor *like, bz_error *err) {
    braze_value *old = context->inputs[alias->input];
    int holders = 1 + (alias->output != BZ_ABSENT && context->outputs.items[alias->output] == old);
    bool stays = atomic_load(&old->references) == holders &&
                 bz_buffer_room(context->buffers, old) >= bz_tensor_bytes(like) && bz_tensor_bytes(like) > 0;
    braze_value *room =
        stays ? bz_value_retain(old) : bz_copy_to_device(context, old, bz_state_room(alias, old, like), err);
    braze_value *value = room ? with_length(room, like->dims[0], err) : NULL;
    bz_value_release(room);
    if (value && bz_buffer_grow(value, bz_tensor_bytes(&old->tensor), true, err))
        return value;
    bz_value_release(value);
    return NULL;
}

/* Lengths are extents, so that few kernels are ever compiled. */
static bz_dim extent_of(bz_graph *g, int64_t example, int64_t highest) {
    int variable = g->variables.count++;
    g->variables.example[variable] = example;
    g->variables.highest[variable] = highest;
    return (bz_dim){.scale = 1, .variable = variable};
}

/* Its inputs are the state, the two rows' numbers, and the source if that has elements. */
static bz_graph *describe_copy(const row_copy *c, bz_error *err) {
    enum { LEAST_BOUND = 512 };
    bz_graph *g = bz_graph_create(err);
    if (!g)
        return NULL;
    g->origin = "a row of the state";
    int64_t bound = LEAST_BOUND;
    while (bound < c->to.outer)
        bound *= 2;
    bz_dim outer = c->to.outer > 1 ? extent_of(g, c->to.outer, bound) : bz_dim_of(1), inner = bz_dim_of(c->to.inner);
    bz_value state = bz_input(g, c->type, BZ_DIMS(outer, bz_dim_of(c->to.batch), inner));
    bz_value numbers = bz_input(g, BRAZE_INT64, BZ_SHAPE(1, 2, 1));
    bz_value row = bz_broadcast(g, bz_like(g, state, 0), BZ_DIMS(outer, bz_dim_of(1), inner));
    if (c->from.outer) {
        bz_dim held = c->to.outer > 1 ? extent_of(g, c->from.outer, bound) : outer;
        bz_value source = bz_input(g, c->type, BZ_DIMS(held, bz_dim_of(c->from.batch), inner));
        bz_value places = bz_iota_along(g, 3, 0, outer), is_held = bz_binary(g, BZ_LESS, places, bz_extent(g, held));
        bz_value taken = bz_gather(g, source, bz_slice(g, numbers, 1, bz_dim_of(1), bz_dim_of(1), 1), 1);
        row = bz_select(g, is_held, bz_gather(g, taken, bz_select(g, is_held, places, bz_like(g, places, 0)), 0), row);
    }
    bz_output(g, bz_scatter_distinct(g, state, bz_slice(g, numbers, 1, bz_dim_of(0), bz_dim_of(1), 1), row, 1));
    return g;
}

static bool prepare_plan(row_copy *c, braze_dtype type, rows to, rows from, bz_error *err) {
    if (c->plan && c->type == type && memcmp(&c->to, &to, sizeof to) == 0 && memcmp(&c->from, &from, sizeof from) == 0)
        return true;
    c->context->is_busy = true;
    if (!bz_settle(c->context, err))
        return false;
    bz_plan_destroy(c->plan);
    *c = (row_copy){c->context, c->source, c->row, c->source_row, NULL, to, from, type};
    bz_plan_options options = bz_context_plan_options(c->context);
    options.engines = c->context->model->device->engines;
    options.preferences = NULL;
    options.tuner = NULL;
    options.updates = (const int[]){0};
    options.is_shared = false;
    bz_graph *g = describe_copy(c, err);
    if (!g || !(c->plan = bz_plan_create(g, &options, err)))
        return false;
    memcpy(c->extents, bz_plan_graph(c->plan)->variables.example, sizeof c->extents);
    return bz_grow_arena(c->context, bz_plan_arena_bytes(c->plan), err);
}

/* With no `numbers` it only plans, so that what can fail for want of memory comes before the first write. */
static bool copy_row(row_copy *c, const bz_alias *alias, const braze_value *to, const braze_value *numbers,
                     bz_error *err) {
    int axis = stored_axis(to, batch_axis(c->context->model, alias));
    braze_value *given = c->source ? c->source->inputs[alias->input] : NULL;
    if (bz_tensor_count(&to->tensor) == 0)
        return true;
    if (!prepare_plan(c, to->tensor.type, rows_of(&to->tensor, axis), given ? rows_of(&given->tensor, axis) : (rows){0},
                      err))
        return false;
    braze_value *from = numbers && given ? bz_to_device(c->context, given, 0, err) : NULL;
    if (!numbers || (given && !from))
        return !numbers;
    void *inputs[] = {to->tensor.data, numbers->tensor.data, from ? from->tensor.data : NULL};
    bool done = bz_plan_enqueue(c->plan, &(bz_bindings){c->extents, inputs, inputs, c->context->arena}, err);
    bz_value_release(from);
    return done;
}

static braze_value *upload_numbers(const row_copy *c, bz_error *err) {
    bz_tensor both = bz_tensor_dense(BRAZE_INT64, 1, (int64_t[]){2}, NULL);
    braze_value *numbers = bz_buffers_take(c->context->buffers, &both, 0, err);
    if (numbers && c->context->model->device->calls->copy(c->context->stream, numbers->tensor.data,
                                                          (int64_t[]){c->row, c->source_row}, bz_tensor_bytes(&both),
                                                          BZ_HOST_TO_DEVICE, err))
        return numbers;
    bz_value_release(numbers);
    return NULL;
}

static bool set_row(row_copy *c, bz_error *err) {
    braze_context *context = c->context;
    const bz_alias *aliases = context->model->aliases.items;
    size_t count = context->model->aliases.count, found = 0;
    braze_value **next = (braze_value **)bz_allocate(count + 1, sizeof(braze_value *), err);
    bool done = next != NULL;
    for (size_t i = 0; done && i < count; i++) {
        int axis = batch_axis(context->model, &aliases[i]);
        bz_tensor like;
        found += axis != BZ_ABSENT;
        done = axis == BZ_ABSENT ||
               (find_shape(c, &aliases[i], axis, &like, err) &&
                (next[i] = make_writable(context, &aliases[i], &like, err)) &&
                copy_row(c, &aliases[i], next[i], NULL, err)) ||
               bz_fail_in(err, "state \"%s\"", name_of(context, &aliases[i]));
    }
    done = done && (found || bz_fail(err, BRAZE_BAD_ARGUMENT, "the model has no state with rows"));
    braze_value *numbers = done ? upload_numbers(c, err) : NULL;
    done = numbers != NULL;
    for (size_t i = 0; done && i < count; i++)
        done = !next[i] || copy_row(c, &aliases[i], next[i], numbers, err);
    bz_error later;
    context->is_busy = true;
    done = bz_settle(context, done ? err : &later) && done;
    if (numbers && !done)
        context->standing = BZ_STATE_LOST;
    bz_value_release(numbers);
    bz_plan_destroy(c->plan);
    return commit(context, next, done);
}

bool bz_context_set_row(braze_context *context, int64_t row, braze_context *source, int64_t source_row, bz_error *err) {
    if (source && source->model != context->model)
        return bz_fail(err, BRAZE_BAD_ARGUMENT,
                       "%s: the source of a row must be a context, or clone, of the same model",
                       context->model->source->path);
    return (bz_device_enter(context->model->device, err) && bz_settle(context, err) &&
            bz_check_standing(context, err) &&
            (!source || (bz_settle(source, err) && bz_check_standing(source, err))) &&
            set_row(&(row_copy){context, source, row, source_row}, err)) ||
           bz_fail_in(err, "%s", context->model->source->path);
}
