"""Times networks from loading to the last of 200 different input sizes, beside onnxruntime, with their peak memory.

Each engine has a fresh process for each network, and runs once with all requests on one thread and once with a new
thread for each. With --device cuda it also gives what a size costs when it is new and when it comes again.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], list[NDArray[Any]]]

WORDS = 10_000
TOLERANCE = 2e-3  # of the largest value
CHECKED_EVERY, CHECKED_ELEMENTS = 10, 4096
REPEATS = 4  # a GPU records a size that comes a second time, and replays it from the third


@dataclass(frozen=True)
class Traffic:
    kind: str
    axes: tuple[int | range, ...]  # of every input
    traced_at: int


def _sides(least: int, most: int, step: int = 1) -> tuple[int | range, ...]:
    return (1, 3, range(least, most + 1, step), range(least, most + 1, step))


TRAFFIC = {
    "dbnet": Traffic("OCR", _sides(128, 736, 32), 128),
    "crnn": Traffic("OCR", (1, 1, 32, range(32, 401)), 128),
    "yolov8s": Traffic("detection", _sides(128, 640, 32), 128),
    "ssdlite": Traffic("detection", _sides(160, 480), 320),
    "segformer": Traffic("segmentation", _sides(96, 320), 128),
    "wav2vec2": Traffic("speech", (1, range(8000, 48_000)), 8000),
    "hifigan": Traffic("speech", (1, range(8, 208), 80), 16),
    "deepspeech2": Traffic("recurrent", (1, 1, 161, range(50, 400)), 64),
    "lstm": Traffic("recurrent", (range(1, 5), range(8, 80)), 16),
    "minilm": Traffic("text", (range(1, 9), range(8, 129)), 16),
}


@dataclass(frozen=True)
class Result:
    seconds: float  # loading, and each size once
    mebibytes: float  # the process's peak, above what it had before loading
    samples: list[NDArray[Any]]  # of the outputs
    new: list[float]  # seconds for each size
    repeated: list[float]


def shapes_of(name: str, count: int) -> list[tuple[int, ...]]:
    every = list(itertools.product(*(axis if isinstance(axis, range) else [axis] for axis in TRAFFIC[name].axes)))
    return random.Random(0).sample(every, min(count, len(every)))


def requests(name: str, count: int) -> Iterator[Arrays]:
    draw = np.random.default_rng(0)
    for shape in shapes_of(name, count):
        if name == "minilm":
            yield {"input_ids": draw.integers(1, WORDS, shape), "input_mask": np.ones(shape, np.int64)}
        elif name == "lstm":
            yield {"input_ids": draw.integers(1, WORDS, shape)}
        else:
            yield {"input": draw.standard_normal(shape, np.float32)}


def loader(engine: str, options: argparse.Namespace) -> Callable[[Path], Run]:
    """Imports the engine, which is not timed."""
    if engine == "braze":
        import braze

        def load_braze(path: Path) -> Run:
            model = braze.load(path, device=options.device, threads=options.threads)
            return lambda inputs: list(model.run(inputs).values())

        return load_braze
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load_onnxruntime(path: Path) -> Run:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
        on_gpu = options.device == "cuda"
        # Its default searches cuDNN's algorithms at each new size, and rounds float32 to TF32.
        cuda = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0})
        session = onnxruntime.InferenceSession(path, settings, [cuda if on_gpu else "CPUExecutionProvider"])
        if on_gpu and cuda[0] not in session.get_providers():
            raise RuntimeError("this onnxruntime cannot use CUDA: install onnxruntime-gpu, or pass --alone")
        return lambda inputs: list(session.run(None, inputs))

    return load_onnxruntime


def mebibytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(engine: str, name: str, new_threads: bool, options: argparse.Namespace) -> Result:
    clock = time.process_time if options.processor_time else time.perf_counter
    load, before = loader(engine, options), mebibytes("VmRSS")
    start = clock()
    run = load(options.dir / f"{name}.onnx")
    loading = clock() - start

    def serve(inputs: Arrays) -> tuple[float, list[NDArray[Any]]]:
        start = clock()
        if new_threads:
            with ThreadPoolExecutor(1) as thread:
                outputs = thread.submit(run, inputs).result()
        else:
            outputs = run(inputs)
        return clock() - start, [y.ravel()[:: y.size // CHECKED_ELEMENTS + 1].copy() for y in outputs]

    new, samples, repeated = [], [], []
    for index, inputs in enumerate(requests(name, options.sizes)):
        seconds, outputs = serve(inputs)
        new.append(seconds)
        samples += outputs if index % CHECKED_EVERY == 0 else []
    peak = mebibytes("VmHWM") - before
    if options.device == "cuda" and not new_threads:
        repeated = [min(serve(inputs)[0] for _ in range(REPEATS)) for inputs in requests(name, options.sizes)]
    return Result(loading + sum(new), peak, samples, new, repeated)


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def best_of(engine: str, name: str, new_threads: bool, options: argparse.Namespace) -> Result:
    """A virtual machine can take 2 ms for each megabyte that no process has had before, which the first round pays."""
    results = [in_fresh_process(measure, engine, name, new_threads, options) for _ in range(options.rounds)]
    best: Result = min(results, key=lambda result: result.seconds)
    return best


def export(name: str, path: Path) -> None:
    import changing_networks

    traffic = TRAFFIC[name]
    open_axes = {axis: f"size{axis}" for axis, sizes in enumerate(traffic.axes) if isinstance(sizes, range)}
    path.parent.mkdir(parents=True, exist_ok=True)
    changing_networks.write(name, traffic.traced_at, open_axes, path.with_suffix(".part"))
    path.with_suffix(".part").rename(path)


def agree(found: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> bool:
    return all(
        a.shape == b.shape and np.abs(a - b).max() <= TOLERANCE * np.abs(b).max()
        for a, b in zip(found, expected, strict=True)
    )


def cost_of_new_sizes(result: Result) -> str:
    new, repeated = (statistics.median(times) * 1e3 for times in (result.new, result.repeated))
    over = sum(first > 1.2 * again + 2e-4 for first, again in zip(result.new, result.repeated, strict=True))
    return f"  new {new:.2f} ms, repeated {repeated:.2f} ms; {over} above 1.2 times + 0.2 ms"


def compare(new_threads: bool, options: argparse.Namespace) -> bool:
    print(f"\n{options.sizes} sizes, {'a new thread for each request' if new_threads else 'one calling thread'}")
    print(f"{'':26}{'Braze s':>9}{'MiB':>6}{'onnxruntime s':>15}{'MiB':>6}{'speed':>7}")
    speeds, right = [], True
    for name in options.models:
        ours = best_of("braze", name, new_threads, options)
        line = f"{name:13}{TRAFFIC[name].kind:13}{ours.seconds:9.2f}{ours.mebibytes:6.0f}"
        if not options.alone:
            peer = best_of("onnxruntime", name, new_threads, options)
            speeds.append(peer.seconds / ours.seconds)
            line += f"{peer.seconds:15.2f}{peer.mebibytes:6.0f}{speeds[-1]:7.2f}"
            if not agree(ours.samples, peer.samples):
                line, right = f"{line}  RESULTS DIFFER", False
        print(line + (cost_of_new_sizes(ours) if ours.repeated else ""), flush=True)
    if speeds:
        print(f"geometric mean {math.prod(speeds) ** (1 / len(speeds)):.2f}, least {min(speeds):.2f}")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    folder = Path(os.environ.get("BRAZE_MODELS", Path(__file__).resolve().parent.parent / "build" / "models"))
    parser.add_argument("--dir", type=Path, default=folder / "changing", help="where the models are kept")
    parser.add_argument("--models", nargs="+", choices=TRAFFIC, default=list(TRAFFIC), metavar="NAME")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--sizes", type=int, default=200, help="how many; 0 only exports, which needs PyTorch")
    parser.add_argument("--callers", nargs="+", choices=("one", "new"), default=["one", "new"], help="their threads")
    parser.add_argument(
        "--rounds", type=int, default=1, help="each engine's best counts; on a GPU, set BRAZE_CACHE=off"
    )
    parser.add_argument("--alone", action="store_true", help="leave onnxruntime out")
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine, with --threads 1")
    options = parser.parse_args()
    for name in options.models:
        if not (path := options.dir / f"{name}.onnx").exists():
            in_fresh_process(export, name, path)
    agreed = [compare(callers == "new", options) for callers in options.callers if options.sizes]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
