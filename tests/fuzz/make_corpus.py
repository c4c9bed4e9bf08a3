"""Writes a small model that runs for each of ONNX's node tests and each Caffe2 case, to start fuzz_run and fuzz_sweep.

Their tensors become shapes and types that one changed number alters. Short ones keep their elements, which may be
axes, sizes or indices.
"""

import argparse
import tarfile
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import onnx.backend.test.case.node
import wire

CAFFE2_CASES = Path(__file__).parents[1] / "data" / "caffe2-cases.tar.xz"
LARGEST = 10_000  # bytes
SHORT = 12  # elements


def onnx_models():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = onnx.backend.test.case.node.collect_testcases()
    for case in cases:
        graph = case.model.graph
        arrays = dict(zip((value.name for value in graph.input), case.data_sets[0][0], strict=False))
        for value in list(graph.input):
            array, kind = arrays.get(value.name), value.type.tensor_type.elem_type
            is_list = kind and isinstance(array, np.ndarray | np.generic) and array.size <= SHORT
            if is_list and (array.dtype in (np.int32, np.int64) or (array.dtype == np.float32 and array.ndim < 2)):
                graph.initializer.append(onnx.helper.make_tensor(value.name, kind, array.shape, array.ravel()))
                graph.input.remove(value)
        for value in graph.output:
            value.ClearField("type")
        graph.name = case.model.producer_name = ""
        if len(graph.node) == 1:
            yield graph.node[0].op_type, case.name.removeprefix("test_"), case.model.SerializeToString()


def fill(name, array):
    shape = list(array.shape)
    if array.dtype.kind == "f":
        return wire.operator("UniformFill", [], [name], shape=shape)
    if array.dtype == np.uint8:
        return wire.operator("Int8GivenTensorFill", [], [name], shape=shape, values="a" * array.size)
    kind = {"int32": "Int", "int64": "Int64", "bool": "Bool"}.get(array.dtype.name)
    if not kind:
        return b""
    return wire.operator(f"GivenTensor{kind}Fill", [], [name], shape=shape, values=array.astype(int).ravel().tolist())


def caffe2_nets():
    with tempfile.TemporaryDirectory() as folder, tarfile.open(CAFFE2_CASES) as archive:
        archive.extractall(folder)
        for case in sorted(Path(folder).iterdir()):
            fills = [fill(unquote(file.stem), np.load(file)) for file in sorted(case.glob("inputs/*.npy"))]
            nets = [file.read_bytes() for part in ("init_", "", "grad_") for file in case.glob(f"{part}net.pb")]
            yield case.name, f"caffe2_{case.name}", b"".join(fills + nets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=4, help="the most models for one operator")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    groups = defaultdict(list)
    for group, name, data in [*onnx_models(), *caffe2_nets()]:
        if 0 < len(data) <= LARGEST:
            groups[group].append((name, data))
    for models in groups.values():
        for name, data in models[:: -(-len(models) // arguments.each)]:
            (arguments.folder / name).write_bytes(data)


if __name__ == "__main__":
    main()
