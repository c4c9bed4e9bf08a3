"""Times 8-bit models on the CPU beside onnxruntime: QDQ forms of the benchmark set's, and a quantised MiniLM."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cpu
import export
import models
import numpy as np
import runner
from runner import Column

QDQ_FILE = "qdq.onnx"
MINILM = "minilm"
MINILM_SOURCE = ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
TOKENS = 128
# One code that rounds the other way moves all that follows, so results are compared by their direction.
LEAST_COSINE = 0.98


def qdq_model(folder: Path) -> Path:
    """Made once, by onnxruntime's quantiser: uint8 activations, and weights of all 8 bits, scaled by channel."""
    path = folder / QDQ_FILE
    if path.exists():
        return path
    from onnxruntime import quantization

    count = models.sample_count(folder.name)
    batch = models.Batch.read(folder, count)
    samples = ({name: x[row, None] for name, x in batch.inputs.items()} for row in range(count))
    reader = argparse.Namespace(get_next=lambda: next(samples, None))
    partial, unsigned = folder / "partial.onnx", quantization.QuantType.QUInt8
    quantization.quantize_static(folder / models.ONNX_FILE, partial, reader, per_channel=True, activation_type=unsigned)
    return partial.rename(path)


def minilm_case(batch: int) -> tuple[Path, cpu.Arrays]:
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1000, 30000, (batch, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return Path(hf_hub_download(*MINILM_SOURCE)), inputs


def cases(arguments: argparse.Namespace) -> Iterator[tuple[str, Path, cpu.Arrays]]:
    for name in arguments.models:
        folder = models.folder(arguments.dir, name, arguments.sizes)
        yield name, qdq_model(folder), models.Batch.read(folder, arguments.batch).inputs
    if arguments.minilm:
        yield MINILM, *minilm_case(arguments.batch)


def exact_result(path: Path, inputs: cpu.Arrays) -> Any:
    """With onnxruntime's optimiser off, since the integer kernels that it brings in saturate without VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def cosine_of(found: models.Array, expected: models.Array) -> float:
    return float(np.vdot(found, expected) / np.linalg.norm(found) / np.linalg.norm(expected))


def measure(path: Path, inputs: cpu.Arrays, arguments: argparse.Namespace) -> runner.Row:
    ours, device = cpu.load_braze(path, arguments)
    theirs, _ = cpu.load_onnxruntime(path, arguments)
    found, expected = next(iter(ours(inputs).values())), exact_result(path, inputs)
    cosine = cosine_of(found, expected)
    row: runner.Row = {"device": device, "cosine": cosine}
    row |= cpu.time_in_turns({"braze": ours, "onnxruntime": theirs}, inputs, arguments.rounds)
    row["onnxruntime_ratio"] = row["onnxruntime_ms"] / row["braze_ms"]
    return row if cosine >= LEAST_COSINE else row | {"failure": "the results differ"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    models.add_arguments(parser)
    parser.set_defaults(models=["resnet50"], engines="")
    parser.add_argument("--minilm", action=argparse.BooleanOptionalAction, default=True, help="needs Hugging Face")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="how often the contestants take turns")
    arguments = parser.parse_args()
    sys.path.insert(0, str(runner.PACKAGE_FOLDER))
    cpu.silence_peers()
    if not export.export_missing(arguments.dir, arguments.models, arguments.sizes):
        return 1
    print(f"Milliseconds in 8 bits at batch {arguments.batch} on {arguments.threads} threads: the median run.")
    columns = [Column("cosine", "cosine", ".4f"), Column("braze_ms", "Braze", ".2f")]
    table = runner.Table(columns + runner.time_and_ratio("onnxruntime", "onnxruntime", 2), None)
    for name, path, inputs in cases(arguments):
        table.add({"model": name, **measure(path, inputs, arguments)})
    return table.finish()


if __name__ == "__main__":
    sys.exit(main())
