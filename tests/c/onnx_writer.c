#include "onnx_writer.h"

#include "formats/model_file.h"
#include "formats/protobuf.h"
#include "harness.h"

void put_node(bz_text *graph, const char *op, const char *inputs, const char *output, const char *attribute, int count,
              const int64_t *ints) {
    bz_text node = {0}, body = {0};
    for (; *inputs; inputs++)
        bz_put_bytes(&node, 1, (bz_span){inputs, 1});
    bz_put_bytes(&node, 2, bz_span_of(output));
    bz_put_bytes(&node, 4, bz_span_of(op));
    if (attribute) {
        bz_put_bytes(&body, 1, bz_span_of(attribute));
        for (int i = 0; i < count; i++)
            bz_put_varint(&body, count == 1 ? 3 : 8, ints[i]);
        bz_put_varint(&body, 20, count == 1 ? 2 : 7);
        bz_put_message(&node, 5, &body);
    }
    bz_put_message(graph, 1, &node);
}

void put_value(bz_text *graph, int field, const char *name, int rank, const int64_t *dims, const char *open) {
    bz_text value = {0}, type = {0}, tensor = {0}, shape = {0};
    for (int axis = 0; axis < rank; axis++) {
        bz_text dim = {0};
        if (dims[axis] < 0)
            bz_put_bytes(&dim, 2, bz_span_of(open));
        else
            bz_put_varint(&dim, 1, dims[axis]);
        bz_put_message(&shape, 1, &dim);
    }
    bz_put_varint(&tensor, 1, BRAZE_FLOAT32);
    bz_put_message(&tensor, 2, &shape);
    bz_put_message(&type, 1, &tensor);
    bz_put_bytes(&value, 1, bz_span_of(name));
    bz_put_message(&value, 2, &type);
    bz_put_message(graph, field, &value);
}

braze_model *load_graph(bz_text *graph, const char *const *options) {
    static braze_options parsed;
    bz_text opset = {0}, file = {0};
    bz_error err;
    bz_put_varint(&opset, 2, 17);
    bz_put_varint(&file, 1, 8);
    bz_put_message(&file, 7, graph);
    bz_put_message(&file, 8, &opset);
    parsed = (braze_options){0};
    for (; *options; options += 2)
        assert_true(bz_options_set(&parsed, options[0], options[1], &err));
    bz_budget *budget;
    assert_true(bz_options_open_budget(&parsed, &budget, &err));
    bz_model *source = bz_model_parse(file.bytes, file.size, &err);
    braze_model *model = source ? bz_runtime_load(source, &parsed, &err) : NULL;
    bz_text_free(&file);
    bz_budget_use(NULL);
    bz_budget_release(budget);
    if (!model)
        fail_msg("%s", err.message);
    return model;
}
