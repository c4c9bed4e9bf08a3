/* Deciding which fusible nodes share a kernel, and so which values are written to memory. */
#ifndef BZ_FUSION_GROUP_H
#define BZ_FUSION_GROUP_H

#include "ir/graph.h"

typedef enum bz_role {
    BZ_ROLE_FREE,   /* computed wherever a group needs it, or nowhere */
    BZ_ROLE_WANTED, /* some group must write it: a graph output, or what another step reads */
    BZ_ROLE_GIVEN,  /* dense in memory with no group's help: an input, a stored constant, or another step's result */
} bz_role;

typedef struct bz_group {
    const bz_value *nodes;   /* producers first. A cheap node may be in several groups. */
    const bz_value *inputs;  /* given values, or outputs of other groups */
    const bz_value *outputs; /* among `nodes` */
    int node_count, input_count, output_count;
} bz_group;

/* Covers every wanted value with groups that the fuser can each run as one kernel. `roles` goes by node id.
 * Constants of one element and iotas are never given: they are nodes of the groups that use them.
 * A given value depends on all that its node's inputs do, and the groups form no cycle through such values.
 * The groups come in no special order and live in `arena`. On the `host`, a pass through memory costs less beside
 * arithmetic than on a GPU. */
bool bz_form_groups(bz_graph *g, const bz_role *roles, bool host, bz_arena *arena, bz_group **groups, int *count,
                    bz_error *err);

#endif
