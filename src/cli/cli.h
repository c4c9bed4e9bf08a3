/* The command line. A command is a row that names its flags and a function; parsing and help come from the rows. */
#ifndef BZ_CLI_CLI_H
#define BZ_CLI_CLI_H

#include "base/budget.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/file.h"

#include <stdio.h>

/* In the order of the help. Their rows are in arguments.c. The library's options are flags too. */
typedef enum cli_flag {
    CLI_INPUT,
    CLI_SHAPE,
    CLI_FETCH,
    CLI_NODES,
    CLI_TO,
    CLI_TARGET,
    CLI_OUTPUT,
    CLI_KERNEL_FOLDER,
    CLI_BUDGET,
    CLI_TOLERANCE,
    CLI_RUNS,
    CLI_PROMPT,
    CLI_TRAIN,
    CLI_PROFILE,
    CLI_TRACE,
    CLI_FORMAT,
    CLI_JSON,
    CLI_SELF_TEST,
    CLI_DATA,
    CLI_LABELS,
    CLI_VALIDATE,
    CLI_TRAINED,
    CLI_EPOCHS,
    CLI_BATCH,
    CLI_CHECKPOINT,
    CLI_RESUME,
    CLI_LOSS, /* from here to CLI_SEED, the settings of a trainer */
    CLI_LOSS_OF,
    CLI_CLASS_AXIS,
    CLI_OPTIMIZER,
    CLI_LR,
    CLI_MOMENTUM,
    CLI_BETA1,
    CLI_BETA2,
    CLI_EPSILON,
    CLI_WEIGHT_DECAY,
    CLI_SCHEDULE,
    CLI_WARMUP_STEPS,
    CLI_CLIP_NORM,
    CLI_EMBEDDINGS,
    CLI_FREEZE,
    CLI_ALSO_TRAIN,
    CLI_BATCH_NORM,
    CLI_SEED,
    CLI_FLAG_END,
} cli_flag;

#define CLI_BIT(flag) ((uint64_t)1 << (flag))

typedef BZ_LIST(const char *) cli_words;

typedef struct cli_request {
    cli_words operands;
    cli_words flags[CLI_FLAG_END]; /* a value for each time that it was given */
    const char *const *program;    /* for a command that takes one: its words, ended by NULL */
    braze_options *options;
    cli_words option_words; /* the names and values in `options`, in turn */
    bool wants_help;
} cli_request;

typedef struct cli_command {
    const char *name;
    const char *operand; /* "MODEL" for one, "MODEL OUT" for two, "CASE_DIR..." for one or more, NULL for none */
    const char *summary, *details, *example;
    uint64_t flags;
    bool takes_program; /* every word from the first operand on is another program's */
    /* The library's options that it takes: with `only`, those named there; else all but `except`. */
    const char *only[4], *except;
    /* BRAZE_BAD_ARGUMENT is wrong usage. An empty message means that the command has said what failed. */
    bool (*run)(const cli_request *request, bz_error *err);
} cli_command;

extern const cli_command cli_run, cli_train, cli_bench, cli_test, cli_info, cli_plan, cli_verify, cli_tune, cli_cache,
    cli_kernels, cli_doctor, cli_graph, cli_convert_model, cli_exec;

/* `words` follow the command's name, and end with NULL. */
bool cli_parse(const cli_command *command, char *const *words, cli_request *request, bz_error *err);
void cli_request_free(cli_request *request);
void cli_print_help(const cli_command *command);
/* Such as "--device". */
const char *cli_flag_name(cli_flag flag);

/* The flag's last value, or NULL. */
static inline const char *cli_value(const cli_request *request, cli_flag flag) {
    const cli_words *values = &request->flags[flag];
    return values->count ? values->items[values->count - 1] : NULL;
}

/* The last value of one of the library's options, or NULL. */
const char *cli_option(const cli_request *request, const char *name);

/* Finds the known word nearest to a misspelt one. Start with {.typed = word}, and consider each candidate. */
typedef struct cli_suggestion {
    const char *typed, *best;
    size_t distance;
} cli_suggestion;
void cli_consider(cli_suggestion *suggestion, const char *candidate);

/* Whether a call of the library succeeded; if not, `err` gets its message. All calls go through here, which also puts
 * the command's own memory under --memory-limit again. */
bool cli_check(braze_status status, bz_error *err);
/* A braze_printer. The report goes to the bz_text `state`, or with NULL to standard output. */
void cli_printer(void *state, braze_text_kind kind, const char *text);
/* One line on standard error that is no failure. */
BZ_PRINTF(1) void cli_notice(const char *format, ...);
/* Prints the text and frees it. */
bool cli_print_text(bz_text *text, bz_error *err);

#endif
