/* A loaded model with a context and its inputs, for the commands that run one. */
#ifndef BZ_CLI_SESSION_H
#define BZ_CLI_SESSION_H

#include "base/tensors/bundle.h"
#include "cli/cli.h"

/* An input or an output. */
typedef struct cli_port {
    const char *name;
    const braze_type *type;
    const braze_type *tensor; /* the innermost part of that */
    braze_kind kind;          /* of what an optional holds, or else its own */
    bool has_default;
    bool is_state; /* that an output replaces, and that starts by itself */
} cli_port;

typedef struct cli_session {
    const char *path;
    braze_model *model;
    braze_context *context;
    cli_port *ports; /* the inputs, then the outputs */
    int input_count, output_count;
    bz_bundle inputs; /* gathered on the host, until they are fed */
    bz_text notices;  /* each ended by a zero byte */
} cli_session;

/* Close the session even after a failure. */
bool cli_session_open(cli_session *s, const char *path, const braze_options *options, bz_error *err);
void cli_session_close(cli_session *s);
/* Says whether "auto" settled for the CPU, and which inputs were converted. Call it once the work has succeeded, so
 * that a failure stays one line. */
void cli_session_notice(const cli_session *s);
/* Only the latter. */
void cli_conversion_notice(const cli_session *s);

static inline const cli_port *cli_input(const cli_session *s, int index) { return &s->ports[index]; }
static inline const cli_port *cli_output(const cli_session *s, int index) { return &s->ports[s->input_count + index]; }
static inline bool cli_is_on_gpu(const cli_session *s) {
    return !bz_span_starts(bz_span_of(braze_model_device(s->model)), "cpu");
}
/* NULL if there is none. */
const cli_port *cli_find_input(const cli_session *s, bz_span name);
/* False, with a message that lists the inputs. */
bool cli_no_such_input(const cli_session *s, bz_span name, bz_error *err);

/* A new reference to `value` in the type that `input` declares, if both are floats or both integers; else as it is. */
braze_value *cli_convert(const cli_port *input, braze_value *value, bz_error *err);
/* Gathers the inputs that each "NAME=FILE" or "FILE" gives. */
bool cli_read_inputs(cli_session *s, const cli_words *files, bz_error *err);
/* Gathers seeded random values for the inputs that are still needed. `shapes` are "NAME=1x3x8x8". */
bool cli_invent_inputs(cli_session *s, const cli_words *shapes, bz_error *err);
/* Sets the gathered inputs in `trainer`, or else in the context, having moved numeric tensors to `place`. */
bool cli_feed(cli_session *s, braze_trainer *trainer, braze_place place, bz_error *err);
/* Opens the request's model, and sets the inputs that its files give, or else random ones. */
bool cli_session_prepare(cli_session *s, const cli_request *request, bz_error *err);
/* Prints one of the context's reports. Of its two `settings`, names and values in turn, any with no value is left out.
 */
bool cli_report(const cli_session *s, const char *name, const char *const settings[4], bz_error *err);

/* Adds the values of a file to `bundle`. `expected` may be NULL. */
bool cli_read_values(const char *path, const braze_type *expected, bz_bundle *bundle, bz_error *err);

#endif
