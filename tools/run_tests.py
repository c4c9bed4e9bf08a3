"""Runs the C and the Python tests of a finished build, lists the skips by reason, and ends with one line that counts
every case."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BRAZE_BUILD") or ROOT / "build")
CORES = len(os.sched_getaffinity(0))
MOST_WORKERS = 8  # each has its own context on a GPU
CMOCKA_OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
BECAUSE = "skipped: "  # a skip is also counted under this and its reason. skip_because in C prints the same.


def outcome_of(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def skip_reason(reason: str | None) -> str:
    return BECAUSE + (reason or "no reason given").strip().partition("\n")[0]


def python_outcomes(case: ElementTree.Element) -> Iterator[str]:
    yield (outcome := outcome_of(case))
    if outcome == "skipped" and (skip := case.find("skipped")) is not None:
        yield skip_reason("expected to fail" if skip.get("type") == "pytest.xfail" else skip.get("message"))


def c_outcomes(program: ElementTree.Element) -> Iterator[str]:
    """Those of a cmocka program's cases. Any other program, or a failure outside every case, counts once."""
    outcomes = []
    for text in re.split(r"\[ RUN +\]", program.findtext("system-out") or "")[1:]:
        end = re.search(r"\[ +(OK|FAILED|SKIPPED) +\]", text)
        outcomes.append(CMOCKA_OUTCOMES[end[1]] if end else "failed")
        if outcomes[-1] == "skipped":
            reason = re.search(f"^{BECAUSE}(.+)", text, re.MULTILINE)
            outcomes.append(skip_reason(reason[1] if reason else None))
    yield from outcomes
    whole = outcome_of(program)
    if not outcomes or (whole == "failed" and "failed" not in outcomes):
        yield from python_outcomes(program)


