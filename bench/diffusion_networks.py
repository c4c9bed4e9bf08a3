"""Diffusion models, in the shapes of Stable Diffusion 1.5 and of DiT."""

# mypy: allow-subclassing-any

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

GROUPS = 32
TEXT_TOKENS, TEXT_WIDTH = 77, 768


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, 1)


def _norm_and_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(GROUPS, inputs), nn.SiLU(), _conv(inputs, outputs))


def _upsample(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), _conv(width, width))


def _to_tokens(image: Tensor) -> Tensor:
    return image.flatten(2).transpose(1, 2)


def _to_image(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.transpose(1, 2).reshape(like.shape)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.head_shape = (heads, width // heads)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(context_width or width, width) for _ in range(2))

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        context = x if context is None else context
        parts = (self.query(x), self.key(context), self.value(context))
        q, k, v = (part.reshape(part.shape[0], -1, *self.head_shape).transpose(1, 2) for part in parts)
        return self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class TimeEmbedding(nn.Module):
    """Of a time between 0 and 1, which fp16 holds better than a step's number."""

    def __init__(self, waves: int, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.exp(-math.log(10000) * torch.linspace(0, 1, waves // 2)))
        self.layers = nn.Sequential(nn.Linear(waves, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, time: Tensor) -> Tensor:
        angles = time[:, None] * self.frequencies
        return self.layers(torch.cat([angles.cos(), angles.sin()], 1))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int = 0) -> None:
        super().__init__()
        self.first, self.second = _norm_and_conv(inputs, outputs), _norm_and_conv(outputs, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        if time_width:
            self.time = nn.Sequential(nn.SiLU(), nn.Linear(time_width, outputs))

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        h = self.first(x)
        if time is not None:
            h = h + self.time(time)[:, :, None, None]
        return self.shortcut(x) + self.second(h)


class ImageAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(GROUPS, width), Attention(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + _to_image(self.attention(_to_tokens(self.norm(x))), x)


def vae_decoder() -> nn.Module:
    layers = [nn.Conv2d(4, 4, 1), _conv(4, 512), ResidualBlock(512, 512), ImageAttention(512), ResidualBlock(512, 512)]
    for inputs, width in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [ResidualBlock(inputs, width), ResidualBlock(width, width), ResidualBlock(width, width)]
        layers.append(_norm_and_conv(width, 3) if width == 128 else _upsample(width))
    return nn.Sequential(*layers)


class UNetBlock(nn.Module):
    """A residual block, then a transformer that also attends to the text."""

    def __init__(self, inputs: int, width: int, time_width: int) -> None:
        super().__init__()
        self.residual = ResidualBlock(inputs, width, time_width)
        self.enter = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, 8), Attention(width, 8, TEXT_WIDTH)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.residual(x, time)
        h = _to_tokens(self.enter(x))
        h = h + self.own(self.norms[0](h))
        h = h + self.cross(self.norms[1](h), text)
        value, gate = self.up(self.norms[2](h)).chunk(2, -1)
        return x + self.leave(_to_image(h + self.down(value * functional.gelu(gate)), x))


class UNet(nn.Module):
    """Stable Diffusion's three widths, with a block less at each and no middle, so that it fits a file of 2 GB."""

    def __init__(self) -> None:
        super().__init__()
        self.time, self.enter, self.leave = TimeEmbedding(320, 1280), _conv(4, 320), _norm_and_conv(320, 4)
        self.down = nn.ModuleList(UNetBlock(*widths, 1280) for widths in ((320, 320), (320, 640), (640, 1280)))
        self.shrink = nn.ModuleList(_conv(width, width, 2) for width in (320, 640))
        rising = ((2560, 1280), (1920, 1280), (1920, 640), (960, 640), (960, 320), (640, 320))
        self.up = nn.ModuleList(UNetBlock(*widths, 1280) for widths in rising)
        self.grow = nn.ModuleList(_upsample(width) for width in (1280, 640))

    def forward(self, latent: Tensor, time: Tensor, text: Tensor) -> Tensor:
        time, skips = self.time(time), [self.enter(latent)]
        for level, block in enumerate(self.down):
            skips.append(block(skips[-1], time, text))
            if level < len(self.shrink):
                skips.append(self.shrink[level](skips[-1]))
        x = skips[-1]
        for index, block in enumerate(self.up):
            if index in (2, 4):
                x = self.grow[index // 2 - 1](x)
            x = block(torch.cat([x, skips.pop()], 1), time, text)
        return self.leave(x)


class DiTBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width, elementwise_affine=False), Attention(width, heads)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        terms = self.modulation(condition)[:, None].chunk(6, -1)
        for layer, (shift, scale, gate) in ((self.attention, terms[:3]), (self.mlp, terms[3:])):
            x = x + gate * layer(self.norm(x) * (1 + scale) + shift)
        return x


class DiT(nn.Module):
    """DiT-B/2, for latents of `side` by `side`."""

    def __init__(self, side: int, width: int = 768) -> None:
        super().__init__()
        self.grid = side // 2
        self.patches, self.positions = nn.Conv2d(4, width, 2, 2), nn.Parameter(torch.randn(self.grid**2, width))
        self.time, self.label = TimeEmbedding(256, width), nn.Embedding(1000, width)
        self.blocks = nn.ModuleList(DiTBlock(width, 12) for _ in range(12))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 32))

    def forward(self, latent: Tensor, time: Tensor, label: Tensor) -> Tensor:
        x, condition = _to_tokens(self.patches(latent)) + self.positions, self.time(time) + self.label(label)
        for block in self.blocks:
            x = block(x, condition)
        return functional.pixel_shuffle(self.head(x).transpose(1, 2).reshape(-1, 32, self.grid, self.grid), 2)
