"""Small models that would take the stack, the terminal, or time without end."""

import json
import subprocess
import sys

import commands
import graphs
import numpy as np
import onnx
import pytest

import braze

GREEDY = {
    "pool": ('y = MaxPool<kernel_shape = [2000000000], auto_pad = "SAME_UPPER">(x)', "limit is 65536 places"),
    "long pattern": (f'y = RegexFullMatch<pattern = "{"(a?){1000}" * 300}">(word)', "longer than 4096"),
    "doubling pattern": (f'y = RegexFullMatch<pattern = "{"(" * 40}a{")+" * 40}">(word)', "longer than 4096"),
    "deep pattern": (f'y = RegexFullMatch<pattern = "{"(" * 2000}a{")" * 2000}">(word)', "not supported"),
    "nested sequences": (
        """one = SequenceConstruct(x)
        y = Loop<body = b (i, go, inner) => (go, outer) {
            outer = SequenceMap<body = m (item) => (same) { same = Identity(inner) }>(one) }>(many, "", one)""",
        "must be a tensor",
    ),
}


@pytest.mark.parametrize(("nodes", "phrase"), GREEDY.values(), ids=GREEDY)
def test_a_few_bytes_cannot_ask_for_endless_work_or_depth(nodes, phrase):
    source = graphs.model(f"(x) => (y) {{ {nodes} }}", word=np.array(["a"], object), many=np.array(10**6))
    with pytest.raises(braze.Error, match=phrase):
        braze.load(source, device="cpu").run({"x": graphs.random(1, 1, 4)})


def test_a_node_has_a_limit_on_its_inputs():
    model = onnx.load_from_string(graphs.model("(x) => (y) { y = Sum(x) }"))
    model.graph.node[0].input.extend(["x"] * 2**20)
    with pytest.raises(braze.Error, match="1048576"):
        braze.load(model.SerializeToString())


def test_too_many_nodes_are_refused_unread():
    def field(number, data):
        size = bytes(len(data) >> shift & 127 | 128 for shift in (0, 7, 14, 21)) + bytes([len(data) >> 28])
        return bytes([number << 3 | 2]) + size + data

    header = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", 21)]).SerializeToString()
    with pytest.raises(braze.Error, match="more than 16777216 nodes"):
        braze.load(header + field(7, b"\x0a\x00" * (2**24 + 1)), memory_limit="64M")
    with pytest.raises(braze.Error, match="more than 16777216 nodes"):
        braze.load(b"\x12\x00" * 2**24 + field(2, field(4, b"Relu")), memory_limit="64M")


def test_a_batched_scan_over_an_empty_tensor_cannot_ask_for_endless_memory():
    body = "b (item) => (same) { same = Identity(item) }"
    source = graphs.model(f'(x) => (y) {{ y = Scan<num_scan_inputs = 1, body = {body}>("", x) }}', opset=8)
    with pytest.raises(braze.Error, match="memory"):
        braze.load(source, device="cpu", memory_limit="64M").run({"x": np.empty((2**40, 0), np.float32)})


def chain(link, start, end, length=5000):
    nodes = " ".join(link.format(old=f"v{i}", new=f"v{i + 1}") for i in range(length))
    return f"v0 = {start}  {nodes}  last = Identity(v{length})  {end}"


def nest(depth):
    inner = f"y{depth} = Identity(x)"
    for i in reversed(range(depth)):
        inner = f'y{i} = Loop<body = b (i{i}, go{i}, v{i}) => (go{i}, y{i + 1}) {{ {inner} }}>(once, "", x)'
    return inner + "  y = Identity(y0)"


NEGATION, FROM_X, TO_Y = "{new} = Neg({old})", "Identity(x)", "y = Identity(last)"
THROUGH_THE_HOST = "s = SequenceConstruct(x)  t = ConcatFromSequence<axis = 0>(s)"
DEEP = {
    "maps": chain(NEGATION, FROM_X, TO_Y),
    "views": chain("t{new} = Transpose({old})  {new} = Reshape(t{new}, size)", FROM_X, TO_Y),
    "gathers": chain("{new} = Gather({old}, turn)", FROM_X, TO_Y),
    "shapes": chain(NEGATION, "Shape(x)", "y = Reshape(x, last)"),
    "constants": chain(NEGATION, "Identity(zeros)", THROUGH_THE_HOST + "  y = Add(t, last)"),
    "constant products": chain("{new} = MatMul({old}, square)", "Identity(zeros)", "y = Add(x, last)"),
    "loops": nest(30),
}
ON_A_SMALL_STACK = """
import sys, threading, numpy as np, braze
def run():
    for path in sys.argv[1:]:
        print(path, braze.load(path, device="cpu").run({"x": np.ones((3, 40), np.float32)})["y"].sum(), flush=True)
threading.stack_size(1 << 20)
threading.Thread(target=run).start()
"""


@pytest.mark.slow
def test_deep_graphs_fit_a_stack_of_one_mebibyte(tmp_path, monkeypatch):
    monkeypatch.delenv("BRAZE_DEBUG_MEMORY", raising=False)
    weights = {"size": np.array([3, 40]), "turn": np.array([1, 2, 0]), "once": np.array(1)}
    weights |= {"zeros": np.zeros((3, 40), np.float32), "square": np.eye(40, dtype=np.float32)}
    for name, nodes in DEEP.items():
        (tmp_path / name).write_bytes(graphs.model(f"(x) => (y) {{ {nodes} }}", **weights))
    command = [sys.executable, "-c", ON_A_SMALL_STACK, *DEEP]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout.splitlines() == [f"{name} 120.0" for name in DEEP], result


def test_messages_and_json_hold_no_control_characters(cli, tmp_path):
    name = "a\x1b\x9b\x7f"
    path = commands.save(tmp_path / "m.onnx", commands.model([], [name], [name]))
    with pytest.raises(braze.Error, match=r'"a\?{4}" is missing'):
        braze.load(path, device="cpu").run({})
    text = cli("info", "--json", path).stdout
    assert json.loads(text)["inputs"][0]["name"] == name
    assert not set(name[1:]) & set(text)


@pytest.mark.parametrize(
    "name", [b"\xffabc", b"\xe2\x82ab", b"\xed\xa0\x80a", b"\xc0\x80ab", "é€".encode()[1:], "😀".encode()]
)
def test_json_is_valid_whatever_bytes_a_name_has(name, cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(graphs.model("(float[1] QQQQ) => (y) { y = Neg(QQQQ) }").replace(b"QQQQ", name))
    text = cli("info", "--json", tmp_path / "m.onnx").stdout
    assert json.loads(text.encode())["inputs"][0]["name"].encode(errors="surrogateescape") == name
