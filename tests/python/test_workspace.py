"""Caffe2's workspace: blobs that last, nets that are kept, checkpoints, and counters."""

import numpy as np
import pytest
from nets import arrays, op

import braze


@pytest.fixture
def ws(device):
    return braze.Workspace(device)


def run(workspace, *operators):
    workspace.run("".join(operators).encode())


def test_blobs_last_from_net_to_net(ws):
    ws.feed("x", np.float32([1, 2]))
    for _ in range(3):
        run(ws, op("Scale", "x", "x", scale=2.0))
    run(ws, op("Add", "x x", "y"))
    assert ws.fetch("x").tolist() == [8, 16]
    assert ws.fetch("y").tolist() == [16, 32]
    assert ws.blobs() == ["x", "y"]


def test_feeding_and_fetching_copy(ws):
    x = np.float32([1, 2])
    ws.feed("x", x)
    x[0] = ws.fetch("x")[1] = 7
    assert ws.fetch("x").tolist() == [1, 2]


@pytest.mark.parametrize("array", [np.array(["a", "bé"], object), np.zeros((0, 3), np.int16), np.array(True)])
def test_any_tensor_is_a_blob(ws, array):
    ws.feed("x", array)
    np.testing.assert_array_equal(ws.fetch("x"), array, strict=True)


def test_a_missing_blob_is_named(ws):
    with pytest.raises(braze.Error, match='no blob "x"'):
        run(ws, op("Relu", "x", "y"))
    with pytest.raises(braze.Error, match='no blob "y"'):
        ws.fetch("y")
    assert ws.blobs() == []


def test_a_failure_changes_no_blob(ws):
    net = op("Scale", "x", "x", scale=2.0) + op("Negative", "x", "inner") + op("Gather", "inner i", "y")
    ws.feed("x", np.float32([1, 2]))
    ws.feed("i", np.int32([1]))
    run(ws, net)
    ws.feed("i", np.int32([5]))
    with pytest.raises(braze.Error, match="out of range"):
        run(ws, net)
    assert [ws.fetch(name).tolist() for name in ("x", "inner", "y")] == [[2, 4], [-2, -4], [-4]]


def test_an_inner_blob_is_what_its_run_made(ws):
    net = op("Dropout", "x", "kept mask", is_test=0) + op("Negative", "kept", "y")
    masks = set()
    for scale in (1, 2, 3):
        ws.feed("x", np.full(64, scale, np.float32))
        run(ws, net)
        ws.feed("x", np.zeros(3, np.float32))
        np.testing.assert_array_equal(ws.fetch("kept"), 2 * scale * ws.fetch("mask"))
        np.testing.assert_array_equal(ws.fetch("kept"), -ws.fetch("y"))
        masks.add(ws.fetch("mask").tobytes())
    assert len(masks) == 3


def test_an_inner_blob_outlives_its_net():
    ws = braze.Workspace("cpu")
    ws.feed("x", np.float32([1]))
    for number in range(70):
        run(ws, op("Scale", "x", f"inner{number}", scale=float(number)), op("Relu", f"inner{number}", "y"))
    assert [ws.fetch(f"inner{number}").item() for number in range(70)] == list(range(70))


def test_a_weight_that_changes_is_followed(ws):
    ws.feed("x", np.ones((2, 600), np.float32))
    ws.feed("b", np.zeros(1, np.float32))
    for weight in (1, 2, 3):
        ws.feed("w", np.full((1, 600), weight, np.float32))
        run(ws, op("FC", "x w b", "y"))
        assert ws.fetch("y").tolist() == [[600 * weight]] * 2


def test_a_file_that_changes_is_read_again(ws, tmp_path):
    ws.feed("x", np.float32([1]))
    for scale in (2.0, 3.0):
        (tmp_path / "net").write_text(op("Scale", "x", "y", scale=scale))
        ws.run(tmp_path / "net")
        assert ws.fetch("y") == scale


def draws(fields="", **options):
    ws = braze.Workspace("cpu", **options)
    for name in "aab":
        run(ws, op("GaussianFill", "", name, fields, shape=[4]))
        yield ws.fetch(name).tobytes()


def test_random_fills_advance():
    assert len({*draws(), *draws()}) == 6
    assert len({*draws(deterministic=True), *draws(deterministic=True)}) == 3


def test_a_seed_repeats_its_series():
    first, again, other = (list(draws(f"device_option {{ random_seed: {seed} }}")) for seed in (1, 1, 2))
    assert first == again
    assert len({*first[:2], *other[:2]}) == 4


@pytest.mark.parametrize("name", ["model_lenet_train_sgd", "rnn_dot_attention_different_dim"])
def test_a_case_gives_its_blobs(ws, name, caffe2_cases):
    case = caffe2_cases / name
    ws.run(case / "init_net.pb")
    for blob, array in arrays(case / "inputs").items():
        ws.feed(blob, array)
    facts = dict(line.split(" ", 1) for line in (case / "case.txt").read_text().splitlines())
    for _ in range(int(facts.get("runs", 1))):
        ws.run(case / "net.pb")
    if (case / "grad_net.pb").exists():
        ws.run(case / "grad_net.pb")
    for blob, expected in arrays(case / "expected").items():
        np.testing.assert_allclose(ws.fetch(blob), expected, rtol=1e-3, atol=1e-4, err_msg=blob)


