"""ONNX models that convert to Caffe2. tests/models/check_conversions.py also runs them in Caffe2 itself."""

import re

import graphs
import numpy as np
from graphs import random

IMAGE = "float[N,4,7,8] x"
WEIGHTS = {
    "w": random(6, 4, 3, 3),
    "grouped": random(4, 2, 2, 3),
    "b": random(6),
    "c": random(4),
    "channel": random(4, 1, 1),
    "variance": np.float32([1, 2, 3, 4]),
    "matrix": random(8, 5),
    "row": random(8),
    "five": random(5),
    "token": random(1, 1, 8),
    "low": np.float32(-0.5),
    "high": np.float32(0.7),
    "scales": np.float32([1, 1, 2, 1.5]),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "back": np.int64([-1]),
    "space": np.int64([2, 3]),
    "far": np.int64([6, 8]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 0, 1]),
    "flat": np.int64([0, -1]),
}

# The inputs and the nodes of each. N is the batch, and H and W are free too.
TEXTS = {
    "residual block": (
        "float[N,4,H,W] x",
        "a = Conv<pads = [1, 0, 1, 2], group = 2, dilations = [2, 1]>(x, grouped, c)"
        " n = BatchNormalization(a, c, c, c, variance) s = Add(n, x) r = Relu(s)"
        " p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(r) [lastPool] g = GlobalAveragePool(p)"
        " f = Flatten(g) y = Softmax(f)",
    ),
    "same upper": ("float[N,4,H,W] x", 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w, b)'),
    "same lower": (IMAGE, 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w, b)'),
    "transposed": (
        "float[N,4,H,W] x",
        "y = ConvTranspose<strides = [2, 3], output_padding = [1, 2], pads = [1, 0, 0, 1], group = 2>(x, grouped, c)",
    ),
    "transposed to a shape": (IMAGE, "y = ConvTranspose<strides = [2, 2], output_shape = [13, 16]>(x, grouped)"),
    "pool with pads": (IMAGE, "y = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 2, 1], count_include_pad = 1>(x)"),
    "pool that overhangs": (
        IMAGE,
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,"
        " count_include_pad = 1>(x)",
    ),
    "pool of a line": ("float[N,3,9] x", "p = MaxPool<kernel_shape = [2], strides = [3]>(x) y = GlobalMaxPool(p)"),
    "local response": (IMAGE, "y = LRN<size = 3, alpha = 0.5>(x)"),
    "gemm": ("float[N,8] x", "y = Gemm<alpha = 2.0, beta = 0.5>(x, matrix, five)"),
    "activations": (
        IMAGE,
        "a = Clip(x, low, high) h = HardSwish(a) l = LeakyRelu<alpha = 0.2>(h) p = PRelu(l, channel) e = Elu(p)"
        ' g = Gelu(e) t = Gelu<approximate = "tanh">(g) s = Softplus(t) y = HardSigmoid(s)',
    ),
    "arithmetic": (
        IMAGE,
        "m = Max(x, channel) a = Abs(m) p = Pow(a, channel) q = Pow(p, high) g = Greater(q, x) n = Not(g)"
        " s = Sin(q) f = Floor(x) e = Equal(f, f) k = And(n, e) y = Where(k, s, low)",
    ),
    "reductions": (
        IMAGE,
        "m = ReduceMean(x, space) d = Sub(x, m) s = ReduceMax<keepdims = 0>(d, one) a = ArgMax<axis = 1>(s)"
        " f = Cast<to = 1>(a) y = Add(f, s)",
    ),
    "softmax across": (IMAGE, "s = Softmax<axis = 1>(x) y = LogSoftmax<axis = 2>(s)"),
    "norms": (IMAGE, "i = InstanceNormalization(x, c, c) y = LayerNormalization(i, row, row)"),
    "attention": (
        "float[N,3,8] x",
        "t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, t) p = Softmax(s) a = MatMul(p, x) y = MatMul(a, matrix)",
    ),
    "class token": (
        "float[N,3,8] x",
        "n = Shape<end = 1>(x) s = Concat<axis = 0>(n, one, one) e = Expand(token, s) y = Concat<axis = 1>(e, x)",
    ),
    "moves": (
        IMAGE,
        "s = Slice(x, space, far, space, space) p = Pad(s, pads, high) a, z = Split<axis = 1, num_outputs = 2>(p)"
        " j = Concat<axis = 2>(z, a) n = Shape<end = 1>(j) t = Concat<axis = 0>(n, two, back) r = Reshape(j, t)"
        " y = Reshape(r, flat)",
    ),
    "resizing": (IMAGE, 'n = Resize(x, , scales) y = Resize<mode = "linear">(n, , scales)'),
    "embedding": ("int64[N,3] x", "e = Gather(matrix, x) y = Dropout(e)"),
    "positions": (
        "float[N,8] x",
        "n = Shape<end = 1>(x) s = Squeeze(n) z = Squeeze(zero) o = Squeeze(one) r = Range(z, s, o)"
        " f = Cast<to = 1>(r) u = Unsqueeze(f, one) y = Add(x, u)",
    ),
    "integers": ("int64[N,3] x", "m = Max(x, one) n = Min(m, two) a = Mul(n, x) f = Cast<to = 1>(a) y = Atan(f)"),
    "total": (IMAGE, "y = ReduceSum<keepdims = 0>(x)"),
}


def model(name):
    inputs, nodes = TEXTS[name]
    read = set(re.findall(r"\w+", " ".join(re.findall(r"\(.*?\)", nodes))))
    weights = {key: array for key, array in WEIGHTS.items() if key in read}
    return graphs.model(f"({inputs}) => (y) {{ {nodes} }}", **weights)


def input_of(name, batch):
    declared = TEXTS[name][0]
    sizes = {"N": batch, "H": 9, "W": 4 + batch}
    dims = [sizes.get(dim) or int(dim) for dim in declared[declared.index("[") + 1 : declared.index("]")].split(",")]
    return random(*dims) if declared.startswith("float") else np.random.default_rng(0).integers(-8, 8, dims)
