"""Makes the name `onnxruntime` mean this package.

The folder _path/ holds a stand-in package and its distribution's metadata. `braze exec` puts it on PYTHONPATH, and
`install` on sys.path. The real package, if there is one, comes later on the path and supplies onnxruntime's tools.
"""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NoReturn

TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")
_EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"
_HOME = Path(__file__).resolve().parent


def _real_folder() -> Path | None:
    folders = (Path(entry or ".", "onnxruntime") for entry in sys.path)
    return next((folder for folder in folders if (folder / "capi/__init__.py").is_file()), None)


def _miss(name: str) -> NoReturn:
    raise ModuleNotFoundError(
        f"{name} is one of onnxruntime's own tools, which Braze takes from the real package; "
        "install that beside Braze, with `pip install onnxruntime`",
        name=name,
    )


@functools.cache
def real_extension() -> ModuleType:
    """onnxruntime's compiled module, in which some of its quantisers do their arithmetic."""
    folder = _real_folder()
    spec = PathFinder.find_spec(_EXTENSION, [str(folder / "capi")]) if folder else None
    if not spec or not spec.loader:
        _miss(_EXTENSION)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the program's own request for that came to Braze
    os.environ["_BRAZE_LOADS_TOOLS"] = "1"  # or `braze exec` would warn of the real package
    ours = sys.modules.pop(_EXTENSION, None)
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    finally:
        os.environ.pop("_BRAZE_LOADS_TOOLS", None)
        sys.modules.pop(_EXTENSION, None)
        if ours:
            sys.modules[_EXTENSION] = ours
    return module


class _Importer:
    """Finds the submodules of `onnxruntime`. Ours are the same objects under both of their names."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if top != "onnxruntime" or not parts or (parts[0] != "capi" and len(parts) > 1):
            return None
        if _is_ours(name):
            return ModuleSpec(name, self, is_package=parts == ["capi"])  # type: ignore[arg-type]
        folder = _real_folder()
        if folder:
            return PathFinder.find_spec(name, [str(folder.joinpath(*parts[:-1]))])
        return ModuleSpec(name, self, is_package=True) if parts[0] in TOOLS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        if not _is_ours(spec.name):
            _miss(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"braze.{module.__name__}")


def _is_ours(name: str) -> bool:
    return importlib.util.find_spec(f"braze.{name}") is not None


_importer = _Importer()


def install() -> None:
    """Makes later imports of `onnxruntime` and its submodules give Braze, and look-ups of its distribution succeed."""
    package = sys.modules["braze.onnxruntime"]
    if sys.modules.get("onnxruntime") is not package:
        for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
            del sys.modules[name]
        sys.modules["onnxruntime"] = package
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
    if str(_HOME / "_path") not in sys.path:
        sys.path.insert(0, str(_HOME / "_path"))
