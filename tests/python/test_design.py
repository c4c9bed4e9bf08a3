"""What the design promises from the start: changing shapes, shapes that depend on data, control flow, threads, fork."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest

import braze

CLASSIFIER = graphs.model(
    """(float[N,3,24,24] x) => (float[N,10] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        n = Shape<end = 1>(p)
        shape = Concat<axis = 0>(n, rest)
        flat = Reshape(p, shape)
        logits = MatMul(flat, head)
        y = Softmax(logits)
    }""",
    w=graphs.random(16, 3, 3, 3),
    b=graphs.random(16),
    rest=np.array([-1]),
    head=graphs.random(16 * 12 * 12, 10) / 400,
)


def check_runs(source, all_inputs, **options):
    model = braze.load(source, **options)
    for inputs in all_inputs:
        graphs.assert_close(model.run(inputs), graphs.onnxruntime_outputs(source, inputs))


@pytest.mark.parametrize("bounds", [None, {"N": 16}], ids=["learnt", "given"])
def test_one_model_at_three_batch_sizes(bounds, device):
    batches = [graphs.random(size, 3, 24, 24, seed=seed) for seed in range(3) for size in (1, 7, 3)]
    check_runs(CLASSIFIER, [{"x": x} for x in batches], device=device, bounds=bounds)


def test_nonzero_in_mid_graph(device):
    source = graphs.model(
        """(float[12,4] x, float limit) => (float[?,5] y, int64[1] count) {
            sums = ReduceSum<keepdims = 0>(x, one)
            large = Greater(sums, limit)
            found = NonZero(large)
            rows = Squeeze(found, zero)
            picked = Gather(x, rows)
            product = MatMul(picked, w)
            y = Tanh(product)
            count = Shape(rows)
        }""",
        zero=np.array([0]),
        one=np.array([1]),
        w=graphs.random(4, 5),
    )
    limits = (0, 1, -100, 100, 0)  # some rows, fewer, all, none, and some again
    inputs = [{"x": graphs.random(12, 4), "limit": np.array(limit, np.float32)} for limit in limits]
    check_runs(source, inputs, device=device)


def test_a_loop_that_the_data_may_end(device):
    source = graphs.model(
        """(int64 trips, float[2,4] x, float limit) => (float[2,4] last, float[?] totals) {
            last, totals = Loop(trips, yes, x) <body = b (int64 i, bool going, float[2,4] h) =>
                                                         (bool again, float[2,4] next, float total) {
                mixed = MatMul(h, w)
                step = Sigmoid(mixed)
                next = Add(h, step)
                total = ReduceSum<keepdims = 0>(next)
                again = Less(total, limit)
            }>
        }""",
        yes=np.array(True),
        w=graphs.random(4, 4) / 4,
    )
    cases = [(1, 1e9), (6, 1e9), (50, 20), (3, 1e9)]
    inputs = [{"trips": np.array(n), "x": graphs.random(2, 4), "limit": np.array(top, np.float32)} for n, top in cases]
    check_runs(source, inputs, device=device)


def test_threads_share_one_model(device):
    model = braze.load(CLASSIFIER, device=device, threads=2)
    inputs = [{"x": graphs.random(1 + seed % 3, 3, 24, 24, seed=seed)} for seed in range(12)]
    expected = [graphs.onnxruntime_outputs(CLASSIFIER, each) for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(model.run, inputs * 8), expected * 8, strict=True):
            graphs.assert_close(found, wanted)


FORK = """
import os, signal, sys
import numpy as np
import braze

model = braze.load(sys.stdin.buffer.read(), device=sys.argv[1], threads=2)
inputs = {"x": np.random.default_rng(0).standard_normal((32, 3, 24, 24), np.float32)}
before = model.run(inputs)["y"]
if os.fork() == 0:
    signal.alarm(60)
    try:
        print("child", np.allclose(model.run(inputs)["y"], before))
    except braze.Error:
        print("child refused")
    del model
    sys.exit()
print("status", os.wait()[1], "parent", np.allclose(model.run(inputs)["y"], before))
"""


def test_fork_after_load(device):
    """CUDA does not survive a fork, so there the child gets an error instead of a hang or a crash."""
    done = subprocess.run([sys.executable, "-c", FORK, device], input=CLASSIFIER, capture_output=True, timeout=120)
    child = "child True" if device == "cpu" else "child refused"
    assert done.stdout.decode().splitlines() == [child, "status 0 parent True"], done.stderr.decode()
