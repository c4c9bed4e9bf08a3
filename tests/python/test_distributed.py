"""Data-parallel training under mpirun."""

import contextlib
import json
import os
import pickle
import signal
from pathlib import Path

import graphs
import numpy as np
import pytest
import ranks
from commands import assert_fails
from learning import MODEL, assert_near, initializers, read_safetensors

import braze

CONVOLUTIONAL = """(float[n,2,4,4] x) => (float[n,3] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, kernel)  b = BatchNormalization(c, scale, shift, mean, variance)
    r = Relu(b)  f = Flatten(r)  a = Gemm(f, wide, bias)  h = Tanh(a)  y = MatMul(h, last) }"""
DROPPING = """(float[n,4] x) => (float[n,3] y) {
    a = MatMul(x, w1)  b = BatchNormalization(a, scale, shift, mean, variance)  d = Dropout(b)  y = MatMul(d, w2) }"""


def norm(channels):
    ones, zeros = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    return {"scale": ones, "shift": zeros, "mean": zeros, "variance": ones}


def convolutional(width=6, seed=0):
    shapes = {"kernel": (4, 2, 3, 3), "wide": (64, width), "bias": (width,), "last": (width, 3)}
    weights = {name: graphs.random(*shape, seed=seed) / np.float32(shape[0] ** 0.5) for name, shape in shapes.items()}
    return graphs.model(CONVOLUTIONAL, **weights, **norm(4))


def prepare(folder, source, count, *sample):
    """The start of a command that trains the model on so many samples, some of which have no label."""
    (folder / "model.onnx").write_bytes(source)
    labels = np.random.default_rng(0).integers(-1, 3, count)
    np.savez(folder / "data.npz", x=graphs.random(count, *sample), labels=labels)
    np.savez(folder / "test.npz", x=graphs.random(11, *sample), labels=np.arange(11) % 3)
    return ["train", folder / "model.onnx", "--data", folder / "data.npz", "--threads", 1]


def figures(output):
    """The numbers in the epochs' lines."""
    words = [word.strip(",;%") for line in output.splitlines()[:-1] for word in line.split()]
    return [float(word) for word in words if word.replace(".", "").isdigit()]


def compare_with_one_rank(cli, folder, count, flags, width=6, env=None):
    command = [*prepare(folder, convolutional(width), 50, 2, 4, 4), "--validate", folder / "test.npz"]
    command += ["--batch", 12, "--epochs", 2, "--lr", 0.02, "--momentum", 0.9, "--clip-norm", 2]
    alone = cli(*command, "--device", "cpu", "-o", folder / "alone.onnx")
    job = ranks.run(
        *[ranks.braze(*command, *flags, "--batch-norm", "shared", "-o", folder / "job.onnx")] * count, env=env
    )
    assert (alone.returncode, job.returncode) == (0, 0), job.stderr
    start, expected, found = (initializers(folder / f"{name}.onnx") for name in ("model", "alone", "job"))
    assert_near({name: found[name] - start[name] for name in start}, {n: expected[n] - start[n] for n in start}, 1e-3)
    assert len(figures(job.stdout)) == 8
    np.testing.assert_allclose(figures(job.stdout), figures(alone.stdout), rtol=1e-4)
    return job


@ranks.needs_mpi
@pytest.mark.parametrize(("count", "width"), [(2, 9000), (4, 6)], ids=["2 ranks and several buckets", "4 ranks"])
def test_ranks_end_with_the_weights_of_one_on_the_combined_batch(count, width, cli, tmp_path):
    assert compare_with_one_rank(cli, tmp_path, count, ["--device", "cpu"], width).stderr == ""


@ranks.needs_mpi
@pytest.mark.parametrize("sets", [("cuda", "nccl"), ("hip", "rccl")], ids=lambda sets: sets[1])
def test_on_stand_in_gpus_the_collectives_are_recorded(sets, cli, only, tmp_path):
    environment = only(*sets, STAND_IN_TELL_CAPTURES="1")
    job = compare_with_one_rank(cli, tmp_path, 2, ["--device", "gpu", "--engines", "fuser"], env=environment)
    assert set(job.stderr.splitlines()) == {"stand-in: a collective is captured"}


