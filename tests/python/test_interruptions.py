"""Work that is cut short, by a fault, a signal, a time limit or a fork, harms nothing."""

import re
import subprocess
import sys

import graphs
import numpy as np
import pytest
from test_limits import ctrl_c_soon

import braze

# The cache is written in place before anything can fail: the lookup and the loop both need it.
WRITES = {
    "rows": "ScatterND(cache, rows, row)",
    "columns": "ScatterElements<axis = 1>(cache, columns, column)",
    "sums": 'ScatterElements<axis = 1, reduction = "add">(cache, columns, column)',
}


def cached(write):
    return graphs.model(
        f"""(float[4, 6] cache, int64[1, 1] rows, float[1, 6] row, int64[4, 1] columns, float[4, 1] column, int64 at,
             int64 turns) => (float[4, 6] next, y, float[4, 6] seen) <int64 zero = {{0}}, int64 one = {{1}}> {{
            next = {write}
            seen = Neg(next)
            picked = Gather(seen, at)
            count = Loop<body = b (int64 i, bool go, int64 v) => (bool go, int64 w) {{
                w = Add(v, one) }}>(turns, "", zero)
            counted = Cast<to = 1>(count)
            y = Add(picked, counted)
        }}"""
    )


def turn(number, at=0, turns=1):
    return {
        "rows": np.array([[number % 4]]),
        "row": np.full((1, 6), number, np.float32),
        "columns": (number + np.arange(4).reshape(4, 1)) % 6 - 6,
        "column": np.full((4, 1), number, np.float32),
        "at": np.array(at),
        "turns": np.array(turns),
    }


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("how", ["fault", "time limit", "ctrl-c"])
def test_a_failed_run_leaves_the_state_as_it_was(write, how):
    options = {"device": "cpu", "state": {"cache": "next"}}
    model = braze.load(cached(WRITES[write]), **options, time_limit=1 if how == "time limit" else None)
    unharmed = braze.load(cached(WRITES[write]), **options)
    for number in (1, 2, 3):
        model.run(turn(number))
        unharmed.run(turn(number))
    if how == "fault":
        with pytest.raises(braze.Error, match="out of range"):
            model.run(turn(9, at=4))
    elif how == "time limit":
        with pytest.raises(braze.CancelledError):
            model.run(turn(9, turns=2**62))
    else:
        with ctrl_c_soon(), pytest.raises(KeyboardInterrupt):
            model.run(turn(9, turns=2**62))
    np.testing.assert_array_equal(model.run(turn(4))["seen"], unharmed.run(turn(4))["seen"])


ON_A_GPU = """
import braze, pytest, numpy as np
from test_interruptions import WRITES, cached, turn
for write in WRITES.values():
    model = braze.load(cached(write), device="gpu", state={"cache": "next"})
    unharmed = braze.load(cached(write), device="cpu", state={"cache": "next"})
    for number in range(1, 9):  # the later runs are replays
        np.testing.assert_array_equal(model.run(turn(number))["seen"], unharmed.run(turn(number))["seen"])
        with pytest.raises(braze.Error, match="out of range"):
            model.run(turn(50 + number, at=4))
"""

# Each size and kind has a kernel of its own. Indices repeat, and in every other failure one of them is the fault.
MANY_UPDATES = '''
import braze, graphs, pytest, numpy as np
random = np.random.default_rng(0)
for kind, count, width, reduction in [("float", 40, 3, "none"), ("float16", 40, 3, "add"), ("float", 300, 3, "add"),
                                      ("int64", 300, 3, "none"), ("float16", 300, 1, "none")]:
    write = f'ScatterElements<reduction = "{reduction}">' if width > 1 else "ScatterND"
    source = graphs.model(f"""({kind}[700, 3] cache, int64[{count}, {width}] places, {kind}[{count}, 3] new, int64 at)
        => ({kind}[700, 3] next, y, seen) {{
        next = {write}(cache, places, new)  seen = Neg(next)  y = Gather(seen, at) }}""")
    model, unharmed = (braze.load(source, device=device, state={"cache": "next"}) for device in ("gpu", "cpu"))
    for number in range(6):
        new = random.integers(1, 9, (count, 3)).astype({"float": "f4"}.get(kind, kind))
        inputs = {"places": random.integers(-60, 60, (count, width)), "new": new, "at": np.array(0)}
        np.testing.assert_array_equal(model.run(inputs)["seen"], unharmed.run(inputs)["seen"])
        inputs |= {"places": random.integers(-60, 60, (count, width)), "at": np.array(number % 2 * 700)}
        inputs["places"][7] = 700 - number % 2
        with pytest.raises(braze.Error, match="out of range"):
            model.run(inputs)
'''


