"""Times Braze on the CPU in fp32, beside onnxruntime and, when it is installed, OpenVINO."""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType

import models
import numpy as np
import runner
from runner import Column

BLOCK_SECONDS = 0.3
PAUSE_SECONDS = 0.25  # idle thread pools spin for a while, and would steal the next contestant's cores

Arrays = Mapping[str, models.Array]
Run = Callable[[Arrays], Arrays]


def load_braze(path: Path, arguments: argparse.Namespace) -> tuple[Run, str]:
    import braze

    model = braze.load(path, device="cpu", threads=arguments.threads, engines=arguments.engines)
    return model.run, model.device


def load_onnxruntime(path: Path, arguments: argparse.Namespace) -> tuple[Run, str]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)), onnxruntime.__version__


def load_openvino(path: Path, arguments: argparse.Namespace) -> tuple[Run, str]:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    # Told the batch, as Braze is by its first run. Left to itself, OpenVINO picks bf16 where the processor has it.
    model.reshape(
        {
            port.any_name: [arguments.batch, *(dim.get_length() for dim in list(port.partial_shape)[1:])]
            for port in model.inputs
        }
    )
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": arguments.threads}
    if arguments.threads == len(os.sched_getaffinity(0)):
        settings["ENABLE_HYPER_THREADING"] = True
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(dict(inputs), share_inputs=True, share_outputs=True), openvino.__version__


LOADERS = {"braze": load_braze, "onnxruntime": load_onnxruntime, "openvino": load_openvino}


def silence_peers() -> None:
    """Both report their use to their makers unless stopped before they are imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = ModuleType("openvino_telemetry")  # OpenVINO then takes its own stub


def time_block(run: Run, inputs: Arrays, clock: Callable[[], float] = time.perf_counter) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    run(inputs)  # wakes the threads, and fills the caches again
    times: list[float] = []
    while sum(times) < BLOCK_SECONDS:
        start = clock()
        run(inputs)
        times.append(clock() - start)
    return times


def time_in_turns(runs: Mapping[str, Run], inputs: Arrays, rounds: int) -> runner.Row:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name] += time_block(run, inputs)
    return {f"{name}_ms": statistics.median(times[name]) * 1e3 for name in runs}


def watch_resources(name: str, path: Path, inputs: Arrays, arguments: argparse.Namespace) -> runner.Row:
    """What loading and running add to the peak of a process that has imported the library, and its use once idle."""
    importlib.import_module(name)
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    run, _ = LOADERS[name](path, arguments)
    for _ in range(2):  # onnxruntime lays its memory out at the second
        run(inputs)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    time.sleep(PAUSE_SECONDS)
    start = time.process_time()
    time.sleep(PAUSE_SECONDS)
    return {f"{name}_mb": (peak - before) / 1e6, f"{name}_idle": (time.process_time() - start) / PAUSE_SECONDS}


def touch_memory(megabytes: float) -> None:
    """A virtual machine may have handed its free pages to its host, and whoever next uses them waits for each."""
    np.ones(int(megabytes * 1e6), np.uint8)


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[runner.Row]:
    arguments.batch = arguments.batch or models.workload(arguments.worker, arguments.sizes).batch
    batch = models.Batch.read(folder, arguments.batch)
    inputs = batch.inputs
    row: runner.Row = {"batch": arguments.batch, "threads": arguments.threads}
    (folder / models.ONNX_FILE).read_bytes()  # so that the first contestant does not pay for the disk
    silence_peers()
    for name in ("braze", *arguments.peers):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as alone:
            row |= alone.submit(watch_resources, name, folder / models.ONNX_FILE, inputs, arguments).result()
    runs = {}
    for name in ("braze", *arguments.peers):
        importlib.import_module(name)
        touch_memory(2 * max(row[f"{each}_mb"] for each in ("braze", *arguments.peers)))
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        runs[name], description = LOADERS[name](folder / models.ONNX_FILE, arguments)
        outputs = runs[name](inputs)
        row[f"{name}_first_ms"] = (time.perf_counter() - start) * 1e3
        if name == "braze":
            row |= {"device": description, **runner.judge(batch.error(outputs), models.FP32_TOLERANCE)}
        else:
            row |= {f"{name}_version": description, f"{name}_error": batch.error(outputs)}
            if row[f"{name}_error"] > models.FP32_TOLERANCE:
                row.setdefault("failure", f"{name} is off by {row[f'{name}_error']:.1e}")

    row |= time_in_turns(runs, inputs, arguments.rounds)
    for peer in arguments.peers:
        row[f"{peer}_ratio"] = row[f"{peer}_ms"] / row["braze_ms"]
        row[f"{peer}_first_ratio"] = row[f"{peer}_first_ms"] / row["braze_first_ms"]
        row[f"{peer}_mb_ratio"] = row[f"{peer}_mb"] / row["braze_mb"]
    yield row


def main() -> int:
    peers = [name for name in LOADERS if name != "braze"]
    installed = [name for name in peers if importlib.util.find_spec(name)]
    parser = runner.parser(__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, help="default: 1, or the model's own in the wide set")
    parser.add_argument("--rounds", type=int, default=5, help="how often the contestants take turns")
    parser.add_argument("--peers", nargs="*", choices=peers, default=installed)
    arguments = parser.parse_args()
    columns = [Column("batch", "batch", "d"), Column("error", "error", ".1e")]
    for suffix, title, digits in (("", "Braze", 2), ("_first", "Braze, first", 0)):
        columns.append(Column(f"braze{suffix}_ms", title, f".{digits}f"))
        for peer in arguments.peers:
            columns += runner.time_and_ratio(peer + suffix, peer, digits)
    columns += [Column("braze_idle", "idle", ".1%"), Column("braze_mb", "Braze, MB", ".0f")]
    for peer in arguments.peers:
        columns += [Column(f"{peer}_mb", peer, ".0f"), Column(f"{peer}_mb_ratio", "ratio", ".2f", is_ratio=True)]
    heading = (
        f"Milliseconds in fp32 on {arguments.threads} threads: the median run, then loading "
        "and the first result.\nThen the share of a core that an idle model uses, and peak memory. "
        "A ratio is the peer's figure over Braze's."
    )
    return runner.run(arguments, measure, heading, columns)


if __name__ == "__main__":
    sys.exit(main())
