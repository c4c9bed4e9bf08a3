/* Recognises softmax(scale * q k + bias) v, wherever the scale is applied and however the mask is.
 *
 * A select that hides keys becomes a bias so low that it takes the place of their scores, as the select did. PyTorch's
 * export replaces NaN probabilities by zero, which becomes a flag. */
#include "passes/layout.h"
#include "passes/masks.h"
#include "passes/rules.h"

#include <math.h>

enum { WIDEST_HEAD = 256 /* beyond it, two plain products are faster than a fused kernel */, DEEPEST = 12 };

/* scale * product + bias. The product is a node of the old graph. The bias belongs to the new one, and may be NULL. */
typedef struct scores {
    bz_value product, bias;
    double scale;
    double fill; /* the highest number that a select puts in the place of a score, after scaling; or -infinity */
} scores;

static bool keeps_matrices(bz_value v) {
    return v->op == BZ_OP_RESHAPE && v->inputs[0]->shape.rank >= 2 && v->shape.rank >= 2 &&
           bz_dim_same(bz_size(v, -1), bz_size(v->inputs[0], -1)) &&
           bz_dim_same(bz_size(v, -2), bz_size(v->inputs[0], -2));
}

/* Carries `x`, whose batch axes broadcast to those of `from`, over a reshape of those axes to the ones of `to`. */
static bz_value regroup(bz_graph *g, bz_value x, bz_shape from, bz_shape to) {
    from.dims[from.rank - 2] = to.dims[to.rank - 2] = bz_size(x, -2);
    from.dims[from.rank - 1] = to.dims[to.rank - 1] = bz_size(x, -1);
    return bz_reshape(g, bz_broadcast(g, x, from), to);
}

static bz_value regroup_bias(bz_graph *g, bz_value bias, const bz_shape *from, const bz_shape *to) {
    if (bz_has_unit_dims(bias, 0, bias->shape.rank - 2))
        return bz_with_rank(g, bz_reshape(g, bias, BZ_DIMS(bz_size(bias, -2), bz_size(bias, -1))), to->rank);
    return bz_unbroadcast(regroup(g, bias, *from, *to));
}

/* For x * c or x / c with a positive number c: x, after multiplying `scale` by the factor. Else NULL. */
static bz_value before_scaling(bz_value v, double *scale) {
    double number;
    bool divides = bz_is_map(v, BZ_DIV);
    bz_value x = bz_operand_beside_number(v, divides ? BZ_DIV : BZ_MUL, &number);
    if (!x || !(number > 0) || isinf(number) || !bz_shape_same(&x->shape, &v->shape))
        return NULL;
    *scale *= divides ? 1 / number : number;
    return x;
}

static bool match_scores(bz_rewriter *r, bz_value v, int depth, scores *s);

static bool match_operand(bz_rewriter *r, bz_value v, int index, int depth, scores *s) {
    return bz_shape_same(&v->inputs[index]->shape, &v->shape) && match_scores(r, v->inputs[index], depth + 1, s);
}

/* Scores to which a bias is added, or of which some are replaced by a number that hides them. */
static bool match_masked(bz_rewriter *r, bz_value v, int depth, scores *s) {
    bz_graph *g = r->graph;
    for (int side = 0; side < 2; side++) {
        double number;
        if (bz_is_map(v, BZ_ADD) && match_operand(r, v, side, depth, s)) {
            bz_value added = r->mapped[v->inputs[1 - side]->id];
            s->bias = s->bias ? bz_add(g, s->bias, added) : added;
            return isinf(s->fill) || v->type != BRAZE_FLOAT16; /* whose lowest number stops hiding if it is raised */
        }
        if (bz_is_map(v, BZ_SELECT) && bz_is_uniform(v->inputs[2 - side], &number) &&
            number <= bz_hiding_bias(v->type) && match_operand(r, v, 1 + side, depth, s)) {
            bz_value kept = s->bias ? s->bias : bz_like(g, v, 0), hidden = bz_like(g, v, number);
            s->bias = bz_select(g, r->mapped[v->inputs[0]->id], side ? hidden : kept, side ? kept : hidden);
            s->fill = fmax(s->fill, number);
            return true;
        }
    }
    return false;
}

