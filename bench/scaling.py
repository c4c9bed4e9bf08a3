"""Shows how the time to load, plan and run grows with a graph's size. The time for each node should stay level."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))
import braze

# Nodes that read "x" and "w", and the names of the outputs.
Graph = tuple[list[onnx.NodeProto], list[str]]


def chain(count: int, *operators: str) -> Graph:
    names = ["x"] + [f"v{i}" for i in range(count)]
    nodes = [make_node(operators[i % len(operators)], [names[i], "w"], [names[i + 1]]) for i in range(count)]
    return nodes, names[-1:]


def branches(count: int) -> Graph:
    """Products that all differ, and are alive together."""
    nodes = []
    for i in range(count // 3):
        nodes.append(make_node("Constant", [], [f"c{i}"], value_float=float(i)))
        nodes.append(make_node("Add", ["x", f"c{i}"], [f"a{i}"]))
        nodes.append(make_node("MatMul", [f"a{i}", "w"], [f"v{i}"]))
    return nodes, [f"v{i}" for i in range(count // 3)]


def joined(count: int, operator: str) -> Graph:
    nodes, outputs = branches(count)
    join = make_node(operator, outputs, ["y"], axis=0) if operator == "Concat" else make_node(operator, outputs, ["y"])
    return [*nodes, join], ["y"]


def through_the_host(count: int) -> Graph:
    nodes, last = [], "x"
    for i in range(count // 3):
        nodes.append(make_node("SequenceConstruct", [last], [f"s{i}"]))
        nodes.append(make_node("ConcatFromSequence", [f"s{i}"], [f"t{i}"], axis=0))
        nodes.append(make_node("Neg", [f"t{i}"], [last := f"v{i}"]))
    return nodes, [last]


GRAPHS: dict[str, Callable[[int], Graph]] = {
    "maps": lambda count: chain(count, "Add", "Mul"),
    "layers": lambda count: chain(count, "MatMul", "Add"),
    "segments": through_the_host,
    "outputs": branches,
    "sum": lambda count: joined(count, "Sum"),
    "concat": lambda count: joined(count, "Concat"),
}


def measure(graph: Graph) -> list[float]:
    """Processor seconds for the load, the first run, which plans, and the second."""
    nodes, outputs = graph
    x = np.eye(4, dtype=np.float32)
    values = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ["x", *outputs]]
    proto = onnx.helper.make_graph(nodes, "g", values[:1], values[1:], [onnx.numpy_helper.from_array(x, "w")])
    source = onnx.helper.make_model(proto, opset_imports=[onnx.helper.make_opsetid("", 21)]).SerializeToString()
    times = [time.process_time()]
    model = braze.load(source, device="cpu", threads=1, cache="off")
    for _ in range(2):
        times.append(time.process_time())
        model.run({"x": x})
    return list(np.diff([*times, time.process_time()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[10_000, 100_000])
    arguments = parser.parse_args()
    print("graph       nodes    load    plan     run  (microseconds for each node)")
    for name in arguments.graphs:
        for count in arguments.nodes:
            each = "".join(f"{1e6 * seconds / count:8.1f}" for seconds in measure(GRAPHS[name](count)))
            print(f"{name:9}{count:8}{each}", flush=True)


if __name__ == "__main__":
    main()
