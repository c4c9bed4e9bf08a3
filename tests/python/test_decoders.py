"""Decoders as onnxruntime-genai's builder writes them, rows of different lengths, and changes to a KV cache."""

import json

import generators
import graphs
import numpy as np
import pytest
from generators import STATE
from test_state import COUNTER, ByHand, follow

import braze
import braze.onnxruntime

PRESENTS = ["present.key", "present.value"]


def tokens(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, generators.WORDS, shape)


def alone(ids):
    return {"ids": np.array([ids]), "mask": np.ones((1, len(ids)), np.int64)}


class Batch:
    """Sequences that go on together. Each token is checked against onnxruntime on its whole sequence, with no cache."""

    def __init__(self, source, device, prompts, **options):
        self.model, self.oracle = braze.load(source, device=device, state=STATE, **options), ByHand(source)
        self.rows, self.length = [list(prompt) for prompt in prompts], max(map(len, prompts))
        padded = [row + [0] * (self.length - len(row)) for row in self.rows]
        self.model.run({"ids": np.array(padded), "mask": self.mask()})

    def mask(self):
        return (np.arange(self.length) < np.array([[len(row)] for row in self.rows])).astype(np.int64)

    def step(self, tolerance=1e-5):
        new = tokens(len(self.rows), 1, seed=self.length)
        self.rows = [[*row, token] for row, token in zip(self.rows, new[:, 0], strict=True)]
        self.length += 1
        found = self.model.run({"ids": new, "mask": self.mask()}, ["logits", *PRESENTS])
        for i, row in enumerate(self.rows):
            expected = self.oracle.session.run(["logits"], alone(row) | self.oracle.past)[0]
            graphs.assert_close({"last": found["logits"][i, -1]}, {"last": expected[0, -1]}, tolerance)
        return found


@pytest.mark.parametrize(("window", "packed"), [(-1, True), (-1, False), (6, True)])
def test_a_cache_starts_though_the_size_of_a_head_is_open(device, window, packed):
    source = generators.built_decoder(window, packed)
    model = braze.load(source, device=device, state=STATE)
    follow(model, ByHand(source), generators.steps([4, 1, 1, 1, 300, 1, 1]))


@pytest.mark.parametrize("capacity", [0, 9])
def test_a_sliding_windows_cache_evicts(device, capacity):
    source = generators.built_decoder(window=6, evicts=True)
    model, oracle = braze.load(source, device=device, state=STATE), ByHand(source)
    oracle.past = {
        name: np.zeros((1, generators.GROUPS, capacity or 6, generators.SIZE), np.float32) for name in oracle.past
    }
    first, *rest = generators.steps([4, 1, 1, 1, 1, 1, 1, 1, 12])
    graphs.assert_close(model.run(first | (oracle.past if capacity else {})), oracle.run(first))
    for inputs in rest:
        found, expected = model.run(inputs, ["logits", "present.key"]), oracle.run(inputs)
        held = min(inputs["mask"].size, 6)
        found["present.key"], expected["present.key"] = (
            found["present.key"][:, :, :held],
            oracle.past["past.key"][:, :, :held],
        )
        graphs.assert_close(found, expected)


def test_rows_of_a_sliding_window_differ_in_length():
    batch = Batch(generators.built_decoder(window=6, evicts=True), "cpu", [tokens(9), tokens(2)])
    batch.oracle = ByHand(generators.built_decoder(window=6))
    for _ in range(6):
        batch.step()
    batch.model.set_row(1, batch.model, 0)
    batch.rows[1] = batch.rows[0]
    batch.step()


def test_an_open_size_that_nothing_gives_is_missing():
    source = graphs.model(
        "(float[1, 1, n] x, float[1, t, d] old) => (float[1, u, d] new) { new = Concat<axis = 1>(old, x) }"
    )
    with pytest.raises(braze.Error, match='"old" is missing'):
        braze.load(source, device="cpu", state={"old": "new"}).run({"x": graphs.random(1, 1, 2)})


def test_a_row_takes_a_new_prompt_while_the_others_go_on(device):
    batch = Batch(generators.built_decoder(), device, [tokens(5), tokens(2), tokens(4)], bounds={"past": 8})
    helper = batch.model.clone()
    for row, length in ((1, 3), (0, 20)):
        batch.step()
        helper.reset()
        helper.run(alone(tokens(length)))
        batch.model.set_row(row, helper)
        batch.rows[row], batch.length = list(tokens(length)), max(batch.length, length)
        batch.step()
    batch.model.set_row(2, batch.model, 1)
    batch.model.clear_row(0)
    batch.rows[0], batch.rows[2] = [], batch.rows[1]
    found = batch.step()
    assert not any(found[name][0, :, 1:].any() for name in PRESENTS)
    batch.length = max(map(len, batch.rows))
    batch.model.truncate(batch.length)
    assert batch.step()["present.key"].shape[2] == batch.length


@pytest.mark.gpu
def test_a_row_is_replaced_in_half_precision():
    batch = Batch(generators.built_decoder(), "cuda", [tokens(5), tokens(2)], precision="fp16")
    helper = batch.model.clone()
    helper.run(alone(tokens(9)))
    batch.model.set_row(1, helper)
    batch.rows[1], batch.length = list(tokens(9)), 9
    batch.step(tolerance=2e-2)


def test_what_a_short_row_gains_is_zeros_even_after_a_cut(device):
    batch = Batch(generators.built_decoder(), device, [tokens(3), tokens(3, seed=1)])
    for _ in range(4):
        batch.step()
    batch.model.truncate(4)
    batch.rows, batch.length = [batch.rows[0][:4], batch.rows[1][:1]], 4
    for _ in range(2):
        found = batch.step()
        assert not any(found[name][1, :, 4:].any() for name in PRESENTS)


