"""Strings, sequences and classical models, in the corners that ONNX's own suite leaves out."""

import re

import graphs
import numpy as np
import onnx
import pytest
from graphs import random
from nodes import Node, assert_same, floats, integers, strings
from onnx import TensorProto, helper

import braze

WORDS = strings(["a", "", "héllo"], ["b", "a", "z"])
ROWS = random(20, 3)
ML = {"domain": "ai.onnx.ml"}


def on_strings():
    yield Node("Gather", WORDS, [[2, -1]], axis=1)
    yield Node("Concat", WORDS, WORDS[:1], axis=0)
    yield Node("Transpose", WORDS)
    yield Node("Reshape", WORDS, [-1, 2])
    yield Node("Expand", WORDS, [2, 1, 1])
    yield Node("Slice", WORDS, [2], [0], [1], [-1])
    yield Node("Split", WORDS, [1, 2], axis=1, outputs=2)
    yield Node("Where", [True, False, True], WORDS, strings("other"))
    yield Node("Equal", WORDS, strings("a"), fixed=(1,))
    yield Node("Compress", WORDS, [False, True, True], axis=1)
    yield Node("Shape", WORDS)
    yield Node("Constant", value_strings=["x", "y"])
    yield Node("Unique", WORDS, outputs=4, sorted=0)
    yield Node("StringSplit", strings(" a  b c ", "", "x"), maxsplit=1, outputs=2)
    yield Node("Cast", strings("1.5", "-INF", "1e3"), to=TensorProto.FLOAT16)
    yield Node("Cast", strings("9007199254740993", "-4"), to=TensorProto.INT64)
    yield Node("Cast", floats(0.25, 100, -np.inf, np.nan), to=TensorProto.STRING)
    pool = {"pool_strings": ["a", "z", "b", "z", "a", "z"], "ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2, 3]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    yield Node("TfIdfVectorizer", WORDS, mode="TFIDF", weights=[0.5, 2.0, 3.0, 4.0], **pool, **lengths)


def serial():
    corners = random(2, 60, 4)
    yield Node("NonMaxSuppression", corners, random(2, 3, 60), [9], floats(0.2), floats(-0.5))
    yield Node("Unique", integers(0, 2, 2, 9, 1), axis=1, outputs=4)
    yield Node("Unique", np.array([2**62 + 1, 2**62, -1, 2**62]), outputs=4)
    yield Node("Det", random(3, 5, 5))


def features():
    yield Node("Scaler", ROWS, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0], **ML)
    yield from (Node("Normalizer", ROWS, norm=norm, **ML) for norm in ["MAX", "L1", "L2"])
    yield Node("Imputer", floats([1, np.nan]), imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan, **ML)
    yield Node("FeatureVectorizer", ROWS, ROWS, inputdimensions=[2, 4], **ML)
    yield Node("OneHotEncoder", WORDS, cats_strings=["z", "a"], **ML)
    yield Node("OneHotEncoder", floats(1, 4.5), cats_int64s=[4, 1], **ML)
    yield Node("CategoryMapper", WORDS, cats_strings=["z", "a"], cats_int64s=[7, 8], default_int64=-5, **ML)
    yield Node("CategoryMapper", [8, 9], cats_strings=["z", "a"], cats_int64s=[7, 8], default_string="?", **ML)
    yield Node("LabelEncoder", WORDS, classes_strings=["z", "a"], default_int64=-1, **ML)
    yield Node("LabelEncoder", floats(np.nan, 2, 3), keys_floats=[2, np.nan], values_int64s=[5, 6], opset=4, **ML)
    yield Node("ArrayFeatureExtractor", WORDS, [2, 0], **ML)
    yield Node("ZipMap", ROWS, classlabels_strings=["p", "q", "r"], **ML)


def numbers(count, seed=0):
    return random(count, seed=seed).tolist()


