"""Models that ask for too much, and values that cross from one segment to another."""

import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import graphs
import nets
import numpy as np
import pytest

import braze

COUNTER = graphs.model("""(int64 turns) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
    y = Loop<body = b (int64 i, bool go, int64 v) => (bool go, int64 next) { next = Add(v, one) }>(turns, "", zero)
}""")


def test_a_time_limit_stops_an_endless_loop_and_the_model_still_works():
    model = braze.load(COUNTER, device="cpu", time_limit=0.5)
    with pytest.raises(braze.CancelledError, match=r"Loop.*time limit of 0.5 seconds"):
        model.run({"turns": np.array(2**62)})
    assert model.run({"turns": np.array(3)})["y"] == 3


def test_another_thread_cancels_a_run_and_no_later_one(device):
    model = braze.load(COUNTER, device=device)
    with ThreadPoolExecutor(1) as thread:
        endless = thread.submit(model.run, {"turns": np.array(2**62)})
        while not wait([endless], timeout=0.02).done:
            model.cancel()
        with pytest.raises(braze.CancelledError, match="the run was cancelled"):
            endless.result()
        model.cancel()
        assert thread.submit(model.run, {"turns": np.array(3)}).result()["y"] == 3


def test_a_run_stops_between_the_steps_of_one_plan():
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, x0)" for i in range(2000))  # minutes, on this engine
    source = graphs.model(f"(float[200, 200] x0) => (x2000) {{ {nodes} }}")
    model = braze.load(source, device="cpu", engines="reference", time_limit=0.1)
    with pytest.raises(braze.CancelledError):
        model.run({"x0": np.eye(200, dtype=np.float32)})


@contextmanager
def ctrl_c_soon():
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        yield
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_ctrl_c_stops_a_run():
    model = braze.load(COUNTER, device="cpu")
    for _ in range(2):
        with ctrl_c_soon(), pytest.raises(KeyboardInterrupt):
            model.run({"turns": np.array(2**62)})
    assert model.run({"turns": np.array(3)})["y"] == 3


def slow_workspace():
    workspace = braze.Workspace("cpu", engines="reference")
    workspace.feed("x", np.eye(200, dtype=np.float32))
    workspace.feed("y", np.ones((200, 200), np.float32))
    return workspace, (nets.op("MatMul", "y x", "y") * 2000 + nets.op("Negative", "y", "y")).encode()  # for minutes


def test_another_thread_cancels_a_net_and_no_blob_changes():
    workspace, net = slow_workspace()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(workspace.run, net)
        while not wait([running], timeout=0.02).done:
            workspace.cancel()
    with pytest.raises(braze.CancelledError):
        running.result()
    workspace.cancel()
    workspace.run(nets.op("Add", "y y", "z").encode())
    assert (workspace.fetch("z") == 2).all()


def test_ctrl_c_stops_a_net():
    workspace, net = slow_workspace()
    with ctrl_c_soon(), pytest.raises(KeyboardInterrupt):
        workspace.run(net)


def test_the_command_takes_a_time_limit(cli, tmp_path):
    (tmp_path / "counter.onnx").write_bytes(COUNTER)
    np.save(tmp_path / "turns.npy", np.array(2**62))
    result = cli("run", tmp_path / "counter.onnx", "-i", tmp_path / "turns.npy", "--time-limit", "0.05")
    assert result.returncode == 1
    assert "time limit of 0.05 seconds" in result.stderr


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_a_time_limit_is_a_number_of_seconds(seconds):
    with pytest.raises(braze.Error, match=r"time-limit: found .* expected seconds"):
        braze.load(COUNTER, time_limit=seconds)


HUGE = {
    "output": "y = ConstantOfShape(size)",
    "folded": "r = Range(zero, count, one)  s = Mul(r, r)  m = ReduceMax(s)  y = Add(x, m)",
    "operand": "r = Range(zero, count, one)  s = Mul(r, r)  y = Gather(s, x)",
    "shape": "c = Expand(one, size)  m = ReduceMax(c)  y = Reshape(x, m)",
}


@pytest.mark.parametrize("nodes", HUGE.values(), ids=HUGE)
def test_a_small_file_cannot_fold_into_a_huge_tensor(nodes, device):
    numbers = {"zero": np.array(0), "one": np.array(1), "count": np.array(2**31), "size": np.array([2**31])}
    model = braze.load(graphs.model(f"(int64[1] x) => (y) {{ {nodes} }}", **numbers), device=device)
    with pytest.raises(braze.Error, match=r"constant of shape 2147483648 from \d+ bytes .* limit is 4 GiB"):
        model.run({"x": np.array([0])})


def test_random_numbers_that_decide_a_shape_are_drawn_once(device):
    source = graphs.model("""() => (float[200] r, int64[1, ?] at) <bool yes = {1}, float half = {0.5}> {
        r, at = If<then_branch = t () => (u, n) {
                       u = RandomUniform<shape = [200]>()  k = Less(u, half)  n = NonZero(k) },
                   else_branch = e () => (half, half) {}>(yes) }""")
    model = braze.load(source, device=device)
    runs = [model.run({}) for _ in range(5)]
    for outputs in runs:
        np.testing.assert_array_equal(outputs["at"], np.nonzero(outputs["r"] < 0.5))
    assert not np.array_equal(runs[0]["r"], runs[1]["r"])


def test_a_weight_reaches_the_host_whichever_way_the_run_came(device):
    """Only strings are reshaped on the host, so only then is `w` there before the last node needs it."""
    source = graphs.model("""(x) => (s, y) <int64[1] w = {2}> {
        r = Reshape(x, w)
        s = SequenceConstruct(r)
        y = SequenceConstruct(w) }""")
    model = braze.load(source, device=device)
    for x in (np.array(["a", "b"], object), graphs.random(2)):
        assert model.run({"x": x})["y"] == [2]
