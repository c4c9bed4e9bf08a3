/* Making nodes. Each function checks its arguments, folds small constants and drops what does nothing.
 * A failure stays in the graph (see bz_graph_fail). Negative axes count from the back. Shapes are passed by value. */
#ifndef BZ_IR_BUILD_H
#define BZ_IR_BUILD_H

#include "ir/graph.h"

/* Leaves. */
bz_value bz_input(bz_graph *g, braze_dtype type, bz_shape shape);
void bz_output(bz_graph *g, bz_value v);
/* Copies the dense `data`. */
bz_value bz_constant(bz_graph *g, braze_dtype type, bz_shape shape, const void *data);
/* A dense tensor that outlives the graph and every weight store that sees it: a large one is known by its address. */
bz_value bz_weight(bz_graph *g, const bz_tensor *tensor);
bz_value bz_real(bz_graph *g, braze_dtype type, double number); /* a scalar */
bz_value bz_integer(bz_graph *g, braze_dtype type, int64_t number);
static inline bz_value bz_like(bz_graph *g, bz_value v, double number) { return bz_real(g, v->type, number); }
bz_value bz_full(bz_graph *g, braze_dtype type, bz_shape shape, double number);
bz_value bz_extent(bz_graph *g, bz_dim d);                       /* an int64 scalar */
bz_value bz_extents(bz_graph *g, int count, const bz_dim *dims); /* an int64 vector */
bz_value bz_iota(bz_graph *g, bz_dim count);
/* 0, 1, 2, ... along `axis` of a tensor whose other dimensions, `rank` in all, are 1. */
bz_value bz_iota_along(bz_graph *g, int rank, int axis, bz_dim count);

/* The axis counted from the front; 0 after recording a failure. */
int bz_axis(bz_graph *g, int64_t axis, int rank);

/* Views. */
bz_value bz_reshape(bz_graph *g, bz_value x, bz_shape shape);
/* The dimension that completes `shape`, in which the one at `axis` is ignored, to as many elements as `whole` has. */
bz_dim bz_missing_dim(bz_graph *g, const bz_shape *whole, const bz_shape *shape, int axis);
bz_value bz_unsqueeze(bz_graph *g, bz_value x, int axis); /* `axis` of the result */
bz_value bz_squeeze(bz_graph *g, bz_value x, int axis);
bz_value bz_with_rank(bz_graph *g, bz_value x, int rank); /* adds leading dimensions of 1 */
bz_value bz_transpose(bz_graph *g, bz_value x, const int *order);
bz_value bz_move_axis(bz_graph *g, bz_value x, int from, int to);
/* `count` elements along `axis`: those at start, start + step, ..., which must all exist. */
bz_value bz_slice(bz_graph *g, bz_value x, int axis, bz_dim start, bz_dim count, int64_t step);
bz_value bz_broadcast(bz_graph *g, bz_value x, bz_shape shape);                  /* may add leading dimensions */
bz_shape bz_broadcast_shapes(bz_graph *g, const bz_shape *a, const bz_shape *b); /* NumPy's rule */

/* Maps, with NumPy's broadcasting. */
bz_value bz_map(bz_graph *g, bz_function function, const bz_value *arguments);
bz_value bz_cast(bz_graph *g, bz_value x, braze_dtype type);
bz_value bz_bitcast(bz_graph *g, bz_value x, braze_dtype type);
static inline bz_value bz_unary(bz_graph *g, bz_function f, bz_value x) { return bz_map(g, f, (bz_value[3]){x}); }
static inline bz_value bz_binary(bz_graph *g, bz_function f, bz_value a, bz_value b) {
    return bz_map(g, f, (bz_value[3]){a, b});
}
static inline bz_value bz_add(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_ADD, a, b); }
static inline bz_value bz_sub(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_SUB, a, b); }
static inline bz_value bz_mul(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_MUL, a, b); }
static inline bz_value bz_div(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_DIV, a, b); }
static inline bz_value bz_select(bz_graph *g, bz_value condition, bz_value a, bz_value b) {
    return bz_map(g, BZ_SELECT, (bz_value[3]){condition, a, b});
}
static inline bz_value bz_clamp(bz_graph *g, bz_value x, bz_value low, bz_value high) {
    return bz_binary(g, BZ_MIN, bz_binary(g, BZ_MAX, x, low), high);
}

/* The rest follow their descriptions in ir/graph.h. Where inputs broadcast, lower ranks gain leading dimensions. */
bz_value bz_reduce(bz_graph *g, bz_reduction kind, bz_value x, unsigned axes);
/* `before` and `after` have x's rank; a negative amount cuts elements off. */
bz_value bz_pad(bz_graph *g, bz_value x, const bz_dim *before, const bz_dim *after, bz_value fill);
bz_value bz_concat(bz_graph *g, int count, const bz_value *parts, int axis);
bz_value bz_gather(bz_graph *g, bz_value data, bz_value indices, int axis); /* indices of any integer type */
/* As numpy.take: the dimensions of `indices` replace `axis`. */
bz_value bz_take(bz_graph *g, bz_value data, bz_value indices, int axis);
bz_value bz_scatter(bz_graph *g, bz_reduction kind, bz_value data, bz_value indices, bz_value updates, int axis);
/* One that replaces, where the caller knows that the indices along `axis` differ. */
bz_value bz_scatter_distinct(bz_graph *g, bz_value data, bz_value indices, bz_value updates, int axis);
bz_value bz_scan(bz_graph *g, bz_reduction kind, bz_value x, int axis, bool exclusive, bool reverse);
bz_value bz_argsort(bz_graph *g, bz_value x, int axis, bool descending, bz_dim count);
bz_value bz_softmax(bz_graph *g, bz_value x, int axis, bool logarithm);
/* `scale` and `bias` may be NULL, and then become uniform constants. */
bz_value bz_layer_norm(bz_graph *g, bz_value x, bz_value scale, bz_value bias, int axis, double epsilon, bool centred);
bz_value bz_matmul(bz_graph *g, bz_value a, bz_value b); /* both of rank 2 or more */
/* `spatial` lists the result's spatial dimensions. The convolutions take window.kernel from the weights. */
bz_value bz_conv(bz_graph *g, bz_value x, bz_value w, const bz_window *window, const bz_dim *spatial);
bz_value bz_conv_transpose(bz_graph *g, bz_value dy, bz_value w, const bz_window *window, const bz_dim *spatial);
bz_value bz_conv_weights(bz_graph *g, bz_value dy, bz_value x, const bz_window *window);
bz_value bz_pool_windows(bz_graph *g, bz_value x, const bz_window *window, const bz_dim *spatial);
/* `bias` may be NULL, or the keys' ends. `options` is a set of these. */
enum { BZ_ATTENTION_CAUSAL = 1, BZ_ATTENTION_GUARDED = 2, BZ_ATTENTION_ZEROES_NAN = 4 };
bz_value bz_attention(bz_graph *g, bz_value q, bz_value k, bz_value v, bz_value bias, double scale, unsigned options);

/* The operation of `node`, which may belong to another graph, on other inputs of the same shapes. The result's type
 * follows theirs, except that of a cast. */
bz_value bz_copy_node(bz_graph *g, bz_value node, const bz_value *inputs);

/* The elements of a value that does not depend on data, as a dense tensor that lives as long as the graph. Extents
 * become numbers. False after recording a failure. */
bool bz_known_tensor(bz_graph *g, bz_value v, bz_tensor *tensor);
/* The same for integers, but extents stay as they are wherever the algebra allows. NULL after recording a failure. */
const bz_dim *bz_known_dims(bz_graph *g, bz_value v, int64_t *count);

#endif
