"""`braze test`, and the corner cases of tests/data run through it."""

import tarfile

import graphs
import numpy as np
import pytest
from commands import assert_fails, model, save
from onnx import helper, numpy_helper


def test_the_onnx_corner_cases(cli, root, tmp_path, device):
    with tarfile.open(root / "tests" / "data" / "onnx-cases.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = cli("test", tmp_path, "--device", device)
    assert [line for line in result.stdout.splitlines() if not line.startswith("ok")] == ["36 passed, 0 failed"]
    assert result.returncode == 0


def save_data_set(folder, index=0, **files):
    for name, array in files.items():
        save(folder / f"test_data_set_{index}" / f"{name}.pb", numpy_helper.from_array(array))


def identity_case(folder, found, expected):
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(found.dtype), None)
    save(folder / "model.onnx", graphs.identity(kind))
    save_data_set(folder, input_0=found, output_0=expected)
    return folder


def f4(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("found", "expected", "complaint"),
    [
        (f4(1000.9, 9e-6, np.nan, -np.inf), f4(1000, 0, np.nan, -np.inf), None),
        (f4(0, 1001.1), f4(0, 1000), "1 of 2 elements differ; at 1 found 1001.1, but expected 1000"),
        (f4(2e-5), f4(0), "differ"),
        (f4(np.nan), f4(1), "differ"),
        (f4(1), f4(np.nan), "differ"),
        (f4(1), f4(np.inf), "differ"),
        (f4(-np.inf), f4(np.inf), "differ"),
        (np.float16([100.9]), np.float16([100]), None),
        (np.float16([101.2]), np.float16([100]), "differ"),
        (np.int64([2**60 + 1]), np.int64([2**60]), f"found {2**60 + 1}, but expected {2**60}"),
        (np.array(["a"], object), np.array(["ab"], object), 'found "a", but expected "ab"'),
        (f4(1), f4([1]), "found float32 1, but expected float32 1x1"),
        (f4(1), np.float64([1]), "found float32 1, but expected float64 1"),
    ],
)
def test_comparison(cli, tmp_path, found, expected, complaint):
    result = cli("test", identity_case(tmp_path, found, expected))
    assert result.stdout.splitlines()[-1] == ("0 passed, 1 failed" if complaint else "1 passed, 0 failed")
    assert result.returncode == bool(complaint)
    assert (complaint or "ok") in result.stdout


def test_it_goes_on_after_each_kind_of_failure(cli, tmp_path):
    names = ["bad_model", "no_data", "no_output", "second_set", "surplus_output", "works"]
    bad_model, no_data, no_output, second_set, surplus, _ = (
        identity_case(tmp_path / "cases" / n, f4(1), f4(1)) for n in names
    )
    save(bad_model / "model.onnx", b"text")
    (no_data / "test_data_set_0").rename(no_data / "other")
    (no_output / "test_data_set_0" / "output_0.pb").unlink()
    save_data_set(second_set, 1, input_0=f4(1), output_0=f4(2))
    save_data_set(surplus, output_1=f4(1))
    (tmp_path / "empty").mkdir()
    lines = cli("test", "absent", "empty", "cases/", cwd=tmp_path).stdout.splitlines()
    expected = [
        "FAIL absent",
        "FAIL empty",
        *(f"FAIL cases/{name}" for name in names[:-1]),
        "ok   cases/works",
        "1 passed, 7 failed",
    ]
    assert [line.split(":")[0] for line in lines] == expected


def test_unnamed_files_skip_inputs_with_defaults(cli, tmp_path):
    weights = [numpy_helper.from_array(f4(10), "w")]
    save(tmp_path / "model.onnx", model([helper.make_node("Sub", ["w", "x"], ["y"])], ["w", "x"], ["y"], weights))
    save_data_set(tmp_path, 0, input_0=f4(5), input_1=f4(1), output_0=f4(4))
    save_data_set(tmp_path, 1, input_0=f4(1), output_0=f4(9))
    save_data_set(tmp_path, 2, input_1=f4(2), output_0=f4(8))
    assert cli("test", tmp_path).stdout.endswith("1 passed, 0 failed\n")


def test_a_missing_device_is_said_once(cli, tmp_path):
    case = identity_case(tmp_path, f4(1), f4(1))
    assert_fails(cli("test", case, case, "--device", "cuda:99"), "cuda")
