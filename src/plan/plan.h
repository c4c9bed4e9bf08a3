/* A plan: a core graph as a flat list of launches over one arena. Running it allocates nothing and looks nothing
 * up; on a GPU it is captured once as a CUDA graph, and replayed. It runs on one stream, or else is shared: it then
 * never changes, and each stream runs an instance of it. */
#ifndef BZ_PLAN_PLAN_H
#define BZ_PLAN_PLAN_H

#include "base/watch.h"
#include "engine/weights.h"
#include "plan/journal.h"
#include "plan/preference.h"
#include "plan/tune/tuner.h"

typedef struct bz_plan bz_plan;

typedef struct bz_plan_options {
    bz_stream *stream;
    bz_pool *pool;
    bz_weight_store *store;
    const bz_engine *const *engines; /* in order of preference, ended by NULL */
    bz_precision precision;
    bool deterministic;
    /* State: NULL, or for each output the input whose memory it may be given at a run, else -1. */
    const int *updates;
    /* Each engine's choice of this rank is taken, or else its last. 0 is the best guess; others are for tests. */
    int choice;
    bz_tuner *tuner;              /* may be NULL */
    bool strict;                  /* an engine that cannot build what it proposed is not passed over */
    bool computes_constants;      /* for folding: only the constants that are leaves come ready-made */
    const bz_table *preferences;  /* of bz_preference; may be NULL */
    const bz_engine *collectives; /* runs those, and nothing else; may be NULL */
    bool is_shared;               /* only its instances run. `stream` must outlive it, but is free for other work. */
} bz_plan_options;

/* Takes over `g`, even on failure. The graph's variables then tell the extents that the plan is good for. */
bz_plan *bz_plan_create(bz_graph *g, const bz_plan_options *options, bz_error *err);
/* A plan for `stream` that borrows the graph, the steps and the kernels of a shared one, which must outlive it.
 * Several threads may ask at once. */
bz_plan *bz_plan_instantiate(const bz_plan *shared, bz_stream *stream, bz_error *err);
void bz_plan_destroy(bz_plan *plan);
const bz_graph *bz_plan_graph(const bz_plan *plan);
size_t bz_plan_arena_bytes(const bz_plan *plan);

/* Ranks that run their plans in step meet before each run, since all must record their collectives, or replay the same
 * recording, or do neither. A plan with collectives is recorded only then. */
enum { BZ_WOULD_LAUNCH, BZ_WOULD_RECORD, BZ_FIRST_STAMP };
typedef struct bz_meeting {
    /* `intent` is one of the first two above, or the stamp of a recording to replay. If every rank has the same,
     * *stamp becomes a number that no earlier meeting gave, from BZ_FIRST_STAMP up; otherwise 0. */
    bool (*hold)(struct bz_meeting *meeting, const bz_graph *g, uint32_t intent, uint32_t *stamp, bz_error *err);
} bz_meeting;

/* Device addresses, with dense inputs and outputs. The arena holds nothing between runs, so plans may share one. */
typedef struct bz_bindings {
    const int64_t *extents;
    void *const *inputs;
    void *const *outputs;
    void *arena;
    bz_watch *watch;     /* looked at before each launch; may be NULL */
    bz_meeting *meeting; /* may be NULL */
    /* May be NULL. Once state has been written that it does not keep, the run goes on to its end if it can: the watch
     * is no longer looked at, and a launch that fails is made once more. */
    bz_journal *journal;
    void *undo_log; /* NULL, or bz_plan_undo_log_bytes of device memory */
    /* May be NULL. The launch that this run is a part of: it has the extents on the device, and gets the faults. */
    const bz_launch *within;
} bz_bindings;

/* What the kernels need to note all that they overwrite of the state; 0 if some cannot. */
size_t bz_plan_undo_log_bytes(const bz_plan *plan);
/* After a whole run was enqueued with `log` as its undo log: tells the journal what that holds. `old_bytes` is as in
 * bz_journal. */
bool bz_plan_note_undo_log(const bz_plan *plan, const bz_bindings *bindings, const size_t *old_bytes, braze_value *log,
                           bz_error *err);

bool bz_plan_enqueue(bz_plan *plan, const bz_bindings *bindings, bz_error *err);
/* Once the stream has been waited for: fails, naming the node, if a kernel met a fault. */
bool bz_plan_check(bz_plan *plan, bz_error *err);
/* How many runs so far were replays of a recording. */
int64_t bz_plan_replays(const bz_plan *plan);

/* A bz_folder that runs a plan on the CPU. `options` is a bz_plan_options for that device. */
bool bz_fold_constant(void *options, const bz_graph *g, bz_value constant, void *result, bz_error *err);

/* How a choice was made. A stale one is a guess, since its engine no longer offers the one that was measured. */
typedef enum bz_basis { BZ_GUESSED, BZ_MEASURED, BZ_STALE } bz_basis;

/* A step, as people see it. The strings live as long as the plan. */
typedef struct bz_step_report {
    const char *origin; /* the source node's name */
    const char *what;   /* "conv + bias + relu" */
    const char *shapes; /* "1x56x56x64, 64x3x3x64 -> 1x56x56x64 float32" */
    const char *engine;
    const char *choice;
    const char *asked_for; /* the node's own engine list, or "" */
    const char *declined;  /* "ENGINE: reason" for each engine ahead of it, separated by "; " */
    const int *needs;      /* the steps whose results it reads */
    int need_count;
    int choice_count; /* how many the engine offered, up to the rank asked for */
    bz_basis basis;
    bz_overlap overlap;
    double flops, bytes;
    double seconds; /* of one launch, once profiled */
} bz_step_report;

int bz_plan_step_count(const bz_plan *plan);
const bz_step_report *bz_plan_step(const bz_plan *plan, int index);
/* Runs the plan step by step, and times each. No other instance may run meanwhile, since the reports are shared. */
bool bz_plan_profile(bz_plan *plan, const bz_bindings *bindings, bz_error *err);

#endif
