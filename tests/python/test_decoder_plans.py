"""A decoder's speed rests on which plan serves a run, and on how few products a layer has."""

import graphs
import numpy as np
import pytest

import braze


def arena_bytes(model, x):
    return model.plan({"x": x})["arena_bytes"]


@pytest.mark.gpu
def test_a_run_takes_the_smallest_plan_that_fits():
    source = graphs.model("(float[n, 64] x) => (y) { h = MatMul(x, w)  y = MatMul(h, w) }", w=graphs.random(64, 64))
    model = braze.load(source, device="gpu")
    sizes = [arena_bytes(model, graphs.random(rows, 64)) for rows in (3, 9, 1000, 9, 3)]
    assert sizes[0] == sizes[4] < sizes[1] == sizes[3] < sizes[2]


def test_a_batch_with_state_gets_a_plan_near_its_size():
    text = """(float[b, 1, 64] x, float[b, t, 64] past) => (float[b, 1, 64] y, float[b, u, 64] present) {
        h = MatMul(x, w)  y = MatMul(h, w)  present = Concat<axis = 1>(past, y) }"""
    model = braze.load(graphs.model(text, w=graphs.random(64, 64)), device="cpu", state={"past": "present"})

    def plans_for_a_later_token(batch):
        model.reset()
        model.run({"x": graphs.random(batch, 1, 64)})
        before = model.plan_count
        model.run({"x": graphs.random(batch, 1, 64)})
        return model.plan_count - before

    assert [plans_for_a_later_token(batch) for batch in (500, 400, 300, 40, 50, 7, 12, 1)] == [1, 1, 0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("gate", ["s = Sigmoid(g)  a = Mul(g, s)", "a = Relu(g)", "a = Identity(g)"])
@pytest.mark.parametrize("bias", ["g = Add(p, b)", "g = Identity(p)"])
def test_a_gated_unit_is_one_product(device, gate, bias):
    text = f"(float[3, 32] x) => (y) {{ p = MatMul(x, v)  u = MatMul(x, w)  {bias}  {gate}  y = Mul(a, u) }}"
    v, w, b, x = (graphs.random(*shape) for shape in [(32, 48), (32, 48), (48,), (3, 32)])
    model = braze.load(graphs.model(text, v=v, w=-w[::-1].copy(), b=b), device=device)
    g = x @ v + (b if "Add" in bias else 0)
    activated = g / (1 + np.exp(-g)) if "Sigmoid" in gate else np.maximum(g, 0) if "Relu" in gate else g
    graphs.assert_close(model.run({"x": x}), {"y": activated * (x @ -w[::-1])}, 1e-5)
    assert sum("matmul" in step["what"] for step in model.plan({"x": x})["steps"]) == 1
