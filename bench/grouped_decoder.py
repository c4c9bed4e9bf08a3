"""Writes a Llama model as onnxruntime's model builder does: with GroupQueryAttention, and MatMulNBits if asked."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

BLOCK = 32
MICROSOFT = "com.microsoft"


def quantise(weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Rounds [N, K] to the nearest 4-bit codes, two to a byte, and gives those with a scale for each block."""
    blocks = weights.reshape(len(weights), -1, BLOCK)
    scales = np.maximum(np.abs(blocks).max(-1), 1e-20) / np.float32(7)
    codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales


class Builder:
    """The weights are those of a transformers model."""

    dtype: type[np.floating[Any]] = np.float32

    def __init__(self, model: Any, four_bits: bool) -> None:
        self.model, self.config, self.four_bits = model, model.config, four_bits
        self.graph = helper.make_graph([], "decoder", [], [])

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant.{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def weights(self, *layers: str) -> NDArray[Any]:
        return np.concatenate([self.model.get_submodule(layer).weight.detach().numpy() for layer in layers])

    def codes_and_scales(self, *layers: str) -> tuple[NDArray[Any], NDArray[Any]]:
        return quantise(self.weights(*layers))

    def frequencies(self) -> NDArray[Any]:
        return np.asarray(self.model.model.rotary_emb.inv_freq)

    def node(self, operator: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{operator}.{len(self.graph.node)}"]
        self.graph.node.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0]

    def project(self, x: str, *layers: str) -> str:
        if not self.four_bits:
            return self.node("MatMul", x, self.constant(self.weights(*layers).T))
        codes, scales = self.codes_and_scales(*layers)
        sizes: dict[str, Any] = {"N": scales.shape[0], "K": scales.shape[1] * BLOCK, "block_size": BLOCK}
        return self.node(
            "MatMulNBits", x, self.constant(codes), self.constant(scales), domain=MICROSOFT, bits=4, **sizes
        )

    def normalise(self, x: str, norm: str) -> str:
        scale = self.constant(self.weights(norm))
        return self.node("SimplifiedLayerNormalization", x, scale, epsilon=self.config.rms_norm_eps)

    def declare(self, values: Any, name: str, shape: list[Any]) -> str:
        values.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), shape))
        return name

    def cache(self, values: Any, name: str, length: str) -> str:
        return self.declare(values, name, ["batch_size", self.config.num_key_value_heads, length, self.config.head_dim])

    def layer(self, x: str, index: int, shared: list[str]) -> str:
        layer, kinds = f"model.layers.{index}", ("key", "value")
        past = [self.cache(self.graph.input, f"past_key_values.{index}.{k}", "past_sequence_length") for k in kinds]
        present = [self.cache(self.graph.output, f"present.{index}.{k}", "total_sequence_length") for k in kinds]
        packed = self.project(
            self.normalise(x, f"{layer}.input_layernorm"), *(f"{layer}.self_attn.{part}_proj" for part in "qkv")
        )
        attended = self.node(
            "GroupQueryAttention",
            *(packed, "", "", *past, *shared),
            outputs=[f"attended.{index}", *present],
            domain=MICROSOFT,
            num_heads=self.config.num_attention_heads,
            kv_num_heads=self.config.num_key_value_heads,
            do_rotary=1,
        )
        x = self.node("Add", x, self.project(attended, f"{layer}.self_attn.o_proj"))
        normal = self.normalise(x, f"{layer}.post_attention_layernorm")
        gate, up = (self.project(normal, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.node("Add", x, self.project(gated, f"{layer}.mlp.down_proj"))

    def write(self, path: Path, last_logits_only: bool = False) -> None:
        for name, length in (("input_ids", "sequence_length"), ("attention_mask", "total_sequence_length")):
            self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length]))
        self.declare(
            self.graph.output,
            "logits",
            ["batch_size", 1 if last_logits_only else "sequence_length", self.config.vocab_size],
        )
        one, second_axis = self.constant(np.array(1)), self.constant(np.array([1]))
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", second_axis, keepdims=0), one)
        total = self.node("Gather", self.node("Shape", "attention_mask"), one)
        angles = np.arange(self.config.max_position_embeddings, dtype=np.float32)[:, None] * self.frequencies()
        shared = [self.node("Cast", count, to=TensorProto.INT32) for count in (last, total)]
        shared += [self.constant(function(angles).astype(self.dtype)) for function in (np.cos, np.sin)]
        x = self.node("Gather", self.constant(self.weights("model.embed_tokens")), "input_ids")
        for index in range(self.config.num_hidden_layers):
            x = self.layer(x, index, shared)
        if last_logits_only:
            x = self.node("Slice", x, *(self.constant(np.array([end])) for end in (-1, 2**62)), second_axis)
        self.node("Identity", self.project(self.normalise(x, "model.norm"), "lm_head"), outputs=["logits"])
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(helper.make_model(self.graph, opset_imports=opsets, ir_version=10), path)