@pytest.mark.parametrize("form", ["concat", "grouped"])
def test_a_cache_is_cut_back(device, form):
    source = generators.decoder(form)
    model, oracle = braze.load(source, device=device, state=STATE), ByHand(source)
    follow(model, oracle, generators.steps([5, 1, 1]))
    for length in (7, 3, 0):
        model.truncate(length)
        oracle.past = {name: past[:, :, :length] for name, past in oracle.past.items()}
        follow(model, oracle, list(generators.steps([length, 1, 1]))[1:])


def test_a_cut_leaves_the_encoders_cache():
    model = braze.load(generators.merged_decoder(), device="cpu", state=STATE | {"encoded": None})
    model.run({"ids": tokens(1, 2), "encoded": graphs.random(1, 7, generators.WIDTH), "use_cache": np.array([False])})
    step = {"ids": tokens(1, 1), "use_cache": np.array([True])}
    expected = model.run(step)
    model.truncate(2)
    graphs.assert_close(model.run(step), expected)


def test_a_row_of_a_fixed_state_is_cleared_but_not_in_earlier_results(device):
    model, x = braze.load(COUNTER, device=device, state={"sum": "next"}), np.array([1, 2, 3], np.float32)
    earlier = model.run({"x": x}, ["next"])["next"]
    model.clear_row(1)
    model.set_row(0, model, 2)
    np.testing.assert_array_equal(model.run({"x": x})["y"], [-4, -2, -6])
    np.testing.assert_array_equal(earlier, x)


def test_a_failed_run_leaves_both_caches_of_fixed_size(device):
    source = generators.built_decoder()
    model, oracle = braze.load(source, device=device, state=STATE), ByHand(source)
    first, second, third = generators.steps([2, 1, 1])
    full = {name: graphs.random(1, generators.GROUPS, 8, generators.SIZE, seed=len(name)) for name in oracle.past}
    model.run(first | full)
    before = model.run(second, PRESENTS)
    with pytest.raises(braze.Error, match="out of range"):
        model.run(third | {"ids": third["ids"] + generators.WORDS})
    graphs.assert_close(model.run(second, PRESENTS), before, 0)


def test_a_wrong_change_is_refused_and_changes_nothing():
    source = generators.built_decoder()
    model, other = (braze.load(source, device="cpu", state=STATE) for _ in range(2))
    with pytest.raises(braze.Error, match="before its first run"):
        model.clear_row(0)
    first, second = generators.steps([3, 1], batch=2)
    oracle = ByHand(source, 2)
    follow(model, oracle, [first])
    for change, message in [
        (lambda: model.truncate(4), "has 3 positions"),
        (lambda: model.truncate(-1), "cannot be cut to -1"),
        (lambda: model.clear_row(2), "no row 2"),
        (lambda: model.set_row(0, model, -1), "no row -1"),
        (lambda: model.set_row(0, model.clone()), "the source has no rows"),
        (lambda: model.set_row(0, other), "of the same model"),
        (lambda: model.set_row(0, None), "NoneType"),
        (lambda: braze.load(source, device="cpu").truncate(0), "no state"),
        (lambda: braze.load(source, device="cpu").clear_row(0), "no state"),
    ]:
        with pytest.raises(braze.Error, match=message):
            change()
    follow(model, oracle, [second])


def bench(cli, folder, source, *flags):
    (folder / "model.onnx").write_bytes(source)
    result = cli("bench", folder / "model.onnx", "--state", "past.*=present.*", "--runs", 3, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("form", generators.ATTENTIONS)
def test_bench_times_prompts_and_tokens(cli, tmp_path, form):
    report = bench(cli, tmp_path, generators.decoder(form), "--device", "cpu", "--shape", "ids=2x5", "--profile")
    assert (report["batch"], report["prompt"], report["token"]["runs"]) == (2, 5, 3)
    assert any("2x1x4x16, 2x6x2x16" in step["shapes"] for step in report["steps"])  # as the first token planned it


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "packed"), [("fp32", True), ("fp16", True), ("fp16", False)])
def test_a_token_takes_two_steps_from_its_product_to_its_attention(cli, tmp_path, precision, packed):
    source = generators.built_decoder(packed=packed)
    steps = bench(cli, tmp_path, source, "--device", "cuda", "--precision", precision, "--prompt", 4, "--profile")[
        "steps"
    ]
    kinds = [step["what"].split()[0] for step in steps]
    between = steps[kinds.index("matmul") + 1 : kinds.index("attention")]
    assert len([step for step in between if "int64" not in step["shapes"].split("->")[1]]) == 2, steps


def test_a_past_that_is_bound_to_its_present_is_updated(device):
    source = generators.built_decoder()
    provider = {"cpu": "CPU", "cuda": "CUDA", "hip": "ROCM"}[device] + "ExecutionProvider"
    session, oracle = braze.onnxruntime.InferenceSession(source, providers=[provider]), ByHand(source)
    binding, caches = session.io_binding(), {}
    for name in ("key", "value"):
        zeros = np.zeros((1, generators.GROUPS, 16, generators.SIZE), np.float32)
        caches[name] = braze.onnxruntime.OrtValue.ortvalue_from_numpy(zeros, "cpu" if device == "cpu" else "cuda", 0)
        binding.bind_ortvalue_input(f"past.{name}", caches[name])
        binding.bind_ortvalue_output(f"present.{name}", caches[name])
    for inputs in generators.steps([4, 1, 1, 3, 1]):
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        graphs.assert_close({"logits": binding.get_outputs()[2].numpy()}, oracle.run(inputs))
    graphs.assert_close({f"past.{name}": cache.numpy()[:, :, :10] for name, cache in caches.items()}, oracle.past)
