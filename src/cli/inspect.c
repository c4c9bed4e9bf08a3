/* braze info and braze doctor. */
#include "backends/backends.h"
#include "backends/cpu/onednn.h"
#include "cli/self_test.h"
#include "dist/dist.h"
#include "formats/model_file.h"

static bool info(const cli_request *request, bz_error *err) {
    bz_model *model = bz_model_peek(request->operands.items[0], request->options.init, err);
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
    bz_text out = {0};
    bz_print(&out, "braze " BRAZE_VERSION "\n");
    bz_cpu_report(&out);
    bz_library_report(bz_onednn_library(), &out);
    /* The first library to need a C++ runtime chooses it for all. ROCm's may be newer than the system's, which
     * NVIDIA's libraries take. */
    bz_hip_report(&out);
    bz_cuda_report(&out);
    bz_dist_report(&out);
    return cli_print_text(&out, err) && (!cli_value(request, CLI_SELF_TEST) || cli_self_test(&request->options, err));
}

const cli_command cli_doctor = {
    .name = "doctor",
    .summary = "show the devices and libraries found",
    .details =
        "Shows the devices and libraries found, with their versions and paths, and how to mend what is missing.\n"
        "The self-test takes up to a minute. If it fails, or your GPU is AMD's, please send us what it prints.",
    .example = "braze doctor --self-test",
    .flags = CLI_BIT(CLI_SELF_TEST) | CLI_BIT(CLI_DEVICE) | CLI_BIT(CLI_THREADS) | CLI_BIT(CLI_ENGINES),
    .run = doctor,
};
