"""Times a Caffe2 net in Braze, beside its ONNX conversion in Braze, and beside Caffe2 itself on the CPU.

They take turns. With more threads than one, the machine must be quiet.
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
from real_caffe2 import Caffe2, clock_for

import braze


def timer(model: braze.Model, inputs: dict[str, Any], threads: int) -> Callable[[], float]:
    clock = clock_for(threads)

    def run() -> float:
        start = clock()
        model.run(inputs)
        return clock() - start

    return run


def warm(run: Callable[[], float], threads: int) -> float:
    """Idle thread pools spin for a while, and would steal the next contestant's cores."""
    time.sleep(0.25 if threads > 1 else 0)
    run()
    return run()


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
    parser.add_argument("--caffe2", type=Path, help="the conda environment that has Caffe2")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    inputs, threads = dict(np.load(arguments.inputs)), arguments.threads

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        graph = braze.Graph(arguments.net, init=arguments.init)
        graph.save(folder / "model.onnx", shapes=inputs)
        net = braze.load(arguments.net, init=arguments.init, device="cpu", threads=threads)
        converted = braze.load(folder / "model.onnx", device="cpu", threads=threads)
        expected = net.run(inputs)
        check("the ONNX conversion", converted.run(inputs), expected)
        timers = {
            "Braze, Caffe2 net": timer(net, inputs, threads),
            "Braze, ONNX conversion": timer(converted, inputs, threads),
        }
        if arguments.caffe2:
            caffe2 = stack.enter_context(Caffe2(arguments.caffe2, threads))
            graph.save(folder, shapes=inputs)
            check("Caffe2", caffe2.run(folder, inputs), expected)
            timers["Caffe2"] = caffe2.time
        rounds = [[warm(run, threads) for run in timers.values()] for _ in range(arguments.rounds)]

    print(f"{arguments.net.name} on {net.device}: medians of {arguments.rounds} rounds")
    for index, name in enumerate(timers):
        milliseconds = 1e3 * statistics.median(times[index] for times in rounds)
        ratio = statistics.median(times[index] / times[0] for times in rounds)
        print(f"{name:24}{milliseconds:9.1f} ms{ratio:7.2f}x")


if __name__ == "__main__":
    main()
