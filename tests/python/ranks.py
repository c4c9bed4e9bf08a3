"""Starts jobs of several ranks with Open MPI, on this machine alone."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD

# The tests may run as root, and on fewer cores than they have ranks. Ranks talk through shared memory and loopback.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "OPENBLAS_NUM_THREADS": "1",
}


def needs_mpi(test):
    is_present = shutil.which("mpirun") and (BUILD / "libbraze-mpi.so").exists()
    return pytest.mark.slow(pytest.mark.skipif(not is_present, reason="needs Open MPI")(test))


def start(*commands, env=None, **options):
    """Starts a rank for each command."""
    line = [str(word) for command in commands for word in (":", "-n", 1, *command)][1:]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*MPIRUN, *line], env={**(env or os.environ), **SETTINGS}, text=True, **pipes, **options)


def finish(job, timeout=240):
    try:
        stdout, stderr = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        job.terminate()  # mpirun takes its ranks along
        pytest.fail(f"the job hangs: {job.communicate()}")
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def run(*commands, **options):
    return finish(start(*commands, **options))


def braze(*arguments):
    return [BUILD / "braze", *arguments]


def python(script, *arguments):
    return [sys.executable, "-c", script, *arguments]
