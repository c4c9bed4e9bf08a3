"""The networks of changing_shapes.py, exported with open sizes. Those that read text in images are defined here."""

from pathlib import Path

import networks
import torch
import torchvision
from export import write_onnx
from torch import Tensor, nn
from torch.nn import functional
from wide_networks import ARCHITECTURES, Architecture, _noise, _padded_words, _transformers


def _layer(conv: nn.Module, channels: int) -> nn.Module:
    return nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU())


class DbNet(nn.Module):
    """Finds text, as PP-OCR's mobile detector does: MobileNetV3, a feature pyramid, and a map of probabilities."""

    LEVELS = ((3, 24), (6, 40), (12, 112), (15, 160))  # the last layer of each stride, and its channels

    def __init__(self, width: int = 96) -> None:
        super().__init__()
        part = width // len(self.LEVELS)
        self.layers = torchvision.models.mobilenet_v3_large().features[:16]
        self.laterals = nn.ModuleList(nn.Conv2d(channels, width, 1) for _, channels in self.LEVELS)
        self.smooth = nn.ModuleList(nn.Conv2d(width, part, 3, padding=1) for _ in self.LEVELS)
        self.head = nn.Sequential(
            _layer(nn.Conv2d(width, part, 3, padding=1), part),
            _layer(nn.ConvTranspose2d(part, part, 2, 2), part),
            nn.ConvTranspose2d(part, 1, 2, 2),
        )

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in dict(self.LEVELS):
                levels.append(self.laterals[len(levels)](x))
        for index in reversed(range(len(levels) - 1)):
            levels[index] = levels[index] + functional.interpolate(levels[index + 1], scale_factor=2)
        parts = [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]
        parts[1:] = [functional.interpolate(part, scale_factor=2**index) for index, part in enumerate(parts[1:], 1)]
        return self.head(torch.cat(parts, 1)).sigmoid()


class Crnn(nn.Module):
    """Reads a line of text 32 pixels high: seven convolutions, then LSTMs in both directions."""

    def __init__(self, width: int = 256, letters: int = 97) -> None:
        super().__init__()
        halve, flatten = nn.MaxPool2d(2), nn.MaxPool2d(2, (2, 1), (0, 1))
        layers, inputs = [], 1
        for outputs, pool in ((64, halve), (128, halve), (256, None), (256, flatten), (512, None), (512, flatten)):
            layers += [_layer(nn.Conv2d(inputs, outputs, 3, padding=1), outputs), pool or nn.Identity()]
            inputs = outputs
        self.convs = nn.Sequential(*layers, _layer(nn.Conv2d(inputs, inputs, 2), inputs))
        self.lstm, self.head = nn.LSTM(inputs, width, 2, bidirectional=True), nn.Linear(2 * width, letters)

    def forward(self, line: Tensor) -> Tensor:
        return self.head(self.lstm(self.convs(line).flatten(1, 2).permute(2, 0, 1))[0]).log_softmax(2)


def _minilm(_: int) -> nn.Module:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    return _transformers("BertModel", **sizes)


ARCHITECTURES.update(
    dbnet=Architecture(lambda _: DbNet(), _noise(lambda side: (3, side, side))),
    crnn=Architecture(lambda _: Crnn(), _noise(lambda width: (1, 32, width))),
    minilm=Architecture(_minilm, _padded_words, ("last_hidden_state",)),
)


def write(name: str, size: int, open_axes: dict[int, str], path: Path) -> None:
    """`size` is what it is traced at."""
    network, inputs = networks.build(name, size), networks.random_inputs(name, 1, size)
    write_onnx(network, inputs, path, open_axes, names_batch=False)
