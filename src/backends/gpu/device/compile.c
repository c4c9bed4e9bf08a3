/* One program through NVRTC or hipRTC. */
#include "backends/gpu/device/vendor.h"

#include <string.h>

static bool check(const bz_gpu_compiler *compiler, const char *call, int result, bz_error *err) {
    braze_status status = result == BZ_GPU_COMPILER_OUT_OF_MEMORY    ? BRAZE_NO_MEMORY
                          : result == BZ_GPU_COMPILER_REJECTS_SOURCE ? BRAZE_UNSUPPORTED
                                                                     : BRAZE_DEVICE_FAILED;
    return result == 0 || bz_fail(err, status, "%s failed: %s", call, compiler->calls.error_text(result));
}
#define call(compiler, err, name, ...) check(compiler, (compiler)->names.name, (compiler)->calls.name(__VA_ARGS__), err)

/* Leaves single spaces, so that more of the log fits in one line. */
static void squeeze(char *text) {
    char *end = text;
    for (const char *c = text; *c; c++)
        if (*c != ' ' && *c != '\n' && *c != '^')
            *end++ = *c;
        else if (end > text && end[-1] != ' ')
            *end++ = ' ';
    *end = 0;
}

static void add_log(const bz_gpu_compiler *compiler, void *program, bz_error *err) {
    bz_error ignored;
    size_t size = 0;
    char *log = compiler->calls.log_size(program, &size) == 0 ? bz_allocate(size + 1, 1, &ignored) : NULL;
    if (log && compiler->calls.log(program, log) == 0) {
        char *first = strstr(log, "error");
        first = first ? first : log;
        while (first > log && first[-1] != '\n')
            first--;
        squeeze(first);
        bz_error_set(err, err->status, "%s: %s", err->message, first);
    }
    bz_free(log);
}

char *bz_gpu_compile(const bz_gpu_compiler *compiler, const char *source, size_t *size, bz_error *err) {
    const char *options[1 + BZ_COUNT(compiler->options)] = {compiler->target_option};
    int count = 1;
    for (size_t i = 0; i < BZ_COUNT(compiler->options) && compiler->options[i]; i++)
        options[count++] = compiler->options[i];
    void *program = NULL;
    char *code = NULL;
    if (!call(compiler, err, create, &program, source, "braze", 0, NULL, NULL))
        return NULL;
    if (!call(compiler, err, compile, program, count, options))
        add_log(compiler, program, err);
    else if (call(compiler, err, code_size, program, size))
        code = bz_allocate(*size + 1, 1, err);
    if (code && !call(compiler, err, code, program, code)) {
        bz_free(code);
        code = NULL;
    }
    compiler->calls.destroy(&program);
    return code;
}
