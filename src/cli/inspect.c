/* The commands that run no model: info, doctor and cache. */
#include "cli/cli.h"

static bool info(const cli_request *request, bz_error *err) {
    const char *const settings[] = {"model", request->operands.items[0], "format",
                                    cli_value(request, CLI_JSON) ? "json" : "text", NULL};
    return cli_check(braze_report(request->options, "info", settings, cli_printer, NULL), err);
}

const cli_command cli_info = {
    .name = "info",
    .operand = "MODEL",
    .summary = "list a model's inputs, outputs, operators and weights",
    .details =
        "Lists a model's inputs, outputs, operators and weights, and every operator that Braze lacks. It opens no\n"
        "device, so the answer is the same whatever the options.",
    .example = "braze info model.onnx",
    .flags = CLI_BIT(CLI_JSON),
    .run = info,
};

static bool doctor(const cli_request *request, bz_error *err) {
    return cli_check(braze_report(request->options, "doctor", NULL, cli_printer, NULL), err) &&
           (!cli_value(request, CLI_SELF_TEST) ||
            cli_check(braze_report(request->options, "self-test", NULL, cli_printer, NULL), err));
}

const cli_command cli_doctor = {
    .name = "doctor",
    .summary = "show the devices and libraries found",
    .details =
        "Shows the devices and libraries found, with their versions and paths, and how to mend what is missing.\n"
        "The self-test takes up to a minute. If it fails, or your GPU is AMD's, please send us what it prints.",
    .example = "braze doctor --self-test",
    .flags = CLI_BIT(CLI_SELF_TEST),
    .only = {"device", "threads", "engines"},
    .run = doctor,
};

static bool manage(const cli_request *request, bz_error *err) {
    const cli_words *words = &request->operands;
    const char *action = words->count > 2 ? "" : words->items[0], *file = words->count > 1 ? words->items[1] : NULL;
    return cli_check(braze_cache_manage(request->options, action, file, cli_printer, NULL), err);
}

const cli_command cli_cache = {
    .name = "cache",
    .operand = "ACTION...",
    .summary = "list, clear, export or import the measured choices and compiled kernels",
    .details = "The actions are list, clear, export FILE and import FILE. The last two add to what the target holds.\n"
               "A cache holds code that is run, so import only what you trust.",
    .example = "braze cache export tuned.sqlite",
    .only = {"cache"},
    .run = manage,
};
