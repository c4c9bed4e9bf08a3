"""Measures each model in a process of its own, so that a crash costs one row, and prints the rows as they come."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import export
import models

# The checkout's own package comes before any installed one.
PACKAGE_FOLDER = Path(__file__).resolve().parent.parent / "python"
COMMAND = Path(os.environ.get("BRAZE_BUILD") or PACKAGE_FOLDER.parent / "build") / "braze"
ROW_MARK = "row: "
NAME_WIDTH = 18

# Has "model"; also "failure" when the model could not be run or gave a wrong result, and "device" when that is known.
# A "remark" is printed after the cells, and each of the "details" on a line below them.
Row = dict[str, Any]


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    format: str
    is_ratio: bool = False

    def cell(self, value: object) -> str:
        return ("-" if value is None else format(value, self.format)).rjust(max(len(self.title), 8))


def time_and_ratio(key: str, title: str, digits: int) -> list[Column]:
    return [Column(f"{key}_ms", title, f".{digits}f"), Column(f"{key}_ratio", "ratio", ".2f", is_ratio=True)]


def parser(description: str | None, sizes: str = "cpu") -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    models.add_arguments(result, sizes)
    result.add_argument("--engines", default="", help="engines for Braze to prefer, separated by commas")
    result.add_argument("--json", type=Path, metavar="FILE", help="also write each row there, as a line of JSON")
    result.add_argument("--timeout", type=float, default=900, metavar="SECONDS", help="for each model")
    result.add_argument("--worker", help=argparse.SUPPRESS)
    result.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    return result


def judge(error: float, allowed: float) -> Row:
    verdict = {} if error <= allowed else {"failure": "wrong result"}
    if math.isinf(allowed):
        verdict = {"failure": "PyTorch's own result is not finite in this precision"}
    return {"error": min(error, sys.float_info.max), "allowed": min(allowed, sys.float_info.max), **verdict}


def describe(error: BaseException) -> str:
    """In one line."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {' '.join(str(error).split())[:400]}"


class Table:
    def __init__(self, columns: Sequence[Column], json_path: Path | None) -> None:
        self.rows: list[Row] = []
        self._columns, self._json_path, self._lock = columns, json_path, threading.Lock()
        if json_path:
            json_path.write_text("")
        self._print("model", [column.title.rjust(8) for column in columns])

    def _print(self, name: str, cells: list[str], remark: str = "") -> None:
        print(name.ljust(NAME_WIDTH), *cells, remark, sep="  ", flush=True)

    def add(self, row: Row) -> None:
        with self._lock:
            self.rows.append(row)
            remark = f"FAILED: {row['failure']}" if "failure" in row else row.get("remark", "")
            self._print(row["model"], [column.cell(row.get(column.key)) for column in self._columns], remark)
            for line in row.pop("details", ()):
                print("   ", line, flush=True)
            if self._json_path:
                with self._json_path.open("a") as file:
                    print(json.dumps(row), file=file)

    def _print_means(self, title: str, rows: list[Row]) -> None:
        ratios = {c.key: [row[c.key] for row in rows if c.key in row] for c in self._columns if c.is_ratio}
        for name, summary in ((title, statistics.geometric_mean), ("  least", min)):
            found = {key: summary(values) for key, values in ratios.items() if values}
            if found:
                self._print(name, [column.cell(found.get(column.key)) for column in self._columns], f"of {len(rows)}")

    def finish(self) -> int:
        """A row that failed has no part in the means."""
        good = [row for row in self.rows if "failure" not in row]
        self._print_means("geometric mean", good)
        self._print_means("held-out mean", [row for row in good if row["model"] in models.HELD_OUT])
        if remarked := [row["model"] for row in good if "remark" in row]:
            print(f"The means include rows with a remark: {', '.join(remarked)}.")
        for device in {row["device"] for row in self.rows if "device" in row}:
            print(f"Braze ran on {device}.")
        print(f"{len(good)} passed, {len(self.rows) - len(good)} failed")
        return int(len(good) < len(self.rows))


def _supervise(name: str, timeout: float, scratch: str, table: Table) -> None:
    command = [sys.executable, *sys.argv, "--worker", name, "--scratch", scratch]
    last_line = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as worker:
        watchdog = threading.Timer(timeout, worker.kill)
        watchdog.start()
        for line in worker.stdout or ():
            if line.startswith(ROW_MARK):
                table.add(
                    {"model": name, "held_out": name in models.HELD_OUT, **json.loads(line.removeprefix(ROW_MARK))}
                )
            else:
                # After faulthandler's "Timeout" comes a stack, which says less.
                last_line = last_line if last_line.startswith("Timeout (") else line.strip() or last_line
        timed_out = watchdog.finished.is_set()
        watchdog.cancel()
    if worker.returncode:
        cause = f"took over {timeout:.0f} s" if timed_out else f"status {worker.returncode}"
        table.add({"model": name, "failure": f"{cause}: {last_line}"})


def run(
    arguments: argparse.Namespace,
    measure: Callable[[Path, argparse.Namespace], Iterator[Row]],
    heading: str,
    columns: Sequence[Column],
    jobs: int = 1,
    in_waves: bool = False,
) -> int:
    """Runs this script again for each model, `jobs` at once, and there calls `measure` with the model's folder.

    With `in_waves`, no model starts until all that started before it have ended.
    """
    if arguments.worker:
        sys.path.insert(0, str(PACKAGE_FOLDER))
        try:
            for row in measure(models.folder(arguments.dir, arguments.worker, arguments.sizes), arguments):
                print(f"\n{ROW_MARK}{json.dumps(row)}", flush=True)
        except Exception as error:
            print(f"\n{ROW_MARK}{json.dumps({'failure': describe(error)})}", flush=True)
        os._exit(0)  # unloading PyTorch takes seconds, and would disturb the next model's timings
    export.export_missing(arguments.dir, arguments.models, arguments.sizes)
    print(heading)
    table = Table(columns, arguments.json)
    waves = math.ceil(len(arguments.models) / jobs) if in_waves else 1
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        for wave in range(waves):
            names = arguments.models[wave::waves]
            list(pool.map(lambda name: _supervise(name, arguments.timeout, scratch, table), names))
    return table.finish()
