"""Runs a language model on an NVIDIA GPU in fp16 at 100 different lengths, each once, beside eager PyTorch."""

import argparse
import os
import random
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import export
import models
import runner
from gpu import MEBIBYTE
from runner import Column

LENGTHS, LONGEST = 100, 512


def count_entries(cache: Path) -> int:
    """Every kernel that is compiled adds to them."""
    with closing(sqlite3.connect(cache)) as connection:
        return int(connection.execute("SELECT count(*) FROM entries").fetchone()[0])


def milliseconds(call: Callable[[], object]) -> float:
    import torch

    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def prepare_batches(folder: Path, path: Path) -> list[models.Batch]:
    """Also exports the model to `path`, with a dynamic length."""
    import networks
    import torch

    network = torch.load(folder / models.MODULE_FILE, weights_only=False)
    export.write_onnx(network, {"input_ids": networks.random_input(folder.name, 1)}, path, {1: "sequence"})
    network.cuda()
    batches = []
    for length in random.Random(0).sample(range(2, LONGEST + 1), LENGTHS):
        tokens = networks.random_input(folder.name, 1, length)
        with torch.no_grad():
            expected = [y.cpu().numpy() for y in network(tokens.cuda())]
        outputs = dict(zip(network.output_names, expected, strict=True))
        batches.append(models.Batch({"input_ids": tokens.numpy()}, outputs))
    return batches


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    import torch
    from pytorch_peer import PeerNetwork

    import braze

    path, cache = arguments.scratch / f"{folder.name}.onnx", arguments.scratch / f"{folder.name}.sqlite"
    batches = prepare_batches(folder, path)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length
    network = PeerNetwork(folder, "cuda")
    theirs = [milliseconds(network.call_with(batch)) for batch in batches]
    allowed = max(network.allowed_error(batch) for batch in batches)

    os.environ["BRAZE_CACHE"] = str(cache)
    free = torch.cuda.mem_get_info()[0]
    model = braze.load(path, device="cuda", precision="fp16", engines=arguments.engines)
    ours, entries, memory = [], [0], []
    for batch in batches:
        ours.append(milliseconds(partial(model.run, batch.inputs)))
        entries.append(count_entries(cache))
        memory.append((free - torch.cuda.mem_get_info()[0]) / MEBIBYTE)
    error = max(batch.error(model.run(batch.inputs)) for batch in batches)
    half = LENGTHS // 2
    yield runner.judge(error, allowed) | {
        "device": model.device,
        "compiling": " ".join(str(run) for run in range(1, LENGTHS + 1) if entries[run] > entries[run - 1]),
        "half_mib": memory[half - 1],
        "end_mib": memory[-1],
        "braze_ms": sum(ours[half:]) / half,
        "pytorch_ms": sum(theirs[half:]) / half,
        "pytorch_ratio": sum(theirs[half:]) / sum(ours[half:]),
    }


def main() -> int:
    parser = runner.parser(__doc__)
    parser.set_defaults(models=models.LANGUAGE_MODELS)
    columns = [
        Column("error", "error", ".1e"),
        Column("compiling", "runs that compiled", "s"),
        Column("half_mib", "MiB at half", ".0f"),
        Column("end_mib", "at the end", ".0f"),
        Column("braze_ms", "Braze", ".2f"),
        *runner.time_and_ratio("pytorch", "PyTorch", 2),
    ]
    heading = f"Lengths up to {LONGEST} in random order, from an empty cache. Times are the second half's mean, in ms."
    return runner.run(parser.parse_args(), measure, heading, columns)


if __name__ == "__main__":
    sys.exit(main())
