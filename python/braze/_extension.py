"""Loads the C extension: from the package when it is installed, and from the build folder in a checkout."""

import importlib.util
import os
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["CancelledError", "Error", "c"]

_FILE = "_braze.abi3.so"


def _load() -> ModuleType:
    package = Path(__file__).resolve().parent
    build = Path(os.environ.get("BRAZE_BUILD") or package.parent.parent / "build").resolve()
    for path in (package / _FILE, build / _FILE):
        spec = importlib.util.spec_from_file_location("braze._braze", path)
        if path.exists() and spec and spec.loader:
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    raise ImportError(
        f"{_FILE} is in neither {package} nor {build}; "
        "run `make` or `pip install .`, with Python's headers installed (python3-dev on Debian)"
    )


if TYPE_CHECKING:
    from . import _braze as c
    from ._braze import CancelledError, Error
else:
    c = _load()
    CancelledError, Error = c.CancelledError, c.Error

# A run on the main thread lets Python's signal handlers run. In a child, that is the thread that forked.
c.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=lambda: c.set_main_thread(threading.get_ident()))
