"""Times single operators on the CPU beside onnxruntime, each at a small and a large size, and checks their outputs.

A ratio is onnxruntime's time over Braze's. From Python both are called through `run`. Braze's time from C is set
against the better of onnxruntime's `run` and its run with bound inputs and outputs, which leaves out most of what
Python costs. That column needs the program build/tests/c/operators, which `make test` builds.
Exits with 0 if all outputs agree, the mean ratio is 1.5 or more, and Braze is nowhere over 1.25 times slower.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import runner
from operators_cases import CASES
from operators_graphs import Case, Size, reseed

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

import braze

PROGRAM = runner.COMMAND.parent / "tests/c/operators"
MEAN_TARGET, SLOWEST = 1.5, 1.25
SHORTEST_BATCH = 2e-4  # seconds, beside which reading the clock costs nothing
PAUSE_SECONDS = 0.1  # idle thread pools spin for a while, and would steal the next contestant's cores
ROUNDS = 2
TOLERANCE = 1e-3  # of an element, plus twice that of the largest


def least_time(call: Callable[[], object], arguments: argparse.Namespace) -> float:
    if arguments.threads > 1:
        time.sleep(PAUSE_SECONDS)
    timer = timeit.Timer(call, timer=time.process_time if arguments.cpu_time else time.perf_counter)
    batch, spent = 1, 0.0
    times: list[float] = []
    while len(times) < 2 or spent < arguments.seconds / ROUNDS:
        taken = timer.timeit(batch)
        times.append(taken / batch)
        batch *= 2 if taken < SHORTEST_BATCH else 1
        spent += taken
    return min(times)


def agrees(found: Any, wanted: Any, case: Case) -> bool:
    if isinstance(wanted, dict):
        return list(found) == list(wanted) and agrees(np.array([*found.values()]), np.array([*wanted.values()]), case)
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(agrees(a, b, case) for a, b in zip(found, wanted, strict=True))
    if found.shape != wanted.shape:
        return False
    if wanted.dtype.kind in "OU":
        return bool((found.astype(str) == wanted.astype(str)).all())
    if case.is_random:  # only the first two moments can agree
        margin = 6 * wanted.std() / np.sqrt(wanted.size)
        return bool(abs(found.mean() - wanted.mean()) <= 2 * margin and abs(found.std() - wanted.std()) <= 2 * margin)
    if wanted.dtype.kind != "f":
        return bool(np.abs(found.astype(np.int64) - wanted.astype(np.int64)).max(initial=0) <= case.codes_apart)
    largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return bool(np.allclose(found, wanted, TOLERANCE, 2 * TOLERANCE * largest, equal_nan=True))


def bound_run(session: Any, case: Case, outputs: Sequence[Any]) -> Callable[[], object] | None:
    if not all(isinstance(x, np.ndarray) and x.dtype.kind not in "OU" for x in (*case.inputs.values(), *outputs)):
        return None
    binding = session.io_binding()
    for name, array in case.inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return lambda: session.run_with_iobinding(binding)


def from_c(case: Case, wanted: Sequence[Any], arguments: argparse.Namespace) -> tuple[float, bool]:
    """The time, and whether the tensors among the outputs are right."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(case.model)
        arrays: dict[str, Any] = {key: x.astype(str) if x.dtype == object else x for key, x in case.inputs.items()}
        np.savez(folder / "inputs.npz", **arrays)
        settings = [arguments.threads, "cpu" if arguments.cpu_time else "wall", arguments.seconds, folder]
        command = [PROGRAM, folder / "model.onnx", folder / "inputs.npz" if arrays else "-", *settings]
        result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"from C: {result.stderr.strip() or result.returncode}")
        tensors = [(index, x) for index, x in enumerate(wanted) if isinstance(x, np.ndarray)]
        return float(result.stdout), all(agrees(np.load(folder / f"{index}.npy"), x, case) for index, x in tensors)


