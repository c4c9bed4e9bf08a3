/* What a program that embeds Braze asks of it. The models are written here, field by field. */
#include "harness.h"

#include "formats/protobuf.h"
#include "runtime/state.h"

#include <string.h>

#define OK(call) assert_string_equal((call) == BRAZE_OK ? "" : braze_last_error(), "")

static void put_string(bz_text *out, int number, const char *string) { bz_put_bytes(out, number, bz_span_of(string)); }

static bz_text nest(int number, bz_text inner) {
    bz_text outer = {0};
    bz_put_message(&outer, number, &inner);
    return outer;
}

static void put_pair(bz_text *out, int number, const char *key, const char *value) {
    bz_text entry = {0};
    put_string(&entry, 1, key);
    put_string(&entry, 2, value);
    bz_put_message(out, number, &entry);
}

/* float[batch, 2] */
static bz_text matrix_type(void) {
    bz_text named = {0}, fixed = {0}, tensor = {0};
    put_string(&named, 2, "batch");
    bz_put_varint(&fixed, 1, 2);
    bz_text shape = nest(1, named);
    bz_put_message(&shape, 1, &fixed);
    bz_put_varint(&tensor, 1, BRAZE_FLOAT32);
    bz_put_message(&tensor, 2, &shape);
    return nest(1, tensor);
}

/* optional(seq(map(int64, float[batch, 2]))) */
static bz_text nested_type(void) {
    bz_text map = nest(2, matrix_type());
    bz_put_varint(&map, 1, BRAZE_INT64);
    return nest(9, nest(1, nest(4, nest(1, nest(5, map)))));
}

enum { INPUT = 11, OUTPUT = 12 };
static void put_value(bz_text *graph, int role, const char *name, bz_text type) {
    bz_text info = nest(2, type);
    put_string(&info, 1, name);
    bz_put_message(graph, role, &info);
}

static void put_node(bz_text *graph, const char *domain, const char *op, const char *a, const char *b, const char *y) {
    bz_text node = {0};
    put_string(&node, 1, a);
    if (b)
        put_string(&node, 1, b);
    put_string(&node, 2, y);
    put_string(&node, 4, op);
    put_string(&node, 7, domain);
    bz_put_message(graph, 1, &node);
}

static const float weights[] = {10, 20, 30, 40};

/* y = MatMul(x, w) and same = x, where w is an input whose default lies in "w.bin". */
static bz_text product_graph(void) {
    bz_text graph = {0}, w = {0};
    bz_put_varint(&w, 1, 2);
    bz_put_varint(&w, 1, 2);
    bz_put_varint(&w, 2, BRAZE_FLOAT32);
    put_string(&w, 8, "w");
    put_pair(&w, 13, "location", "./w.bin");
    bz_put_varint(&w, 14, 1);
    bz_put_message(&graph, 5, &w);
    put_string(&graph, 2, "product");
    put_node(&graph, "", "MatMul", "x", "w", "y");
    put_node(&graph, "", "Identity", "x", NULL, "same");
    put_value(&graph, INPUT, "x", matrix_type());
    put_value(&graph, INPUT, "w", (bz_text){0});
    put_value(&graph, OUTPUT, "y", matrix_type());
    put_value(&graph, OUTPUT, "same", matrix_type());
    return graph;
}

static braze_options *options_for(const char *device) {
    braze_options *options;
    OK(braze_options_create(&options));
    OK(braze_options_set(options, "device", device));
    OK(braze_options_set(options, "cache", "off"));
    OK(braze_options_add_file(options, "w.bin", weights, sizeof weights));
    return options;
}

/* Frees `graph` and `options`. */
static braze_status load(bz_text graph, braze_options *options, braze_model **model) {
    bz_text file = {0};
    bz_put_varint(&file, 1, 9);
    put_string(&file, 2, "maker");
    bz_put_varint(&file, 5, 7);
    bz_put_message(&file, 7, &graph);
    for (int i = 0; i < 2; i++) {
        bz_text opset = {0};
        put_string(&opset, 1, i ? "mine" : "");
        bz_put_varint(&opset, 2, i ? 1 : 21);
        bz_put_message(&file, 8, &opset);
    }
    put_pair(&file, 14, "labels", "old");
    put_pair(&file, 14, "rate", "16000");
    put_pair(&file, 14, "labels", "cat dog");
    braze_status status = braze_model_load_bytes(file.bytes, file.size, options, model);
    bz_text_free(&file);
    braze_options_free(options);
    return status;
}

