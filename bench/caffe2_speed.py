"""Times a Caffe2 net in Braze, beside its ONNX conversion in Braze, and beside Caffe2 itself on the CPU.

All have one thread, and take turns. The times are the CPU's, so other work on the machine matters little.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from real_caffe2 import Caffe2

import braze


def timer(model: braze.Model, inputs: dict[str, Any]) -> Callable[[], float]:
    def run() -> float:
        start = time.process_time()
        model.run(inputs)
        return time.process_time() - start

    return run


def check(name: str, found: dict[str, Any], expected: dict[str, Any]) -> None:
    for output, array in expected.items():
        error = np.abs(found[output] - array).max() / np.abs(array).max()
        if not error < 1e-4:
            raise SystemExit(f'{name}: "{output}" is off by {error:.1e} of its largest value')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", type=Path)
    parser.add_argument("--init", type=Path, required=True, help="the init net or checkpoint")
    parser.add_argument("--inputs", type=Path, required=True, help="an .npz file")
    parser.add_argument("--caffe2", metavar="PYTHON", help="a Python that has Caffe2")
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    inputs = dict(np.load(arguments.inputs))

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        graph = braze.Graph(arguments.net, init=arguments.init)
        graph.save(folder / "model.onnx", shapes=inputs)
        net = braze.load(arguments.net, init=arguments.init, device="cpu", threads=1)
        converted = braze.load(folder / "model.onnx", device="cpu", threads=1)
        expected = net.run(inputs)
        check("the ONNX conversion", converted.run(inputs), expected)
        timers = {"Braze, Caffe2 net": timer(net, inputs), "Braze, ONNX conversion": timer(converted, inputs)}
        if arguments.caffe2:
            caffe2 = stack.enter_context(Caffe2(arguments.caffe2))
            graph.save(folder, shapes=inputs)
            check("Caffe2", caffe2.run(folder, inputs), expected)
            timers["Caffe2"] = caffe2.time
        rounds = [[run() for run in timers.values()] for _ in range(arguments.rounds)]

    print(f"{arguments.net.name} on {net.device}: medians of {arguments.rounds} rounds")
    for index, name in enumerate(timers):
        milliseconds = 1e3 * statistics.median(times[index] for times in rounds)
        ratio = statistics.median(times[index] / times[0] for times in rounds)
        print(f"{name:24}{milliseconds:9.1f} ms{ratio:7.2f}x")


if __name__ == "__main__":
    main()
