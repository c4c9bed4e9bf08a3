"""braze.Trainer against NumPy: losses, optimisers, layers that train differently, and files."""

import json

import graphs
import manual
import numpy as np
import onnx
import pytest
from learning import (
    LABELS,
    MODEL,
    WEIGHTS,
    X,
    assert_near,
    cross_entropy,
    log_softmax,
    network,
    read_safetensors,
    saved,
    slopes,
)

import braze

TARGETS = np.exp(log_softmax(graphs.random(5, 3)))
LOSSES = {
    "classes": ("cross_entropy", LABELS, lambda y: cross_entropy(y, LABELS)),
    "ignored classes": ("cross_entropy", np.array([0, -100, 1, -1, 0]), lambda y: cross_entropy(y[::2], [0, 1, 0])),
    "probabilities": ("cross_entropy", TARGETS, lambda y: -(TARGETS * log_softmax(y)).sum(1).mean()),
    "binary": ("binary_cross_entropy", TARGETS, lambda y: (np.logaddexp(0, y) - y * TARGETS).mean()),
    "squared": ("squared_error", TARGETS, lambda y: ((y - TARGETS) ** 2).mean()),
    "output": ("output", None, np.mean),
}


@pytest.mark.parametrize("case", LOSSES)
def test_losses(case, device, tmp_path):
    name, labels, loss = LOSSES[case]
    trainer = braze.Trainer(MODEL, loss=name, lr=1, device=device)
    assert trainer.step({"x": X}, labels) == pytest.approx(loss(network(X, **WEIGHTS)), rel=1e-4)
    after = saved(trainer, tmp_path)
    assert_near({n: w - after[n] for n, w in WEIGHTS.items()}, slopes(lambda **w: loss(network(X, **w)), WEIGHTS))
    assert trainer.evaluate({"x": X}, labels) == pytest.approx(loss(network(X, **after)), rel=1e-4)
    assert trainer.steps == 1


def test_classes_along_another_axis(device):
    source = graphs.model("(float[2,3,4] x) => (float[2,3,4] y) { y = Mul(x, w) }", w=np.ones(4, np.float32))
    x, labels = graphs.random(2, 3, 4), np.arange(8).reshape(2, 4) % 3
    expected = -np.take_along_axis(log_softmax(x, 1), labels[:, None], 1).mean()
    assert braze.Trainer(source, class_axis=1, device=device).step({"x": x}, labels) == pytest.approx(expected, 1e-5)


