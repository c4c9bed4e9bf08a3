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
    def __init__(self, model: Any, four_bits: bool) -> None:
        self.config, self.four_bits = model.config, four_bits
        self.graph = helper.make_graph([], "decoder", [], [])

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant.{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{operator}.{len(self.graph.node)}"]
        self.graph.node.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0]

    def project(self, x: str, *layers: Any) -> str:
        weights = np.concatenate([layer.weight.detach().numpy() for layer in layers])
        if not self.four_bits:
            return self.node("MatMul", x, self.constant(weights.T))
        sizes: dict[str, Any] = {"N": weights.shape[0], "K": weights.shape[1], "block_size": BLOCK}
        return self.node("MatMulNBits", x, *map(self.constant, quantise(weights)), domain=MICROSOFT, bits=4, **sizes)

    def normalise(self, x: str, norm: Any) -> str:
        scale = self.constant(norm.weight.detach().numpy())
        return self.node("SimplifiedLayerNormalization", x, scale, epsilon=self.config.rms_norm_eps)

    def cache(self, values: Any, name: str, length: str) -> str:
        shape = ["batch_size", self.config.num_key_value_heads, length, self.config.head_dim]
        values.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def layer(self, x: str, layer: Any, index: int, shared: list[str]) -> str:
        attention, mlp, kinds = layer.self_attn, layer.mlp, ("key", "value")
        past = [self.cache(self.graph.input, f"past_key_values.{index}.{k}", "past_sequence_length") for k in kinds]
        present = [self.cache(self.graph.output, f"present.{index}.{k}", "total_sequence_length") for k in kinds]
        packed = self.project(
            self.normalise(x, layer.input_layernorm), attention.q_proj, attention.k_proj, attention.v_proj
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
        x = self.node("Add", x, self.project(attended, attention.o_proj))
        normal = self.normalise(x, layer.post_attention_layernorm)
        gate = self.project(normal, mlp.gate_proj)
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), self.project(normal, mlp.up_proj))
        return self.node("Add", x, self.project(gated, mlp.down_proj))


def write(model: Any, path: Path, four_bits: bool = False) -> None:
    b, body = Builder(model, four_bits), model.model
    for name, length in (("input_ids", "sequence_length"), ("attention_mask", "total_sequence_length")):
        b.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length]))
    logits = ["batch_size", "sequence_length", model.config.vocab_size]
    b.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, logits))
    one = b.constant(np.array(1))
    last = b.node("Sub", b.node("ReduceSum", "attention_mask", b.constant(np.array([1])), keepdims=0), one)
    total = b.node("Gather", b.node("Shape", "attention_mask"), one)
    angles = (
        np.arange(model.config.max_position_embeddings, dtype=np.float32)[:, None] * body.rotary_emb.inv_freq.numpy()
    )
    shared = [b.node("Cast", count, to=TensorProto.INT32) for count in (last, total)]
    shared += [b.constant(np.cos(angles)), b.constant(np.sin(angles))]
    x = b.node("Gather", b.constant(body.embed_tokens.weight.detach().numpy()), "input_ids")
    for index, layer in enumerate(body.layers):
        x = b.layer(x, layer, index, shared)
    b.node("Identity", b.project(b.normalise(x, body.norm), model.lm_head), outputs=["logits"])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(b.graph, opset_imports=opsets, ir_version=10), path)
