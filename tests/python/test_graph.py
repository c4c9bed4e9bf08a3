"""Listing a model's nodes, drawing them, and extracting some as a model."""

import json
import re

import commands
import graphs
import numpy as np
import onnx
import pytest
from nets import op
from onnx import helper

import braze

MODEL = graphs.model(
    """(float[N,2,H,W] x) => (float[N,3] y) {
        conv = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
        half = Constant<value = float {0.5}>()
        scaled = Mul(conv, half)
        bent = Relu(scaled)
        sum = Add(bent, conv)
        pooled = ReduceMean<keepdims = 0>(sum, axes)
        y = Softmax(pooled)
    }""",
    w=graphs.random(3, 2, 3, 3),
    axes=np.int64([2, 3]),
)
ODD_NAME = 'a "b"\\ &amp; \n<é>'


def extract(graph, path, **options):
    graph.save(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def shapes(values):
    return {v.name: [d.dim_param or d.dim_value or None for d in v.type.tensor_type.shape.dim] for v in values}


def test_nodes_and_edges():
    graph = braze.Graph(MODEL)
    assert [node.op for node in graph.nodes] == ["Conv", "Constant", "Mul", "Relu", "Add", "ReduceMean", "Softmax"]
    assert graph.nodes[0] == (0, "conv", "Conv", "", ("x", "w"), ("conv",))
    assert (graph.inputs, graph.outputs, len(graph.edges)) == (("x",), ("y",), 7)

    part = graph.subgraph([graph.nodes[4], graph.nodes[0], "bent"])
    assert [(e.source.name, e.target.name, e.value) for e in part.edges] == [
        ("bent", "sum", "bent"),
        ("conv", "sum", "conv"),
    ]
    assert (part.inputs, part.outputs) == (("x", "scaled"), ("conv", "sum"))
    assert [node.name for node in part.subgraph("*").nodes] == ["conv", "bent", "sum"]


@pytest.mark.parametrize(
    ("choice", "names"),
    [("s*", ["scaled", "sum"]), ("bent..pooled", ["bent", "sum", "pooled"]), ("pooled..", ["pooled", "y"])],
)
def test_patterns_and_ranges(choice, names):
    assert [node.name for node in braze.Graph(MODEL).subgraph(choice).nodes] == names


def test_a_name_that_looks_like_a_pattern_chooses_only_its_node():
    graph = braze.Graph((op("Relu", "x", "a[0]") + op("Relu", "x", "a0")).encode())
    assert [node.name for node in graph.subgraph("a[0]").nodes] == ["a[0]"]


def test_one_node_needs_no_list():
    graph = braze.Graph(MODEL)
    assert graph.subgraph(graph.nodes[1]).nodes == graph.nodes[1:2]


def test_wrong_choices():
    graph = braze.Graph(MODEL)
    for choice, phrase in (("absent", "matches"), ("y..conv", "matches"), ([], "at least one"), ([3], "not a node")):
        with pytest.raises(braze.Error, match=phrase):
            graph.subgraph(choice)


def test_parts_run_one_after_another_at_any_size(tmp_path):
    graph = braze.Graph(MODEL)
    values = {"x": graphs.random(5, 2, 7, 9)}
    for index, choice in enumerate(["conv", "scaled..sum", "pooled.."]):
        part = extract(graph.subgraph(choice), tmp_path / f"{index}.onnx")
        inputs = {value.name: values[value.name] for value in part.graph.input}
        found = braze.load(tmp_path / f"{index}.onnx", device="cpu").run(inputs)
        graphs.assert_close(found, graphs.onnxruntime_outputs(part.SerializeToString(), inputs))
        values |= found
        if index == 1:
            assert shapes(part.graph.input) == {"conv": ["N", 3, None, None]}
            assert [node.op_type for node in part.graph.node] == ["Constant", "Mul", "Relu", "Add"]
    graphs.assert_close({"y": values["y"]}, graphs.onnxruntime_outputs(MODEL, {"x": values["x"]}))


def test_subgraphs_sequences_and_single_item_lists_survive(tmp_path):
    source = graphs.model(
        """(float[1,1,4] x, bool c) => (seq(float[1,1,2]) y) {
            pooled = MaxPool<kernel_shape = [2], strides = [2]>(x)
            chosen = If(c) <then_branch = a () => (float[1,1,2] t) { t = Add(pooled, w) },
                            else_branch = b () => (float[1,1,2] t) { t = Neg(pooled) }>
            y = SequenceConstruct(chosen, pooled)
        }""",
        w=graphs.random(2),
    )
    whole = extract(braze.Graph(source), tmp_path / "whole.onnx")
    part = extract(braze.Graph(source).subgraph("chosen"), tmp_path / "part.onnx")
    assert shapes(part.graph.input) == {"c": [], "pooled": [1, 1, 2]}
    for condition in (True, False):
        inputs = {"x": graphs.random(1, 1, 4), "c": np.array(condition)}
        expected = graphs.onnxruntime_outputs(source, inputs)["y"]
        np.testing.assert_array_equal(graphs.onnxruntime_outputs(whole.SerializeToString(), inputs)["y"], expected)


def test_the_part_after_an_operator_that_braze_lacks(tmp_path):
    nodes = [helper.make_node("Mystery", ["x"], ["m"], domain="mine"), helper.make_node("Relu", ["m"], ["y"])]
    source = commands.model(nodes, [commands.value("x", [2])], ["y"], opsets={"": 21, "mine": 1}).SerializeToString()
    part = braze.Graph(source).subgraph("y")
    with pytest.raises(braze.Error, match=r'--shape.*"m", "y"'):
        part.save(tmp_path / "part.onnx")
    assert not list(tmp_path.iterdir())
    assert shapes(extract(part, tmp_path / "part.onnx", shapes={"m": (2, 3)}).graph.output) == {"y": [2, 3]}


def test_weights_can_be_replaced(tmp_path):
    w = graphs.random(3, 2, 3, 3, seed=5)
    saved = extract(braze.Graph(MODEL, weights={"w": w}), tmp_path / "new.onnx")
    commands.assert_equal({t.name: onnx.numpy_helper.to_array(t) for t in saved.graph.initializer}["w"], w)
    for weights, phrase in (({"w": w[0]}, "another type or shape"), ({"v": w}, 'no input or weight "v"')):
        with pytest.raises(braze.Error, match=phrase):
            braze.Graph(MODEL, weights=weights)


def test_a_drawing_has_the_chosen_nodes_and_their_border():
    dot = braze.Graph(MODEL).subgraph(["conv", "sum"]).dot()
    labels = dict(re.findall(r'^  (\w+) \[(?:shape=oval, )?label="(.*)"\];', dot, re.MULTILINE))
    arrows = {(labels[a], labels[b]) for a, b in re.findall(r"(\w+) -> (\w+)", dot)}
    conv, add = r"Conv\nconv\nw: 3x2x3x3", r"Add\nsum"
    assert arrows == {("x", conv), (conv, add), ("bent", add), (conv, "conv"), (add, "sum")}


def test_names_are_escaped(cli, tmp_path):
    node = helper.make_node("Relu", [ODD_NAME], ["y"], ODD_NAME)
    path = commands.save(tmp_path / "odd.onnx", commands.model([node], [ODD_NAME], ["y"]))
    assert json.loads(cli("graph", path, "--format", "json").stdout)["nodes"][0]["name"] == ODD_NAME
    assert r'label="Relu\na \"b\"\\ &amp;amp; \\x0a<é>"' in cli("graph", path, "--format", "dot").stdout
    assert cli("graph", path).stdout.count("\n") == 1


def test_the_command_lists_and_extracts(cli, tmp_path):
    path = commands.save(tmp_path / "model.onnx", MODEL)
    assert cli("graph", path, "--nodes", "bent..sum").stdout.splitlines() == [
        "    3  bent: Relu(scaled) -> bent",
        "    4  sum: Add(bent, conv) -> sum",
    ]
    assert cli("convert", path, tmp_path / "part.onnx", "--nodes", "..bent").stdout == f"{tmp_path}/part.onnx\n"
    assert braze.Graph(tmp_path / "part.onnx").outputs == ("conv", "bent")
    commands.assert_fails(cli("graph", path, "--nodes", "absent"), 'matches "absent"', status=2)
    commands.assert_fails(cli("graph", path, "--format", "svg"), "text, json or dot", status=2)
