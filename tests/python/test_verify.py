"""braze verify, with faults planted in the stand-in GPU and in the models themselves."""

import graphs
import numpy as np
import pytest
from networks import CONVOLUTIONAL, TRANSFORMER


@pytest.fixture
def verify(cli, tmp_path, only):
    def run(source, *flags, **variables):
        (tmp_path / "model.onnx").write_bytes(source)
        return cli("verify", tmp_path / "model.onnx", *flags, env=only("hip", **variables))

    return run


@pytest.mark.parametrize("device", ["cpu", "hip"])
@pytest.mark.parametrize("source", [CONVOLUTIONAL, TRANSFORMER], ids=["convolutional", "transformer"])
def test_a_sound_run_passes(verify, source, device):
    result = verify(source, "--device", device)
    assert (result.returncode, result.stdout) == (0, "the outputs match the reference within 0.0001\n")


def test_a_wrong_kernel_is_named(verify):
    result = verify(CONVOLUTIONAL, "--device", "hip", "--engines", "rocblas", STAND_IN_WRONG_PRODUCT="1")
    assert result.returncode == 1
    assert 'first to differ: "z", from node "z" (MatMul)' in result.stdout
    assert "at fault: engine rocblas" in result.stdout
    assert 'output "y" differs' in result.stderr


def test_a_pass_that_changes_a_result_is_named(verify):
    """With no tolerance, folding a scale into the weights is a change, and only the fused plan has it."""
    text = "(float[4,32] x) => (float[4,8] y) { p = MatMul(x, w) y = Mul(p, s) }"
    source = graphs.model(text, w=graphs.random(32, 8), s=graphs.random(8))
    result = verify(source, "--device", "cpu", "--engines", "reference", "--tolerance", "0")
    assert result.returncode == 1
    assert 'first to differ: "y"' in result.stdout
    assert 'at fault: the pass "fold scales and biases"' in result.stdout


def test_the_first_overflow_in_float16_is_found(verify):
    text = "(float[4,32] x) => (float[4,8] y) { a = Abs(x) big = MatMul(a, w) y = MatMul(big, small) }"
    source = graphs.model(text, w=np.full((32, 8), 3e4, np.float32), small=graphs.random(8, 8) / 100)
    result = verify(source, "--device", "hip", "--precision", "fp16")
    assert result.returncode == 1
    assert (
        'first to differ: "big", from node "big" (MatMul), with 32 elements that are NaN or infinite' in result.stdout
    )
    assert "it is right in fp32" in result.stdout


def listed_errors(result):
    assert (result.returncode, result.stderr) == (0, "")
    return {name: float(error) for error, _, name in map(str.split, result.stdout.splitlines()[1:-1])}


def test_low_precision_lists_each_operators_error(verify):
    errors = listed_errors(verify(TRANSFORMER, "--device", "hip", "--precision", "fp16"))
    assert list(errors) == list("nqkspahgy")
    assert 1e-5 < errors["y"] < 2e-2


# Of 7 bits, since onnxruntime's sums of 8-bit ones saturate with AVX2.
X, CODES = graphs.random(4, 32), np.random.default_rng(0).integers(-63, 64, (32, 8), np.int8)
QUANTISED = {
    "pairs": "q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) w = DequantizeLinear(codes, small)"
    " y = MatMul(d, w)",
    "operators": "q = QuantizeLinear(x, step, zero) p = QLinearMatMul(q, step, zero, codes, small, none, coarse, zero)"
    " y = DequantizeLinear(p, coarse, zero)",
    "dynamic": "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, codes, z) f = Cast <to = 1> (p)"
    " both = Mul(s, small) y = Mul(f, both)",
}


@pytest.mark.parametrize("form", QUANTISED)
def test_a_quantised_model_lists_each_operators_error_against_fp32(verify, tmp_path, form):
    scales = {"step": np.float32(0.05), "small": np.float32(0.01), "coarse": np.float32(0.2)}
    constants = {**scales, "zero": np.uint8(128), "none": np.int8(0), "codes": CODES}
    source = graphs.model(f"(float[4,32] x) => (float[4,8] y) {{ {QUANTISED[form]} }}", **constants)
    np.save(tmp_path / "x.npy", X)
    errors = listed_errors(verify(source, "--device", "cpu", "-i", tmp_path / "x.npy"))
    in_fp32, quantised = X @ (CODES * scales["small"]), graphs.onnxruntime_outputs(source, {"x": X})["y"]
    assert errors["y"] == pytest.approx(np.abs(quantised - in_fp32).max() / np.abs(in_fp32).max(), rel=0.06)
    assert 1e-3 < errors["q"] < 4e-3
