"""Tuning and the cache. The GPU is the stand-in, which has two engines for most steps and a compiler."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import graphs
import numpy as np
import pytest
from networks import CONVOLUTIONAL, TRANSFORMER

import braze

X = graphs.random(2, 8, 64)
PRODUCT = graphs.model("(float[n,96] x) => (float[n,64] y) { y = MatMul(x, w) }", w=graphs.random(96, 64))


class Project:
    """A model and its input in a folder, with a cache of its own."""

    def __init__(self, cli, folder, environment):
        self.cli, self.folder, self.environment = cli, folder, environment
        self.model, self.cache = folder / "model.onnx", folder / "new" / "cache.sqlite"
        self.model.write_bytes(TRANSFORMER)
        np.save(folder / "x.npy", X)

    def command(self, *arguments, preexec_fn=None, **variables):
        return self.cli(
            *arguments, env={**self.environment, "BRAZE_CACHE": str(self.cache), **variables}, preexec_fn=preexec_fn
        )

    def json(self, name, *flags, **variables):
        result = self.command(name, self.model, "--device", "hip", *flags, **variables)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def tune(self, *flags, **variables):
        return self.json("tune", "--json", *flags, **variables)

    def bases(self, *flags, **variables):
        return [step["basis"] for step in self.json("plan", "--format", "json", *flags, **variables)["steps"]]

    def run(self, **options):
        """Checks the result, and gives the notes."""
        result = self.command(
            "run", self.model, "--device", "hip", "-i", self.folder / "x.npy", "-o", self.folder, **options
        )
        assert result.returncode == 0, result.stderr
        graphs.assert_close({"y": np.load(self.folder / "y.npy")}, graphs.onnxruntime_outputs(TRANSFORMER, {"x": X}))
        return result.stderr

    def sql(self, text):
        with closing(sqlite3.connect(self.cache)) as db, db:
            return db.execute(text).fetchall()


@pytest.fixture
def project(cli, tmp_path, only):
    return Project(cli, tmp_path, only("hip"))


@pytest.fixture
def tuned(project):
    project.tune()
    return project


def test_a_new_process_measures_and_compiles_nothing(project):
    assert project.command("plan", project.model, "--device", "hip", STAND_IN_NO_COMPILING="1").returncode == 1
    first = project.tune()
    assert {trial["engine"] for trial in first["trials"]} >= {"rocblas", "fuser"}
    assert first["measured"] > 0
    second = project.tune(STAND_IN_NO_COMPILING="1")
    assert (second["trials"], second["measured"]) == ([], first["measured"])
    assert project.bases(STAND_IN_NO_COMPILING="1").count("measured") == first["measured"]
    assert project.run(STAND_IN_NO_COMPILING="1") == ""
    assert project.cache.stat().st_mode & 0o777 == 0o600


RESIDUAL = graphs.model(
    "(float[1,8,6,6] x) => (float[1,8,6,6] y) { a = Conv <pads = [1,1,1,1]> (x, w) r = Relu(a)"
    " b = Conv <pads = [1,1,1,1]> (r, v) y = Add(b, r) }",
    w=graphs.random(8, 8, 3, 3),
    v=graphs.random(8, 8, 3, 3, seed=1),
)


def test_miopens_find_gives_the_measured_choices(project, tmp_path):
    def choices(**variables):
        steps = project.json("plan", "--format", "json", *flags, **variables)["steps"]
        return {(step["choice"].split()[-1], step["basis"]) for step in steps if step["engine"] == "miopen"}

    project.model.write_bytes(RESIDUAL)
    project.environment["MIOPEN_USER_DB_PATH"] = str(tmp_path)
    flags = ["--node-engines", "a=miopen", "--node-engines", "b=miopen", "--strict"]
    assert choices() == {("11", "guessed")}
    tried = {trial["choice"] for trial in project.tune(*flags)["trials"] if trial["engine"] == "miopen"}
    assert tried == {"direct, solution 1011", "GEMM, solution 1107"}
    assert choices(STAND_IN_NO_COMPILING="1") in ({("1011", "measured")}, {("1107", "measured")})
    assert choices(MIOPEN_USER_DB_PATH="/nowhere") == {("11", "guessed, since the measured choice is stale")}


def test_cudnns_guesses_and_compiled_plans_are_kept_for_its_version(project, only):
    def verify(**variables):
        """The stand-in tells of all that it refuses."""
        result = project.command("verify", project.model, "--device", "cuda", **variables)
        assert result.returncode == 0, result.stderr
        return result.stderr

    project.model.write_bytes(RESIDUAL)
    project.environment = only("cuda", "cublas", "cudnn")
    steps = project.json("plan", "--format", "json", "--device", "cuda")["steps"]
    assert [step["choice"] for step in steps if step["engine"] == "cudnn"][-1] == "engine 8, compiled at run time"
    assert verify(STAND_IN_NO_COMPILING="1") == ""
    project.sql("DELETE FROM entries WHERE kind = 'plan'")
    assert verify() == ""
    assert verify(STAND_IN_UPGRADED="1") == ""
    plans = project.sql("SELECT label FROM entries WHERE kind = 'plan' ORDER BY label")
    assert plans == [("cuDNN 9.19.0: engine 8",), ("cuDNN 9.20.0: engine 8",)]


def test_the_system_compilers_kernels_are_kept_until_it_changes(project, tmp_path):
    def compilations():
        flags = ["--device", "cpu", "--engines", "cc", "-i", tmp_path / "x.npy", "-o", tmp_path]
        assert project.command("run", project.model, *flags, CC=str(compiler)).returncode == 0
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), -X)
        return (tmp_path / "cc.runs").stat().st_size

    project.model.write_bytes(graphs.model("(float[2,8,64] x) => (float[2,8,64] y) { y = Neg(x) }"))
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nprintf x >>"$0.runs"; exec cc "$@"\n')
    compiler.chmod(0o700)
    assert (compilations(), compilations()) == (1, 1)
    os.utime(compiler, (0, 0))
    assert (compilations(), compilations()) == (2, 2)


def test_a_cache_that_was_cleared_meanwhile_is_made_again(project):
    model = braze.load(PRODUCT, device="cpu", engines="simd,fuser", tune=True, cache=project.cache)
    model.run({"x": graphs.random(3, 96)})
    assert project.command("cache", "clear").returncode == 0
    model.run({"x": graphs.random(5, 96)})
    assert project.sql("SELECT kind FROM entries") == [("choice",)]


def test_choices_hold_only_where_they_were_measured(tuned):
    assert "measured" not in tuned.bases("--engines", "fuser")
    assert "measured" not in tuned.bases("--deterministic")
    assert "measured" not in tuned.bases("--cache", "off")
    assert "measured" not in tuned.bases(STAND_IN_WAVE="64")


def test_a_choice_that_is_no_longer_offered_is_stale(project, only):
    project.environment = only("cuda", "cublas")
    project.model.write_bytes(graphs.model("(float[8,8] a, float[8,8] b) => (float[8,8] y) { y = MatMul(a, b) }"))
    flags = ["--device", "cuda", "--engines", "cublas", "--strict"]
    project.tune(*flags)
    assert project.bases(*flags) == ["measured"]
    assert project.bases(*flags, STAND_IN_UPGRADED="1") == ["guessed, since the measured choice is stale"]
    assert project.tune(*flags, STAND_IN_UPGRADED="1")["trials"]
    assert project.bases(*flags, STAND_IN_UPGRADED="1") == ["measured"]


def test_a_wrong_kernel_is_rejected(project):
    trials = [trial for trial in project.tune(STAND_IN_WRONG_PRODUCT="1")["trials"] if trial["engine"] == "rocblas"]
    assert trials
    assert all("where another engine gave" in trial["verdict"] for trial in trials)
    project.run(STAND_IN_WRONG_PRODUCT="1")


def test_the_budget_is_obeyed(project):
    assert project.tune("--budget", "1e-9")["measured"] <= 2 < project.tune()["measured"]


def test_the_memory_limit_is_obeyed(project):
    project.model.write_bytes(CONVOLUTIONAL)
    verdicts = [trial["verdict"] for trial in project.tune("--memory-limit", "64M", STAND_IN_GREEDY="1")["trials"]]
    assert "its workspace of 20000000 bytes is over the limit" in verdicts


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def leave_open_journal(project):
    journal = project.cache.with_name("cache.sqlite-journal")
    journal.touch()
    journal.chmod(0o666)


DAMAGE = {
    "values": (lambda p: p.sql("UPDATE entries SET value = randomblob(length(value))"), "an entry is damaged"),
    "nulls": (lambda p: p.sql("UPDATE entries SET value = NULL, label = NULL"), "an entry is damaged"),
    "lost programs": (lambda p: p.sql("DELETE FROM entries WHERE kind = 'program'"), ""),
    "lost table": (lambda p: p.sql("DROP TABLE entries"), "no such table"),
    "format": (lambda p: p.sql("PRAGMA user_version = 99"), "its format is 99"),
    "another program's": (lambda p: p.sql("PRAGMA application_id = 7"), "another program"),
    "header": (lambda p: overwrite(p.cache, 0, b"junk" * 8), "not a database"),
    "pages": (lambda p: overwrite(p.cache, 4096, b"\xff" * 8192), "malformed"),
    "truncated": (lambda p: os.truncate(p.cache, 5000), "malformed"),
    "emptied": (lambda p: os.truncate(p.cache, 0), ""),
    "writable by others": (lambda p: p.cache.chmod(0o666), "others can write it"),
    "a journal by others": (leave_open_journal, "others can write the journal"),
    "a folder": (lambda p: (p.cache.unlink(), p.cache.mkdir()), "not a regular file"),
    "no folder": (lambda p: (shutil.rmtree(p.cache.parent), p.cache.parent.touch()), "Not a directory"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_with_a_reason(tuned, damage):
    spoil, reason = DAMAGE[damage]
    spoil(tuned)
    notes = tuned.run()
    assert reason in notes if reason else notes == ""
    if damage in ("header", "pages", "truncated"):
        assert tuned.run(STAND_IN_NO_COMPILING="1") == ""


def test_a_full_disk_is_a_miss(project):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    project.run(BRAZE_CACHE="off")  # the stand-in compiler has files of its own
    assert f"cache {project.cache}" in project.run(preexec_fn=limit_files)


def test_another_file_is_never_replaced(project):
    project.cache.parent.mkdir()
    project.cache.write_text("precious " * 100)
    assert "not a database" in project.run()
    assert project.command("cache", "clear").returncode == 1
    assert project.cache.read_text() == "precious " * 100


def test_the_default_place(project, tmp_path):
    assert "neither XDG_CACHE_HOME nor HOME" in project.run(BRAZE_CACHE="", XDG_CACHE_HOME="", HOME="")
    home = {"BRAZE_CACHE": "", "XDG_CACHE_HOME": str(tmp_path / "home")}
    assert project.command("run", project.model, "--device", "cpu", "-i", tmp_path / "x.npy", **home).returncode == 0
    assert not (tmp_path / "home").exists()
    project.run(**home)
    assert (tmp_path / "home/braze/cache.sqlite").exists()


def test_export_clear_and_import(tuned, tmp_path):
    listed = tuned.command("cache", "list").stdout
    assert {line.split()[0] for line in listed.splitlines()[:-1]} == {"choice", "kernel", "program"}
    assert tuned.command("cache", "export", tmp_path / "copy").returncode == 0
    assert tuned.command("cache", "export", tuned.cache).returncode == 2
    assert tuned.command("cache", "clear").returncode == 0
    assert ": 0 entries" in tuned.command("cache", "list").stdout
    assert tuned.command("cache", "import", tmp_path / "copy").returncode == 0
    assert tuned.command("cache", "list").stdout == listed
    assert "measured" in tuned.bases(STAND_IN_NO_COMPILING="1")


def test_the_oldest_code_is_evicted_before_any_choice(tuned):
    choices = tuned.sql("SELECT count(*) FROM entries WHERE kind = 'choice'")
    tuned.sql("UPDATE entries SET day = 0 WHERE kind = 'choice'")
    for day in range(1, 9):
        tuned.sql(f"INSERT INTO entries VALUES(randomblob(16), 'program', 'old', 0, {day}, zeroblob(200000))")
    tuned.run(BRAZE_CACHE_MIB="1", STAND_IN_WAVE="64")
    assert tuned.sql("SELECT day FROM entries WHERE label = 'old' ORDER BY day") == [(7,), (8,)]
    assert tuned.sql("SELECT count(*) FROM entries WHERE kind = 'choice'") == choices


def test_strict_forbids_a_fallback(project):
    result = project.command("plan", project.model, "--device", "hip", "--engines", "cublas", "--strict")
    assert result.returncode == 1
    assert "no engine can run" in result.stderr
    assert project.bases("--engines", "cublas,fuser", "--strict")


WORKER = """
import sys, threading, numpy as np, braze, graphs
weights = graphs.random(96, 64)
source = graphs.model("(float[n,96] x) => (float[n,64] y) { y = MatMul(x, w) }", w=weights)
results = []
def work(first):
    for rows in range(first, first + int(sys.argv[2])):
        x = graphs.random(rows, 96)
        model = braze.load(source, device="cpu", threads=1, engines="simd,fuser", tune=True, cache=sys.argv[1])
        results.append(np.allclose(model.run({"x": x})["y"], x @ weights, atol=1e-3))
        if len(results) in range(16, 32): print("under way", flush=True)
threads = [threading.Thread(target=work, args=(4 * i + 1,)) for i in range(8)]
[t.start() for t in threads]
[t.join() for t in threads]
sys.exit(results != [True] * 8 * int(sys.argv[2]))
"""


def test_threads_and_processes_share_it_while_some_are_killed(project, root):
    def start(shapes):
        command = [sys.executable, "-c", WORKER, project.cache, str(shapes)]
        return subprocess.Popen(command, cwd=root / "tests/python", stdout=subprocess.PIPE)

    victims, survivors = [start(10**6), start(10**6)], [start(8), start(8)]
    try:
        for victim in victims:
            assert victim.stdout.readline()
            victim.kill()
    finally:
        for victim in victims:
            victim.kill()
    for process in victims + survivors:
        process.communicate(timeout=300)
    assert [process.returncode for process in victims + survivors] == [-signal.SIGKILL] * 2 + [0, 0]
    assert project.sql("PRAGMA integrity_check") == [("ok",)]
    listed = project.command("cache", "list")
    assert listed.returncode == 0, listed.stderr
    assert listed.stdout.count("choice ") >= 36
