"""Times one LSTM or GRU layer in fp32, as PyTorch exports it, over short and long sequences.

On the CPU the peer is onnxruntime, and the ratio covers loading and every run, the first included. On a GPU it is
PyTorch's cuDNN layer in a CUDA graph, and the ratio covers repeated runs. A training step is timed beside PyTorch's.
"""

import argparse
import io
import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import gpu_timing
import numpy as np
import runner
import torch

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
import braze

Call = Callable[[], Any]
CUDNN_STEPS = 1 << 15  # it refuses 65,536 at once
RUNS, FEWEST_RUNS, ROWS_IN_RUNS = 10, 2, 400_000
RATE = 1e-3
TOLERANCES = {"cpu": 1e-4, "cuda": 1e-2}  # cuDNN multiplies in TF32


class Layer(torch.nn.Module):
    def __init__(self, cell: str, hidden: int, bidirectional: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layer = getattr(torch.nn, cell.upper())(hidden // 2, hidden, bidirectional=bidirectional)

    def forward(self, x: torch.Tensor) -> Any:
        if torch.onnx.is_in_onnx_export() or len(x) <= CUDNN_STEPS or self.layer.bidirectional:
            return self.layer(x)[0]
        state, parts = None, []
        for part in x.split(CUDNN_STEPS):
            y, state = self.layer(part, state)
            parts.append(y)
        return torch.cat(parts)

    def exported(self) -> bytes:
        file: Any = io.BytesIO()
        axes = {name: {0: "steps", 1: "batch"} for name in "xy"}
        x = torch.zeros(2, 1, self.layer.input_size)
        torch.onnx.export(self, (x,), file, input_names=["x"], output_names=["y"], dynamic_axes=axes, dynamo=False)
        return bytes(file.getvalue())


def series(load: Callable[[], Call], runs: int, clock: Callable[[], float]) -> tuple[list[float], Any]:
    """The milliseconds of each run, with loading in the first, and the last result."""
    start, times = clock(), []
    call = load()
    for _ in range(runs):
        result = None  # so that its memory is free for the next
        result = call()
        times.append(1e3 * (clock() - start))
        start = clock()
    return times, result


def infer_on_cpu(source: bytes, x: torch.Tensor, arguments: argparse.Namespace) -> tuple[list[float], float, float]:
    import onnxruntime

    inputs, options = {"x": x.numpy()}, onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 3

    def load_braze() -> Call:
        model = braze.load(source, device="cpu", threads=arguments.threads)
        return lambda: model.run(inputs)["y"]

    def load_peer() -> Call:
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)[0]

    runs = max(FEWEST_RUNS, min(RUNS, ROWS_IN_RUNS // (x.shape[0] * x.shape[1])))
    best: dict[Any, list[float]] = {}
    ends = {}
    for _, load in itertools.product(range(arguments.rounds if runs == RUNS else 1), (load_braze, load_peer)):
        times, y = series(load, runs, arguments.clock)
        best[load], ends[load] = min(best.get(load, times), times, key=sum), y[[0, -1]]
    ours, theirs = best[load_braze], best[load_peer]
    figures = [ours[0], theirs[0], min(ours[1:]), min(theirs[1:])]
    return figures, sum(theirs) / sum(ours), float(np.abs(ends[load_braze] - ends[load_peer]).max())


def infer_on_gpu(source: bytes, layer: Layer, x: torch.Tensor) -> tuple[list[float], float, float]:
    wait = torch.cuda.synchronize
    start = time.perf_counter()
    model = braze.load(source, device="cuda")
    y = torch.from_dlpack(model.run({"x": x})["y"])
    wait()
    loaded = time.perf_counter()
    with torch.no_grad():
        replay = gpu_timing.captured(lambda: layer(x))
        expected = replay()[0]
    wait()
    firsts = [1e3 * (loaded - start), 1e3 * (time.perf_counter() - loaded)]
    error = float((y - expected).abs().max())
    ours, theirs = gpu_timing.median_ms(lambda: model.run({"x": x}), wait), gpu_timing.median_ms(replay, wait)
    return [*firsts, ours, theirs], theirs / ours, error


def train(
    source: bytes, layer: Layer, x: torch.Tensor, arguments: argparse.Namespace
) -> tuple[list[float], float, float]:
    """Squared error and plain SGD. The losses of the last steps tell that both sides learnt the same."""
    target = torch.rand(*x.shape[:2], layer.layer.hidden_size * (1 + layer.layer.bidirectional), device=x.device)

    def load_braze() -> Call:
        model = braze.load(source, device=arguments.device, threads=arguments.threads)
        trainer = braze.Trainer(model, loss="squared_error", lr=RATE, momentum=0)
        return lambda: trainer.step({"x": x}, target)

    def load_peer() -> Call:
        optimizer = torch.optim.SGD(layer.parameters(), RATE, fused=True)

        def step() -> float:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(layer(x), target)
            torch.autograd.backward(loss)
            optimizer.step()
            return float(loss.item())

        return step

    (ours, loss), (theirs, expected) = (series(load, RUNS, arguments.clock) for load in (load_braze, load_peer))
    figures = [ours[0], theirs[0], min(ours[1:]), min(theirs[1:])]
    return figures, figures[3] / figures[2], abs(loss / expected - 1)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(TOLERANCES), default="cpu")
    parser.add_argument("--cells", nargs="+", choices=["lstm", "gru", "rnn"], default=["lstm", "gru"])
    parser.add_argument("--hidden", nargs="+", type=int, default=[128], help="the input is half as wide")
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--steps", nargs="*", type=int, default=[10, 100, 1000, 10_000, 100_000])
    parser.add_argument("--training-steps", nargs="*", type=int, default=[100, 2000])
    parser.add_argument("--bidirectional", action="store_true")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=3, help="on the CPU, of which each side's best counts")
    parser.add_argument(
        "--processor-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="for one thread on a busy machine",
    )
    return parser.parse_args()


def main() -> int:
    arguments, all_right = parse(), True
    warnings.simplefilter("ignore")
    torch.set_num_threads(arguments.threads)
    for trains, lengths in (False, arguments.steps), (True, arguments.training_steps):
        if not lengths:
            continue
        peer = "onnxruntime" if arguments.device == "cpu" and not trains else "PyTorch"
        print(f"\n{'Training' if trains else 'Inference'} beside {peer}, in milliseconds")
        print("cell hidden batch   steps      first  the peer's      later  the peer's  ratio    error")
        ratios = []
        for cell, hidden, batch, steps in itertools.product(
            arguments.cells, arguments.hidden, arguments.batch, lengths
        ):
            layer = Layer(cell, hidden, arguments.bidirectional)
            source, x = layer.exported(), torch.randn(steps, batch, hidden // 2, device=arguments.device)
            layer.to(arguments.device).train(trains)
            if trains:
                figures, ratio, error = train(source, layer, x, arguments)
            elif arguments.device == "cpu":
                figures, ratio, error = infer_on_cpu(source, x, arguments)
            else:
                figures, ratio, error = infer_on_gpu(source, layer, x)
            is_right = error <= TOLERANCES[arguments.device]
            all_right &= is_right
            ratios.append(ratio)
            times = " ".join(f"{figure:{width}.3f}" for figure, width in zip(figures, (10, 11, 10, 11), strict=True))
            verdict = "" if is_right else "  WRONG"
            print(f"{cell:4} {hidden:6} {batch:5} {steps:7} {times} {ratio:6.2f} {error:8.1e}{verdict}", flush=True)
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    return int(not all_right)


if __name__ == "__main__":
    sys.exit(main())
