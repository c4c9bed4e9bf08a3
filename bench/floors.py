"""Holds each step of a plan against its floor: the time that its FLOPs or its bytes take at the card's ceilings."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

import runner
from gpu_timing import Ceilings

# Of the 16-bit rate. With fp32's accuracy, a product on tensor cores is three in TF32.
RATE_SHARES = {"fp16": 1, "bf16": 1, "tf32": 1 / 2, "fp32": 1 / 6}
STEP_KEYS = ("index", "node", "what", "shapes", "engine", "choice", "flops", "bytes", "ms")


def profile(model: Path, inputs: Path, options: Mapping[str, object]) -> list[runner.Row]:
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    command = [str(runner.COMMAND), "bench", str(model), "-i", str(inputs), "--runs=1", "--profile", "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"braze bench ended with status {done.returncode}: {done.stderr}")
    return [{key: step[key] for key in STEP_KEYS} for step in json.loads(done.stdout)["steps"]]


def _with_floor(step: runner.Row, ceilings: Ceilings, precision: str) -> runner.Row:
    floors = {
        "flops": step["flops"] / (ceilings.tflops * RATE_SHARES[precision] * 1e9),
        "bytes": step["bytes"] / (ceilings.gb_per_s * 1e6),
    }
    bound = max(floors, key=floors.__getitem__)
    return step | {"floor_ms": floors[bound], "bound": bound}


def _sums(steps: list[runner.Row]) -> tuple[float, float]:
    return sum(step["ms"] for step in steps), sum(step["floor_ms"] for step in steps)


def _times(steps: list[runner.Row]) -> str:
    return "{:8.3f} ms, floor {:7.3f}".format(*_sums(steps))


def _worst_lines(steps: list[runner.Row], count: int) -> list[str]:
    """Steps that do the same on the same shapes share a line, so that a repeated layer does not fill the list."""
    groups: dict[str, list[runner.Row]] = {}
    for step in steps:
        groups.setdefault("{engine} {what}: {shapes} [{choice}]".format(**step), []).append(step)
    lines = []
    for text, group in groups.items():
        total, floor = _sums(group)
        lines.append((total - floor, f"{_times(group)} by {group[0]['bound']} {len(group):3} x {text}"))
    return [line for _, line in sorted(lines, reverse=True)[:count]]


def report(steps: list[runner.Row], ceilings: Ceilings, precision: str, count: int) -> runner.Row:
    steps = [_with_floor(step, ceilings, precision) for step in steps]
    heading = (
        f"{_times(steps)} in all {len(steps)} steps, "
        f"at {ceilings.tflops * RATE_SHARES[precision]:.0f} TFLOP/s and {ceilings.gb_per_s:.0f} GB/s"
    )
    return {"steps": steps, "floor_ms": _sums(steps)[1], "details": [heading, *_worst_lines(steps, count)]}
