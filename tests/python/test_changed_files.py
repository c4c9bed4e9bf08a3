"""What is loaded keeps its own weights whatever happens to its files, and nothing replaces a checkpoint unasked."""

import os
import resource
import subprocess
import sys
import threading
from pathlib import Path

import graphs
import nets
import numpy as np
import onnx
import pytest
from learning import initializers

import braze

LOOKUP = "(int64[n] x) => (float[n, 8] y) { rows = Gather(table, x)  y = MatMul(rows, w) }"
X = np.arange(300, 320)
SIZES = {"copied to the heap": 400, "copied to memory": 1000, "copied to disk": 20_000}


def weights(rows, seed=0):
    return {"table": graphs.random(rows, 64, seed=seed), "w": graphs.random(64, 8, seed=seed)}


def expected(stored, x):
    return {"y": stored["table"][x] @ stored["w"]}


def scramble(path):
    with path.open("r+b") as file:
        file.write(b"\x7f" * path.stat().st_size)


CHANGES = {"rewritten": scramble, "cut": lambda path: os.truncate(path, 10), "removed": Path.unlink}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
each_size = pytest.mark.parametrize("rows", SIZES.values(), ids=SIZES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path / "source"


def export(folder, stored, kind="onnx"):
    """Gives the path, and the arguments for loading it."""
    model = graphs.model(LOOKUP, **stored)
    if kind == "caffe2":
        braze.Graph(model).save(folder, shapes={"x": X.shape})
        return folder / "predict_net.pb", {"init": folder / "init_net.pb"}
    onnx.save(onnx.load_from_string(model), folder / "m.onnx", save_as_external_data=kind == "external")
    return folder / "m.onnx", {}


def change_all(folder, change):
    for path in folder.iterdir():
        change(path)


@each_change
@each_size
@pytest.mark.parametrize("kind", ["onnx", "external", "caffe2"])
def test_a_model_before_and_after_its_first_run(folder, kind, rows, change, device):
    stored = weights(rows)
    path, more = export(folder, stored, kind)
    files = set(folder.iterdir())
    fresh, used = (braze.load(path, device=device, **more) for _ in range(2))
    used.run({"x": X})
    assert set(folder.iterdir()) == files
    change_all(folder, change)
    for model in fresh, used:
        for x in [X] if kind == "caffe2" else [X, X[:1], np.arange(300)]:
            graphs.assert_close(model.run({"x": x}), expected(stored, x))


@each_change
@pytest.mark.parametrize("kind", ["onnx", "external"])
def test_a_trainer_and_a_graph_save_their_own_weights(folder, kind, change):
    stored = weights(20_000)
    path, _ = export(folder, stored, kind)
    trainer, graph = braze.Trainer(path, freeze="table", device="cpu"), braze.Graph(path)
    change_all(folder, change)
    trainer.step({"x": X}, X % 8)
    for owner in trainer, graph:
        owner.save("out.onnx")
        np.testing.assert_array_equal(initializers("out.onnx")["table"], stored["table"])


@each_change
def test_a_workspace(folder, change):
    stored = weights(20_000)
    path, more = export(folder, stored, "caffe2")
    workspace = braze.Workspace(device="cpu")
    workspace.run(more["init"])
    change(more["init"])
    workspace.feed("x", X)
    workspace.run(path)
    graphs.assert_close({"y": workspace.fetch("y")}, expected(stored, X))


@each_size
def test_a_load_during_exports_gives_one_of_them_or_an_error(folder, rows):
    both = [weights(rows, seed) for seed in range(2)]
    files, path, stop = [graphs.model(LOOKUP, **stored) for stored in both], folder / "m.onnx", threading.Event()
    path.write_bytes(files[0])

    def keep_exporting():
        while not stop.wait(0.002):
            files.reverse()
            path.write_bytes(files[0])

    writer = threading.Thread(target=keep_exporting)
    writer.start()
    try:
        for _ in range(60):
            try:
                y = braze.load(path, device="cpu").run({"x": X})["y"]
            except braze.Error:
                continue
            assert any(np.allclose(y, expected(stored, X)["y"], atol=1e-3) for stored in both)
    finally:
        stop.set()
        writer.join()


def test_a_model_loads_where_no_file_may_be_so_large(folder):
    path, _ = export(folder, weights(20_000))
    program = f"""import braze, resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit({resource.RLIMIT_FSIZE}, (4096, 4096))
braze.load({str(path)!r}, device="cpu")"""
    env = os.environ | {"PYTHONPATH": str(Path(braze.__file__).parent.parent)}
    assert subprocess.run([sys.executable, "-c", program], env=env, check=False).returncode == 0


def test_save_replaces_only_its_own_checkpoint_unless_allowed(folder):
    (folder / "save.pbtxt").write_text(nets.op("Save", "w", "", db="blobs", db_type="minidb"))

    def save(workspace, value):
        workspace.feed("w", np.float32([value]))
        workspace.run(folder / "save.pbtxt")

    def stored():
        reader = braze.Workspace(device="cpu")
        reader.run(folder / "blobs")
        return reader.fetch("w").item()

    first = braze.Workspace(device="cpu")
    save(first, 1)
    save(first, 2)
    with pytest.raises(braze.Error, match=r"a checkpoint is there already.*overwrite"):
        save(braze.Workspace(device="cpu"), 3)
    assert stored() == 2
    save(braze.Workspace(device="cpu", overwrite=True), 4)
    with pytest.raises(braze.Error, match="a checkpoint is there already"):
        save(first, 5)
    assert stored() == 4


def test_a_file_that_is_copied_in_parts(folder):
    stored = weights(300_001)
    path, options = export(folder, stored)
    model = braze.load(path, device="cpu", **options)
    change_all(folder, scramble)
    x = np.arange(300_001)
    graphs.assert_close(model.run({"x": x}), expected(stored, x), 1e-5)
