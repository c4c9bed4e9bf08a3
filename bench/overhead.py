"""What a run from Python costs beyond its arithmetic, against onnxruntime: one operator on four numbers."""

import os
import sys
import time
import timeit

import numpy as np
import onnx
import runner

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

import braze

RUNS, ROUNDS = 2000, 15


def main() -> None:
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
    source, inputs = onnx.parser.parse_model(text).SerializeToString(), {"x": np.array([-1, 2, -3, 4], np.float32)}
    model = braze.load(source, device="cpu")
    ours, theirs = (kind.InferenceSession(source, providers=["CPUExecutionProvider"]) for kind in (braze, onnxruntime))
    calls = {
        "braze.Model": lambda: model.run(inputs),
        "braze.InferenceSession": lambda: ours.run(None, inputs),
        "onnxruntime": lambda: theirs.run(None, inputs),
    }
    rounds = [
        [timeit.timeit(call, timer=time.thread_time, number=RUNS) for call in calls.values()] for _ in range(ROUNDS)
    ]
    for name, seconds in zip(calls, np.min(rounds, axis=0), strict=True):
        print(f"{name:24} {seconds / RUNS * 1e6:.1f} microseconds")


if __name__ == "__main__":
    main()
