/* The public functions that tell what a model takes and gives, and what it says of itself. */
#include "api/status.h"

static const bz_source_value *value_at(const braze_model *model, bool is_input, size_t index) {
    if (!model)
        return NULL;
    const bz_model *source = bz_runtime_source(model);
    bz_ids ids = is_input ? source->graphs[0]->inputs : source->graphs[0]->outputs;
    return index < (size_t)ids.count ? &source->values[ids.items[index]] : NULL;
}

static const char *name_of(const bz_source_value *value) { return value ? value->name : NULL; }
static const braze_type *type_of(const bz_source_value *value) { return value ? &value->declared : NULL; }

const char *braze_model_input_name(const braze_model *model, size_t index) {
    return name_of(value_at(model, true, index));
}

const char *braze_model_output_name(const braze_model *model, size_t index) {
    return name_of(value_at(model, false, index));
}

const braze_type *braze_model_input_type(const braze_model *model, size_t index) {
    return type_of(value_at(model, true, index));
}

const braze_type *braze_model_output_type(const braze_model *model, size_t index) {
    return type_of(value_at(model, false, index));
}

int braze_model_input_has_default(const braze_model *model, size_t index) {
    const bz_source_value *input = value_at(model, true, index);
    return input && input->initializer;
}

const char *braze_model_metadata(const braze_model *model, const char *name) {
    if (!model || !name)
        return NULL;
    const bz_metadata *m = &bz_runtime_source(model)->metadata;
    const bz_property fields[] = {{"producer", m->producer},
                                  {"producer-version", m->producer_version},
                                  {"graph-name", m->graph_name},
                                  {"graph-description", m->graph_description},
                                  {"domain", m->domain},
                                  {"description", m->description},
                                  {"version", m->version ? m->version : "0"}};
    for (size_t i = 0; i < BZ_COUNT(fields); i++)
        if (strcmp(fields[i].key, name) == 0)
            return fields[i].value ? fields[i].value : "";
    return NULL;
}

const char *braze_model_property(const braze_model *model, size_t index, const char **value) {
    const bz_metadata *m = model ? &bz_runtime_source(model)->metadata : NULL;
    bz_property property = m && index < m->property_count ? m->properties[index] : (bz_property){0};
    if (value)
        *value = property.value;
    return property.key;
}

braze_kind braze_type_kind(const braze_type *type) { return !type || type->optional ? BRAZE_NONE : type->kind; }

braze_dtype braze_type_dtype(const braze_type *type) {
    braze_kind kind = braze_type_kind(type);
    return kind == BRAZE_TENSOR ? type->type : kind == BRAZE_MAP ? type->key_type : BRAZE_NO_TYPE;
}

int braze_type_rank(const braze_type *type) { return braze_type_kind(type) == BRAZE_TENSOR ? type->rank : BZ_ABSENT; }

static bool has_axis(const braze_type *type, size_t axis) {
    return braze_type_rank(type) > 0 && axis < (size_t)type->rank;
}

int64_t braze_type_dim(const braze_type *type, size_t axis) {
    return has_axis(type, axis) ? type->dims[axis] : BZ_ABSENT;
}

const char *braze_type_dim_name(const braze_type *type, size_t axis) {
    return has_axis(type, axis) && type->dim_names ? type->dim_names[axis] : NULL;
}

const braze_type *braze_type_item(const braze_type *type) { return type ? type->item : NULL; }