def test_binary_cross_entropy_learns_from_zero_logits(device, tmp_path):
    source = graphs.model("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.zeros(2, np.float32))
    trainer = braze.Trainer(source, loss="binary_cross_entropy", lr=1, device=device)
    trainer.step({"x": np.zeros(2, np.float32)}, np.array([True, False]))
    assert_near(saved(trainer, tmp_path), {"w": np.array([0.25, -0.25])})


@pytest.mark.parametrize(("loss", "gain"), [("lambda_rank", np.exp2), ("lambda_rank_linear", np.float64)])
def test_lambda_rank(loss, gain, device, tmp_path):
    scores = graphs.random(3, 4, 1)
    relevances = np.array([[0, 3, 1, 1], [2, 0, 1, -1], [0, 0, 0, 0]])
    missed, lambdas = 0, np.zeros((3, 4))
    for row, count in enumerate([4, 3]):
        y, r = scores[row, :count, 0], relevances[row, :count]
        discount, ideal = (1 / np.log2(np.argsort(np.argsort(-by)) + 2) for by in (y, r))
        missed += 1 - gain(r) @ discount / (gain(r) @ ideal)
        for i, j in np.ndindex(count, count):
            sign, weight = np.sign(r[i] - r[j]), abs((gain(r[i]) - gain(r[j])) * (discount[i] - discount[j]))
            lambdas[row, i] -= weight * sign / (1 + np.exp(sign * (y[i] - y[j]))) / (gain(r) @ ideal)

    source = graphs.model("(float[3,4,1] x) => (float[3,4,1] y) { y = Add(x, w) }", w=np.zeros_like(scores))
    trainer = braze.Trainer(source, loss=loss, lr=3, device=device)
    assert trainer.step({"x": scores}, relevances) == pytest.approx(missed / 3, rel=1e-5)
    assert_near(saved(trainer, tmp_path), {"w": -lambdas[..., None]})


def optimised(rates, optimizer="sgd", momentum=0, weight_decay=0, clip_norm=np.inf, beta1=0.9, beta2=0.999):
    weights = {name: w.astype(np.float64) for name, w in WEIGHTS.items()}
    m, v = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    for t, rate in enumerate(rates, 1):
        gradients = slopes(lambda **w: cross_entropy(network(X, **w), LABELS), weights)
        shrink = min(1, clip_norm / np.sqrt(sum((g**2).sum() for g in gradients.values())))
        for n, w in weights.items():
            g = gradients[n] * shrink + (0 if optimizer == "adamw" else weight_decay * w)
            if optimizer == "sgd":
                direction = m[n] = momentum * m[n] + g
            elif optimizer == "adagrad":
                v[n] = v[n] + g**2
                direction = g / (np.sqrt(v[n]) + 1e-8)
            else:
                m[n], v[n] = beta1 * m[n] + (1 - beta1) * g, beta2 * v[n] + (1 - beta2) * g**2
                direction = m[n] / (1 - beta1**t) / (np.sqrt(v[n] / (1 - beta2**t)) + 1e-8)
            weights[n] = w * (1 - rate * weight_decay * (optimizer == "adamw")) - rate * direction
    return weights


@pytest.mark.parametrize(
    "settings",
    [
        {"momentum": 0.9, "weight_decay": 0.1},
        {"clip_norm": 0.1},
        {"optimizer": "adam", "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9},
        {"optimizer": "adamw", "weight_decay": 0.1},
        {"optimizer": "adagrad"},
    ],
    ids=str,
)
def test_optimisers(settings, device, tmp_path):
    trainer = braze.Trainer(MODEL, lr=0.1, device=device, **settings)
    for _ in range(4):
        trainer.step({"x": X}, LABELS)
    assert_near(saved(trainer, tmp_path), optimised([0.1] * 4, **settings))


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 2 / 3, 1 / 3, 0]), ("cosine", [1, 0.75, 0.25, 0])],
)
def test_schedules(schedule, rates, device, tmp_path):
    trainer = braze.Trainer(MODEL, lr=0.1, schedule=schedule, warmup_steps=2, total_steps=5, device=device)
    rates = 0.1 * np.array([0.5, 1, *rates, rates[-1]])
    for _ in rates:
        trainer.step({"x": X}, LABELS)
    assert_near(saved(trainer, tmp_path), optimised(rates))


def test_frozen_weights_and_the_loaded_model_stay(device, tmp_path):
    model = braze.load(MODEL, device=device)
    trainer = braze.Trainer(model, lr=1, weight_decay=0.1, freeze=["*", "!w2"])
    trainer.step({"x": X}, LABELS)
    after = saved(trainer, tmp_path)
    assert [name for name, w in WEIGHTS.items() if not np.array_equal(w, after[name])] == ["w2"]
    assert_near(model.run({"x": X}), {"y": network(X, **WEIGHTS)})


def test_scalars_settings_and_unused_weights_stay(device, tmp_path):
    text = """(float[1,1,2] x) => (float[1,1,4] y, float[2] other) {
        a = Mul(x, w)  b = Mul(a, half)  y = Resize(b, , scales)  other = Exp(unused) }"""
    one = np.ones(2, np.float32)
    kept = {"half": np.array(0.5, np.float32), "scales": np.array([1, 1, 2], np.float32), "unused": one}
    trainer = braze.Trainer(graphs.model(text, w=one, **kept), loss="output", lr=1, weight_decay=0.5, device=device)
    trainer.step({"x": one[None, None]})
    assert_near(saved(trainer, tmp_path), {"w": 0.25 * one, **kept})


