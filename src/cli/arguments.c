/* The table of flags, and the parsing and help that follow from it. */
#include "cli/cli.h"

#include <ctype.h>
#include <string.h>

typedef struct flag_row {
    const char *name;
    const char *value; /* as the help shows it; NULL for a switch */
    const char *help;
    const char *short_name;
} flag_row;

static const flag_row rows[CLI_FLAG_END] = {
    [CLI_INPUT] = {"--input", "[NAME=]FILE", "an input from .npy, .npz, .safetensors or .pb; may be repeated", "-i"},
    [CLI_SHAPE] = {"--shape", "NAME=1x3x8x8", "an input's shape, or a named dimension's size; may be repeated"},
    [CLI_FETCH] = {"--fetch", "NAME", "also give this intermediate value; may be repeated"},
    [CLI_NODES] = {"--nodes", "NAME", "only these nodes: a name, a pattern or FIRST..LAST; may be repeated"},
    [CLI_TO] = {"--to", "onnx|caffe2", "the format to write (default: by OUT, or else the other one)"},
    [CLI_TARGET] = {"--target", "GPU", "an architecture of NVIDIA's, such as sm_90, or of AMD's, such as gfx942"},
    [CLI_OUTPUT] = {"--output", "DIR", "write each result as DIR/NAME.npy", "-o"},
    [CLI_KERNEL_FOLDER] = {"--output", "DIR", "the folder for each kernel's source and code", "-o"},
    [CLI_BUDGET] = {"--budget", "SECONDS", "begin no new step after so long; the costliest come first"},
    [CLI_TOLERANCE] = {"--tolerance", "X", "largest error over largest value (default: by the precision)"},
    [CLI_RUNS] = {"--runs", "N", "how many runs to time (default: a second's worth, and at least 10)"},
    [CLI_PROMPT] = {"--prompt", "N", "with --state, the tokens of a decoder's prompt (default: 128)"},
    [CLI_TRAIN] = {"--train", NULL, "time training instead, with the mean of the first output as the loss"},
    [CLI_PROFILE] = {"--profile", NULL, "also time each step"},
    [CLI_TRACE] = {"--trace", "FILE", "write the steps' times for ui.perfetto.dev or chrome://tracing"},
    [CLI_FORMAT] = {"--format", "text|json|dot", "dot is for Graphviz (default: text)"},
    [CLI_JSON] = {"--json", NULL, "print JSON"},
    [CLI_SELF_TEST] = {"--self-test", NULL, "also run every kind of kernel on the device, against the reference"},
    [CLI_DATA] = {"--data", "FILE", "an .npz or .safetensors file with each input by its name, and the labels"},
    [CLI_LABELS] = {"--labels", "NAME", "the labels' name in the data (default: labels)"},
    [CLI_VALIDATE] = {"--validate", "FILE", "data to score after each epoch"},
    [CLI_TRAINED] = {"--output", "FILE", "where to write the trained model", "-o"},
    [CLI_EPOCHS] = {"--epochs", "N", "passes over the data (default: 1)"},
    [CLI_BATCH] = {"--batch", "N", "samples in a step, over all ranks (default: the model's fixed size, or else 32)"},
    [CLI_CHECKPOINT] = {"--checkpoint", "FILE",
                        "saved after each epoch and on Ctrl-C (default: the output's name + .checkpoint)"},
    [CLI_RESUME] = {"--resume", NULL, "go on from the checkpoint"},
    [CLI_LOSS] = {"--loss", "LOSS",
                  "cross_entropy (default), binary_cross_entropy, squared_error, lambda_rank[_linear], output"},
    [CLI_LOSS_OF] = {"--loss-of", "NAME", "the output that the loss is of (default: the first)"},
    [CLI_CLASS_AXIS] = {"--class-axis", "N", "of cross_entropy (default: -1, the last)"},
    [CLI_OPTIMIZER] = {"--optimizer", "NAME", "sgd (the default), adam, adamw or adagrad"},
    [CLI_LR] = {"--lr", "X", "the learning rate (default: 0.001)"},
    [CLI_MOMENTUM] = {"--momentum", "X", "of sgd (default: 0)"},
    [CLI_BETA1] = {"--beta1", "X", "of adam and adamw (default: 0.9)"},
    [CLI_BETA2] = {"--beta2", "X", "of adam and adamw (default: 0.999)"},
    [CLI_EPSILON] = {"--epsilon", "X", "of adam, adamw and adagrad (default: 1e-8)"},
    [CLI_WEIGHT_DECAY] = {"--weight-decay", "X", "added to the gradient, or for adamw to the update (default: 0)"},
    [CLI_SCHEDULE] = {"--schedule", "NAME", "constant (the default), or linear or cosine down to 0 at the last step"},
    [CLI_WARMUP_STEPS] = {"--warmup-steps", "N", "steps over which the rate first rises (default: 0)"},
    [CLI_CLIP_NORM] = {"--clip-norm", "X", "the largest norm of all gradients together (default: 0, for none)"},
    [CLI_EMBEDDINGS] = {"--embeddings", "exact|lazy", "lazy spares unused rows momentum and decay (default: exact)"},
    [CLI_FREEZE] = {"--freeze", "PATTERN,...", "weights to leave alone, such as '*,!head.*'"},
    [CLI_ALSO_TRAIN] = {"--also-train", "PATTERN,...", "tensors to train though they are not known to be parameters"},
    [CLI_BATCH_NORM] = {"--batch-norm", "local|shared",
                        "under mpirun: the statistics of each rank's samples (the default), or of all"},
    [CLI_SEED] = {"--seed", "N", "of shuffling and dropout (default: 0)"},
};

