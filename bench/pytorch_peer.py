"""A benchmark model as PyTorch runs it best: with every tensor in one precision, channels last."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import torch

Call = Callable[[], Any]
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp64": torch.float64}


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim, torch.contiguous_format)
    return tensor.contiguous(memory_format=layout)


class PeerNetwork:
    """The newest one decides whether the process uses TF32. The precision "default" has it in convolutions only."""

    def __init__(self, folder: Path, device: str, precision: str = "fp16") -> None:
        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.allow_tf32 = precision in ("tf32", "default")
        self.device, self.precision, self.type = device, precision, TYPES.get(precision, torch.float32)
        self.module = torch.load(folder / models.MODULE_FILE, weights_only=False, mmap=True)
        # As transformers loads them, rotary frequencies stay in fp32. In 16 bits, late positions get wrong angles.
        frequencies = {path: buffer for path, buffer in self.module.named_buffers() if path.endswith("inv_freq")}
        self.module.to(device, self.type)
        for path, buffer in frequencies.items():
            owner, _, name = path.rpartition(".")
            setattr(self.module.get_submodule(owner), name, buffer.to(device))
        for weight in self.module.parameters():
            weight.data = _channels_last(weight.data)

    def call_with(self, batch: models.Batch, compile_mode: str | None = None) -> Call:
        inputs = [torch.from_numpy(x).to(self.device) for x in batch.inputs.values()]
        inputs = [_channels_last(x.to(self.type)) if x.is_floating_point() else x for x in inputs]
        module = torch.compile(self.module, mode=compile_mode, dynamic=False) if compile_mode else self.module
        return lambda: module(*inputs)

    def to_numpy(self, outputs: Any) -> dict[str, models.Array]:
        wide = torch.promote_types(self.type, torch.float32)
        return {name: y.to(wide).cpu().numpy() for name, y in zip(self.module.output_names, outputs, strict=True)}

    def allowed_error(self, batch: models.Batch) -> float:
        """For Braze, in the same precision."""
        if self.precision in ("fp32", "default"):
            return models.FP32_TOLERANCE
        own = batch.error(self.to_numpy(self.call_with(batch)()))
        return min(models.MOST_ERROR[self.precision], models.LOW_PRECISION_FACTOR * own)
