/* Caffe2's LearningRate: base_lr times what a policy makes of the iteration. Iterations are int64, the rest float64. */
#include "lower/ops/caffe2/caffe2.h"

#include <math.h>
#include <stdio.h>

typedef struct schedule {
    bz_graph *g;
    bz_site *n;
    char prefix[40]; /* of the arguments' names */
} schedule;

static bz_label named(const schedule *s, const char *name) {
    bz_label whole;
    snprintf(whole.text, sizeof whole.text, "%s%s", s->prefix, name);
    return whole;
}

static double real_or(const schedule *s, const char *name, double otherwise) {
    return bz_attribute_float(s->n, named(s, name).text, otherwise);
}

static double needed_real(const schedule *s, const char *name) {
    return bz_attribute_need(s->n, named(s, name).text, BZ_ATTRIBUTE_FLOATS) ? real_or(s, name, 0) : 0;
}

static bz_value steps(const schedule *s, const char *name, int64_t otherwise, int64_t least) {
    int64_t count = bz_attribute_int(s->n, named(s, name).text, otherwise);
    if (count < least)
        bz_reject(s->n, BRAZE_BAD_MODEL, "\"%s\" is %" PRId64 ", but should be at least %" PRId64, named(s, name).text,
                  count, least);
    return bz_integer(s->g, BRAZE_INT64, count);
}

static bz_value number(const schedule *s, double value) { return bz_real(s->g, BRAZE_FLOAT64, value); }
static bz_value as_real(const schedule *s, bz_value x) { return bz_cast(s->g, x, BRAZE_FLOAT64); }
static bz_value ratio(const schedule *s, bz_value a, bz_value b) { return bz_div(s->g, as_real(s, a), as_real(s, b)); }
static bz_value power_of(const schedule *s, double base, bz_value exponent) {
    return bz_binary(s->g, BZ_POW, number(s, base), as_real(s, exponent));
}
/* `first` before iteration `turn`, and `second` from then on. */
static bz_value until(const schedule *s, bz_value i, bz_value turn, bz_value first, bz_value second) {
    return bz_select(s->g, bz_less(s->g, i, turn), first, second);
}
static bz_value between(const schedule *s, double from, double to, bz_value share) {
    return bz_plus(s->g, bz_times(s->g, share, to - from), from);
}

static bz_value fixed(const schedule *s, bz_value i) {
    (void)i;
    return number(s, 1);
}

static bz_value stepped(const schedule *s, bz_value i) {
    return power_of(s, needed_real(s, "gamma"), bz_div(s->g, i, steps(s, "stepsize", 0, 1)));
}

static bz_value exponential(const schedule *s, bz_value i) { return power_of(s, needed_real(s, "gamma"), i); }

static bz_value inverse(const schedule *s, bz_value i) {
    bz_value base = bz_plus(s->g, bz_times(s->g, as_real(s, i), needed_real(s, "gamma")), 1);
    return bz_binary(s->g, BZ_POW, base, number(s, -needed_real(s, "power")));
}

static bz_value polynomial(const schedule *s, bz_value i) {
    bz_value left = bz_one_minus(s->g, ratio(s, i, steps(s, "max_iter", 0, 1)));
    return bz_binary(s->g, BZ_POW, left, number(s, needed_real(s, "power")));
}

static bz_value linear_warmup(const schedule *s, bz_value i) {
    bz_value turn = steps(s, "num_iter", 0, 0);
    return until(s, i, turn, between(s, real_or(s, "start_multiplier", 0), 1, ratio(s, i, turn)), number(s, 1));
}

static bz_value constant_warmup(const schedule *s, bz_value i) {
    return until(s, i, steps(s, "num_iter", 0, 0), number(s, real_or(s, "multiplier", 0.5)), number(s, 1));
}

static bz_value piece_warmup(const schedule *s, bz_value i) {
    bz_value later =
        until(s, i, steps(s, "n2", 0, 0), number(s, real_or(s, "m2", 0.5)), number(s, real_or(s, "m3", 0.5)));
    return until(s, i, steps(s, "n1", 0, 0), number(s, real_or(s, "m1", 0.5)), later);
}

static bz_value gate(const schedule *s, bz_value i) {
    return until(s, i, steps(s, "num_iter", 0, 0), number(s, real_or(s, "multiplier_1", 1)),
                 number(s, real_or(s, "multiplier_2", 1)));
}

