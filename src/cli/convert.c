/* braze graph and braze convert, which work on a model as its file has it. */
#include "cli/session.h"

/* Names and values in turn. */
typedef struct settings {
    cli_words words;
    bz_arena arena;
} settings;

static bool add_setting(settings *s, const char *name, const char *value, bz_error *err) {
    return !value || (bz_push(&s->words, err, name) && bz_push(&s->words, err, value));
}

static bool add_settings(settings *s, const char *name, const cli_words *values, bz_error *err) {
    for (size_t i = 0; i < values->count; i++)
        if (!add_setting(s, name, values->items[i], err))
            return false;
    return true;
}

static bool open_graph(const cli_request *request, const char *format, braze_graph **graph, settings *s,
                       bz_error *err) {
    return cli_check(braze_graph_load(request->operands.items[0], request->options, graph), err) &&
           add_setting(s, "format", format, err) && add_settings(s, "node", &request->flags[CLI_NODES], err);
}

static void close_graph(braze_graph *graph, settings *s) {
    bz_free((void *)s->words.items);
    bz_arena_free(&s->arena);
    braze_graph_free(graph);
}

static bool graph(const cli_request *request, bz_error *err) {
    const char *format = cli_value(request, CLI_FORMAT), *text = NULL;
    braze_graph *source;
    settings asked = {0};
    bool ok = open_graph(request, format ? format : "text", &source, &asked, err) && bz_push(&asked.words, err, NULL) &&
              cli_check(braze_graph_describe(source, asked.words.items, &text), err);
    if (ok)
        fputs(text, stdout);
    close_graph(source, &asked);
    return ok;
}

const cli_command cli_graph = {
    .name = "graph",
    .operand = "MODEL",
    .summary = "list or draw a model's nodes",
    .details = "Lists a model's nodes as its file has them, or some of them, with the edges between them. It opens no\n"
               "device, and the model may have operators that Braze lacks.",
    .example = "braze graph model.onnx --nodes 'layer1/*' --format dot | dot -Tsvg > layer1.svg",
    .flags = CLI_BIT(CLI_NODES) | CLI_BIT(CLI_FORMAT),
    .run = graph,
};

static bool add_example(settings *s, bz_span name, const bz_tensor *t, bz_error *err) {
    bz_text text = {0};
    bz_text_append(&text, name.bytes, name.size);
    bz_print(&text, "=%s%s%s", bz_dims_label(t->rank, t->dims).text, t->type ? ":" : "",
             t->type ? bz_dtype(t->type)->name : "");
    const char *shape = bz_text_get(&text, err) ? bz_arena_copy(&s->arena, text.bytes, text.size, err) : NULL;
    bz_text_free(&text);
    return shape && add_setting(s, "shape", shape, err);
}

/* Takes the type and the shape of each tensor in [NAME=]FILE. */
static bool add_examples(settings *s, const char *argument, bz_error *err) {
    const char *equals = strchr(argument, '=');
    bz_bundle file = {0};
    bool ok = cli_read_values(equals ? equals + 1 : argument, NULL, &file, err);
    for (size_t i = 0; ok && i < file.entries.count; i++) {
        const bz_named_value *entry = &file.entries.items[i];
        bool is_named = equals && file.entries.count == 1;
        ok = add_example(s, is_named ? (bz_span){argument, (size_t)(equals - argument)} : bz_span_of(entry->name),
                         &entry->value->tensor, err);
    }
    bz_bundle_free(&file);
    return ok;
}

/* In pieces, since the list of what cannot be expressed may be longer than an error holds. */
static void print_failure(bz_span message) {
    enum { PIECE = 200 };
    fputs("braze: ", stderr);
    for (size_t at = 0, size; at < message.size; at += size) {
        char piece[PIECE + 2];
        size = PIECE + (at + PIECE < message.size && message.bytes[at + PIECE - 1] == '\xc2'); /* a whole control */
        snprintf(piece, size + 1, "%s", message.bytes + at);
        fputs(bz_printable_of(piece).text, stderr);
    }
    fputc('\n', stderr);
}

static bool convert(const cli_request *request, bz_error *err) {
    const cli_words *files = &request->flags[CLI_INPUT];
    braze_graph *source;
    settings asked = {0};
    bool ok = open_graph(request, cli_value(request, CLI_TO), &source, &asked, err) &&
              add_settings(&asked, "shape", &request->flags[CLI_SHAPE], err);
    for (size_t i = 0; ok && i < files->count; i++)
        ok = add_examples(&asked, files->items[i], err);
    ok = ok && bz_push(&asked.words, err, NULL) &&
         cli_check(braze_graph_save(source, request->operands.items[1], asked.words.items), err);
    const char *report = source ? braze_graph_saved(source) : "";
    if (ok) {
        fputs(report, stdout);
    } else if (*report) {
        print_failure(bz_span_of(report));
        err->message[0] = 0;
    }
    close_graph(source, &asked);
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
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_NODES) | CLI_BIT(CLI_TO),
    .run = convert,
};
