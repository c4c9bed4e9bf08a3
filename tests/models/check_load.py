"""Runs one model from 16 threads with mixed shapes, checks every result, and fails if memory keeps growing.

PYTHONPATH=python python tests/models/check_load.py [--device cuda --runs 10000]
"""

import argparse
import re
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import braze

THREADS, ROUNDS, SHAPES, CHANNELS = 16, 5, 40, 16
MOST_GROWTH = 2 << 20  # bytes, from the second round to the last

# The second input is only there to ask for too much: the refusal tells how many bytes are in use on the device.
TEXT = """<ir_version: 10, opset_import: ["": 21]>
g (float[batch, 16, length] x, int64[1] size) => (y, filler) <float[1] one = {1}> {
    c = Conv<pads = [1, 1]>(x, w)
    r = Relu(c)
    t = Transpose<perm = [0, 2, 1]>(r)
    s = MatMul(t, r)
    p = Softmax(s)
    y = MatMul(p, t)
    filler = Expand(one, size)
}"""
W = np.random.default_rng(0).standard_normal((CHANNELS, CHANNELS, 3), np.float32) / 8


def expected(x):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, axis=2)
    t = np.maximum(np.einsum("nclk,ock->nlo", windows, W, dtype=np.float64), 0)
    scores = np.exp(t @ t.swapaxes(1, 2))
    return scores / scores.sum(-1, keepdims=True) @ t


def make_cases():
    random = np.random.default_rng(1)
    shapes = [(random.integers(1, 5), CHANNELS, random.integers(2, 33)) for _ in range(SHAPES)]
    return [(x, expected(x)) for x in (random.standard_normal(shape, np.float32) for shape in shapes)]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def bytes_in_use(model, x):
    try:
        model.run({"x": x, "size": np.array([2**29 + 1])})
    except braze.Error as error:
        return int(re.search(r"but (\d+) of the memory limit", str(error))[1])
    raise AssertionError("the memory limit was passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=100_000)
    arguments = parser.parse_args()
    source = onnx.parser.parse_model(TEXT)
    source.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    model = braze.load(source.SerializeToString(), device=arguments.device, memory_limit="2G")
    cases, each, together = make_cases(), arguments.runs // (THREADS * ROUNDS), threading.Barrier(THREADS)

    def count_wrong(seed):
        together.wait()  # so that each task has a thread of its own
        wrong = 0
        for index in np.resize(np.random.default_rng(seed).permutation(SHAPES), each):
            x, y = cases[index]
            wrong += not abs(model.run({"x": x, "size": np.array([1])})["y"] - y).max() < 1e-4
        return wrong

    wrong, sizes = 0, []
    with ThreadPoolExecutor(THREADS) as threads:
        for turn in range(ROUNDS):
            wrong += sum(threads.map(count_wrong, range(turn * THREADS, (turn + 1) * THREADS)))
            sizes.append((bytes_in_use(model, cases[0][0]), resident_bytes()))
            runs = (turn + 1) * THREADS * each
            print(
                f"{runs} runs, {wrong} wrong; {sizes[-1][0]} bytes on the device, {sizes[-1][1]} resident", flush=True
            )
    return int(wrong > 0 or max(np.subtract(sizes[-1], sizes[1])) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
