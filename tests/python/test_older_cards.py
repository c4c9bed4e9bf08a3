"""Which engine each generation of NVIDIA's cards gets, and BRAZE_CUDA_CAPABILITY."""

import json

import graphs
import numpy as np
import pytest


def product(rows, depth, columns):
    return graphs.model(f"(float[{rows}, {depth}] x) => (y) {{ y = MatMul(x, w) }}", w=graphs.random(depth, columns))


@pytest.fixture
def engines(cli, tmp_path):
    def plan(source, precision, env):
        (tmp_path / "model.onnx").write_bytes(source)
        flags = ("--device", "cuda", "--precision", precision, "--format", "json")
        result = cli("plan", tmp_path / "model.onnx", *flags, env=env)
        assert result.returncode == 0, result.stderr
        return {step["engine"] for step in json.loads(result.stdout)["steps"]}

    return plan


@pytest.mark.parametrize(
    ("asked", "precision", "engine"),
    [("", "fp32", "mma"), ("7.5", "fp32", "cublas"), ("7.5", "fp16", "mma"), ("8.0", "bf16", "mma")],
)
def test_a_lower_capability_has_only_its_own_tensor_cores(engines, only, asked, precision, engine):
    env = only("cuda", "cublas", STAND_IN_CAPABILITY="86", BRAZE_CUDA_CAPABILITY=asked)
    assert engine in engines(product(40, 16, 24), precision, env)


@pytest.mark.parametrize(("libraries", "engine"), [(("cuda", "cublas"), "cublas"), (("cuda",), "mma")])
def test_a_large_product_is_left_to_the_library_if_there_is_one(engines, only, libraries, engine):
    assert engine in engines(product(1024, 512, 512), "fp16", only(*libraries))


@pytest.mark.parametrize("asked", ["8", "80", "8.00", "8.x", "-7.5", "3.5", "8.9", "9.0"])
def test_a_capability_that_the_card_lacks_is_refused(cli, only, tmp_path, asked):
    (tmp_path / "model.onnx").write_bytes(product(40, 16, 24))
    env = only("cuda", STAND_IN_CAPABILITY="86", BRAZE_CUDA_CAPABILITY=asked)
    result = cli("plan", tmp_path / "model.onnx", "--device", "cuda", env=env)
    assert result.returncode != 0
    assert f'BRAZE_CUDA_CAPABILITY is "{asked}", but must be the 8.6' in result.stderr


def test_a_cache_keeps_the_capabilities_apart(cli, only, tmp_path):
    (tmp_path / "model.onnx").write_bytes(product(40, 16, 24))
    np.save(tmp_path / "x.npy", graphs.random(40, 16))

    def runs(asked, **more):
        env = only("cuda", STAND_IN_CAPABILITY="86", BRAZE_CUDA_CAPABILITY=asked, **more)
        flags = ("-i", tmp_path / "x.npy", "--device", "cuda", "--precision", "fp16", "--cache", tmp_path / "cache")
        return cli("run", tmp_path / "model.onnx", *flags, env=env).returncode == 0

    assert runs("8.0")
    assert runs("8.0", STAND_IN_NO_COMPILING="1")
    assert not runs("", STAND_IN_NO_COMPILING="1")
    doctor = cli("doctor", env=only("cuda", STAND_IN_CAPABILITY="86", BRAZE_CUDA_CAPABILITY="7.5"))
    assert "as 7.5" in doctor.stdout