static braze_context *open_context(bz_text graph, braze_options *options) {
    braze_model *model;
    braze_context *context;
    OK(load(graph, options, &model));
    OK(braze_context_create(model, &context));
    braze_model_free(model);
    return context;
}

/* Two numbers as a matrix of one row. */
static braze_value *row_on(const char *device, float first, float second) {
    braze_value *host, *row;
    OK(braze_value_create(device, BRAZE_FLOAT32, 2, (int64_t[]){1, 2}, &row));
    float numbers[] = {first, second};
    OK(braze_value_wrap_on("cpu", BRAZE_FLOAT32, 2, (int64_t[]){1, 2}, numbers, &host));
    OK(braze_value_assign(row, host, NULL));
    braze_value_free(host);
    return row;
}

static void assert_row(const braze_value *row, float first, float second) {
    braze_value *host;
    OK(braze_value_copy(row, BRAZE_ON_HOST, NULL, &host));
    assert_memory_equal(braze_value_data(host), ((float[]){first, second}), 2 * sizeof(float));
    braze_value_free(host);
}

static void types_and_metadata_are_the_files(void **state) {
    (void)state;
    braze_model *model;
    bz_text graph = product_graph();
    put_value(&graph, INPUT, "nested", nested_type());
    OK(load(graph, options_for("cpu"), &model));
    const braze_type *type = braze_model_input_type(model, 2);
    const braze_kind kinds[] = {BRAZE_NONE, BRAZE_SEQUENCE, BRAZE_MAP};
    for (size_t i = 0; i < BZ_COUNT(kinds); i++, type = braze_type_item(type)) {
        assert_int_equal(braze_type_kind(type), kinds[i]);
        assert_int_equal(braze_type_dtype(type), kinds[i] == BRAZE_MAP ? BRAZE_INT64 : BRAZE_NO_TYPE);
        assert_int_equal(braze_type_rank(type), -1);
    }
    for (int i = 0; i < 2; i++, type = braze_model_output_type(model, 0)) {
        assert_true(braze_type_kind(type) == BRAZE_TENSOR && braze_type_dtype(type) == BRAZE_FLOAT32);
        assert_true(braze_type_rank(type) == 2 && braze_type_dim(type, 0) == -1 && braze_type_dim(type, 1) == 2);
        assert_string_equal(braze_type_dim_name(type, 0), "batch");
        assert_true(!braze_type_dim_name(type, 1) && !braze_type_dim_name(type, 2) && !braze_type_item(type));
    }
    assert_null(braze_model_input_type(model, 3));
    assert_true(!braze_model_input_has_default(model, 0) && braze_model_input_has_default(model, 1));
    assert_string_equal(braze_model_metadata(model, "producer"), "maker");
    assert_string_equal(braze_model_metadata(model, "graph-name"), "product");
    assert_string_equal(braze_model_metadata(model, "version"), "7");
    assert_string_equal(braze_model_metadata(model, "domain"), "");
    assert_null(braze_model_metadata(model, "colour"));
    const char *value;
    assert_string_equal(braze_model_property(model, 0, &value), "labels");
    assert_string_equal(value, "cat dog");
    assert_string_equal(braze_model_property(model, 1, NULL), "rate");
    assert_true(!braze_model_property(model, 2, &value) && !value);
    assert_string_equal(braze_model_device_notice(model), "");
    braze_model_free(model);
}

static void bytes_need_to_be_told_of_their_external_data(void **state) {
    (void)state;
    braze_model *model;
    assert_int_equal(load(product_graph(), NULL, &model), BRAZE_BAD_MODEL);
    assert_non_null(strstr(braze_last_error(), "\"external-data\""));
    braze_options *options = options_for("cpu");
    OK(braze_options_add_file(options, "w.bin", weights, sizeof weights - 1));
    assert_int_equal(load(product_graph(), options, &model), BRAZE_BAD_FILE);
}

