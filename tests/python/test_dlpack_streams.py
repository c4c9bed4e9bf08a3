"""Braze's work is ordered against the streams of those who give it GPU tensors and those who take them.

The other party here is the driver itself. The stand-in puts work off until something waits for it, so there a missing
wait always gives wrong numbers.
"""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import graphs
import numpy as np
import pytest

import braze
from braze._extension import c

pytestmark = pytest.mark.gpu

NEGATE = graphs.model("(float[4] x) => (float[4] y) { y = Neg(x) }")
X = np.float32([1, 2, 3, 4])
CALLS = {
    "create": ("cuStreamCreate", "hipStreamCreateWithFlags"),
    "destroy": ("cuStreamDestroy_v2", "hipStreamDestroy"),
    "copy": ("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync"),
    "wait": ("cuStreamSynchronize", "hipStreamSynchronize"),
}


def on_gpu(array):
    model = braze.load(NEGATE, device="gpu")
    model.run({"x": -array})
    return c.from_value(c.context_get_output(model._context(), "y", c.ON_DEVICE))


def address(tensor):
    return c.value_data(tensor._value)


def numbers(tensor):
    return np.from_dlpack(tensor, device="cpu").tolist()


class Stream:
    """Another library's stream, which does not wait for the default one."""

    def __init__(self):
        self.is_hip = braze.load(NEGATE, device="gpu").device.startswith("hip")
        name = "libamdhip64.so" if self.is_hip else "libcuda.so"
        loaded = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if name in line)
        self.driver, self.handle = ctypes.CDLL(next(loaded), os.RTLD_NOLOAD), c_void_p()
        if not self.is_hip:
            context = c_void_p()
            assert self.driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
            assert self.driver.cuCtxPushCurrent_v2(context) == 0
        self.call("create", byref(self.handle), 1)

    def call(self, name, *arguments):
        assert self.driver[CALLS[name][self.is_hip]](*arguments) == 0

    def copy(self, to, source):
        self.call("copy", c_void_p(to), c_void_p(source), c_size_t(X.nbytes), self.handle)

    def wait(self):
        self.call("wait", self.handle)

    def close(self):
        self.call("destroy", self.handle)
        if not self.is_hip:
            assert self.driver.cuCtxPopCurrent_v2(byref(c_void_p())) == 0


@pytest.fixture
def stream():
    opened = Stream()
    yield opened
    opened.close()


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_an_output_is_not_overwritten_while_its_consumer_still_reads_it(stream, max_version):
    model, seen = braze.load(NEGATE, device="gpu"), on_gpu(0 * X)
    inputs = [on_gpu(X * turn) for turn in range(1, 6)]
    for turn in range(1, 5):  # the plan is recorded on the way
        y = model.run({"x": inputs[turn - 1]})["y"]
        capsule, source = y.__dlpack__(stream=stream.handle.value, max_version=max_version), address(y)
        stream.copy(address(seen), source)
        del y, capsule
        assert address(model.run({"x": inputs[turn]})["y"]) == source, "the memory should be used again"
        stream.wait()
        assert numbers(seen) == (-X * turn).tolist()


def test_state_is_not_overwritten_while_a_consumer_still_reads_it(stream):
    source = graphs.model("(float[4] x, float[4] total) => (float[4] next) { next = Add(total, x) }")
    model, seen, x = braze.load(source, device="gpu", state={"total": "next"}), on_gpu(0 * X), on_gpu(X)
    for turn in range(1, 12, 3):
        total = model.run({"x": x}, ["next"])["next"]
        capsule = total.__dlpack__(stream=stream.handle.value)
        stream.copy(address(seen), address(total))
        del total, capsule
        for _ in range(2):  # state is updated in place, or takes two buffers in turn
            model.run({"x": x})
        stream.wait()
        assert numbers(seen) == (X * turn).tolist()


def test_a_copy_sees_what_the_consumers_stream_has_written(stream):
    tensor, later = on_gpu(0 * X), on_gpu(X)
    numbers(tensor)  # the first copy allocates, which may wait
    stream.copy(address(tensor), address(later))

    class Asking:
        def __dlpack__(self, **options):
            return tensor.__dlpack__(**options | {"stream": stream.handle.value})

    assert np.from_dlpack(Asking(), device="cpu").tolist() == X.tolist()


def produced_on(stream, tensor):
    """A producer with DLPack's C exchange functions, as PyTorch has, whose current stream is `stream`."""
    api, name = ctypes.pythonapi, b"dlpack_exchange_api"
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_SetName", api))
    new = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(("PyCapsule_New", api))

    @ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, ctypes.POINTER(c_void_p))
    def share(_, managed):
        capsule = tensor.__dlpack__(max_version=(1, 0))
        managed[0] = pointer_of(capsule, b"dltensor_versioned")
        return rename(capsule, b"used_dltensor_versioned")

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(c_void_p))
    def current_stream(_type, _index, found):
        found[0] = stream.handle.value
        return 0

    version_1 = 1
    table = (c_void_p * 7)(
        version_1, None, None, ctypes.cast(share, c_void_p), None, None, ctypes.cast(current_stream, c_void_p)
    )

    class Producer:
        kept = (table, name, share, current_stream)
        __dlpack__ = None
        __dlpack_c_exchange_api__ = new(table, name, None)

    return Producer()


def reader(kind):
    """A function that gives the sum of a tensor, as that part of Braze reads it."""
    source = graphs.model("(float[4] x) => (float y) { p = Mul(x, w) y = ReduceSum<keepdims = 0>(p) }", w=X / X)
    if kind == "trainer":
        trainer = braze.Trainer(source, device="gpu", loss="output")
        return lambda x: trainer.evaluate({"x": x})
    if kind == "workspace":
        workspace = braze.Workspace("gpu")
        return lambda x: workspace.feed("x", x) or workspace.fetch("x").sum()
    model = braze.load(source, device="gpu")
    if kind == "gradients":
        return lambda x: sum(numbers(model.gradients({"x": x}, {"y": np.float32(1)}, "w")["w"]))
    return lambda x: numbers(model.run({"x": x})["y"])


@pytest.mark.parametrize("kind", ["run", "gradients", "trainer", "workspace"])
def test_an_input_is_read_after_its_producer_has_written_it(stream, kind):
    read, x, sources = reader(kind), on_gpu(0 * X), [on_gpu(X * turn) for turn in range(4)]
    producer = produced_on(stream, x)
    for turn, source in enumerate(sources):
        stream.copy(address(x), address(source))
        assert read(producer) == X.sum() * turn


@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorch_reads_an_output_that_it_has_dropped(own_stream):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    model = braze.load(NEGATE, device="gpu")
    first, second = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    consumer, producer = torch.cuda.Stream() if own_stream else None, torch.cuda.Stream()
    for _ in range(4):
        torch.cuda.synchronize()
        with torch.cuda.stream(consumer):
            y = torch.from_dlpack(model.run({"x": first})["y"])
            torch.cuda._sleep(200_000_000)
            seen = y.clone()
            del y
        with torch.cuda.stream(producer):
            model.run({"x": second})
        torch.cuda.synchronize()
        assert seen.tolist() == [-1] * 4


def test_a_cupy_stream_may_be_dropped_before_the_array():
    cupy = pytest.importorskip("cupy")
    model = braze.load(NEGATE, device="gpu")
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.from_dlpack(model.run({"x": cupy.asarray(X)})["y"])
    assert y.tolist() == (-X).tolist()
    del y
    assert numbers(model.run({"x": cupy.asarray(-X)})["y"]) == X.tolist()