const char *cli_flag_name(cli_flag flag) { return rows[flag].name; }

const char *cli_option(const cli_request *request, const char *name) {
    const cli_words *words = &request->option_words;
    for (size_t i = words->count; i >= 2; i -= 2)
        if (strcmp(words->items[i - 2], name) == 0)
            return words->items[i - 1];
    return NULL;
}

/* One of a command's flags. Start with {-1}. */
typedef struct flag_walk {
    int index; /* a cli_flag, or CLI_FLAG_END plus an option's */
    flag_row row;
    const char *option; /* its name, if it is one */
    char name[64];
} flag_walk;

static bool takes_option(const cli_command *command, const char *name) {
    for (const char *const *only = command->only; *only; only++)
        if (strcmp(*only, name) == 0)
            return true;
    return !*command->only && !command->takes_program && !(command->except && strcmp(command->except, name) == 0);
}

static bool next_flag(const cli_command *command, flag_walk *w) {
    while (++w->index < CLI_FLAG_END)
        if (command->flags & CLI_BIT(w->index)) {
            w->row = rows[w->index];
            return true;
        }
    w->row = (flag_row){w->name};
    for (; (w->option = braze_option_name((size_t)(w->index - CLI_FLAG_END), &w->row.value, &w->row.help)); w->index++)
        if (w->row.help && takes_option(command, w->option)) {
            snprintf(w->name, sizeof w->name, "--%s", w->option);
            return true;
        }
    return false;
}

enum { LONGEST_COMPARED = 127 };

/* Insertions, deletions, changes and swaps of neighbours, whatever the case. */
static size_t edit_distance(const char *a, const char *b) {
    size_t a_size = strnlen(a, LONGEST_COMPARED), b_size = strnlen(b, LONGEST_COMPARED);
    int64_t costs[3][LONGEST_COMPARED + 1] = {{0}}; /* the last three rows */
    for (size_t i = 0; i <= a_size; i++) {
        int64_t *row = costs[i % 3], *above = costs[(i + 2) % 3], *earlier = costs[(i + 1) % 3];
        for (size_t j = 0; j <= b_size; j++) {
            row[j] = (int64_t)(i + j);
            if (i == 0 || j == 0)
                continue;
            bool differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            row[j] = bz_min(bz_min(above[j], row[j - 1]) + 1, above[j - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = bz_min(row[j], earlier[j - 2] + 1);
        }
    }
    return (size_t)costs[a_size % 3][b_size];
}

void cli_consider(cli_suggestion *s, const char *candidate) {
    const char *typed = s->typed + strspn(s->typed, "-"), *known = candidate + strspn(candidate, "-");
    size_t shorter = strnlen(typed, strlen(known)), allowed = (shorter + 1) / 3, distance = edit_distance(typed, known);
    if (distance > allowed && shorter >= 3 && strncmp(typed, known, shorter) == 0) /* "benchmark", "--prec" */
        distance = allowed;
    if (distance <= allowed && (!s->best || distance < s->distance))
        *s = (cli_suggestion){s->typed, candidate, distance};
}

static bool find_flag(const cli_command *command, const char *name, flag_walk *w, bz_error *err) {
    cli_suggestion nearest = {.typed = name};
    char best[sizeof w->name];
    for (*w = (flag_walk){-1}; next_flag(command, w);) {
        if (strcmp(name, w->row.name) == 0 || (w->row.short_name && strcmp(name, w->row.short_name) == 0))
            return true;
        cli_consider(&nearest, w->row.name);
        if (nearest.best == w->name)
            nearest.best = memcpy(best, w->name, sizeof best);
    }
    cli_consider(&nearest, "--help");
    if (nearest.best)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s has no flag %s; did you mean %s?", command->name, name,
                       nearest.best);
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s has no flag %s; `braze %s --help` lists them", command->name, name,
                   command->name);
}

