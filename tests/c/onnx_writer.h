/* Small ONNX models for tests, written into the text of their graph. */
#ifndef TESTS_ONNX_WRITER_H
#define TESTS_ONNX_WRITER_H

#include "base/text.h"
#include "runtime/runtime.h"

enum { GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };

/* `inputs` is a name for each letter. An attribute, if named, is a list of integers, or one integer. */
void put_node(bz_text *graph, const char *op, const char *inputs, const char *output, const char *attribute, int count,
              const int64_t *ints);
/* Declares a float32 tensor as a GRAPH_INPUT or a GRAPH_OUTPUT. A dimension below 0 is named `open`. */
void put_value(bz_text *graph, int field, const char *name, int rank, const int64_t *dims, const char *open);
/* Takes over `graph`. `options` has names and values in turn, and then NULL. */
braze_model *load_graph(bz_text *graph, const char *const *options);

#endif
