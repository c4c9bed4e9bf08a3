"""Exports transformers' text generators with their caches as inputs and outputs, named as Optimum names them."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

OPSET = 17
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = ("key", "value")


def chat_model(seeded: bool) -> Any:
    """Seeded weights need no network."""
    if not seeded:
        return transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32).eval()
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        initializer_range=0.05,
    )
    return transformers.LlamaForCausalLM(config).eval()


def cache_names(prefix: str, layers: int, part: str = "") -> list[str]:
    return [f"{prefix}.{layer}{part}.{kind}" for layer in range(layers) for kind in KINDS]


def cache_from(tensors: tuple[torch.Tensor, ...]) -> Any:
    cache = transformers.DynamicCache()
    for layer, (key, value) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(key[:, :, :0], value[:, :, :0], layer)
        cache.layers[layer].keys, cache.layers[layer].values = key, value
    return cache


def tensors_of(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def export(module: torch.nn.Module, path: Path, inputs: dict[str, Any], outputs: list[str], axes: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path.with_suffix(".partial"),
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
        )
    path.with_suffix(".partial").rename(path)


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache_from(past))
        return result.logits, *tensors_of(result.past_key_values)


def export_decoder(model: Any, path: Path) -> None:
    """One graph for the prompt and for each later token."""
    before, new = 3, 2
    with torch.no_grad():
        past = tensors_of(model(torch.ones(1, before, dtype=torch.int64), use_cache=True).past_key_values)
    pasts, presents = cache_names("past_key_values", len(past) // 2), cache_names("present", len(past) // 2)
    inputs = {
        "input_ids": torch.ones(1, new, dtype=torch.int64),
        "attention_mask": torch.ones(1, before + new, dtype=torch.int64),
        "position_ids": torch.arange(before, before + new)[None],
    } | dict(zip(pasts, past, strict=True))
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch_size", 1: "total_sequence_length"}
    axes |= {name: {0: "batch_size", 2: "past_sequence_length"} for name in pasts}
    axes |= {name: {0: "batch_size", 2: "total_sequence_length"} for name in presents}
    export(Decoder(model), path, inputs, ["logits", *presents], axes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a causal language model's name on Hugging Face, or its folder")
    parser.add_argument("path", type=Path, help="the ONNX file to write")
    arguments = parser.parse_args()
    export_decoder(
        transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32), arguments.path
    )
