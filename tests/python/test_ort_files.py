"""Models in onnxruntime's own format, as it saves them."""

import graphs
import numpy as np
import onnx
import onnxruntime
import pytest
from networks import CONVOLUTIONAL, TRANSFORMER
from nodes import Node

import braze

LEVELS = onnxruntime.GraphOptimizationLevel


def saved(source, path, level=LEVELS.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)
    return path


@pytest.mark.parametrize("level", [LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_EXTENDED], ids=["plain", "fused"])
@pytest.mark.parametrize(
    ("source", "shape"),
    [(CONVOLUTIONAL, (2, 3, 12, 12)), (TRANSFORMER, (2, 8, 64))],
    ids=["convolutional", "transformer"],
)
def test_a_file_and_its_bytes_give_the_originals_results(source, shape, level, tmp_path, device):
    path, inputs = saved(source, tmp_path / "model.ort", level), {"x": graphs.random(*shape)}
    for model in (path, path.read_bytes()):
        graphs.assert_close(
            braze.load(model, device=device).run(inputs), graphs.onnxruntime_outputs(source, inputs), 1e-4
        )


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("branches", {"x": graphs.random(3, 2), "c": np.array(True)}), ("labels", {"x": graphs.random(1, 2)})],
)
def test_subgraphs_strings_sequences_and_maps(name, inputs, root):
    path = str(root / "tests/fuzz/seeds/ort" / f"{name}.ort")
    ours, theirs = braze.InferenceSession(path), onnxruntime.InferenceSession(path)
    for found, expected in zip(
        ours.get_inputs() + ours.get_outputs(), theirs.get_inputs() + theirs.get_outputs(), strict=True
    ):
        assert (found.name, found.type, found.shape) == (expected.name, expected.type, expected.shape)
    for found, expected in zip(ours.run(None, inputs), theirs.run(None, inputs), strict=True):
        assert found == pytest.approx(expected) if isinstance(expected, np.ndarray) else found == expected


def test_metadata_is_kept(tmp_path):
    model = onnx.load_from_string(CONVOLUTIONAL)
    model.doc_string, model.graph.doc_string, model.model_version = "a model", "a graph", 7
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    found = braze.InferenceSession(str(saved(model.SerializeToString(), tmp_path / "model.ort"))).get_modelmeta()
    assert (found.description, found.graph_description, found.version) == ("a model", "a graph", 7)
    assert found.custom_metadata_map == {"labels": "cat,dog"}


def test_a_truncated_file_says_so(tmp_path):
    whole = saved(CONVOLUTIONAL, tmp_path / "model.ort").read_bytes()
    for size in (8, 40, len(whole) // 2):
        with pytest.raises(braze.Error, match="truncated or damaged"):
            braze.load(whole[:size])


def test_a_blocked_layout_is_refused_with_the_way_to_a_portable_file():
    with pytest.raises(braze.Error, match=r"nchwc\.ReorderInput; .* save it again with ORT_ENABLE_EXTENDED"):
        Node("ReorderInput", graphs.random(1, 8, 2, 2), domain="com.microsoft.nchwc").run()


def test_a_case_may_hold_an_ort_file(cli, tmp_path):
    x = graphs.random(2, 3)
    saved(Node("Neg", x).source, tmp_path / "model.ort")
    (tmp_path / "test_data_set_0").mkdir()
    for name, array in [("input", x), ("output", -x)]:
        onnx.save_tensor(onnx.numpy_helper.from_array(array), tmp_path / "test_data_set_0" / f"{name}_0.pb")
    result = cli("test", tmp_path, "--device", "cpu")
    assert result.returncode == 0, result.stdout
