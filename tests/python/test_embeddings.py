"""Updates of tables that are only looked up: the rows that a step uses, and those that it does not."""

import json

import graphs
import numpy as np
import pytest
from learning import assert_near, saved

import braze

TABLE = graphs.random(300, 3)
MODEL = graphs.model(
    """(int64[2,3] i, int64[2,3] j) => (float[2,3,3] y) {
        a = Gather(table, i)  b = Gather(table, j)  y = Mul(a, b) }""",
    table=TABLE,
)
BATCHES = [
    {"i": np.array([[5, 299, 5], [0, -1, 7]]), "j": np.array([[7, 5, 5], [2, 1, -295]])},
    {"i": np.array([[8, 9, 5], [0, 0, 0]]), "j": np.array([[9, 9, 10], [11, 12, 13]])},
]
SETTINGS = [
    {},
    {"optimizer": "adagrad", "clip_norm": 0.1},
    {"momentum": 0.9, "weight_decay": 0.1},
    {"optimizer": "adam"},
]


def trained(lazy, optimizer="sgd", momentum=0, weight_decay=0, clip_norm=np.inf):
    w, m, v = TABLE.astype(np.float64), np.zeros(TABLE.shape), np.zeros(TABLE.shape)
    for t, batch in enumerate(BATCHES, 1):
        i, j = batch.values()
        g = np.zeros_like(w)
        np.add.at(g, i, w[j] / 18)
        np.add.at(g, j, w[i] / 18)
        rows = g.any(1) | (not lazy)
        g = (g * min(1, clip_norm / np.linalg.norm(g)) + weight_decay * w)[rows]
        if optimizer == "sgd":
            direction = m[rows] = momentum * m[rows] + g
        elif optimizer == "adagrad":
            v[rows] += g**2
            direction = g / (np.sqrt(v[rows]) + 1e-8)
        else:
            m[rows], v[rows] = 0.9 * m[rows] + 0.1 * g, 0.999 * v[rows] + 0.001 * g**2
            direction = m[rows] / (1 - 0.9**t) / (np.sqrt(v[rows] / (1 - 0.999**t)) + 1e-8)
        w[rows] -= 0.5 * direction
    return w


@pytest.mark.parametrize("embeddings", ["exact", "lazy"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_repeated_and_negative_indices_of_two_lookups(settings, embeddings, device, tmp_path):
    trainer = braze.Trainer(MODEL, loss="output", lr=0.5, embeddings=embeddings, device=device, **settings)
    for batch in BATCHES:
        trainer.step(batch)
    assert_near(saved(trainer, tmp_path), {"table": trained(embeddings == "lazy", **settings)})


def test_many_lookups(device, tmp_path):
    table, i = graphs.random(2000, 2), np.random.default_rng(0).integers(-200, 200, 400)
    source = graphs.model("(int64[400] i) => (float[400,2] y) { y = Gather(table, i) }", table=table)
    trainer = braze.Trainer(source, loss="output", lr=800, device=device)
    trainer.step({"i": i})
    assert_near(saved(trainer, tmp_path), {"table": table - np.bincount(i % 2000, minlength=2000)[:, None]})


def test_a_lookup_at_each_step_of_a_long_scan_stays_lazy(tmp_path):
    text = """(int64[70,1] i) => (float[70,1,3] y) {
        y = Scan<num_scan_inputs=1, body=step(int64[1] at) => (float[1,3] row) { row = Gather(table, at) }>(i) }"""
    source, i = graphs.model(text, table=TABLE), np.arange(70)[:, None] % 7
    trainer = braze.Trainer(source, loss="output", lr=0.5, weight_decay=1, embeddings="lazy", device="cpu")
    trainer.step({"i": i})
    expected = TABLE.copy()
    expected[:7] -= 0.5 * (10 / 210 + TABLE[:7])
    assert_near(saved(trainer, tmp_path), {"table": expected})


@pytest.mark.parametrize("wrong", [300, -301])
def test_an_index_out_of_range_in_a_scan_changes_no_weight(device, tmp_path, wrong):
    text = """(int64[5,1] i) => (float[1,3] y) { y = Scan<num_scan_inputs=1, body=step(float[1,3] sum, int64[1] at)
        => (float[1,3] next) { row = Gather(table, at)  next = Add(sum, row) }>(zeros, i) }"""
    source = graphs.model(text, table=TABLE, zeros=np.zeros((1, 3), np.float32))
    trainer = braze.Trainer(source, loss="output", lr=0.5, also_train="zeros", device=device)
    with pytest.raises(braze.Error, match="out of range"):
        trainer.step({"i": np.array([[1], [2], [wrong], [3], [4]])})
    np.testing.assert_array_equal(saved(trainer, tmp_path)["table"], TABLE)


def test_a_table_that_is_also_multiplied_is_updated_whole(device, tmp_path):
    text = "(int64[1] i) => (float[300,1] y) { a = Gather(table, i)  y = Gemm<transB=1>(table, a) }"
    trainer = braze.Trainer(graphs.model(text, table=TABLE), loss="output", lr=300, embeddings="lazy", device=device)
    trainer.step({"i": np.array([4])})
    expected = TABLE - TABLE[4]
    expected[4] -= TABLE.sum(0)
    assert_near(saved(trainer, tmp_path), {"table": expected})


def test_only_the_lookups_and_the_scatters_meet_the_table(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    result = cli(
        "bench", tmp_path / "model.onnx", "--train", "--optimizer", "adagrad", "--runs", 1, "--profile", "--json"
    )
    steps = json.loads(result.stdout)["steps"]
    assert [step["what"] for step in steps if "300x3" in step["shapes"].split("->")[1]] == ["scatter", "scatter"]
