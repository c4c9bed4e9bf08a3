/* Noting what a dialect cannot express. */
#include "convert/translation.h"

enum { MOST_INPUTS_NAMED = 8 };

int bz_refuse(bz_translation *t, const char *format, ...) {
    if (t->is_refused || bz_graph_failed(t->g))
        return BZ_ABSENT;
    t->is_refused = true;
    bz_error line;
    va_list arguments;
    va_start(arguments, format);
    bz_error_set_list(&line, BRAZE_UNSUPPORTED, format, arguments);
    va_end(arguments);
    bool stands_alone = strcmp(t->node->op, "input") == 0 && t->refusals.count < MOST_INPUTS_NAMED;
    for (bz_refusal *r = t->refusals.items; r && !stands_alone && r < t->refusals.items + t->refusals.count; r++)
        if (strcmp(r->first->op, t->node->op) == 0 && strcmp(r->reason, line.message) == 0) {
            r->count++;
            return BZ_ABSENT;
        }
    bz_refusal refusal = {bz_arena_copy(&t->storage.arena, t->node, sizeof *t->node, &t->g->error),
                          bz_arena_copy(&t->storage.arena, line.message, strlen(line.message), &t->g->error), 1};
    if (refusal.first && refusal.reason)
        (void)bz_push(&t->refusals, &t->g->error, refusal);
    return BZ_ABSENT;
}

int bz_refuse_guess(bz_translation *t) { return bz_refuse(t, "it needs sizes that only --shape can give"); }
