"""A decoder with the shape of Llama-3.2-1B on the CPU, in 4 bits with `accuracy_level` 4, against onnxruntime.

The two take turns, and each figure is the best of its rounds.
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import large_decoders
import numpy as np
import onnxruntime
import runner

import braze

ALLOWED_ERROR = 5e-2  # of the largest logit; each rounds its own activations to 8 bits
PAUSE = 0.3  # seconds, in which idle threads stop spinning


class Builder(large_decoders.SeededBuilder):
    dtype = np.float32

    def node(self, operator: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        attributes |= {"accuracy_level": 4} if operator == "MatMulNBits" else {}
        return super().node(operator, *inputs, outputs=outputs, **attributes)


class Peer:
    """What a Chat needs of a model, with the cache passed from run to run."""

    def __init__(self, path: Path, threads: int, shape: large_decoders.Shape) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.names = [output.name for output in self.session.get_outputs()]
        self.empty = np.zeros((1, shape.num_key_value_heads, 0, shape.head_dim), np.float32)
        self.cache: dict[str, Any] = {}

    def reset(self) -> None:
        self.cache = {x.name: self.empty for x in self.session.get_inputs() if x.name.startswith("past")}

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = dict(zip(self.names, self.session.run(None, inputs | self.cache), strict=True))
        self.cache = {name: outputs[name.replace("past_key_values", "present")] for name in self.cache}
        return outputs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=runner.PACKAGE_FOLDER.parent / "build" / "models")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--vocabulary", type=int, default=128256)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=16, help="timed after each prompt")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    shape = replace(large_decoders.SHAPES["1B"], num_hidden_layers=arguments.layers, vocab_size=arguments.vocabulary)
    path = arguments.dir / "decoders" / f"cpu-{arguments.layers}-{arguments.vocabulary}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".data").open("wb") as data:
            Builder(shape, True, data).write(path, last_logits_only=True)
    loaders: dict[str, Any] = {
        "Braze": lambda: braze.load(path, state=large_decoders.STATE, device="cpu", threads=arguments.threads),
        "onnxruntime": lambda: Peer(path, arguments.threads, shape),
    }
    models, logits = {}, []
    for name, load in loaders.items():
        start = time.perf_counter()
        models[name] = load()
        logits.append(large_decoders.Chat(models[name], 1).feed(large_decoders.FIRST_PROMPT))
        print(f"{name}: the first token after {time.perf_counter() - start:.2f} s")
        time.sleep(PAUSE)
    error = np.abs(logits[0] - logits[1]).max() / np.abs(logits[1]).max()
    print(f"The logits differ by {error:.1e}; {ALLOWED_ERROR:.0e} is allowed")
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in models}
    for _ in range(arguments.rounds):
        for name, model in models.items():
            chat = large_decoders.Chat(model, 1)
            prompt = chat.seconds(arguments.prompt) / arguments.prompt
            times[name].append((prompt, float(np.median([chat.seconds(1) for _ in range(arguments.tokens)]))))
            time.sleep(PAUSE)
    ours, theirs = (1 / np.min(rounds, axis=0) for rounds in times.values())
    for label, a, b in zip((f"A prompt of {arguments.prompt}", "One sequence"), ours, theirs, strict=True):
        print(f"{label}: {a:.1f} tokens/s against {b:.1f}, a ratio of {a / b:.2f}")
    return int(not error <= ALLOWED_ERROR)


if __name__ == "__main__":
    sys.exit(main())
