"""Turns keyword arguments into the library's options."""

import os
from collections.abc import Iterable, Mapping

from ._extension import c


def _text(setting: object) -> str:
    if isinstance(setting, bool):
        return str(int(setting))
    if isinstance(setting, float):
        return f"{setting:.9f}"
    if isinstance(setting, os.PathLike):
        return os.fsdecode(setting)
    if isinstance(setting, Mapping):
        return ",".join(f"{key}={_text(value)}" for key, value in setting.items())
    if isinstance(setting, Iterable) and not isinstance(setting, str):
        return ",".join(setting)
    return "" if setting is None else str(setting)


def make_options(**settings: object) -> c.Handle:
    """None leaves an option as it is. Each entry of `node_engines` is set by itself."""
    options = c.options_create()
    for name, setting in settings.items():
        if name == "node_engines" and isinstance(setting, Mapping):
            texts = [f"{node}={_text(own)}" for node, own in setting.items()]
        else:
            texts = [] if setting is None else [_text(setting)]
        for text in texts:
            c.options_set(options, name.replace("_", "-"), text)
    return options
