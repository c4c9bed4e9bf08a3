/* Seeded inputs, for the commands that need no real ones. */
#include "base/digest.h"
#include "base/hash.h"
#include "base/tensors/example.h"
#include "cli/session.h"

enum { NO_AXIS = -1 };

typedef BZ_LIST(bz_example) shape_list;

static int axis_named(const braze_type *declared, bz_span name) {
    for (int axis = 0; axis < braze_type_rank(declared); axis++)
        if (braze_type_dim_name(declared, (size_t)axis) &&
            bz_span_is(name, braze_type_dim_name(declared, (size_t)axis)))
            return axis;
    return NO_AXIS;
}

static bool check_name(const cli_session *s, const bz_example *shape, bz_error *err) {
    const cli_port *input = cli_find_input(s, shape->name);
    if (input && bz_bundle_find(&s->inputs, input->name))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "input \"%s\" has both a file and a --shape", input->name);
    for (int i = 0; !input && shape->rank == 1 && i < s->input_count; i++)
        if (axis_named(cli_input(s, i)->tensor, shape->name) != NO_AXIS)
            return true;
    return input || cli_no_such_input(s, shape->name, err);
}

static const bz_example *find_shape(const shape_list *shapes, const char *name) {
    for (size_t i = shapes->count; i-- > 0;)
        if (bz_span_is(shapes->items[i].name, name))
            return &shapes->items[i];
    return NULL;
}

/* What --shape says of a named dimension, else its size in an input that is gathered already, else 1. */
static int64_t size_of_dimension(const cli_session *s, const shape_list *shapes, const char *name) {
    const bz_example *given = find_shape(shapes, name);
    if (given && given->rank == 1)
        return given->dims[0];
    for (int i = 0; i < s->input_count; i++) {
        int axis = axis_named(cli_input(s, i)->tensor, bz_span_of(name));
        const braze_value *value = axis == NO_AXIS ? NULL : bz_bundle_find(&s->inputs, cli_input(s, i)->name);
        if (value && axis < value->tensor.rank)
            return value->tensor.dims[axis];
    }
    return 1;
}

/* Floats lie in [-1, 1). Integers are 0 or 1, which suits token ids, masks and indices alike. */
static bool fill(braze_value *value, bz_hash seed, bz_error *err) {
    const bz_tensor *t = &value->tensor;
    for (int64_t i = 0, count = bz_tensor_count(t); i < count; i++) {
        uint64_t bits = bz_hash_word(seed, (uint64_t)i).low;
        if (bz_is_float(t->type))
            bz_tensor_set_real(t, i, (double)(bits >> 40) / (1 << 23) - 1);
        else if (t->type != BRAZE_STRING)
            bz_tensor_set_integer(t, i, (int64_t)(bits >> 63));
        else if (!bz_value_set_string(value, i, bits >> 63 ? "1" : "0", 1, err))
            return false;
    }
    return true;
}

static bool invent(cli_session *s, const cli_port *input, const bz_example *shape, bz_error *err) {
    const braze_type *declared = input->tensor;
    if (input->kind == BRAZE_MAP)
        return bz_fail(err, BRAZE_BAD_INPUT, "it is a map, so it cannot be made up: give it with -i");
    braze_dtype type = shape->type                  ? shape->type
                       : braze_type_dtype(declared) ? braze_type_dtype(declared)
                                                    : BRAZE_FLOAT32;
    braze_value *value = bz_value_create(type, shape->rank, shape->dims, err);
    if (!value || !fill(value, bz_checksum_string((bz_hash){0}, input->name), err)) {
        bz_value_release(value);
        return false;
    }
    braze_value *whole =
        input->kind == BRAZE_SEQUENCE ? bz_value_group(BRAZE_SEQUENCE, 1, &value, err) : bz_value_retain(value);
    bz_value_release(value);
    return bz_bundle_add(&s->inputs, bz_span_of(input->name), whole, err);
}

static bool invent_as_declared(cli_session *s, const cli_port *input, const shape_list *shapes, bz_error *err) {
    const braze_type *declared = input->tensor;
    if (braze_type_rank(declared) < 0)
        return bz_fail(err, BRAZE_BAD_INPUT, "the model declares no shape for it: give one with --shape");
    bz_example shape = {.rank = braze_type_rank(declared)};
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *name = braze_type_dim_name(declared, (size_t)axis);
        shape.dims[axis] = name                                         ? size_of_dimension(s, shapes, name)
                           : braze_type_dim(declared, (size_t)axis) < 0 ? 1
                                                                        : braze_type_dim(declared, (size_t)axis);
    }
    return invent(s, input, &shape, err);
}

/* Those with a --shape come first, so that the others follow their named dimensions. */
static bool invent_all(cli_session *s, const shape_list *shapes, bz_error *err) {
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < s->input_count; i++) {
            const cli_port *input = cli_input(s, i);
            const bz_example *shape = find_shape(shapes, input->name);
            if (bz_bundle_find(&s->inputs, input->name) ||
                (!shape && (pass == 0 || input->has_default || input->is_state)))
                continue;
            if (!(shape ? invent(s, input, shape, err) : invent_as_declared(s, input, shapes, err)))
                return bz_fail_in(err, "%s: input \"%s\"", s->path, input->name);
        }
    return true;
}

bool cli_invent_inputs(cli_session *s, const cli_words *shapes, bz_error *err) {
    shape_list parsed = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < shapes->count; i++) {
        bz_example shape;
        ok = (bz_parse_example(shapes->items[i], &shape, err) || bz_fail_in(err, "--shape")) &&
             check_name(s, &shape, err) && bz_push(&parsed, err, shape);
    }
    ok = ok && invent_all(s, &parsed, err);
    bz_free(parsed.items);
    return ok;
}
