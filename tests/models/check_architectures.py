"""Exports small architectures with both of PyTorch's exporters, and compares Braze with PyTorch at three input sizes.

Needs torch, torchvision, timm, transformers, onnx and onnxscript, and no network. Exports are kept, and reused.
"""

import argparse
import contextlib
import io
import logging
import sys
import warnings
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
EXPORTERS = ("torchscript", "dynamo")
SIZES = ((2, 0), (3, 1), (1, 2))  # the batch, and the step by which other axes grow; the first is exported
MISOPTIMISED = {"shufflenet_v2"}  # torch 2.10's optimiser changes their values, in every runtime
TOLERANCE = 2e-4  # largest error over largest value


def all_names():
    import architectures  # only when needed, so that kept exports can be checked without PyTorch

    return list(architectures.ARCHITECTURES)


def export(name, exporter, folder):
    """Writes the model and PyTorch's results, or else the reason why PyTorch cannot."""
    import architectures
    import torch

    architecture = architectures.ARCHITECTURES[name]
    network = architectures.build(architecture)
    samples = [architecture.inputs(*size) for size in SIZES]
    arrays = {}
    with torch.no_grad():
        for index, inputs in enumerate(samples):
            arrays |= {f"{index}/input_{i}": x.numpy() for i, x in enumerate(inputs)}
            arrays |= {f"{index}/output_{i}": y.numpy() for i, y in enumerate(network(*inputs))}
    names = [f"input_{i}" for i in range(len(architecture.axes))]
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in architecture.axes)
        options = {"dynamo": True, "dynamic_shapes": (shapes,), "external_data": False}
        options["optimize"] = name not in MISOPTIMISED
    else:
        options = {
            "dynamo": False,
            "opset_version": 18,
            "dynamic_axes": dict(zip(names, architecture.axes, strict=True)),
        }
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            torch.onnx.export(network, samples[0], folder / "model.onnx", input_names=names, **options)
    except Exception as error:  # the exporters raise errors of many kinds
        (folder / "refused.txt").write_text(f"{type(error).__name__}: {error}")
    np.savez(folder / "samples.npz", **arrays)


def relative_error(got, expected):
    if got.shape != expected.shape or got.dtype != expected.dtype:
        raise ValueError(f"found {got.dtype} {got.shape}, expected {expected.dtype} {expected.shape}")
    difference = np.abs(got.astype(np.float64) - expected).max(initial=0)
    return difference / max(np.abs(expected).max(initial=0), 1e-30)


def largest_error(session, folder):
    samples = np.load(folder / "samples.npz")
    errors = []
    for index in range(len(SIZES)):
        feed = {value.name: samples[f"{index}/{value.name}"] for value in session.get_inputs()}
        outputs = session.run(None, feed)
        expected = [samples[key] for key in samples.files if key.startswith(f"{index}/output")]
        errors += [relative_error(got, wanted) for got, wanted in zip(outputs, expected, strict=True)]
    return float(np.max(errors))


def check(folder, device):
    """Returns "passed", "failed" or "skipped", and a remark."""
    import braze

    if (folder / "refused.txt").exists():
        return "skipped", "PyTorch cannot export it: " + (folder / "refused.txt").read_text().partition(":")[0]
    try:
        provider = f"{device.upper()}ExecutionProvider"
        error = largest_error(braze.InferenceSession(str(folder / "model.onnx"), providers=[provider]), folder)
    except (braze.Error, ValueError) as problem:
        return "failed", str(problem)
    return "passed" if error <= TOLERANCE else "failed", f"error {error:.1e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--dir", type=Path, default=ROOT / "build" / "architectures", help="where exports are kept")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--exporters", nargs="+", default=EXPORTERS, choices=EXPORTERS)
    parser.add_argument("--export-only", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    sys.path.insert(0, str(ROOT / "python"))

    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for name in arguments.names or all_names():
        for exporter in arguments.exporters:
            folder = arguments.dir / f"{name}-{exporter}"
            if not (folder / "samples.npz").exists():
                export(name, exporter, folder)
            if not arguments.export_only:
                outcome, remark = check(folder, arguments.device)
                counts[outcome] += 1
                print(f"{folder.name:28} {outcome:8} {remark}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
