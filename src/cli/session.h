/* A loaded model with a context and its inputs, for the commands that run one. */
#ifndef BZ_CLI_SESSION_H
#define BZ_CLI_SESSION_H

#include "cli/cli.h"
#include "formats/tensors/tensor_file.h"

typedef struct cli_session {
    braze_model *model;
    braze_context *context;
    const bz_model *source;
    bz_bundle inputs; /* gathered on the host, until they are fed */
    bz_text notices;  /* each ended by a zero byte */
} cli_session;

/* Close the session even after a failure. */
bool cli_session_open(cli_session *s, const char *path, const braze_options *options, bz_error *err);
void cli_session_close(cli_session *s);
/* Says whether "auto" settled for the CPU, and which inputs were converted. Call it once the work has succeeded, so
 * that a failure stays one line. */
void cli_session_notice(const cli_session *s);
/* Such as "cpu (AVX2, 8 threads)". */
bz_printable cli_session_device(const cli_session *s);

static inline bz_ids cli_inputs(const cli_session *s) { return s->source->graphs[0]->inputs; }
static inline bz_ids cli_outputs(const cli_session *s) { return s->source->graphs[0]->outputs; }
static inline const bz_source_value *cli_input(const cli_session *s, int index) {
    return &s->source->values[cli_inputs(s).items[index]];
}
static inline const bz_source_value *cli_output(const cli_session *s, int index) {
    return &s->source->values[cli_outputs(s).items[index]];
}
/* NULL if there is none. */
const bz_source_value *cli_find_input(const cli_session *s, bz_span name);
/* False, with a message that lists the inputs. */
bool cli_no_such_input(const cli_session *s, bz_span name, bz_error *err);

/* A new reference to `value` in the type that `input` declares, if both are floats or both integers; else as it is. */
braze_value *cli_convert(const bz_source_value *input, braze_value *value, bz_error *err);
/* Gathers the inputs that each "NAME=FILE" or "FILE" gives. */
bool cli_read_inputs(cli_session *s, const cli_words *files, bz_error *err);
/* Gathers seeded random values for the inputs that are still needed. `shapes` are "NAME=1x3x8x8". */
bool cli_invent_inputs(cli_session *s, const cli_words *shapes, bz_error *err);
/* Sets the gathered inputs in the context, having moved numeric tensors to `place`. */
bool cli_feed(cli_session *s, braze_place place, bz_error *err);

#endif
