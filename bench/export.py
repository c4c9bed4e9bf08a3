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
# These take longest, so they start first.
SLOWEST = ("sd_unet", "gemma3", "modernbert", "swin_t", "timesformer", "dit_b", "llama", "t5_encoder", "densenet121")


def write_test_data(folder: Path, samples: models.Batch) -> None:
    import onnx

    folder.mkdir(exist_ok=True)
    for kind, arrays in (("input", samples.inputs), ("output", samples.expected)):
        for index, (name, array) in enumerate(arrays.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array[:1], name), folder / f"{kind}_{index}.pb")


def write_onnx(
    network: Any, inputs: dict[str, Any], path: Path, dynamic_axes: dict[int, str], names_batch: bool = True
) -> None:
    """`dynamic_axes` are the inputs'. With `names_batch`, the outputs' first axis is called "batch"."""
    import torch
    from shape_tracing import without_products

    torch.backends.mha.set_fastpath_enabled(False)  # its one operator cannot be exported
    of_outputs = {name: {0: "batch"} for name in network.output_names if names_batch}
    with torch.no_grad(), without_products(network):
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            path,
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=network.output_names,
            dynamic_axes=dict.fromkeys(inputs, dynamic_axes) | of_outputs,
        )


def export(name: str, sizes: str, root: str, threads: int) -> None:
    import networks
    import torch

    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    folder, size = models.folder(Path(root), name, sizes), models.workload(name, sizes).size
    folder.mkdir(parents=True, exist_ok=True)
    network = networks.build(name, size, device)
    inputs = networks.random_inputs(name, models.sample_count(name), size)
    outputs = zip(network.output_names, networks.twin(network)(*(x.to(device) for x in inputs.values())), strict=True)
    samples = models.Batch({key: x.numpy() for key, x in inputs.items()}, {key: y.cpu().numpy() for key, y in outputs})
    # The exporter's constant folding mixes devices up, so it gets the CPU.
    network.cpu()
    del outputs
    torch.cuda.empty_cache()
    torch.save(network, folder / models.MODULE_FILE)
    write_onnx(network, {key: x[:1] for key, x in inputs.items()}, folder / models.ONNX_FILE, {0: "batch"})
    write_test_data(folder / "test_data_set_0", samples)
    # This file marks the folder as complete, so it appears last and at once.
    np.savez(folder / "partial.npz", allow_pickle=False, **samples.inputs, **samples.expected)
    (folder / "partial.npz").rename(folder / models.SAMPLES_FILE)


def export_missing(root: Path, names: Sequence[str], sizes: str = "cpu", jobs: int | None = None) -> bool:
    """Reports each model as it ends, and returns whether all of them exist."""
    missing = [name for name in names if not models.is_exported(models.folder(root, name, sizes))]
    missing.sort(key=lambda name: name not in SLOWEST)
    if not missing:
        return True
    cores = len(os.sched_getaffinity(0))
    jobs = min(jobs or cores, cores, len(missing))
    start = time.perf_counter()

    def export_in_own_process(name: str) -> None:
        parameters = (name, sizes, str(root.resolve()), cores // jobs)
        call = f"import export, os; export.export{parameters!r}; os._exit(0)"  # unloading PyTorch takes seconds
        done = subprocess.run([sys.executable, "-c", call], cwd=Path(__file__).parent, capture_output=True, text=True)
        outcome = f"failed with status {done.returncode}: {done.stderr[-500:]}" if done.returncode else "exported"
        print(f"{time.perf_counter() - start:3.0f} s  {name} {outcome}", file=sys.stderr, flush=True)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(export_in_own_process, missing))
    return all(models.is_exported(models.folder(root, name, sizes)) for name in missing)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    models.add_arguments(parser)
    parser.add_argument("--jobs", type=int, help="models exported at once (default: one for each core)")
    arguments = parser.parse_args()
    return 0 if export_missing(arguments.dir, arguments.models, arguments.sizes, arguments.jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
