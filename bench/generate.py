"""Tokens per second of greedy decoding: against onnxruntime on the CPU, and transformers' generate on a GPU.

It checks the tokens against transformers, and shows the cost of a token at several lengths of the cache.
Exporting needs PyTorch and transformers; a later run on the CPU does not.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import cpu
import numpy as np
import runner

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import braze

FORMS = {"concat": "as PyTorch traces it", "grouped": "GroupQueryAttention", "4-bit": "the same with MatMulNBits"}
PROMPT = [6403, 1980, 253, 655, 28, 281, 253, 1165, 6560, 1869, 260, 3426, 28, 665, 4161, 253]
CHECKED_TOKENS = 64
NEAR_TIE = 1e-2

Clock = Callable[[], float]


class Decoder(Protocol):
    @property
    def input_names(self) -> tuple[str, ...]: ...
    def reset(self) -> None: ...
    def run(self, inputs: dict[str, Any]) -> dict[str, Any]: ...


class Onnxruntime:
    """Carries each present back to its past, in onnxruntime's own tensors."""

    def __init__(self, path: Path, threads: int | None) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.input_names = tuple(entry.name for entry in self.session.get_inputs())
        self.wrap = onnxruntime.OrtValue.ortvalue_from_numpy
        self.reset()

    def reset(self) -> None:
        caches = [entry for entry in self.session.get_inputs() if entry.name.startswith("past")]
        self.past = {c.name: self.wrap(np.zeros((1, c.shape[1], 0, c.shape[3]), np.float32)) for c in caches}

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        logits, *presents = self.session.run_with_ort_values(
            None, {k: self.wrap(v) for k, v in inputs.items()} | self.past
        )
        self.past = dict(zip(self.past, presents, strict=True))
        return {"logits": logits.numpy()}


def next_logits(decoder: Decoder, new: list[int], total: int) -> Any:
    inputs = {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64)}
    if "position_ids" in decoder.input_names:
        inputs["position_ids"] = np.arange(total - len(new), total)[None]
    return decoder.run(inputs)["logits"][0, -1]


def greedy(decoder: Decoder, prompt: list[int]) -> Iterator[int]:
    decoder.reset()
    new, total = prompt, len(prompt)
    while True:
        token = int(next_logits(decoder, new, total).argmax())
        yield token
        new, total = [token], total + 1


def is_near_tie(path: Path, tokens: list[int]) -> bool:
    """Whether the last token is so close to the best one in fp32 that rounding may rightly choose it."""
    known = PROMPT + tokens[:-1]
    logits = next_logits(Onnxruntime(path, None), known, len(known))
    gap = float((logits.max() - logits[tokens[-1]]) / np.abs(logits).max())
    print(f"  the first other token is {gap:.1e} of the largest logit behind; {NEAR_TIE:.0e} is allowed")
    return gap <= NEAR_TIE


