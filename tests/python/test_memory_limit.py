"""The memory limit holds for each kind of work, gives the size wanted, and leaves the model usable."""

import graphs
import nets
import numpy as np
import onnx
import pytest

import braze

MIB = 1 << 20
LIMIT = 16 * MIB
OVER = rf"\d+ bytes are wanted on the (host|GPU), but \d+ of the memory limit's {LIMIT} are in use"
FILL = graphs.model("(float[1] x, int64[1] size) => (y) { y = Expand(x, size) }")


@pytest.fixture(autouse=True)
def no_guard_bytes(monkeypatch):
    monkeypatch.delenv("BRAZE_DEBUG_MEMORY", raising=False)


def fill(model, size):
    return model.run({"x": np.ones(1, np.float32), "size": np.array([size // 4])})["y"]


def test_a_result_past_the_limit_is_refused_with_its_size(device):
    model = braze.load(FILL, device=device, memory_limit="16M")
    place = "host" if device == "cpu" else "GPU"
    with pytest.raises(braze.Error, match=f"{17 * MIB} bytes are wanted on the {place}"):
        fill(model, 17 * MIB)
    assert fill(model, MIB).sum() == MIB // 4


def test_results_count_until_they_are_freed():
    model = braze.load(FILL, device="cpu", memory_limit=LIMIT)
    kept = [fill(model, 5 * MIB) for _ in range(3)]
    with pytest.raises(braze.Error, match=OVER):
        fill(model, 5 * MIB)
    kept.clear()
    assert fill(model, 7 * MIB).size == 7 * MIB // 4


def test_each_model_has_its_own_limit():
    small, free = braze.load(FILL, device="cpu", memory_limit=LIMIT), braze.load(FILL, device="cpu")
    kept = (
        fill(small, 12 * MIB),
        fill(free, 20 * MIB),
        fill(braze.load(FILL, device="cpu", memory_limit=LIMIT), 12 * MIB),
    )
    assert all(array[-1] == 1 for array in kept)


@pytest.mark.parametrize("load", [braze.load, braze.Graph])
def test_loading(load):
    model = onnx.load_from_string(graphs.model("() => (w) {}"))
    parts = onnx.numpy_helper.from_array(np.ones(1, np.float32), "w"), onnx.numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [LIMIT // 2]))
    with pytest.raises(braze.Error, match=OVER):
        load(model.SerializeToString(), memory_limit=LIMIT)


GREEDY = {
    "folding": "r = Range(zero, count, one)  s = Mul(r, r)  i = ArgMax(x)  y = Gather(s, i)",
    "packing": "w = Expand(half, wide)  y = MatMul(x, w)",
    "arena": "c = Expand(x, tall)  s = CumSum(c, zero)  y = ReduceSum(s)",
    "strings": """y = Loop<body = b (i, go, s) => (go, t) { t = StringConcat(s, s) }>(count, "", word)""",
    "many small values": "y = SplitToSequence(many)",
}


@pytest.mark.parametrize("nodes", GREEDY.values(), ids=GREEDY)
def test_running(nodes, device):
    numbers = {"zero": 0, "one": 1, "count": 4 * MIB, "wide": [2, 4 * MIB], "tall": [4 * MIB, 2]}
    weights = {name: np.array(number) for name, number in numbers.items()}
    weights |= {"half": np.array(0.5, np.float32), "word": np.array("a", object)}
    source = graphs.model(f"(float[1, 2] x) => (y) {{ {nodes} }}", many=np.zeros(100_000, np.int8), **weights)
    with pytest.raises(braze.Error, match=OVER):
        braze.load(source, device=device, memory_limit=LIMIT).run({"x": graphs.random(1, 2)})


def test_converting(tmp_path):
    source = graphs.model("(float[1] x) => (y) { y = Add(x, w) }", w=np.ones(LIMIT // 2, np.float32))
    (tmp_path / "m.onnx").write_bytes(source)
    graph = braze.Graph(tmp_path / "m.onnx", memory_limit=LIMIT)
    with pytest.raises(braze.Error, match=r"memory"):
        graph.save(tmp_path / "pair")
    assert not list(tmp_path.glob("pair/*"))


def test_a_workspace():
    workspace = braze.Workspace(device="cpu", memory_limit=LIMIT)
    with pytest.raises(braze.Error, match=OVER):
        workspace.run(nets.op("GaussianFill", "", "y", shape=[LIMIT]).encode())


def test_training(tmp_path, device):
    """The weights are mapped, and count only as the trainer's copy and its two moments."""
    path = tmp_path / "wide.onnx"
    path.write_bytes(graphs.model("(float[n, 1500] x) => (y) { y = MatMul(x, w) }", w=np.ones((1500, 1000), "f")))
    model = braze.load(path, device=device, memory_limit=LIMIT)
    with pytest.raises(braze.Error, match=OVER):
        braze.Trainer(model, optimizer="adam")
    assert model.run({"x": np.ones((1, 1500), np.float32)})["y"][0, 0] == 1500


@pytest.mark.parametrize("kind", ["cpu", "hip"])
def test_the_command(cli, only, tmp_path, kind):
    (tmp_path / "fill.onnx").write_bytes(FILL)
    np.savez(tmp_path / "in.npz", x=np.ones(1, np.float32), size=np.array([LIMIT]))
    flags = "-i", tmp_path / "in.npz", "--device", kind, "--memory-limit", "16M"
    result = cli("run", tmp_path / "fill.onnx", *flags, env=only("hip"))
    assert result.returncode == 1
    assert f"{4 * LIMIT} bytes are wanted on the {'host' if kind == 'cpu' else 'GPU'}" in result.stderr
