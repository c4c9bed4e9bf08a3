"""Detection, segmentation and image-to-image models that torchvision and transformers lack."""

# mypy: allow-subclassing-any

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Sequential):
    def __init__(self, *layers: nn.Module, scale: float = 1) -> None:
        super().__init__(*layers)
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return x + (y if self.scale == 1 else self.scale * y)


class DenseDetector(nn.Module):
    """One of torchvision's one-stage detectors, up to the scores and offsets of all its anchors."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        found = self.head(list(self.backbone(x).values()))
        return found["cls_logits"], found["bbox_regression"]


def _yolo_conv(inputs: int, outputs: int, window: int = 3, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, chain: type[nn.Module] = nn.Sequential) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = _yolo_conv(inputs, outputs, 1), _yolo_conv((2 + depth) * half, outputs, 1)
        self.blocks = nn.ModuleList(chain(_yolo_conv(half, half), _yolo_conv(half, half)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Yolo(nn.Module):
    """In the shape of YOLOv8s, up to each cell's class scores and distances to its box's sides."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()
        self.stem = _yolo_conv(3, 32, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_yolo_conv(width // 2, width, stride=2), C2f(width, width, depth, Residual))
            for width, depth in ((64, 1), (128, 2), (256, 2), (512, 1))
        )
        self.before_pools, self.after_pools = _yolo_conv(512, 256, 1), _yolo_conv(1024, 512, 1)
        self.neck = nn.ModuleList([C2f(768, 256), C2f(384, 128), C2f(384, 256), C2f(768, 512)])
        self.shrink = nn.ModuleList(_yolo_conv(width, width, stride=2) for width in (128, 256))
        self.boxes, self.classes = self._heads(64, 4 * self.BINS), self._heads(128, self.CLASSES)
        self.register_buffer("bins", torch.arange(float(self.BINS))[:, None])

    @staticmethod
    def _heads(width: int, outputs: int) -> nn.Module:
        return nn.ModuleList(
            nn.Sequential(_yolo_conv(inputs, width), _yolo_conv(width, width), nn.Conv2d(width, outputs, 1))
            for inputs in (128, 256, 512)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.stages[1](self.stages[0](self.stem(x)))
        middle = self.stages[2](fine)
        pools = [self.before_pools(self.stages[3](middle))]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.after_pools(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.neck[2](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.neck[3](torch.cat([self.shrink[1](middle), coarse], 1))
        boxes, classes = (
            torch.cat([head(level).flatten(2) for head, level in zip(heads, (fine, middle, coarse), strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        return classes.sigmoid(), (boxes.reshape(x.shape[0], 4, self.BINS, -1).softmax(2) * self.bins).sum(2)


def _volume_block(inputs: int, outputs: int, stride: int) -> nn.Module:
    layers = []
    for conv in (nn.Conv3d(inputs, outputs, 3, stride, 1), nn.Conv3d(outputs, outputs, 3, 1, 1)):
        layers += [conv, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):
    """A segmenter of scans, in the manner of nnU-Net."""

    def __init__(self) -> None:
        super().__init__()
        levels = list(pairwise((32, 64, 128, 256, 320)))
        self.enter, self.leave = _volume_block(1, 32, 1), nn.Conv3d(32, 3, 1)
        self.down = nn.ModuleList(_volume_block(narrow, wide, 2) for narrow, wide in levels)
        self.grow = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for narrow, wide in reversed(levels))
        self.up = nn.ModuleList(_volume_block(2 * narrow, narrow, 1) for narrow, _ in reversed(levels))

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.enter(x)]
        for block in self.down:
            skips.append(block(skips[-1]))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.leave(x)


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs, self.leave = nn.ModuleList(_conv(64 + 32 * index, 32) for index in range(4)), _conv(192, 64)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for conv in self.convs:
            parts.append(functional.leaky_relu(conv(torch.cat(parts, 1) if parts[1:] else x), 0.2))
        return x + 0.2 * self.leave(torch.cat(parts, 1))


def esrgan() -> nn.Module:
    """Real-ESRGAN's generator of six blocks, which enlarges four times."""
    blocks = (Residual(DenseBlock(), DenseBlock(), DenseBlock(), scale=0.2) for _ in range(6))
    layers = [_conv(3, 64), Residual(*blocks, _conv(64, 64))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), _conv(64, 64), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, _conv(64, 64), nn.LeakyReLU(0.2), _conv(64, 3))


def edsr() -> nn.Module:
    """EDSR's baseline, which enlarges four times."""
    blocks = (Residual(_conv(64, 64), nn.ReLU(), _conv(64, 64)) for _ in range(16))
    grow = (nn.Sequential(_conv(64, 256), nn.PixelShuffle(2)) for _ in range(2))
    return nn.Sequential(_conv(3, 64), Residual(*blocks, _conv(64, 64)), *grow, _conv(64, 3))


def style_transfer() -> nn.Module:
    """Johnson's network, with reflecting pads and instance norms."""

    def conv(inputs: int, outputs: int, window: int = 3, stride: int = 1) -> list[nn.Module]:
        pad, norm = nn.ReflectionPad2d(window // 2), nn.InstanceNorm2d(outputs, affine=True)
        return [pad, nn.Conv2d(inputs, outputs, window, stride), norm, nn.ReLU()]

    layers = conv(3, 32, 9) + conv(32, 64, stride=2) + conv(64, 128, stride=2)
    layers += [Residual(*conv(128, 128), *conv(128, 128)[:3]) for _ in range(5)]
    for width in (128, 64):
        layers += [nn.Upsample(scale_factor=2), *conv(width, width // 2)]
    return nn.Sequential(*layers, *conv(32, 3, 9)[:2])
