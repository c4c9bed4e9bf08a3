/* What Braze reports of a model, of itself and of the machine: see braze_report and braze_context_report. */
#ifndef BZ_CHECK_CHECK_H
#define BZ_CHECK_CHECK_H

#include "runtime/state.h"

/* The settings of all reports; NULL for those that were not given. */
typedef struct bz_report_settings {
    const char *format, *trace, *tolerance, *budget, *model;
} bz_report_settings;

typedef struct bz_report {
    bz_report_settings settings;
    braze_printer *print;
    void *state;
    bz_text text; /* not printed yet */
} bz_report;

/* Prints the text so far. That is also done at the end of a report, but only after success. */
bool bz_report_flush(bz_report *report, bz_error *err);
/* A note or a word of progress, at once. */
BZ_PRINTF(3) void bz_report_aside(const bz_report *report, braze_text_kind kind, const char *format, ...);
/* In the order of the names that a report gives, of which it may take only the first two. */
typedef enum bz_report_format { BZ_AS_TEXT, BZ_AS_JSON, BZ_AS_DOT } bz_report_format;
bool bz_report_format_of(const bz_report *report, bz_report_format last, bz_report_format *format, bz_error *err);

/* A context of the same model under other options, with the same inputs and the same watch. */
braze_context *bz_context_variant(braze_context *context, const braze_options *options, bz_error *err);

bool bz_report_notes(braze_context *context, bz_report *report, bz_error *err);
bool bz_report_plan(braze_context *context, bz_report *report, bz_error *err);
bool bz_report_kernels(braze_context *context, bz_report *report, bz_error *err);
bool bz_report_profile(braze_context *context, bz_report *report, bz_error *err);
/* Of a plan that has been profiled. */
bool bz_report_profile_of(const braze_model *model, const bz_plan *plan, bz_report *report, bz_error *err);
bool bz_report_tuning(braze_context *context, bz_report *report, bz_error *err);
bool bz_verify(braze_context *context, bz_report *report, bz_error *err);

bool bz_report_info(const braze_options *options, bz_report *report, bz_error *err);
bool bz_report_machine(const braze_options *options, bz_report *report, bz_error *err);
/* A line for each case on each engine that takes it. False if any fails. */
bool bz_self_test(const braze_options *options, bz_report *report, bz_error *err);
/* See braze_cache_manage. */
bool bz_manage_cache(const braze_options *options, const char *action, const char *file, bz_report *report,
                     bz_error *err);

#endif
