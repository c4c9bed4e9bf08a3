#include "lower/ops/common/moments.h"

#include "lower/idioms.h"

#include <math.h>

enum { THINNING = 16 };

bz_moments bz_moments_of(bz_graph *g, bz_value x, unsigned axes) {
    bz_value mean = bz_reduce(g, BZ_REDUCE_MEAN, x, axes);
    return (bz_moments){mean, bz_reduce(g, BZ_REDUCE_MEAN, bz_square(g, bz_sub(g, x, mean)), axes)};
}

/* At least one in THINNING of the elements along `axes`. An extent cannot be divided, so it stays whole. */
static bz_value sample_of(bz_graph *g, bz_value x, unsigned axes) {
    int64_t thinning = THINNING;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        bz_dim size = bz_size(x, axis);
        if (!(axes >> axis & 1) || size.scale || size.constant == 0)
            continue;
        int64_t count = bz_ceil_div(size.constant, thinning);
        x = bz_part(g, x, axis, 0, count);
        thinning = thinning * count / size.constant;
    }
    return x;
}

/* The sums are taken about the mean of a sample. Whatever the data, the mean of one element in k lies within sqrt(k -
 * 1) deviations of the whole mean, so the last subtraction cancels at most log2(k) bits, and as a rule none. The
 * results do not depend on that centre, so it has no gradient. */
bz_moments bz_batch_moments(bz_graph *g, bz_value x, unsigned axes) {
    if (!bz_is_float(x->type))
        return bz_moments_of(g, x, axes);
    bz_value centre = bz_detached(g, bz_reduce(g, BZ_REDUCE_MEAN, sample_of(g, x, axes), axes));
    centre = bz_where(g, bz_less(g, bz_unary(g, BZ_ABS, centre), bz_like(g, x, INFINITY)), centre, 0);
    bz_value shifted = bz_sub(g, x, centre), offset = bz_reduce(g, BZ_REDUCE_MEAN, shifted, axes);
    bz_value squares = bz_reduce(g, BZ_REDUCE_MEAN, bz_square(g, shifted), axes);
    return (bz_moments){bz_add(g, centre, offset), bz_unary(g, BZ_RELU, bz_sub(g, squares, bz_square(g, offset)))};
}

static bz_value per_group(bz_graph *g, bz_value v, bz_value grouped) {
    bz_dim groups = bz_size(grouped, 1);
    v = bz_reshape(g, v, BZ_DIMS(groups, bz_dim_div(g, bz_size(v, 0), groups)));
    return bz_place_at(g, v, 1, grouped->shape.rank);
}

bz_value bz_group_norm(bz_graph *g, bz_value x, int64_t groups, bz_value scale, bz_value bias, double epsilon) {
    int64_t channels = bz_dim_number(g, bz_size(x, 1));
    if (groups < 1 || channels % groups)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "num_groups is %" PRId64 ", but must divide the %" PRId64 " channels",
                             groups, channels);
    bz_value y = bz_split_axis(g, x, 1, groups);
    return bz_reshape(g, bz_layer_norm(g, y, per_group(g, scale, y), per_group(g, bias, y), 2, epsilon, true),
                      x->shape);
}
