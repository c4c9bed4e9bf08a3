"""How much of the process's memory a model's weights take."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import graphs
import numpy as np
import pytest

import braze


def mebibytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def look_up(path, engines):
    before = mebibytes("VmRSS")
    rows = braze.load(path, device="cpu", threads=1, engines=engines).run({"at": np.arange(0, 1 << 16, 20_000)})["y"]
    return rows, mebibytes("VmHWM") - before


def convolve(path, sides):
    model = braze.load(path, device="cpu", threads=1)
    before, choices = mebibytes("RssAnon"), []
    for side in sides:
        inputs = {"x": graphs.random(1, 512, side, side)}
        model.run(inputs)
        choices.append("winograd" in str(model.plan(inputs)))
    return choices, mebibytes("RssAnon") - before


@pytest.fixture
def fresh_process(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")  # so that what is freed leaves the process
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        yield lambda *call: pool.submit(*call).result()


@pytest.mark.parametrize(("engines", "most_copies"), [("fuser", 0.5), ("reference", 1.5)])
def test_an_unaligned_table_is_read_in_place_or_copied_in_pieces(tmp_path, fresh_process, engines, most_copies):
    table = graphs.random(1 << 16, 257)
    sources = (
        graphs.model(f"(int64[?] at) => (y) {{ y = Gather({name}, at) }}", **{name: table}) for name in ("w", "ww")
    )
    (tmp_path / "m.onnx").write_bytes(next(source for source in sources if source.index(table[0].tobytes()) % 4))
    rows, peak = fresh_process(look_up, tmp_path / "m.onnx", engines)
    np.testing.assert_array_equal(rows, table[::20_000])
    assert peak < most_copies * table.nbytes / 2**20


def test_the_weights_of_a_replaced_plan_are_freed(tmp_path, fresh_process):
    text = "(float[1, 512, ?, ?] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    (tmp_path / "m.onnx").write_bytes(graphs.model(text, w=graphs.random(512, 512, 3, 3)))
    choices, replaced = fresh_process(convolve, tmp_path / "m.onnx", [1, 32])
    _, kept = fresh_process(convolve, tmp_path / "m.onnx", [31, 32])
    assert choices == [False, True]
    assert replaced < kept + 4  # the direct form has 9 MiB
