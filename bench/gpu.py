"""Times Braze on an NVIDIA GPU, beside PyTorch.

The models are set up side by side, in waves, and then each has the GPU to itself while it is timed, also among several
runs of this script.
"""

import argparse
import contextlib
import faulthandler
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import floors
import models
import numpy as np
import runner
from gpu_timing import TIMED_RUNS, Call, Ceilings, captured, median_ms, product_tflops
from runner import Column

MEBIBYTE = 2**20
USUAL_BATCHES = (1, 32)
LARGEST_BATCH = {"r3d_18": 8}  # a clip is 16 frames
SIDE_SECONDS = 0.15  # for the times that no ratio is made of
JOBS = 18  # each takes up to about 4 GB of the host's memory, and as much of the card's
COMPILE_PROCESSES = 4  # for each model


def braze_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"device": "cuda"} | {name: getattr(arguments, name) for name in ("precision", "engines", "tune")}


def bound_run_ms(model: Any, inputs: dict[str, Any]) -> float:
    """Like a CUDA graph's replay, braze_context_run is timed over inputs that are already bound."""
    from braze._extension import c

    context = model._context()
    with model._bind(inputs, set(), context, c.context_set_input, c.context_follow):
        return median_ms(lambda: c.context_run(context))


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
        inputs = {name: torch.from_numpy(x).cuda() for name, x in batch.inputs.items()}
        start = time.perf_counter()
        model = braze.load(folder / models.ONNX_FILE, **braze_options(arguments))
        model.run(inputs)
        row = {"batch": size, "device": model.device, "braze_first_s": time.perf_counter() - start}
        return cls(batch, model, inputs, row)

    def outputs(self) -> dict[str, models.Array]:
        import torch

        return {name: torch.from_dlpack(y).cpu().numpy() for name, y in self.model.run(self.inputs).items()}

    def times(self) -> runner.Row:
        return {
            "braze_python_ms": median_ms(lambda: self.model.run(self.inputs), seconds=SIDE_SECONDS),
            "braze_ms": bound_run_ms(self.model, self.inputs),
            "braze_numpy_ms": median_ms(lambda: self.model.run(self.batch.inputs), seconds=SIDE_SECONDS),
        }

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


class TookTooLong(BaseException):
    """No Exception, which the compiler would catch and go on."""


@contextlib.contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise TookTooLong

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # again each second, since a finaliser swallows even this
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextlib.contextmanager
def ended_after(seconds: float) -> Iterator[None]:
    """Ends the process, even from a kernel that hangs, so that the others get the card."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def batch_sizes(arguments: argparse.Namespace) -> list[int]:
    name = arguments.worker
    is_usual = name in models.NAMES or tuple(arguments.models) == models.OTHER_NAMES
    sizes = arguments.batch or (USUAL_BATCHES if is_usual else [models.workload(name, arguments.sizes).batch])
    return sorted({min(size, LARGEST_BATCH.get(name, size)) for size in sizes})


def float64_errors(folder: Path, cases: list[BrazeCase], arguments: argparse.Namespace) -> None:
    """Adds Braze's error to each row, and that of the stored results, which are PyTorch's in plain fp32."""
    from pytorch_peer import PeerNetwork

    network = PeerNetwork(folder, "cuda", "fp64")
    samples = models.Batch.read(folder, min(models.sample_count(arguments.worker), cases[-1].row["batch"]))
    exact = models.Batch(samples.inputs, network.to_numpy(network.call_with(samples)()))
    for case in cases:
        resized = exact.resized(case.row["batch"])
        ours, plain = (min(resized.error(y), sys.float_info.max) for y in (case.outputs(), case.batch.expected))
        case.row |= {"braze_fp64_error": ours, "plain_fp64_error": plain}


def add_compiled(network: Any, case: BrazeCase, forms: dict[str, Call], mode: str, deadline: float) -> None:
    """Whatever goes wrong becomes a remark, and the row keeps its other figures."""
    start = time.perf_counter()
    try:
        with interrupted_after(max(deadline - start, 1e-3)):
            call = network.call_with(case.batch, mode)
            outputs = call()
        case.row |= {"compile_s": time.perf_counter() - start}
        case.row |= {"compiled_error": min(case.batch.error(network.to_numpy(outputs)), sys.float_info.max)}
        forms["compiled"] = call
    except TookTooLong:
        case.row["remark"] = "torch.compile took too long"
    except Exception as error:
        case.row["remark"] = f"torch.compile failed: {runner.describe(error)}"


def set_up(folder: Path, arguments: argparse.Namespace) -> list[tuple[BrazeCase, dict[str, Call]]]:
    """Does all that needs no quiet card, and gives each case with PyTorch's forms of it."""
    import torch
    from pytorch_peer import PeerNetwork

    cases = [BrazeCase.prepare(folder, size, arguments) for size in batch_sizes(arguments)]
    # PyTorch keeps its choice of cuDNN kernels apart under this flag, so it measures them afresh in its own turn.
    torch.backends.cudnn.deterministic = True
    if arguments.defaults:
        float64_errors(folder, cases, arguments)
    network = PeerNetwork(folder, "cuda", "default" if arguments.defaults else arguments.precision)
    prepared = []
    for case in cases:
        case.row |= runner.judge(case.batch.error(case.outputs()), network.allowed_error(case.batch))
        forms = {} if arguments.alone else {"graph": network.call_with(case.batch)}
        for call in forms.values():
            call()
        prepared.append((case, forms))
    product_tflops()  # loads its kernel
    torch.cuda.empty_cache()
    deadline = time.perf_counter() + arguments.compile_timeout
    for case, forms in prepared if arguments.compile else ():
        add_compiled(network, case, forms, arguments.compile, deadline)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return prepared


