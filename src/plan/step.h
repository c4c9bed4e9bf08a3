/* The inside of a plan, shared by the files that make and run one. */
#ifndef BZ_PLAN_STEP_H
#define BZ_PLAN_STEP_H

#include "os/lock.h"
#include "plan/compaction.h"
#include "plan/plan.h"

typedef enum bz_space { BZ_IN_ARENA, BZ_IN_INPUT, BZ_IN_OUTPUT, BZ_IN_STORE } bz_space;

/* Where a root value is at a run. */
typedef struct bz_place {
    bz_space space;
    size_t at;  /* an offset in the arena, or the number of an input or output */
    void *data; /* of a constant; NULL when the kernel holds it */
} bz_place;

typedef struct bz_step {
    bz_problem problem;
    bz_preference preference; /* its node's, or else the plan's */
    const bz_engine *engine;
    bz_choice choice;
    bz_kernel *kernel;
    bz_step_report report;
    bz_place *places; /* of the inputs, then the outputs */
    size_t workspace_at, undo_log_at;
    bool backwards;
    bool is_baked;          /* it varies, but only with variables whose values a recording holds */
    bool writes_state;      /* over its old value */
    bool is_done_by_others; /* a concat whose parts are written in place */
    bz_mutex turn;          /* for the launches of a kernel that instances must not make at once */
} bz_step;

/* What runs change of a step. */
typedef struct bz_bound_step {
    bz_kernel *kernel;  /* the step's, or an instance's copy of it */
    bz_tensor *tensors; /* of the inputs, then the outputs */
    bool takes_turns;
    bool is_empty; /* it has nothing to do at the present extents */
} bz_bound_step;

/* A graph output that no step can write where it belongs. Such copies come after all steps. */
typedef struct bz_final_copy {
    bz_view view; /* dense */
    bz_place from, to;
    bool writes_state;
} bz_final_copy;

enum { BZ_RECORDINGS = 16, BZ_SIGHTINGS = 128 };

typedef struct bz_recorded_run {
    bz_hash bindings;
    bz_recording *recording; /* NULL until it is made */
    uint32_t stamp;          /* see bz_meeting */
    int64_t last_run;
} bz_recorded_run;

struct bz_plan {
    bz_graph *graph;
    bz_plan_options options; /* `engines` and `updates` are not kept past creation */
    bz_build_env env;
    bz_arena memory;
    BZ_LIST(bz_step) steps;
    BZ_LIST(bz_final_copy) copies;
    bz_view *outputs;  /* dense views of the graph's outputs */
    bz_table failures; /* why an engine could not build a problem that it proposed for */
    size_t arena_bytes, undo_log_bytes;
    bz_compaction compaction;

    /* An instance has its own of these, `env` and `memory`. */
    bool is_instance;
    bz_bound_step *bound; /* one for each step */
    int32_t *faults;      /* one for each step, in shared memory */
    size_t *starts;       /* of the arena's uses, at `extents` */
    int64_t *device_extents;
    int64_t extents[BZ_MAX_VARIABLES];
    bool is_sized; /* the tensors and `device_extents` follow `extents` */
    bool has_empty_steps;
    bool writes_state;        /* some output is given an input's memory */
    bool needs_host;          /* some kernel does */
    unsigned baked_variables; /* those whose values a recording holds */
    bz_recorded_run recorded[BZ_RECORDINGS];
    uint64_t sightings[BZ_SIGHTINGS]; /* the hashed bindings of the latest runs, as a ring */
    int64_t runs, replays;
};

static inline int bz_step_operand_count(const bz_step *step) {
    return step->problem.input_count + step->problem.output_count;
}
static inline const bz_view *bz_step_operand(const bz_step *step, int index) {
    const bz_problem *p = &step->problem;
    return index < p->input_count ? &p->inputs[index] : &p->outputs[index - p->input_count];
}
static inline bool bz_step_is_collective(const bz_step *step) {
    return step->problem.anchor && step->problem.anchor->op == BZ_OP_COLLECTIVE;
}
/* Whether `v` comes from the weight store rather than from a step. */
static inline bool bz_plan_is_stored(const bz_plan *plan, bz_value v) {
    return plan->options.computes_constants ? v->op == BZ_OP_CONSTANT : bz_is_constant(v);
}

/* Runs recurrences, on any device. Its `env` must be a plan's. */
extern const bz_engine bz_recurrence_engine;

/* The stages of making a plan, in order. */
bool bz_plan_partition(bz_plan *plan, bz_error *err); /* the steps, each with its engine and choice */
bool bz_plan_schedule(bz_plan *plan, bz_error *err);  /* their order */
bool bz_plan_describe(bz_plan *plan, bz_step *step, bz_error *err);
/* Once the kernels are built: */
void bz_plan_overlap(bz_plan *plan);
bool bz_plan_place_concats(bz_plan *plan, bz_error *err);
bool bz_plan_lay_out(bz_plan *plan, bz_error *err); /* the places */

/* Asks one engine about step->problem, and on acceptance sets the step's engine and choice. */
bool bz_plan_ask(bz_plan *plan, const bz_engine *engine, bz_step *step, bz_error *reason);
/* Makes `bz_plan_ask` decline this step's problem for its engine from now on. */
bool bz_plan_note_failure(bz_plan *plan, const bz_step *step, const char *reason, bz_error *err);

const char *bz_plan_has_failed(const bz_plan *plan, const bz_engine *engine, const bz_problem *p); /* why, or NULL */
/* Gives each step the engine and choice that were measured to be the fastest, where there are such. */
bool bz_plan_tune(bz_plan *plan, bz_error *err);
/* The least time of one launch, after a first one. */
bool bz_time_kernel(bz_kernel *kernel, const bz_launch *launch, double *seconds, bz_error *err);

/* Sizes the steps' tensors for these bindings. */
bool bz_plan_bind(bz_plan *plan, const bz_bindings *bindings, bz_error *err);
bz_launch bz_plan_address_step(bz_plan *plan, size_t index, const bz_bindings *bindings);
bool bz_plan_launch_step(bz_plan *plan, size_t index, const bz_bindings *bindings, bz_error *err);

#endif
