"""Inputs that last from run to run. The oracle is onnxruntime, with each output carried back by hand."""

import generators
import graphs
import manual
import numpy as np
import onnx
import onnxruntime
import pytest
from generators import STATE

import braze

forms = pytest.mark.parametrize("form", generators.ATTENTIONS)
COUNTER = graphs.model(
    "(float[n] x, float[n] sum) => (float[n] y, float[n] next) { next = Add(x, sum)  y = Neg(next) }"
)


class ByHand:
    def __init__(self, source, batch=1):
        self.session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
        empty = np.zeros((batch, generators.GROUPS, 0, generators.SIZE), np.float32)
        self.past = {entry.name: empty for entry in self.session.get_inputs() if entry.name.startswith("past")}

    def run(self, inputs):
        logits, *presents = self.session.run(None, inputs | self.past)
        self.past = {
            name: new if new.size else old for (name, old), new in zip(self.past.items(), presents, strict=True)
        }
        return {"logits": logits}


def follow(model, oracle, steps, tolerance=1e-5):
    for inputs in steps:
        graphs.assert_close(model.run(inputs), oracle.run(inputs), tolerance)


@forms
def test_a_cache_grows_and_starts_again(device, form):
    source = generators.decoder(form)
    model = braze.load(source, device=device, state=STATE)
    assert model.output_names == ("logits",)
    for lengths, batch in (([5, 1, 1, 1, 3, 1, 1], 1), ([1, 1, 1], 1), ([3, 1, 1, 1], 2)):
        follow(model, ByHand(source, batch), generators.steps(lengths, batch))
        model.reset()


@forms
def test_a_cache_outgrows_its_bound(device, form):
    source = generators.decoder(form)
    model = braze.load(source, device=device, state=STATE, bounds={"past": 4})
    follow(model, ByHand(source), generators.steps([2, 1, 1, 1, 1, 1, 600, 1]))


@pytest.mark.parametrize("form", ["concat", "repeated"])
def test_keys_are_not_repeated_for_their_heads(cli, tmp_path, form):
    (tmp_path / "model.onnx").write_bytes(generators.decoder(form))
    plan = cli("plan", tmp_path / "model.onnx", "--device", "cpu", "--shape", "past=6", "--shape", "total=7").stdout
    assert "attention: 1x1x4x16, 1x7x2x16, 1x7x2x16" in plan


def test_rows_of_a_batch_may_differ_in_length(device):
    source = generators.decoder("grouped")
    steps = list(generators.steps([4, 1, 1, 1], batch=2))
    for inputs in steps:
        inputs["mask"][1, 2:4] = 0
    model, oracle = braze.load(source, device=device, state=STATE), ByHand(source, 2)
    model.run(steps[0])
    oracle.run(steps[0])
    follow(model, oracle, steps[1:])


@pytest.mark.gpu
@forms
def test_a_cache_in_half_precision(form):
    source = generators.decoder(form)
    model = braze.load(source, device="cuda", precision="fp16", state=STATE)
    follow(model, ByHand(source), generators.steps([5, 1, 1, 3, 1]), tolerance=2e-2)


def test_a_state_can_be_read_and_given_to_a_clone(device):
    source = generators.decoder("concat")
    model, oracle = braze.load(source, device=device, state=STATE), ByHand(source)
    first, second, *rest = generators.steps([3, 1, 1, 1, 1])
    follow(model, oracle, [first])
    saved = model.run(second, ["present.key", "present.value"])
    oracle.run(second)
    expected = dict(zip(saved, oracle.past.values(), strict=True))
    follow(model, oracle, rest)
    graphs.assert_close(saved, expected)

    clone, oracle.past = model.clone(), dict(zip(oracle.past, saved.values(), strict=True))
    graphs.assert_close(clone.run(rest[0] | oracle.past), oracle.run(rest[0]))
    follow(clone, oracle, rest[1:])


def test_a_failed_run_leaves_the_cache(device):
    source = generators.decoder("concat")
    model, oracle = braze.load(source, device=device, state=STATE), ByHand(source)
    for inputs in generators.steps([3, 1, 1]):
        with pytest.raises(braze.Error, match="out of range"):
            model.run(inputs | {"ids": inputs["ids"] + generators.WORDS})
        follow(model, oracle, [inputs])


def test_an_encoder_decoder_keeps_what_the_encoder_gave(device):
    source = generators.merged_decoder()
    model = braze.load(source, device=device, state=STATE | {"encoded": None})
    for length in (7, 2):
        oracle, encoded = ByHand(source), {"encoded": graphs.random(1, length, generators.WIDTH)}
        for step in range(4):
            inputs = {"ids": np.array([[step]]), "use_cache": np.array([step > 0])}
            graphs.assert_close(model.run(inputs if step else inputs | encoded), oracle.run(inputs | encoded))
        model.reset()
    with pytest.raises(braze.Error, match='"encoded" is missing'):
        model.run(inputs)


def test_the_manuals_example_decodes_greedily(root, tmp_path, monkeypatch):
    source = generators.decoder("onnx")
    model = onnx.load_from_string(source)
    names = {"ids": "input_ids", "mask": "attention_mask", "past.key": "past_key_values.key"}
    names["past.value"] = "past_key_values.value"
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for entry in model.graph.input:
        entry.name = names[entry.name]
    onnx.save(model, tmp_path / "decoder.onnx")
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(*manual.code_blocks(root / "docs/generation.md", "python"), variables)
    ids = np.array([variables["tokens"]])
    logits = ByHand(source).run({"ids": ids, "mask": np.ones_like(ids)})["logits"]
    assert logits[0, 2:-1].argmax(-1).tolist() == variables["tokens"][3:]


def test_a_state_of_fixed_size_starts_as_zeros(device):
    model, x = braze.load(COUNTER, device=device, state={"sum": "next"}), graphs.random(3)
    results = [model.run({"x": x})["y"] for _ in range(3)]
    np.testing.assert_allclose(results, [-x, -2 * x, -3 * x], rtol=1e-6)


def test_a_cache_of_fixed_size_is_written_in_place(device):
    source = graphs.model(
        """(float[1, 1, 2] x, int64[1] at, float[1, 4, 2] old) => (float[1, 4, 2] y, float[1, 4, 2] new) {
        new = TensorScatter(old, x, at)  y = Neg(new) }""",
        opset=24,
    )
    model, expected = braze.load(source, device=device, state={"old": "new"}), np.zeros((1, 4, 2), np.float32)
    for at in (2, 0, 2, 3):
        expected[:, at] = x = graphs.random(1, 1, 2, seed=at + int(expected.any()))
        np.testing.assert_array_equal(model.run({"x": x, "at": np.array([at])})["y"], -expected)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"cache.*": "present.*"}, 'no input .* matches "cache'),
        ({"past.*": "future.*"}, 'no output .* matches "future'),
        ({"past.*": "logits"}, "expected INPUT=OUTPUT"),
        ({"ids": "logits"}, "differ in type or rank"),
        (STATE | {"past.key": None}, "named twice"),
    ],
)
def test_a_wrong_tie_is_refused(state, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(generators.decoder("onnx"), device="cpu", state=state)
