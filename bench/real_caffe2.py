"""Runs nets in Caffe2 itself, which lives in a Python of its own. Run as a script, this file is that side."""

from __future__ import annotations  # Caffe2 needs Python 3.8

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def clock_for(threads: int) -> Callable[[], float]:
    """One thread's work is timed by the CPU's clock, to which other work on the machine matters little."""
    return time.process_time if threads == 1 else time.perf_counter


class Caffe2:
    """One process. `prefix` is the conda environment that has Caffe2."""

    def __init__(self, prefix: Path, threads: int = 1) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads), "PYTHONPATH": ""}
        command, pipe = [str(prefix / "bin/python"), __file__, str(threads)], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def __enter__(self) -> Caffe2:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def run(self, pair: Path, inputs: dict[str, Any]) -> dict[str, Any]:
        """The outputs of the init and predict nets in the folder `pair`."""
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "inputs.npz"), **inputs)
            self._ask({"pair": str(pair), "folder": folder})
            return dict(np.load(Path(folder, "outputs.npz")))

    def time(self) -> float:
        """Runs the last net again, and gives the seconds by `clock_for`."""
        return self._ask({})

    def _ask(self, request: dict[str, str]) -> float:
        assert self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline() or '{"error": "Caffe2 has ended"}')
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return float(answer["seconds"])


def serve(clock: Callable[[], float]) -> None:
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace

    def load(pair: str, folder: str) -> None:
        init, net = (caffe2_pb2.NetDef.FromString(Path(pair, f"{n}_net.pb").read_bytes()) for n in ("init", "predict"))
        net.name = "predict"
        workspace.ResetWorkspace()
        workspace.RunNetOnce(init)
        for name, array in np.load(Path(folder, "inputs.npz")).items():
            workspace.FeedBlob(name, array)
        workspace.CreateNet(net)
        workspace.RunNet("predict")
        np.savez(Path(folder, "outputs.npz"), **{name: workspace.FetchBlob(name) for name in net.external_output})

    answers, sys.stdout = sys.stdout, sys.stderr  # Caffe2 prints when a net fails
    for line in sys.stdin:
        request, start = json.loads(line), clock()
        try:
            if request:
                load(**request)
            else:
                workspace.RunNet("predict")
            answer: dict[str, object] = {"seconds": clock() - start}
        except RuntimeError as error:
            answer = {"error": str(error).splitlines()[0]}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(clock_for(int(sys.argv[1])))