def test_a_branch_writes_blobs_of_the_workspace(ws):
    net = op("If", "c", "", then_net=op("Negative", "x", "y") + op("Relu", "y", "z"))
    ws.feed("x", np.float32([1]))
    ws.feed("y", np.float32([5]))
    for condition, y, z in ((False, [5], []), (True, [-1], [0])):
        ws.feed("c", np.array(condition))
        run(ws, net)
        assert (ws.fetch("y").tolist(), ws.fetch("z").tolist()) == (y, z)


def test_a_quantised_blob_gives_codes_or_numbers(ws):
    ws.feed("x", np.float32([-1, 0.5]))
    run(ws, op("Int8Quantize", "x", "q", Y_scale=0.25, Y_zero_point=10), op("Int8Dequantize", "q", "y"))
    np.testing.assert_array_equal(ws.fetch("q"), np.uint8([6, 12]), strict=True)
    np.testing.assert_array_equal(ws.fetch("q", real=True), np.float32([-1, 0.5]), strict=True)
    assert sorted(ws.blobs()) == ["q", "x", "y"]
    ws.feed("q", np.uint8([1]))
    np.testing.assert_array_equal(ws.fetch("q", real=True), np.uint8([1]), strict=True)


def test_counters_add_up_over_nets_and_runs(ws):
    for value in (4, 7, 9):
        ws.feed("x", np.float32([value]))
        run(ws, op("StdDevPut", "x", ""))
        run(ws, op("IncrementPut", "x", "", stat_name="total", magnitude_expand=10))
    keys = {"sum": 20, "count": 3, "sumoffset": 8, "sumsqoffset": 34}
    assert ws.counters() == {"total/stat_value": 200} | {f"x/stat_value/{key}": count for key, count in keys.items()}
    assert ws.blobs() == ["x"]


def run_file(workspace, path, *operators):
    path.write_text("".join(operators))
    workspace.run(path)


def test_saved_blobs_load_again(ws, tmp_path):
    types = (np.float16, np.float64, np.int8, np.uint16, np.int64, np.bool_)
    blobs = {np.dtype(kind).name: np.arange(-3, 3).reshape(2, 3).astype(kind) for kind in types}
    blobs |= {"text": np.array(["a", ""], object), "none": np.zeros((0, 2), np.int32), "x": np.array(1.5, np.float32)}
    blobs["chunked"] = np.arange(1_000_003, dtype=np.float32)
    for name, array in blobs.items():
        ws.feed(name, array)
    quantise = op("Int8Quantize", "x", "q", Y_scale=0.5, Y_zero_point=1)
    run_file(ws, tmp_path / "net", quantise, op("Save", " ".join([*blobs, "q"]), "", db="state", db_type="minidb"))
    other = braze.Workspace("cpu", init=tmp_path / "state")
    for name, array in blobs.items():
        np.testing.assert_array_equal(other.fetch(name), array, strict=True)
    assert (other.fetch("q"), other.fetch("q", real=True)) == (4, 1.5)


def test_save_and_load_rename_blobs(ws, tmp_path):
    for number, names in enumerate(({"strip_prefix": "gpu_0/"}, {"blob_name_overrides": ["b"]})):
        ws.feed("gpu_0/a", np.int32([number]))
        run_file(ws, tmp_path / "save", op("Save", "gpu_0/a", "", db=f"{number}.db", db_type="minidb", **names))
    both = {"dbs": ["0.db", "1.db"], "db_type": "minidb"}
    run_file(ws, tmp_path / "load", op("Load", "", "", load_all=1, add_prefix="old/", **both))
    run_file(ws, tmp_path / "load", op("Load", "", "c d", source_blob_names=["b", "z"], allow_incomplete=1, **both))
    assert {name: ws.fetch(name).item() for name in ws.blobs()[1:]} == {"old/a": 0, "old/b": 1, "c": 1}


@pytest.mark.parametrize(
    ("db", "reason"),
    [
        ("../out", '".."'),
        ("{}/out", "absolute"),
        ("link/out", "outside"),
        ("notes", "not a checkpoint"),
        (".", "regular"),
    ],
)
def test_save_keeps_to_checkpoints_in_its_folder(db, reason, tmp_path):
    folder = tmp_path / "nets"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    (folder / "notes").write_text("mine")
    ws = braze.Workspace("cpu")
    ws.feed("x", np.int32([1]))
    with pytest.raises(braze.Error, match=reason):
        run_file(ws, folder / "net", op("Save", "x", "", db=db.format(tmp_path), db_type="minidb"))
    assert sorted(path.name for path in [*tmp_path.iterdir(), *folder.iterdir()]) == ["link", "net", "nets", "notes"]
    assert (folder / "notes").read_text() == "mine"


def test_a_net_from_bytes_cannot_save():
    with pytest.raises(braze.Error, match="by its path"):
        run(braze.Workspace("cpu"), op("Save", "x", "", db="state", db_type="minidb"))
