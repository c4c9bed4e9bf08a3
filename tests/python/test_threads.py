"""Threads that run one plan at once, each on inputs and lengths of its own, get what a single thread does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest
from test_interruptions import run_script

import braze

THREADS = 4
SOURCE = graphs.model(
    """(float[n, 16, 8, 8] x) => (float[n, 4, 12] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  t = Tanh(c)  d = Conv<group = 16>(t, depthwise)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)  r = Reshape(p, rows)  m = MatMul(r, v)
        l = LayerNormalization(m, scale)  k = Transpose<perm = [0, 2, 1]>(l)  s = MatMul(l, k)  a = Softmax(s)
        o = MatMul(a, l)  y = CumSum(o, axis) }""",
    w=graphs.random(16, 16, 3, 3) / 12,
    depthwise=graphs.random(16, 1, 3, 3),
    rows=np.array([0, 4, 36]),
    v=graphs.random(36, 12),
    scale=graphs.random(12),
    axis=np.array(1),
)


def race(device, engines, rounds, lengths=3):
    inputs = [{"x": graphs.random(1 + i % lengths, 16, 8, 8, seed=i)} for i in range(THREADS)]
    alone = braze.load(SOURCE, device="cpu")
    expected = [alone.run(each) for each in inputs]
    model, together = braze.load(SOURCE, device=device, engines=engines, threads=2), threading.Barrier(THREADS)

    def serve(number):
        together.wait()
        for turn in range(number, number + rounds):
            graphs.assert_close(model.run(inputs[turn % THREADS]), expected[turn % THREADS], 1e-4)

    for _ in range(2):  # the second threads take over from the first
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(serve, range(THREADS)))


def test_threads_run_the_same_kernels_at_once(device):
    race(device, None, 40)


@pytest.mark.parametrize("engines", ["fuser", "cc", "reference"])
def test_threads_share_the_other_engines_of_the_cpu(engines):
    race("cpu", engines, 8)


@pytest.mark.gpu
def test_threads_share_the_vendors_kernels():
    device = braze.load(SOURCE, device="gpu").device.partition(":")[0]
    race(device, "cudnn,cublas" if device == "cuda" else "miopen,rocblas", 40)


@pytest.mark.parametrize(
    ("device", "libraries", "engines"),
    [("cuda", "cuda cublas cudnn", "cudnn,cublas"), ("hip", "hip", "miopen,rocblas")],
)
def test_the_vendors_stand_ins_get_each_contexts_own_handles(root, only, device, libraries, engines):
    script = f"import test_threads; test_threads.race({device!r}, {engines!r}, rounds=4, lengths=1)"
    run_script(script, root, only(*libraries.split()))
