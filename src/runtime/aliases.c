/* The option "state": which inputs are aliased to which outputs, and along which axis each grows. */
#include "runtime/aliases.h"

#include <string.h>

/* Part of the option's text, with at most one star. */
typedef struct pattern {
    const char *text;
    size_t length, star; /* `star` is `length` if there is none */
} pattern;

static pattern pattern_of(const char *text, size_t length) {
    const char *star = memchr(text, '*', length);
    return (pattern){text, length, star ? (size_t)(star - text) : length};
}

static bool has_star(pattern p) { return p.star < p.length; }

/* If `name` matches, `starred` is what the star stands for. */
static bool matches(pattern p, const char *name, braze_string *starred) {
    size_t length = strlen(name), after = p.length - p.star - has_star(p);
    if (length < p.star + after || (!has_star(p) && length > p.length))
        return false;
    *starred = (braze_string){name + p.star, length - p.star - after};
    return memcmp(name, p.text, p.star) == 0 && memcmp(name + length - after, p.text + p.length - after, after) == 0;
}

static int find_output(const bz_model *source, pattern p, braze_string wanted) {
    bz_ids outputs = source->graphs[0]->outputs;
    for (int i = 0; i < outputs.count; i++) {
        braze_string starred;
        if (matches(p, source->values[outputs.items[i]].name, &starred) && starred.size == wanted.size &&
            memcmp(starred.bytes, wanted.bytes, wanted.size) == 0)
            return i;
    }
    return BZ_ABSENT;
}

const bz_alias *bz_alias_of(const braze_model *model, int id, bool is_output) {
    for (size_t i = 0; id >= 0 && i < model->aliases.count; i++)
        if ((is_output ? model->aliases.items[i].output_id : model->aliases.items[i].input_id) == id)
            return &model->aliases.items[i];
    return NULL;
}

static bool check_alias(const braze_model *model, const bz_alias *alias, bz_error *err) {
    const bz_source_value *input = &model->source->values[alias->input_id];
    if (bz_alias_of(model, alias->input_id, false))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "input \"%s\" is named twice", input->name);
    if (alias->output == BZ_ABSENT)
        return true;
    const bz_source_value *output = &model->source->values[alias->output_id];
    const bz_declared *from = &output->declared, *to = &input->declared;
    if (from->kind != to->kind || (from->type && to->type && from->type != to->type) ||
        (from->rank != BZ_ABSENT && to->rank != BZ_ABSENT && from->rank != to->rank))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "input \"%s\" and output \"%s\" differ in type or rank", input->name,
                       output->name);
    return true;
}

static bool add_aliases(braze_model *model, pattern inputs, pattern outputs, bz_error *err) {
    const bz_model *source = model->source;
    const bz_source_graph *graph = source->graphs[0];
    int found = 0, aliased = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        braze_string starred;
        if (!matches(inputs, source->values[graph->inputs.items[i]].name, &starred))
            continue;
        int output = outputs.length ? find_output(source, outputs, starred) : BZ_ABSENT;
        bz_alias alias = {i, graph->inputs.items[i], output,
                          output == BZ_ABSENT ? BZ_ABSENT : graph->outputs.items[output]};
        if (!check_alias(model, &alias, err) || !bz_push(&model->aliases, err, alias))
            return false;
        found++;
        aliased += output != BZ_ABSENT;
    }
    if (found && (aliased || !outputs.length))
        return true;
    pattern unmatched = found ? outputs : inputs;
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "no %s of %s matches \"%.*s\"", found ? "output" : "input", source->path,
                   (int)unmatched.length, unmatched.text);
}

static const char *dim_name(const bz_declared *declared, int axis) {
    return declared->dim_names && axis < declared->rank ? declared->dim_names[axis] : NULL;
}

static bool are_same(const char *name, const char *other) { return name && other && strcmp(name, other) == 0; }

/* The axis of an input that is no state and has this name, or that of none. */
static bz_input_axis find_namesake(const braze_model *model, const char *name) {
    bz_ids inputs = model->source->graphs[0]->inputs;
    for (int i = 0; i < inputs.count; i++) {
        const bz_declared *declared = &model->source->values[inputs.items[i]].declared;
        for (int axis = 0; axis < declared->rank; axis++)
            if (are_same(name, dim_name(declared, axis)) && !bz_alias_of(model, inputs.items[i], false))
                return (bz_input_axis){i, axis};
    }
    return (bz_input_axis){BZ_ABSENT};
}

