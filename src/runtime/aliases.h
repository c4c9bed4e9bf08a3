/* State: inputs that a context keeps from run to run, each perhaps aliased to the output that replaces it.
 * The state is simply the context's value for that input. */
#ifndef BZ_RUNTIME_ALIASES_H
#define BZ_RUNTIME_ALIASES_H

#include "runtime/state.h"

/* Fills in model->aliases from the option "state". */
bool bz_find_aliases(braze_model *model, bz_error *err);
/* The alias whose input, or output, is the value `id`; or NULL. */
const bz_alias *bz_alias_of(const braze_model *model, int id, bool is_output);
/* Whether it has a growing axis that its output names otherwise, unlike the cache of an encoder's keys. */
bool bz_alias_grows(const braze_model *model, const bz_alias *alias);

/* Before a run: gives the state that has no value its first one, and finds context->growth. */
bool bz_begin_state(braze_context *context, bz_error *err);
/* Once it is enqueued: copies the state that no output replaces to where kernels read it. */
bool bz_keep_state(braze_context *context, bz_error *err);
/* Last: the outputs become the state. If `done` is false, the state is as it was before, or else lost. */
void bz_end_state(braze_context *context, bool done);

/* How the segment's graph takes the value `id`, if nothing needs that afterwards; or NULL. */
const bz_import *bz_last_import(const braze_context *context, const bz_segment *segment, int id);
/* Rewrites a program's graph, before the passes, so that it stores state. Fills in program->states. */
bool bz_plan_state(braze_context *context, bz_shared_program *program, bz_graph **g, bz_error *err);
/* A tensor like `like` that starts with the state's elements, and lies in their memory if that has the room. */
braze_value *bz_extend_state(braze_context *context, const bz_alias *alias, const bz_tensor *like, bz_error *err);
/* The bytes to take for a state that has outgrown its memory, and is to be like `like`. */
size_t bz_state_room(const bz_alias *alias, const braze_value *old, const bz_tensor *like);
/* A new host tensor that has `stored`, which is on the host, as the model sees it. */
braze_value *bz_show_state(const braze_value *stored, bz_error *err);

#endif
