"""Checks Braze's results on the benchmark set against PyTorch's in fp32, without timing anything."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import models
import runner
from runner import Column

COLUMNS = [
    Column("precision", "precision", "s"),
    Column("batch", "batch", "d"),
    Column("error", "error", ".1e"),
    Column("allowed", "allowed", ".1e"),
]


def allowed_error(folder: Path, batch: models.Batch, precision: str, device: str) -> float:
    if precision == "fp32":
        return models.FP32_TOLERANCE
    from pytorch_peer import PeerNetwork

    return PeerNetwork(folder, "cpu" if device.startswith("cpu") else "cuda", precision).allowed_error(batch)


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    import braze

    for precision in arguments.precision:
        options = {"device": arguments.device, "precision": precision, "engines": arguments.engines}
        for size in arguments.batch:
            model = braze.load(folder / models.ONNX_FILE, **options)
            batch = models.Batch.read(folder, size)
            error = batch.error(model.run(batch.inputs))
            verdict = runner.judge(error, allowed_error(folder, batch, precision, model.device))
            yield {"precision": precision, "batch": size, "device": model.device, **verdict}


def main() -> int:
    parser = runner.parser(__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", nargs="+", choices=models.PRECISIONS, default=["fp32"])
    parser.add_argument("--batch", nargs="+", type=int, default=[1])
    parser.add_argument("--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) // 2), help="models at once")
    arguments = parser.parse_args()
    heading = "Largest error over largest value, against PyTorch in fp32."
    return runner.run(arguments, measure, heading, COLUMNS, arguments.jobs)


if __name__ == "__main__":
    sys.exit(main())
