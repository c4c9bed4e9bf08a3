"""A program written against a release keeps working, and what it stored still opens."""

import sqlite3
from contextlib import closing

import graphs
import interface
import numpy as np
import pytest

import braze

# The stored checkpoint comes from three steps of `trainer`, so none of this may change.
MODEL = graphs.model("""(float[n, 2] x) => (y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}, float[3] b = {0, 1, 0}> {
    y = Gemm(x, w, b) }""")
BATCH = {"x": np.array([[0.5, -1], [1, 0.25]], np.float32)}, np.array([2, 0])


def trainer(device):
    return braze.Trainer(MODEL, optimizer="adam", lr=0.25, device=device)


@pytest.fixture(scope="module")
def present():
    return interface.present()


def test_nothing_public_is_removed_or_changed(present):
    assert sorted(interface.recorded() - present) == []


def test_additions_are_recorded(present):
    assert sorted(present - interface.recorded()) == [], "run `build/venv/bin/python tests/python/interface.py`"


def test_a_checkpoint_of_format_1_goes_on_as_if_never_stopped(root, device):
    unbroken, resumed = trainer(device), trainer(device)
    losses = [unbroken.step(*BATCH) for _ in range(6)]
    resumed.load_checkpoint(root / "tests/data/format1.checkpoint")
    assert resumed.steps == 3
    assert [resumed.step(*BATCH) for _ in range(3)] == pytest.approx(losses[3:], rel=1e-4)


def entries(path):
    with closing(sqlite3.connect(path)) as db:
        return set(db.execute("SELECT key, kind, label, value FROM entries"))


def test_a_cache_of_format_1_is_read_and_added_to(cli, root, tmp_path):
    cache, model = tmp_path / "cache", tmp_path / "model.onnx"
    cache.write_bytes((root / "tests/fuzz/seeds/cache_file/format1.sqlite").read_bytes())
    cache.chmod(0o600)
    model.write_bytes(MODEL)
    stored = entries(cache)
    listing = cli("cache", "list", "--cache", cache)
    assert (listing.returncode, listing.stderr, len(stored)) == (0, "", 2)
    assert all(label in listing.stdout for _, _, label, _ in stored)
    assert cli("tune", model, "--device", "cpu", "--cache", cache).returncode == 0
    assert entries(cache) > stored
