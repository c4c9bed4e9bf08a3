/* braze kernels: a model's generated kernels, as source and as code for a GPU that need not be present. */
#include "cli/session.h"
#include "cli/steps.h"
#include "os/file.h"

static bool kernels(const cli_request *request, bz_error *err) {
    braze_options options = request->options;
    options.target = cli_value(request, CLI_TARGET);
    options.kernel_folder = cli_value(request, CLI_KERNEL_FOLDER);
    if (!options.target || !options.kernel_folder)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "kernels needs --target and -o, as in: %s", cli_kernels.example);
    cli_session s;
    cli_steps steps = {0};
    bool ok = cli_session_open(&s, request->operands.items[0], &options, err) &&
              bz_folder_create(options.kernel_folder, err) && cli_read_inputs(&s, &request->flags[CLI_INPUT], err) &&
              cli_invent_inputs(&s, &request->flags[CLI_SHAPE], err) && cli_feed(&s, BRAZE_ON_HOST, err) &&
              bz_context_run(s.context, err) && cli_steps_gather(s.context, &steps, err);
    if (ok) {
        printf("%s: the kernels of %zu steps for %s\n", bz_printable_of(options.kernel_folder).text, steps.count,
               options.target);
        cli_session_notice(&s);
    }
    bz_free(steps.items);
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
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_SHAPE) | CLI_BIT(CLI_TARGET) | CLI_BIT(CLI_KERNEL_FOLDER) |
             (CLI_MODEL_OPTIONS - CLI_BIT(CLI_DEVICE)),
    .run = kernels,
};
