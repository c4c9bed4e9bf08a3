"""Tensors of other libraries go in without a copy, and results on the GPU come out the same way."""

import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest

import braze
from braze._extension import c

NEGATE = graphs.model("(float[] x) => (float[] y) { y = Neg(x) }")


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)


producers = pytest.mark.parametrize("producer", [Producer, OldProducer])


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return module


@producers
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:], np.s_[:, ::2], np.s_[:0]], ids=str)
def test_a_host_tensor_goes_in(producer, view, device):
    x = graphs.random(4, 6)[view]
    y = braze.load(NEGATE, device=device).run({"x": producer(x)})["y"]
    np.testing.assert_array_equal(y, -x, strict=True)


@pytest.mark.parametrize("producer", [Producer, OldProducer, np.asarray])
def test_an_input_is_shared_and_then_given_back(producer):
    x = graphs.random(5)
    watched = weakref.ref(x)
    value = c.input_value("x", producer(x), None, set())
    assert c.value_data(value) == x.ctypes.data
    del x
    assert watched() is not None
    del value
    assert watched() is None


@producers
def test_a_result_outlives_its_lender(producer):
    """Uses a host value, so that the lending is tested without a GPU too."""
    model = braze.load(NEGATE, device="cpu")
    model.run({"x": graphs.random(2, 3)})
    value = c.context_get_output(model._context(), "y", c.ON_HOST)
    tensor = braze.DeviceTensor(value)
    assert (tensor.shape, tensor.dtype) == ((2, 3), np.float32)
    producer(tensor).__dlpack__()  # a capsule that nobody takes
    shared = np.from_dlpack(producer(tensor))
    assert shared.ctypes.data == c.value_data(value)
    del model, value, tensor
    gc.collect()
    np.testing.assert_array_equal(shared, -graphs.random(2, 3))


def fetch(model, place):
    """The last run's output, wherever it is wanted: a way to and from the GPU that needs no other library."""
    return c.from_value(c.context_get_output(model._context(), "y", place))


def lent(device):
    """A model, and its output for `graphs.random(2, 3)` as a DeviceTensor, which on the CPU wraps host memory."""
    model = braze.load(NEGATE, device=device)
    model.run({"x": graphs.random(2, 3)})
    return model, braze.DeviceTensor(c.context_get_output(model._context(), "y", c.ON_DEVICE))


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_that_dies_with_an_exception_on_its_way_keeps_it_and_frees_the_tensor(max_version, device):
    model, tensor = lent(device)
    address = c.value_data(tensor._value)
    with pytest.raises(ZeroDivisionError):
        print(tensor.__dlpack__(max_version=max_version), 1 / 0)
    del tensor
    model.run({"x": graphs.random(2, 3)})
    assert c.value_data(c.context_get_output(model._context(), "y", c.ON_DEVICE)) == address


@pytest.mark.gpu
def test_a_consumers_refusal_reaches_the_caller():
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(lent("gpu")[1])


@pytest.mark.parametrize("copy", [None, True])
def test_a_consumer_may_ask_for_the_cpu(copy, device):
    tensor = lent(device)[1]
    array = np.from_dlpack(tensor, device="cpu", copy=copy)
    np.testing.assert_array_equal(array, -graphs.random(2, 3), strict=True)
    assert (array.ctypes.data == c.value_data(tensor._value)) == (device == "cpu" and not copy)


@pytest.mark.gpu
def test_a_copy_stays_on_the_gpu_and_what_cannot_be_done_is_refused():
    model, tensor = lent("gpu")

    class Copier(Producer):
        def __dlpack__(self, **options):
            return self.tensor.__dlpack__(**options, copy=True)

    streams = set()
    assert c.value_data(c.input_value("x", Copier(tensor), None, streams)) != c.value_data(tensor._value)
    assert streams == {0}
    y = model.run({"x": Copier(tensor)})["y"]
    np.testing.assert_array_equal(np.from_dlpack(y, device="cpu"), graphs.random(2, 3))
    with pytest.raises(BufferError, match="without a copy"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match=r"not to \(2, 7\)"):
        tensor.__dlpack__(dl_device=(2, 7))