static bool match_scores(bz_rewriter *r, bz_value v, int depth, scores *s) {
    bz_graph *g = r->graph;
    if (r->uses[v->id] != 1 || depth == DEEPEST)
        return false;
    if (v->op == BZ_OP_MATMUL) {
        *s = (scores){v, NULL, 1, -INFINITY};
        return true;
    }
    double factor = 1;
    bz_value inner = keeps_matrices(v) ? v->inputs[0] : before_scaling(v, &factor);
    if (!inner)
        return match_masked(r, v, depth, s);
    if (!match_scores(r, inner, depth + 1, s))
        return false;
    s->scale *= factor;
    s->fill *= factor;
    if (s->bias)
        s->bias = v->op == BZ_OP_RESHAPE ? regroup_bias(g, s->bias, &inner->shape, &v->shape)
                                         : bz_mul(g, s->bias, bz_like(g, v, factor));
    return true;
}

/* Whether `v` is select(p is NaN, 0, p). */
static bool is_nan_guard(bz_value v) {
    if (!bz_is_map(v, BZ_SELECT) || !bz_is_number(v->inputs[1], 0) || !bz_is_map(v->inputs[0], BZ_NOT))
        return false;
    bz_value test = v->inputs[0]->inputs[0];
    return bz_is_map(test, BZ_EQUAL) && test->inputs[0] == v->inputs[2] && test->inputs[1] == v->inputs[2] &&
           bz_shape_same(&v->shape, &test->shape);
}

/* The softmax that gives the probabilities `p` and nothing else, or NULL. */
static bz_value find_softmax(const bz_rewriter *r, bz_value p, bool *guarded) {
    for (int uses = 1; r->uses[p->id] == uses;) {
        if (p->op == BZ_OP_SOFTMAX)
            return !p->as.softmax.logarithm && p->as.softmax.axis == p->shape.rank - 1 ? p : NULL;
        bool guard = is_nan_guard(p),
             cast = bz_is_map(p, BZ_CAST) && bz_is_float(p->type) && bz_dtype(p->type)->bits >= 16;
        if (!guard && !cast && !keeps_matrices(p))
            break;
        *guarded |= guard;
        uses = guard ? 3 : 1;
        p = p->inputs[guard ? 2 : 0];
    }
    return NULL;
}

/* `v` without the numbers that it is multiplied by, even under views. They go into `scale`. */
static bz_value unscaled(bz_graph *g, bz_value v, double *scale, int depth) {
    if (depth == DEEPEST)
        return v;
    if (bz_op_is_view(v->op))
        return bz_copy_node(g, v, (bz_value[]){unscaled(g, v->inputs[0], scale, depth + 1)});
    bz_value x = before_scaling(v, scale);
    return x ? unscaled(g, x, scale, depth + 1) : v;
}

/* Splits the batch axes of the scores into [B, H]. Where exporters have merged the two, the queries show how. */
static bool choose_heads(bz_graph *g, const bz_shape *all, bz_value q, bz_shape *split) {
    if (all->rank == 3 && keeps_matrices(q) && q->inputs[0]->shape.rank == 4 &&
        bz_dim_same(bz_size(q, 0), all->dims[0]))
        all = &q->inputs[0]->shape;
    bool headed = all->rank > 3 || (all->rank == 3 && q->op == BZ_OP_TRANSPOSE && q->as.order[0] == 1);
    headed = headed && !all->dims[all->rank - 3].scale;
    int batch_axes = all->rank - 2 - headed, varying = 0;
    for (int axis = 0; axis < batch_axes; axis++)
        varying += all->dims[axis].scale != 0;
    if (varying > 1)
        return false;
    *split = BZ_DIMS(bz_shape_product(g, all, 0, batch_axes), headed ? all->dims[batch_axes] : bz_dim_of(1),
                     bz_size(q, -2), bz_dim_of(1));
    return true;
}

/* For [B, H, T, D] whose heads are G distinct ones, each repeated: [B, G, T, D]. */
static bz_value distinct_heads(bz_graph *g, bz_value x) {
    bool merged =
        keeps_matrices(x) && x->inputs[0]->shape.rank == 5 && bz_dim_same(bz_size(x->inputs[0], 0), bz_size(x, 0));
    bz_value repeated = merged ? x->inputs[0] : x;
    if (repeated->op != BZ_OP_BROADCAST || !bz_dim_is(bz_size(repeated->inputs[0], -3), 1))
        return x;
    x = bz_slice(g, repeated, -3, bz_dim_of(0), bz_dim_of(1), 1);
    return merged ? bz_squeeze(g, x, 2) : x;
}

