"""Compares one training step of small untrained networks with PyTorch's, weight by weight.

Needs torch, torchvision and transformers:    PYTHONPATH=python python tests/models/check_gradients.py [--device cuda]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision
import transformers

import braze

TOLERANCE = 1e-3  # of a tensor's largest gradient, or of a thousandth of the whole model's if that is more
DRAWS = 20  # batches, of which the one that PyTorch finds farthest from any kink is taken
RATE = 1024  # so that the weights' own rounding does not hide small gradients


class Bert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
        no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config = transformers.BertConfig(vocab_size=50, num_labels=5, **sizes, **no_dropout)
        self.bert = transformers.BertForSequenceClassification(config)

    def forward(self, x):
        return self.bert(x).logits


class AttentiveLstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(50, 8)
        self.lstm = torch.nn.LSTM(8, 12, batch_first=True)
        self.head = torch.nn.Linear(12, 5)

    def forward(self, x):
        states, _ = self.lstm(self.embedding(x))
        attention = (states[:, -1:] @ states.transpose(1, 2)).softmax(-1)
        return self.head((attention @ states)[:, 0])


def images():
    return torch.randn(4, 3, 64, 64)


def tokens():
    return torch.randint(1, 50, (4, 6))


NETWORKS = {
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=5), images),
    "mobilenet_v2": (lambda: torchvision.models.mobilenet_v2(num_classes=5, dropout=0, width_mult=0.25), images),
    "bert": (Bert, tokens),
    "lstm": (AttentiveLstm, tokens),
}


def weights(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def worst(found, expected):
    floor = 1e-3 * max(np.abs(array).max() for array in expected.values())
    return max(np.abs(found[name] - array).max() / max(np.abs(array).max(), floor) for name, array in expected.items())


@torch.no_grad()
def distance_from_kinks(network, x):
    """A ReLU whose input is zero but for rounding passes all of a gradient or none, and both are right."""
    distances = [np.inf]

    def note(_, inputs):
        distances.append(inputs[0].abs().min().item())

    kinked = [module for module in network.modules() if isinstance(module, torch.nn.ReLU | torch.nn.ReLU6)]
    hooks = [module.register_forward_pre_hook(note) for module in kinked]
    network.train()(x)
    for hook in hooks:
        hook.remove()
    return min(distances)


def check(name, device, folder):
    torch.manual_seed(0)
    network, labels = NETWORKS[name][0](), torch.tensor([0, 3, 4, 1])
    x = max((NETWORKS[name][1]() for _ in range(DRAWS)), key=lambda x: distance_from_kinks(network, x))
    mode = torch.onnx.TrainingMode.TRAINING
    options = {"input_names": ["x"], "training": mode, "do_constant_folding": False, "dynamo": False}
    torch.onnx.export(network, (x,), folder / "before.onnx", **options)
    loss = torch.nn.functional.cross_entropy(network.train()(x), labels)
    loss.backward()

    trainer = braze.Trainer(folder / "before.onnx", lr=RATE, device=device)
    own_loss = trainer.step({"x": x.numpy()}, labels.numpy())
    trainer.save(folder / "after.onnx")
    before, after = weights(folder / "before.onnx"), weights(folder / "after.onnx")
    expected = {name: weight.grad.numpy() for name, weight in network.named_parameters()}
    error = worst({name: (before[name] - after[name]) / RATE for name in expected}, expected)
    print(f"{name}: loss {own_loss:.6f} and {loss.item():.6f}; {len(expected)} gradients, worst error {error:.1e}")
    return error < TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NETWORKS)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(name, arguments.device, Path(folder)) for name in arguments.names]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
