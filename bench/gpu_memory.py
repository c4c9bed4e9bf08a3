"""Measures the device memory that a model holds after running in fp16, beside eager PyTorch's peak."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import models
import runner
from gpu import LARGEST_BATCH
from runner import Column

MEBIBYTE = 2**20


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    import torch
    from pytorch_peer import PeerNetwork

    import braze

    batch = models.Batch.read(folder, min(arguments.batch, LARGEST_BATCH.get(folder.name, arguments.batch)))
    free = torch.cuda.mem_get_info()[0]
    model = braze.load(folder / models.ONNX_FILE, device="cuda", precision="fp16", engines=arguments.engines)
    for _ in range(3):
        model.run({batch.input_name: batch.input})
    ours = (free - torch.cuda.mem_get_info()[0]) / MEBIBYTE

    network = PeerNetwork(folder, "cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    network.call_with(batch)()
    theirs = torch.cuda.max_memory_reserved() / MEBIBYTE
    yield {"device": model.device, "braze": ours, "pytorch": theirs, "ratio": theirs / ours}


def main() -> int:
    parser = runner.parser(__doc__)
    parser.add_argument("--batch", type=int, default=32, help="r3d_18 stops at 8")
    columns = [Column("braze", "Braze", ".0f"), Column("pytorch", "PyTorch", ".0f"), Column("ratio", "ratio", ".2f")]
    heading = "MiB: all that the driver gave Braze, kernels included, and the most that PyTorch's allocator reserved."
    return runner.run(parser.parse_args(), measure, heading, columns)


if __name__ == "__main__":
    sys.exit(main())
