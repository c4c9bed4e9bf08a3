"""Exports the benchmark set to ONNX, side by side, skipping the models that exist. Needs no network."""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import models
import numpy as np

OPSET = 17
SAMPLE_COUNT = 3  # odd, so that a kernel which confuses rows of a power-of-two batch gives a wrong answer


def write_test_data(folder: Path, samples: dict[str, Any]) -> None:
    import onnx

    folder.mkdir(exist_ok=True)
    files = ["input_0.pb"] + [f"output_{index}.pb" for index in range(len(samples) - 1)]
    for file, (name, array) in zip(files, samples.items(), strict=True):
        onnx.save_tensor(onnx.numpy_helper.from_array(array[:1], name), folder / file)


def write_onnx(network: Any, x: Any, path: Path, dynamic_axes: dict[int, str]) -> None:
    import torch

    torch.onnx.export(
        network,
        (x,),
        path,
        dynamo=False,
        opset_version=OPSET,
        input_names=[network.input_name],
        output_names=network.output_names,
        dynamic_axes={network.input_name: dynamic_axes} | {name: {0: "batch"} for name in network.output_names},
    )


def export(name: str, folder: Path, threads: int) -> None:
    import networks
    import torch

    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    folder.mkdir(parents=True, exist_ok=True)
    network = networks.build(name)
    torch.save(network, folder / models.MODULE_FILE)
    x = networks.random_input(name, SAMPLE_COUNT)
    names = [network.input_name, *network.output_names]
    with torch.no_grad():
        samples: dict[str, Any] = {key: value.numpy() for key, value in zip(names, (x, *network(x)), strict=True)}
    write_onnx(network, x[:1], folder / models.ONNX_FILE, {0: "batch"})
    write_test_data(folder / "test_data_set_0", samples)
    # This file marks the folder as complete, so it appears last and at once.
    np.savez(folder / "partial.npz", **samples)
    (folder / "partial.npz").rename(folder / models.SAMPLES_FILE)


def export_missing(root: Path, names: Sequence[str], jobs: int | None = None) -> bool:
    """Reports each model as it ends, and returns whether all of them exist."""
    missing = [name for name in names if not models.is_exported(root / name)]
    if not missing:
        return True
    cores = len(os.sched_getaffinity(0))
    jobs = min(jobs or cores, cores, len(missing))
    start = time.perf_counter()

    def export_in_own_process(name: str) -> None:
        call = f"import export; export.export({name!r}, export.Path({str(root.resolve() / name)!r}), {cores // jobs})"
        done = subprocess.run([sys.executable, "-c", call], cwd=Path(__file__).parent, capture_output=True, text=True)
        outcome = f"failed with status {done.returncode}: {done.stderr[-500:]}" if done.returncode else "exported"
        print(f"{time.perf_counter() - start:3.0f} s  {name} {outcome}", file=sys.stderr, flush=True)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(export_in_own_process, missing))
    return all(models.is_exported(root / name) for name in missing)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    models.add_arguments(parser)
    parser.add_argument("--jobs", type=int, help="models exported at once (default: one for each core)")
    arguments = parser.parse_args()
    return 0 if export_missing(arguments.dir, arguments.models, arguments.jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
