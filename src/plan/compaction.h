/* Closing up an arena for a run's own sizes. It is laid out for the extents' bounds, and a smaller run would otherwise
 * touch pages all over it. Blocks keep their order, so two that were apart stay apart. */
#ifndef BZ_PLAN_COMPACTION_H
#define BZ_PLAN_COMPACTION_H

#include "ir/graph.h"

typedef struct bz_arena_use {
    size_t at, bytes; /* as laid out */
    bz_value value;   /* NULL if its size is the same at every run */
    size_t next;      /* the first use that starts at or past its end */
} bz_arena_use;

/* In order of `at`. */
typedef struct bz_compaction {
    bz_arena_use *uses;
    size_t count;
} bz_compaction;

typedef struct bz_plan bz_plan;

/* Once the plan is laid out. Leaves it empty where nothing varies, or where recordings hold addresses. */
bool bz_plan_list_arena_uses(bz_plan *plan, bz_compaction *compaction, bz_error *err);
/* Fills in where each use starts at these extents. `starts` has room for one more. */
void bz_compact(const bz_compaction *compaction, const int64_t *extents, size_t *starts);
/* Where that puts what was laid out at `at`. */
size_t bz_compacted(const bz_compaction *compaction, const size_t *starts, size_t at);

#endif
