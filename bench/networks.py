"""The benchmark set as PyTorch modules, with seeded weights that test something.

The default weights do not: vit_b_16's head is zero, ConvNeXt's blocks are scaled by 1e-6, and mobilenet_v2 fades to
nothing when its batch norms have never seen data.
"""

import torch
from models import LANGUAGE_MODELS
from torch import Tensor, nn

BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


class Network(nn.Module):
    """Gives every model the same face: one tensor in, a tuple of tensors out."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.input_name = "input_ids" if name in LANGUAGE_MODELS else "input"
        self.output_names = ["last_hidden_state" if name in LANGUAGE_MODELS else "logits"]
        if name == "bert":
            self.output_names.append("pooler_output")
        self.body = _architecture(name)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        # Without a mask, a traced decoder looks for packed sequences, with operators that the exporter lacks.
        needs_mask = torch.jit.is_tracing() and self.name in ("gpt2", "llama")
        result = self.body(x, attention_mask=torch.ones_like(x)) if needs_mask else self.body(x)
        return (result,) if isinstance(result, Tensor) else tuple(result[name] for name in self.output_names)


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


def _randomise(network: Network) -> None:
    for path, weight in network.named_parameters():
        if path.endswith("bias"):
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


@torch.no_grad()
def build(name: str) -> Network:
    torch.manual_seed(0)
    network = Network(name)
    network.eval()
    _randomise(network)
    _measure_batch_statistics(network, random_input(name, 1 if name == "r3d_18" else 4))
    return network