/* Takes "--flag", "--flag VALUE" or "--flag=VALUE", and leaves `*at` on the last word that it used. */
static bool take_flag(const cli_command *command, char *const **at, cli_request *request, bz_error *err) {
    const char *word = **at, *equals = strchr(word, '=');
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    flag_walk flag;
    if (!find_flag(command, name, &flag, err))
        return false;
    const char *value = "1";
    if (flag.row.value) {
        value = equals ? equals + 1 : *++*at;
        if (!value || !*value || (!equals && strncmp(value, "--", 2) == 0))
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s needs a value: %s %s", name, name, flag.row.value);
    } else if (equals) {
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s takes no value", name);
    }
    if (!flag.option)
        return bz_push(&request->flags[flag.index], err, value);
    return cli_check(braze_options_set(request->options, flag.option, value), err) &&
           bz_push(&request->option_words, err, flag.option) && bz_push(&request->option_words, err, value);
}

static bool check_operands(const cli_command *command, const cli_words *operands, bz_error *err) {
    bool repeats = command->operand && strstr(command->operand, "...");
    size_t least = !command->operand ? 0 : !repeats && strchr(command->operand, ' ') ? 2 : 1;
    size_t most = repeats ? SIZE_MAX : least;
    if (operands->count < least)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s needs %s, as in: %s", command->name, command->operand,
                       command->example);
    if (operands->count > most)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s did not expect \"%s\"; it is used as in: %s", command->name,
                       operands->items[most], command->example);
    return true;
}

bool cli_parse(const cli_command *command, char *const *words, cli_request *request, bz_error *err) {
    bool only_operands = false;
    if (!cli_check(braze_options_create(&request->options), err))
        return false;
    for (; *words; words++) {
        if (only_operands || (*words)[0] != '-') {
            if (!bz_push(&request->operands, err, *words))
                return false;
            if (command->takes_program) {
                request->program = (const char *const *)words;
                break;
            }
        } else if (strcmp(*words, "--") == 0) {
            only_operands = true;
        } else if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            request->wants_help = true;
            return true;
        } else if (!take_flag(command, &words, request, err)) {
            return false;
        }
    }
    return check_operands(command, &request->operands, err);
}

void cli_request_free(cli_request *request) {
    braze_options_free(request->options);
    bz_free(request->option_words.items);
    bz_free(request->operands.items);
    for (cli_flag flag = 0; flag < CLI_FLAG_END; flag++)
        bz_free(request->flags[flag].items);
}

void cli_print_help(const cli_command *command) {
    enum { HELP_COLUMN = 28 };
    bool has_flags = next_flag(command, &(flag_walk){-1});
    printf("usage: braze %s%s%s%s\n\n%s\n", command->name, command->operand ? " " : "",
           command->operand ? command->operand : "", has_flags ? " [FLAG]..." : "", command->details);
    for (flag_walk w = {-1}; next_flag(command, &w);) {
        const flag_row *row = &w.row;
        int used = printf("\n  %s%s%s %s", row->short_name ? row->short_name : "", row->short_name ? ", " : "",
                          row->name, row->value ? row->value : "");
        printf("%*s%s", (int)bz_max(HELP_COLUMN - used, 2), "", row->help);
    }
    printf("%s\nexample: %s\n", has_flags ? "\n" : "", command->example);
}