@dataclass(frozen=True)
class Suite:
    title: str
    command: list[str]  # ends with the flag that names a JUnit report
    outcomes: Callable[[ElementTree.Element], Iterator[str]]
    environment: dict[str, str] = field(default_factory=dict)

    def run(self) -> Counter[str]:
        print(f"== {self.title}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.xml"
            status = subprocess.run(
                [*self.command, report], cwd=ROOT, env=os.environ | self.environment, check=False
            ).returncode
            cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
            counts = Counter(outcome for case in cases for outcome in self.outcomes(case))
        if status and not counts["failed"]:
            counts["failed"] = 1  # the runner itself crashed, or found nothing to run
        return counts


def c_suite(title: str, build: Path, *selection: str) -> Suite:
    whole_output = ["--test-output-size-passed", str(2**26), "--test-output-size-failed", str(2**26)]
    command = [
        "ctest",
        "--test-dir",
        str(build),
        f"-j{CORES}",
        "--no-tests=error",
        *whole_output,
    ]
    return Suite(title, [*command, *selection, "--output-on-failure", "--output-junit"], c_outcomes)


def python_suite(title: str, *selection: str, **environment: str) -> Suite:
    workers = [f"-n{min(CORES, MOST_WORKERS)}", "--dist=worksteal"] if find_spec("xdist") else []
    command = [sys.executable, "-m", "pytest", "-q", *workers, *selection, "--junitxml"]
    return Suite(title, command, python_outcomes, environment)


def sanitizer_findings(log: str) -> list[str]:
    """The first line of each report, but for hazards inside NVIDIA's own kernels."""
    lines = re.findall(r"^={9} (\S.*)", log, re.MULTILINE)
    if not any(" SUMMARY: " in line for line in lines):
        lines.append("compute-sanitizer did not finish")
    harmless = r"COMPUTE-SANITIZER|\w+ SUMMARY: |\w+: Race reported .* at \S*(nvjet|xmma|cutlass|cudnn)"
    return [line for line in lines if not re.match(harmless, line)]


@dataclass(frozen=True)
class Sanitized:
    tool: str
    suite: Suite

    def run(self) -> Counter[str]:
        """Racecheck crashes NVIDIA's kernels when told to leave them out, so their reports are dropped afterwards."""
        with tempfile.NamedTemporaryFile("r") as log:
            options = [
                f"--tool={self.tool}",
                f"--log-file={log.name}",
                "--target-processes=all",
                "--print-limit=0",
                "--report-api-errors=no",  # some tests make the driver fail on purpose
                "--show-backtrace=no",  # a backtrace keeps Python's frames, and their arrays, alive
            ]
            command = ["compute-sanitizer", *options, *self.suite.command]
            counts = replace(self.suite, title=f"{self.suite.title}, under {self.tool}", command=command).run()
            report = Path(log.name).read_text(errors="replace")
        findings = sanitizer_findings(report)
        if findings:
            print(report, *findings, sep="\n")
        return counts + Counter(failed=len(findings))


# Under compute-sanitizer, the child of a process that has used the GPU hangs.
GPU_SUITES = [c_suite("C", BUILD, "-L", "gpu", "-LE", "slow"), python_suite("Python", "-m", "gpu", "-k", "not fork")]
# The stand-in compiles each kernel with the system's compiler, which is too slow for the larger suites.
STAND_IN_FILES = [
    f"tests/python/test_{name}.py"
    for name in (
        "design",
        "dlpack",
        "dlpack_streams",
        "model",
        "onnxruntime",
        "onnxruntime_library",
        "in_place",
        "session",
        "values",
    )
]
SANITIZED_STAND_INS = "^test_(gpu_layer|fuser_structured)_hip_64"
THREAD_TESTS = "pool|runtime$|thread|shared_plans(_cuda|$)|gpu_layer_cuda"

SUITES: dict[str, list[Suite | Sanitized]] = {
    "quick": [c_suite("C", BUILD, "-LE", "slow"), python_suite("Python", "-m", "not slow")],
    # The C tests try every device that is present, so all of them run.
    "gpu": [c_suite("C", BUILD, "-LE", "slow"), python_suite("Python", "-m", "gpu")],
    "gpu-sanitized": [Sanitized(tool, suite) for tool in ("memcheck", "racecheck") for suite in GPU_SUITES],
    # BUILD has ThreadSanitizer, whose library must be loaded before Python starts a thread.
    "threads": [
        c_suite("C, under ThreadSanitizer", BUILD, "-R", THREAD_TESTS),
        python_suite(
            "Python, under ThreadSanitizer",
            *("-k", "thread"),
            LD_PRELOAD="libtsan.so.2",
            # Nobody reads a worker's exit status, so a race must end its test.
            TSAN_OPTIONS=f"halt_on_error=1 suppressions='{ROOT}/tools/tsan.supp'",
            BRAZE_LIBRARY_PATH=f"{BUILD}/stand_in/hip",
        ),
    ],
    "full": [
        c_suite("C", BUILD),
        c_suite("C, under AddressSanitizer and UBSan", BUILD / "sanitized", "-LE", "slow"),
        c_suite("C, on the stand-in GPU under the sanitizers", BUILD / "sanitized", "-R", SANITIZED_STAND_INS),
        python_suite("Python"),
        python_suite(
            "Python, on the stand-in GPU", "-m", "gpu", *STAND_IN_FILES, BRAZE_LIBRARY_PATH=f"{BUILD}/stand_in/cuda"
        ),
        python_suite(
            "Python, on the stand-in AMD GPU",
            *(
                "-m",
                "gpu",
                "tests/python/test_dlpack.py",
                "tests/python/test_dlpack_streams.py",
                "tests/python/test_session.py",
            ),
            BRAZE_LIBRARY_PATH=f"{BUILD}/stand_in/hip",
            STAND_IN_WAVE="64",
        ),
    ],
}


def summary(counts: Counter[str]) -> str:
    reasons = [f"{count:6} {reason}" for reason, count in counts.most_common() if reason.startswith(BECAUSE)]
    return "\n".join([*reasons, f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SUITES)
    counts = sum((suite.run() for suite in SUITES[parser.parse_args().set]), Counter[str]())
    print(summary(counts))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