def stumps(prefix, targets, weights):
    """Two trees, each of a test and two leaves, whose node numbers are not their positions."""
    return {
        "nodes_treeids": [0, 0, 0, 5, 5, 5],
        "nodes_nodeids": [0, 2, 1] * 2,
        "nodes_featureids": [0, 0, 0, 2, 0, 0],
        "nodes_values": [0.1, 0, 0, -0.3, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
        f"{prefix}_treeids": [0, 0, 5, 5],
        f"{prefix}_nodeids": [1, 2] * 2,
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
        **ML,
    }


def models():
    yield Node("LinearRegressor", ROWS, coefficients=numbers(6), intercepts=numbers(2), targets=2, **ML)
    for transform in ["NONE", "SOFTMAX", "LOGISTIC"]:
        weights = {"coefficients": numbers(9), "intercepts": numbers(3), "post_transform": transform}
        yield Node("LinearClassifier", ROWS, classlabels_strings=["p", "q", "r"], outputs=2, **weights, **ML)
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        machine = {"support_vectors": numbers(18), "kernel_type": kernel, "kernel_params": [0.4, 0.5, 2.0], **ML}
        yield Node("SVMRegressor", ROWS, coefficients=numbers(6), n_supports=6, rho=[0.2], **machine)
    for sizes in ([2, 4], [2, 1, 3], [1, 2, 1, 2]):
        k, pairs = len(sizes), len(sizes) * (len(sizes) - 1) // 2
        classes = {"classlabels_ints": range(3, 3 + k), "vectors_per_class": sizes, "rho": numbers(pairs), **machine}
        classes |= {"coefficients": numbers(6 * (k - 1)), "outputs": 2}
        yield Node("SVMClassifier", ROWS, **classes)
        yield Node("SVMClassifier", ROWS, prob_a=numbers(pairs, 1), prob_b=numbers(pairs, 2), **classes)
    holed = np.where(ROWS > 1, np.float32(np.nan), ROWS)
    for way in ["SUM", "AVERAGE", "MIN", "MAX"]:
        trees = stumps("target", [0, 1, 1, 0], numbers(4))
        yield Node("TreeEnsembleRegressor", holed, n_targets=2, aggregate_function=way, **trees)
    trees = stumps("class", [0, 1, 2, 0], [0.1, 0.2, 0.3, 0.4])
    yield Node(
        "TreeEnsembleClassifier", holed, classlabels_int64s=[4, 5, 6], post_transform="SOFTMAX", outputs=2, **trees
    )
    binary = {"classlabels_int64s": [0, 1], "outputs": 2}
    yield Node("TreeEnsembleClassifier", holed, **binary, **stumps("class", [0] * 4, [0.1, 0.2, 0.35, 0.45]))
    boosted = stumps("class", [0] * 4, [-1.0, 2.0, 0.5, -0.7])
    yield Node("TreeEnsembleClassifier", holed, post_transform="LOGISTIC", base_values=[0.2], **binary, **boosted)


@pytest.mark.parametrize("node", [*on_strings(), *serial(), *features(), *models()], ids=str)
def test_matches_onnxruntime(node):
    assert_same(node.run(), node.by_onnxruntime())


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("DictVectorizer", {"int64_vocabulary": [5, 1, 3]}),
        ("CastMap", {}),
        ("CastMap", {"map_form": "SPARSE", "max_map": 5, "cast_to": "TO_INT64"}),
    ],
)
def test_maps_become_tensors(op, attributes):
    kind = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    node = helper.make_node(op, ["x"], ["y"], **ML, **attributes)
    graph = helper.make_graph([node], op, [helper.make_value_info("x", kind)], [onnx.ValueInfoProto(name="y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(ML["domain"], 1)], ir_version=10)
    source, inputs = model.SerializeToString(), {"x": {3: 2.5, 1: -4.0}}
    graphs.assert_close(braze.load(source, device="cpu").run(inputs), graphs.onnxruntime_outputs(source, inputs))


def test_a_target_that_no_leaf_reaches_keeps_its_base_value():
    node = Node(
        "TreeEnsembleRegressor", ROWS, n_targets=2, base_values=[1.0, 2.0], **stumps("target", [0, 1, 0, 0], numbers(4))
    )
    assert_same(node.run(), node.by_onnx())


def test_probit_is_the_normal_quantile():
    node = Node("LinearRegressor", floats([0.5], [0.975]), coefficients=[1.0], post_transform="PROBIT", **ML)
    assert_same(node.run(), [floats([0], [1.959964])])


def test_floats_survive_being_strings():
    x = np.append(random(50) * 10.0 ** integers(-30, 30, 50), 0.1).astype(np.float32)
    (text,) = Node("Cast", x, to=TensorProto.STRING).run()
    assert text[-1] == "0.1"
    np.testing.assert_array_equal(Node("Cast", text, to=TensorProto.FLOAT).run()[0], x)


def test_case_changes_beyond_ascii():
    node = Node("StringNormalizer", strings("École", "ÜBER", "ω"), case_change_action="UPPER", stopwords=["über"])
    assert_same(node.run(), [strings("ÉCOLE", "Ω")])


@pytest.mark.parametrize(
    "pattern",
    [
        r"a|ab",
        r"\d{2,3}?",
        r"(?i)AB",
        r"(?:a|b)+\.",
        r"[\w-]+",
        r"[^\]a-b]",
        r"(?P<x>.)\S",
        r"[a\-z^]*",
        r"a\nb|\x61",
        "a{",
    ],
)
def test_patterns_match_as_in_python(pattern):
    texts = ["", "a", "ab", "ab.", "12", "1234", "a-z", "]", "^", "é", "éa", "a\nb", "\n.", "a{"]
    expected = [re.fullmatch(pattern, text, re.ASCII) is not None for text in texts]
    assert_same(Node("RegexFullMatch", strings(*texts), pattern=pattern).run(), [np.array(expected)])


def test_sequences_hold_strings_and_check_positions():
    source = graphs.model("""(string[2, 3] x, int64 i) => (string[] y) {
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        fewer = SequenceErase(parts, i)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
    }""")
    model = braze.load(source, device="cpu")
    assert_same(model.run({"x": WORDS, "i": np.array(-2)}).values(), [WORDS[:, ::2]])
    with pytest.raises(braze.Error, match="position 3 is out of range for a sequence of 3"):
        model.run({"x": WORDS, "i": np.array(3)})


def test_an_optional_may_hold_nothing():
    source = graphs.model("""(float[2] x) => (bool full, bool empty, float[2] y) {
        something = Optional(x)
        nothing = Optional<type: type_proto = float[2]>()
        full = OptionalHasElement(something)
        empty = OptionalHasElement(nothing)
        y = OptionalGetElement(something)
    }""")
    x = floats(1, 2)
    assert_same(braze.load(source, device="cpu").run({"x": x}).values(), [np.array(True), np.array(False), x])


def regressor(x=ROWS, **changes):
    return Node("TreeEnsembleRegressor", x, n_targets=1, **stumps("target", [0] * 4, numbers(4)) | changes)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Cast", strings("twelve"), to=TensorProto.FLOAT), '"twelve" is not a number'),
        (Node("Gather", WORDS, [2]), "out of range"),
        (Node("Add", WORDS, WORDS), "numeric tensors only"),
        (Node("StringConcat", WORDS, WORDS.T.copy()), "do not broadcast"),
        (Node("RegexFullMatch", WORDS, pattern=r"(a)\1"), "not supported"),
        (Node("RegexFullMatch", WORDS, pattern="(a{100}){100}"), "not supported"),
        (Node("RegexFullMatch", WORDS, pattern="(a"), "pattern is wrong"),
        (Node("SplitToSequence", ROWS, [5, 5]), "add up to 20"),
        (Node("NonMaxSuppression", random(1, 5, 4), random(1, 1, 6)), "must be"),
        (Node("Det", ROWS), "square"),
        (Node("OneHotEncoder", [3], cats_int64s=[1], zeros=0, **ML), "in no category"),
        (Node("LinearRegressor", ROWS, coefficients=numbers(4), **ML), "rows of 4 features"),
        (regressor(ROWS[:, :2].copy()), "rows of 3 features"),
        (regressor(nodes_truenodeids=[0] * 6), "cycle"),
        (regressor(nodes_truenodeids=[7] * 6), "no node 7"),
        (regressor(target_ids=[0, 0, 0, 1]), "target 1"),
        (regressor(nodes_featureids=[0]), "needs 6"),
    ],
    ids=str,
)
def test_a_wrong_node_is_refused(node, message):
    with pytest.raises(braze.Error, match=message):
        node.run()
