"""Where the benchmark set is kept, and how results are held against PyTorch's. Needs no PyTorch itself.

A model's folder is in the ONNX backend layout (model.onnx, test_data_set_0), and also has the PyTorch module and a few
samples with PyTorch's fp32 results. The names of inputs, and of nothing else, start with "input".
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


@dataclass(frozen=True)
class Workload:
    batch: int
    size: int = 0  # an image's side, or a number of tokens, frames or samples; 0 where there is no choice


# For each model, its work on a GPU and on a CPU. A model's place decides whether it is held out, so add at the end.
WIDE = {
    name: {"gpu": Workload(*gpu), "cpu": Workload(*cpu)}
    for name, gpu, cpu in (
        ("sd_vae_decoder", (1, 512), (1, 128)),
        ("sd_unet", (2, 512), (1, 128)),
        ("dit_b", (16, 256), (1, 256)),
        ("wav2vec2", (1, 160_000), (1, 48_000)),
        ("whisper_encoder", (1, 3000), (1, 500)),
        ("hifigan", (1, 800), (1, 64)),
        ("retinanet", (2, 800), (1, 320)),
        ("ssdlite", (16, 320), (1, 320)),
        ("yolov8s", (8, 640), (1, 320)),
        ("deeplabv3", (4, 520), (1, 224)),
        ("unet3d", (1, 128), (1, 48)),
        ("segformer", (4, 512), (1, 256)),
        ("esrgan", (1, 256), (1, 48)),
        ("style_transfer", (1, 1024), (1, 224)),
        ("edsr", (1, 320), (1, 64)),
        ("r2plus1d_18", (4, 16), (1, 4)),
        ("timesformer", (2, 8), (1, 2)),
        ("dcn_v2", (4096,), (256,)),
        ("dlrm", (4096,), (256,)),
        ("lstm", (32, 70), (1, 70)),
        ("deepspeech2", (8, 500), (1, 200)),
        ("bert_padded", (16, 512), (1, 256)),
        ("gemma3", (2, 4096), (1, 256)),
        ("modernbert", (3, 2048), (1, 256)),
        ("t5_encoder", (8, 512), (1, 128)),
        ("dinov2_s", (4, 518), (1, 224)),
        ("mobilevit_s", (16, 256), (1, 256)),
        ("convnextv2_tiny", (16, 224), (1, 224)),
        ("efficientnet_b0", (32,), (1,)),
        ("densenet121", (32,), (1,)),
        ("swin_t", (32,), (1,)),
        ("llama", (1,), (1,)),
        ("vgg16", (32,), (1,)),
        ("regnet_y_800mf", (1,), (1,)),
        ("shufflenet_v2_x1_0", (32,), (1,)),
        ("squeezenet1_1", (1,), (1,)),
    )
}
# No rule of Braze's may be fitted to these.
HELD_OUT = tuple(WIDE)[2::3]
LANGUAGE_MODELS = ("bert", "gpt2", "llama")
ONNX_FILE = "model.onnx"
MODULE_FILE = "module.pt"
SAMPLES_FILE = "samples.npz"
RECOMMENDER_BATCH = 1024
FP32_TOLERANCE = 1e-4
PRECISIONS = ("fp32", "tf32", "bf16", "fp16")
LOW_PRECISION_FACTOR = 2  # times PyTorch's own error in that precision
MOST_ERROR = {"tf32": 0.05, "fp16": 0.05, "bf16": 0.4}  # even where PyTorch's own result overflows

Array = NDArray[Any]


def add_arguments(parser: argparse.ArgumentParser, sizes: str = "cpu") -> None:
    default = os.environ.get("BRAZE_MODELS", Path(__file__).resolve().parent.parent / "build" / "models")
    parser.add_argument("--dir", type=Path, default=default, help="where the models are kept (or $BRAZE_MODELS)")
    known = (*NAMES, *WIDE)
    parser.add_argument("--models", nargs="+", choices=known, default=NAMES, metavar="NAME", help=", ".join(known))
    for flag, names, meaning in (
        ("--others", OTHER_NAMES, "eight models outside the usual set"),
        ("--wide", tuple(WIDE), "the wide set"),
        (
            "--wide-tuning",
            tuple(name for name in WIDE if name not in HELD_OUT),
            "the wide set, less its held-out third",
        ),
        ("--wide-held-out", HELD_OUT, "that third alone"),
    ):
        parser.add_argument(flag, dest="models", action="store_const", const=names, help=meaning)
    parser.add_argument("--sizes", choices=("gpu", "cpu"), default=sizes, help=f"of the wide set (default: {sizes})")


def workload(name: str, sizes: str) -> Workload:
    return WIDE[name][sizes] if name in WIDE else Workload(1)


def sample_count(name: str) -> int:
    """Odd, so that a kernel which confuses rows of a power-of-two batch gives a wrong answer.

    A recommender's samples all differ, or its look-ups would never leave the cache.
    """
    batch = workload(name, "gpu").batch
    return batch + 1 if batch >= RECOMMENDER_BATCH else 3


def folder(root: Path, name: str, sizes: str) -> Path:
    """Has the size in its name, since an exported file leaves only the batch open."""
    size = workload(name, sizes).size
    return root / (f"{name}-{size}" if size else name)


def is_exported(folder: Path) -> bool:
    return (folder / SAMPLES_FILE).exists()


@dataclass(frozen=True)
class Batch:
    """Inputs, with the outputs that PyTorch gives for them."""

    inputs: dict[str, Array]
    expected: dict[str, Array]

    @classmethod
    def read(cls, folder: Path, size: int) -> "Batch":
        with np.load(folder / SAMPLES_FILE) as file:
            inputs = {name: file[name] for name in file.files if name.startswith("input")}
            return cls(inputs, {name: file[name] for name in file.files if name not in inputs}).resized(size)

    def resized(self, size: int) -> "Batch":
        """Repeats the samples in turn, so that a batch of any size has a known result."""

        def repeated(arrays: Mapping[str, Array]) -> dict[str, Array]:
            return {name: array.take(range(size), axis=0, mode="wrap") for name, array in arrays.items()}

        return Batch(repeated(self.inputs), repeated(self.expected))

    def error(self, outputs: Mapping[str, Array]) -> float:
        """Largest error over largest value, for the worst output. NaN or a wrong shape gives infinity."""
        worst = 0.0
        for name, expected in self.expected.items():
            found = outputs[name]
            if found.shape != expected.shape or not np.isfinite(found).all():
                return float("inf")
            worst = max(worst, float(np.abs(found - expected).max() / np.abs(expected).max()))
        return worst
