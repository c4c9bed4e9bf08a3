/* Picks the command, and turns its result into a message and an exit status. */
#include "cli/cli.h"

#include "os/process.h"

#include <errno.h>
#include <string.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

static const cli_command *const commands[] = {&cli_run,   &cli_exec,          &cli_bench,   &cli_test,   &cli_info,
                                              &cli_graph, &cli_convert_model, &cli_plan,    &cli_verify, &cli_tune,
                                              &cli_cache, &cli_train,         &cli_kernels, &cli_doctor};

static bz_budget *budget;
static bool shows_progress;

bool cli_check(braze_status status, bz_error *err) {
    bz_budget_use(budget);
    return status == BRAZE_OK || bz_fail(err, status, "%s", braze_last_error());
}

static void clear_progress(void) {
    if (shows_progress)
        fputs("\r\033[K", stderr);
    shows_progress = false;
}

void cli_printer(void *state, braze_text_kind kind, const char *text) {
    clear_progress();
    if (kind == BRAZE_NOTE) {
        cli_notice("%s", text);
    } else if (kind == BRAZE_PROGRESS) {
        if ((shows_progress = bz_stderr_is_terminal()))
            fputs(text, stderr);
    } else if (state) {
        bz_text_append(state, text, strlen(text));
    } else {
        fputs(text, stdout);
        fflush(stdout);
    }
}

/* The model joins this budget, so that one limit holds for it and its inputs together. */
static bool open_budget(const cli_request *request, bz_error *err) {
    const char *limit = cli_option(request, "memory-limit");
    size_t size;
    if (limit && !(bz_parse_size(limit, &size, err) && (budget = bz_budget_create(size, err))))
        return false;
    bz_budget_use(budget);
    return true;
}

void cli_notice(const char *format, ...) {
    bz_error line;
    va_list arguments;
    va_start(arguments, format);
    bz_error_set_list(&line, BRAZE_OK, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "braze: note: %s\n", bz_printable_of(line.message).text);
}

bool cli_print_text(bz_text *text, bz_error *err) {
    const char *whole = bz_text_get(text, err);
    if (whole)
        fputs(whole, stdout);
    bz_text_free(text);
    return whole != NULL;
}

static void print_overview(FILE *to) {
    fputs("Braze runs ONNX models on the CPU or a GPU.\n\nusage: braze COMMAND [FLAG]...\n\n", to);
    for (size_t i = 0; i < BZ_COUNT(commands); i++)
        fprintf(to, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(to, "\n`braze COMMAND --help` lists its flags, and `braze --version` prints the version.\n\nexample: %s\n",
            commands[0]->example);
}

static const cli_command *find_command(const char *name, bz_error *err) {
    cli_suggestion nearest = {.typed = name};
    for (size_t i = 0; i < BZ_COUNT(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        cli_consider(&nearest, commands[i]->name);
    }
    cli_consider(&nearest, "--version");
    cli_consider(&nearest, "--help");
    if (nearest.best)
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "there is no command \"%s\"; did you mean \"%s\"?", name, nearest.best);
    else
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "there is no command \"%s\"; `braze --help` lists them", name);
    return NULL;
}

static bool dispatch(char *const *words, bz_error *err) {
    bool wants_help = strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 || strcmp(words[0], "help") == 0;
    if (strcmp(words[0], "--version") == 0) {
        puts("braze " BRAZE_VERSION);
        return true;
    }
    if (wants_help && !words[1]) {
        print_overview(stdout);
        return true;
    }
    const cli_command *command = find_command(words[wants_help], err);
    cli_request request = {.wants_help = wants_help};
    bool ok = command && (wants_help || cli_parse(command, words + 1, &request, err));
    if (ok && request.wants_help)
        cli_print_help(command);
    else if (ok)
        ok = open_budget(&request, err) && command->run(&request, err);
    clear_progress();
    bz_budget_use(NULL);
    bz_budget_release(budget);
    cli_request_free(&request);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    bz_error err = {0};
    bool ok = dispatch(argv + 1, &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && ok)
        ok = bz_fail(&err, BRAZE_BAD_FILE, "cannot write to standard output: %s", strerror(errno));
    if (ok)
        return EXIT_DONE;
    if (err.message[0])
        fprintf(stderr, "braze: %s\n", bz_printable_of(err.message).text);
    return err.status == BRAZE_BAD_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}