def token_seconds(decoders: list[Decoder], length: int, count: int, clock: Clock) -> list[float]:
    """The mean time of a token after a prompt of `length`. The decoders take turns, so that noise meets them alike."""
    streams = [greedy(decoder, (PROMPT * length)[:length]) for decoder in decoders]
    times: list[list[float]] = [[] for _ in decoders]
    for stream in streams:
        list(islice(stream, 4))
    for _ in range(4):
        for stream, own in zip(streams, times, strict=True):
            if len(streams) > 1:
                time.sleep(cpu.PAUSE_SECONDS)
                next(stream)
            start = clock()
            list(islice(stream, count // 4))
            own.append((clock() - start) / (count // 4))
    return [statistics.median(own) for own in times]


def pytorch_model(seeded: bool) -> Any:
    import decoders

    return decoders.chat_model(seeded)


def pytorch_generate(model: Any, count: int) -> list[int]:
    import torch

    ids = torch.tensor([PROMPT], device=model.device)
    settings = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    return list(model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, len(PROMPT) :].tolist())


def export_missing(folder: Path, forms: list[str], seeded: bool) -> None:
    missing = [form for form in forms if not (folder / f"{form}.onnx").exists()]
    if not missing and (folder / "tokens.json").exists():
        return
    import decoders
    import grouped_decoder

    model = pytorch_model(seeded)
    for form in missing:
        if form == "concat":
            decoders.export_decoder(model, folder / f"{form}.onnx")
        else:
            grouped_decoder.Builder(model, four_bits=form == "4-bit").write(folder / f"{form}.onnx")
    if not (folder / "tokens.json").exists():
        (folder / "tokens.json").write_text(json.dumps(pytorch_generate(model, CHECKED_TOKENS)))


def transformers_seconds(arguments: argparse.Namespace) -> float:
    import torch

    torch.backends.cuda.enable_cudnn_sdp(False)  # it may plan anew for each length
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(arguments.precision, torch.float32)
    model = pytorch_model(arguments.seeded).to("cuda", dtype)
    pytorch_generate(model, 4)
    start = time.perf_counter()
    pytorch_generate(model, arguments.tokens)
    return (time.perf_counter() - start) / int(arguments.tokens)


def measure(path: Path, arguments: argparse.Namespace) -> tuple[bool, float]:
    """Whether the tokens are right, and the seconds for one after the first length."""
    settings = {"device": arguments.device, "threads": arguments.threads, "precision": arguments.precision}
    model = braze.load(path, state={"past_key_values.*": "present.*"}, **settings)
    peers: list[Decoder] = [] if arguments.device != "cpu" else [Onnxruntime(path, arguments.threads)]
    if path.stem == "4-bit":
        oracle, expected = "onnxruntime", list(islice(greedy(Onnxruntime(path, None), PROMPT), CHECKED_TOKENS))
    else:
        oracle, expected = "transformers", json.loads(path.with_name("tokens.json").read_text())
    found = list(islice(greedy(model, PROMPT), CHECKED_TOKENS))
    same = next((at for at, token in enumerate(found) if token != expected[at]), len(found))
    print(f"{path.stem} on {model.device}, {arguments.precision}: {same} of {len(found)} tokens match {oracle}")
    clock, times = time.thread_time if arguments.cpu_time else time.perf_counter, []
    for length in arguments.lengths:
        ours, *theirs = token_seconds([model, *peers], length, arguments.tokens, clock)
        peer = f"; onnxruntime {1 / theirs[0]:6.1f}, ratio {theirs[0] / ours:.2f}" if theirs else ""
        print(f"  after {length:5} tokens: {ours * 1e3:7.3f} ms, {1 / ours:7.1f} tokens/s{peer}", flush=True)
        times.append(ours)
    is_right = same == len(found) or (arguments.precision != "fp32" and is_near_tie(path, found[: same + 1]))
    return is_right, times[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=runner.PACKAGE_FOLDER.parent / "build" / "models")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="fp32", choices=["fp32", "tf32", "bf16", "fp16"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for --threads 1 on a busy machine")
    parser.add_argument("--seeded", action="store_true", help="seeded weights in place of SmolLM2-135M-Instruct's")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS), help=str(FORMS))
    parser.add_argument("--lengths", nargs="+", type=int, default=[16, 500, 2000], help="of the prompt")
    parser.add_argument("--tokens", type=int, default=64, help="timed after each prompt")
    parser.add_argument("--no-transformers", action="store_true", help="on a GPU, time Braze alone")
    arguments = parser.parse_args()
    folder = arguments.dir / ("chat-seeded" if arguments.seeded else "chat")
    export_missing(folder, arguments.forms, arguments.seeded)
    results = {form: measure(folder / f"{form}.onnx", arguments) for form in arguments.forms}
    if arguments.device == "cuda" and not arguments.no_transformers:
        theirs = transformers_seconds(arguments)
        ratios = ", ".join(f"{theirs / seconds:.1f} for {form}" for form, (_, seconds) in results.items())
        print(f"transformers, after {len(PROMPT)} tokens: {1 / theirs:.1f} tokens/s; ratio {ratios}")
    return 0 if all(is_right for is_right, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
