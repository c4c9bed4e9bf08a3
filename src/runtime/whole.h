/* Jobs that run the main graph, and more, as one plan: gradients, and a trainer's steps. */
#ifndef BZ_RUNTIME_WHOLE_H
#define BZ_RUNTIME_WHOLE_H

#include "lower/whole.h"
#include "runtime/state.h"

enum { BZ_NO_SOURCE = -2 }; /* of an operand that is the job's own */

typedef struct bz_operand {
    int source; /* the number of the model's value that it stands for, BZ_RANDOM_STATE or BZ_NO_SOURCE */
    braze_value *value;
    bool channels_last; /* the source's second axis is the value's last */
} bz_operand;

typedef struct bz_job bz_job;
struct bz_job {
    bz_hash purpose; /* jobs with the same purpose and the same kinds of operands share a plan */
    bz_mode mode;
    bz_ids results;               /* the model's values that `finish` gets */
    BZ_LIST(bz_operand) operands; /* the inputs of the core graph */
    /* So many first operands are in device memory, and are updated in place. A job that has any has one output of its
     * own, and its graph leaves them alone when a kernel meets a fault. */
    int state_count;
    /* Gives `g` its outputs: the new value of each piece of state, and then the job's own.
     * `values` are the results, and then what the model's nodes add to each piece of state. */
    void (*finish)(bz_graph *g, const bz_job *job, const bz_value *values);
    const void *details;    /* for `finish` */
    bz_meeting *meeting;    /* with ranks that run the job in step, or NULL */
    bool shares_batch_norm; /* see bz_whole */
};

/* Takes over `value`, even on failure. NULL, from a failed call, fails. */
bool bz_job_add(bz_job *job, int source, braze_value *value, bz_error *err);
/* Adds the inputs that are set in the context. */
bool bz_job_add_inputs(bz_job *job, const braze_context *context, bz_error *err);
bool bz_job_add_random_state(bz_job *job, uint64_t entropy, uint64_t uses, bz_error *err);
/* The operand that stands for a value of the model, or BZ_ABSENT. */
int bz_job_find(const bz_job *job, int source);
/* Plans if need be, runs and waits. On success each of `outputs`, the job's own, gets a reference. A failure
 * leaves the state as it was, or else makes the context refuse all further work. */
bool bz_job_run(braze_context *context, const bz_job *job, braze_place place, braze_value **outputs, bz_error *err);
/* The plan that the last job ran, or NULL. */
const bz_plan *bz_last_job_plan(const braze_context *context);
void bz_job_free(bz_job *job);

#endif