/* These operators learn the size of a head from their new keys, and take a past of no elements as none. */
static const bz_source_node *find_attention(const bz_source_graph *graph, int id) {
    for (int n = 0; n < graph->node_count; n++) {
        const bz_source_node *node = &graph->nodes[n];
        bool attends = are_same(node->op, "GroupQueryAttention") || are_same(node->op, "MultiHeadAttention") ||
                       (are_same(node->op, "Attention") && !*node->domain);
        for (int i = 0; attends && i < node->inputs.count; i++)
            if (node->inputs.items[i] == id)
                return node;
    }
    return NULL;
}

static bool keeps_window(const bz_source_node *node) {
    for (const bz_attribute *a = node->attributes; a < node->attributes + node->attribute_count; a++)
        if (are_same(a->name, "sliding_window_cache"))
            return a->kind == BZ_ATTRIBUTE_INTS && a->count == 1 && a->ints[0];
    return false;
}

/* It is an axis that no other input tells the size of. One that the output names otherwise is the likeliest, and the
 * first is the least likely, since that is where batches are. */
static void find_growing_axis(const braze_model *model, bz_alias *alias) {
    const bz_declared *input = &model->source->values[alias->input_id].declared;
    const bz_declared *output = alias->output == BZ_ABSENT ? NULL : &model->source->values[alias->output_id].declared;
    int best = -1;
    alias->axis = BZ_ABSENT;
    for (int axis = 0; output && input->kind == BRAZE_TENSOR && axis < input->rank; axis++) {
        const char *name = dim_name(input, axis);
        alias->sizes[axis] = find_namesake(model, name);
        int score = 2 * !are_same(name, dim_name(output, axis)) + (axis > 0);
        if (input->dims[axis] < 0 && alias->sizes[axis].input == BZ_ABSENT && score > best) {
            best = score;
            alias->axis = axis;
        }
    }
    bool is_cache = alias->axis == 2 && input->rank == 4 && input->dims[1] >= 0;
    const bz_source_node *attention = is_cache ? find_attention(model->source->graphs[0], alias->input_id) : NULL;
    alias->takes_blank = attention != NULL;
    alias->is_window = attention && keeps_window(attention);
    if (alias->is_window)
        alias->axis = BZ_ABSENT;
    for (size_t i = 0; alias->axis != BZ_ABSENT && i < model->bounds.count; i++)
        if (are_same(model->bounds.items[i].name, dim_name(input, alias->axis)))
            alias->bound = model->bounds.items[i].largest;
}

bool bz_find_aliases(braze_model *model, bz_error *err) {
    for (const char *text = model->options.state; *text;) {
        size_t length = strcspn(text, ","), left = strcspn(text, "=,");
        pattern inputs = pattern_of(text, left), outputs = pattern_of(text + left + 1, length - left - (left < length));
        if (left == length || (outputs.length && has_star(inputs) != has_star(outputs)))
            return bz_fail(err, BRAZE_BAD_ARGUMENT,
                           "state: found \"%.*s\", but expected INPUT=OUTPUT, such as past_key_values.*=present.*",
                           (int)length, text);
        if (!add_aliases(model, inputs, outputs, err))
            return bz_fail_in(err, "state");
        text += length + (text[length] != 0);
    }
    for (size_t i = 0; i < model->aliases.count; i++)
        find_growing_axis(model, &model->aliases.items[i]);
    return true;
}

bool bz_alias_grows(const braze_model *model, const bz_alias *alias) {
    const bz_source_value *values = model->source->values;
    return alias->axis != BZ_ABSENT && !are_same(dim_name(&values[alias->input_id].declared, alias->axis),
                                                 dim_name(&values[alias->output_id].declared, alias->axis));
}

const char *bz_runtime_state_source(const braze_model *model, const char *input) {
    const bz_source_value *values = model->source->values;
    for (size_t i = 0; i < model->aliases.count; i++) {
        const bz_alias *alias = &model->aliases.items[i];
        if (strcmp(values[alias->input_id].name, input) == 0)
            return alias->output == BZ_ABSENT ? "" : values[alias->output_id].name;
    }
    return NULL;
}