def measure(name: str, size: str, arguments: argparse.Namespace) -> runner.Row:
    reseed()
    case = CASES[name](Size(size == "large"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 4
    try:
        start = time.process_time()
        session = onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
        wanted = session.run(None, case.inputs)
        row: runner.Row = {"onnxruntime_first_ms": (time.process_time() - start) * 1e3}
    except Exception as error:
        return {"skipped": f"onnxruntime: {runner.describe(error)}"}
    start = time.process_time()
    model = braze.load(case.model, device="cpu", threads=arguments.threads)
    found = list(model.run(case.inputs).values())
    row["braze_first_ms"] = (time.process_time() - start) * 1e3
    is_right = agrees(found, wanted, case)
    calls = {"braze": lambda: model.run(case.inputs), "onnxruntime": lambda: session.run(None, case.inputs)}
    rounds = [[least_time(call, arguments) for call in calls.values()] for _ in range(ROUNDS)]
    ours, theirs = np.min(rounds, axis=0)
    row |= {"braze_ms": ours * 1e3, "onnxruntime_ms": theirs * 1e3, "ratio": theirs / ours}
    if arguments.with_c:
        bound = bound_run(session, case, wanted)
        theirs = min(theirs, least_time(bound, arguments)) if bound else theirs
        time.sleep(PAUSE_SECONDS if arguments.threads > 1 else 0)
        ours, is_right_in_c = from_c(case, wanted, arguments)
        row |= {"c_ms": ours * 1e3, "c_onnxruntime_ms": theirs * 1e3, "c_ratio": theirs / ours}
        is_right = is_right and is_right_in_c
    return row if is_right else row | {"failure": "the outputs differ"}


def measure_apart(name: str, size: str, arguments: argparse.Namespace) -> runner.Row:
    """In a process of its own, so that a crash costs one row."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as alone:
        try:
            row = alone.submit(measure, name, size, arguments).result()
        except Exception as error:
            row = {"failure": runner.describe(error)}
    return {"case": name, "size": size, "threads": arguments.threads, **row}


def summarise(rows: Sequence[runner.Row]) -> bool:
    failed, skipped = (sum(key in row for row in rows) for key in ("failure", "skipped"))
    print(f"\n{len(rows)} rows, of which {failed} failed and {skipped} were skipped")
    passed = not failed and skipped < len(rows)
    for title, key in (("Python", "ratio"), ("C", "c_ratio")):
        ratios = {f"{row['case']} ({row['size']})": row[key] for row in rows if key in row}
        if not ratios:
            continue
        mean = statistics.geometric_mean(ratios.values())
        behind = sorted((ratio, name) for name, ratio in ratios.items() if ratio < 1 / SLOWEST)
        print(f"From {title}: a geometric mean of {mean:.2f}; {len(behind)} are over {SLOWEST} times slower")
        print("".join(f"  {ratio:.2f} {name}\n" for ratio, name in behind), end="")
        passed = passed and mean >= MEAN_TARGET and not behind
    return passed


def list_uncovered() -> None:
    covered = {name.split()[0] for name in CASES}
    current = [onnx.defs.get_schema(s.name, domain=s.domain) for s in onnx.defs.get_all_schemas()]
    print(*sorted({s.name for s in current if not s.deprecated} - covered))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="take only the cases whose names contain one of these")
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--cpu-time", action="store_true", help="count processor time, for one thread on a busy machine"
    )
    parser.add_argument("--seconds", type=float, default=0.1, help="for each contestant in each row")
    parser.add_argument("--no-c", dest="with_c", action="store_false", help="time only the calls from Python")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each row there, as a line of JSON")
    parser.add_argument("--uncovered", action="store_true", help="list the ONNX operators that have no case")
    arguments = parser.parse_args()
    if arguments.uncovered:
        list_uncovered()
        return 0
    names = [name for name in CASES if not arguments.names or any(part in name for part in arguments.names)]
    if not names:
        parser.error("no case has such a name")
    if arguments.cpu_time and arguments.threads > 1:
        parser.error("--cpu-time would count the threads that wait, so it needs --threads 1")
    if arguments.with_c and not PROGRAM.exists():
        print(f"{PROGRAM} is not built, so nothing is timed from C")
        arguments.with_c = False
    columns = [runner.Column("braze_ms", "Python", ".4f"), runner.Column("onnxruntime_ms", "peer", ".4f")]
    columns += [runner.Column("ratio", "ratio", ".2f"), runner.Column("c_ms", "C", ".4f")]
    columns += [runner.Column("c_onnxruntime_ms", "peer", ".4f"), runner.Column("c_ratio", "ratio", ".2f")]
    columns += [runner.Column("braze_first_ms", "first", ".1f"), runner.Column("onnxruntime_first_ms", "peer", ".1f")]
    print(f"Least milliseconds on {arguments.threads} threads, beside onnxruntime {onnxruntime.__version__}.")
    print('"first" is the processor time of loading and the first run.')
    print(" " * 42, *(column.title.rjust(8) for column in columns))
    rows = []
    for name in names:
        for size in arguments.sizes:
            rows.append(row := measure_apart(name, size, arguments))
            cells = (column.cell(row.get(column.key)) for column in columns)
            print(f"{name:36} {size}", *cells, row.get("failure") or row.get("skipped") or "", flush=True)
    if arguments.json:
        arguments.json.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return 0 if summarise(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
