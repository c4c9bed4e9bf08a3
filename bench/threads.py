"""A new thread for each request, as Flask and http.server make, against one thread for all, beside onnxruntime.

The figure for a new thread leaves out what starting and joining an idle one costs. Inputs and outputs are on the host.
"""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import runner

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import braze

REQUESTS = 200
# Layers, and the shape of the image. The last has little to do but move its result.
MODELS = {"tiny": (1, (1, 8, 4, 4)), "deep": (100, (1, 32, 14, 14)), "large result": (0, (4, 64, 128, 128))}


def convolutions(layers: int, shape: tuple[int, ...]) -> bytes:
    body = "".join(f"c{i} = Conv<pads = [1, 1, 1, 1]>(v{i}, w{i})  v{i + 1} = Tanh(c{i})  " for i in range(layers))
    text = f"g (float{list(shape)} v0) => (float{list(shape)} y) {{ {body} y = Neg(v{layers}) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    weights = np.random.default_rng(0).standard_normal((layers, shape[1], shape[1], 3, 3), np.float32) / shape[1]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights))
    return bytes(model.SerializeToString())


def on_a_new_thread(call: Callable[[], object]) -> None:
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(REQUESTS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1e3


def main() -> None:
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "hip"])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    provider = {"cpu": "CPU", "cuda": "CUDA", "hip": "ROCM"}[arguments.device] + "ExecutionProvider"
    idle = milliseconds(partial(on_a_new_thread, lambda: None))
    for name, (layers, shape) in MODELS.items():
        source, inputs = convolutions(layers, shape), {"v0": np.ones(shape, np.float32)}
        calls = {"Braze": partial(braze.load(source, device=arguments.device, threads=arguments.threads).run, inputs)}
        if provider in onnxruntime.get_available_providers():
            calls["onnxruntime"] = partial(onnxruntime.InferenceSession(source, options, [provider]).run, None, inputs)
        for contestant, call in calls.items():
            one, each = milliseconds(call), milliseconds(partial(on_a_new_thread, call)) - idle
            print(f"{name:14} {contestant:12} one thread {one:8.3f} ms, a thread each {each:8.3f} ms")


if __name__ == "__main__":
    main()