def test_a_pytorch_tensor_goes_in_without_its_python_methods():
    torch = pytest.importorskip("torch", minversion="2.10")

    class Silent(torch.Tensor):
        def __dlpack__(self, **options):
            raise AssertionError("the C exchange functions were not used")

    x = torch.randn(4, 6)
    y = braze.load(NEGATE, device="cpu").run({"x": x.as_subclass(Silent)})["y"]
    np.testing.assert_array_equal(y, -x.numpy())
    np.testing.assert_array_equal(braze.load(NEGATE, device="cpu").run({"x": x.T})["y"], -x.numpy().T)
    with pytest.raises(braze.Error, match='input "x"'):
        braze.load(NEGATE, device="cpu").run({"x": x.to_sparse()})


@pytest.mark.gpu
@producers
def test_a_gpu_result_feeds_the_next_run(producer):
    model, x = braze.load(NEGATE, device="gpu"), graphs.random(3, 5)
    model.run({"x": x})
    y = model.run({"x": producer(fetch(model, c.ON_DEVICE))})["y"]
    place = (2 if model.device.startswith("cuda") else 10, 0)
    assert (type(y), y.shape, y.__dlpack_device__()) == (braze.DeviceTensor, (3, 5), place)
    model.run({"x": producer(y)})
    np.testing.assert_array_equal(fetch(model, c.ON_HOST), -x)
    with pytest.raises(braze.Error, match="GPU"):
        braze.load(NEGATE, device="cpu").run({"x": y})


@pytest.mark.gpu
@producers
def test_gpu_tensors_stay_on_the_gpu(producer, torch):
    model, x = braze.load(NEGATE, device="gpu"), torch.randn(3, 5, device="cuda")
    y = model.run({"x": producer(x)})["y"]
    again = model.run({"x": y})["y"]
    assert isinstance(y, braze.DeviceTensor)
    assert torch.from_dlpack(y).data_ptr() == torch.from_dlpack(producer(y)).data_ptr()
    assert torch.equal(torch.from_dlpack(y), -x)
    assert torch.equal(torch.from_dlpack(again), x)


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_run_waits_for_the_producer(own_stream, torch):
    model, x = braze.load(NEGATE, device="gpu"), torch.zeros(1000, device="cuda")
    model.run({"x": x})
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
        y = model.run({"x": x})["y"]
    assert torch.from_dlpack(y).eq(-1).all()


@pytest.mark.gpu
def test_a_run_is_enqueued_in_the_callers_stream(torch):
    model, x, stream = braze.load(NEGATE, device="cuda"), torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    context, value = model._context(), model._input_value("x", x, set())
    c.context_set_input(context, "x", value)
    with torch.cuda.stream(stream):
        for number in range(4):  # the first turns plan, record and allocate, any of which may wait
            stream.synchronize()
            torch.cuda._sleep(200_000_000)
            x.fill_(number)
            c.context_enqueue(context, stream.cuda_stream)
            y = fetch(model, c.ON_DEVICE)
            is_pending = not stream.query()
            assert torch.from_dlpack(y).eq(-number).all()
    assert is_pending


@pytest.mark.gpu
def test_a_fault_in_an_enqueued_run_fails_the_wait():
    model = braze.load(graphs.model("(float[2] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }"), device="gpu")
    context = model._context()
    with model._bind(
        {"x": graphs.random(2), "at": np.array([2])}, set(), context, c.context_set_input, c.context_follow
    ):
        c.context_enqueue(context, 0)
        with pytest.raises(braze.Error, match="out of range"):
            c.context_wait(context)


@pytest.mark.gpu
def test_a_thread_keeps_its_current_cuda_context():
    """A new thread has none. One that was left with ours would find the runtime's calls going to our GPU."""
    if "CUDAExecutionProvider" not in braze.get_available_providers():
        pytest.skip("only CUDA has such contexts")

    def contexts_after_each_call():
        current, seen = ctypes.c_void_p(), []
        model = braze.load(NEGATE, device="cuda")
        for call in (lambda: None, lambda: model.run({"x": graphs.random(3)}), model.reset):
            call()
            assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(current)) == 0
            seen.append(current.value)
        return seen

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(contexts_after_each_call).result() == [None] * 3


@pytest.mark.gpu
def test_a_strided_gpu_tensor_is_refused(torch):
    with pytest.raises(braze.Error, match=r'"x".*contiguous'):
        braze.load(NEGATE, device="gpu").run({"x": torch.ones(8, device="cuda")[::2]})