static bz_value swap_heads(bz_graph *g, bz_value x) { return bz_permute(g, x, (int[]){0, 2, 1, 3}); }

static bz_value build_attention(bz_graph *g, bz_value q, bz_value k, bz_value v, const scores *s, bool guarded) {
    bz_value k_groups = distinct_heads(g, k), v_groups = distinct_heads(g, v);
    if (bz_dim_same(bz_size(k_groups, 1), bz_size(v_groups, 1))) {
        k = k_groups;
        v = v_groups;
    }
    bz_mask mask = s->bias ? bz_classify_mask(g, s->bias, bz_size(q, 2), bz_size(k, 2)) : BZ_MASK_ZERO;
    unsigned options = (mask == BZ_MASK_CAUSAL) * BZ_ATTENTION_CAUSAL | guarded * BZ_ATTENTION_ZEROES_NAN;
    bz_value bias = mask == BZ_MASK_OTHER ? s->bias : NULL;
    return swap_heads(g,
                      bz_attention(g, swap_heads(g, q), swap_heads(g, k), swap_heads(g, v), bias, s->scale, options));
}

static bool is_head_size(bz_dim d) { return !d.scale && d.constant <= WIDEST_HEAD; }

/* Whether the last product broadcasts the probabilities to no larger a batch. */
static bool keeps_batch(bz_value node) {
    bz_shape shape = node->inputs[0]->shape;
    shape.dims[shape.rank - 1] = bz_size(node, -1);
    return bz_shape_same(&shape, &node->shape);
}

static bz_value match_attention(bz_rewriter *r, bz_value node, bz_value v) {
    bz_graph *g = r->graph;
    bool guarded = false;
    bz_value softmax = find_softmax(r, node->inputs[0], &guarded);
    if (!softmax || !keeps_batch(node))
        return NULL;
    bz_value logits = softmax->inputs[0];
    if (bz_is_map(logits, BZ_CAST) && logits->type == BRAZE_FLOAT32 && r->uses[logits->id] == 1)
        logits = logits->inputs[0];
    scores s;
    if (logits->type != node->type || !match_scores(r, logits, 0, &s) || s.fill > bz_hiding_bias(node->type))
        return NULL;
    bz_value q = unscaled(g, r->mapped[s.product->inputs[0]->id], &s.scale, 0);
    bz_value k = unscaled(g, r->mapped[s.product->inputs[1]->id], &s.scale, 0);
    const bz_shape *all = &s.product->shape;
    bz_shape split;
    if (!is_head_size(bz_size(q, -1)) || !is_head_size(bz_size(v, -1)) || !choose_heads(g, all, q, &split))
        return NULL;
    if (s.bias)
        s.bias = regroup_bias(g, s.bias, &logits->shape, &split);
    k = bz_permute(g, regroup(g, k, *all, split), (int[]){0, 1, 3, 2});
    bz_value y = build_attention(g, regroup(g, q, *all, split), k, regroup(g, v, node->shape, split), &s, guarded);
    return bz_reshape(g, y, node->shape);
}

/* Exporters repeat the keys and values for an attention operator too, though it takes groups. */
static bz_value without_repeats(bz_graph *g, bz_value node, const bz_value *inputs) {
    bz_value k = distinct_heads(g, bz_move_axis(g, inputs[1], 1, 2)),
             v = distinct_heads(g, bz_move_axis(g, inputs[2], 1, 2));
    if (bz_dim_same(bz_size(k, 1), bz_size(inputs[1], 2)) || !bz_dim_same(bz_size(k, 1), bz_size(v, 1)))
        return bz_copy_node(g, node, inputs);
    bz_value bias = node->input_count > 3 ? inputs[3] : NULL;
    return bz_copy_node(g, node, (bz_value[]){inputs[0], swap_heads(g, k), swap_heads(g, v), bias});
}

bz_value bz_recognise_attention(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    if (node->op == BZ_OP_ATTENTION)
        return without_repeats(r->graph, node, inputs);
    bool eligible = node->op == BZ_OP_MATMUL && bz_dtype(node->type)->compute == BRAZE_FLOAT32;
    bz_value found = eligible ? match_attention(r, node, inputs[1]) : NULL;
    return found ? found : bz_copy_node(r->graph, node, inputs);
}
