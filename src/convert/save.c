/* Saving a graph: which format, which files, and which way there. */
#include "convert/copy.h"
#include "convert/translation.h"
#include "formats/onnx/write.h"
#include "os/path.h"

#include <stdio.h>

static bool is_folder(const char *path) { return bz_ends_with(path, "/") || bz_path_examine(path).kind == BZ_FOLDER; }

/* What is asked, else what the path suggests, else the other format. */
static bool choose_format(const braze_graph *graph, const char *format, const char *path, bool *to_caffe2,
                          bz_error *err) {
    *to_caffe2 =
        format ? strcmp(format, "caffe2") == 0 : !bz_ends_with(path, ".onnx") && (is_folder(path) || !graph->is_caffe2);
    return !format || *to_caffe2 || strcmp(format, "onnx") == 0 ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "found the format \"%s\", but expected onnx or caffe2", format);
}

static bool spares_sources(const braze_graph *graph, const char *path, bz_error *err) {
    const char *const sources[] = {graph->model.path, graph->init};
    for (size_t i = 0; i < BZ_COUNT(sources); i++)
        if (bz_same_file(bz_path_examine(path), bz_path_examine(sources[i])))
            return bz_fail(err, BRAZE_BAD_FILE, "%s: it is being read, so it cannot be written too", path);
    return true;
}

/* In a folder, the usual two names. A path that ends in .pb is the predict net's, and the init net goes beside it. */
static bool name_pair(const char *path, bool in_folder, char init[BZ_PATH_MAX], char predict[BZ_PATH_MAX],
                      bz_error *err) {
    if (strlen(path) + sizeof "/predict_net.pb" > BZ_PATH_MAX)
        return bz_fail(err, BRAZE_BAD_FILE, "the path has %zu characters, which is too long", strlen(path));
    const char *slash = strrchr(path, '/'), *word = strstr(slash ? slash : path, "predict");
    const char *separator = bz_ends_with(path, "/") ? "" : "/";
    snprintf(predict, BZ_PATH_MAX, "%s%s%s", path, in_folder ? separator : "", in_folder ? "predict_net.pb" : "");
    if (in_folder)
        snprintf(init, BZ_PATH_MAX, "%s%sinit_net.pb", path, separator);
    else if (word)
        snprintf(init, BZ_PATH_MAX, "%.*sinit%s", (int)(word - path), path, word + strlen("predict"));
    else
        snprintf(init, BZ_PATH_MAX, "%.*s.init.pb", (int)(strlen(path) - strlen(".pb")), path);
    return true;
}

static bool write_pair(const braze_graph *graph, const bz_caffe2_pair *pair, const char *path, bz_text *report,
                       bz_error *err) {
    char init[BZ_PATH_MAX], predict[BZ_PATH_MAX];
    bool in_folder = is_folder(path) || !bz_ends_with(path, ".pb"),
         is_new = in_folder && bz_path_examine(path).kind == BZ_NO_FILE;
    if (!name_pair(path, in_folder, init, predict, err) || !spares_sources(graph, init, err) ||
        !spares_sources(graph, predict, err))
        return false;
    if (is_new && !bz_folder_create(path, err))
        return bz_fail_in(err, "%s", path);
    if (!bz_caffe2_pair_write(pair, init, predict, err)) {
        if (is_new)
            bz_folder_remove(path);
        return false;
    }
    bz_print(report, "%s\n%s\n", init, predict);
    return true;
}

static bool write_onnx(const braze_graph *graph, const bz_model *model, const char *path, bz_text *report,
                       bz_error *err) {
    if (!model->graphs[0]->outputs.count)
        return bz_fail(err, BRAZE_UNSUPPORTED, "%s: cannot be written as ONNX: it has no outputs", graph->model.path);
    if (!spares_sources(graph, path, err))
        return false;
    if (!bz_onnx_write_model(model, path, err))
        return bz_fail_in(err, "%s", path);
    bz_print(report, "%s\n", path);
    return true;
}

static bool save(const braze_graph *graph, const bz_graph_request *request, const char *path, bz_text *report,
                 bz_error *err) {
    bool to_caffe2;
    bz_arena arena = {0};
    bz_selection selection;
    bz_translation t = {0};
    bz_caffe2_pair pair = {0};
    bz_model model = {0};
    bool ok = choose_format(graph, request->format, path, &to_caffe2, err) &&
              bz_select_nodes(&graph->model, request, &arena, &selection, err);
    if (ok && to_caffe2 && graph->is_caffe2 && !selection.is_whole)
        ok = bz_fail(err, BRAZE_UNSUPPORTED, "%s: part of a Caffe2 net can only be written as ONNX", graph->model.path);
    ok = ok && (t.sketch = bz_sketch_model(graph, request, err));
    if (ok && to_caffe2 != graph->is_caffe2) {
        t.dialect = to_caffe2 ? &bz_caffe2_dialect : &bz_onnx_dialect;
        ok = bz_translate(&t, &selection, &model, report, err) &&
             (!to_caffe2 || bz_caffe2_add_model(&pair, &model, err));
    } else if (ok) {
        ok = to_caffe2 ? bz_pair_with_weights(graph, t.sketch, &pair, err)
                       : bz_extract(graph, &selection, t.sketch, &model, err);
    }
    ok = ok && (to_caffe2 ? write_pair(graph, &pair, path, report, err) : write_onnx(graph, &model, path, report, err));
    bz_caffe2_pair_free(&pair);
    bz_translation_free(&t);
    bz_sketch_destroy(t.sketch);
    bz_arena_free(&arena);
    return ok;
}

/* A recurrent net takes any number of steps if it can, and otherwise as many as its examples have. */
bool bz_source_save(const braze_graph *graph, const bz_graph_request *request, const char *path, bz_text *report,
                    bz_error *err) {
    bz_graph_request open = *request;
    open.opens_steps = bz_is_recurrent(&graph->model);
    bool saved = save(graph, &open, path, report, err);
    if (saved || !open.opens_steps || err->status != BRAZE_UNSUPPORTED)
        return saved;
    bz_text_free(report);
    return save(graph, request, path, report, err);
}
