"""The scripts behind `make test`: no failure goes uncounted, and a user without rights is told what to install."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CASES = "[ RUN      ] a\n[       OK ] a\n[ RUN      ] b\nskipped: no GPU\n[  SKIPPED ] b\n"
FAILURE = "[ RUN      ] c\n[  ERROR   ] why\n[  FAILED  ] c\n[  FAILED  ] 1 test(s), listed below:\n[  FAILED  ] c\n"


@pytest.fixture(scope="module")
def runner(root):
    return runpy.run_path(root / "tools/run_tests.py")


@pytest.mark.parametrize(
    ("output", "status", "counts"),
    [
        pytest.param(CASES, 0, {"passed": 1, "skipped": 1}, id="passes"),
        pytest.param(CASES + FAILURE, 1, {"passed": 1, "skipped": 1, "failed": 1}, id="a case fails"),
        pytest.param(CASES + "[ RUN      ] c\n", 139, {"passed": 1, "skipped": 1, "failed": 1}, id="crashes"),
        pytest.param(CASES + "leak", 23, {"passed": 1, "skipped": 1, "failed": 1}, id="fails after its cases"),
        pytest.param(CASES * 500, 0, {"passed": 500, "skipped": 500}, id="says much"),
        pytest.param("", 0, {"passed": 1}, id="is not cmocka's"),
    ],
)
def test_counts_a_c_program(output, status, counts, runner, tmp_path):
    (tmp_path / "output").write_text(output)
    (tmp_path / "CTestTestfile.cmake").write_text(f'add_test(program sh -c "cat output; exit {status}")')
    reasons = {"skipped: no GPU": counts["skipped"]} if "skipped" in counts else {}
    assert runner["c_suite"]("C", tmp_path).run() == counts | reasons


def test_the_summary_gives_skips_by_reason(runner, tmp_path):
    skips = [f"def test_{i}(): pytest.skip({reason!r})" for i, reason in enumerate(["no MPI", "no GPU", "no GPU"])]
    (tmp_path / "test_skips.py").write_text("\n".join(["import pytest", "def test_passes(): assert pytest", *skips]))
    command = [sys.executable, "-m", "pytest", tmp_path, "--junitxml"]
    counts = runner["Suite"]("Python", command, runner["python_outcomes"]).run()
    assert runner["summary"](counts).splitlines() == [
        "     2 skipped: no GPU",
        "     1 skipped: no MPI",
        "1 passed, 0 failed, 3 skipped",
    ]


def test_a_runner_that_dies_or_finds_nothing_is_a_failure(runner, tmp_path):
    assert runner["Suite"]("dies", [sys.executable, "-c", "exit(1)"], None).run() == {"failed": 1}
    assert runner["c_suite"]("empty", tmp_path).run() == {"failed": 1}


RACE = "Error: Race reported between Read access at {0}+0xaf0\n    and Write access at {0}+0x2eb0 [12 hazards]\n"
SUMMARY = "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"


@pytest.mark.parametrize(
    ("reports", "count"),
    [
        pytest.param("ERROR SUMMARY: 0 errors", 0, id="clean"),
        pytest.param(RACE.format("nvjet_sm90_hsh_64x8") + SUMMARY, 0, id="NVIDIA's race"),
        pytest.param(RACE.format("flash") + SUMMARY, 1, id="our race"),
        pytest.param("Invalid __global__ read of size 4\n    at nvjet_sm90\nERROR SUMMARY: 1 error", 1, id="bad read"),
        pytest.param("", 1, id="cut short"),
    ],
)
def test_counts_the_sanitizers_findings(reports, count, runner):
    log = "".join(f"========= {line}\n" for line in f"COMPUTE-SANITIZER\n{reports}".splitlines())
    assert len(runner["sanitizer_findings"](log)) == count


def test_without_rights_the_line_to_run_is_printed(root, tmp_path):
    for name, body in {"id": "echo 1000", "sudo": "exit 1", "apt-get": "exit 9", "cmake": ""}.items():
        Path(tmp_path, name).write_text(f"#!/bin/sh\n{body}\n")
        Path(tmp_path, name).chmod(0o755)
    command = [shutil.which("sh"), root / "tools/need.sh", "gcc", "cmake", "pkg-config"]
    done = subprocess.run(command, env={"PATH": tmp_path}, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].strip() == "sudo apt-get update && sudo apt-get install -y gcc pkg-config"
