/* The commands that print one of the library's reports on a run: plan, verify, tune and kernels. */
#include "cli/session.h"

static bool run_and_report(cli_session *s, const char *name, const char *format, bz_error *err) {
    if (!cli_check(braze_context_run(s->context), err) ||
        !cli_report(s, name, (const char *[4]){"format", format}, err))
        return false;
    cli_session_notice(s);
    return true;
}

static bool plan(const cli_request *request, bz_error *err) {
    cli_session s;
    bool ok = cli_session_prepare(&s, request, err) && run_and_report(&s, "plan", cli_value(request, CLI_FORMAT), err);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_plan = {
    .name = "plan",
    .operand = "MODEL",
    .summary = "show which engine runs each step, and why",
    .details =
        "Runs a model once, on random inputs unless files give them, and lists the steps that it took: each one's\n"
        "engine and choice, and why the engines ahead of it declined.",
    .example = "braze plan model.onnx --format dot | dot -Tsvg > plan.svg",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_FORMAT),
    .run = plan,
};

static bool verify(const cli_request *request, bz_error *err) {
    cli_session s;
    bool ok = cli_session_prepare(&s, request, err) &&
              cli_report(&s, "verify", (const char *[4]){"tolerance", cli_value(request, CLI_TOLERANCE)}, err);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_verify = {
    .name = "verify",
    .operand = "MODEL",
    .summary = "check a model's results against the reference engine",
    .details =
        "Runs a model as asked, and with no passes on the slow reference engine. If an output differs, it names the\n"
        "first value that does, and the pass or engine at fault. Below fp32, and in a quantised model, it lists each\n"
        "operator's error against fp32.",
    .example = "braze verify model.onnx --device cuda --precision fp16",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_TOLERANCE),
    .run = verify,
};

static bool tune(const cli_request *request, bz_error *err) {
    const char *const settings[] = {"budget", cli_value(request, CLI_BUDGET), "format",
                                    cli_value(request, CLI_JSON) ? "json" : NULL};
    cli_session s;
    bool ok = cli_session_prepare(&s, request, err) && cli_report(&s, "tune", settings, err);
    if (ok)
        cli_conversion_notice(&s);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_tune = {
    .name = "tune",
    .operand = "MODEL",
    .summary = "measure the ways to run each step, and remember the fastest",
    .details =
        "Tries every engine's choices for each step on made-up data, checks their results, and keeps the fastest in\n"
        "the cache. Later runs with the same device, options and shapes use them.",
    .example = "braze tune model.onnx --shape batch=32 --precision fp16",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_BUDGET) | CLI_BIT(CLI_JSON),
    .except = "tune",
    .run = tune,
};

static bool kernels(const cli_request *request, bz_error *err) {
    const char *target = cli_value(request, CLI_TARGET), *folder = cli_value(request, CLI_KERNEL_FOLDER);
    if (!target || !folder)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "kernels needs --target and -o, as in: %s", cli_kernels.example);
    cli_session s = {0};
    bool ok = cli_check(braze_options_set(request->options, "target", target), err) &&
              cli_check(braze_options_set(request->options, "kernel-folder", folder), err) &&
              cli_session_prepare(&s, request, err) && bz_folder_create(folder, err) &&
              run_and_report(&s, "kernels", NULL, err);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_kernels = {
    .name = "kernels",
    .operand = "MODEL",
    .summary = "write a model's GPU kernels, as source and compiled",
    .details =
        "Plans a model for a GPU without the vendor's libraries, and writes each generated kernel as NAME.cu and as\n"
        "NAME.cubin or NAME.hsaco. It needs NVRTC or hipRTC, but no GPU: nothing is run.",
    .example = "braze kernels model.onnx --target sm_90 -o kernels",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_TARGET) | CLI_BIT(CLI_KERNEL_FOLDER),
    .except = "device",
    .run = kernels,
};
