"""Files of tensors."""

import os
from collections.abc import Mapping
from typing import Any

from ._extension import c


def load_tensors(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads an .npy, .npz, .safetensors or ONNX .pb file. A tensor that the file gives no name is under ""."""
    names, values = c.values_load(os.fsencode(path))
    return dict(zip(c.from_value(names).tolist(), c.from_value(values), strict=True))


def save_tensors(path: str | os.PathLike[str], tensors: Mapping[str, object]) -> None:
    """Writes host values by the suffix of `path`: one as .npy or .pb, or any number as .safetensors."""
    values = [c.input_value(name, data, None, set()) for name, data in tensors.items()]
    c.values_save(os.fsencode(path), list(tensors), values)
