"""Runs published Caffe2 graphs with seeded weights, and compares the results with real Caffe2's.

    python tests/models/check_caffe2_graphs.py --caffe2 CAFFE2 GRAPH... [--device cuda] [--dir FOLDER]

CAFFE2 is the environment that docs/caffe2.md installs. The graphs are the predict nets of the Caffe2 model zoo, named
MODEL.predict_net.pb or .pbtxt. A classifier's shapes come from the onnx package's light model of that name, and a
detector gets narrow layers and a small image. What Caffe2 computed is kept in FOLDER, and used again.

A quantised detector has many equal scores, whose order Caffe2 leaves open. It is run whole, but compared in stages.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import braze

TOLERANCE = 1e-3  # of the largest expected value


def light_shapes(name):
    """Those models make each weight with ConstantOfShape, and add _0 to its name."""
    path = Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"
    if not path.exists():
        return {}
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: list(array.shape) for name, array in constants.items()}
    shapes |= {n.output[0]: constants[n.input[0]].tolist() for n in graph.node if n.op_type == "ConstantOfShape"}
    return {name.removesuffix("_0"): shape for name, shape in shapes.items()}


def prepare(graph, folder, caffe2):
    if not (folder / "expected.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "shapes.json").write_text(json.dumps(light_shapes(graph.name.split(".")[0])))
        command = [caffe2 / "bin/python", Path(__file__).with_name("caffe2_seed.py"), graph, folder]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            sys.exit(f"{graph}: Caffe2 failed:\n{result.stderr}")
    return dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "expected.npz"))


def difference(found, expected):
    if any(found[name].shape != array.shape for name, array in expected.items()):
        return np.inf
    return np.max([abs(found[name] - array * 1.0).max() / (abs(array).max() or 1) for name, array in expected.items()])


def difference_in(workspace, net, inputs, expected):
    for name, array in inputs.items():
        workspace.feed(name, array)
    workspace.run(net)
    return difference({name: workspace.fetch(name, real=True) for name in expected}, expected)


def check(graph, folder, arguments):
    inputs, expected = prepare(graph, folder, arguments.caffe2)
    options = {"init": folder / "weights.minidb", "device": arguments.device}
    found = braze.load(graph, **options).run(inputs)
    workspace, stages = braze.Workspace(**options), sorted(folder.glob("stage*.pb"))
    if stages:
        assert {name: found[name].shape[1:] for name in found} == {name: expected[name].shape[1:] for name in expected}
        differences = {}
    else:
        differences = {
            "model": difference(found, expected),
            "workspace": difference_in(workspace, graph, inputs, expected),
        }
    for stage in stages:
        given, wanted = (dict(np.load(stage.with_suffix(suffix))) for suffix in (".inputs.npz", ".expected.npz"))
        differences[stage.stem] = difference_in(workspace, stage, given, wanted)
    agrees = all(value <= TOLERANCE for value in differences.values())
    print("ok  " if agrees else "FAIL", f"{graph.name}:", ", ".join(f"{k} {v:.1e}" for k, v in differences.items()))
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("--caffe2", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dir", type=Path)
    arguments = parser.parse_args()
    results = []
    for graph in arguments.graphs:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(check(graph, (arguments.dir or Path(scratch)) / graph.name, arguments))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
