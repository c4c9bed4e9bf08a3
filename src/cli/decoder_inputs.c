#include "cli/decoder_inputs.h"

#include <string.h>

typedef enum role { OTHER, TOKENS, MASK, ENCODER_MASK, POSITIONS, LAST_POSITION, TOTAL, USES_CACHE } role;

static bool is_open(const cli_port *input, int axis) {
    return axis < braze_type_rank(input->tensor) && braze_type_dim(input->tensor, (size_t)axis) < 0;
}

/* A model tells what an input means only by the names that exporters use. */
static role role_of(const cli_session *s, const bz_named_value *given) {
    const cli_port *input = cli_find_input(s, bz_span_of(given->name));
    const char *name = given->name;
    int rank = given->value->tensor.rank;
    if (!input || !bz_value_is_numeric(given->value) || braze_model_state_source(s->model, name))
        return OTHER;
    if (strstr(name, "encoder"))
        return strstr(name, "mask") ? ENCODER_MASK : OTHER;
    return strstr(name, "mask")                   ? (rank == 2 ? MASK : OTHER)
           : strstr(name, "position") && rank > 0 ? POSITIONS
           : strstr(name, "seqlens")              ? LAST_POSITION
           : strstr(name, "total_seq")            ? TOTAL
           : strstr(name, "use_cache")            ? USES_CACHE
           : is_open(input, 1)                    ? TOKENS
                                                  : OTHER;
}

/* A recurrent network's state has no open axis but its batch. */
static bool is_cache(const cli_port *input) {
    int open = 0;
    for (int axis = 0; axis < braze_type_rank(input->tensor); axis++)
        open += is_open(input, axis) * (axis < 2 ? 1 : 2);
    return input->is_state && open > 1;
}

const bz_named_value *cli_find_tokens(const cli_session *s) {
    bool has_cache = false;
    for (int i = 0; i < s->input_count; i++)
        has_cache |= is_cache(cli_input(s, i));
    for (size_t i = 0; has_cache && i < s->inputs.entries.count; i++)
        if (role_of(s, &s->inputs.entries.items[i]) == TOKENS &&
            bz_tensor_count(&s->inputs.entries.items[i].value->tensor))
            return &s->inputs.entries.items[i];
    return NULL;
}

/* Tokens repeat those of the gathered input. */
static braze_value *make(role r, const bz_tensor *given, int64_t batch, int64_t past, int64_t fresh, bz_error *err) {
    bz_tensor like = *given;
    if ((r == TOKENS || r == MASK || r == LAST_POSITION || r == POSITIONS) && like.rank > (r == POSITIONS))
        like.dims[r == POSITIONS ? like.rank - 2 : 0] = batch;
    if (r == TOKENS || r == MASK || r == POSITIONS)
        like.dims[r == POSITIONS ? like.rank - 1 : 1] = r == MASK ? past + fresh : fresh;
    braze_value *value = bz_value_create(like.type, like.rank, like.dims, err);
    for (int64_t i = 0, count = value ? bz_tensor_count(&value->tensor) : 0; i < count; i++) {
        double number = r == TOKENS ? (bz_tensor_count(given) ? bz_tensor_real(given, i % bz_tensor_count(given)) : 0)
                        : r == POSITIONS     ? (double)(past + i % fresh)
                        : r == LAST_POSITION ? (double)(past + fresh - 1)
                        : r == TOTAL         ? (double)(past + fresh)
                                             : r != USES_CACHE || past > 0;
        if (bz_is_float(like.type))
            bz_tensor_set_real(&value->tensor, i, number);
        else
            bz_tensor_set_integer(&value->tensor, i, (int64_t)number);
    }
    return value;
}

bool cli_feed_decoder(cli_session *s, int64_t past, int64_t fresh, bz_error *err) {
    int64_t batch = cli_find_tokens(s)->value->tensor.dims[0];
    bool ok = true;
    for (size_t i = 0; ok && i < s->inputs.entries.count; i++) {
        const bz_named_value *input = &s->inputs.entries.items[i];
        role r = role_of(s, input);
        if (r == OTHER && (past > 0 || !braze_model_state_source(s->model, input->name)))
            continue;
        braze_value *value =
            r == OTHER ? bz_value_retain(input->value) : make(r, &input->value->tensor, batch, past, fresh, err);
        ok = value && cli_check(braze_context_set_input(s->context, input->name, value), err);
        bz_value_release(value);
    }
    return ok;
}
