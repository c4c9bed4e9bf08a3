"""Jobs of Caffe2 nets on named nodes, and the operators that exchange blobs."""

import json

import numpy as np
import pytest
import ranks
from nets import op

import braze

WORLD = op("CreateCommonWorld", "", "world", 'engine: "MPI"')


def on(node):
    return f'device_option {{ node_name: "{node}" }}'


def fill(name, values, fields=""):
    return op("GivenTensorFill", "", name, fields, shape=[len(values)], values=[float(value) for value in values])


def write(folder, **nets):
    for name, text in nets.items():
        (folder / name).write_text(text)
    return [str(folder / name) for name in nets]


def test_a_job_lists_its_nodes_and_their_nets(tmp_path):
    shared, whole, mixed, inherited = write(
        tmp_path,
        shared=WORLD,
        whole=fill("x", [1], on("elsewhere")),
        mixed=fill("x", [1], on("b")) + fill("x", [2], on("a")) + fill("y", [2], on("b")),
        inherited=fill("x", [1]) + on("c"),
    )
    job = braze.Job()
    job.add(shared)
    job.add(whole, node="a")
    for net in (mixed, inherited, shared):
        job.add(net)
    assert job.nodes() == ["a", "b", "c"]
    assert job.nets("a") == [shared, whole, mixed, shared]
    assert job.nets("b") == [shared, mixed, shared]
    assert job.nets("c") == [shared, inherited, shared]
    with pytest.raises(braze.Error, match="3 nodes, but 1 rank"):
        job.run(braze.Workspace("cpu"))


def test_a_damaged_net_leaves_the_job_as_it_was(tmp_path):
    job = braze.Job()
    with pytest.raises(braze.Error, match="line 2"):
        job.add(write(tmp_path, net=fill("x", [1], on("a")) + "op {")[0], node="a")
    assert job.nodes() == []


def test_one_node_needs_no_mpi(device, tmp_path):
    job, ws = braze.Job(), braze.Workspace(device)
    net = WORLD + fill("x", [1, 2], on("other")) + op("Allreduce", "world x", "x") + op("Barrier", "world", "")
    job.add(write(tmp_path, net=net)[0], node="only")
    job.run(ws)
    assert ws.fetch("x").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("operator", "reason"),
    [
        (op("SendTensor", "world x", "", dst=1, tag=0), "another rank"),
        (op("ReceiveTensor", "world x", "x src tag"), "another rank"),
        (op("CreateCommonWorld", "", "pair", size=2, rank=0), "rank 0 of 1"),
    ],
)
def test_a_lone_process_has_no_partner(operator, reason):
    with pytest.raises(braze.Error, match=reason):
        braze.Workspace("cpu").run((WORLD + fill("x", [1]) + operator).encode())


RANK = """
import json, os, sys, braze
job, ws = braze.Job(), braze.Workspace(sys.argv[1])
for net in sys.argv[3:]:
    job.add(net)
for _ in range(2):
    job.run(ws)
with open(sys.argv[2] + os.environ["OMPI_COMM_WORLD_RANK"], "w") as file:
    json.dump({name: ws.fetch(name).tolist() for name in ws.blobs()}, file)
"""


@ranks.needs_mpi
def test_ranks_exchange_blobs(device, tmp_path):
    start = (
        WORLD + fill("x", [1, 2], on("server")) + fill("x", [10, 20], on("left")) + fill("x", [100, 200], on("right"))
    )
    start += fill("raw", [0, 0], on("server")) + fill("shaped", [0], on("server"))
    start += op("ConstantFill", "", "zero", value=0, dtype=2) + op("ConstantFill", "", "nine", value=9, dtype=2)
    messages = op("Barrier", "world", "") + op("SendTensor", "world x", "", on("left"), dst=0, tag=7, raw_buffer=1)
    messages += op("MPISendTensor", "world x zero nine", "", on("right"))
    messages += op("MPIReceiveTensor", "world shaped", "shaped from_a tag_a", on("server"), tag=9)
    messages += op("ReceiveTensor", "world raw", "raw from_b tag_b", on("server"), src=1, raw_buffer=1)
    collectives = op("MPIAllreduce", "world x", "sum") + op("Allgather", "world x", "all") + op("Copy", "x", "copy")
    collectives += op("Broadcast", "world x", "x", root=1) + op("Allreduce", "world x copy", "x copy")
    nets = write(tmp_path, start=start, messages=messages, collectives=collectives)
    result = ranks.run(*[ranks.python(RANK, device, tmp_path / "blobs", *nets)] * 3)
    assert result.returncode == 0, result.stderr
    server, *others = (json.loads((tmp_path / f"blobs{rank}").read_text()) for rank in range(3))
    received = {"shaped": [100, 200], "from_a": 2, "tag_a": 9, "raw": [10, 20], "from_b": 1, "tag_b": 7}
    assert {name: server[name] for name in received} == received
    assert not any(blobs.keys() & received for blobs in others)
    for blobs in (server, *others):
        np.testing.assert_array_equal([blobs["sum"], blobs["x"], blobs["copy"]], [[111, 222], [141, 282], [141, 282]])
        assert blobs["all"] == [1, 2, 10, 20, 100, 200]
