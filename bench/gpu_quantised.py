"""Times the QDQ forms of the benchmark's models on a GPU, beside Braze's own fp16 form of each."""

import argparse
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import cpu
import models
import numpy as np
import quantised
import runner
from gpu import bound_run_ms
from runner import Column


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    import torch

    import braze

    cpu.silence_peers()
    turn = os.open(arguments.dir / "gpu.lock", os.O_WRONLY | os.O_CREAT, 0o666)
    path = quantised.qdq_model(folder)
    count = models.sample_count(folder.name)
    expected = quantised.exact_result(path, models.Batch.read(folder, count).inputs)
    fcntl.flock(turn, fcntl.LOCK_EX)
    for size in arguments.batch:
        inputs = {name: torch.from_numpy(x).cuda() for name, x in models.Batch.read(folder, size).inputs.items()}
        codes = braze.load(path, device="cuda", precision=arguments.precision, engines=arguments.engines)
        halves = braze.load(folder / models.ONNX_FILE, device="cuda", precision="fp16")
        found = torch.from_dlpack(next(iter(codes.run(inputs).values()))).cpu().numpy()
        cosine = quantised.cosine_of(found, np.take(expected, range(size), axis=0, mode="wrap"))
        row = {"batch": size, "device": codes.device, "cosine": cosine}
        row |= {"braze_ms": bound_run_ms(codes, inputs), "fp16_ms": bound_run_ms(halves, inputs)}
        row["fp16_ratio"] = row["fp16_ms"] / row["braze_ms"]
        yield row if cosine >= quantised.LEAST_COSINE else row | {"failure": "the results differ"}


def main() -> int:
    parser = runner.parser(__doc__, sizes="gpu")
    parser.set_defaults(models=["resnet50", "bert"])
    parser.add_argument("--batch", nargs="+", type=int, default=[32, 256])
    parser.add_argument("--precision", choices=models.PRECISIONS, default="fp32", help="of what is not in 8 bits")
    arguments = parser.parse_args()
    columns = [Column("batch", "batch", "d"), Column("cosine", "cosine", ".4f"), Column("braze_ms", "8 bits", ".3f")]
    heading = "Milliseconds, with inputs on the device. The cosine is with onnxruntime's result on the CPU."
    columns += runner.time_and_ratio("fp16", "fp16", 3)
    return runner.run(arguments, measure, heading, columns, len(arguments.models))


if __name__ == "__main__":
    sys.exit(main())