@ranks.needs_mpi
def test_ranks_that_share_a_stand_in_gpu_go_through_host_memory(cli, only, tmp_path):
    job = compare_with_one_rank(
        cli, tmp_path, 2, ["--device", "gpu"], env=only("cuda", "nccl", STAND_IN_SHARED_GPU="1")
    )
    assert (
        job.stderr == "braze: note: gradients go through host memory: ncclCommInitRank failed: Duplicate GPU detected\n"
    )


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("route", ["nccl", "mpi"])
def test_one_rank_on_a_gpu_takes_the_route_of_many(route, cli, tmp_path):
    if route == "nccl" and "NCCL was not found" in cli("doctor").stdout:
        pytest.skip("needs NCCL")
    command = [
        *prepare(tmp_path, convolutional(9000), 50, 2, 4, 4),
        "--batch",
        10,
        "--lr",
        0.02,
        "--batch-norm",
        "shared",
    ]
    for name, environment in ("plain", {}), ("routed", {"BRAZE_COLLECTIVES": route, "NCCL_SOCKET_IFNAME": "lo"}):
        result = cli(*command, "--device", "gpu", "-o", tmp_path / name, env=os.environ | environment)
        assert result.returncode == 0, result.stderr
    start, plain, routed = (initializers(tmp_path / name) for name in ("model.onnx", "plain", "routed"))
    assert_near({name: routed[name] - start[name] for name in start}, {n: plain[n] - start[n] for n in start}, 1e-2)


# Each rank takes the steps that it is given, and leaves what each gave, and at the end its own score of a batch.
STEPS = """
import pathlib, pickle, sys
import braze

path = pathlib.Path(sys.argv[1]) / str(braze.rank())
source, settings, batches = pickle.loads(path.read_bytes())
trainer = braze.Trainer(source, threads=1, **settings)
told = []
for x, labels in batches:
    try:
        told.append(trainer.step({"x": x}, labels))
    except braze.Error as error:
        told.append(str(error))
trainer.save(path.with_suffix(".onnx"))
x, labels = (array[:1] * 0 + 1 for array in batches[0])
path.write_bytes(pickle.dumps((told, trainer.steps, trainer.evaluate({"x": x}, labels))))
"""


def take_steps(folder, sources, batches, env=None, **settings):
    for rank, own in enumerate(zip(sources, batches, strict=True)):
        (folder / str(rank)).write_bytes(pickle.dumps((own[0], {"device": "cpu", "lr": 0.1} | settings, own[1])))
    result = ranks.run(*[ranks.python(STEPS, folder)] * len(sources), env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(len(sources))]


@ranks.needs_mpi
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_trainers_start_alike_weigh_unequal_batches_and_fail_together(device, only, tmp_path):
    """Only the first rank's batch changes its size, so on a GPU the ranks would record at different steps."""
    x, labels = graphs.random(6, 2, 4, 4), np.arange(6) % 3
    cuts = [(slice(0, size), slice(5, 6)) for size in (3, 3, 3, 5, 3, 5)]
    batches = [[(x[cut[rank]], labels[cut[rank]]) for cut in cuts] for rank in range(2)]
    batches[0][2:2] = [(x[:3], labels[:3])] * 3
    batches[1][2:2] = [(x[5:] * np.nan, labels[5:]), (x[5:], labels[:2]), (x[5:], labels[5:] + 9)]
    batches[0].append(batches[0][0])
    sources = [convolutional(), convolutional(seed=1)]
    first, second = take_steps(tmp_path, sources, batches, only("cuda", "nccl"), device=device, batch_norm="shared")

    assert (first[0][:-1], *first[1:]) == second
    assert "the loss is NaN" in first[0][2]
    assert first[0][3].startswith("rank 1: ")
    assert "labels have shape" in first[0][3]
    assert "past the last class" in first[0][4]
    assert "rank 1 has ended" in first[0][-1]
    alone = braze.Trainer(sources[0], device="cpu", lr=0.1)
    losses = [alone.step({"x": x[np.r_[cut]]}, labels[np.r_[cut]]) for cut in cuts]
    np.testing.assert_allclose(second[0][:2] + second[0][5:], losses, rtol=1e-4)
    alone.save(tmp_path / "alone.onnx")
    assert_near(initializers(tmp_path / "0.onnx"), initializers(tmp_path / "alone.onnx"))
    assert not (tmp_path / "1.onnx").exists()


