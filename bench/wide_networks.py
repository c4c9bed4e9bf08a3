"""The architectures and the inputs of the wide set. `size` is what `models.WIDE` gives for the device."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import diffusion_networks as diffusion
import image_networks as images
import sequence_networks as sequences
import torch
from torch import Tensor, nn

Inputs = dict[str, Tensor]
MakeBody = Callable[[int], nn.Module]  # from the size
MakeInputs = Callable[[int, int], Inputs]  # from the batch and the size
FILLED_SHARES = (0.6, 1.0, 0.25)  # of the padded sequences, in turn


@dataclass(frozen=True)
class Architecture:
    body: MakeBody
    inputs: MakeInputs
    outputs: tuple[str, ...] = ("output",)


def _torchvision(name: str, **options: Any) -> nn.Module:
    return importlib.import_module("torchvision").models.get_model(name, **options)


def _detector(name: str) -> Architecture:
    return Architecture(
        lambda _: images.DenseDetector(_torchvision(name, weights_backbone=None)), _image, ("scores", "boxes")
    )


def _timm(name: str, **options: Any) -> nn.Module:
    return importlib.import_module("timm").create_model(name, **options)


def _transformers(name: str, **settings: Any) -> nn.Module:
    kind = getattr(importlib.import_module("transformers"), name)
    return kind(kind.config_class(**settings))


def _wav2vec2(_: int) -> nn.Module:
    model = _transformers("Wav2Vec2Model")
    # The same layer without its weight norm, which cannot be pickled and is folded for inference anyway.
    model.encoder.pos_conv_embed.conv = nn.Conv1d(768, 768, 128, padding=64, groups=16)
    return model


def _whisper_encoder(frames: int) -> nn.Module:
    """Of whisper-small."""
    whisper = importlib.import_module("transformers.models.whisper.modeling_whisper")
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    return whisper.WhisperEncoder(whisper.WhisperConfig(max_source_positions=frames // 2, **sizes))


def _hifigan(_: int) -> nn.Module:
    """HiFi-GAN V1."""
    sizes = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4]}
    return _transformers("SpeechT5HifiGan", normalize_before=False, **sizes)


class _Segformer(nn.Module):
    """SegFormer-B1. transformers collects the stages' results with hooks that a loaded copy lacks."""

    def __init__(self) -> None:
        super().__init__()
        self.model: Any = _transformers(
            "SegformerForSemanticSegmentation", hidden_sizes=[64, 128, 320, 512], num_labels=150
        )

    def forward(self, x: Any) -> Any:
        results = []
        for stage in self.model.segformer.stages:
            x = stage(x)
            results.append(x)
        return self.model.decode_head(results)


def _gemma3(_: int) -> nn.Module:
    """Gemma 3 270M with fewer words: heads of 256, and a sliding window in five layers of six."""
    sizes = {"hidden_size": 640, "intermediate_size": 2048, "num_hidden_layers": 18, "vocab_size": 32768}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1, "sliding_window": 512}
    return _transformers("Gemma3TextModel", use_cache=False, **sizes, **heads)


def _t5_encoder(_: int) -> nn.Module:
    """Of t5-base."""
    return _transformers("T5EncoderModel", d_model=768, d_ff=3072, num_layers=12, num_heads=12)


def _noise(shape: Callable[[int], tuple[int, ...]]) -> MakeInputs:
    return lambda batch, size: {"input": torch.randn(batch, *shape(size))}


