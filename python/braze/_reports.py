"""The library's reports that need no loaded model, and what all reports share."""

import json
import os
import warnings
from collections.abc import Callable
from typing import Any, Literal

from ._extension import c
from ._options import make_options

Path = str | os.PathLike[str]


def words_of(**settings: object) -> list[str]:
    """Names and values in turn, without those that are None."""
    given = {name: value for name, value in settings.items() if value is not None}
    texts = {name: os.fsdecode(v) if isinstance(v, os.PathLike) else str(v) for name, v in given.items()}
    return [word for pair in texts.items() for word in pair]


def text_of(report: Callable[..., None], *arguments: object) -> str:
    """Notes become warnings. A failure's message is followed by what was reported before it."""
    pieces: list[str] = []

    def text() -> str:
        return "".join(piece[1:] for piece in pieces if piece[0] == "R")

    try:
        report(*arguments, pieces)
    except c.Error as error:
        error.args = (f"{error}\n{text()}".rstrip("\n"),)
        raise
    for piece in pieces:
        if piece[0] == "N":
            warnings.warn(piece[1:], stacklevel=2)
    return text()


def info(path: Path, *, init: Path | None = None, external_data: Path | None = None) -> dict[str, Any]:
    """Describes a model's file as `braze info --json` does. It opens no device, and the operators may be unknown."""
    options = make_options(init=init, external_data=external_data)
    found: dict[str, Any] = json.loads(text_of(c.report, options, "info", words_of(model=path, format="json")))
    return found


def doctor() -> str:
    """The devices and libraries found, with their versions and paths, and how to mend what is missing."""
    return text_of(c.report, make_options(), "doctor", [])


def self_test(**options: Any) -> str:
    """Checks every kind of kernel, and raises if one is wrong. Takes device, threads and engines."""
    return text_of(c.report, make_options(**options), "self-test", [])


def manage_cache(
    action: Literal["list", "clear", "export", "import"], file: Path | None = None, *, cache: Path | None = None
) -> str:
    """Does what `braze cache` does, and gives what it prints. `cache` is as for `load`."""
    return text_of(c.cache_manage, make_options(cache=cache), action, None if file is None else os.fsencode(file))
