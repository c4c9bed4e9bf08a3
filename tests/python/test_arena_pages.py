"""Large blocks on the host keep their pages. An arena does so only without the guards that other tests have."""

from pathlib import Path

import graphs
import numpy as np
import pytest

import braze

MODEL = "(float[N,8] x) => (float[N,8] y) { wide = MatMul(x, up)  p = Softmax<axis = 0>(wide)  y = MatMul(p, down) }"
UP, DOWN = graphs.random(8, 4096), graphs.random(4096, 8, seed=1)


@pytest.fixture
def load(monkeypatch):
    monkeypatch.delenv("BRAZE_DEBUG_MEMORY")
    return lambda: braze.load(graphs.model(MODEL, up=UP, down=DOWN), device="cpu", threads=1)


def test_results_hold_as_it_grows_from_the_heap_into_pages(load):
    model = load()
    for rows in (3, 600, 1500, 5, 2500, 600):
        x = graphs.random(rows, 8, seed=rows)
        weights = np.exp(x @ UP)
        expected = weights / weights.sum(0, keepdims=True) @ DOWN
        np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-3)


def test_its_pages_go_with_the_model(load):
    resident = []
    for _ in range(6):
        model = load()
        for rows in (600, 2500):  # 40 MB
            model.run({"x": graphs.random(rows, 8)})
        del model
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096)
    assert resident[-1] - resident[1] < 40e6


def test_a_large_result_takes_the_buffer_of_a_larger_one_whatever_its_plans_bounds():
    model = braze.load(graphs.model("(float[N,4096] x) => (float[N,4096] y) { y = Neg(x) }"), device="cpu")
    places = set()
    for rows in (600, 550, 300):
        x = graphs.random(rows, 4096)
        y = model.run({"x": x})["y"]
        np.testing.assert_array_equal(y, -x)
        places.add(y.ctypes.data)
        del y
    assert len(places) == 1