@ranks.needs_mpi
def test_an_index_out_of_range_on_one_rank_changes_nothing_on_any(tmp_path):
    source = graphs.model("(int64[n] x) => (float[n,3] y) { y = Gather(w, x) }", w=graphs.random(4, 3))
    good, bad = (np.array([1]), np.array([2])), (np.array([4]), np.array([2]))
    first, second = take_steps(tmp_path, [source] * 2, [[good, good], [bad, good]])
    assert first == second
    assert first[0][0].startswith("rank 1: ")
    assert "an index is out of range" in first[0][0]
    assert first[0][1] == pytest.approx(braze.Trainer(source, device="cpu").evaluate({"x": good[0]}, good[1]))


# One rank's calls of its driver fail in turn, from a step's last one back, until one is not made good by another try.
# That is the wait for the update. Every rank then tries to go on, and to save.
FAILING = """
import contextlib, ctypes, os, pathlib, sys
import braze, numpy as np

folder, failing = pathlib.Path(sys.argv[1]), int(sys.argv[2])
trainer = braze.Trainer(folder / "model.onnx", device="cuda", lr=0.1)
driver = ctypes.CDLL(os.environ["BRAZE_LIBRARY_PATH"].split(":")[0] + "/libcuda.so.1")
calls_left = ctypes.c_long.in_dll(driver, "stand_in_calls_left")
batch = {"x": np.array([braze.rank()])}, np.array([2])

@contextlib.contextmanager
def telling():
    try:
        yield
    except braze.Error as error:
        print(braze.rank(), error, flush=True)

for _ in range(5):
    calls_left.value = 10**6
    trainer.step(*batch)
calls = 10**6 - calls_left.value
trainer.save_checkpoint(folder / "before")
trainer.save_checkpoint(folder / "after")
with telling():
    for call in range(calls, 0, -1):
        calls_left.value = call if braze.rank() == failing else 0
        trainer.step(*batch)
with telling():
    trainer.step(*batch)
with telling():
    trainer.save_checkpoint(folder / "after")
"""


@ranks.needs_mpi
@pytest.mark.parametrize("failing", [0, 1])
def test_no_rank_saves_after_one_has_failed_in_the_middle_of_a_step(failing, only, tmp_path):
    source = graphs.model("(int64[n] x) => (float[n,3] y) { y = Gather(w, x) }", w=graphs.random(4, 3))
    (tmp_path / "model.onnx").write_bytes(source)
    result = ranks.run(*[ranks.python(FAILING, tmp_path, failing)] * 2, env=only("cuda", "nccl"))
    told = [line for line in result.stdout.splitlines() if line.startswith(str(failing))]
    assert "Synchronize" in told[0]
    assert "neither goes on nor saves" in told[1]
    assert result.returncode != 0
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


@ranks.needs_mpi
def test_local_batch_norm_keeps_the_mean_of_the_ranks_statistics(tmp_path):
    x, labels = graphs.random(2, 4, 2, 4, 4), np.arange(4) % 3
    first, second = take_steps(tmp_path, [convolutional()] * 2, [[(own, labels)] for own in x])
    assert first == second
    apart = []
    for own in x:
        trainer = braze.Trainer(convolutional(), device="cpu", lr=0.1)
        trainer.step({"x": own}, labels)
        trainer.save(tmp_path / "apart.onnx")
        apart.append(initializers(tmp_path / "apart.onnx"))
    assert_near(initializers(tmp_path / "0.onnx"), {name: (apart[0][name] + apart[1][name]) / 2 for name in apart[0]})


def rank_processes(job):
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):  # it has ended
            if f"\nPPid:\t{job.pid}\n" in status.read_text():
                yield int(status.parent.name)


