"""Looking at a model's nodes, and writing them as a model again."""

import copy
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ._extension import c
from ._model import Source
from ._options import make_options
from ._turns import Turn

Path = str | os.PathLike[str]
Format = Literal["onnx", "caffe2"]
Shapes = Mapping[str, Any]


class Node(NamedTuple):
    """One operator. `position` is its place in the whole model; an operand that is left out is ""."""

    position: int
    name: str
    op: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Edge(NamedTuple):
    """A value that one node gives and another reads."""

    source: Node
    target: Node
    value: str


class Graph:
    """A model as its file has it, or some of its nodes. It opens no device, and may have operators that Braze lacks.

    init: the init net or checkpoint of a Caffe2 net.
    weights: arrays that replace the model's weights, or make weights of its inputs.
    """

    __module__ = "braze"

    nodes: tuple[Node, ...]
    """Each after those whose results it reads."""
    edges: tuple[Edge, ...]
    inputs: tuple[str, ...]
    """The values that come from outside, but for weights."""
    outputs: tuple[str, ...]

    def __init__(
        self,
        path: Source,
        *,
        init: Path | None = None,
        weights: Mapping[str, object] | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        options = make_options(init=init, memory_limit=memory_limit)
        if isinstance(path, str | os.PathLike):
            self._handle = c.graph_load(os.fsencode(path), options)
        elif isinstance(path, bytes | bytearray | memoryview):
            self._handle = c.graph_load_bytes(bytes(path), options)
        else:
            raise c.Error(f"the model is a {type(path).__name__}; expected a path or bytes")
        self._turn = Turn()  # shared with its subgraphs, as the handle is
        values = {name: c.input_value(name, data, None, set()) for name, data in (weights or {}).items()}
        self._handle.kept = values
        for name, value in values.items():
            c.graph_set_weight(self._handle, name, value)
        self._choose([])

    def subgraph(self, nodes: Node | str | Iterable[Node | str]) -> "Graph":
        """Some of the nodes, with the edges between them. A string is a name, a pattern such as "conv*", or a range
        "FIRST..LAST"."""
        wanted: list[str] = []
        for node in [nodes] if isinstance(nodes, Node | str) else nodes:
            if not isinstance(node, str) and node not in self._members:
                raise c.Error(f"{node!r} is not a node of this graph")
            wanted += ["node", node] if isinstance(node, str) else ["index", str(node.position)]
        own = {node.position for node in self.nodes}
        found = json.loads(self._describe(wanted))["nodes"] if wanted else []
        choice = [word for node in found if node["index"] in own for word in ("index", str(node["index"]))]
        if not choice:
            raise c.Error("a subgraph needs at least one of this graph's nodes")
        part = copy.copy(self)
        part._choose(choice)
        return part

    def dot(self) -> str:
        """A drawing for Graphviz."""
        return self._describe([*self._choice, "format", "dot"])

    def save(self, path: Path, *, to: Format | None = None, shapes: Shapes | None = None) -> None:
        """Writes the nodes as a model that runs by itself.

        path: an ONNX file; or, for Caffe2, a folder for init_net.pb and predict_net.pb, or the predict net's own .pb.
        to: by default ONNX for a path that ends in .onnx, Caffe2 for a folder, and otherwise the other format.
        shapes: for inputs, each a shape or an example array; or sizes of named dimensions.
        """
        settings = [*self._choice, *(["format", to] if to else [])]
        for name, example in (shapes or {}).items():
            settings += ["shape", f"{name}={_spell_shape(example)}"]
        with self._turn.lock:
            c.graph_save(self._handle, os.fsencode(path), settings)

    def _choose(self, choice: list[str]) -> None:
        self._choice = choice
        found = json.loads(self._describe(choice))
        nodes = {
            node["index"]: Node(
                node["index"], node["name"], node["op"], node["domain"], tuple(node["inputs"]), tuple(node["outputs"])
            )
            for node in found["nodes"]
        }
        self.nodes = tuple(nodes.values())
        self._members = frozenset(self.nodes)
        self.edges = tuple(Edge(nodes[edge["from"]], nodes[edge["to"]], edge["value"]) for edge in found["edges"])
        self.inputs, self.outputs = tuple(found["inputs"]), tuple(found["outputs"])

    def _describe(self, settings: Sequence[str]) -> str:
        with self._turn.lock:
            return c.graph_describe(self._handle, settings)

    def __repr__(self) -> str:
        return f"<braze.Graph of {len(self.nodes)} nodes: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"


def _spell_shape(example: Any) -> str:
    if isinstance(example, int):
        return str(example)
    is_array = hasattr(example, "dtype")
    dims = "x".join(map(str, example.shape if is_array else example)) or "scalar"
    if not is_array:
        return dims
    dtype = np.asarray(example).dtype
    return f"{dims}:{'string' if dtype.kind in 'OSU' else dtype.name}"


def convert(
    path: Source,
    out: Path,
    *,
    init: Path | None = None,
    weights: Mapping[str, object] | None = None,
    to: Format | None = None,
    shapes: Shapes | None = None,
) -> None:
    """Converts between Caffe2 and ONNX: short for `Graph(path, init, weights).save(out, to, shapes)`.

    If anything cannot be expressed, the error lists all of it, and nothing is written.
    """
    Graph(path, init=init, weights=weights).save(out, to=to, shapes=shapes)
