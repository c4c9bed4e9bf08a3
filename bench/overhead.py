"""What a run from Python costs beyond its arithmetic, against C and onnxruntime: one operator on four numbers.

With `--device cuda` or `hip`, the input and the output are on the GPU. That needs PyTorch.
The line for C needs the program build/tests/c/overhead, which `make test` builds.
"""

import argparse
import os
import re
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import runner

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import braze

RUNS, ROUNDS = 2000, 15
TEXT = '<ir_version: 10, opset_import: ["": 21]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
SOURCE, X = onnx.parser.parse_model(TEXT).SerializeToString(), np.array([-1, 2, -3, 4], np.float32)
Calls = dict[str, Callable[[], object]]


def host_calls() -> Calls:
    import onnxruntime

    model, inputs = braze.load(SOURCE, device="cpu"), {"x": X}
    ours, theirs = (kind.InferenceSession(SOURCE, providers=["CPUExecutionProvider"]) for kind in (braze, onnxruntime))
    return {
        "braze.Model": lambda: model.run(inputs),
        "braze.InferenceSession": lambda: ours.run(None, inputs),
        "onnxruntime": lambda: theirs.run(None, inputs),
    }


class PlainProducer:
    """Hides DLPack's C exchange functions, which PyTorch lacks before version 2.10."""

    def __init__(self, tensor: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def gpu_calls(device: str) -> Calls:
    import torch

    model, x = braze.load(SOURCE, device=device), torch.from_numpy(X).cuda()
    theirs, plain, ours = {"x": x}, {"x": PlainProducer(x)}, {"x": model.run({"x": x})["y"]}
    return {
        "braze.Model, PyTorch in": lambda: model.run(theirs),
        "braze.Model, DeviceTensor in": lambda: model.run(ours),
        "braze.Model, __dlpack__ in": lambda: model.run(plain),
        "braze.Model, PyTorch in and out": lambda: torch.from_dlpack(model.run(theirs)["y"]),
    }


def from_c(device: str) -> float | None:
    program = Path(os.environ.get("BRAZE_BUILD") or runner.PACKAGE_FOLDER.parent / "build") / "tests/c/overhead"
    if not program.exists():
        return None
    return float(re.findall(r"([\d.]+) microseconds", subprocess.check_output([program, device], text=True))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "hip"])
    device = parser.parse_args().device
    base = from_c(device)
    if base is not None:
        print(f"{'C':32} {base:5.1f} microseconds")
    calls, timer = (host_calls(), time.thread_time) if device == "cpu" else (gpu_calls(device), time.perf_counter)
    rounds = [[timeit.timeit(call, timer=timer, number=RUNS) for call in calls.values()] for _ in range(ROUNDS)]
    for name, each in zip(calls, np.min(rounds, axis=0) / RUNS * 1e6, strict=True):
        print(f"{name:32} {each:5.1f} microseconds" + ("" if base is None else f", {each - base:.1f} more than C"))


if __name__ == "__main__":
    main()
