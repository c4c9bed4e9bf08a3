"""The operators through which ranks exchange tensors, with one rank and with several that run different graphs."""

import os
import pickle

import numpy as np
import onnx
import pytest
import ranks

import braze

# Each rank runs its own model three times, and leaves the last outputs and any gradients that are asked for.
RUN = """
import pathlib, pickle, sys
import braze

path = pathlib.Path(sys.argv[1]) / str(braze.rank())
source, inputs, seeds = pickle.loads(path.read_bytes())
model = braze.load(source, device=sys.argv[2], threads=1)
for _ in range(3):
    outputs = model.run(inputs)
path.write_bytes(pickle.dumps(outputs | (model.gradients(inputs, seeds, wrt=["x"]) if seeds else {})))
"""


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "braze": 1]> g {text}').SerializeToString()


def run_job(folder, jobs, device="cpu", **options):
    """`jobs` has each rank's model, inputs and output gradients."""
    for rank, job in enumerate(jobs):
        (folder / str(rank)).write_bytes(pickle.dumps(job))
    result = ranks.run(*[ranks.python(RUN, folder, device)] * len(jobs), **options)
    return result, [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(len(jobs))]


@pytest.fixture(params=["cpu", "nccl", "rccl", "host memory"])
def setting(request, only):
    """A device and an environment. The GPUs are stand-ins."""
    return {
        "cpu": ("cpu", os.environ),
        "nccl": ("cuda", only("cuda", "nccl", BRAZE_COLLECTIVES="nccl")),
        "rccl": ("hip", only("hip", "rccl", BRAZE_COLLECTIVES="rccl")),
        "host memory": ("cuda", only("cuda", "nccl", STAND_IN_SHARED_GPU="1")),
    }[request.param]


def test_one_rank_needs_no_mpi(device, monkeypatch):
    monkeypatch.setenv("BRAZE_MPI_MODULE", "/absent")
    source = model("""(float[2] x) => (float[2] mean, float[2] first, float[1,2] all) {
        mean = braze.AllReduce<reduction = "mean">(x)  first = braze.Broadcast(x)  all = braze.AllGather(x) }""")
    outputs = braze.load(source, device=device).run({"x": np.float32([1, 2])})
    assert {name: y.tolist() for name, y in outputs.items()} == {"mean": [1, 2], "first": [1, 2], "all": [[1, 2]]}
    assert (braze.rank(), braze.rank_count()) == (0, 1)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = braze.Broadcast<root = 1>(x)", "names rank 1, but the job has ranks 0 to 0"),
        ("y = Abs(x)  = braze.Send<to = 0>(x)", "this rank itself"),
        ("y = Abs(x)  = braze.Send(x)", '"to"'),
        ('y = braze.AllReduce<reduction = "median">(x)', "median"),
    ],
)
def test_bad_nodes(node, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(model(f"(float[2] x) => (float[2] y) {{ {node} }}"), device="cpu").run({"x": np.float32([1, 2])})


@ranks.needs_mpi
def test_ranks_run_different_graphs(setting, tmp_path):
    """Every rank has the same collectives, some of which only one rank reads, and then its own part of a pipeline."""
    common = """
        sum = braze.AllReduce(x)  again = braze.AllReduce(x)  unused = braze.Broadcast<root = 2>(x)
        counts = Cast<to = 3>(x)  most = braze.AllReduce<reduction = "max">(counts)
        turned = Transpose(x)  all = braze.AllGather(turned)  middle = braze.Broadcast<root = 1>(x)
        shape = Constant<value_ints = [2, 3]>()"""
    parts = [
        """a = Neg(x)  = braze.Send<to = 1, tag = 7>(a)  = braze.Send<to = 1, tag = 7>(a)
           y = braze.Receive<source = 2>(shape)""",
        """a = braze.Receive<source = 0, tag = 7>(shape)  b = braze.Receive<source = 0, tag = 7>(shape)
           y = Mul(a, b)  = braze.Send<to = 2>(y)""",
        "a = braze.Receive<source = 1>(shape)  y = Sum(a, again, unused)  = braze.Send<to = 0>(y)",
    ]
    outputs = "float[2,3] sum, int8[2,3] most, float[3,3,2] all, float[2,3] middle, float[2,3] y"
    sources = [model(f"(float[2,3] x) => ({outputs}) {{ {common} {part} }}") for part in parts]
    x = np.random.default_rng(0).integers(-9, 9, (3, 2, 3)).astype(np.float32)
    jobs = [(source, {"x": own}, None) for source, own in zip(sources, x, strict=True)]
    result, found = run_job(tmp_path, jobs, setting[0], env=setting[1])
    assert (result.returncode, result.stderr) == (0, "")
    last = x[0] ** 2 + x.sum(0) + x[2]
    for own, y in zip(found, [last, x[0] ** 2, last], strict=True):
        expected = {"sum": x.sum(0), "most": x.max(0).astype(np.int8), "all": x.swapaxes(1, 2), "middle": x[1], "y": y}
        for name, array in expected.items():
            np.testing.assert_array_equal(own[name], array, strict=True, err_msg=name)


@ranks.needs_mpi
def test_nan_passes_through_max_and_min(setting, tmp_path):
    source = model("""(float[4] x) => (float[4] most, float[4] least) {
        most = braze.AllReduce<reduction = "max">(x)  least = braze.AllReduce<reduction = "min">(x) }""")
    x = np.float32([[np.nan, 1, 2, -np.inf], [1, np.nan, 3, np.inf]])
    result, found = run_job(tmp_path, [(source, {"x": own}, None) for own in x], setting[0], env=setting[1])
    assert (result.returncode, result.stderr) == (0, "")
    for own in found:
        np.testing.assert_array_equal([own["most"], own["least"]], [x.max(0), x.min(0)])


@ranks.needs_mpi
def test_gradients_are_those_of_all_ranks_outputs(tmp_path):
    source = model("""(double[3] x) => (double[3] mean, double[3] second, double[2,3] all) {
        square = Mul(x, x)  mean = braze.AllReduce<reduction = "mean">(square)
        second = braze.Broadcast<root = 1>(x)  all = braze.AllGather(x) }""")
    rng = np.random.default_rng(0)
    x, mean, second, whole = *rng.standard_normal((3, 2, 3)), rng.standard_normal((2, 2, 3))
    jobs = [(source, {"x": x[r]}, {"mean": mean[r], "second": second[r], "all": whole[r]}) for r in range(2)]
    result, found = run_job(tmp_path, jobs)
    assert (result.returncode, result.stderr) == (0, "")
    for r in range(2):
        np.testing.assert_allclose(found[r]["x"], x[r] * mean.sum(0) + r * second.sum(0) + whole.sum(0)[r], 1e-12)


@ranks.needs_mpi
def test_a_message_of_another_size_ends_the_job(tmp_path):
    sources = [
        model("(float[3] x) => (float[3] y) { = braze.Send<to = 1>(x)  y = braze.AllReduce(x) }"),
        model("(float[3] x) => (float[2] y) { s = Constant<value_ints = [2]>()  y = braze.Receive<source = 0>(s) }"),
    ]
    result, _ = run_job(tmp_path, [(source, {"x": np.ones(3, np.float32)}, None) for source in sources])
    assert result.returncode != 0
    assert "rank 0 has sent 12 bytes with tag 0, but 8 with tag 0 are expected" in result.stderr
