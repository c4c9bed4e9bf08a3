"""Runs published models unchanged, and compares their results and their times with onnxruntime's.

Needs onnxruntime and huggingface_hub; and, the first time, torch, transformers and timm for exports that it keeps.
With --seeded the exports need no network. The other models need it once, for the small files in DIR/outlines.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "bench"), str(ROOT / "tests" / "python")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cpu  # noqa: E402
import kokoro  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
import outlines  # noqa: E402

import braze  # noqa: E402

EXPORTED = ("whisper", "t5", "detr", "chat")
MINILM = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-3  # largest error over largest value


def sentence(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def largest_error(found, expected):
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True) if b.size)


def direction_error(found, expected):
    """One code that rounds the other way moves all that follows, so this compares directions, as users do."""
    a, b = found[0], expected[0]
    return 1 - ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


PHONEMES = {"input": np.arange(1, 46)[None], "input_lengths": np.array([45]), "scales": np.float32([0, 1, 0])}
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
DOWNLOADED = {
    "minilm": (MINILM, "onnx/model.onnx", sentence(64), largest_error, TOLERANCE),
    "minilm-fp16": (MINILM, "onnx/model_fp16.onnx", sentence(64), direction_error, 1e-3),
    "minilm-int8": (MINILM, "onnx/model_quantized.onnx", sentence(64), direction_error, 1e-2),
    "piper": ("rhasspy/piper-voices", PIPER_FILE, PHONEMES, largest_error, TOLERANCE),
}
NAMES = [*EXPORTED, *DOWNLOADED, "kokoro"]


class Checker:
    def __init__(self, arguments):
        self.arguments, self.failures = arguments, 0
        self.clock = time.thread_time if arguments.cpu_time else time.perf_counter

    def load(self, path, **more):
        return braze.load(path, device=self.arguments.device, threads=self.arguments.threads, **more)

    def runners(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.arguments.threads or 0, 3
        model, session = self.load(path), onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return (
            lambda inputs: list(model.run({name: inputs[name] for name in model.input_names}).values()),
            lambda inputs: session.run(None, {name: inputs[name] for name in model.input_names}),
        )

    def turn(self, run, inputs):
        return cpu.time_block(run, inputs, self.clock)

    def report(self, label, passed, text):
        self.failures += not passed
        print(f"{label:32} {'ok   ' if passed else 'WRONG'} {text}", flush=True)

    def report_times(self, label, error, allowed, ours, theirs):
        times = f"{ours * 1e3:9.2f} ms, onnxruntime {theirs * 1e3:9.2f} ms, ratio {theirs / ours:.2f}"
        self.report(label, error <= allowed, f"error {error:.1e} {times}")

    def compare(self, label, runners, inputs, measure=largest_error, allowed=TOLERANCE):
        error = measure(*(run(inputs) for run in runners))
        rounds = [[self.turn(run, inputs) for run in runners] for _ in range(self.arguments.rounds)]
        self.report_times(label, error, allowed, *(np.median(np.concatenate(own)) for own in zip(*rounds, strict=True)))

    def sentences(self, path):
        """From a fresh model, so that every new shape is paid for."""
        runners, totals, error = self.runners(path), np.zeros(2), 0
        for lengths in np.random.default_rng(0).integers(4, 129, (10, 20)):
            sentences, results = list(map(sentence, lengths)), []
            for index, run in enumerate(runners):
                time.sleep(cpu.PAUSE_SECONDS)
                start = self.clock()
                results.append([run(inputs) for inputs in sentences])
                totals[index] += self.clock() - start
            error = max(error, *map(largest_error, *results))
        self.report_times("minilm, 200 sentences", error, TOLERANCE, *totals)

    def fetch(self, name, repository, file):
        """The path of the model, or of its seeded form; None if it cannot be had."""
        outline = self.arguments.dir / "outlines" / f"{name}.onnx"
        if not (self.arguments.seeded and outline.exists()):
            from huggingface_hub import errors, hf_hub_download

            try:
                path = hf_hub_download(repository, file)
            except (errors.HfHubHTTPError, errors.EntryNotFoundError):
                print(f"{name:32} skipped: the hub does not give {file}")
                return None
            if not self.arguments.seeded:
                return path
            outline.parent.mkdir(parents=True, exist_ok=True)
            onnx.save(outlines.strip_weights(onnx.load(path)), outline)
        seeded = self.arguments.dir / f"{name}-seeded.onnx"
        onnx.save(outlines.seed_weights(onnx.load(outline)), seeded)
        return seeded

    def downloaded(self, name):
        repository, file, *case = DOWNLOADED[name]
        if not (path := self.fetch(name, repository, file)):
            return
        self.compare(name, self.runners(path), *case)
        if name == "minilm":
            self.sentences(path)

    def kokoro(self):
        if not (path := self.fetch("kokoro", *kokoro.SOURCE)):
            return
        source, inputs = kokoro.cut_at_spectrum(path)
        if self.arguments.seeded:  # such weights give silence, and normalising that only enlarges rounding errors
            fed = list(inputs)[-1]
            inputs[fed] = np.random.default_rng(0).standard_normal(inputs[fed].shape, np.float32)
        runners = self.runners(source)
        error = largest_error(*(run(inputs)[1:] for run in runners))
        self.report("kokoro, spectrum", error <= kokoro.SPECTRUM_TOLERANCE, f"error {error:.1e}")
        self.compare(
            "kokoro, waveform", runners, inputs, lambda a, b: largest_error(a[:1], b[:1]), kokoro.WAVEFORM_TOLERANCE
        )

    def generate(self, label, folder):
        """The first step's caches seed the state of the later ones."""
        expected = json.loads((folder / "tokens.json").read_text())
        (encoded,) = self.load(folder / "encoder.onnx").run(dict(np.load(folder / "encoder.0.npz"))).values()
        inputs = dict(np.load(folder / "decoder.0.npz")) | {"encoder_hidden_states": encoded}
        outputs = self.load(folder / "decoder.onnx").run(inputs)
        later = self.load(folder / "decoder_with_past.onnx", state={"past_key_values.*": "present.*"})
        seeds = {name.replace("present", "past_key_values"): x for name, x in outputs.items() if name != "logits"}
        tokens = []
        while len(tokens) < len(expected):
            inputs["input_ids"] = outputs["logits"][:, -1:].argmax(-1)
            tokens.append(inputs["input_ids"].item())
            outputs, seeds = later.run({name: inputs[name] for name in inputs if name in later.input_names} | seeds), {}
        self.report(label, tokens == expected, f"{len(tokens)} greedy tokens against transformers")

    def exported(self, name):
        folder = self.arguments.dir / (f"{name}-seeded" if self.arguments.seeded else name)
        if not (folder / "complete").exists():
            import published

            folder.mkdir(parents=True, exist_ok=True)
            getattr(published, name)(folder, self.arguments.seeded)
            (folder / "complete").touch()
        for first in sorted(folder.glob("*.0.npz")):
            part = first.name.split(".")[0]
            runners = self.runners(folder / f"{part}.onnx")
            for index in range(2):
                self.compare(f"{name} {part} {index}", runners, dict(np.load(folder / f"{part}.{index}.npz")))
        if (folder / "encoder.onnx").exists():
            self.generate(f"{name} with state", folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--dir", type=Path, default=ROOT / "build" / "models")
    parser.add_argument("--device", default="cpu", help="Braze's; onnxruntime runs on the CPU")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for --threads 1 on a busy machine")
    parser.add_argument("--rounds", type=int, default=3, help="how often the contestants take turns")
    parser.add_argument("--seeded", action="store_true", help="seeded weights in place of the published ones")
    arguments = parser.parse_args()
    if set(arguments.names) - set(NAMES):
        parser.error(f"the names are {', '.join(NAMES)}")
    checker = Checker(arguments)
    for name in arguments.names or NAMES:
        if name == "kokoro":
            checker.kokoro()
        else:
            (checker.exported if name in EXPORTED else checker.downloaded)(name)
    return 1 if checker.failures else 0


if __name__ == "__main__":
    sys.exit(main())
