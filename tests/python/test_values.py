"""What goes into Model.run, and what comes out."""

import gc
import weakref

import graphs
import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import braze

NUMPY_TYPES = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
ML_TYPES = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn"
NARROW_TYPES = "int4 uint4 int2 uint2"
DTYPES = [*map(np.dtype, NUMPY_TYPES.split()), *(getattr(ml_dtypes, n) for n in f"{ML_TYPES} {NARROW_TYPES}".split())]
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
NEGATE = graphs.model("(float[] x) => (float[] y) { y = Neg(x) }")


def through_identity(value_type, x, device="cpu"):
    return braze.load(graphs.identity(value_type), device=device).run({"x": x})["x"]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_element_type(dtype, device):
    x = np.array([[1, 0.5, 1], [0.5, 1, 1]]).astype(dtype)
    y = through_identity(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), None), x, device)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(graphs.random(4, 6).T, id="transposed"),
        pytest.param(graphs.random(4, 6)[::-1, 1::2], id="strided"),
        pytest.param(np.broadcast_to(np.float32(3), (2, 3)), id="broadcast and read-only"),
        pytest.param(graphs.random(5).astype(">f4"), id="big-endian"),
        pytest.param(np.frombuffer(b"?" + graphs.random(5).tobytes(), np.float32, offset=1), id="unaligned"),
        pytest.param(np.zeros((0, 3), np.float32), id="empty"),
        pytest.param(np.array(2, np.float32), id="rank 0"),
        pytest.param(np.float32(2), id="NumPy scalar"),
        pytest.param(2.5, id="Python scalar"),
    ],
)
def test_any_layout(x, device):
    y = braze.load(NEGATE, device=device).run({"x": x})["y"]
    np.testing.assert_array_equal(y, -np.array(x, np.float32), strict=True)


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_strings(dtype):
    words = [["", "naïve"], ["nul\0inside", "日本語"]]
    y = through_identity(helper.make_tensor_type_proto(TensorProto.STRING, None), np.array(words, dtype))
    assert (y.dtype, y.tolist()) == (object, words)


def test_bytes_that_are_not_utf8_survive():
    y = through_identity(helper.make_tensor_type_proto(TensorProto.STRING, None), np.array([b"\xff\xfe"], object))
    assert y[0].encode("utf-8", "surrogateescape") == b"\xff\xfe"


@pytest.mark.parametrize("count", [0, 3])
def test_a_list_is_a_sequence(count, device):
    items = [graphs.random(size + 1) for size in range(count)]
    found = through_identity(helper.make_sequence_type_proto(FLOATS), items, device)
    assert [item.tolist() for item in found] == [item.tolist() for item in items]


@pytest.mark.parametrize(("key_type", "x"), [(TensorProto.INT64, {7: 0.5, -1: 2.0}), (TensorProto.STRING, {"a": 1.5})])
def test_a_dict_is_a_map(key_type, x):
    assert through_identity(helper.make_map_type_proto(key_type, FLOATS), x) == x


def test_none_is_the_empty_optional(device):
    optional = helper.make_optional_type_proto(FLOATS)
    assert through_identity(optional, None, device) is None
    assert through_identity(optional, np.ones(2, np.float32), device).tolist() == [1, 1]


def test_outputs_belong_to_the_caller(device):
    text = "(float[3] x) => (float[3] x, float[3] same, float[3] w, float[3] y) { same = Identity(x) y = Add(x, w) }"
    model = braze.load(graphs.model(text, w=np.ones(3, np.float32)), device=device)
    x = np.full(3, 2, np.float32)
    for array in model.run({"x": x}).values():
        array[:] = -1
    assert x.tolist() == [2, 2, 2]
    kept = model.run({"x": x})
    model.run({"x": x + 1})
    x[:] = 0
    del model
    gc.collect()
    assert {name: array[0] for name, array in kept.items()} == {"x": 2, "same": 2, "w": 1, "y": 3}


def test_inputs_are_not_kept(device):
    model, x = braze.load(NEGATE, device=device), graphs.random(3)
    watched = weakref.ref(x)
    y = model.run({"x": x})["y"]
    del x
    assert watched() is None
    assert y.shape == (3,)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros(2, np.complex64), "complex64"),
        (np.zeros(2, np.float64), "float64.*float32"),
        (np.array([1, "a"], object), "holds int"),
        (object(), "found object"),
        ([np.zeros(2, np.float32)], "sequence"),
    ],
)
def test_a_wrong_value_is_named(x, message):
    with pytest.raises(braze.Error, match=f'"x".*{message}'):
        braze.load(NEGATE, device="cpu").run({"x": x})
