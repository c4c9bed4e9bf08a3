/* NVRTC: finding it, and choosing what it compiles for. */
#include "backends/cuda/cuda.h"
#include "os/lock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const bz_gpu_compiler_names shared_names = {
    .create = "nvrtcCreateProgram",
    .destroy = "nvrtcDestroyProgram",
    .compile = "nvrtcCompileProgram",
    .log_size = "nvrtcGetProgramLogSize",
    .log = "nvrtcGetProgramLog",
    .code_size = "nvrtcGetCUBINSize",
    .code = "nvrtcGetCUBIN",
    .error_text = "nvrtcGetErrorString",
};

static struct {
    bz_library library;
    bz_gpu_compiler_calls shared;
    struct {
        BZ_NVRTC_CALLS(BZ_CALL_POINTER)
    } own;
} nvrtc;

static bz_version version(void *handle) {
    int (*get)(int *, int *) = (int (*)(int *, int *))bz_library_symbol(handle, "nvrtcVersion");
    bz_version v = {0};
    if (get)
        get(&v.major, &v.minor);
    return v;
}

static void load(void) {
    static const char *const own_names[] = {BZ_NVRTC_CALLS(BZ_CALL_NAME)};
    bz_library_spec spec = {
        .title = "NVRTC",
        .wheel = "cuda_nvrtc",
        .version = version,
        .advice = "pip install nvidia-cuda-nvrtc (for CUDA 12, nvidia-cuda-nvrtc-cu12), or set CUDA_HOME",
    };
    if (!bz_cuda_open_toolkit_library(&nvrtc.library, spec, "nvrtc", 0))
        return;
    bz_library_bind(&nvrtc.library, &shared_names, &nvrtc.shared, sizeof nvrtc.shared);
    bz_library_bind(&nvrtc.library, (const void *)own_names, &nvrtc.own, sizeof nvrtc.own);
    char builtins[64]; /* which NVRTC looks for on the loader's path alone */
    bz_version v = nvrtc.library.version;
    snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", v.major, v.minor);
    bz_library_open_beside(&nvrtc.library, builtins);
}

const bz_library *bz_nvrtc_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &nvrtc.library;
}

/* The highest capability that NVRTC knows, up to `limit`; 0 if there is none. */
static int nearest_known(int limit) {
    int known[256], count = 0, nearest = 0;
    if (nvrtc.own.nvrtcGetNumSupportedArchs(&count) != 0 || count > (int)BZ_COUNT(known) ||
        nvrtc.own.nvrtcGetSupportedArchs(known) != 0)
        return 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= limit && known[i] > nearest)
            nearest = known[i];
    return nearest;
}

bool bz_nvrtc_describe_target(const char *name, bz_gpu_properties *target, bz_error *err) {
    char *end = NULL;
    long number = strtol(name + strlen("sm_"), &end, 10);
    int capability = number > 0 && number < 1000 && !*end ? (int)number : 0;
    if (capability == 0)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "the target \"%s\" is not sm_ and a capability, such as sm_90", name);
    if (!bz_library_ready(bz_nvrtc_library(), err))
        return false;
    if (nearest_known(capability) != capability)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "NVRTC at %s does not know the target %s", nvrtc.library.path, name);
    *target = bz_cuda_typical_card(capability);
    return true;
}

bool bz_nvrtc_open(const bz_gpu_properties *target, bz_gpu_compiler *compiler, bz_error *err) {
    const bz_library *library = bz_nvrtc_library();
    if (!bz_library_ready(library, err))
        return false;
    int capability = nearest_known(target->capability);
    if (capability == 0)
        return bz_fail(err, BRAZE_NO_DEVICE,
                       "NVRTC %d.%d at %s no longer compiles for %s; pip install nvidia-cuda-nvrtc-cu12, or set "
                       "CUDA_HOME to CUDA 12",
                       library->version.major, library->version.minor, library->path, target->target);
    *compiler = (bz_gpu_compiler){nvrtc.shared, shared_names, library->version,
                                  .options = {"--std=c++17", "-default-device", "-w"}};
    if (capability == target->card_capability) {
        /* Hopper's warpgroup instructions exist only in the variant sm_90a. */
        snprintf(compiler->target_option, sizeof compiler->target_option, "--gpu-architecture=sm_%d%s", capability,
                 capability == 90 ? "a" : "");
        compiler->suffix = "cubin";
        return true;
    }
    /* The GPU is newer than the compiler or the target, so its driver finishes the job. */
    snprintf(compiler->target_option, sizeof compiler->target_option, "--gpu-architecture=compute_%d", capability);
    compiler->calls.code_size = nvrtc.own.nvrtcGetPTXSize;
    compiler->calls.code = nvrtc.own.nvrtcGetPTX;
    compiler->names.code_size = "nvrtcGetPTXSize";
    compiler->names.code = "nvrtcGetPTX";
    compiler->suffix = "ptx";
    return true;
}
