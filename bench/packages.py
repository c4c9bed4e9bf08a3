"""Runs packages that are built on onnxruntime, unchanged, under onnxruntime and under `braze exec`.

It compares their results, and times each from the interpreter's start to its end, as the least of several runs in turn.
"Inside" is the part of that spent in making sessions and running them. The exit status is 1 if any results differ.

    python3 -m venv build/packages && build/packages/bin/pip install -r bench/packages.txt
    build/packages/bin/python bench/packages.py
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from package_cases import CASES, SPENT, Case, Results, inside

BUILD = Path(os.environ.get("BRAZE_BUILD") or Path(__file__).resolve().parent.parent / "build")
SETTINGS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "PYTHONDONTWRITEBYTECODE": "",  # or most of the time goes into compiling the packages
    "CUDA_VISIBLE_DEVICES": "",  # PyPI's onnxruntime has only the CPU
    "HIP_VISIBLE_DEVICES": "",
}


@dataclass
class Outcome:
    results: Results
    seconds: float
    loading: float
    running: float


def time_sessions() -> str:
    """Puts a clock on the two calls of Python's session, and gives the name of its package."""
    import onnxruntime

    for method, part in (("__init__", "loading"), ("run", "running")):
        setattr(onnxruntime.InferenceSession, method, inside(part)(getattr(onnxruntime.InferenceSession, method)))
    return str(onnxruntime.__name__)


def native_runtime() -> str:
    """Which libonnxruntime this process has loaded. It is Braze's only if there is no other."""
    paths = {Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    folders = {path.parent for path in paths if path.name.startswith("libonnxruntime.so")}
    return "braze" if folders == {BUILD.resolve()} else "onnxruntime"


def work(name: str, folder: Path, report: Path) -> None:
    """In the child: runs a case."""
    package = None if CASES[name].is_native else time_sessions()
    results = CASES[name].run(folder)
    if not SPENT["running"]:
        sys.exit(f"{name} ran no session")
    report.write_bytes(pickle.dumps((package or native_runtime(), results, *SPENT.values())))


def start(name: str, folder: Path, *more: str | Path, on_braze: bool = False, is_offline: bool = True) -> float:
    command = [f"{BUILD}/braze", "exec"] * on_braze + [sys.executable, __file__, name, "--folder", str(folder)]
    environment = os.environ | SETTINGS | {"YOLO_CONFIG_DIR": str(folder), "HF_HUB_OFFLINE": str(int(is_offline))}
    began = time.perf_counter()
    child = subprocess.run([*command, *more], env=environment, capture_output=True, text=True, check=False)
    if child.returncode:
        raise RuntimeError(f"{'under Braze' if on_braze else 'under onnxruntime'}: {child.stderr[-2000:]}")
    return time.perf_counter() - began


def measure(name: str, folder: Path, on_braze: bool) -> Outcome:
    with tempfile.NamedTemporaryFile() as report:
        seconds = start(name, folder, "--report", report.name, on_braze=on_braze)
        runtime, results, loading, running = pickle.load(report)
    if runtime.startswith("braze") != on_braze:
        raise RuntimeError(f"the wrong runtime was imported: {runtime}")
    return Outcome(results, seconds, loading, running)


def difference(found: Results, expected: Results, case: Case) -> float:
    """The worst error of any array. What is no array must be equal."""
    worst = 0.0
    for key, theirs in expected.items():
        ours = found[key]
        if not isinstance(theirs, np.ndarray):
            error = 0.0 if ours == theirs else np.inf
        elif ours.shape != theirs.shape:
            error = np.inf
        else:
            error = np.nan_to_num(case.error(ours, theirs), nan=np.inf, posinf=np.inf)
        worst = max(worst, float(error))
    return worst


def compare(name: str, folder: Path, rounds: int) -> dict[str, Any]:
    start(name, folder, "--prepare", is_offline=False)
    pairs = [(measure(name, folder, False), measure(name, folder, True)) for _ in range(rounds)]
    row: dict[str, Any] = {
        "difference": max(difference(ours.results, theirs.results, CASES[name]) for theirs, ours in pairs)
    }
    for runtime, outcomes in zip(("onnxruntime", "braze"), zip(*pairs, strict=True), strict=True):
        best = min(outcomes, key=lambda outcome: outcome.seconds)
        row[runtime] = {"seconds": best.seconds, "loading": best.loading, "running": best.running}
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PACKAGE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=BUILD / "package-files", help="for models and inputs")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--prepare", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - CASES.keys():
        parser.error(f"no case for {', '.join(unknown)}")
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if options.prepare:
        CASES[options.names[0]].prepare(folder)
        return 0
    if options.report:
        work(options.names[0], folder, options.report)
        return 0

    print(
        "| Package | onnxruntime (s) | Braze (s) | Speed-up | Inside: load + run (s) | Speed-up inside | Difference |"
    )
    print("|---|--:|--:|--:|---|--:|--:|")
    rows, speedups, failures = {}, [], []
    for name in options.names or CASES:
        try:
            row = rows[name] = compare(name, folder, options.rounds)
        except RuntimeError as error:
            failures.append(f"{name} failed {error}")
            continue
        theirs, ours = row["onnxruntime"], row["braze"]
        within = (theirs["loading"] + theirs["running"]) / (ours["loading"] + ours["running"])
        speedups.append((theirs["seconds"] / ours["seconds"], within))
        parts = " to ".join(f"{side['loading']:.2f} + {side['running']:.2f}" for side in (theirs, ours))
        print(
            f"| {name} | {theirs['seconds']:.2f} | {ours['seconds']:.2f} | {speedups[-1][0]:.2f} | {parts} "
            f"| {within:.2f} | {row['difference']:.0e} |",
            flush=True,
        )
        if row["difference"] > CASES[name].tolerance:
            failures.append(f"{name} differs by {row['difference']:.1e}; the tolerance is {CASES[name].tolerance:.0e}")
    if speedups:
        whole, within = map(statistics.geometric_mean, zip(*speedups, strict=True))
        print(f"| geometric mean | | | {whole:.2f} | | {within:.2f} | |")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    print(*failures, sep="\n", end="\n" * bool(failures), file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
