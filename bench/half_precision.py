"""A benchmark model as PyTorch runs it best: in fp16, channels last."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import torch

Call = Callable[[], Any]


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim, torch.contiguous_format)
    return tensor.contiguous(memory_format=layout)


class HalfNetwork:
    def __init__(self, folder: Path, device: str) -> None:
        torch.set_grad_enabled(False)
        self.device = device
        self.module = torch.load(folder / models.MODULE_FILE, weights_only=False, mmap=True).to(device).half()
        for weight in self.module.parameters():
            weight.data = _channels_last(weight.data)

    def call_with(self, batch: models.Batch, compile_mode: str | None = None) -> Call:
        x = torch.from_numpy(batch.input).to(self.device)
        x = _channels_last(x.half()) if x.is_floating_point() else x
        module = torch.compile(self.module, mode=compile_mode, dynamic=False) if compile_mode else self.module
        return lambda: module(x)

    def to_numpy(self, outputs: Any) -> dict[str, models.Array]:
        return {name: y.float().cpu().numpy() for name, y in zip(self.module.output_names, outputs, strict=True)}