@ranks.needs_mpi
def test_a_job_that_is_killed_or_interrupted_ends_and_resumes_with_the_same_bits(tmp_path):
    source = graphs.model(DROPPING, w1=graphs.random(4, 6), w2=graphs.random(6, 3), **norm(6))
    command = [*prepare(tmp_path, source, 400, 4), "--device", "cpu", "--deterministic", "--optimizer", "adam"]
    checkpoint = tmp_path / "broken.onnx.checkpoint"

    def start(name, epochs, *flags):
        return ranks.start(
            *[ranks.braze(*command, "--batch", 8, "--epochs", epochs, "-o", tmp_path / name, *flags)] * 2
        )

    def break_off(number, *flags):
        job = start("broken.onnx", 10**6, *flags)
        assert job.stdout.readline().startswith("epoch ")
        os.kill(max(rank_processes(job)), number)
        return ranks.finish(job, timeout=60)

    assert break_off(signal.SIGKILL).returncode != 0
    interrupted = break_off(signal.SIGINT, "--resume")
    saved = read_safetensors(checkpoint)
    assert interrupted.returncode == 1
    assert interrupted.stderr.count("braze: ") == 1
    assert f"braze: interrupted after step {saved['braze/steps']};" in interrupted.stderr
    epochs = saved["braze/position"] // 400 + 2
    for job in start("broken.onnx", epochs, "--resume"), start("whole.onnx", epochs):
        assert ranks.finish(job).returncode == 0
    assert (tmp_path / "broken.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert checkpoint.read_bytes() == (tmp_path / "whole.onnx.checkpoint").read_bytes()


@ranks.needs_mpi
@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--data", "absent.npz"], 1, "rank 1: absent.npz"),
        (["--lr", "0.5"], 1, "the ranks differ"),
        (["--batch", "3"], 2, "rank 1: --batch: found 3, but expected a multiple of the 2 ranks"),
    ],
)
def test_a_mistake_on_one_rank_is_told_once(flags, status, message, tmp_path):
    command = ranks.braze(*prepare(tmp_path, MODEL, 40, 4), "--device", "cpu", "-o", tmp_path / "out")
    result = ranks.run(command, [*command, *flags])
    assert (result.returncode, result.stdout, result.stderr.count("braze: ")) == (status, "", 1)
    assert f"braze: {message}" in result.stderr


def test_a_rank_without_the_module_says_so_or_trains_apart(cli, tmp_path):
    command = [*prepare(tmp_path, MODEL, 40, 4), "--device", "cpu", "-o", tmp_path / "out"]
    launched = os.environ | {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2", "BRAZE_MPI_MODULE": "/absent"}
    assert_fails(cli(*command, env=launched), "rank 1 of 2", "the MPI module cannot be loaded", "libopenmpi-dev")
    assert cli(*command, env=launched | {"BRAZE_COLLECTIVES": "off"}).returncode == 0
    assert initializers(tmp_path / "out").keys() == initializers(tmp_path / "model.onnx").keys()
    result = cli(*command, "--overwrite", env=os.environ | {"BRAZE_COLLECTIVES": "gloo"})
    assert_fails(result, "BRAZE_COLLECTIVES", "gloo", status=2)


def test_ranks_on_one_machine_divide_its_gpus_and_processors(cli, only, tmp_path):
    (tmp_path / "model.onnx").write_bytes(graphs.model("(float[2] x) => (float[2] y) { y = Identity(x) }"))

    def device_of(local_rank, device):
        place = {"RANK": 7, "SIZE": 2000, "LOCAL_RANK": local_rank, "LOCAL_SIZE": 1000}
        launched = {f"OMPI_COMM_WORLD_{name}": str(number) for name, number in place.items()}
        environment = only("cuda", STAND_IN_THREE_CARDS="1", **launched)
        return cli("bench", tmp_path / "model.onnx", "--runs", 1, "--device", device, env=environment).stdout

    assert "on cuda:2 " in device_of(2, "auto")
    assert "on cuda:1 " in device_of(4, "cuda")
    assert "on cuda:0 " in device_of(2, "cuda:0")
    assert ", 1 thread)" in device_of(2, "cpu")


def test_a_sum_starts_before_the_backward_pass_has_ended(cli, tmp_path):
    text = "(float[2,4] x) => (float[2,1024] y) { a = MatMul(x, first)  h = Tanh(a)  y = MatMul(h, last) }"
    (tmp_path / "model.onnx").write_bytes(
        graphs.model(text, first=graphs.random(4, 512), last=graphs.random(512, 1024))
    )
    flags = ["--train", "--profile", "--json", "--runs", 1, "--device", "cpu"]
    result = cli("bench", tmp_path / "model.onnx", *flags, env=os.environ | {"BRAZE_COLLECTIVES": "mpi"})
    steps = json.loads(result.stdout)["steps"]
    order = [step["choice"].split(",")[0] if step["engine"] == "ranks" else step["what"] for step in steps]
    backward = [name for name in order[order.index("all_reduce") :] if name in ("matmul", "start_sum", "await")]
    assert backward[-5:] == ["start_sum", "matmul", "start_sum", "await", "await"]


def test_lazy_embeddings_are_refused(monkeypatch):
    monkeypatch.setenv("BRAZE_COLLECTIVES", "mpi")
    with pytest.raises(braze.Error, match="cannot be lazy"):
        braze.Trainer(MODEL, device="cpu", embeddings="lazy")
