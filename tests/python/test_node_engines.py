"""A node's own engine list."""

import json

import commands
import graphs
import numpy as np
import pytest

import braze

MODEL = graphs.model(
    """(float[4,8] x) => (float[4,8] y) {
        first = MatMul(x, a)
        bent = Relu(first)
        second = MatMul(bent, b)
        y = Sin(second)
    }""",
    a=graphs.random(8, 8, seed=1),
    b=graphs.random(8, 8, seed=2),
)


@pytest.fixture
def path(tmp_path):
    return commands.save(tmp_path / "model.onnx", MODEL)


@pytest.fixture
def plan(cli, path):
    def steps(*flags, field="engine", device="cpu", **options):
        result = cli("plan", path, "--device", device, "--format", "json", *flags, **options)
        assert result.returncode == 0, result.stderr
        return {step["node"]: step[field] for step in json.loads(result.stdout)["steps"]}

    return steps


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"first": "simd", "second": "simd", "y": "fuser"}),
        (["--node-engines", "second=Reference"], {"first": "simd", "second": "reference", "y": "fuser"}),
        (["--node-engines", "y=reference"], {"first": "simd", "second": "simd", "y": "reference"}),
        (["--node-engines", "y=simd"], {"first": "simd", "second": "simd", "y": "fuser"}),
        (["--node-engines", "bent=reference"], {"first": "simd", "bent": "reference", "second": "simd", "y": "fuser"}),
        (
            ["--node-engines", "first=simd", "--engines", "reference"],
            {"first": "simd", "second": "reference", "y": "reference"},
        ),
        (
            ["--node-engines", "*=reference", "--node-engines", "s*=simd", "--strict"],
            {"first": "reference", "second": "simd", "y": "reference"},
        ),
    ],
)
def test_a_nodes_list_comes_first(plan, flags, expected):
    assert plan(*flags) == expected


def test_the_plan_shows_the_list_with_aliases_resolved(cli, plan, path, only):
    asked = plan("--node-engines", "second=CUDNN,cuBLAS", field="asked_for", device="hip", env=only("hip"))
    assert (asked["first"], asked["second"]) == ("", "miopen,rocblas")
    assert "asks for reference" in cli("plan", path, "--device", "cpu", "--node-engines", "y=reference").stdout


@pytest.mark.parametrize(
    ("flags", "phrase", "status"),
    [
        (["first=fast"], 'unknown engine "fast": cpu has simd, ', 2),
        (["third=simd"], 'matches "third"', 2),
        (["first"], "expected NODE=ENGINE", 2),
        (["y=simd", "--strict"], 'node "y": no engine can run', 1),
        (["first=simd", "--engines", "simd", "--strict"], "add fuser to the list", 1),
    ],
)
def test_errors(cli, path, flags, phrase, status):
    commands.assert_fails(cli("plan", path, "--device", "cpu", "--node-engines", *flags), phrase, status=status)


def test_the_list_is_part_of_a_measured_choices_key(plan, tmp_path):
    flags = "--cache", tmp_path / "cache.sqlite"
    assert plan(*flags, "--tune", field="basis")["second"] == "measured"
    bases = plan(*flags, "--node-engines", "second=reference", field="basis")
    assert (bases["first"], bases["second"]) == ("measured", "guessed")


def test_from_python():
    inputs = {"x": graphs.random(4, 8)}
    model = braze.load(MODEL, device="cpu", node_engines={"first": "reference", "y": ["simd", "reference"]})
    np.testing.assert_allclose(model.run(inputs)["y"], graphs.onnxruntime_outputs(MODEL, inputs)["y"], atol=1e-4)
    with pytest.raises(braze.Error, match="no engine can run"):
        braze.load(MODEL, device="cpu", node_engines={"y": "simd"}, strict=True).run(inputs)