static void check_targets(const char *device, const char *memory) {
    braze_context *context = open_context(product_graph(), options_for(device));
    braze_value *x = row_on(memory, 1, 2), *y = row_on(memory, 0, 0), *same = row_on(memory, 0, 0), *kept, *wrong;
    OK(braze_context_set_input(context, "x", x));
    OK(braze_context_set_output(context, "y", y));
    OK(braze_context_set_output(context, "same", same));
    for (int run = 0; run < 3; run++)
        OK(braze_context_run(context));
    assert_int_equal(context->outputs.items[0] == y, strcmp(device, memory) == 0); /* with no copy */
    assert_row(y, 70, 100);
    assert_row(same, 1, 2);
    OK(braze_context_get_output(context, "y", BRAZE_ON_DEVICE, &kept));

    OK(braze_context_set_output(context, "y", x)); /* in place */
    OK(braze_context_run(context));
    assert_row(x, 70, 100);
    assert_row(same, 1, 2);
    OK(braze_context_set_output(context, "y", y));
    OK(braze_context_run(context));
    assert_row(y, 3700, 5400);
    assert_row(kept, 70, 100);

    OK(braze_value_create(memory, BRAZE_INT32, 2, (int64_t[]){1, 2}, &wrong));
    assert_int_equal(braze_context_set_output(context, "y", wrong), BRAZE_BAD_INPUT);
    assert_int_equal(braze_value_assign(wrong, y, NULL), BRAZE_BAD_INPUT);
    braze_value_free(wrong);
    OK(braze_value_create(memory, BRAZE_FLOAT32, 2, (int64_t[]){0, 2}, &wrong));
    OK(braze_context_set_output(context, "y", wrong));
    assert_int_equal(braze_context_run(context), BRAZE_BAD_INPUT);
    assert_non_null(strstr(braze_last_error(), "shape 1x2, but the tensor to write into is float32 of shape 0x2"));
    OK(braze_context_set_output(context, "y", NULL));
    OK(braze_context_run(context));
    braze_value *const values[] = {x, y, same, kept, wrong};
    for (size_t i = 0; i < BZ_COUNT(values); i++)
        braze_value_free(values[i]);
    braze_context_free(context);
}

static void outputs_go_into_the_callers_memory(void **state) {
    (void)state;
    check_targets("cpu", "cpu");
}

static void outputs_of_a_gpu_go_into_the_callers_memory(void **state) {
    (void)state;
    const char *name = test_device("gpu")->name;
    check_targets(name, name);
    check_targets(name, "cpu");
}

static void check_update_in_place(const char *device) {
    bz_text graph = {0};
    put_node(&graph, "", "Add", "x", "x", "y");
    put_value(&graph, INPUT, "x", matrix_type());
    put_value(&graph, OUTPUT, "y", matrix_type());
    braze_context *context = open_context(graph, options_for(device));
    braze_value *x = row_on(device, 1, 2);
    OK(braze_context_set_input(context, "x", x));
    OK(braze_context_run(context)); /* makes a plan that must not serve below */
    OK(braze_context_set_output(context, "y", x));
    for (int run = 0; run < 3; run++) {
        OK(braze_context_run(context));
        assert_ptr_equal(context->outputs.items[0], x); /* with no copy */
    }
    assert_row(x, 8, 16);
    braze_value_free(x);
    braze_context_free(context);
}

static void an_input_is_updated_in_place(void **state) {
    (void)state;
    check_update_in_place("cpu");
}

static void an_input_on_a_gpu_is_updated_in_place(void **state) {
    (void)state;
    check_update_in_place(test_device("gpu")->name);
}

static void given_weights_replace_the_files(void **state) {
    (void)state;
    float numbers[] = {0, 1, 1, 0};
    braze_value *swap, *x = row_on("cpu", 1, 2), *y;
    OK(braze_value_wrap(BRAZE_FLOAT32, 2, (int64_t[]){2, 2}, numbers, &swap));
    braze_model *model;
    braze_options *options = options_for("cpu");
    OK(braze_options_add_weight(options, "w", x));
    assert_int_equal(load(product_graph(), options, &model), BRAZE_BAD_INPUT);
    assert_non_null(strstr(braze_last_error(), "given as 1x2 float32, but the model has 2x2 float32"));
    options = options_for("cpu");
    OK(braze_options_add_weight(options, "w", x));
    OK(braze_options_add_weight(options, "w", swap));
    OK(braze_options_add_weight(options, "absent", x));
    braze_context *context = open_context(product_graph(), options);
    braze_value_free(swap);
    numbers[1] = 9;
    OK(braze_context_set_input(context, "x", x));
    OK(braze_context_run(context));
    OK(braze_context_get_output(context, "y", BRAZE_ON_HOST, &y));
    assert_row(y, 2, 1);
    braze_value_free(x);
    braze_value_free(y);
    braze_context_free(context);
}

/* Negates its input into `state`, which it lends; or passes the input on, if there is no state. */
static const char *negate(void *state, const braze_node *node, braze_value *const *inputs, braze_value **outputs) {
    float *y = state;
    const float *x = braze_value_data(inputs[0]);
    if (braze_node_input_count(node) != 1 || braze_node_output_count(node) != 1 || braze_node_attribute(node, 0, NULL))
        return "a wrong node";
    if (x[0] < 0)
        return "it is negative already";
    if (!y)
        return outputs[0] = inputs[0], NULL;
    y[0] = -x[0];
    y[1] = -x[1];
    return braze_value_wrap(BRAZE_FLOAT32, 2, braze_value_dims(inputs[0]), y, outputs) ? braze_last_error() : NULL;
}

