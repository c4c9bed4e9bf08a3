"""Checks conversions of whole models against onnxruntime and Caffe2 itself.

To ONNX: each published classifier, with no shapes given, passes onnx.checker and gives Caffe2's values in onnxruntime,
also in a batch. To Caffe2: the small models of tests/python/conversions.py and each ONNX file that is named give
onnxruntime's values in Caffe2 and in Braze.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "bench"), str(ROOT / "tests/python")]

import conversions  # noqa: E402
import graphs  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
from real_caffe2 import Caffe2  # noqa: E402

import braze  # noqa: E402

CLASSIFIERS = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "squeezenet",
    "vgg19",
    "zfnet512",
)
TOLERANCE = 1e-4


def error_of(found, expected):
    """The largest error over the largest value."""
    assert {name: array.shape for name, array in found.items()} == {name: expected[name].shape for name in found}
    return max(np.abs(array - expected[name]).max() / np.abs(expected[name]).max() for name, array in found.items())


def to_onnx(net, seeded, folder):
    path = folder / "model.onnx"
    braze.convert(net, path, init=seeded / "weights.minidb")
    onnx.checker.check_model(path, full_check=True)
    inputs, expected = (dict(np.load(seeded / f"{name}.npz")) for name in ("inputs", "expected"))
    batch = {name: np.concatenate([np.flip(array), array]) for name, array in inputs.items()}
    last = {name: array[1:] for name, array in graphs.onnxruntime_outputs(path, batch).items()}
    return {"onnxruntime": error_of(last, expected)}


def to_caffe2(source, inputs, caffe2, folder):
    braze.convert(source, folder)
    expected = graphs.onnxruntime_outputs(source, inputs)
    pair = braze.load(folder / "predict_net.pb", init=folder / "init_net.pb", device="cpu")
    return {"Caffe2": error_of(caffe2.run(folder, inputs), expected), "Braze": error_of(pair.run(inputs), expected)}


def inputs_for(path):
    """Random ones. Each dimension that is free is 2."""
    graph, inputs = onnx.load(path).graph, {}
    for value in graph.input:
        declared = value.type.tensor_type
        array = graphs.random(*(dim.dim_value or 2 for dim in declared.shape.dim))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        inputs[value.name] = array if dtype == np.float32 else (array > 0).astype(dtype)
    return inputs


def report(name, check, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        try:
            errors = check(*arguments, Path(folder))
        except (braze.Error, RuntimeError) as error:
            print(f"FAIL {name}: {error}", flush=True)
            return False
    passed = all(error < TOLERANCE for error in errors.values())
    print(
        "ok  " if passed else "FAIL", f"{name}:", *(f"{who} {error:.1e}" for who, error in errors.items()), flush=True
    )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files to convert to Caffe2")
    parser.add_argument("--caffe2", type=Path, help="the conda environment that has Caffe2")
    parser.add_argument("--graphs", type=Path, help="the folder of the published predict nets")
    parser.add_argument("--seeded", type=Path, help="the folder that check_caffe2_graphs.py has seeded")
    arguments = parser.parse_args()
    if bool(arguments.graphs) != bool(arguments.seeded) or not (
        arguments.caffe2 or (arguments.graphs and not arguments.models)
    ):
        parser.error("give --graphs and --seeded, or --caffe2 and any models, or both")

    results = []
    for name in CLASSIFIERS if arguments.graphs else ():
        [net] = arguments.graphs.glob(f"{name}.predict_net.*")
        results.append(report(name, to_onnx, net, arguments.seeded / net.name))
    if arguments.caffe2:
        with Caffe2(arguments.caffe2) as caffe2:
            for name in conversions.TEXTS:
                inputs = {"x": conversions.input_of(name, 3)}
                results.append(report(name, to_caffe2, conversions.model(name), inputs, caffe2))
            results += [report(path, to_caffe2, path, inputs_for(path), caffe2) for path in arguments.models]
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
