"""Where the benchmark set is kept, and how results are held against PyTorch's. Needs no PyTorch itself.

A model's folder is in the ONNX backend layout (model.onnx, test_data_set_0), and also has the PyTorch module and a few
samples with PyTorch's fp32 results on the CPU.
"""

import argparse
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

NAMES = ("resnet50", "resnext50_32x4d", "mobilenet_v2", "convnext_tiny", "vit_b_16", "r3d_18", "bert", "gpt2")
# Architectures of other kinds, which show whether speed comes from general rules.
OTHER_NAMES = (
    "efficientnet_b0",
    "densenet121",
    "swin_t",
    "llama",
    "vgg16",
    "regnet_y_800mf",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
)
LANGUAGE_MODELS = ("bert", "gpt2", "llama")
ONNX_FILE = "model.onnx"
MODULE_FILE = "module.pt"
SAMPLES_FILE = "samples.npz"
FP32_TOLERANCE = 1e-4
PRECISIONS = ("fp32", "tf32", "bf16", "fp16")
LOW_PRECISION_FACTOR = 2  # times PyTorch's own error in that precision

Array = NDArray[Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("BRAZE_MODELS", Path(__file__).resolve().parent.parent / "build" / "models")
    parser.add_argument("--dir", type=Path, default=default, help="where the models are kept (or $BRAZE_MODELS)")
    known = NAMES + OTHER_NAMES
    parser.add_argument("--models", nargs="+", choices=known, default=NAMES, metavar="NAME", help=", ".join(known))
    parser.add_argument(
        "--others", dest="models", action="store_const", const=OTHER_NAMES, help="the models outside the usual set"
    )


def is_exported(folder: Path) -> bool:
    return (folder / SAMPLES_FILE).exists()


@dataclass(frozen=True)
class Batch:
    """An input, with the outputs that PyTorch gives for it."""

    input_name: str
    input: Array
    expected: dict[str, Array]

    @classmethod
    def read(cls, folder: Path, size: int) -> "Batch":
        """Repeats the samples in turn, so that a batch of any size has a known result."""
        with np.load(folder / SAMPLES_FILE) as file:
            arrays = {name: file[name].take(range(size), axis=0, mode="wrap") for name in file.files}
        input_name = next(iter(arrays))
        return cls(input_name, arrays.pop(input_name), arrays)

    def error(self, outputs: Mapping[str, Array]) -> float:
        """Largest error over largest value, for the worst output. NaN or a wrong shape gives infinity."""
        worst = 0.0
        for name, expected in self.expected.items():
            found = outputs[name]
            if found.shape != expected.shape or not np.isfinite(found).all():
                return float("inf")
            worst = max(worst, float(np.abs(found - expected).max() / np.abs(expected).max()))
        return worst
