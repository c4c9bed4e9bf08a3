/* The target that converts what it reads, in memory. */
#include "targets.h"

#include "convert/copy.h"
#include "convert/translation.h"
#include "runtime/runtime.h"

enum { MOST_MEMORY = 8 << 20 };

/* Into the other format. `pair` gets the result if that is Caffe2. */
static bool translate(bz_span bytes, bz_caffe2_pair *pair, bz_error *err) {
    braze_graph *graph = bz_source_open(NULL, bytes, (bz_model_parts){""}, err);
    if (!graph)
        return false;
    bz_translation t = {graph->is_caffe2 ? &bz_onnx_dialect : &bz_caffe2_dialect};
    bz_graph_request request = {"dot"};
    bz_selection selection;
    bz_arena arena = {0};
    bz_text text = {0};
    bz_model model;
    bool ok = bz_source_describe(graph, &request, &text, err) &&
              bz_select_nodes(&graph->model, &request, &arena, &selection, err) &&
              (t.sketch = bz_sketch_model(graph, &request, err)) && bz_translate(&t, &selection, &model, &text, err) &&
              (graph->is_caffe2 || bz_caffe2_add_model(pair, &model, err));
    bz_translation_free(&t);
    bz_sketch_destroy(t.sketch);
    bz_text_free(&text);
    bz_arena_free(&arena);
    bz_source_close(graph);
    return ok;
}

/* An init net followed by its predict net is one net. */
bool fuzz_convert_unlimited(bz_span bytes, bz_error *err) {
    bz_caffe2_pair pair = {0};
    bool ok = translate(bytes, &pair, err) && bz_text_get(&pair.predict, err);
    bz_text_append(&pair.init, pair.predict.bytes, pair.predict.size);
    ok = ok && bz_text_get(&pair.init, err) &&
         (!pair.init.size || translate((bz_span){pair.init.bytes, pair.init.size}, &pair, err));
    bz_caffe2_pair_free(&pair);
    return ok;
}

bool fuzz_convert(bz_span bytes, bz_error *err) {
    bz_budget *budget;
    bool ok = bz_options_open_budget(&(braze_options){.memory_limit = MOST_MEMORY}, &budget, err) &&
              fuzz_convert_unlimited(bytes, err);
    bz_budget_use(NULL);
    bz_budget_release(budget);
    REQUIRE(ok || (err->status != BRAZE_OK && err->message[0]));
    return ok;
}
