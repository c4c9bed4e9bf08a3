/* braze graph and braze convert, which work on a model as its file has it. */
#include "cli/cli.h"
#include "convert/graph.h"
#include "formats/tensors/tensor_file.h"

static bool add_settings(const cli_words *values, const char *name, bz_graph_request *request, bz_error *err) {
    for (size_t i = 0; i < values->count; i++)
        if (!bz_graph_request_set(request, name, values->items[i], err))
            return false;
    return true;
}

static bool graph(const cli_request *request, bz_error *err) {
    const char *format = cli_value(request, CLI_FORMAT);
    bz_graph_request asked = {format ? format : "text"};
    bz_text out = {0};
    braze_graph *source =
        bz_source_open(request->operands.items[0], (bz_span){0}, bz_options_parts(&request->options), err);
    bool ok = source && add_settings(&request->flags[CLI_NODES], "node", &asked, err) &&
              bz_source_describe(source, &asked, &out, err) && cli_print_text(&out, err);
    bz_text_free(&out);
    bz_graph_request_free(&asked);
    bz_source_close(source);
    return ok;
}

const cli_command cli_graph = {
    .name = "graph",
    .operand = "MODEL",
    .summary = "list or draw a model's nodes",
    .details = "Lists a model's nodes as its file has them, or some of them, with the edges between them. It opens no\n"
               "device, and the model may have operators that Braze lacks.",
    .example = "braze graph model.onnx --nodes 'layer1/*' --format dot | dot -Tsvg > layer1.svg",
    .flags = CLI_BIT(CLI_NODES) | CLI_BIT(CLI_FORMAT) | CLI_MODEL_OPTIONS,
    .run = graph,
};

/* The only input that has no default, or else the first. */
static const char *sole_input(const bz_model *model) {
    bz_ids inputs = model->graphs[0]->inputs;
    for (int i = 0; i < inputs.count; i++)
        if (!model->values[inputs.items[i]].initializer)
            return model->values[inputs.items[i]].name;
    return inputs.count ? model->values[inputs.items[0]].name : "";
}

/* Takes the type and the shape of each tensor in [NAME=]FILE. `bundle` keeps the names. */
static bool add_examples(const braze_graph *source, const char *argument, bz_bundle *bundle, bz_graph_request *asked,
                         bz_error *err) {
    const char *equals = strchr(argument, '=');
    size_t first = bundle->entries.count;
    if (!bz_tensor_file_read(equals ? equals + 1 : argument, NULL, bundle, err))
        return false;
    for (size_t i = first; i < bundle->entries.count; i++) {
        const bz_named_value *entry = &bundle->entries.items[i];
        const bz_tensor *tensor = &entry->value->tensor;
        bz_example example = {bz_span_of(*entry->name ? entry->name : sole_input(&source->model)), tensor->type,
                              tensor->rank};
        if (equals && bundle->entries.count == first + 1)
            example.name = (bz_span){argument, (size_t)(equals - argument)};
        memcpy(example.dims, tensor->dims, sizeof example.dims);
        if (!bz_push(&asked->examples, err, example))
            return false;
    }
    return true;
}

/* In pieces, since the list of what cannot be expressed may be longer than an error holds. */
static void print_failure(const bz_text *message) {
    enum { PIECE = 200 };
    fputs("braze: ", stderr);
    for (size_t at = 0, size; at < message->size; at += size) {
        char piece[PIECE + 2];
        size = PIECE + (at + PIECE < message->size && message->bytes[at + PIECE - 1] == '\xc2'); /* a whole control */
        snprintf(piece, size + 1, "%s", message->bytes + at);
        fputs(bz_printable_of(piece).text, stderr);
    }
    fputc('\n', stderr);
}

static bool convert(const cli_request *request, bz_error *err) {
    const cli_words *files = &request->flags[CLI_INPUT];
    bz_graph_request asked = {cli_value(request, CLI_TO)};
    bz_bundle examples = {0};
    bz_text report = {0};
    braze_graph *source =
        bz_source_open(request->operands.items[0], (bz_span){0}, bz_options_parts(&request->options), err);
    bool ok = source && add_settings(&request->flags[CLI_NODES], "node", &asked, err) &&
              add_settings(&request->flags[CLI_SHAPE], "shape", &asked, err);
    for (size_t i = 0; ok && i < files->count; i++)
        ok = add_examples(source, files->items[i], &examples, &asked, err);
    ok = ok && bz_source_save(source, &asked, request->operands.items[1], &report, err) && cli_print_text(&report, err);
    if (!ok && report.size && !report.failed) {
        print_failure(&report);
        err->message[0] = 0;
    }
    bz_text_free(&report);
    bz_bundle_free(&examples);
    bz_graph_request_free(&asked);
    bz_source_close(source);
    return ok;
}

const cli_command cli_convert_model = {
    .name = "convert",
    .operand = "MODEL OUT",
    .summary = "convert between Caffe2 and ONNX, or extract some nodes",
    .details =
        "Writes a Caffe2 net as an ONNX file, or an ONNX model as OUT/init_net.pb and OUT/predict_net.pb, and prints\n"
        "the files' names. An OUT that ends in .onnx is always ONNX, and a folder always gets Caffe2. The batch stays\n"
        "dynamic. A Caffe2 net declares no shapes: where its first layer does not tell enough, --shape or -i gives "
        "them.\n"
        "If anything cannot be expressed, all of it is listed and nothing is written.",
    .example = "braze convert predict_net.pb model.onnx --init init_net.pb",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_NODES) | CLI_BIT(CLI_TO) | CLI_MODEL_OPTIONS,
    .run = convert,
};
