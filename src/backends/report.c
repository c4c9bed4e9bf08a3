/* What `braze doctor` says of each GPU vendor's driver and libraries. */
#include "backends/backends.h"
#include "backends/cuda/cuda.h"
#include "backends/hip/hip.h"

void bz_cuda_report(bz_text *out) {
    bz_gpu_report(&bz_cuda_vendor, out);
    bz_library_report(bz_nvrtc_library(), out);
    bz_library_report(bz_cublas_library(), out);
    bz_library_report(bz_cudnn_library(), out);
}

void bz_hip_report(bz_text *out) {
    bz_gpu_report(&bz_hip_vendor, out);
    if (!bz_hip_open_driver()->handle)
        return;
    bz_library_report(bz_hiprtc_library(), out);
    bz_library_report(bz_rocblas_library(), out);
    bz_library_report(bz_miopen_library(), out);
}
