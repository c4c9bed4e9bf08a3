"""Models of one operator, and random inputs for them."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
T = TypeVar("T")
ML = "ai.onnx.ml"

_random = np.random.default_rng(0)


@dataclass(frozen=True)
class Size:
    """Picks the first of two figures for a case's small size, and the second for its large one."""

    is_large: bool

    def __call__(self, small: T, large: T) -> T:
        return large if self.is_large else small


@dataclass(frozen=True)
class Case:
    model: bytes
    inputs: dict[str, Array]
    is_random: bool = False
    codes_apart: int = 0  # by how much rounding may move an integer output

    def drawn(self) -> "Case":
        return replace(self, is_random=True)

    def rounded(self) -> "Case":
        return replace(self, codes_apart=1)


@dataclass(frozen=True)
class Stored:
    """An operand that is an initializer, rather than an input."""

    array: Array


def reseed() -> None:
    _random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape: int) -> Array:
    return _random.standard_normal(shape, np.float32)


def uniform(*shape: int) -> Array:
    return _random.random(shape, np.float32)


def below(limit: int, *shape: int, dtype: DTypeLike = np.int64) -> Array:
    return _random.integers(0, limit, shape).astype(dtype)


def codes(*shape: int) -> Array:
    return below(256, *shape, dtype=np.uint8)


def distinct(limit: int, count: int) -> Array:
    return _random.permutation(limit)[:count]


def words(vocabulary: int, *shape: int) -> Array:
    return np.char.add("Word", below(vocabulary, *shape).astype(str)).astype(object)


def boxes(count: int, side: float, width: float) -> Array:
    corners = uniform(count, 2) * side
    return np.concatenate([corners, corners + 4 + uniform(count, 2) * width], 1)


def stored(values: ArrayLike, dtype: DTypeLike) -> Stored:
    return Stored(np.asarray(values, dtype))


def ints(values: ArrayLike) -> Stored:
    return stored(values, np.int64)


def reals(values: ArrayLike) -> Stored:
    return stored(values, np.float32)


def weights(*shape: int) -> Stored:
    return reals(normal(*shape) * 0.05)


def node(
    operator: str,
    *operands: Array | Stored | None,
    outputs: int = 1,
    opset: int = 21,
    domain: str = "",
    **attributes: Any,
) -> Case:
    names = ["" if x is None else f"x{index}" for index, x in enumerate(operands)]
    inputs = {name: x for name, x in zip(names, operands, strict=True) if isinstance(x, np.ndarray)}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x.array, n) for n, x in zip(names, operands, strict=True) if isinstance(x, Stored)],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(ML, 3)]
    return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), inputs)


def forest(operator: str, trees: int, depth: int, rows: int, features: int = 50) -> Case:
    """Full trees with random splits. A classifier has three classes."""
    ids = np.arange(2 ** (depth + 1) - 1)
    is_leaf = ids >= len(ids) // 2
    leaves, is_classifier = int(is_leaf.sum()), operator.endswith("Classifier")
    target = "class" if is_classifier else "target"
    attributes: dict[str, Any] = {
        "nodes_treeids": np.repeat(np.arange(trees), len(ids)).tolist(),
        "nodes_nodeids": ids.tolist() * trees,
        "nodes_featureids": below(features, trees * len(ids)).tolist(),
        "nodes_values": normal(trees * len(ids)).tolist(),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist() * trees,
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1).tolist() * trees,
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2).tolist() * trees,
        f"{target}_treeids": np.repeat(np.arange(trees), leaves).tolist(),
        f"{target}_nodeids": ids[is_leaf].tolist() * trees,
        f"{target}_ids": np.repeat(np.arange(trees) % (3 if is_classifier else 1), leaves).tolist(),
        f"{target}_weights": normal(trees * leaves).tolist(),
        **({"classlabels_int64s": [0, 1, 2]} if is_classifier else {"n_targets": 1}),
    }
    return node(operator, normal(rows, features), domain=ML, outputs=1 + is_classifier, **attributes)