static bz_value hill(const schedule *s, bz_value i) {
    bz_value turn = steps(s, "num_iter", 0, 0), descent = inverse(s, bz_sub(s->g, i, turn));
    return until(s, i, turn, linear_warmup(s, i),
                 bz_binary(s->g, BZ_MAX, descent, number(s, real_or(s, "end_multiplier", 0))));
}

static bz_value slope(const schedule *s, bz_value i) {
    bz_value start = steps(s, "num_iter_1", 0, 0), end = steps(s, "num_iter_2", 0, 0);
    double high = real_or(s, "multiplier_1", 0), low = real_or(s, "multiplier_2", 0);
    bz_value line = between(s, high, low, ratio(s, bz_sub(s->g, i, start), bz_sub(s->g, end, start)));
    return until(s, i, start, number(s, high), bz_binary(s->g, BZ_MAX, line, number(s, low)));
}

static bz_value alternating(const schedule *s, bz_value i) {
    bz_value active = steps(s, "active_period", 0, 0), inactive = steps(s, "inactive_period", 0, 0);
    bz_value phase = bz_binary(s->g, BZ_REM, i, bz_add(s->g, active, inactive));
    bool is_active_first = bz_attribute_int(s->n, named(s, "active_first").text, 1);
    return as_real(s, is_active_first ? bz_less(s->g, phase, active) : bz_at_most(s->g, inactive, phase));
}

/* Up from 1 to max_lr / base_lr in `half` iterations and down again, less far each time. */
static bz_value triangles(const schedule *s, bz_value i, bz_value half, double max_lr, double decay) {
    bz_graph *g = s->g;
    bz_value cycle = bz_div(g, i, bz_times(g, half, 2)),
             phase = ratio(s, bz_binary(g, BZ_REM, i, bz_times(g, half, 2)), half);
    bz_value height = bz_mul(g, bz_one_minus(g, bz_unary(g, BZ_ABS, bz_plus(g, phase, -1))), power_of(s, decay, cycle));
    return between(s, 1, fabs(max_lr / bz_attribute_float(s->n, "base_lr", 1)), height);
}

static bz_value cyclical(const schedule *s, bz_value i) {
    return triangles(s, i, steps(s, "stepsize", 0, 1), real_or(s, "max_lr", 0.005F), real_or(s, "decay", 1));
}

/* Half a cosine in each period. Each period is t_mult times as long as the last, and lr_shrink times as high. */
static bz_value cosine(const schedule *s, bz_value i) {
    bz_graph *g = s->g;
    double growth = real_or(s, "t_mult", 1);
    bz_value periods = ratio(s, i, steps(s, "period", 50, 1)), cycle = bz_unary(g, BZ_FLOOR, periods);
    bz_value phase = bz_sub(g, periods, cycle);
    if (growth != 1) {
        bz_value reach = bz_plus(g, bz_times(g, periods, growth - 1), 1);
        cycle = bz_unary(g, BZ_FLOOR, bz_div(g, bz_unary(g, BZ_LOG, reach), bz_unary(g, BZ_LOG, number(s, growth))));
        phase = bz_times(g, bz_plus(g, bz_div(g, reach, power_of(s, growth, cycle)), -1), 1 / (growth - 1));
    }
    bz_value share = bz_times(g, bz_plus(g, bz_unary(g, BZ_COS, bz_times(g, phase, M_PI)), 1), 0.5);
    return bz_mul(g, between(s, real_or(s, "min_lr", 0.1F), real_or(s, "max_lr", 0.5), share),
                  power_of(s, real_or(s, "lr_shrink", 0.99F), cycle));
}

typedef bz_value policy(const schedule *s, bz_value i);

/* Constant and then linear; after that, `then` from its own iteration 0. */
static bz_value warmed_up(const schedule *s, bz_value i, policy *then) {
    enum { DEFAULT_STEPS = 10000000 };
    bz_value flat = steps(s, "constant_warmup_num_iter", DEFAULT_STEPS, 0),
             rising = steps(s, "linear_warmup_num_iter", DEFAULT_STEPS, 0);
    double start = real_or(s, "start_warmup_multiplier", 0.1F);
    bz_value since = bz_sub(s->g, i, flat), line = between(s, start, 1, ratio(s, since, rising));
    return until(s, i, flat, number(s, start), until(s, since, rising, line, then(s, bz_sub(s->g, since, rising))));
}

