"""Each write of each command fails in turn, or the process dies in it. A file is then as it was, or whole and new."""

import fcntl
import itertools
import json
import os
import sqlite3
import stat
from contextlib import closing

import graphs
import nets
import numpy as np
import pytest
from learning import MODEL

LISTING = graphs.model("(float[n, 4] x) => (y, list) { y = Neg(x)  list = SequenceConstruct(x, y) }")
SAVING = nets.op("ConstantFill", "", "w", shape=[3]) + nets.op("Save", "w", "", db="out/blobs", db_type="minidb")
OLD = b"\1\0\0\0\2\0\0\0k\n\0"  # to Save, which replaces nothing else, a checkpoint
COMMANDS = {
    "run": ("run listing.onnx -i x.npy -o out --device cpu", ["y.npy", "list.pb"]),
    "train": (
        "train model.onnx --data data.npz --batch 2 -o out/m.onnx --device cpu --overwrite",
        ["m.onnx", "m.onnx.checkpoint"],
    ),
    "bench": ("bench model.onnx --runs 1 --trace out/trace.json --device cpu", ["trace.json"]),
    "to Caffe2": ("convert model.onnx out/", ["init_net.pb", "predict_net.pb"]),
    "to ONNX": ("convert model.onnx out/m.onnx", ["m.onnx"]),
    "Save": ("run saving.pbtxt --device cpu --overwrite", ["blobs"]),
}
FAULTS = ["FAILING_WRITE", "FATAL_WRITE"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "model.onnx").write_bytes(MODEL)
    (tmp_path / "listing.onnx").write_bytes(LISTING)
    (tmp_path / "saving.pbtxt").write_text(SAVING)
    np.save("x.npy", graphs.random(2, 4))
    np.savez("data.npz", x=graphs.random(2, 4), labels=[0, 1])
    return tmp_path / "out"


@pytest.fixture
def preloaded(build):
    return os.environ | {"LD_PRELOAD": str(build / "tests/fuzz/libfailing_writes.so")}


@pytest.fixture
def each_fault(cli, preloaded):
    """Yields the result of the command for each write that was hit, after calling `reset`."""

    def results(command, fault, reset, **settings):
        for n in itertools.count(1):
            reset()
            result = cli(*command.split(), env=preloaded | settings | {fault: str(n)})
            if result.returncode >= 0 and "[a write fails]" not in result.stdout:
                assert (result.returncode, n > 3) == (0, True), result.stderr
                return
            yield result

    return results


def is_whole(path, good):
    if path.suffix == ".json":  # its times differ
        return len(json.loads(path.read_bytes())) > 0
    return path.read_bytes() == good


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("command", "names"), COMMANDS.values(), ids=COMMANDS)
def test_files(cli, each_fault, folder, command, names, fault):
    assert cli(*command.split()).returncode == 0
    good = {folder / name: (folder / name).read_bytes() for name in names}
    for result in each_fault(command, fault, lambda: [path.write_bytes(OLD) for path in good]):
        left = set(folder.iterdir())
        assert all(path.read_bytes() == OLD or is_whole(path, good[path]) for path in left)
        if fault == "FAILING_WRITE":
            assert result.returncode == 1
            assert "No space left on device" in result.stderr
        if "init_net.pb" in names:
            assert len({path.read_bytes() == OLD for path in left}) == 1
        # If the very last rename of a pair is refused, the predict net is missing rather than old.
        assert left == set(good) or (fault, left) == ("FAILING_WRITE", {folder / "init_net.pb"})


@pytest.mark.parametrize("name", ["to ONNX", "to Caffe2"])
def test_without_unnamed_files_the_next_write_removes_what_a_killed_one_left(cli, each_fault, preloaded, folder, name):
    command, names = COMMANDS[name]
    paths, extra = {folder / name for name in names}, []
    for _ in each_fault(command, "FATAL_WRITE", lambda: [path.write_bytes(OLD) for path in paths], LIKE_NFS="1"):
        extra += set(folder.iterdir()) - paths
        assert len({path.read_bytes() == OLD for path in paths}) == 1
        assert cli(*command.split(), env=preloaded | {"LIKE_NFS": "1"}).returncode == 0
        assert set(folder.iterdir()) == paths
    assert extra


def test_the_temporary_file_of_a_live_writer_stays(cli, preloaded, folder):
    words, env = COMMANDS["to ONNX"][0].split(), preloaded | {"LIKE_NFS": "1"}
    cli(*words, env=env | {"FATAL_WRITE": "1"})
    (temporary,) = folder.iterdir()
    with temporary.open("r+b") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert cli(*words, env=env).returncode == 0
    assert set(folder.iterdir()) == {temporary, folder / "m.onnx"}


@pytest.mark.parametrize("setting", ["LIKE_NFS", "NO_LOCKS"])
def test_tuning_takes_its_lock_on_nfs_and_tells_if_there_is_none(cli, preloaded, setting):
    words = ["tune", "model.onnx", "--shape", "x=9x4", "--device", "cpu", "--cache", "cache"]
    result = cli(*words, env=preloaded | {setting: "1"})
    assert ("cannot take turns" in result.stderr) == (setting == "NO_LOCKS")


def entries(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return set(db.execute("SELECT key, value FROM entries"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("verb", ["import", "export"])
def test_the_cache(cli, each_fault, folder, verb, fault):
    own, other = folder / "own", folder / "other"
    for path, rows in (own, 1), (other, 9):
        assert cli("tune", "model.onnx", "--shape", f"x={rows}x4", "--device", "cpu", "--cache", path).returncode == 0
    target = own if verb == "import" else other
    old, least, most = target.read_bytes(), entries(target), entries(own) | entries(other)
    for result in each_fault(f"cache {verb} {other} --cache {own}", fault, lambda: target.write_bytes(old)):
        assert result.returncode != 0
        assert least <= entries(target) <= most


def test_a_replaced_file_keeps_its_permissions(cli, folder):
    (folder / "y.npy").touch(0o600)
    assert cli(*COMMANDS["run"][0].split()).returncode == 0
    assert stat.S_IMODE((folder / "y.npy").stat().st_mode) == 0o600


def test_a_link_is_replaced_and_not_followed(cli, folder, tmp_path):
    (tmp_path / "outside").write_bytes(OLD)
    (folder / "y.npy").symlink_to(tmp_path / "outside")
    assert cli(*COMMANDS["run"][0].split()).returncode == 0
    assert (tmp_path / "outside").read_bytes() == OLD
    assert np.load(folder / "y.npy").shape == (2, 4)
