"""Writes the binary files in seeds/. Each is valid, and small enough for a test to change every one of its bytes.

Those in run/ are findings, and cache_file/ has the stored cache of each format.
"""

import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
from onnx import helper, numpy_helper
from wire import field, minidb_record, operator, varint

SEEDS = Path(__file__).parent / "seeds"
X = np.arange(6, dtype=np.float32).reshape(2, 3)

MODELS = {
    "convolution": """(float[n, 2, 4, 4] x) => (float[n, 2] y)
        <float[2, 1, 1, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
        c = Conv<group = 2, pads = [0, 1, 0, 0], strides = [1, 1]>(x, w, b)
        n = BatchNormalization(c, b, b, b, b)
        p = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER">(n)
        g = GlobalAveragePool(p)
        y = Flatten(g) }""",
    "attention": """(int64[n] ids) => (float[n, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[2] b = {1, 2}> {
        e = Gather(w, ids)
        t = Transpose<perm = [1, 0]>(e)
        s = MatMul(e, t)
        p = Softmax<axis = -1>(s)
        a = Gemm<alpha = 0.5>(p, e, b)
        y = LayerNormalization(a, b) }""",
    "shapes": """(float[2, 3] x) => (int64[?, ?] y) <int64[1] one = {1}, int64[1] last = {-1}> {
        s = Shape(x)
        r = Reshape(x, last)
        c = Slice(r, one, last)
        j = Concat<axis = 0>(c, c)
        e = Expand(x, s)
        m = ReduceSum<keepdims = 0>(e)
        v, i = TopK(j, one)
        d = Div(v, m)
        y = NonZero(d) }""",
    "control": """(float[2] x, bool c) => (float[2] y, float[?, 2] all) <int64 n = {3}> {
        y, all = Loop<body = b (int64 i, bool go, float[2] v) => (bool go, float[2] next, float[2] v) {
            next = If<then_branch = t () => (float[2] r) { r = Add(v, late) },
                      else_branch = e () => (float[2] r) { r = Neg(v) }>(go) }>(n, "", x)
        late = Abs(x) }""",
    "segments": """(float[n, 2] x) => (float[?, ?, 2] y) <float[2, 2] w = {0, 1, 1, 0}, float zero = {0}> {
        swapped = MatMul(x, w)
        sums = ReduceSum<keepdims = 0>(swapped, one)
        kept = Greater(sums, zero)
        rows = Compress<axis = 0>(swapped, kept)
        one = Constant<value_ints = [1]>()
        turns = Constant<value_int = 3>()
        last, y = Loop<body = b (int64 i, bool go, float[?, 2] v) => (bool go, float[?, 2] next, float[?, 2] next) {
            next = Add(v, rows) }>(turns, "", rows) }""",
    "cache": """(float[1, 2, fresh, 8] x, float[1, 2, before, 8] past)
        => (float[1, 2, fresh, 8] y, float[1, 2, after, 8] present) {
        key = Tanh(x)  present = Concat<axis = 2>(past, key)  keys = Transpose<perm = [0, 1, 3, 2]>(present)
        scores = MatMul(x, keys)  weights = Softmax(scores)  y = MatMul(weights, present) }""",
    "functions": """(float[2] x) => (float[2] y) { y, same = f.Outer<a = 2.0>(x) }
        <domain: "f", opset_import: ["f": 1]> Outer <a> (p) => (q, p) { q = f.Inner<b: float = @a>(p) }
        <domain: "f", opset_import: ["": 16]> Inner <b: float = 0.5> (p) => (q) { q = Elu<alpha: float = @b>(p) }""",
    "weights": """() => (int4[3] packed, string[1] words, float[2, 3] sparse, seq(float16[1]) list)
        <float16[1] h = {15360}> { list = SequenceConstruct(h, h) }""",
}


def write_models():
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "f": 1]> g {text}')
        if name == "weights":
            model.graph.initializer.append(numpy_helper.from_array(np.array([1, -2, 3], ml_dtypes.int4), "packed"))
            model.graph.initializer.append(numpy_helper.from_array(np.array(["é"], object), "words"))
            parts = numpy_helper.from_array(X[0, :1], "sparse"), numpy_helper.from_array(np.array([[1, 2]]))
            model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
        onnx.save(model, SEEDS / "model" / f"{name}.onnx")


def write_ort_models():
    branches = """(float[n, 2] x, bool c) => (float[n, 2] y, seq(string[1]) list) <string[1] words = {"é"}> {
        y = If<then_branch = t () => (float[n, 2] r) { r = Elu<alpha = 0.5>(x) },
               else_branch = e () => (float[n, 2] r) { r = ReduceSum<noop_with_empty_axes = 1>(x) }>(c)
        list = SequenceConstruct(words) }"""
    labels = """(float[1, 2] x) => (seq(map(string, float)) y) <float[2] b = {1, 2}> { a = Add(x, b)
        s = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(a)  t = Transpose<perm = [0, 1]>(s)
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(t) }"""
    (SEEDS / "ort").mkdir(exist_ok=True)
    for name, text in {"branches": branches, "labels": labels}.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]> g {text}')
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = str(SEEDS / "ort" / f"{name}.ort")
        onnxruntime.InferenceSession(model.SerializeToString(), options)