static void check_own_operators(const char *device) {
    bz_text graph = {0};
    put_node(&graph, "", "Add", "x", "x", "twice");
    put_node(&graph, "mine", "Pass", "twice", NULL, "passed");
    put_node(&graph, "mine", "Negate", "passed", NULL, "negative");
    put_node(&graph, "", "Add", "negative", "x", "y");
    put_value(&graph, INPUT, "x", matrix_type());
    put_value(&graph, OUTPUT, "y", matrix_type());
    float scratch[2];
    braze_options *options = options_for(device);
    OK(braze_options_add_operator(options, "mine", "Negate", negate, scratch));
    OK(braze_options_add_operator(options, "mine", "Pass", negate, NULL));
    braze_context *context = open_context(graph, options);
    OK(braze_context_add_output(context, "negative"));
    for (int sign = -1; sign <= 1; sign += 2) {
        braze_value *x = row_on("cpu", (float)sign, 3);
        OK(braze_context_set_input(context, "x", x));
        braze_value_free(x);
        assert_int_equal(braze_context_run(context), sign < 0 ? BRAZE_BAD_INPUT : BRAZE_OK);
        assert_true(sign > 0 || strstr(braze_last_error(), "(Pass): it is negative already"));
    }
    scratch[0] = 0;
    for (int i = 0; i < 2; i++) {
        braze_value *y;
        OK(braze_context_get_output(context, i ? "y" : "negative", BRAZE_ON_HOST, &y));
        assert_row(y, i ? -1 : -2, i ? -3 : -6);
        braze_value_free(y);
    }
    assert_int_equal(braze_context_add_output(context, "twice"), BRAZE_BAD_ARGUMENT);
    OK(braze_context_report(context, "verify", NULL, NULL, NULL));
    braze_context_free(context);
}

static void own_operators_run_between_ours(void **state) {
    (void)state;
    check_own_operators("cpu");
}

static void own_operators_run_between_those_of_a_gpu(void **state) {
    (void)state;
    check_own_operators(test_device("gpu")->name);
}

static void collect(void *text, braze_text_kind kind, const char *piece) {
    if (kind == BRAZE_REPORT)
        bz_print(text, "%s", piece);
}

static void reports_reach_the_callers_function(void **state) {
    (void)state;
    static const struct {
        const char *name, *settings[3], *phrase;
    } cases[] = {{"profile", {0}, "GFLOP/s"},
                 {"plan", {"format", "json"}, "\"arena_bytes\": "},
                 {"tune", {"budget", "0.01"}, "have a measured choice"},
                 {"verify", {"tolerance", "0.5"}, "match the reference within 0.5"}};
    braze_context *context = open_context(product_graph(), options_for("cpu"));
    braze_value *x = row_on("cpu", 1, 2);
    OK(braze_context_set_input(context, "x", x));
    assert_int_equal(braze_context_report(context, "plan", NULL, NULL, NULL), BRAZE_BAD_ARGUMENT);
    for (size_t i = 0; i < BZ_COUNT(cases); i++) {
        bz_text text = {0};
        OK(braze_context_report(context, cases[i].name, cases[i].settings, collect, &text));
        assert_non_null(strstr(text.bytes, cases[i].phrase));
        bz_text_free(&text);
    }
    assert_int_equal(braze_context_report(context, "doctor", NULL, NULL, NULL), BRAZE_BAD_ARGUMENT);
    assert_int_equal(braze_context_report(context, "plan", cases[2].settings, NULL, NULL), BRAZE_BAD_ARGUMENT);
    braze_value_free(x);
    braze_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_and_metadata_are_the_files),
        cmocka_unit_test(bytes_need_to_be_told_of_their_external_data),
        cmocka_unit_test(outputs_go_into_the_callers_memory),
        cmocka_unit_test(outputs_of_a_gpu_go_into_the_callers_memory),
        cmocka_unit_test(an_input_is_updated_in_place),
        cmocka_unit_test(an_input_on_a_gpu_is_updated_in_place),
        cmocka_unit_test(given_weights_replace_the_files),
        cmocka_unit_test(own_operators_run_between_ours),
        cmocka_unit_test(own_operators_run_between_those_of_a_gpu),
        cmocka_unit_test(reports_reach_the_callers_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
