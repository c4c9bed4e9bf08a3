"""braze train, and the example that trains."""

import gzip
import os
import pty
import re
import signal
import subprocess
import sys

import graphs
import numpy as np
import pytest
from commands import assert_fails
from learning import MODEL, assert_near, cross_entropy, initializers, network, read_safetensors

SAMPLES = graphs.random(203, 4)
CLASSES = SAMPLES[:, :3].argmax(1)


@pytest.fixture
def words(tmp_path, monkeypatch):
    """The start of a command line. The data is sorted by class and float64, so it needs shuffling and converting."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(MODEL)
    order = np.argsort(CLASSES)
    np.savez("data.npz", x=SAMPLES[order].astype(np.float64), labels=CLASSES[order])
    return ["train", "model.onnx", "--data", "data.npz", "-o", "out.onnx", "--optimizer", "adam", "--lr", "0.05"]


def test_it_learns_and_validates(cli, words, device):
    result = cli(*words, "--epochs", 20, "--schedule", "cosine", "--validate", "data.npz", "--device", device)
    assert (result.returncode, result.stderr) == (0, "")
    *epochs, last = result.stdout.splitlines()
    assert (len(epochs), last) == (20, "out.onnx")
    y = graphs.onnxruntime_outputs("out.onnx", {"x": SAMPLES})["y"]
    accuracy = (y.argmax(1) == CLASSES).mean()
    assert accuracy > 0.9
    loss, shown = epochs[-1].split("; validation loss ")[1].split(", accuracy ")
    assert (float(loss), shown) == (pytest.approx(cross_entropy(y, CLASSES), rel=1e-3), f"{accuracy:.2%}")


def test_an_epoch_sees_each_sample_once_in_an_order_of_the_seed(cli, words):
    result = cli(*words, "--lr", 0, "--batch", 7, "--device", "cpu")
    expected = cross_entropy(network(SAMPLES, **initializers("model.onnx")), CLASSES)
    assert float(result.stdout.split()[3].rstrip(",")) == pytest.approx(expected, rel=1e-4)
    first, again, other = (cli(*words, "--seed", seed, "--overwrite", "--device", "cpu").stdout for seed in (1, 1, 2))
    assert first == again != other


def test_ignored_labels_do_not_count_in_the_scores(cli, words):
    is_kept = np.arange(len(CLASSES)) ** 2 % 211 < np.arange(len(CLASSES))
    np.savez("data.npz", x=SAMPLES, labels=np.where(is_kept, CLASSES, -100))
    result = cli(*words, "--lr", 0, "--batch", 7, "--validate", "data.npz", "--device", "cpu")
    y, classes = network(SAMPLES[is_kept], **initializers("model.onnx")), CLASSES[is_kept]
    scores = re.findall(r"loss (\S+), accuracy (\S+%)", result.stdout)
    expected = pytest.approx(cross_entropy(y, classes), rel=1e-4), f"{(y.argmax(1) == classes).mean():.2%}"
    assert [(float(loss), accuracy) for loss, accuracy in scores] == [expected] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_run_resumes_to_the_same_bits(cli, build, words, tmp_path, number):
    if signal.getsignal(number) == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("under nohup, SIGHUP stays ignored")
    words += ["--device", "cpu", "--deterministic", "--batch", "1"]
    command = [build / "braze", *words, "--epochs", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        _, errors = process.communicate(timeout=120)
    steps = read_safetensors(tmp_path / "out.onnx.checkpoint")["braze/steps"]
    assert process.returncode == 1
    assert f"interrupted after step {steps};" in errors
    assert not (tmp_path / "out.onnx").exists()

    epochs = steps // len(SAMPLES) + 2
    resumed = cli(*words, "--epochs", epochs, "--resume")
    assert resumed.stdout.count("epoch") == 2
    assert cli(*words, "--epochs", epochs, "-o", "unbroken.onnx").returncode == 0
    assert_near(initializers("out.onnx"), initializers("unbroken.onnx"), 0)


@pytest.mark.parametrize("flag", ["-o", "--checkpoint"])
def test_a_file_that_cannot_be_written_is_told_before_the_first_step(flag, cli, words, tmp_path):
    np.savez("data.npz", x=SAMPLES * np.nan, labels=CLASSES)
    assert_fails(cli(*words, flag, "nowhere/file", "--device", "cpu"), "nowhere/file: cannot write")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "model.onnx"]


def test_a_nan_stops_the_run_and_leaves_the_checkpoint(cli, words, tmp_path):
    words += ["--device", "cpu", "--checkpoint", "saved"]
    assert cli(*words).returncode == 0
    before = (tmp_path / "saved").read_bytes()
    np.savez("data.npz", x=SAMPLES * np.nan, labels=CLASSES)
    assert_fails(cli(*words, "--resume", "--epochs", 2), "step 7: the loss is NaN")
    assert (tmp_path / "saved").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "phrase", "status"),
    [
        (["--labels", "y"], 'data.npz: it has no tensor named "y"', 1),
        (["--batch", "500"], "203 samples, but a batch needs 500", 1),
        (["--validate", "short.npz"], '"labels" has 5 samples, but those before it have 203', 1),
        (["--resume"], "out.onnx.checkpoint", 1),
        (["--epochs", "0"], '--epochs: found "0"', 2),
        (["--weight-decay", "much"], 'weight_decay: found "much"', 2),
    ],
)
def test_wrong_use(cli, words, flags, phrase, status):
    np.savez("short.npz", x=SAMPLES, labels=CLASSES[:5])
    assert_fails(cli(*words, "--device", "cpu", *flags), phrase, status=status)


def test_a_terminal_shows_progress(build, words):
    screen, terminal = pty.openpty()
    command = [build / "braze", *words, "--device", "cpu"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=300)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"\repoch 1/1 [====                    ] loss ")


def test_the_example_learns_stripes(root, tmp_path):
    labels = np.arange(1000, dtype=np.uint8) % 10
    pixels = np.zeros((1000, 28, 28), np.uint8)
    pixels[np.arange(1000), 2 * labels] = 255
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels.tobytes()))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    command = [sys.executable, root / "examples/fashion_mnist.py", "--data", tmp_path, "--epochs", "8"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).endswith("test accuracy 100.00%\n")


def test_a_checkpoint_is_replaced_only_when_asked(cli, words, tmp_path):
    checkpoint, words = tmp_path / "out.onnx.checkpoint", [*words, "--device", "cpu"]
    assert cli(*words, "--epochs", 3).returncode == 0
    before = checkpoint.read_bytes()
    refused = cli(*words)
    assert (refused.returncode, checkpoint.read_bytes()) == (1, before)
    assert re.search("out.onnx.checkpoint exists: add --resume .* or --overwrite", refused.stderr)
    assert cli(*words, "--overwrite").returncode == 0
    assert read_safetensors(checkpoint)["braze/steps"] == len(SAMPLES) // 32


@pytest.mark.parametrize("flags", ["-o ./data.npz", "--checkpoint data.npz", "--checkpoint out.onnx"])
def test_one_file_cannot_serve_two_ends(cli, words, tmp_path, flags):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli(*words, *flags.split(), "--overwrite", "--device", "cpu")
    assert (result.returncode, "it cannot be" in result.stderr) == (1, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
