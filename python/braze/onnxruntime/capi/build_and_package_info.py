"""What onnxruntime records about its build."""

from .. import __version__, package_name

__all__ = ["__version__", "package_name"]
