"""What host operators prepare once for a model serves every later run and thread, whatever their inputs."""

from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import onnx
import pytest

import braze

WORDS = np.array(["ant", "", "bee", "ant"], object)


def strings(*items):
    return np.array(items, object)


def test_a_vocabulary_is_numbered_once_and_other_strings_each_time():
    text = """(string[n] x, int64[k] at) => (string[m] joined, bool[n, 4] same, string[k] picked) {
        joined = Concat<axis = 0>(words, x)  column = Unsqueeze(x, axes)  same = Equal(column, words)
        picked = Gather(words, at) }"""
    model = braze.load(graphs.model(text, words=WORDS, axes=np.array([1])), device="cpu")
    for x in strings("cow", "bee"), strings("doe", "", "cow"), strings("ant"):
        found = model.run({"x": x, "at": np.array([2, 1, -1])})
        assert found["joined"].tolist() == [*WORDS, *x]
        assert found["same"].tolist() == (x[:, None] == WORDS).tolist()
        assert found["picked"].tolist() == ["bee", "", "ant"]


def test_a_default_that_a_run_replaces_is_not_prepared():
    text = "(string[4] words, int64[1] at) => (string[1] y) { y = Gather(words, at) }"
    model, at = braze.load(graphs.model(text, words=WORDS), device="cpu"), {"at": np.array([2])}
    found = [model.run(at | given)["y"][0] for given in ({}, {"words": strings(*"abcd")}, {})]
    assert found == ["bee", "c", "bee"]


def test_a_label_encoder_goes_either_way_from_run_to_run():
    node = onnx.helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", classes_strings=["a", "b"])
    graph = onnx.helper.make_graph([node], "g", [onnx.ValueInfoProto(name="x")], [onnx.ValueInfoProto(name="y")])
    source = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("ai.onnx.ml", 1)])
    model = braze.load(source.SerializeToString(), device="cpu")
    for _ in range(2):
        assert model.run({"x": strings("b", "z")})["y"].tolist() == [1, -1]
        assert model.run({"x": np.array([0, 5])})["y"].tolist() == ["a", "_Unused"]


def regex(pattern):
    text = f'(string[n] x) => (bool[n] y) {{ y = RegexFullMatch<pattern = "{pattern}">(x) }}'
    return braze.load(graphs.model(text), device="cpu")


def test_threads_share_a_pattern_through_more_text_than_one_matcher_takes():
    model, x = regex("(ab)*c"), strings("ab" * 20_000 + "c", "ab" * 20_000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: model.run({"x": x})["y"].tolist(), range(24))) == [[True, False]] * 24


def test_a_wrong_pattern_fails_every_time():
    model = regex("a(")
    for _ in range(2):
        with pytest.raises(braze.Error, match="pattern"):
            model.run({"x": strings("a")})
