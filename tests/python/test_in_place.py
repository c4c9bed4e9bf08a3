"""An output that is bound to an input. However the old value is used, the results are those of separate memory."""

import graphs
import numpy as np
import onnx
import pytest

from braze import onnxruntime

WRITE = "y = ScatterElements(x, at, row)"
BODIES = {
    "scatter": f"{WRITE} z = Neg(y)",
    "read later": f"{WRITE} z = Sub(y, x)",
    "product": "y = MatMul(x, x) z = Neg(other)",
    "transposed": "y = Transpose(x) z = Softmax(x)",
    "swapped": "y = Neg(other) z = Neg(x)",
    "swapped views": "y = Transpose(other) z = Transpose(x)",
    "given back": f"{WRITE} z = Identity(x)",
    "one result for both": f"{WRITE} z = Identity(y)",
    "unchanged": "y = Identity(x) z = Add(x, other)",
    "read in a later segment": f"{WRITE} found = NonZero(y) count = Size(found) n = Cast<to = 1>(count) z = Mul(x, n)",
    "passed along by the host": "top = ReduceMax<keepdims = 0>(row) yes = Equal(top, top)"
    "same = If(yes) <then_branch = a () => (float[8,8] s) { s = Identity(x) },"
    "else_branch = b () => (float[8,8] t) { t = Identity(other) }>"
    f"{WRITE} found = NonZero(y) count = Size(found) n = Cast<to = 1>(count) z = Mul(same, n)",
}


def run_in_place(source, inputs, pairs, device):
    """Gives a function that runs the model. `pairs` names the inputs that stay, and the outputs that replace them."""
    provider = {"cpu": "CPU", "cuda": "CUDA", "hip": "ROCM"}[device]
    session = onnxruntime.InferenceSession(source, providers=[f"{provider}ExecutionProvider"])
    binding, values = session.io_binding(), {}
    for name, output in pairs.items():
        values[output] = onnxruntime.OrtValue.ortvalue_from_numpy(
            inputs[name].copy(), "cpu" if device == "cpu" else "cuda"
        )
        binding.bind_ortvalue_input(name, values[output])

    def run(feed):
        for name in feed.keys() - pairs.keys():
            binding.bind_cpu_input(name, feed[name])
        names = [output.name for output in session.get_outputs()]
        for name in names:
            binding.bind_ortvalue_output(name, values[name]) if name in values else binding.bind_output(name)
        session.run_with_iobinding(binding)
        return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))

    return run


@pytest.mark.parametrize("pairs", [{"x": "y"}, {"x": "y", "other": "z"}], ids=["one", "both"])
@pytest.mark.parametrize("body", BODIES)
def test_the_old_value_is_read_before_it_is_replaced(body, pairs, device):
    source = graphs.model(
        "(float[8,8] x, float[8,8] other, float[1,8] row, int64[1,8] at) => (float[8,8] y, float[8,8] z)"
        f"{{ {BODIES[body]} }}"
    )
    feed = {"x": graphs.random(8, 8), "other": graphs.random(8, 8, seed=1)}
    run = run_in_place(source, feed, pairs, device)
    for step in range(3):
        feed |= {"row": graphs.random(1, 8, seed=step), "at": np.full((1, 8), step)}
        expected = graphs.onnxruntime_outputs(source, feed)
        graphs.assert_close(run(feed), expected)
        feed |= {name: expected[output] for name, output in pairs.items()}


def test_a_kv_cache_that_is_its_own_present(device):
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[1,S,32] q, float[1,S,16] k, float[1,S,16] v, float[1,1,40,16] keys, float[1,1,40,16] values,
           int32[1] last, int32 total) => (float[1,S,32] y, float[1,1,40,16] new_keys, float[1,1,40,16] new_values) {
            y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
                q, k, v, keys, values, last, total)
        }""").SerializeToString()
    feed = {name: np.zeros((1, 1, 40, 16), np.float32) for name in ("keys", "values")}
    run, total = run_in_place(source, feed, {"keys": "new_keys", "values": "new_values"}, device), 0
    for count in (14, 1, 1, 1, 3, 1):
        total += count
        feed |= {name: graphs.random(1, count, 32 if name == "q" else 16, seed=total + ord(name)) for name in "qkv"}
        feed |= {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        expected = graphs.onnxruntime_outputs(source, feed)
        graphs.assert_close(run(feed), expected)
        feed |= {"keys": expected["new_keys"], "values": expected["new_values"]}