_image = _noise(lambda side: (3, side, side))
_latent = _noise(lambda side: (4, side // 8, side // 8))


def _latent_and_text(batch: int, side: int) -> Inputs:
    text = torch.randn(batch, diffusion.TEXT_TOKENS, diffusion.TEXT_WIDTH)
    return _latent(batch, side) | {"input_time": torch.rand(batch), "input_text": text}


def _latent_and_label(batch: int, side: int) -> Inputs:
    return _latent(batch, side) | {"input_time": torch.rand(batch), "input_label": torch.randint(1000, (batch,))}


def _clicks(batch: int, _: int) -> Inputs:
    ids = torch.randint(sequences.TABLE_ROWS, (batch, sequences.TABLES))
    return {"input_dense": torch.randn(batch, sequences.DENSE_FEATURES), "input_ids": ids}


def _words(batch: int, length: int) -> Inputs:
    return {"input_ids": torch.randint(1, sequences.WORDS, (batch, length))}


def _padded_words(batch: int, length: int) -> Inputs:
    lengths = torch.tensor([length * FILLED_SHARES[row % len(FILLED_SHARES)] for row in range(batch)])
    mask = (torch.arange(length) < lengths[:, None]).long()
    return {"input_ids": _words(batch, length)["input_ids"] * mask, "input_mask": mask}


_HIDDEN = ("last_hidden_state",)
# A body takes its inputs in order. Where it gives a mapping, the outputs are named by its keys.
ARCHITECTURES = {
    "sd_vae_decoder": Architecture(lambda _: diffusion.vae_decoder(), _latent),
    "sd_unet": Architecture(lambda _: diffusion.UNet(), _latent_and_text),
    "dit_b": Architecture(lambda side: diffusion.DiT(side // 8), _latent_and_label),
    "wav2vec2": Architecture(_wav2vec2, _noise(lambda samples: (samples,)), _HIDDEN),
    "whisper_encoder": Architecture(_whisper_encoder, _noise(lambda frames: (80, frames)), _HIDDEN),
    "hifigan": Architecture(_hifigan, _noise(lambda frames: (frames, 80))),
    "retinanet": _detector("retinanet_resnet50_fpn_v2"),
    "ssdlite": _detector("ssdlite320_mobilenet_v3_large"),
    "yolov8s": Architecture(lambda _: images.Yolo(), _image, ("scores", "boxes")),
    "deeplabv3": Architecture(lambda _: _torchvision("deeplabv3_resnet50", weights_backbone=None), _image, ("out",)),
    "unet3d": Architecture(lambda _: images.UNet3d(), _noise(lambda side: (1, side, side, side))),
    "segformer": Architecture(lambda _: _Segformer(), _image, ("logits",)),
    "esrgan": Architecture(lambda _: images.esrgan(), _image),
    "style_transfer": Architecture(lambda _: images.style_transfer(), _image),
    "edsr": Architecture(lambda _: images.edsr(), _image),
    "r2plus1d_18": Architecture(lambda _: _torchvision("r2plus1d_18"), _noise(lambda frames: (3, frames, 112, 112))),
    "timesformer": Architecture(
        lambda frames: _transformers("TimesformerModel", num_frames=frames),
        _noise(lambda frames: (frames, 3, 224, 224)),
        _HIDDEN,
    ),
    "dcn_v2": Architecture(lambda _: sequences.DeepAndCross(), _clicks),
    "dlrm": Architecture(lambda _: sequences.Dlrm(), _clicks),
    "lstm": Architecture(lambda _: sequences.LstmLanguageModel(), _words),
    "deepspeech2": Architecture(lambda _: sequences.DeepSpeech2(), _noise(lambda frames: (1, 161, frames))),
    "bert_padded": Architecture(lambda _: _transformers("BertModel"), _padded_words, _HIDDEN),
    "gemma3": Architecture(_gemma3, _padded_words, _HIDDEN),
    "modernbert": Architecture(lambda _: _transformers("ModernBertModel"), _padded_words, _HIDDEN),
    "t5_encoder": Architecture(_t5_encoder, _padded_words, _HIDDEN),
    "dinov2_s": Architecture(lambda side: _timm("vit_small_patch14_dinov2", img_size=side), _image),
    "mobilevit_s": Architecture(lambda _: _timm("mobilevit_s"), _image),
    "convnextv2_tiny": Architecture(lambda _: _timm("convnextv2_tiny"), _image),
}