NORM = {"scale": graphs.random(3), "bias": graphs.random(3, seed=1)}
STATISTICS = {"mean": graphs.random(3, seed=2), "var": np.array([1, 2, 3], np.float32)}
IMAGES, NOISE = graphs.random(4, 3, 2, 2), graphs.random(4, 3, 2, 2, seed=1)


def normalised(x, scale, bias, mean, var):
    return ((x.T.swapaxes(2, 3) - mean) / np.sqrt(var + 1e-5) * scale + bias).swapaxes(2, 3).T


def batch_norm(node="y = BatchNormalization(x, scale, bias, mean, var)"):
    return graphs.model(f"(float[4,3,2,2] x) => (float[4,3,2,2] y) {{ {node} }}", **NORM, **STATISTICS)


@pytest.mark.parametrize(
    "source",
    [batch_norm(), batch_norm("y, m, v = BatchNormalization<training_mode=1>(x, scale, bias, mean, var)")],
    ids=["for inference", "for training"],
)
def test_batch_norm(source, device, tmp_path):
    trainer = braze.Trainer(source, loss="squared_error", lr=1, device=device)
    trainer.step({"x": IMAGES}, NOISE)
    batch = {"mean": IMAGES.mean((0, 2, 3)), "var": IMAGES.var((0, 2, 3))}
    gradients = slopes(lambda **w: ((normalised(IMAGES, **w, **batch) - NOISE) ** 2).mean(), NORM)
    after = saved(trainer, tmp_path)
    assert_near(after, {name: w - gradients[name] for name, w in NORM.items()})
    assert_near(after, {name: 0.9 * old + 0.1 * batch[name] for name, old in STATISTICS.items()})

    y = normalised(IMAGES, **after)
    onnx.checker.check_model(tmp_path / "trained.onnx", full_check=True)
    assert_near(graphs.onnxruntime_outputs(tmp_path / "trained.onnx", {"x": IMAGES}), {"y": y})
    assert trainer.evaluate({"x": IMAGES}, NOISE) == pytest.approx(((y - NOISE) ** 2).mean(), rel=1e-4)


def test_batch_norm_far_from_zero(device, tmp_path):
    trainer, x = braze.Trainer(batch_norm(), loss="output", device=device), IMAGES + 4096
    trainer.step({"x": x})
    assert_near(saved(trainer, tmp_path), {"var": 0.9 * STATISTICS["var"] + 0.1 * x.var((0, 2, 3), np.float64)})


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
def test_a_convolutional_block_follows_its_gradients_and_resumes(precision, tolerance, device, tmp_path):
    text = """(float[4,3,9,9] x) => (float[4,3,4,4] y) {
        c = Conv<strides=[2,2]>(x, w)  n, m, v = BatchNormalization<training_mode=1>(c, scale, bias, mean, var)
        y = Tanh(n) }"""
    weights = {"w": graphs.random(3, 3, 3, 2), **NORM}
    source, inputs = graphs.model(text, **weights, **STATISTICS), {"x": graphs.random(4, 3, 9, 9)}
    dy = np.full((4, 3, 4, 4), 1 / 192, np.float32)
    gradients = braze.load(source, device="cpu").gradients(inputs, {"y": dy}, list(weights))
    model = braze.load(source, device=device, precision=precision)
    first, second = (braze.Trainer(model, loss="output", lr=1, momentum=0.5) for _ in range(2))
    first.step(inputs)
    first.save_checkpoint(tmp_path / "checkpoint")
    tensors = read_safetensors(tmp_path / "checkpoint")
    assert_near({name: tensors[f"moment1/{name}"] for name in weights}, gradients, tolerance)
    second.load_checkpoint(tmp_path / "checkpoint")
    after = saved(second, tmp_path)
    assert_near({name: w - after[name] for name, w in weights.items()}, gradients, tolerance)


