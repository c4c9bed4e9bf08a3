"""Which tensors a trainer changes."""

import graphs
import numpy as np
import onnx
import pytest
import ranks
from learning import assert_near, initializers, read_safetensors, saved

import braze

pytestmark = pytest.mark.filterwarnings("ignore:not trained")
R = graphs.random
# The stored checkpoints come from this model and batch, so neither may change.
TEXT = """(float[n, 2] x) => (y) <float[2] mean = {0.5, 0.25}, float[2, 3] w = {1, 2, 3, 4, 5, 6},
    float[3] b = {0, 1, 0}, float[3] mask = {1, 0, 1}, float heat = {0.5}> {
    c = Sub(x, mean)  a = Gemm(c, w, b)  m = Mul(a, mask)  y = Mul(m, heat) }"""
MODEL = graphs.model(TEXT)
BATCH = {"x": np.array([[0.5, -1], [1, 0.25]], np.float32)}, np.array([2, 0])
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


def trained(trainer, folder):
    trainer.save_checkpoint(folder / "checkpoint")
    names = read_safetensors(folder / "checkpoint")
    return {name.removeprefix("weight/") for name in names if name.startswith("weight/")}


def recorded(signature="", **infos):
    model = onnx.load_from_string(MODEL)
    model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    for name, (key, value) in infos.items():
        model.graph.value_info.add(name=name).metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def test_buffers_stay_and_are_listed(tmp_path, device):
    with pytest.warns(UserWarning, match="also_train names them: mean, mask$"):
        trainer = braze.Trainer(MODEL, optimizer="adamw", weight_decay=0.1, lr=0.1, device=device)
    before = saved(trainer, tmp_path)
    trainer.step(*BATCH)
    after = saved(trainer, tmp_path)
    assert {name for name in before if (before[name] != after[name]).any()} == {"w", "b"}
    assert trainer.untrained == ["mean", "mask"]


def test_a_setting_adds_them(tmp_path):
    trainer = braze.Trainer(MODEL, also_train=["m*", "!mask", "heat"], freeze="b", lr=0.1, device="cpu")
    assert (trained(trainer, tmp_path), trainer.untrained) == ({"mean", "w", "heat"}, ["mask"])
    trainer.step(*BATCH)
    assert saved(trainer, tmp_path)["heat"] != 0.5
    with pytest.raises(braze.Error, match='also_train: no weight matches "maks"'):
        braze.Trainer(MODEL, also_train="maks", device="cpu")


# Each follows h = Gemm(x, w0, b0). Names that start with "p" are parameters, and those with "k" are not.
LAYERS = {
    "linear": ("t = Transpose(p)  m = MatMul(h, t)  y = Add(pb, m)", {"p": (4, 4), "pb": (4,)}),
    "a mask after a bias": ("y = Add(h, k)", {"k": (4,)}),
    "an attention mask": ("t = Transpose(h)  s = MatMul(t, h)  y = Add(s, k)", {"k": (1, 4)}),
    "a table after a product": ("m = MatMul(h, p)  y = Add(m, k)", {"p": (4, 4), "k": (4, 4)}),
    "embedding": ("i = ArgMax<axis = 1, keepdims = 0>(h)  y = Gather(p, i)", {"p": (4, 4)}),
    "layer norm": ("y = LayerNormalization(h, p, pb)", {"p": (4,), "pb": (4,)}),
    "layer norm in parts": (
        "q = Mul(h, h)  v = ReduceMean(q)  s = Sqrt(v)  u = Div(h, s)  z = Mul(u, p)  a = Add(z, pb)  y = Mul(a, k)",
        {"p": (4,), "pb": (4,), "k": (4,)},
    ),
    "RMS norm in parts": (
        "q = Mul(h, h)  v = ReduceMean(q)  s = Sqrt(v)  r = Reciprocal(s)  u = Mul(h, r)  y = Mul(p, u)",
        {"p": (4,)},
    ),
    "a stored variance": ("s = Sqrt(kv)  u = Div(h, s)  y = Mul(u, k)", {"kv": (4,), "k": (4,)}),
    "joined weights": ("j = Concat<axis = 1>(p, pb)  y = MatMul(h, j)", {"p": (4, 2), "pb": (4, 2)}),
    "slope": ("y = PRelu(h, p)", {"p": (4,)}),
}


@pytest.mark.parametrize(("nodes", "shapes"), LAYERS.values(), ids=LAYERS)
def test_without_a_record_layers_decide(tmp_path, nodes, shapes):
    stored = {name: R(*shape) for name, shape in shapes.items()}
    model = graphs.model(f"(float[4, 4] x) => (y) {{ h = Gemm(x, w0, b0)  {nodes} }}", w0=R(4, 4), b0=R(4), **stored)
    trainer = braze.Trainer(model, device="cpu")
    assert trained(trainer, tmp_path) == {"w0", "b0"} | {name for name in shapes if name[0] == "p"}
    assert trainer.untrained == [name for name in shapes if name[0] == "k"]


