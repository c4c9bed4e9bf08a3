"""Tensor files in and out of `braze run`, against NumPy, safetensors and onnx."""

import json
import struct
import zipfile

import graphs
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from commands import FLOAT, assert_equal, assert_fails, model, run, save, value
from onnx import helper, numpy_helper

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)
TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


@pytest.fixture
def identity(tmp_path):
    """Saves a model whose input x is its output, for a NumPy type or a TypeProto."""

    def make(kind=np.float32):
        if not isinstance(kind, onnx.TypeProto):
            kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(kind)), None)
        return save(tmp_path / "m.onnx", graphs.identity(kind))

    return make


@pytest.mark.parametrize("layout", ["plain", "fortran", "big-endian"])
@pytest.mark.parametrize("dtype", TYPES)
def test_npy_types_and_layouts(cli, identity, dtype, layout):
    array = X.astype(np.int64).astype(dtype)
    stored = array.astype(
        array.dtype.newbyteorder(">" if layout == "big-endian" else "="), "F" if layout == "fortran" else "C"
    )
    assert_equal(run(cli, identity(dtype), x=stored)["x"], array)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (1,) * 12])
def test_npy_is_written_as_numpy_reads_it(cli, identity, shape):
    assert_equal(run(cli, identity(), x=np.full(shape, 7, np.float32))["x"], np.full(shape, 7, np.float32))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(cli, identity, tmp_path, version):
    with (tmp_path / "данные 1.npy").open("wb") as file:
        np.lib.format.write_array(file, X, version)
    assert_equal(run(cli, identity(), "-i", tmp_path / "данные 1.npy")["x"], X)


@pytest.mark.parametrize(
    "stored",
    [np.array([["", "é"], ["日本😀", "x"]], ">U5", order="F"), np.array([b"\xff\0a", b""])],
    ids=["text", "bytes"],
)
def test_npy_strings(cli, identity, stored):
    assert run(cli, identity(object), x=stored)["x"].tolist() == stored.tolist()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_types_that_numpy_lacks_are_read_raw_and_written_wide(cli, identity, dtype):
    assert_equal(run(cli, identity(dtype), x=X.astype(dtype))["x"], X.astype(dtype).astype(np.float32))


def savez_with_zip64(path, **arrays):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 16)
        np.savez_compressed(path, **arrays)


def save_safetensors(path, **arrays):
    safetensors.numpy.save_file(arrays, path, metadata={"note": 'a "quoted" } brace'})


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed, savez_with_zip64, save_safetensors])
def test_one_file_gives_inputs_by_name(cli, tmp_path, write):
    name = 'b/é "😀"'
    path = save(tmp_path / "m.onnx", model([helper.make_node("Sub", ["a", name], ["y"])], ["a", name], ["y"]))
    file = tmp_path / "inputs.npz"
    write(file, **{name: 3 * X, "labels": np.arange(3), "a": X})
    assert_equal(run(cli, path, "-i", file)["y"], -2 * X)
    assert_equal(run(cli, path, "-i", f"a={file}", "-i", f"{name}={file}")["y"], -2 * X)