def test_batch_norm_takes_two_passes_each_way_and_small_updates_share_a_kernel(cli, tmp_path):
    text = """(float[8,3,16,16] x) => (float[8,3,16,16] y) {
        c = Conv(x, w)  n = BatchNormalization(c, scale, bias, mean, var)  r = Relu(n)  y = Conv(r, w2) }"""
    filters = {"w": graphs.random(3, 3, 1, 1), "w2": graphs.random(3, 3, 1, 1, seed=1)}
    (tmp_path / "model.onnx").write_bytes(graphs.model(text, **filters, **NORM, **STATISTICS))
    result = cli("bench", tmp_path / "model.onnx", "--train", "--device", "cpu", "--runs", 1, "--profile", "--json")
    fused = [step for step in json.loads(result.stdout)["steps"] if step["engine"] == "fuser"]
    readers = [step["what"] for step in fused if step["node"] in ("n", "r") and "8x16x16x3" in step["shapes"]]
    sample, *passes = readers
    assert (sample, len(passes)) == ("slice + reduce", 4)  # the sample is the sixteenth that centres the sums
    assert sum(step["node"] in (*NORM, *STATISTICS) for step in fused) == 1


def test_a_scan_trains_the_weights_that_it_captures_and_drops_out_anew_at_each_step(device, tmp_path):
    text = """(float[2,4000] x) => (float[2,4000] y) {
        y = Scan<num_scan_inputs=1, body=cell (float[4000] item) => (float[4000] kept) {
            a = Mul(item, w)  kept = Dropout(a) }>(x) }"""
    trainer = braze.Trainer(graphs.model(text, w=np.zeros(4000, np.float32)), loss="output", lr=4000, device=device)
    trainer.step({"x": np.ones((2, 4000), np.float32)})
    times_kept = -saved(trainer, tmp_path)["w"].round()
    assert [(times_kept == n).mean() for n in range(3)] == pytest.approx([0.25, 0.5, 0.25], abs=0.04)


def test_frozen_statistics_are_used_and_kept(device, tmp_path):
    trainer = braze.Trainer(batch_norm(), loss="output", freeze="mean", device=device)
    assert trainer.step({"x": IMAGES}) == pytest.approx(normalised(IMAGES, **NORM, **STATISTICS).mean(), rel=1e-4)
    assert_near(saved(trainer, tmp_path), STATISTICS, 0)


def test_shared_statistics_are_refused():
    with pytest.raises(braze.Error, match=r'node "y" \(BatchNormalization\): "mean" is computed or shared'):
        braze.Trainer(batch_norm("y = BatchNormalization(x, scale, mean, mean, var)"), device="cpu")


def test_dropout_is_seeded_and_only_for_training(device, tmp_path):
    text = "(float[4000] x) => (float[4000] y) { a = Mul(x, w)  y = Dropout(a, ratio, on) }"
    one = np.ones(4000, np.float32)
    source = graphs.model(text, w=one, ratio=np.array(0.25, np.float32), on=np.array(True))

    def times_kept(seed, steps):
        trainer = braze.Trainer(source, loss="output", lr=3000, seed=seed, device=device)
        for _ in range(steps):
            trainer.step({"x": one})
        w = saved(trainer, tmp_path)["w"]
        assert trainer.evaluate({"x": one}) == pytest.approx(w.mean(), abs=1e-4)
        assert_near(graphs.onnxruntime_outputs(tmp_path / "trained.onnx", {"x": one}), {"y": w})
        np.testing.assert_allclose(w, w.round(), atol=1e-4)
        return 1 - w.round()

    first = times_kept(1, 1)
    assert first.mean() == pytest.approx(0.75, abs=0.03)
    assert np.array_equal(first, times_kept(1, 1))
    assert not np.array_equal(first, times_kept(2, 1))
    assert (times_kept(1, 2) == 1).mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.03)


