"""A benchmark model as PyTorch runs it best: with every tensor in one precision, channels last."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import torch

Call = Callable[[], Any]
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "fp32": torch.float32}


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim, torch.contiguous_format)
    return tensor.contiguous(memory_format=layout)


class PeerNetwork:
    """The newest one decides whether the process uses TF32."""

    def __init__(self, folder: Path, device: str, precision: str = "fp16") -> None:
        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        self.device, self.precision = device, precision
        self.module = torch.load(folder / models.MODULE_FILE, weights_only=False, mmap=True)
        self.module.to(device, TYPES[precision])
        for weight in self.module.parameters():
            weight.data = _channels_last(weight.data)

    def call_with(self, batch: models.Batch, compile_mode: str | None = None) -> Call:
        x = torch.from_numpy(batch.input).to(self.device)
        x = _channels_last(x.to(TYPES[self.precision])) if x.is_floating_point() else x
        module = torch.compile(self.module, mode=compile_mode, dynamic=False) if compile_mode else self.module
        return lambda: module(x)

    def to_numpy(self, outputs: Any) -> dict[str, models.Array]:
        return {name: y.float().cpu().numpy() for name, y in zip(self.module.output_names, outputs, strict=True)}

    def allowed_error(self, batch: models.Batch) -> float:
        """For Braze, in the same precision."""
        if self.precision == "fp32":
            return models.FP32_TOLERANCE
        return models.LOW_PRECISION_FACTOR * batch.error(self.to_numpy(self.call_with(batch)()))
