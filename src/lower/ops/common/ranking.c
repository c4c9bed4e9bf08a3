#include "lower/ops/common/ranking.h"

#include "lower/idioms.h"

#include <math.h>

/* Of equal scores, the earlier ranks higher. */
bz_value bz_ranks_above(bz_graph *g, bz_value a, bz_value b, bz_value a_is_earlier) {
    return bz_select(g, bz_equal(g, a, b), a_is_earlier, bz_less(g, b, a));
}

/* x[list, i] - x[list, j] */
static bz_value differences(bz_graph *g, bz_value x) { return bz_sub(g, bz_unsqueeze(g, x, 2), bz_unsqueeze(g, x, 1)); }

static bz_value discounts(bz_graph *g, bz_value present, bz_value x) {
    bz_value is_earlier = bz_less(g, bz_iota_along(g, 3, 2, bz_size(x, 1)), bz_iota_along(g, 3, 1, bz_size(x, 1)));
    bz_value above = bz_ranks_above(g, bz_unsqueeze(g, x, 1), bz_unsqueeze(g, x, 2), is_earlier);
    bz_value rank = bz_sum_along(g, bz_cast(g, bz_and(g, above, bz_unsqueeze(g, present, 1)), x->type), 2);
    return bz_where(g, present, bz_div(g, bz_like(g, x, M_LN2), bz_unary(g, BZ_LOG, bz_plus(g, rank, 2))), 0);
}

bz_lambdas bz_lambda_rank(bz_graph *g, const bz_ranking *ranking) {
    bz_value present = ranking->present;
    bz_value y = bz_where(g, present, ranking->scores, 0), r = bz_where(g, present, ranking->relevances, 0);
    bz_value gain = ranking->linear_gain ? r : bz_unary(g, BZ_EXP, bz_times(g, r, M_LN2));
    bz_value discount = discounts(g, present, y), ideal = bz_sum_along(g, bz_mul(g, gain, discounts(g, present, r)), 1);
    bz_value pair = bz_and(g, bz_unsqueeze(g, present, 1), bz_unsqueeze(g, present, 2));
    bz_value weight =
        bz_where(g, pair, bz_unary(g, BZ_ABS, bz_mul(g, differences(g, gain), differences(g, discount))), 0);
    bz_value sign = bz_unary(g, BZ_SIGN, differences(g, r));
    bz_value wrong = bz_unary(g, BZ_NEG, bz_mul(g, sign, differences(g, y)));
    bz_value loss = ranking->dcg_as_loss
                        ? bz_sub(g, ideal, bz_sum_along(g, bz_mul(g, gain, discount), 1))
                        : bz_sum_along(g, bz_sum_along(g, bz_mul(g, weight, bz_softplus(g, wrong)), 2), 1);
    bz_value pull = bz_sum_along(g, bz_mul(g, bz_mul(g, weight, sign), bz_unary(g, BZ_SIGMOID, wrong)), 2);
    bz_value factor =
        bz_cast(g, bz_at_most(g, bz_like(g, r, 1e-6), bz_sum_along(g, bz_unary(g, BZ_ABS, r), 1)), r->type);
    if (ranking->is_normalised)
        factor = bz_div(g, factor, bz_binary(g, BZ_MAX, ideal, bz_like(g, ideal, 1e-5)));
    return (bz_lambdas){bz_mul(g, loss, factor),
                        bz_where(g, present, bz_mul(g, bz_unary(g, BZ_NEG, pull), bz_unsqueeze(g, factor, 1)), 0)};
}
