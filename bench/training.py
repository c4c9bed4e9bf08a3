"""Times a training step of Braze beside PyTorch's: cross-entropy, batch norm in training, SGD with momentum.

On the CPU both work in fp32, and on a GPU in bf16 with fp32 master weights. One step's gradients are checked first.
"""

import argparse
import copy
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import networks
import numpy as np
import onnx
import runner
import torch

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
import braze

MOMENTUM, RATE = 0.9, 1e-3
CHECK_RATE = 1024  # so that the weights' own rounding does not hide small gradients
FP32_TOLERANCE = 1e-2  # a ReLU whose input is zero but for rounding passes a whole gradient, or none
Gradients = dict[str, models.Array]


class Contest:
    """A network and a batch, on one device."""

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.is_gpu = arguments.device != "cpu"
        self.path = folder / models.ONNX_FILE
        self.options = {"device": arguments.device, "precision": "bf16" if self.is_gpu else "fp32"}
        self.options |= {"threads": arguments.threads, "tune": arguments.tune}
        self.network = networks.build(arguments.model).body.train()
        torch.onnx.export(
            self.network,
            (networks.random_input(arguments.model, 2),),
            self.path,
            input_names=["x"],
            dynamic_axes={"x": {0: "batch"}},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamo=False,
        )
        self.x = networks.random_input(arguments.model, arguments.batch).to(arguments.device)
        self.labels = torch.arange(arguments.batch, device=arguments.device) % 100

    def pytorch_backward(self, network: torch.nn.Module, x: torch.Tensor, narrow: bool) -> torch.Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=narrow):
            loss = torch.nn.functional.cross_entropy(network(x), self.labels)
        torch.autograd.backward(loss)
        return loss

    def pytorch_gradients(self, narrow: bool) -> Gradients:
        network = copy.deepcopy(self.network).to(self.x.device)
        self.pytorch_backward(network, self.x, narrow)
        return {name: w.grad.cpu().numpy() for name, w in network.named_parameters() if w.grad is not None}

    def pytorch_step(self, channels_last: bool, compiled: bool = False) -> Callable[[], float]:
        layout: Any = {"memory_format": torch.channels_last if channels_last else torch.contiguous_format}
        network, x = copy.deepcopy(self.network).to(self.x.device, **layout), self.x.contiguous(**layout)
        optimizer = torch.optim.SGD(network.parameters(), RATE, MOMENTUM, fused=True)
        call: Any = torch.compile(network) if compiled else network

        def step() -> float:
            optimizer.zero_grad()
            loss = self.pytorch_backward(call, x, self.is_gpu)
            optimizer.step()
            return float(loss.item())

        return step

    def braze_step(self, trainer: braze.Trainer) -> float:
        return trainer.step({"x": self.x}, self.labels)


def weights(path: Path) -> Gradients:
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def distance(found: Gradients, expected: Gradients) -> float:
    """The norm of all errors over that of all gradients."""
    errors = [np.linalg.norm(found[name] - array) for name, array in expected.items()]
    return float(np.linalg.norm(errors) / np.linalg.norm([np.linalg.norm(array) for array in expected.values()]))


def first_step(contest: Contest) -> tuple[braze.Model, bool]:
    start = time.perf_counter()
    model = braze.load(contest.path, **contest.options)
    trainer = braze.Trainer(model, lr=CHECK_RATE, momentum=MOMENTUM)
    contest.braze_step(trainer)
    print(f"Braze on {model.device}: loading and the first step took {time.perf_counter() - start:.1f} s", flush=True)

    trainer.save(contest.path.with_name("after.onnx"))
    before, after = weights(contest.path), weights(contest.path.with_name("after.onnx"))
    expected = contest.pytorch_gradients(narrow=False)
    error = distance({name: (before[name] - after[name]) / CHECK_RATE for name in expected}, expected)
    allowed = FP32_TOLERANCE
    if contest.is_gpu:
        allowed = models.LOW_PRECISION_FACTOR * distance(contest.pytorch_gradients(narrow=True), expected)
    print(f"gradients differ from PyTorch's in fp32 by {error:.1e}; {allowed:.1e} is allowed", flush=True)
    return model, error <= allowed


def race(steps: dict[str, Callable[[], float]], clock: Callable[[], float], rounds: int, length: int) -> None:
    """Contestants take turns in blocks, and the first round only warms up."""
    times: dict[str, list[float]] = defaultdict(list)
    for turn in range(rounds + 1):
        for name, step in steps.items():
            for _ in range(length):
                start = clock()
                step()
                times[name] += [1e3 * (clock() - start)] * (turn > 0)
    own = statistics.median(times["Braze"])
    for name, samples in times.items():
        print(f"{name:24}{statistics.median(samples):10.2f} ms   ratio {statistics.median(samples) / own:.2f}")


def profile(contest: Contest, count: int) -> None:
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in contest.options.items() if value]
    flags += [f"--momentum={MOMENTUM}", f"--shape=x={'x'.join(map(str, contest.x.shape))}", "--runs=1"]
    command = [str(runner.COMMAND), "bench", str(contest.path), "--train", "--profile", "--json", *flags]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"\n{len(report['steps'])} steps take {sum(step['ms'] for step in report['steps']):.2f} ms, each on its own")
    for total in report["totals"][:count]:
        print(f"{total['ms']:9.3f} ms {total['steps']:4} x {total['engine']}: {total['what']}")
    print()
    for step in sorted(report["steps"], key=lambda step: -step["ms"])[:count]:
        print(f"{step['ms']:9.3f} ms {step['gb_per_s']:5.0f} GB/s {step['what']}: {step['shapes']} [{step['choice']}]")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--model", help="torchvision's name (default: resnet18 on the CPU, resnet50 on a GPU)")
    parser.add_argument("--batch", type=int, help="(default: 16 on the CPU, 64 on a GPU)")
    parser.add_argument("--threads", type=int, help="with 1, the thread's CPU time counts, which other work leaves be")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="also torch.compile")
    parser.add_argument("--tune", action="store_true", help="measure the choices that the cache lacks")
    parser.add_argument("--profile", type=int, nargs="?", const=40, metavar="N", help="the plan's costliest steps")
    arguments = parser.parse_args()
    is_gpu = arguments.device != "cpu"
    arguments.model = arguments.model or ("resnet50" if is_gpu else "resnet18")
    arguments.batch = arguments.batch or (64 if is_gpu else 16)
    warnings.simplefilter("ignore")
    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    torch.backends.cudnn.allow_tf32 = False

    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(arguments, Path(folder))
        model, is_right = first_step(contest)
        torch.backends.cudnn.benchmark = True
        trainer = braze.Trainer(model, lr=RATE, momentum=MOMENTUM)
        steps: dict[str, Callable[[], float]] = {"Braze": functools.partial(contest.braze_step, trainer)}
        steps["PyTorch, channels last"] = contest.pytorch_step(channels_last=True)
        if not is_gpu:
            steps["PyTorch"] = contest.pytorch_step(channels_last=False)
        if arguments.compile:
            steps["torch.compile"] = contest.pytorch_step(channels_last=True, compiled=True)
        print(f"The median step of {arguments.model} at batch {arguments.batch}, until its loss is on the host:")
        clock = time.thread_time if arguments.threads == 1 and not is_gpu else time.perf_counter
        race(steps, clock, arguments.rounds, 10 if is_gpu else 1)
        if arguments.profile:
            profile(contest, arguments.profile)
    print("passed" if is_right else "FAILED: wrong gradients")
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
