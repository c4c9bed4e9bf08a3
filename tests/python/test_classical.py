"""Tree ensembles, linear models and support vector machines, over batches that fill blocks and leave a rest."""

import itertools

import numpy as np
import onnx
import pytest
from graphs import random
from nodes import Node, assert_same

import braze

ML = {"domain": "ai.onnx.ml"}
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
LEVELS = [-np.inf, -1.5, -0.0, 0.0, 1e-30, 0.25, 1.0, 2.0, np.inf]
FEATURES = 5


def rows_on_thresholds(count, dtype=np.float32):
    return np.random.default_rng(count).choice([*LEVELS, np.nan, -3, 0.5], (count, FEATURES)).astype(dtype)


def forest(prefix, trees, targets_of, modes=MODES):
    """Trees of uneven depth. `targets_of(tree)` lists what each of its leaves votes for."""
    generator, nodes, votes = np.random.default_rng(trees), [], []

    def grow(tree, first, depth):
        own = len(nodes)
        nodes.append([tree, own - first, 0, 0.0, "LEAF", 0, 0, 0])
        if depth > 7 or (depth > 0 and generator.random() < 0.3):
            for target in targets_of(tree):
                votes.append([tree, own - first, target, float(generator.integers(-4, 5)) / 16])
        else:
            test = [int(generator.integers(FEATURES)), float(generator.choice(LEVELS)), str(generator.choice(modes))]
            children = [grow(tree, first, depth + 1) for _ in range(2)]
            nodes[own][2:] = [*test, *children, int(generator.integers(2))]
        return own - first

    for tree in range(trees):
        grow(tree, len(nodes), 0)
    names = [
        "treeids",
        "nodeids",
        "featureids",
        "values",
        "modes",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ]
    columns = {f"nodes_{name}": [node[i] for node in nodes] for i, name in enumerate(names)}
    for i, name in enumerate(["treeids", "nodeids", "ids", "weights"]):
        columns[f"{prefix}_{name}"] = [vote[i] for vote in votes]
    return columns | ML


@pytest.mark.parametrize("count", [1, 7, 8, 1003])
@pytest.mark.parametrize("way", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets_of", [lambda tree: [tree % 3], lambda tree: [0, 1, 2]], ids=["one", "all"])
def test_every_kind_of_split_matches_onnxruntime(count, way, targets_of):
    trees = forest("target", 21, targets_of)
    node = Node("TreeEnsembleRegressor", rows_on_thresholds(count), n_targets=3, aggregate_function=way, **trees)
    assert_same(node.run(), node.by_onnxruntime())


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_classifier_matches_onnxruntime(transform, dtype):
    trees = forest("class", 12, lambda tree: [0, 1, 2], MODES[:4])
    labels = {"classlabels_strings": ["p", "q", "r"], "post_transform": transform, "outputs": 2}
    node = Node("TreeEnsembleClassifier", rows_on_thresholds(203, dtype), **labels, **trees)
    assert_same(node.run(), node.by_onnxruntime())


@pytest.mark.parametrize(("members", "missing"), list(itertools.product([[1], [2, -3, 0, 2, 0.25, np.inf]], [0, 1])))
def test_sets_of_members(members, missing):
    def tensor(values, dtype=np.float32):
        return onnx.numpy_helper.from_array(np.array(values, dtype))

    x = rows_on_thresholds(99)
    branch = {"featureids": [1], "truenodeids": [1], "trueleafs": [1], "falsenodeids": [0], "falseleafs": [1]}
    branch |= {"modes": tensor([6], np.uint8), "splits": tensor([0]), "missing_value_tracks_true": [missing]}
    leaves = {"leaf_targetids": [0, 0], "leaf_weights": tensor([0, 1]), "n_targets": 1, "tree_roots": [0]}
    attributes = {f"nodes_{name}": value for name, value in branch.items()} | leaves | ML
    node = Node("TreeEnsemble", x, opset=5, membership_values=tensor([*members, np.nan]), **attributes)
    expected = np.isin(x[:, 1:2], members) | (np.isnan(x[:, 1:2]) & bool(missing))
    assert_same(node.run(), [expected.astype(np.float32)])


def numbers(count, seed=0):
    return (random(count, seed=seed) / 3).tolist()


def products():
    x = random(531, 19)
    for targets in 1, 9, 43:
        weights = {"coefficients": numbers(19 * targets), "intercepts": numbers(targets)}
        yield Node("LinearRegressor", x, targets=targets, **weights, **ML)
    yield Node("SVMRegressor", x, coefficients=numbers(19), rho=[0.5], kernel_params=[0.0, 0.0, 0.0], **ML)
    for kernel in "LINEAR", "POLY", "RBF", "SIGMOID":
        machine = {"support_vectors": numbers(19 * 75), "kernel_type": kernel, "kernel_params": [0.1, 0.5, 3.0], **ML}
        yield Node("SVMRegressor", x, coefficients=numbers(75), n_supports=75, rho=[0.2], **machine)
        classes = {"classlabels_ints": [4, 5, 6], "vectors_per_class": [37, 5, 33], "rho": numbers(3), "outputs": 2}
        yield Node("SVMClassifier", x, coefficients=numbers(150), **classes, **machine)


@pytest.mark.parametrize("node", [*products()], ids=str)
def test_products_match_onnxruntime(node):
    assert_same(node.run(), node.by_onnxruntime())


@pytest.mark.parametrize("count", [0, 1, 300])
@pytest.mark.parametrize("labels", [{"classlabels_int64s": range(9, 2, -1)}, {"classlabels_strings": [*"péqrstu"]}])
def test_zipped_maps_have_their_rows_in_the_labels_order(count, labels):
    x, (keys,) = random(count, 7), labels.values()
    (maps,) = Node("ZipMap", x, **labels, **ML).run()
    assert [[*row.items()] for row in maps] == [[*zip(keys, row, strict=True)] for row in x.tolist()]


def test_a_radial_kernel_keeps_small_distances_between_large_features():
    machine = {"support_vectors": [1e12, 3.0], "kernel_type": "RBF", "kernel_params": [1.0, 0.0, 0.0], **ML}
    node = Node("SVMRegressor", np.float32([[1e12, 4]]), coefficients=[1.0], n_supports=1, rho=[0.0], **machine)
    assert_same(node.run(), [np.float32([[np.exp(-1)]])])


def test_a_row_scores_alike_in_any_batch_and_on_any_threads():
    x = rows_on_thresholds(2001)
    trees = forest("target", 50, lambda tree: [0])
    node = Node("TreeEnsembleRegressor", x, n_targets=1, aggregate_function="AVERAGE", **trees)
    alone, shared = (braze.load(node.source, device="cpu", threads=threads) for threads in (1, 3))
    singly = np.concatenate([alone.run({"x0": row[None]})["y0"] for row in x])
    np.testing.assert_array_equal(shared.run({"x0": x})["y0"], singly)
    assert shared.run({"x0": x[:0]})["y0"].shape == (0, 1)
