"""Times Braze on an NVIDIA GPU, beside PyTorch.

The models are set up side by side, and then each has the GPU to itself while it is timed, also among several runs of
this script.
"""

import argparse
import fcntl
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import models
import runner
from runner import Column

WARM_UP_RUNS, TIMED_RUNS = 10, 100
TIMED_SECONDS = 0.6  # a slow case ends with fewer runs
MEBIBYTE = 2**20
LARGEST_BATCH = {"r3d_18": 8}  # a clip is 16 frames

Call = Callable[[], Any]


def median_ms(call: Call, wait: Call = lambda: None) -> float:
    times: list[float] = []
    while len(times) < WARM_UP_RUNS + TIMED_RUNS and sum(times[WARM_UP_RUNS:]) < TIMED_SECONDS:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_RUNS:]) * 1e3


@dataclass
class BrazeCase:
    batch: models.Batch
    model: Any
    inputs: dict[str, Any]
    row: runner.Row

    @classmethod
    def prepare(cls, folder: Path, size: int, arguments: argparse.Namespace) -> "BrazeCase":
        import torch

        import braze

        batch = models.Batch.read(folder, size)
        inputs = {batch.input_name: torch.from_numpy(batch.input).cuda()}
        start = time.perf_counter()
        path = folder / models.ONNX_FILE
        options = {name: getattr(arguments, name) for name in ("precision", "engines", "tune")}
        model = braze.load(path, device="cuda", **options)
        model.run(inputs)
        row = {"batch": size, "device": model.device, "braze_first_s": time.perf_counter() - start}
        return cls(batch, model, inputs, row)

    def error(self) -> float:
        import torch

        outputs = self.model.run(self.inputs)
        return self.batch.error({name: torch.from_dlpack(y).cpu().numpy() for name, y in outputs.items()})

    def times(self) -> runner.Row:
        """Like a CUDA graph's replay, braze_context_run is timed over inputs that are already bound."""
        from braze import _library as c

        from_python = median_ms(lambda: self.model.run(self.inputs))
        context = self.model._context()
        [(name, x)] = self.inputs.items()
        value = self.model._input_value(name, x)
        c.check(c.context_set_input(context, c.encode(name), value))
        try:
            return {"braze_ms": median_ms(lambda: c.check(c.context_run(context))), "braze_python_ms": from_python}
        finally:
            c.context_set_input(context, c.encode(name), None)

    def release(self) -> float:
        """Frees the model, and returns the MiB that the driver got back: weights, arena, outputs and kernels."""
        import torch

        free = torch.cuda.mem_get_info()[0]
        self.model = None
        return float(torch.cuda.mem_get_info()[0] - free) / MEBIBYTE


def peak_mib(call: Call) -> float:
    """The most that PyTorch's allocator holds during a call, weights included."""
    import torch

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    call()
    return float(torch.cuda.max_memory_reserved()) / MEBIBYTE


def captured(call: Call) -> Call:
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call()

    def replay() -> Any:
        graph.replay()
        return outputs, call  # the graph reads the input that `call` holds

    return replay


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    with (arguments.dir / "gpu.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_SH)
        import torch
        from pytorch_peer import PeerNetwork

        sizes = sorted({min(size, LARGEST_BATCH.get(folder.name, size)) for size in arguments.batch})
        cases = [BrazeCase.prepare(folder, size, arguments) for size in sizes]
        network = PeerNetwork(folder, "cuda", arguments.precision)
        modes = {"graph": None} | ({"compiled": arguments.compile} if arguments.compile else {})
        calls = [{name: network.call_with(case.batch, mode) for name, mode in modes.items()} for case in cases]
        # PyTorch keeps its choice of cuDNN kernels apart under this flag, so it measures them afresh in its own turn.
        torch.backends.cudnn.deterministic = True
        for forms in calls:
            for call in forms.values():
                call()
        torch.cuda.synchronize()

        fcntl.flock(turn, fcntl.LOCK_EX)
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
        for case, forms in zip(cases, calls, strict=True):
            row = case.row | runner.judge(case.error(), network.allowed_error(case.batch)) | case.times()
            row |= {"braze_mib": case.release()} | ({} if arguments.compile else {"mib": peak_mib(forms["graph"])})
            row |= {f"{name}_ms": median_ms(captured(call), torch.cuda.synchronize) for name, call in forms.items()}
            best = min(row[f"{name}_ms"] for name in forms)
            yield row | {"torch_version": torch.__version__, "pytorch_ratio": best / row["braze_ms"]}


def main() -> int:
    parser = runner.parser(__doc__)
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32], help="r3d_18 stops at 8")
    parser.add_argument("--compile", nargs="?", const="default", metavar="MODE", help="also torch.compile")
    parser.add_argument("--precision", choices=models.PRECISIONS, default="fp16")
    parser.add_argument("--tune", action="store_true", help="measure the choices that the cache lacks")
    parser.add_argument("--jobs", type=int, default=len(models.NAMES), help="models that are set up at once")
    arguments = parser.parse_args()
    columns = [
        Column("batch", "batch", "d"),
        Column("error", "error", ".1e"),
        Column("allowed", "allowed", ".1e"),
        Column("braze_first_s", "first, s", ".1f"),
        Column("braze_ms", "Braze", ".3f"),
        Column("braze_python_ms", "from Python", ".3f"),
        Column("graph_ms", "PyTorch", ".3f"),
        *([Column("compiled_ms", "torch.compile", ".3f")] if arguments.compile else ()),
        Column("pytorch_ratio", "ratio", ".2f", is_ratio=True),
        Column("braze_mib", "Braze, MiB", ".0f"),
        *(() if arguments.compile else [Column("mib", "PyTorch", ".0f")]),
    ]
    heading = (
        f"Milliseconds in {arguments.precision} from enqueue to synchronise, with inputs on the device: the median of "
        f"{TIMED_RUNS}.\nPyTorch replays a CUDA graph, and the ratio is its best time over Braze's. Loading and the "
        "first result are timed beside the other models'."
    )
    return runner.run(arguments, measure, heading, columns, arguments.jobs)


if __name__ == "__main__":
    sys.exit(main())