SIGNATURE = """
# inputs
p_mask: PARAMETER target='mask'
p_heat: PARAMETER target='heat'
p_fc_weight: PARAMETER target='fc.weight'
b_b: BUFFER target='b' persistent=True
c_lifted: CONSTANT_TENSOR target='lifted'
x: USER_INPUT
"""
FOLDED = "pkg.onnxscript.optimizer.folded_from"
RECORDS = {
    "signature": (recorded(SIGNATURE), {"w", "mask", "heat"}),
    "kinds": (recorded(mean=(KIND, "PARAMETER"), w=(KIND, "BUFFER")), {"mean", "b"}),
    "folded": (
        recorded(SIGNATURE, mean=(FOLDED, "['fc.weight', 'val_3']"), w=(FOLDED, "['lifted']")),
        {"mean", "mask", "heat"},
    ),
    "folded from both": (recorded(SIGNATURE, mean=(FOLDED, "['fc.weight', 'lifted']")), {"w", "mask", "heat"}),
    "unreadable": (recorded("'\n: PARAMETER target='", w=(FOLDED, "'")), {"w", "b"}),
}


@pytest.mark.parametrize(("model", "names"), RECORDS.values(), ids=RECORDS)
def test_the_exporters_record_comes_first(tmp_path, model, names):
    assert trained(braze.Trainer(model, device="cpu"), tmp_path) == names


def adam(model, device, **settings):
    return braze.Trainer(model, optimizer="adam", lr=0.25, device=device, **settings)


def test_a_checkpoint_of_format_1_with_buffers_opens_whole_and_goes_on(root, tmp_path, device):
    old = root / "tests/data/format1-buffers.checkpoint"
    unbroken, resumed = adam(MODEL, device, also_train="mean,mask"), adam(MODEL, device)
    losses = [unbroken.step(*BATCH) for _ in range(6)]
    resumed.step(*BATCH)
    resumed.save_checkpoint(tmp_path / "new")
    resumed.load_checkpoint(old)
    assert (trained(resumed, tmp_path), resumed.untrained) == ({"mean", "w", "b", "mask"}, [])
    np.testing.assert_equal(read_safetensors(tmp_path / "checkpoint"), read_safetensors(old))
    assert [resumed.step(*BATCH) for _ in range(3)] == pytest.approx(losses[3:], rel=1e-4)
    assert_near(saved(resumed, tmp_path), saved(unbroken, tmp_path))
    resumed.load_checkpoint(tmp_path / "new")
    assert resumed.untrained == ["mean", "mask"]
    assert saved(resumed, tmp_path)["mask"].tolist() == [1, 0, 1]


def test_it_opens_though_a_scalar_parameter_is_now_trained_too(root, tmp_path):
    trainer = adam(recorded(SIGNATURE), "cpu")
    trainer.step(*BATCH)
    trainer.load_checkpoint(root / "tests/data/format1-buffers.checkpoint")
    assert (trainer.steps, saved(trainer, tmp_path)["heat"]) == (3, 0.5)


def test_a_checkpoint_does_not_thaw_what_is_frozen(root):
    trainer = adam(MODEL, "cpu", freeze="mask")
    with pytest.raises(braze.Error, match="it has 12 weights and moments, but this trainer has 9"):
        trainer.load_checkpoint(root / "tests/data/format1-buffers.checkpoint")
    assert trainer.untrained == ["mean"]


def test_the_command_lists_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    np.savez("data.npz", **BATCH[0], labels=BATCH[1])
    result = cli(
        *[
            "train",
            "m.onnx",
            "--data",
            "data.npz",
            "--batch",
            "2",
            "-o",
            "out.onnx",
            "--device",
            "cpu",
            "--also-train",
            "mean",
        ]
    )
    assert (result.returncode, result.stderr) == (0, "braze: note: not trained, unless --also-train names them: mask\n")


@ranks.needs_mpi
def test_all_ranks_take_up_the_buffers_of_a_checkpoint(root, tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL)
    old, output = root / "tests/data/format1-buffers.checkpoint", tmp_path / "out.onnx"
    (tmp_path / "out.onnx.checkpoint").write_bytes(old.read_bytes())
    np.savez(tmp_path / "data.npz", **BATCH[0], labels=BATCH[1])
    flags = ["--batch", 2, "--optimizer", "adam", "--lr", 0.25, "--device", "cpu", "--threads", 1]
    command = ranks.braze("train", tmp_path / "m.onnx", "--data", tmp_path / "data.npz", "-o", output, *flags)
    refused = ranks.run(command, command)
    assert (refused.returncode, refused.stderr.count("add --resume")) == (1, 1)
    assert ranks.run(*[[*command, "--resume"]] * 2).returncode == 0
    alone = adam(MODEL, "cpu")
    alone.load_checkpoint(old)
    alone.step(*BATCH)
    assert_near(initializers(output), saved(alone, tmp_path))
