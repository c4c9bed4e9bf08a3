"""Tokens per second of decoders with the shapes of Llama-3.2-1B and Llama-3.1-8B, and seeded weights.

Only the last position's logits are made, and they come to the host. Before anything is timed, a two-layer model of the
same width is checked against Braze in float32 on the CPU.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import grouped_decoder
import numpy as np
import onnx
import runner
from numpy.typing import NDArray

sys.path.insert(0, str(runner.PACKAGE_FOLDER))
import braze

STATE = {"past_key_values.*": "present.*"}
ALLOWED_ERROR = 1e-2  # of the largest logit
FIRST_PROMPT = 16
POOL = 1_000_003  # random numbers, which a larger tensor repeats


@dataclass(frozen=True)
class Shape:
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    head_dim: int
    num_key_value_heads: int = 8
    num_attention_heads: int = 32
    vocab_size: int = 128256
    max_position_embeddings: int = 8192
    rms_norm_eps: float = 1e-5

    def matrix(self, layer: str) -> tuple[int, int]:
        hidden, keys = self.hidden_size, self.num_key_value_heads * self.head_dim
        rows = {"k_proj": keys, "v_proj": keys, "gate_proj": self.intermediate_size, "up_proj": self.intermediate_size}
        rows |= {"embed_tokens": self.vocab_size, "lm_head": self.vocab_size}
        kind = layer.rpartition(".")[2]
        return rows.get(kind, hidden), self.intermediate_size if kind == "down_proj" else hidden


SHAPES = {"1B": Shape(2048, 8192, 16, 64), "8B": Shape(4096, 14336, 32, 128)}


class SeededBuilder(grouped_decoder.Builder):
    """Writes large tensors straight to a file of external data."""

    dtype: type[np.floating[Any]] = np.float16

    def __init__(self, shape: Shape, four_bits: bool, data: BinaryIO) -> None:
        super().__init__(SimpleNamespace(config=shape), four_bits)
        self.data, self.random = data, np.random.default_rng(0)

    def constant(self, array: NDArray[Any]) -> str:
        if array.nbytes < 1024:
            return super().constant(array)
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = self.graph.initializer.add(name=f"constant.{len(self.graph.initializer)}", data_type=kind)
        tensor.dims.extend(array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (
            ("location", Path(self.data.name).name),
            ("offset", self.data.tell()),
            ("length", array.nbytes),
        ):
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(np.ascontiguousarray(array).data)
        return str(tensor.name)

    def size(self, layers: tuple[str, ...]) -> tuple[int, int]:
        return sum(self.config.matrix(layer)[0] for layer in layers), self.config.matrix(layers[0])[1]

    def weights(self, *layers: str) -> NDArray[Any]:
        if layers[0].endswith("norm"):
            return np.asarray(self.random.uniform(0.5, 1.5, self.config.hidden_size), self.dtype)
        rows, depth = self.size(layers)
        numbers = self.random.standard_normal(POOL, np.float32)
        if layers[0].endswith("embed_tokens"):
            return np.resize(numbers.astype(self.dtype), (rows, depth))
        return np.resize((numbers / depth**0.5).astype(self.dtype), (depth, rows)).T

    def codes_and_scales(self, *layers: str) -> tuple[NDArray[Any], NDArray[Any]]:
        rows, depth = self.size(layers)
        blocks = depth // grouped_decoder.BLOCK
        low, high = self.random.integers(1, 16, (2, POOL), np.uint8)
        scales = (self.random.uniform(0.1, 0.35, POOL) / depth**0.5).astype(self.dtype)
        return np.resize(low | high << 4, (rows, blocks, grouped_decoder.BLOCK // 2)), np.resize(scales, (rows, blocks))

    def frequencies(self) -> NDArray[Any]:
        return np.asarray(500000 ** -np.linspace(0, 1, self.config.head_dim // 2, False), np.float32)


def exported(path: Path, shape: Shape, four_bits: bool) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".data").open("wb") as data:
            SeededBuilder(shape, four_bits, data).write(path, last_logits_only=True)
    return path


class Chat:
    def __init__(self, model: braze.Model, sequences: int) -> None:
        self.model, self.sequences, self.length = model, sequences, 0
        model.reset()

    def feed(self, count: int) -> Any:
        ids = (np.arange(self.sequences * count).reshape(self.sequences, count) * 37 + self.length) % 1000
        self.length += count
        mask = np.ones((self.sequences, self.length), np.int64)
        return self.model.run({"input_ids": ids, "attention_mask": mask})["logits"]

    def seconds(self, count: int) -> float:
        start = time.perf_counter()
        self.feed(count)
        return time.perf_counter() - start


def largest_error(path: Path, arguments: argparse.Namespace) -> float:
    models = [braze.load(path, state=STATE, device=device) for device in (arguments.device, "cpu")]
    errors = []
    for sequences in arguments.sequences:
        chats = [Chat(model, sequences) for model in models]
        for count in (3, 1, 1):
            found, expected = (chat.feed(count).astype(np.float32) for chat in chats)
            errors.append(np.abs(found - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def measure(path: Path, arguments: argparse.Namespace) -> None:
    start = time.perf_counter()
    model = braze.load(path, state=STATE, device=arguments.device)
    Chat(model, 1).feed(FIRST_PROMPT)
    print(f"{path.stem} on {model.device}: the first token after {time.perf_counter() - start:.1f} s", flush=True)
    for sequences in arguments.sequences:
        chat = Chat(model, sequences)
        chat.feed(FIRST_PROMPT)
        each = statistics.median(chat.seconds(1) for _ in range(arguments.tokens))
        print(f"  {sequences:3} sequences: {each * 1e3:7.3f} ms, {sequences / each:8.0f} tokens/s", flush=True)
    for length in arguments.prompts:
        whole = min(Chat(model, 1).seconds(length) for _ in range(4))
        chat = Chat(model, 1)
        chat.feed(length)
        each = statistics.median(chat.seconds(1) for _ in range(arguments.tokens))
        print(f"  a prompt of {length}: {length / whole:.0f} tokens/s, and then {1 / each:.0f}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=runner.PACKAGE_FOLDER.parent / "build" / "models")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--forms", nargs="+", choices=["fp16", "4-bit"], default=["fp16", "4-bit"])
    parser.add_argument("--sequences", nargs="+", type=int, default=[1, 16, 64])
    parser.add_argument("--prompts", nargs="*", type=int, default=[512, 4000], help="lengths, for one sequence")
    parser.add_argument("--tokens", type=int, default=64, help="timed after each prompt")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        for form in arguments.forms:
            shape, folder = SHAPES[size], arguments.dir / "decoders"
            short = replace(shape, num_hidden_layers=2, vocab_size=4096)
            error = largest_error(exported(folder / f"{size}-{form}-short.onnx", short, form == "4-bit"), arguments)
            print(f"{size}-{form}: an error of {error:.1e} with two layers; {ALLOWED_ERROR:.0e} is allowed")
            if not error <= ALLOWED_ERROR:
                return 1
            measure(exported(folder / f"{size}-{form}.onnx", shape, form == "4-bit"), arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
