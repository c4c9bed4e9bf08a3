/* The steps of a context's last run, across its plans, and the forms in which they are shown. */
#ifndef BZ_CHECK_STEPS_H
#define BZ_CHECK_STEPS_H

#include "base/json.h"
#include "check/check.h"

typedef struct bz_listed_step {
    const bz_step_report *report;
    int plan;
    int first; /* the position of its plan's first step, which `report->needs` count from */
} bz_listed_step;

/* Valid until the context runs again. bz_free(steps.items) ends it. */
typedef BZ_LIST(bz_listed_step) bz_listed_steps;

bool bz_listed_steps_add(const bz_plan *plan, int index, bz_listed_steps *steps, bz_error *err);
bool bz_listed_steps_gather(const braze_context *context, bz_listed_steps *steps, bz_error *err);
/* The member "steps". `timed` adds what profiling measured. */
void bz_listed_steps_json(const bz_listed_steps *steps, bool timed, bz_json *j);
const char *bz_basis_name(bz_basis basis);

#endif
