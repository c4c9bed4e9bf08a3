/* braze info and braze doctor, which run nothing. */
#include "backends/backends.h"
#include "backends/cpu/onednn.h"
#include "cli/cli.h"
#include "formats/model_file.h"

static bool info(const cli_request *request, bz_error *err) {
    bz_model *model = bz_model_open_with(request->operands.items[0], request->options.init, false, err);
    if (!model)
        return false;
    bz_text out = {0};
    bz_describe_model(model, cli_value(request, CLI_JSON) != NULL, &out);
    bz_model_close(model);
    return cli_print_text(&out, err);
}

const cli_command cli_info = {
    .name = "info",
    .operand = "MODEL",
    .summary = "list a model's inputs, outputs, operators and weights",
    .details =
        "Lists a model's inputs, outputs, operators and weights, and every operator that Braze lacks. It opens no\n"
        "device, so the answer is the same whatever the options.",
    .example = "braze info model.onnx",
    .flags = CLI_BIT(CLI_JSON) | CLI_MODEL_OPTIONS,
    .run = info,
};

static bool doctor(const cli_request *request, bz_error *err) {
    (void)request;
    bz_text out = {0};
    bz_print(&out, "braze " BRAZE_VERSION "\n");
    bz_cpu_report(&out);
    bz_library_report(bz_onednn_library(), &out);
    bz_cuda_report(&out);
    bz_hip_report(&out);
    return cli_print_text(&out, err);
}

const cli_command cli_doctor = {
    .name = "doctor",
    .summary = "show the devices and libraries found",
    .details = "Shows the devices and libraries found, with their versions and paths, and how to mend what is missing.",
    .example = "braze doctor",
    .run = doctor,
};