def time_pytorch(forms: dict[str, Call], row: runner.Row) -> None:
    import torch

    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
    for name, call in forms.items():
        row[f"{name}_ms"] = median_ms(captured(call), torch.cuda.synchronize)
        best = min(row.get(f"{each}_ms", float("inf")) for each in forms)
        row |= {"torch_version": torch.__version__, "pytorch_ratio": best / row["braze_ms"]}
    if list(forms) == ["graph"]:
        row["mib"] = peak_mib(forms["graph"])


def time_case(folder: Path, case: BrazeCase, forms: dict[str, Call], arguments: argparse.Namespace) -> runner.Row:
    """A failure keeps the figures that were taken before it."""
    row = case.row
    try:
        shared = arguments.scratch / "ceilings.json"
        ceilings = Ceilings(*arguments.ceilings) if arguments.ceilings else Ceilings.measure_once(shared)
        row |= {"ceilings": vars(ceilings)} | ceilings.check_card()
        row |= case.times()
        row["braze_mib"] = case.release()
        if arguments.steps:
            inputs = arguments.scratch / f"{folder.name}.npz"
            np.savez(inputs, allow_pickle=False, **case.batch.inputs)
            try:
                steps = floors.profile(folder / models.ONNX_FILE, inputs, braze_options(arguments))
                row |= floors.report(steps, ceilings, arguments.precision, arguments.steps)
            except RuntimeError as error:
                row["details"] = [runner.describe(error)]
        time_pytorch(forms, row)
    except Exception as error:
        row.setdefault("failure", runner.describe(error))
    return row


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(COMPILE_PROCESSES))
    # It stays open until the process ends, so that the next turn does not begin while this one's memory is freed.
    turn = os.open(arguments.dir / "gpu.lock", os.O_WRONLY | os.O_CREAT, 0o666)
    fcntl.flock(turn, fcntl.LOCK_SH)
    start = time.perf_counter()
    setup_limit = arguments.stage_timeout + (arguments.compile_timeout if arguments.compile else 0)
    with ended_after(arguments.timeout if arguments.tune else setup_limit):
        prepared = set_up(folder, arguments)
    setup_s = time.perf_counter() - start

    fcntl.flock(turn, fcntl.LOCK_EX)
    for case, forms in prepared:
        start = time.perf_counter()
        with ended_after(arguments.stage_timeout):
            row = time_case(folder, case, forms, arguments)
        yield row | {"setup_s": setup_s, "turn_s": time.perf_counter() - start}


def parse_arguments() -> argparse.Namespace:
    parser = runner.parser(__doc__, sizes="gpu")
    add = parser.add_argument
    add("--batch", nargs="+", type=int, help="default: 1 and 32 (r3d_18 stops at 8), or its own for a wide model")
    peer = parser.add_mutually_exclusive_group()
    modes = ("default", "max-autotune-no-cudagraphs")  # the others replay graphs of their own, more slowly
    peer.add_argument("--compile", nargs="?", const="default", choices=modes, help="also torch.compile")
    peer.add_argument("--alone", action="store_true", help="check Braze and time it, without timing PyTorch")
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--precision", choices=models.PRECISIONS, help="default: fp16")
    precision.add_argument("--defaults", action="store_true", help="fp32, beside PyTorch's with TF32 convolutions")
    add("--tune", action="store_true", help="measure the choices that the cache lacks")
    add("--steps", type=int, default=0, metavar="N", help="print the N steps that lose most time over their floor")
    add("--ceilings", nargs=2, type=float, metavar=("TFLOPS", "GB_PER_S"), help="in 16 bits (default: measured)")
    add("--jobs", type=int, default=JOBS, help="models that are set up at once")
    add("--compile-timeout", type=float, default=120, metavar="SECONDS", help="for torch.compile, for each model")
    add("--stage-timeout", type=float, default=120, metavar="SECONDS", help="for the rest of a setup, and for a row")
    arguments = parser.parse_args()
    arguments.precision = arguments.precision or ("fp32" if arguments.defaults else "fp16")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    errors = [Column("braze_fp64_error", "from fp64", ".1e"), Column("plain_fp64_error", "plain fp32", ".1e")]
    peers = [
        Column("graph_ms", "PyTorch", ".3f"),
        *([Column("compiled_ms", "torch.compile", ".3f")] if arguments.compile else ()),
        Column("pytorch_ratio", "ratio", ".2f", is_ratio=True),
    ]
    columns = [
        Column("batch", "batch", "d"),
        Column("error", "error", ".1e"),
        Column("allowed", "allowed", ".1e"),
        *(errors if arguments.defaults else ()),
        Column("card_tflops", "TFLOP/s", ".0f"),
        Column("braze_first_s", "first, s", ".1f"),
        Column("braze_ms", "Braze", ".3f"),
        Column("braze_python_ms", "from Python", ".3f"),
        Column("braze_numpy_ms", "from NumPy", ".3f"),
        *(() if arguments.alone else peers),
        Column("braze_mib", "Braze, MiB", ".0f"),
        *(() if arguments.compile or arguments.alone else [Column("mib", "PyTorch", ".0f")]),
    ]
    heading = (
        f"Milliseconds in {arguments.precision} from enqueue to synchronise, with inputs on the device: the median of "
        f"{TIMED_RUNS}.\nPyTorch replays a CUDA graph, and the ratio is its best time over Braze's. Loading and the "
        "first result are timed beside the other models'. TFLOP/s is of one large product, just before the row."
    )
    return runner.run(arguments, measure, heading, columns, arguments.jobs, in_waves=True)


if __name__ == "__main__":
    sys.exit(main())
