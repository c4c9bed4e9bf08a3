"""Our declarations of the vendors' libraries agree with their real headers.

CUDA's are looked for under $CUDA_HOME or /usr/local/cuda, and ROCm's under $ROCM_PATH or /opt/rocm.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BACKENDS = Path(__file__).resolve().parents[2] / "src" / "backends"
CUDA = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "include"
ONEDNN = Path(os.environ.get("DNNLROOT") or "/usr") / "include"
ROCM = Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "include"

# Two functions agree when their results and parameters are passed alike, and point to things of one size.
PREAMBLE = """
#include <cstddef>
#include <type_traits>
#include "gpu/device/calls.h"
template <class T, class = void> struct extent { static const size_t value = 0; };
template <class T> struct extent<T, std::enable_if_t<!std::is_void_v<T> && sizeof(T)>> {
    static const size_t value = sizeof(T);
};
template <class A, class B> constexpr bool passed_alike() {
    size_t a = extent<std::remove_pointer_t<A>>::value, b = extent<std::remove_pointer_t<B>>::value;
    bool both_point = std::is_pointer_v<A> && std::is_pointer_v<B>;
    bool both_in_memory = std::is_class_v<A> && std::is_class_v<B> && extent<A>::value > 64;
    return extent<A>::value == extent<B>::value && std::is_floating_point_v<A> == std::is_floating_point_v<B> &&
           (both_in_memory || (!std::is_class_v<A> && !std::is_class_v<B>)) && (!both_point || !a || !b || a == b);
}
template <class F> struct like;
template <class R, class... P> struct like<R (*)(P...)> {
    template <class S, class... Q, std::enable_if_t<sizeof...(P) == sizeof...(Q), int> = 0>
    static constexpr bool it(S (*)(Q...)) { return passed_alike<R, S>() && (passed_alike<P, Q>() && ...); }
};
#define CHECK_CALL(result, name, ...) static_assert(like<result (*)(__VA_ARGS__)>::it(name), #name);
#define CHECK_SIZE(ours, theirs) static_assert(sizeof(ours) == sizeof(theirs) && alignof(ours) == alignof(theirs));
#define CHECK_FIELD(ours, a, theirs, b) static_assert(offsetof(ours, a) == offsetof(theirs, b));
"""


def api(path):
    """Checks of every constant and list of calls in one of our *_api.h."""
    text = (BACKENDS / path).read_text()
    constants = re.findall(r"^ +BZ_(\w+) = ", text, re.MULTILINE)
    lists = re.findall(r"#define (\w+_CALLS)\(X\)", text)
    assert constants
    assert lists
    return [
        f'#include "{path}"',
        *(f"static_assert(int(BZ_{name}) == int({name}));" for name in constants),
        *(f"{name}(CHECK_CALL)" for name in lists),
    ]


def shared(path, table):
    """Checks of the names that a vendor gives to the shared calls."""
    names = re.search(r"_names = \{(.*?)\};", (BACKENDS / path).read_text(), re.DOTALL)[1]
    pairs = re.findall(r'\.(\w+) = "(\w+)"', names)
    return [
        f"static_assert(sizeof({table}) == {len(pairs)} * sizeof(void *));",
        *(f"static_assert(like<decltype({table}::{field})>::it({name}));" for field, name in pairs),
    ]


def numbers(**pairs):
    return [f"static_assert(int(BZ_GPU_{ours}) == int({theirs}));" for ours, theirs in pairs.items()]


def layout(ours, theirs, **fields):
    return [f"CHECK_SIZE({ours}, {theirs})", *(f"CHECK_FIELD({ours}, {a}, {theirs}, {b})" for a, b in fields.items())]


LIBRARIES = {
    "cuda": (
        CUDA,
        ["cuda.h", "nvrtc.h"],
        api("cuda/driver_api.h")
        + shared("cuda/library.c", "bz_gpu_driver_calls")
        + shared("cuda/nvrtc.c", "bz_gpu_compiler_calls")
        + numbers(
            OUT_OF_MEMORY="CUDA_ERROR_OUT_OF_MEMORY",
            STREAM_NON_BLOCKING="CU_STREAM_NON_BLOCKING",
            EVENT_WITHOUT_TIMING="CU_EVENT_DISABLE_TIMING",
            PINNED_PORTABLE="CU_MEMHOSTALLOC_PORTABLE",
            PINNED_MAPPED="CU_MEMHOSTALLOC_DEVICEMAP",
            CAPTURE_THREAD_LOCAL="CU_STREAM_CAPTURE_MODE_THREAD_LOCAL",
            COMPILER_OUT_OF_MEMORY="NVRTC_ERROR_OUT_OF_MEMORY",
            COMPILER_REJECTS_SOURCE="NVRTC_ERROR_COMPILATION",
        )
        + layout("bz_cuda_launch_attribute", "CUlaunchAttribute", id="id", value="value")
        + layout(
            "bz_cuda_launch_config",
            "CUlaunchConfig",
            threads="blockDimX",
            shared_bytes="sharedMemBytes",
            stream="hStream",
            attributes="attrs",
            attribute_count="numAttrs",
        ),
    ),
    "cublas": (
        CUDA,
        ["cublasLt.h"],
        api("cuda/cublas/api.h")
        + layout("bz_cublas_result", "cublasLtMatmulHeuristicResult_t", workspace="workspaceSize", status="state"),
    ),
    "nccl": (CUDA, ["nccl.h"], api("../dist/nccl_api.h")),
    "rccl": (ROCM, ["rccl/rccl.h"], api("../dist/nccl_api.h")),
    "sqlite": (Path("/usr/include"), ["sqlite3.h"], api("../cache/sqlite_api.h")),
    "onednn": (
        ONEDNN,
        ["dnnl.h", "dnnl_debug.h"],
        api("cpu/onednn_api.h") + layout("bz_onednn_argument", "dnnl_exec_arg_t", memory="memory"),
    ),
    "cudnn": (CUDA, ["cudnn.h"], api("cuda/cudnn/api.h")),
    "hip": (
        ROCM,
        ["hip/hip_runtime_api.h", "hip/hiprtc.h"],
        api("hip/hip_api.h")
        + shared("hip/library.c", "bz_gpu_driver_calls")
        + shared("hip/hiprtc.c", "bz_gpu_compiler_calls")
        + numbers(
            OUT_OF_MEMORY="hipErrorOutOfMemory",
            STREAM_NON_BLOCKING="hipStreamNonBlocking",
            EVENT_WITHOUT_TIMING="hipEventDisableTiming",
            PINNED_PORTABLE="hipHostMallocPortable",
            PINNED_MAPPED="hipHostMallocMapped",
            CAPTURE_THREAD_LOCAL="hipStreamCaptureModeThreadLocal",
            COMPILER_OUT_OF_MEMORY="HIPRTC_ERROR_OUT_OF_MEMORY",
            COMPILER_REJECTS_SOURCE="HIPRTC_ERROR_COMPILATION",
        )
        + layout("bz_hip_properties", "hipDeviceProp_tR0600", architecture="gcnArchName"),
    ),
    "rocblas": (ROCM, ["rocblas/rocblas.h"], api("hip/rocblas_api.h")),
    "miopen": (
        ROCM,
        ["miopen/miopen.h"],
        api("hip/miopen_api.h")
        + layout(
            "bz_miopen_solution",
            "miopenConvSolution_t",
            workspace="workspace_size",
            id="solution_id",
            algorithm="algorithm",
        )
        + layout("bz_miopen_timing", "miopenConvAlgoPerf_t", time="time", workspace="memory"),
    ),
}


@pytest.fixture(scope="module")
def doctor(cli):
    return cli("doctor").stdout


def compile_checks(folder, headers, checks):
    if not shutil.which("g++") or not all((folder / header).exists() for header in headers):
        pytest.skip(f"needs g++, and {' and '.join(headers)} in {folder}")
    source = "\n".join([*(f"#include <{header}>" for header in headers), PREAMBLE, *checks])
    flags = ["-std=c++17", "-w", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    command = ["g++", *flags, f"-I{folder}", f"-I{BACKENDS}", f"-I{BACKENDS.parent}", "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("library", LIBRARIES)
def test_declarations_agree(library):
    result = compile_checks(*LIBRARIES[library])
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "title",
    [
        "the CUDA driver",
        "NVRTC",
        "cuBLASLt",
        "cuDNN",
        "the HIP runtime",
        "hipRTC",
        "rocBLAS",
        "MIOpen",
        "oneDNN",
        "NCCL",
        "RCCL",
    ],
)
def test_every_function_is_in_the_real_library(doctor, title):
    assert not re.search(rf"{title} at .* has no function .*", doctor)
    if not re.search(rf"{title} [\d.]+ at /", doctor):
        pytest.skip(f"needs {title}")


def test_a_wrong_declaration_is_caught():
    wrong = ["CHECK_CALL(int, cuMemAlloc_v2, void **, int)", "CHECK_CALL(int, cuMemGetInfo_v2, int *, size_t *)"]
    assert compile_checks(CUDA, ["cuda.h"], wrong).stderr.count("static assertion failed") == len(wrong)
