"""Which devices are present."""

import functools

from ._extension import c
from ._model import load

# An ONNX model whose output "x" is its input, a float scalar: the least that can be loaded onto a device.
_EMPTY_MODEL = bytes.fromhex("08083a1a5a0b0a017812060a0408011200620b0a017812060a040801120042021011")


@functools.cache
def has_device(device: str) -> bool:
    try:
        load(_EMPTY_MODEL, device=device)
    except c.NoDeviceError:
        return False
    return True
