/* hipRTC: finding it, and the targets that it knows. */
#include "backends/hip/hip.h"
#include "os/lock.h"

#include <stdio.h>
#include <string.h>

static const bz_gpu_compiler_names shared_names = {
    .create = "hiprtcCreateProgram",
    .destroy = "hiprtcDestroyProgram",
    .compile = "hiprtcCompileProgram",
    .log_size = "hiprtcGetProgramLogSize",
    .log = "hiprtcGetProgramLog",
    .code_size = "hiprtcGetCodeSize",
    .code = "hiprtcGetCode",
    .error_text = "hiprtcGetErrorString",
};

static bz_library library;
static bz_gpu_compiler_calls calls;

/* hiprtcVersion gives the same number in every release, so the runtime's stands for it. */
static bz_version version(void *handle) {
    (void)handle;
    return bz_hip_open_driver()->version;
}

static void load(void) {
    const bz_library *runtime = bz_hip_open_driver();
    if (!bz_library_ready(runtime, &library.failure))
        return;
    char file[32];
    snprintf(file, sizeof file, "libhiprtc.so.%d", runtime->version.major);
    bz_library_spec spec = {.title = "hipRTC",
                            .files = {file},
                            .version = version,
                            .advice = "install all of ROCm's HIP runtime, or set ROCM_PATH"};
    bz_hip_open_rocm_library(&library, spec);
    bz_library_bind(&library, &shared_names, &calls, sizeof calls);
}

const bz_library *bz_hiprtc_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &library;
}

bool bz_hiprtc_open(const bz_gpu_properties *target, bz_gpu_compiler *compiler, bz_error *err) {
    if (!bz_library_ready(bz_hiprtc_library(), err))
        return false;
    *compiler = (bz_gpu_compiler){calls, shared_names, library.version, .options = {"-O3", "-std=c++17", "-w"},
                                  .suffix = "hsaco"};
    snprintf(compiler->target_option, sizeof compiler->target_option, "--offload-arch=%s", target->target);
    return true;
}

/* A target that hipRTC does not know crashes it, so a name that no runtime has vouched for must be one of these. */
static const struct {
    const char *name;
    int wave, processors;
    int since; /* the release of ROCm, as major * 10 + minor */
} targets[] = {
    {"gfx908", 64, 120, 60}, {"gfx90a", 64, 104, 60}, {"gfx942", 64, 304, 60}, {"gfx950", 64, 256, 64},
    {"gfx1030", 32, 40, 60}, {"gfx1100", 32, 48, 60}, {"gfx1101", 32, 30, 60}, {"gfx1102", 32, 16, 60},
    {"gfx1151", 32, 20, 63}, {"gfx1200", 32, 16, 63}, {"gfx1201", 32, 32, 63},
};

bool bz_hiprtc_describe_target(const char *name, bz_gpu_properties *target, bz_error *err) {
    char known[160] = "";
    for (size_t i = 0; i < BZ_COUNT(targets); i++) {
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "", targets[i].name);
        if (strcmp(name, targets[i].name) != 0)
            continue;
        if (!bz_library_ready(bz_hiprtc_library(), err))
            return false;
        bz_version v = library.version;
        if (v.major * 10 + bz_min(v.minor, 9) < targets[i].since)
            return bz_fail(err, BRAZE_NO_DEVICE, "hipRTC at %s is of ROCm %d.%d, but %s needs %d.%d or later",
                           library.path, v.major, v.minor, name, targets[i].since / 10, targets[i].since % 10);
        *target =
            (bz_gpu_properties){.wave = targets[i].wave, .processors = targets[i].processors, .shared_bytes = 64 << 10};
        return true;
    }
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "the target \"%s\" is unknown; AMD's are %s", name, known);
}