def raw_safetensors(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_safetensors_with_escapes_and_bfloat16(cli, tmp_path):
    name = "é😀\n"
    source = model(
        [helper.make_node("Cast", [name], ["y"], to=FLOAT)], [value(name, None, onnx.TensorProto.BFLOAT16)], ["y"]
    )
    entries = {
        key: {"dtype": "BF16", "shape": [1], "data_offsets": [at, at + 2]} for key, at in (("other", 0), (name, 2))
    }
    file = save(tmp_path / "x.safetensors", raw_safetensors(entries, b"\0\0\xc0\x3f"))
    assert run(cli, save(tmp_path / "m.onnx", source), "-i", file)["y"].tolist() == [1.5]


def test_pb_tensor(cli, identity, tmp_path):
    assert_equal(run(cli, identity(), "-i", save(tmp_path / "x.pb", numpy_helper.from_array(X, "other")))["x"], X)


@pytest.mark.parametrize(
    "items", [[], [X, X[0]], [np.array([1, -2, 3], ml_dtypes.int4)]], ids=["empty", "two", "packed"]
)
def test_pb_sequence_round_trip(cli, identity, tmp_path, items):
    dtype = helper.np_dtype_to_tensor_dtype(items[0].dtype) if items else FLOAT
    path = identity(helper.make_sequence_type_proto(helper.make_tensor_type_proto(dtype, None)))
    run(cli, path, "-i", save(tmp_path / "x.pb", numpy_helper.from_list(items, dtype=onnx.SequenceProto.TENSOR)))
    found = numpy_helper.to_list(onnx.SequenceProto.FromString((tmp_path / "out" / "x.pb").read_bytes()))
    for a, b in zip(found, items, strict=True):
        assert_equal(a, b)


@pytest.mark.parametrize("keys", [[7, -1], ["b", "a"]], ids=["integers", "strings"])
def test_pb_map_round_trip(cli, identity, tmp_path, keys):
    stored = numpy_helper.from_dict(dict(zip(keys, [np.array(1.5, "f4"), np.array(2, "f4")], strict=True)), "y")
    path = identity(helper.make_map_type_proto(stored.key_type, helper.make_tensor_type_proto(FLOAT, [])))
    run(cli, path, "-i", save(tmp_path / "x.pb", stored))
    found = onnx.MapProto.FromString((tmp_path / "out" / "x.pb").read_bytes())
    assert numpy_helper.to_dict(found) == numpy_helper.to_dict(stored)


def test_pb_optional(cli, identity, tmp_path):
    path = identity(helper.make_optional_type_proto(helper.make_tensor_type_proto(FLOAT, None)))
    assert_equal(run(cli, path, "-i", save(tmp_path / "x.pb", numpy_helper.from_optional(X)))["x"], X)
    assert run(cli, path, "-i", save(tmp_path / "x.pb", numpy_helper.from_array(X[0, 0, 0])))["x"] == -12
    assert cli("run", path, "-i", save(tmp_path / "x.pb", numpy_helper.from_optional(None))).stdout == "x: none\n"


def write_pb(path, x):
    save(path, numpy_helper.from_array(x))


def write_npy(path, x):
    with path.open("wb") as file:
        np.save(file, x)


@pytest.mark.parametrize("size", [40, -1])
@pytest.mark.parametrize("write", [write_npy, np.savez, np.savez_compressed, save_safetensors, write_pb])
def test_a_truncated_file(cli, identity, tmp_path, write, size):
    file = tmp_path / "x.npz"
    write(file, x=X)
    save(file, file.read_bytes()[:size])
    assert_fails(cli("run", identity(), "-i", file), file, "nor a whole .pb" if write is write_pb else "truncated")


def test_a_damaged_npz(cli, identity, tmp_path):
    file = tmp_path / "x.npz"
    np.savez(file, x=X)
    save(file, file.read_bytes().replace(X.tobytes(), (X + 1).tobytes()))
    assert_fails(cli("run", identity(), "-i", file), file, "checksum")


@pytest.mark.parametrize(
    ("array", "phrase"),
    [
        (np.array([{}]), "pickled Python objects"),
        (np.zeros(2, "c8"), "found NumPy type '<c8'"),
        (np.zeros(2, [("a", "f4")]), "expected that of a plain array"),
        (np.zeros((1,) * 13, "f4"), "the limit is 12"),
    ],
)
def test_arrays_that_no_model_takes(cli, identity, tmp_path, array, phrase):
    np.save(tmp_path / "x.npy", array)
    assert_fails(cli("run", identity(), "-i", tmp_path / "x.npy"), "x.npy", phrase)


@pytest.mark.parametrize(
    ("contents", "kind"),
    [(b"1.0,2.0\n", "a text file"), (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a PNG image"), (b"", "an empty file")],
)
def test_a_wrong_kind_of_file_is_named(cli, identity, tmp_path, contents, kind):
    assert_fails(
        cli("run", identity(), "-i", save(tmp_path / "x.npy", contents)), f"found {kind}, but expected an .npy"
    )
