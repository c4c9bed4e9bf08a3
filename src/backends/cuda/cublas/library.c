/* Opens cuBLASLt, for its engine and for cuDNN. */
#include "backends/cuda/cublas/library.h"

#include "os/lock.h"

static bz_library library;
bz_cublas_calls bz_cublas;

static bz_version version(void *handle) {
    size_t (*get)(void) = (size_t(*)(void))bz_library_symbol(handle, "cublasLtGetVersion");
    int number = get ? (int)get() : 0;
    return (bz_version){number / 10000, number / 100 % 100, number % 100};
}

static bool open_copy(bz_library *copy, int major) {
    bz_library_spec spec = {
        .title = "cuBLASLt",
        .wheel = "cublas",
        .version = version,
        .advice = "pip install nvidia-cublas (for CUDA 12, nvidia-cublas-cu12), or set CUDA_HOME",
    };
    return bz_cuda_open_toolkit_library(copy, spec, "cublasLt", major);
}

static void load(void) {
    static const char *const names[] = {BZ_CUBLAS_CALLS(BZ_CALL_NAME)};
    open_copy(&library, 0);
    bz_library_bind(&library, (const void *)names, &bz_cublas, sizeof bz_cublas);
}

const bz_library *bz_cublas_library(void) {
    static bz_once once;
    bz_call_once(&once, load);
    return &library;
}

bool bz_cublas_preload(int major, bz_error *err) {
    bz_library copy = *bz_cublas_library();
    if (!copy.handle || copy.version.major != major)
        open_copy(&copy, major);
    return bz_library_ready(&copy, err);
}
