"""Runs operators on a tensor of more than 2^31 elements, and compares rows on both sides of that mark with NumPy's.

Needs 7 GB of memory, or 14 GB with --floats:    PYTHONPATH=python python tests/models/check_large_tensors.py
"""

import argparse
import sys

import numpy as np
import onnx

import braze

ROWS, COLUMNS = 32800, 65536
SAMPLED = [0, 1, 16384, 32767, 32768, ROWS - 1]  # row 32768 starts at element 2^31
WEIGHTS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "back": np.array([-1]),
    "start": np.array([-(2**62)]),
    "picked": np.array([ROWS * COLUMNS - 1, 5, 2**31, 2**31 - 1]),
    "pads": np.array([0, 1, 0, 2]),
    "images": np.array([ROWS, 16, 64, 64]),
    "codes": (np.arange(COLUMNS * 4).reshape(COLUMNS, 4) % 7).astype(np.uint8),
    "filters": (np.arange(64).reshape(4, 16, 1, 1) % 5).astype(np.float32),
}


def by_rows(function):
    """For a result whose row i follows from row i of x."""
    return lambda x, y: (y[SAMPLED], function(x[SAMPLED]))


def images(rows):
    return rows.reshape(-1, 16, 64, 64)


# The nodes, and a function of x and y that gives a part of y and what that should be.
BYTES = {
    "map": ("y = Add(x, x)", by_rows(lambda x: x + x)),
    "transpose": ("y = Transpose(x)", lambda x, y: (y[[0, 9, -1]], x[:, [0, 9, -1]].T)),
    "reverse": ("y = Slice(x, back, start, zero, back)", lambda x, y: (y[SAMPLED], x[::-1][SAMPLED])),
    "pad": ("y = Pad(x, pads)", by_rows(lambda x: np.pad(x, [(0, 0), (1, 2)]))),
    "concat": (
        "head = Slice(x, zero, one)  y = Concat<axis = 0>(x, head)",
        lambda x, y: (y[[*SAMPLED, ROWS]], x[[*SAMPLED, 0]]),
    ),
    "gather": ("flat = Reshape(x, back)  y = Gather(flat, picked)", lambda x, y: (y, x.ravel()[WEIGHTS["picked"]])),
    "row sums": (
        "wide = Cast<to = 6>(x)  y = ReduceSum<keepdims = 0>(wide, one)",
        by_rows(lambda x: x.sum(1, np.int32)),
    ),
    "argmax": ("flat = Reshape(x, back)  y = ArgMax(flat)", lambda x, y: (y, np.array([x.size - 2]))),
    "pool": (
        "i = Reshape(x, images)  y = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(i)",
        by_rows(lambda x: images(x).reshape(-1, 16, 16, 4, 16, 4).max((3, 5))),
    ),
    "integer product": ("y = MatMulInteger(x, codes)", by_rows(lambda x: x.astype(np.int32) @ WEIGHTS["codes"])),
}
FLOATS = {
    "convolution": (
        "i = Reshape(x, images)  f = Cast<to = 1>(i)  c = Conv<strides = [8, 8]>(f, filters)  y = Relu(c)",
        by_rows(lambda x: np.einsum("nchw,oc->nohw", images(x)[:, :, ::8, ::8], WEIGHTS["filters"][:, :, 0, 0])),
    ),
    "product": (
        "f = Cast<to = 1>(x)  w = Cast<to = 1>(codes)  y = MatMul(f, w)",
        by_rows(lambda x: (x.astype(np.int32) @ WEIGHTS["codes"]).astype(np.float32)),
    ),
}


def make_input():
    """Small numbers, so that float32 sums are exact, and one larger near the end."""
    random = np.random.default_rng(0)
    x = random.integers(0, 64, (ROWS, 1), np.uint8) ^ random.integers(0, 64, COLUMNS, np.uint8)
    x[-1, -2] = 99
    return x


def check(nodes, parts, x, device):
    text = f'<ir_version: 10, opset_import: ["": 21]> g (uint8[{ROWS}, {COLUMNS}] x) => (y) {{ {nodes} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in WEIGHTS.items())
    try:
        y = braze.load(model.SerializeToString(), device=device).run({"x": x})["y"]
    except braze.Error as error:
        return f"FAILED: {error}"
    return "right" if np.array_equal(*parts(x, y)) else "WRONG"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--floats", action="store_true", help="also cases that widen the tensor to float32")
    parser.add_argument("--cases", nargs="+", choices=BYTES | FLOATS)
    arguments = parser.parse_args()
    x, verdicts = make_input(), []
    for name in arguments.cases or (BYTES | FLOATS if arguments.floats else BYTES):
        verdicts.append(check(*(BYTES | FLOATS)[name], x, arguments.device))
        print(f"{name}: {verdicts[-1]}", flush=True)
    return int(set(verdicts) != {"right"})


if __name__ == "__main__":
    sys.exit(main())