@pytest.mark.parametrize(
    ("x", "labels", "message"),
    [
        (X * np.nan, LABELS, "step 2: the loss is NaN"),
        (X, LABELS + 1, "2 of the labels are past the last class"),
        (X, LABELS[:4], "labels have shape 4, but an output of shape 5x3 needs 5x1"),
        (X, None, "needs labels"),
    ],
    ids=["NaN", "class", "shape", "none"],
)
def test_a_failed_step_changes_nothing(x, labels, message, device, tmp_path):
    trainer = braze.Trainer(MODEL, optimizer="adam", device=device)
    trainer.step({"x": X}, LABELS)
    trainer.save_checkpoint(tmp_path / "before")
    with pytest.raises(braze.Error, match=message):
        trainer.step({"x": x}, labels)
    trainer.save_checkpoint(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize(
    ("nodes", "bad", "message"),
    [
        ("y = Gather(w, i)", 20, 'node "y": an index is out of range'),
        ("y = Gather(w, i)", -21, 'node "y": an index is out of range'),
        ("u = Gather(w, j)  y = ScatterElements(w, i, u)", 20, "an index is out of range"),
        ("k = Mod(j, i)  y = Gather(w, k)", 0, "divided by zero"),
    ],
    ids=["past", "before", "scatter", "division"],
)
def test_a_fault_inside_the_model_changes_nothing(nodes, bad, message, device, tmp_path):
    source = graphs.model(f"(int64[2] i) => (float[n] y) {{ {nodes} }}", w=graphs.random(20), j=np.array([3, 4]))
    trainer = braze.Trainer(source, loss="output", optimizer="adagrad", device=device)
    trainer.step({"i": np.array([19, -20])})
    trainer.save_checkpoint(tmp_path / "before")
    with pytest.raises(braze.Error, match=message):
        trainer.step({"i": np.array([1, bad])})
    trainer.save_checkpoint(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_an_infinite_gradient_of_a_finite_loss_changes_nothing(device, tmp_path):
    w = np.array([0, 1], np.float32)
    source = graphs.model("(float[2] x) => (float[2] y) { a = Mul(x, w)  y = Sqrt(a) }", w=w)
    trainer = braze.Trainer(source, loss="output", device=device)
    with pytest.raises(braze.Error, match="the gradient is infinite"):
        trainer.step({"x": np.ones(2, np.float32)})
    assert_near(saved(trainer, tmp_path), {"w": w}, 0)


def test_float16_weights_have_master_copies_and_a_scaled_loss(device, tmp_path):
    text = "(float16[2] x) => (float16[2] y) { y = Mul(x, w) }"
    trainer = braze.Trainer(graphs.model(text, w=np.ones(2, np.float16)), loss="output", lr=2**-14, device=device)
    for _ in range(32):  # each too small for float16 to notice
        trainer.step({"x": np.full(2, 8, np.float16)})
    trainer.save_checkpoint(tmp_path / "checkpoint")
    assert read_safetensors(tmp_path / "checkpoint")["braze/loss_scale_exponent"] == 13  # 4 * 2**14 overflows
    np.testing.assert_array_equal(saved(trainer, tmp_path)["w"], np.full(2, 1 - 2**-7, np.float16), strict=True)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_narrow_precisions_follow_the_wide_one(precision, device, tmp_path):
    trainer = braze.Trainer(MODEL, lr=1e-3, precision=precision, device=device)
    trainer.step({"x": X}, LABELS)
    after, expected = saved(trainer, tmp_path), optimised([1e-3])
    assert_near({n: after[n] - w for n, w in WEIGHTS.items()}, {n: expected[n] - w for n, w in WEIGHTS.items()}, 0.1)


def test_a_checkpoint_resumes_to_the_same_bits(device, tmp_path):
    text = "(float[n,4] x) => (float[n,3] y) { a = Gemm(x, w1, b1)  h = Dropout(a)  y = MatMul(h, w2) }"
    model = braze.load(graphs.model(text, **WEIGHTS), device=device, deterministic=True)
    settings = {"optimizer": "adam", "lr": 0.1, "schedule": "linear", "total_steps": 8}
    unbroken, resumed = braze.Trainer(model, seed=7, **settings), braze.Trainer(model, **settings)
    for _ in range(3):
        unbroken.step({"x": X}, LABELS)
    unbroken.save_checkpoint(tmp_path / "checkpoint")
    tensors = read_safetensors(tmp_path / "checkpoint")
    assert (tensors["braze/version"], tensors["braze/steps"], tensors["moment2/w1"].shape) == (1, 3, (4, 6))
    assert_near({name: tensors[f"weight/{name}"] for name in WEIGHTS}, saved(unbroken, tmp_path), 0)

    resumed.load_checkpoint(tmp_path / "checkpoint")
    for _ in range(3):
        assert resumed.step({"x": X}, LABELS) == unbroken.step({"x": X}, LABELS)
    assert_near(saved(resumed, tmp_path), saved(unbroken, tmp_path), 0)


@pytest.mark.parametrize(
    ("settings", "damage", "message"),
    [
        ({"optimizer": "adagrad"}, bytes, "another optimizer"),
        ({"momentum": 0.5}, bytes, 'no "moment1/w1"'),
        ({"freeze": "w1"}, bytes, "3 weights and moments, but this trainer has 2"),
        ({}, lambda data: data[:-1], "truncated"),
        ({}, lambda data: data.replace(b"[6,3]", b"[3,6]"), '"weight/w2" is float32 3x6'),
        ({}, lambda data: data.replace(b"braze/steps", b"other/steps"), "not a checkpoint"),
        ({}, lambda data: data.replace(b"\1" + bytes(7), b"\2" + bytes(7), 1), "format version 2"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(settings, damage, message, tmp_path):
    path, other = tmp_path / "checkpoint", braze.Trainer(MODEL, lr=1, device="cpu")
    other.step({"x": X}, LABELS)
    other.save_checkpoint(path)
    data = path.read_bytes()
    path.write_bytes(data[:8] + damage(data[8:]))
    trainer = braze.Trainer(MODEL, device="cpu", **settings)
    with pytest.raises(braze.Error, match=message):
        trainer.load_checkpoint(path)
    assert_near(saved(trainer, tmp_path), WEIGHTS, 0)
    assert trainer.steps == 0


def test_saving_keeps_metadata_and_takes_in_external_data(tmp_path):
    source = onnx.load_from_string(MODEL)
    source.doc_string = "kept"
    (tmp_path / "in").mkdir()
    onnx.save(source, tmp_path / "in/model.onnx", save_as_external_data=True, size_threshold=0)
    assert_near(saved(braze.Trainer(tmp_path / "in/model.onnx", freeze="w1", device="cpu"), tmp_path), WEIGHTS, 0)
    assert onnx.load(tmp_path / "trained.onnx").doc_string == "kept"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "lion"}, 'optimizer: found "lion", but expected one of sgd, adam'),
        ({"lr": float("nan")}, 'lr: found "nan"'),
        ({"momentum": 1}, "to below 1"),
        ({"momentum": 0.9, "optimizer": "adam"}, "sgd alone"),
        ({"schedule": "cosine"}, "total_steps is 0"),
        ({"seed": -1}, "whole number from 0"),
        ({"freeze": "w3"}, 'no weight matches "w3"'),
        ({"freeze": "*"}, "nothing to train"),
        ({"loss_of": "z"}, 'no output is named "z"'),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(braze.Error, match=message):
        braze.Trainer(MODEL, device="cpu", **settings)


def test_the_manual_runs(root, tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    monkeypatch.chdir(tmp_path)
    names = {"batches": [(X, LABELS)] * 2, "dy": TARGETS}
    for block in manual.code_blocks(root / "docs/training.md", "python"):
        if "import torch" not in block:
            exec(block, names)
    assert (names["trainer"].steps, list(names["gradients"])) == (2, ["x", "w1"])
