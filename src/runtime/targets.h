/* Targets: the caller's tensors that runs write outputs into. A plan writes there itself where that is safe, and any
 * other output is copied at the end of the run. */
#ifndef BZ_RUNTIME_TARGETS_H
#define BZ_RUNTIME_TARGETS_H

#include "runtime/state.h"

/* Of the result at `position`, or NULL. */
static inline braze_value *bz_target_of(const braze_context *context, size_t position) {
    return position < context->targets.count ? context->targets.items[position] : NULL;
}
/* Before a run: finds the targets that are also inputs, as a KV cache of fixed size is, and sets context->pairing. */
bool bz_pair_targets(braze_context *context, bz_error *err);
/* Fills in program->updates for those, so that its plan can write them in place. */
bool bz_plan_targets(const braze_context *context, bz_shared_program *program, const bz_graph *g, bz_error *err);
/* The target that the program's plan may take as its output `index`, which is a tensor like `like`; or NULL. */
braze_value *bz_direct_target(const braze_context *context, const bz_shared_program *program, size_t index,
                              const bz_tensor *like);
/* Copies the outputs that are not in their targets yet. */
bool bz_fill_targets(braze_context *context, bz_error *err);
/* If the last run's output lies in its target, which the next one overwrites, the context takes a copy instead. */
bool bz_leave_target(braze_context *context, size_t position, bz_error *err);
void bz_free_targets(braze_context *context);

#endif