def write_tensors():
    np.save(SEEDS / "npy" / "plain.npy", X)
    np.save(SEEDS / "npy" / "fortran.npy", X.astype(">i2", order="F"))
    np.save(SEEDS / "npy" / "strings.npy", np.array(["é", "ab"]))
    np.savez(SEEDS / "npz" / "stored.npz", x=X)
    np.savez_compressed(SEEDS / "npz" / "deflated.npz", x=X, y=X > 1)
    safetensors.numpy.save_file({"x": X, "é\1": X > 1}, SEEDS / "safetensors" / "two.safetensors", {"k": "v"})
    messages = {
        "tensor": helper.make_tensor("x", onnx.TensorProto.INT64, [2], [-1, 300]),
        "sequence": numpy_helper.from_list([X, X[0]]),
        "map": numpy_helper.from_dict({"a": np.array(1, np.float32)}),
    }
    for name, message in messages.items():
        (SEEDS / "pb" / f"{name}.pb").write_bytes(message.SerializeToString())


def recurrent_net():
    """y is the running product of the rows of x, from the state h on."""
    step = operator("Mul", ["r", "p"], ["m"]) + operator("Mul", ["m", "h"], ["n"])
    back = operator("MulGradient", ["dn", "m", "h"], ["dm", "dw"]) + operator("Mul", ["dm", "r"], ["dp"])
    loop = {"step_net": step, "backward_step_net": back, "recurrent_states": ["s"], "initial_recurrent_state_ids": [1]}
    loop |= {"link_internal": ["r", "p", "n"], "link_external": ["x", "s", "s"], "link_offset": [0, 0, 1]}
    loop |= {"alias_src": ["s"], "alias_dst": ["y"], "alias_offset": [1]}
    links = {"backward_link_internal": ["dn", "dp"], "backward_link_external": ["s_grad"] * 2}
    links |= {"backward_link_offset": [1, 0], "outputs_with_grads": [0], "param": [1]}
    return (
        operator("ConstantFill", [], ["x"], shape=[2, 1, 2], value=2.0)
        + operator("ConstantFill", [], ["h"], shape=[2], value=1.0)
        + operator("RecurrentNetwork", ["x", "h"], ["y", "t"], **loop)
        + operator("RecurrentNetworkGradient", ["y", "x", "h", "y", "t"], ["dx", "dw", "dh"], **loop, **links)
    )


def detection_net():
    shapes = {"s": [1, 1, 2, 2], "d": [1, 4, 2, 2], "a": [1, 4], "e": [1, 8], "p": [1, 2]}
    return (
        b"".join(operator("ConstantFill", [], [name], shape=shape, value=0.5) for name, shape in shapes.items())
        + operator("GivenTensorFill", [], ["i"], shape=[1, 3], values=[40.0, 40.0, 1.0])
        + operator("GenerateProposals", ["s", "d", "i", "a"], ["r", "q"], min_size=0.0, post_nms_topN=1)
        + operator("BBoxTransform", ["r", "e", "i"], ["b", "n"])
        + operator("BoxWithNMSLimit", ["p", "b", "n"], ["y", "k", "c"], soft_nms_enabled=1)
        + operator("RoIAlign", ["d", "k"], ["z"])
    )


def write_nets():
    ones = operator("ConstantFill", [], ["x"], shape=[1, 1, 2, 2], value=1.0)
    nets = {
        "convolution": ones
        + operator("GivenTensorFill", [], ["w"], shape=[1, 1, 1, 2], values=[1.0, 2.0])
        + operator("Conv", ["x", "w"], ["y"], kernels=[1, 2], order="NCHW")
        + operator("Relu", ["y"], ["y"])
        + field(8, "y"),
        "branch": ones
        + operator("GivenTensorBoolFill", [], ["c"], values=[1])
        + operator("If", ["c"], ["x"], then_net=operator("Scale", ["x"], ["x"], scale=2.0)),
        "quantised": operator("Int8GivenTensorFill", [], ["q"], shape=[2], values="ab", Y_scale=0.5)
        + operator("Int8Dequantize", ["q"], ["y"]),
        "recurrent": recurrent_net(),
        "detection": detection_net(),
    }
    inner = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g (x) => (y) { y = Neg(x) }')
    nets["embedded"] = ones + operator("Onnxifi", ["x"], ["y"], onnx_model=inner.SerializeToString().decode())
    for name, net in nets.items():
        (SEEDS / "net" / f"{name}.pb").write_bytes(net)
    halves = [field(1, [2, 1]) + field(3, [i + 0.5]) + field(11, field(1, i) + field(2, i + 1)) for i in range(2)]
    records = [minidb_record(f"w#%{i}", half) for i, half in enumerate(halves)]
    records.append(minidb_record("s", field(1, 1) + field(2, 4) + field(6, "é")))
    (SEEDS / "minidb" / "chunks.minidb").write_bytes(b"".join(records))


def write_conversions():
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[N,1,3,3] x) => (y)
        <float[2,1,2,2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[2,2] m = {1, 2, 3, 4}> {
        c = Conv<pads = [1, 0, 0, 0]>(x, w)
        p = MaxPool<kernel_shape = [2, 2]>(c)
        h = HardSwish(p)
        g = GlobalAveragePool(h)
        f = Flatten(g)
        y = Gemm(f, m)
    }"""
    (SEEDS / "convert" / "classifier.onnx").write_bytes(onnx.parser.parse_model(text).SerializeToString())


def write_others():
    numbers = field(1, [-1, varint(300) + varint(1)]) + field(2, [0.5, X[0].tobytes()]) + field(3, bytes(8))
    (SEEDS / "protobuf" / "fields.pb").write_bytes(field(4, "text") + field(5, field(5, numbers) + field(30, 1)))
    (SEEDS / "cache_entry" / "choice").write_bytes(struct.pack("<24sq80s176s", b"simd", 1, b"label", b""))


if __name__ == "__main__":
    write_models()
    write_ort_models()
    write_tensors()
    write_nets()
    write_conversions()
    write_others()