static bz_value later_cyclical(const schedule *s, bz_value i) {
    return triangles(s, i, steps(s, "cyclical_step_size", 1000000, 1), real_or(s, "cyclical_max_lr", 0.05F),
                     real_or(s, "cyclical_decay", 1));
}

static schedule within(const schedule *s, const char *prefix) {
    schedule part = *s;
    snprintf(part.prefix, sizeof part.prefix, "%.*s", (int)sizeof part.prefix - 1, named(s, prefix).text);
    return part;
}

static bz_value later_cosine(const schedule *s, bz_value i) {
    schedule part = within(s, "cosine_");
    return cosine(&part, i);
}

static bz_value warm_fixed(const schedule *s, bz_value i) { return warmed_up(s, i, fixed); }
static bz_value warm_cyclical(const schedule *s, bz_value i) { return warmed_up(s, i, later_cyclical); }
static bz_value warm_cosine(const schedule *s, bz_value i) { return warmed_up(s, i, later_cosine); }

static policy composite;

static bz_value multiplier(const schedule *s, bz_value i) {
    static const struct {
        const char *name;
        policy *apply;
    } policies[] = {
        {"fixed", fixed},
        {"step", stepped},
        {"exp", exponential},
        {"inv", inverse},
        {"poly", polynomial},
        {"linearWarmup", linear_warmup},
        {"constantWarmup", constant_warmup},
        {"pieceWarmup", piece_warmup},
        {"gate", gate},
        {"hill", hill},
        {"slope", slope},
        {"alter", alternating},
        {"cyclical", cyclical},
        {"cosine", cosine},
        {"constantThenLinearWarmup", warm_fixed},
        {"compositeCyclical", warm_cyclical},
        {"compositeCosine", warm_cosine},
        {"composite", composite}, /* last, since it cannot be a part of itself */
    };
    const char *names[BZ_COUNT(policies) + 1] = {0};
    for (size_t k = 0; k < BZ_COUNT(policies) - (*s->prefix != 0); k++)
        names[k] = policies[k].name;
    bz_attribute_need(s->n, named(s, "policy").text, BZ_ATTRIBUTE_STRINGS);
    return policies[bz_attribute_word(s->n, named(s, "policy").text, names)].apply(s, i);
}

/* The parts take turns from iteration 1 on, and each sees the iteration as it is. */
static bz_value composite(const schedule *s, bz_value i) {
    bz_int_list lengths = bz_ints_from(s->n, "sub_policy_num_iters", BZ_ABSENT);
    bz_value start = bz_integer(s->g, BRAZE_INT64, 1), result = NULL;
    for (int k = 0; k < lengths.count && !bz_rejected(s->n); k++) {
        char prefix[32];
        snprintf(prefix, sizeof prefix, "sub_policy_%d_", k);
        schedule part = within(s, prefix);
        bz_value own = bz_times(s->g, multiplier(&part, i), real_or(&part, "lr_scale", 1));
        result = result ? until(s, i, start, result, own) : own;
        start = bz_add(s->g, start, bz_integer(s->g, BRAZE_INT64, lengths.items[k]));
    }
    return result ? result : bz_graph_fail(s->g, BRAZE_BAD_MODEL, "attribute \"sub_policy_num_iters\" is missing");
}

bz_value bz_caffe2_iteration(bz_graph *g, bz_site *n, int index) {
    if (bz_in(n, index)->type != BRAZE_INT64)
        bz_reject(n, BRAZE_BAD_MODEL, "the counter is %s, but should be int64", bz_dtype(bz_in(n, index)->type)->name);
    return bz_only_element(g, bz_in(n, index), "the counter");
}

static void learning_rate(bz_graph *g, bz_site *n) {
    schedule s = {g, n};
    bz_value rate = bz_times(g, multiplier(&s, bz_caffe2_iteration(g, n, 0)), needed_real(&s, "base_lr"));
    bz_out(n, 0, bz_cast(g, rate, BRAZE_FLOAT32));
}

static const bz_operator rows[] = {
    {"LearningRate", 1, {1, 1}, learning_rate},
};

const bz_family bz_caffe2_rates = {"caffe2", rows, BZ_COUNT(rows)};
