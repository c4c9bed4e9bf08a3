"""Caffe2's workspaces and jobs."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._extension import c
from ._graph import Format, Graph
from ._model import Source
from ._options import make_options
from ._turns import Turn


def _listed(item: Callable[..., str | None], *owners: object) -> list[str]:
    """What a C function gives for each index, up to its NULL."""
    items = (item(*owners, index) for index in itertools.count())
    return list(iter(lambda: next(items), None))


def _with_rows(example: NDArray[Any]) -> NDArray[Any]:
    """An empty batch as an example would convert the net for empty batches only."""
    return np.empty((1, *example.shape[1:]), example.dtype) if example.shape[:1] == (0,) else example


class Workspace:
    """Caffe2's named blobs, which last from net to net and stay on their device. Takes most of `load`'s options."""

    __module__ = "braze"

    def __init__(self, device: str = "auto", **options: Any) -> None:
        self._handle = c.workspace_create(make_options(device=device, **options))
        self._turn = Turn()

    def feed(self, name: str, array: object) -> None:
        """Copies an array, or any DLPack tensor, into a blob."""
        streams: set[int] = set()
        value = c.input_value(name, np.asarray(array) if isinstance(array, list | tuple) else array, None, streams)
        with self._turn.lock:
            for stream in streams:
                c.workspace_follow(self._handle, stream)
            c.workspace_feed(self._handle, name, value)

    def fetch(self, name: str, real: bool = False) -> NDArray[Any]:
        """A copy of a blob. A quantised one gives its codes, or with `real` the numbers that they stand for."""
        with self._turn.lock:
            value = c.workspace_fetch(self._handle, name, bool(real), c.ON_HOST)
        if c.value_kind(value) != c.TENSOR:
            raise c.Error(f'blob "{name}" is not a tensor')
        return np.array(c.from_value(value))

    def run(self, net: Source) -> None:
        """Runs a net, or loads a checkpoint, from a file or from its bytes. A failure changes no blob."""
        with self._turn.lock:
            if isinstance(net, str | os.PathLike):
                c.workspace_run(self._handle, os.fsencode(net))
            elif isinstance(net, bytes | bytearray | memoryview):
                c.workspace_run_bytes(self._handle, bytes(net))
            else:
                raise c.Error(f"the net is a {type(net).__name__}; expected a path, or bytes")

    def cancel(self) -> None:
        """Makes the run that another thread has in progress raise `CancelledError`."""
        c.workspace_cancel(self._handle)

    def blobs(self) -> list[str]:
        """The names, in the order of their making."""
        with self._turn.lock:
            return _listed(c.workspace_blob_name, self._handle)

    def counters(self) -> dict[str, int]:
        """The Put operators' counters, by their keys."""
        with self._turn.lock:
            keys = _listed(c.workspace_counter_name, self._handle)
            return {key: self.fetch(key).item() for key in keys}

    def export(
        self, net: Source, out: str | os.PathLike[str], *, inputs: str | Iterable[str], to: Format | None = None
    ) -> None:
        """Writes a net with the present values of all that it reads, but for `inputs`.

        `out` is as for `Graph.save`, but gets a Caffe2 init and predict pair unless it ends in .onnx.
        """
        data = [inputs] if isinstance(inputs, str) else list(inputs)
        read = Graph(net).inputs
        for name in data:
            if name not in read:
                raise c.Error(f'the net does not read "{name}": it reads {", ".join(read)}')
        with self._turn.lock:
            weights = {name: self.fetch(name) for name in read if name not in data}
            examples = {name: self.fetch(name) for name in self.blobs() if name in data}
        shapes = {name: _with_rows(example) for name, example in examples.items()}
        to = to or ("onnx" if os.fspath(out).endswith(".onnx") else "caffe2")
        Graph(net, weights=weights).save(out, to=to, shapes=shapes)

    def __reduce__(self) -> str:
        raise TypeError("a braze.Workspace cannot be pickled or copied; run a net that saves its blobs")


class Job:
    """Caffe2 nets placed on named nodes. Under mpirun, each rank runs those of one node."""

    __module__ = "braze"

    def __init__(self) -> None:
        self._handle = c.job_create()
        self._turn = Turn()

    def add(self, net: str | os.PathLike[str], node: str | None = None) -> None:
        """Places a net's file on `node`, or else each operator on its `node_name`. One with none runs on every node."""
        with self._turn.lock:
            c.job_add(self._handle, os.fsencode(net), node)

    def nodes(self) -> list[str]:
        """By rank, which is the order of their first mention."""
        with self._turn.lock:
            return _listed(c.job_node, self._handle)

    def nets(self, node: str) -> list[str]:
        """The files that a node runs, in order."""
        with self._turn.lock:
            return [
                os.fsdecode(path.encode("utf-8", "surrogateescape")) for path in _listed(c.job_net, self._handle, node)
            ]

    def run(self, workspace: Workspace) -> None:
        """Runs the nets of this process's node, once each."""
        with self._turn.lock, workspace._turn.lock:
            c.job_run(self._handle, workspace._handle)

    def __reduce__(self) -> str:
        raise TypeError("a braze.Job cannot be pickled or copied; build it in each process")
