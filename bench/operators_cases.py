"""The cases of operators.py. Each gives its small size, and then its large one, as the two arguments of `s`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto
from operators_graphs import (
    ML,
    Array,
    Case,
    Size,
    below,
    boxes,
    codes,
    distinct,
    forest,
    ints,
    node,
    normal,
    reals,
    stored,
    uniform,
    weights,
    words,
)

Maker = Callable[[Size], Case]
Source = Callable[[Size], Array]
# A name begins with its operator.
CASES: dict[str, Maker] = {}


def add(
    name: str, operands: Callable[[Size], list[Any]], finish: Callable[[Case], Case] = lambda c: c, **rest: Any
) -> None:
    CASES[name] = lambda s: finish(node(name.split()[0], *operands(s), **rest))


def add_each(operators: str, label: str, *sources: Source, **rest: Any) -> None:
    for operator in operators.split():
        add(f"{operator} {label}".strip(), lambda s: [source(s) for source in sources], **rest)


def tokens(s: Size) -> Array:
    return normal(s(16, 2048), 768)


def fractions(s: Size) -> Array:
    return uniform(s(16, 2048), 768) * 0.98 + 0.01


def integers(s: Size) -> Array:
    return below(10**9, s(16, 2048), 768) + 1


def truths(s: Size) -> Array:
    return fractions(s) < 0.5


def features(s: Size) -> Array:
    return normal(1, 64, *s((14, 14), (160, 160)))


def picture(s: Size, channels: int = 3) -> Array:
    return normal(1, channels, *s((96, 96), (720, 1280)))


def frame(s: Size) -> Array:
    return codes(1, *s((96, 96), (1080, 1920)), 3)


def table(s: Size) -> Array:
    return normal(s(1, 10000), 100)


def grid(*shape: int) -> Array:
    return np.asarray(uniform(*shape) * 2 - 1)


def recurrent(gates: int) -> Callable[[Size], list[Any]]:
    return lambda s: [normal(s(20, 200), s(1, 16), 128), weights(1, gates * 128, 128), weights(1, gates * 128, 128)]


def cast(source: Source, dtype: type) -> Source:
    return lambda s: source(s).astype(dtype)


# Elementwise.
add_each("Abs Neg Sign Ceil Floor Round Exp Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh IsNaN IsInf Identity", "", tokens)
add_each("Relu LeakyRelu ThresholdedRelu Elu Celu Selu Gelu Sigmoid HardSigmoid HardSwish", "", tokens)
add_each("Softplus Softsign Mish Shrink Dropout", "", tokens)
add_each("Swish", "", tokens, opset=24)
add_each("Sqrt Log Reciprocal Asin Acos Atanh", "", fractions)
add_each("Acosh", "", lambda s: 1 / fractions(s))
add_each("Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual", "", tokens, tokens)
add_each("Sum Mean", "of three", tokens, tokens, tokens)
add_each("Pow", "", fractions, tokens)
add_each("Mod", "float32", tokens, fractions, fmod=1)
add_each("Not", "", truths)
add_each("And Or Xor", "", truths, truths)
add_each("Where", "", truths, tokens, tokens)
add_each("Exp Tanh Sigmoid Sin Cos Floor", "float64", cast(tokens, np.float64))
add_each("Log Sqrt", "float64", cast(fractions, np.float64))
add_each("Add Pow", "float64", cast(fractions, np.float64), cast(tokens, np.float64))
add_each("Add Mul Div Mod Equal Max BitwiseAnd BitwiseOr BitwiseXor", "int64", integers, integers)
add_each("Add Div", "int32", cast(integers, np.int32), cast(integers, np.int32))
add_each("Abs BitwiseNot", "int64", integers)
add_each("Add BitwiseAnd", "uint8", frame, frame)
add_each("Div Mod", "int64 by a number", integers, lambda s: np.array(1009))
add_each("Div Mod", "int32 by a number", cast(integers, np.int32), lambda s: np.array(1009, np.int32))
add("BitShift", lambda s: [integers(s).astype(np.uint32), stored(3, np.uint32)], direction="RIGHT")
add("Pow 2", lambda s: [tokens(s), reals(2)])
add("Pow 2.2", lambda s: [fractions(s), reals(2.2)])
add("Clip", lambda s: [tokens(s), reals(0), reals(6)])
add("PRelu", lambda s: [features(s), weights(64, 1, 1)])
add("Add a row", lambda s: [tokens(s), weights(768)])
add("Mul by three channels, last", lambda s: [frame(s).astype(np.float32), weights(3)])
add("Sub pairs of points", lambda s: [normal(s(64, 1024), 1, 3), normal(1, s(64, 1024), 3)])
add("Cast to float16", lambda s: [tokens(s)], to=TensorProto.FLOAT16)
add("Cast to int64", lambda s: [tokens(s)], to=TensorProto.INT64)
add("Cast from int64", lambda s: [integers(s)], to=TensorProto.FLOAT)
add("Cast from uint8", lambda s: [frame(s)], to=TensorProto.FLOAT)
add("CastLike", lambda s: [tokens(s), stored(0, np.float64)])
add("QuantizeLinear", lambda s: [tokens(s), reals(0.03), stored(128, np.uint8)], Case.rounded)
add("DequantizeLinear", lambda s: [frame(s), reals(0.03), stored(128, np.uint8)])
add("DynamicQuantizeLinear", lambda s: [tokens(s)], Case.rounded, outputs=3)
add_each("RandomNormalLike RandomUniformLike Bernoulli", "", fractions, finish=Case.drawn)
add("Multinomial", lambda s: [normal(s(1, 64), 1000)], Case.drawn, sample_size=16)
for name in ("RandomNormal", "RandomUniform"):
    CASES[name] = lambda s, name=name: node(name, shape=[s(16, 2048), 768]).drawn()  # type: ignore[misc]

# Along axes.
add_each("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2", "", tokens, lambda s: np.array([1]))
add_each("ReduceSumSquare ReduceLogSum ReduceLogSumExp", "", fractions, lambda s: np.array([1]))
add("ReduceSum of all", lambda s: [fractions(s)])
add("ReduceSum of three", lambda s: [normal(s(1000, 1000000), 3), ints([1])])
add("ReduceSum int64", lambda s: [integers(s) % 1000, ints([1])])
add("ReduceSum float64", lambda s: [tokens(s).astype(np.float64), ints([1])])
add("ReduceMax down columns", lambda s: [tokens(s), ints([0])])
add("ReduceMean of channels", lambda s: [features(s), ints([1])])
add("ReduceMean to three channels", lambda s: [frame(s).astype(np.float32), ints([1, 2])])
add_each("ArgMax ArgMin", "", lambda s: normal(s(1, 64), 50257), axis=1)
add("ArgMax of channels", lambda s: [normal(1, 21, *s((32, 32), (512, 512)))], axis=1)
add("ArgMax of ten", lambda s: [normal(s(64, 200000), 10)], axis=1)
add_each("Softmax LogSoftmax Hardmax LpNormalization", "", tokens)
add("Softmax of channels", lambda s: [normal(1, 21, *s((32, 32), (512, 512)))], axis=1)
add("Softmax of two", lambda s: [normal(s(1000, 1000000), 2)])
add("CumSum", lambda s: [fractions(s), ints(1)])
add("CumSum down columns", lambda s: [fractions(s), ints(0)])
add("CumSum int64", lambda s: [integers(s), ints(1)])
add("CumProd", lambda s: [1 + tokens(s) / 100, ints(1)], opset=26)
add("LayerNormalization", lambda s: [tokens(s), weights(768), weights(768)])
add("RMSNormalization", lambda s: [tokens(s), weights(768)], opset=23)
add("InstanceNormalization", lambda s: [features(s), weights(64), weights(64)])
add("GroupNormalization", lambda s: [features(s), weights(64), weights(64)], num_groups=8)
add("BatchNormalization", lambda s: [features(s), weights(64), weights(64), weights(64), reals(uniform(64) + 1)])
add("MeanVarianceNormalization", lambda s: [features(s)])
add("LRN", lambda s: [normal(1, 96, *s((13, 13), (55, 55)))], size=5)
add_each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "", tokens, lambda s: below(768, s(16, 2048)))
add("TopK 50", lambda s: [normal(1, s(1000, 151936)), ints([50])], outputs=2)
add("TopK 2 of short rows", lambda s: [normal(s(16, 16384), 64), ints([2])], outputs=2)
add("TopK of all", lambda s: [normal(s(1000, 500000)), ints([s(1000, 500000)])], outputs=2)
add("Unique", lambda s: [below(1000, s(1000, 1000000))], outputs=4)
add("NonZero", lambda s: [fractions(s) < 0.05])
add("Compress", lambda s: [tokens(s).ravel(), fractions(s).ravel() < 0.05])

# Movement.
add("Reshape", lambda s: [tokens(s), ints([-1, 12, 64])])
add_each("Flatten Squeeze Shape Size", "", features)
add("Unsqueeze", lambda s: [tokens(s), ints([0])])
add("Transpose", lambda s: [tokens(s)])
add("Transpose heads", lambda s: [normal(1, s(16, 2048), 12, 64)], perm=[0, 2, 1, 3])
add("Transpose uint8 to planes", lambda s: [frame(s)], perm=[0, 3, 1, 2])
add("Transpose three channels last", lambda s: [picture(s)], perm=[0, 2, 3, 1])
add("Transpose float16", lambda s: [tokens(s).astype(np.float16)])
add("Transpose int64", lambda s: [integers(s)])
add("DepthToSpace", lambda s: [normal(1, 48, *s((16, 16), (270, 480)))], blocksize=4, mode="CRD")
add("SpaceToDepth", lambda s: [picture(s)], blocksize=2)
add("Concat", lambda s: [features(s), features(s)], axis=1)
add("Concat 200 parts", lambda s: [normal(s(4, 1024), 16) for _ in range(200)], axis=1)
add("Concat four columns", lambda s: [normal(s(300, 300000), 1) for _ in range(4)], axis=1)
add("Split", lambda s: [tokens(s)], axis=1, num_outputs=3, outputs=3)
add("Split 96 parts", lambda s: [tokens(s)], axis=1, num_outputs=96, outputs=96)
add("Slice", lambda s: [tokens(s), ints([128]), ints([640]), ints([1])])
add("Slice every other", lambda s: [picture(s), ints([0, 1]), ints([9999] * 2), ints([2, 3]), ints([2, 2])])
add("Slice RGB to BGR", lambda s: [frame(s), ints([-1]), ints([-4]), ints([3]), ints([-1])])
for mode in ("constant", "reflect", "edge", "wrap"):
    add(f"Pad {mode}", lambda s: [features(s), ints([0, 0, 3, 3] * 2)], mode=mode)
add("CenterCropPad", lambda s: [picture(s), ints(s([64, 64], [640, 640]))], axes=[2, 3])
add("Tile", lambda s: [normal(64, s(16, 256)), ints(s([2, 4], [16, 16]))])
add("Expand", lambda s: [normal(s(16, 2048), 1), ints([1, 768])])
add("Trilu", lambda s: [normal(*s((64, 64), (2048, 2048)))])
add("EyeLike", lambda s: [tokens(s)])
add("ConstantOfShape", lambda s: [np.array([s(16, 2048), 768])])
add("Range", lambda s: [np.array(0), np.array(s(512, 1000000)), np.array(1)])
add("OneHot", lambda s: [below(1000, s(16, 4096)), ints(1000), reals([0, 1])])
add("ReverseSequence", lambda s: [normal(s(16, 256), 32, s(32, 256)), below(s(16, 256), 32) + 1])
add("Gather rows", lambda s: [weights(10000, 768), below(10000, s(16, 4096))])
add("Gather columns", lambda s: [tokens(s), below(768, 512)], axis=1)
add("GatherElements", lambda s: [tokens(s), below(768, s(16, 2048), 512)], axis=1)
add("GatherND", lambda s: [normal(*s((100, 100), (2000, 2000))), below(s(100, 2000), s(1000, 1000000), 2)])
add(
    "ScatterND rows",
    lambda s: [normal(s(200, 100000), 64), distinct(s(200, 100000), s(20, 1000))[:, None], normal(s(20, 1000), 64)],
)
add(
    "ScatterND points",
    lambda s: [tokens(s), below(s(16, 768), s(1000, 500000), 2), normal(s(1000, 500000))],
    reduction="add",
)
add(
    "ScatterElements",
    lambda s: [
        normal(s(50, 20000), 32),
        below(s(50, 20000), s(300, 100000), 1).repeat(32, 1),
        normal(s(300, 100000), 32),
    ],
    reduction="add",
)
add("TensorScatter", lambda s: [normal(1, 8, s(64, 2048), 64), normal(1, 8, 1, 64), np.array([5])], opset=24)
add("Col2Im", lambda s: [normal(1, 576, s(64, 4096)), ints(s([8, 8], [64, 64])), ints([3, 3])], pads=[1] * 4)
add("SplitToSequence", lambda s: [tokens(s), ints(96)], axis=1)
add(
    "RotaryEmbedding",
    lambda s: [normal(1, 12, s(16, 2048), 64), normal(1, s(16, 2048), 32), normal(1, s(16, 2048), 32)],
    opset=23,
)

# Resampling.
add(
    "Resize nearest",
    lambda s: [features(s), None, reals([1, 1, 2, 2])],
    coordinate_transformation_mode="asymmetric",
    nearest_mode="floor",
)
add("Resize nearest by 1.5", lambda s: [picture(s), None, reals([1, 1, 1.5, 1.5])])
add("Resize linear by 2", lambda s: [features(s), None, reals([1, 1, 2, 2])], mode="linear")
add("Resize linear by 8", lambda s: [normal(1, 21, *s((8, 8), (64, 64))), None, reals([1, 1, 8, 8])], mode="linear")
add("Resize linear down", lambda s: [picture(s), None, None, ints([1, 3, *s((64, 64), (416, 416))])], mode="linear")
add(
    "Resize linear uint8",
    lambda s: [frame(s), None, None, ints([1, *s((64, 64), (640, 640)), 3])],
    Case.rounded,
    mode="linear",
)
add("Resize cubic", lambda s: [picture(s, 1), None, reals([1, 1, 2, 2])], mode="cubic")
add(
    "Resize antialias",
    lambda s: [picture(s), None, None, ints([1, 3, *s((32, 32), (224, 224))])],
    mode="linear",
    antialias=1,
)
add("Resize trilinear", lambda s: [normal(1, 16, *[s(6, 32)] * 3), None, reals([1, 1, 2, 2, 2])], mode="linear")
add("GridSample", lambda s: [features(s), grid(1, *s((14, 14), (160, 160)), 2)])
add("GridSample three channels", lambda s: [picture(s), grid(1, *s((96, 96), (720, 1280)), 2)], padding_mode="border")
add("GridSample few points", lambda s: [normal(8, 32, *s((20, 20), (80, 80))), grid(8, s(30, 300), 4, 2)])
add(
    "GridSample cubic",
    lambda s: [normal(1, 8, *s((32, 32), (256, 256))), grid(1, *s((32, 32), (256, 256)), 2)],
    mode="cubic",
)
add("AffineGrid", lambda s: [normal(1, 2, 3), ints([1, 3, *s((32, 32), (720, 1280))])])
add(
    "RoiAlign",
    lambda s: [normal(1, 256, 100, 136), boxes(s(4, 300), 70, 24), below(1, s(4, 300))],
    output_height=7,
    output_width=7,
)
add(
    "MaxRoiPool",
    lambda s: [normal(1, 256, 38, 50), np.pad(boxes(s(4, 128), 18, 14), [(0, 0), (1, 0)])],
    pooled_shape=[7, 7],
)
add(
    "NonMaxSuppression",
    lambda s: [
        boxes(s(300, 8400), 640, 100)[None],
        uniform(1, s(1, 80), s(300, 8400)) ** 30,
        ints([100]),
        reals([0.5]),
        reals([0.25]),
    ],
)

# Products and windows.
add("MatMul", lambda s: [normal(s(1, 512), 768), weights(768, 768)])
add("MatMul batches", lambda s: [normal(12, s(16, 384), 64), normal(12, 64, s(16, 384))])
add("MatMul 3x3", lambda s: [normal(s(100, 100000), 3, 3), normal(s(100, 100000), 3, 3)])
add("MatMul float64", lambda s: [normal(*[s(32, 512)] * 2).astype(np.float64) for _ in range(2)])
add("MatMul int32", lambda s: [below(9, *[s(32, 256)] * 2, dtype=np.int32) for _ in range(2)])
add("Gemm", lambda s: [normal(s(1, 256), 512), weights(1000, 512), weights(1000)], transB=1)
add("MatMulInteger", lambda s: [codes(s(1, 384), 768), stored(below(64, 768, 768), np.int8)])
SCALE, ZERO = reals(0.02), stored(128, np.uint8)
add(
    "QLinearMatMul",
    lambda s: [
        codes(s(1, 384), 768),
        SCALE,
        ZERO,
        stored(below(64, 768, 768) - 32, np.int8),
        SCALE,
        stored(0, np.int8),
        reals(1),
        ZERO,
    ],
    Case.rounded,
)
add("Einsum attention", lambda s: [normal(1, 8, s(16, 512), 64) for _ in range(2)], equation="bhid,bhjd->bhij")
add("Einsum rows", lambda s: [tokens(s), tokens(s)], equation="bd,bd->b")
add("Det", lambda s: [normal(s(16, 50000), 3, 3)])
add("Attention", lambda s: [normal(1, 12, s(16, 512), 64) for _ in range(3)], opset=23)
add("Conv", lambda s: [features(s), weights(64, 64, 3, 3)], pads=[1] * 4)
add("Conv depthwise", lambda s: [features(s), weights(64, 1, 3, 3)], pads=[1] * 4, group=64)
add("Conv one channel", lambda s: [picture(s, 1), weights(1, 1, 5, 5)], pads=[2] * 4)
add("Conv to three channels", lambda s: [features(s), weights(3, 64, 3, 3)], pads=[1] * 4)
add("Conv of sound", lambda s: [normal(1, 1, s(1600, 160000)), weights(402, 1, 400)], strides=[160])
add(
    "ConvTranspose",
    lambda s: [normal(1, 128, *s((8, 8), (64, 64))), weights(128, 64, 4, 4)],
    strides=[2, 2],
    pads=[1] * 4,
)
add("ConvTranspose to sound", lambda s: [normal(1, 1026, s(8, 400)), weights(1026, 1, 1024)], strides=[256])
add("ConvInteger", lambda s: [codes(1, 64, *s((14, 14), (56, 56))), stored(below(64, 64, 64, 3, 3), np.uint8)])
add(
    "QLinearConv",
    lambda s: [
        codes(1, 64, *s((14, 14), (56, 56))),
        SCALE,
        ZERO,
        stored(below(64, 64, 64, 3, 3) - 32, np.int8),
        SCALE,
        stored(0, np.int8),
        reals(1),
        ZERO,
    ],
    Case.rounded,
)
add(
    "DeformConv",
    lambda s: [normal(1, 64, *s((14, 14), (56, 56))), weights(64, 64, 3, 3), normal(1, 18, *s((14, 14), (56, 56)))],
    pads=[1] * 4,
)
add_each("MaxPool AveragePool LpPool", "", features, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
add_each("MaxPool AveragePool", "one channel", lambda s: picture(s, 1), kernel_shape=[5, 5], pads=[2] * 4)
add("MaxPool with indices", lambda s: [features(s)], kernel_shape=[2, 2], strides=[2, 2], outputs=2)
add(
    "MaxUnpool",
    lambda s: [x := features(s), np.arange(x.size).reshape(x.shape) * 4],
    kernel_shape=[2, 2],
    strides=[2, 2],
)
add_each("GlobalAveragePool GlobalMaxPool GlobalLpPool", "", features)
for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    add(name, recurrent(gates), hidden_size=128)

# Signals and text.
add("DFT", lambda s: [normal(4, s(512, 65536), 2), None, ints(1)])
add("STFT", lambda s: [normal(1, s(1600, 480000), 1), ints(160), reals(np.hanning(400)), ints(400)])
add_each("HannWindow HammingWindow BlackmanWindow", "", lambda s: np.array(s(400, 65536)))
add("MelWeightMatrix", lambda s: [np.array(80), ints(s(400, 4096)), ints(16000), reals(0), reals(8000)])
add("StringConcat", lambda s: [words(1000, s(16, 20000)) for _ in range(2)])
add("StringSplit", lambda s: [words(1000, s(16, 20000))], delimiter="r", outputs=2)
add("StringNormalizer", lambda s: [words(1000, s(16, 20000))], case_change_action="LOWER", locale="C")
add("RegexFullMatch", lambda s: [words(1000, s(16, 20000))], pattern=r"W\w+[05]")
add(
    "TfIdfVectorizer",
    lambda s: [below(5000, s(1, 200), 200)],
    mode="TF",
    min_gram_length=1,
    max_gram_length=1,
    max_skip_count=0,
    ngram_counts=[0],
    ngram_indexes=range(5000),
    pool_int64s=range(5000),
)

# Classical models.
CASES["TreeEnsembleRegressor"] = lambda s: forest("TreeEnsembleRegressor", 200, 7, s(1, 10000))
CASES["TreeEnsembleClassifier"] = lambda s: forest("TreeEnsembleClassifier", 201, 7, s(1, 10000))
add_each("Binarizer Normalizer", "", table, domain=ML)
add_each("Scaler", "", table, domain=ML, offset=normal(100).tolist(), scale=normal(100).tolist())
add_each("Imputer", "", table, domain=ML, imputed_value_floats=normal(100).tolist(), replaced_value_float=np.nan)
add_each("FeatureVectorizer", "", table, table, domain=ML, inputdimensions=[100, 100])
add_each("ZipMap", "", lambda s: uniform(s(1, 10000), 10), domain=ML, classlabels_int64s=range(10))
add("ArrayFeatureExtractor", lambda s: [table(s), ints(distinct(100, 20))], domain=ML)
add_each("LinearRegressor", "", table, domain=ML, coefficients=normal(100).tolist(), intercepts=[0.5])
add(
    "LinearClassifier",
    lambda s: [table(s)],
    domain=ML,
    outputs=2,
    coefficients=normal(2000).tolist(),
    intercepts=normal(20).tolist(),
    classlabels_ints=range(20),
)
SUPPORT: dict[str, Any] = {
    "kernel_type": "RBF",
    "kernel_params": [0.01, 0.0, 3.0],
    "support_vectors": normal(50000).tolist(),
    "coefficients": normal(500).tolist(),
    "rho": [0.1],
}
add("SVMRegressor", lambda s: [normal(s(1, 1000), 100)], domain=ML, n_supports=500, **SUPPORT)
add(
    "SVMClassifier",
    lambda s: [normal(s(1, 1000), 100)],
    domain=ML,
    outputs=2,
    vectors_per_class=[250, 250],
    classlabels_ints=[0, 1],
    **SUPPORT,
)
add(
    "LabelEncoder",
    lambda s: [below(10000, s(10, 100000))],
    domain=ML,
    keys_int64s=range(10000),
    values_int64s=range(10000),
)
add("OneHotEncoder", lambda s: [below(1000, s(1, 2000))], domain=ML, cats_int64s=range(1000))
add(
    "CategoryMapper",
    lambda s: [words(1000, s(10, 20000))],
    domain=ML,
    cats_strings=[f"Word{i}" for i in range(1000)],
    cats_int64s=range(1000),
)
