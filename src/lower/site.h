/* What an operator is made of: a table row, and a lowering into the core graph or a function that runs on the host.
 * Both kinds work on a site, which is one node of the model with its inputs. Failures go to bz_graph_fail or bz_reject;
 * the caller adds the node's name. */
#ifndef BZ_LOWER_SITE_H
#define BZ_LOWER_SITE_H

#include "base/value.h"
#include "ir/build.h"
#include "ir/model.h"

typedef struct bz_operator bz_operator;

typedef struct bz_site {
    const bz_source_node *node;
    const bz_operator *row;
    bz_error *error;              /* keeps the first failure */
    struct bz_lowering *lowering; /* in a lowering */
    struct bz_host_call *call;    /* on the host */
} bz_site;

enum { BZ_MANY = 1 << 20 };

struct bz_operator {
    const char *name;
    int since;     /* the first opset that has it. One row serves all later ones, and reads node->opset. */
    int inputs[2]; /* the fewest and the most; the first `fewest` are present */
    void (*lower)(bz_graph *g, bz_site *n);
    /* Runs when there is no `lower`, when an input is nothing that it takes, or after bz_defer_to_host. */
    void (*host)(bz_site *n);
    int variant;             /* lets rows share a function: a bz_function, a bz_reduction, ... */
    bool random : 1;         /* its outputs differ from run to run */
    bool has_effects : 1;    /* it runs on every run, whether or not its outputs are needed */
    bool passes_along : 1;   /* `host` only hands tensors on, so they stay on their device */
    bool sees_sequences : 1; /* `lower` takes the sequences and optionals of lower/items.h too */
    bool only_folds : 1; /* `lower` only does away with the node where it can, so no other format can write it that way
                          */
};

/* A file's rows, all of one domain. */
typedef struct bz_family {
    const char *domain;
    const bz_operator *rows;
    size_t count;
} bz_family;

BZ_PRINTF(3) void bz_reject(bz_site *n, braze_status status, const char *format, ...);
static inline bool bz_rejected(const bz_site *n) { return n->error->status != BRAZE_OK; }
bool bz_has_input(const bz_site *n, int index);
bool bz_has_output(const bz_site *n, int index);

/* Attributes. One of the wrong kind is rejected, and reads as absent. */
const bz_attribute *bz_attribute_find(bz_site *n, const char *name, bz_attribute_kind kind); /* or NULL */
/* Rejects the node, too, when it is absent. */
const bz_attribute *bz_attribute_need(bz_site *n, const char *name, bz_attribute_kind kind);
int64_t bz_attribute_int(bz_site *n, const char *name, int64_t otherwise);
double bz_attribute_float(bz_site *n, const char *name, double otherwise);
const char *bz_attribute_string(bz_site *n, const char *name, const char *otherwise);
/* The position of its value in `words`, which NULL ends; 0 when absent. Any other value is rejected. */
int bz_attribute_word(bz_site *n, const char *name, const char *const *words);
braze_dtype bz_attribute_dtype(bz_site *n, const char *name, braze_dtype otherwise);

/* In a lowering. */

bz_value bz_in(bz_site *n, int index);          /* NULL when absent */
void bz_out(bz_site *n, int index, bz_value v); /* ignored when the node has no such output */

/* The elements of a value that decides a shape. If it depends on data, the graph is cut here: the lowering ends as if
 * it had failed, the value is computed, and the lowering runs again with the answer, by which its plan is keyed.
 * After a failure or a cut the count is 0. The memory lives as long as the graph. `v` may be NULL, for no elements. */
typedef struct bz_dim_list {
    const bz_dim *items;
    int count;
} bz_dim_list;
typedef struct bz_int_list {
    const int64_t *items;
    int count;
} bz_int_list;
typedef struct bz_real_list {
    const double *items;
    int count;
} bz_real_list;
bz_dim_list bz_demand_dims(bz_site *n, bz_value v); /* integers that may be extents: prefer this for sizes */
bz_int_list bz_demand_ints(bz_site *n, bz_value v);
bz_real_list bz_demand_reals(bz_site *n, bz_value v);
/* The attribute if there is one (the form of older opsets), else input `index`, else an empty list. */
bz_int_list bz_ints_from(bz_site *n, const char *attribute, int index);

/* A uint64 scalar that differs for each node and each run. A `seed` attribute makes the series repeatable. */
bz_value bz_random_key(bz_site *n);
/* Ends the lowering: the row's `host` function is to run this node. */
void bz_defer_to_host(bz_site *n);
/* Lowers a subgraph with no inputs in place, giving the node its outputs. Defers if a node inside needs the host. */
void bz_lower_inline(bz_site *n, const bz_source_graph *body);
/* Lowers a subgraph with one input and one output in place, and returns what it makes of `x`. */
bz_value bz_lower_applied(bz_site *n, const bz_source_graph *body, bz_value x);

/* On the host. Inputs are borrowed, and in host memory unless the row passes them along. */

braze_value *bz_host_in(bz_site *n, int index); /* NULL when absent */
/* Takes over the reference, even when the node has no such output. NULL, from a failed allocation, is ignored. */
void bz_host_out(bz_site *n, int index, braze_value *value);
/* A new reference to `value` in host memory; NULL after rejecting. */
braze_value *bz_host_fetch(bz_site *n, braze_value *value);
/* Runs a subgraph through plans of its own. Each of `outputs` gets a new reference, which may be on the device. */
bool bz_host_run(bz_site *n, const bz_source_graph *body, braze_value *const *inputs, braze_value **outputs);
const bz_model *bz_host_model(const bz_site *n);
/* What `prepare` makes in `arena` of the node's attributes and weights: once for the model, whose threads then all
 * read it. NULL after rejecting, and then nothing is
 * kept. */
const void *bz_host_prepared(bz_site *n, const void *(*prepare)(bz_site *n, bz_arena *arena));
/* For `prepare`: input `index`, if it is a weight or a Constant's tensor that no run can replace; else NULL. */
const bz_tensor *bz_host_weight(const bz_site *n, int index);
/* For `prepare`: moves a finished table's memory into the arena. It is only read from then on, and never freed. */
void bz_host_keep_table(bz_site *n, bz_arena *arena, bz_table *table);
/* For `prepare`, at most once: has `end` called before the arena is freed, for what lies outside it. */
void bz_host_at_end(bz_arena *arena, void (*end)(void *state), void *state);

#endif
