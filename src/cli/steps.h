/* The steps of a context's last run, across its plans, and the forms in which they are shown. */
#ifndef BZ_CLI_STEPS_H
#define BZ_CLI_STEPS_H

#include "cli/cli.h"

typedef struct cli_step {
    const bz_step_report *report;
    int plan;
    int first; /* the position of its plan's first step, which `report->needs` count from */
} cli_step;

/* Valid until the context runs again. bz_free(steps.items) ends it. */
typedef BZ_LIST(cli_step) cli_steps;

bool cli_steps_add(const bz_plan *plan, int index, cli_steps *steps, bz_error *err);
bool cli_steps_gather(const braze_context *context, cli_steps *steps, bz_error *err);
/* A JSON array, as the value of a top-level key. `timed` adds what profiling measured. */
void cli_steps_json(const cli_steps *steps, bool timed, bz_text *out);

/* These need a profiled run. */
bool cli_profile_text(const cli_steps *steps, bz_text *out, bz_error *err);
/* The top-level keys "steps" and "totals", each after a comma. */
bool cli_profile_json(const cli_steps *steps, bz_text *out, bz_error *err);
bool cli_trace_write(const cli_steps *steps, const char *device, const char *path, bz_error *err);

const char *cli_basis_name(bz_basis basis);

#endif
