"""Measures each model in a process of its own, so that a crash costs one row, and prints the rows as they come."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import export
import models

# The checkout's own package comes before any installed one.
PACKAGE_FOLDER = Path(__file__).resolve().parent.parent / "python"
ROW_MARK = "row: "

# Has "model"; also "failure" when the model could not be run or gave a wrong result, and "device" when that is known.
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


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    models.add_arguments(result)
    result.add_argument("--engines", default="", help="engines for Braze to prefer, separated by commas")
    result.add_argument("--json", type=Path, metavar="FILE", help="also write each row there, as a line of JSON")
    result.add_argument("--timeout", type=float, default=900, metavar="SECONDS", help="for each model")
    result.add_argument("--worker", help=argparse.SUPPRESS)
    result.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    return result


def judge(error: float, allowed: float) -> Row:
    verdict = {} if error <= allowed else {"failure": "wrong result"}
    return {"error": min(error, sys.float_info.max), "allowed": allowed, **verdict}


class Table:
    def __init__(self, columns: Sequence[Column], json_path: Path | None) -> None:
        self.rows: list[Row] = []
        self._columns, self._json_path, self._lock = columns, json_path, threading.Lock()
        if json_path:
            json_path.write_text("")
        self._print("model", [column.title.rjust(8) for column in columns])

    def _print(self, name: str, cells: list[str], remark: str = "") -> None:
        print(name.ljust(16), *cells, remark, sep="  ", flush=True)

    def add(self, row: Row) -> None:
        with self._lock:
            self.rows.append(row)
            remark = f"FAILED: {row['failure']}" if "failure" in row else ""
            self._print(row["model"], [column.cell(row.get(column.key)) for column in self._columns], remark)
            if self._json_path:
                with self._json_path.open("a") as file:
                    print(json.dumps(row), file=file)

    def finish(self) -> int:
        """A row that failed has no part in the means."""
        good = [row for row in self.rows if "failure" not in row]
        ratios = {c.key: [row[c.key] for row in good if c.key in row] for c in self._columns if c.is_ratio}
        means = {key: statistics.geometric_mean(values) for key, values in ratios.items() if values}
        if means:
            self._print("geometric mean", [column.cell(means.get(column.key)) for column in self._columns])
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
                table.add({"model": name, **json.loads(line.removeprefix(ROW_MARK))})
            else:
                last_line = line.strip() or last_line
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
) -> int:
    """Runs this script again for each model, `jobs` at once, and there calls `measure` with the model's folder."""
    if arguments.worker:
        sys.path.insert(0, str(PACKAGE_FOLDER))
        for row in measure(arguments.dir / arguments.worker, arguments):
            print(f"\n{ROW_MARK}{json.dumps(row)}", flush=True)
        os._exit(0)  # unloading PyTorch takes seconds, and would disturb the next model's timings
    export.export_missing(arguments.dir, arguments.models)
    print(heading)
    table = Table(columns, arguments.json)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda name: _supervise(name, arguments.timeout, scratch, table), arguments.models))
    return table.finish()