def run_script(script, root, env=None):
    command = [sys.executable, "-c", script]
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=120, cwd=root / "tests/python", env=env
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("script", [ON_A_GPU, MANY_UPDATES], ids=["one row", "many updates"])
def test_a_gpu_takes_back_what_a_failed_run_wrote(script, root, only, device):
    run_script(script, root, only("cuda") if device == "cpu" else None)


def long_chain(length, width):
    nodes = " ".join(f"x{i + 1} = Gemm(x{i}, w)" for i in range(length))
    return graphs.model(f"(float[1, {width}] x0) => (x{length}) {{ {nodes} }}", w=np.eye(width, dtype=np.float32))


def test_planning_heeds_the_time_limit():
    """Planning names the node that it had come to, which a run that is stopped between steps does not."""
    model = braze.load(long_chain(30000, 4), device="cpu", time_limit=0.02)
    with pytest.raises(braze.CancelledError, match=r'node ".*time limit'):
        model.run({"x0": np.ones((1, 4), np.float32)})


def test_a_run_that_was_stopped_while_planning_can_be_made_again():
    model, x = braze.load(long_chain(30000, 4), device="cpu"), graphs.random(1, 4)
    with ctrl_c_soon(), pytest.raises(KeyboardInterrupt):
        model.run({"x0": x})
    np.testing.assert_array_equal(model.run({"x0": x})["x30000"], x)


def test_a_training_step_heeds_the_time_limit():
    trainer = braze.Trainer(long_chain(3000, 4), loss="squared_error", device="cpu", time_limit=0.005)
    with pytest.raises(braze.CancelledError):
        trainer.step({"x0": graphs.random(1, 4)}, graphs.random(1, 4))
    assert trainer.steps == 0


FORKING = """
import os, signal, threading, time, warnings, braze, graphs, numpy as np
warnings.simplefilter("ignore", DeprecationWarning)
nodes = " ".join(f"x{i + 1} = Conv<pads = [1, 1, 1, 1]>(x{i}, w{i})" for i in range(8))
weights = {f"w{i}": graphs.random(192, 192, 3, 3) / (40 + i) for i in range(8)}
source = graphs.model(f"(float[1, 192, 12, 12] x0) => (x8) {{ {nodes} }}", **weights)
inputs = {"x0": graphs.random(1, 192, 12, 12)}
expected = braze.load(source, device="cpu").run(inputs)["x8"]
for delay in (0.001, 0.002, 0.004, 0.008, 0.016):
    model = braze.load(source, device="cpu", memory_limit="1G")
    thread = threading.Thread(target=model.run, args=(inputs,))
    thread.start()
    time.sleep(delay)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(not np.array_equal(model.run(inputs)["x8"], expected))
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
"""


def test_a_fork_during_another_threads_first_run(root):
    run_script(FORKING, root)


def test_every_lock_is_one_that_a_fork_knows(root):
    """A child is refused a GPU before it comes to the locks of its kernels."""
    texts = {str(path.relative_to(root / "src")): path.read_text() for path in root.glob("src/**/*.c")}
    plain = {name for name, text in texts.items() if re.search(r"(pthread_mutex_lock|bz_mutex_acquire)\(", text)}
    unknown = {name for name in plain if "BZ_FREE_IN_CHILDREN" not in texts[name]}
    assert unknown == {"os/linux/mutex.c", "os/posix/lock.c", "backends/gpu/device/function.c"}


FORKING_WITH_STATE = """
import os, signal, threading, time, warnings, braze, pytest
from test_interruptions import WRITES, cached, turn
warnings.simplefilter("ignore", DeprecationWarning)
model = braze.load(cached(WRITES["rows"]), device="cpu", state={"cache": "next"})
thread = threading.Thread(target=pytest.raises, args=(braze.CancelledError, model.run, turn(1, turns=2**62)))
thread.start()
while not model._contexts:
    time.sleep(0.01)
if (child := os.fork()) == 0:
    signal.alarm(20)
    with pytest.raises(braze.Error, match="when the process forked"):
        model.run(turn(1))
    os._exit(int(model.clone().run(turn(1))["seen"].sum() != -6))
while thread.is_alive():
    model.cancel()
    thread.join(0.01)
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_child_is_refused_a_state_that_another_thread_was_changing(root):
    run_script(FORKING_WITH_STATE, root)
