"""The benchmark set as PyTorch modules, with seeded weights that test something.

The default weights do not: vit_b_16's head is zero, ConvNeXt's blocks are scaled by 1e-6, and mobilenet_v2 fades to
nothing when its batch norms have never seen data.
"""

import copy
from collections.abc import Mapping

import torch
from models import LANGUAGE_MODELS
from torch import Tensor, nn
from wide_networks import ARCHITECTURES, Inputs

BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose3d)
# Added to a batch norm's bias. Around the bend of an activation, each untrained layer magnifies rounding errors.
NORM_SHIFT = 1.0


class Network(nn.Module):
    """Gives every model the same face: tensors in, a tuple of tensors out."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.name = name
        if name in ARCHITECTURES:
            self.body, self.output_names = ARCHITECTURES[name].body(size), list(ARCHITECTURES[name].outputs)
            return
        self.output_names = ["last_hidden_state" if name in LANGUAGE_MODELS else "logits"]
        if name == "bert":
            self.output_names.append("pooler_output")
        self.body = _architecture(name)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        # Without a mask, a traced decoder looks for packed sequences, with operators that the exporter lacks.
        needs_mask = torch.jit.is_tracing() and self.name in ("gpt2", "llama")
        result = self.body(*inputs, attention_mask=torch.ones_like(inputs[0])) if needs_mask else self.body(*inputs)
        if isinstance(result, Mapping):
            return tuple(result[name] for name in self.output_names)
        return (result,) if isinstance(result, Tensor) else tuple(result)


def _architecture(name: str) -> nn.Module:
    # Each library takes seconds to import, so only the one that is needed is.
    body: nn.Module
    if name in LANGUAGE_MODELS:
        import transformers as t

        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
        body = {
            "bert": lambda: t.BertModel(t.BertConfig()),
            "gpt2": lambda: t.GPT2Model(t.GPT2Config(use_cache=False)),
            "llama": lambda: t.LlamaModel(t.LlamaConfig(num_hidden_layers=12, use_cache=False, **sizes)),
        }[name]()
    else:
        import torchvision

        body = torchvision.models.get_model(name)
    return body


def random_input(name: str, batch: int, tokens: int = 128) -> Tensor:
    if name in LANGUAGE_MODELS:
        return torch.randint(0, 30000, (batch, tokens))
    return torch.randn((batch, 3, 16, 112, 112) if name == "r3d_18" else (batch, 3, 224, 224))


def random_inputs(name: str, batch: int, size: int) -> Inputs:
    if name in ARCHITECTURES:
        return ARCHITECTURES[name].inputs(batch, size)
    return {"input_ids" if name in LANGUAGE_MODELS else "input": random_input(name, batch)}


def _randomise(network: Network) -> None:
    for path, weight in network.named_parameters():
        if path.endswith("bias") or ".bias_" in path or (weight.ndim == 1 and not weight.any()):
            weight.normal_(0, 0.1)
        elif path.endswith("layer_scale"):
            weight.uniform_(0.1, 0.5)
        elif path.endswith("bn3.weight"):
            # A small scale ends each residual branch, as after training. Without it a deep ResNet amplifies rounding
            # errors until no two implementations agree.
            weight.uniform_(0.1, 0.3)
        elif weight.ndim == 1:
            weight.uniform_(0.5, 1.5)
        elif not weight.any():
            weight.normal_(0, 0.02)


def _measure_batch_statistics(network: Network, data: Tensor) -> None:
    norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        network(data)
    network.eval()


def twin(network: Network) -> Network:
    """Shares the weights. Running some of transformers' models leaves hooks in them that cannot be pickled."""
    return copy.deepcopy(network, {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())})


def _fit_to_data(network: Network, inputs: list[Tensor]) -> None:
    """In one pass over a twin, scales each convolution to results of about 1 and gives each batch norm its statistics.

    Without norms, a deep network's signal would otherwise fade under its biases, or outgrow fp16.
    """

    def scale(conv: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        hooks[conv].remove()  # some are called more than once
        bias, conv.bias = conv.bias, None
        conv.weight.div_(conv.forward(*arguments).square().mean().sqrt())
        conv.bias = bias

    def measure(norm: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        channels = arguments[0].transpose(0, 1).flatten(1)
        variances = channels.var(1, correction=0)
        norm.running_mean.copy_(channels.mean(1))
        norm.running_var.copy_((variances + channels.var()) / 2)  # a channel of a few pixels says little by itself
        norm.bias.add_(NORM_SHIFT)

    hooks = {
        layer: layer.register_forward_pre_hook(scale if isinstance(layer, CONVOLUTIONS) else measure)
        for layer in network.modules()
        if isinstance(layer, CONVOLUTIONS + BATCH_NORMS)
    }
    if hooks:
        network(*inputs)


@torch.no_grad()
def build(name: str, size: int = 0, device: str = "cpu") -> Network:
    torch.manual_seed(0)
    network = Network(name, size)
    network.eval()
    _randomise(network)
    network.to(device)
    if name in ARCHITECTURES:
        _fit_to_data(twin(network), [x.to(device) for x in random_inputs(name, 1, size).values()])
    else:
        _measure_batch_statistics(network, random_input(name, 1 if name == "r3d_18" else 4).to(device))
    return network
