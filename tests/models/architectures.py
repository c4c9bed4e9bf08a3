"""Small configurations of well-known architectures, with seeded weights, and inputs of two sizes for each."""

from collections.abc import Callable
from dataclasses import dataclass

import timm
import torch
import torchvision
import transformers
from torch import nn
from torchvision.models import detection
from torchvision.ops import MultiScaleRoIAlign


@dataclass
class Architecture:
    build: Callable[[], nn.Module]
    inputs: Callable[[int, int], tuple]  # from a batch size and a step by which the other dynamic axes grow
    axes: tuple  # for each input, the names of its dynamic axes by position


class Tensors(nn.Module):
    """Calls a network by `call`, and gives a flat tuple of tensors."""

    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs):
        return tuple(flatten(self.call(self.network, *inputs)))


def flatten(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flatten(item)


def call_plainly(network, *inputs):
    return network(*inputs)


def on_images(build, size=32, call=call_plainly, resizable=False):
    axes = {0: "batch", 2: "height", 3: "width"} if resizable else {0: "batch"}
    return Architecture(
        lambda: Tensors(build(), call),
        lambda batch, step: (torch.randn(batch, 3, size + 32 * step * resizable, size + 64 * step * resizable),),
        (axes,),
    )


def vision(name, size=32, resizable=False, **options):
    return on_images(lambda: torchvision.models.get_model(name, **options), size, resizable=resizable)


def from_timm(name, size=32, resizable=False, **options):
    return on_images(lambda: timm.create_model(name, num_classes=10, **options), size, resizable=resizable)


def transformer(name, **options):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**options))


def pixels(name, size=32, outputs=("last_hidden_state",), **options):
    def call(network, x):
        result = network(pixel_values=x)
        return [result[key] for key in outputs]

    return on_images(lambda: transformer(name, **options), size, call)


def padded_tokens(batch, step):
    ids = torch.randint(3, 90, (batch, 9 + 4 * step))
    mask = torch.ones_like(ids)
    mask[-1, -3:] = 0
    return ids, mask


def text(name, decoder=False, **options):
    def call(network, ids, mask):
        extra = {"decoder_input_ids": ids.flip(1), "decoder_attention_mask": mask} if decoder else {}
        return network(input_ids=ids, attention_mask=mask, **extra)[0]

    return Architecture(
        lambda: Tensors(transformer(name, vocab_size=100, use_cache=False, **options), call),
        padded_tokens,
        ({0: "batch", 1: "length"},) * 2,
    )


def on_sequences(build, shape, growth, call=call_plainly):
    """The second axis grows."""
    return Architecture(
        lambda: Tensors(build(), call),
        lambda batch, step: (torch.randn(batch, shape[0] + growth * step, *shape[1:]),),
        ({0: "batch", 1: "length"} if growth else {0: "batch"},),
    )


def whisper():
    sizes = {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    options = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "num_mel_bins": 8, "max_source_positions": 10}
    return Architecture(
        lambda: Tensors(
            transformer("WhisperModel", vocab_size=100, use_cache=False, **sizes, **ids, **options),
            lambda network, sound, ids, mask: network(sound, decoder_input_ids=ids, decoder_attention_mask=mask)[0],
        ),
        lambda batch, step: (torch.randn(batch, 8, 20), *padded_tokens(batch, step)),
        ({0: "batch"}, {0: "batch", 1: "length"}, {0: "batch", 1: "length"}),
    )


def small_resnet():
    return transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])


def detr():
    options = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    return on_images(
        lambda: transformer("DetrForObjectDetection", backbone_config=small_resnet(), num_queries=5, **options),
        call=lambda network, x: network(pixel_values=x).to_tuple()[:2],
    )


def mask_rcnn():
    """Proposals, NMS and RoiAlign make every later shape depend on the data."""

    def build():
        backbone = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
        backbone.out_channels = 8
        return detection.MaskRCNN(
            backbone,
            num_classes=3,
            min_size=48,
            max_size=64,
            rpn_anchor_generator=detection.rpn.AnchorGenerator(((8, 24),), ((0.5, 2.0),)),
            rpn_post_nms_top_n_test=8,
            box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
            mask_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
            box_detections_per_img=4,
        )

    return Architecture(
        lambda: Tensors(build(), lambda network, x: network([x])),
        lambda _, step: (torch.rand(3, 40 + 8 * step, 48),),
        ({1: "height", 2: "width"},),
    )


def generator():
    return nn.Sequential(
        nn.ReflectionPad2d(2),
        nn.Conv2d(3, 8, 5, 2),
        nn.InstanceNorm2d(8, affine=True),
        nn.PReLU(8),
        nn.ConvTranspose2d(8, 16, 3, 2, 1, 1),
        nn.GroupNorm(4, 16),
        nn.Mish(),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(4, 3, 3),
    )


BLOCKS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
GROUPED = {**BLOCKS, "num_key_value_heads": 2, "head_dim": 8}
PAIR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
SOUND = {"conv_dim": (16, 16), "conv_stride": (4, 2), "conv_kernel": (8, 3), "num_conv_pos_embeddings": 8}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16], "num_attention_heads": [1, 2], "num_encoder_blocks": 2}

ARCHITECTURES = {
    "squeezenet": vision("squeezenet1_1", 64, resizable=True, num_classes=10),
    "shufflenet_v2": vision("shufflenet_v2_x0_5", 64, num_classes=10),
    "mobilenet_v3": vision("mobilenet_v3_small", 64, resizable=True, num_classes=10, width_mult=0.5),
    "lraspp": vision("lraspp_mobilenet_v3_large", 64, weights_backbone=None, num_classes=3),
    "mask_rcnn": mask_rcnn(),
    "efficientnet": from_timm("test_efficientnet", resizable=True),
    "efficientnet_gn": from_timm("test_efficientnet_gn"),
    "nfnet": from_timm("test_nfnet", 64),
    "byobnet": from_timm("test_byobnet", 64),
    "densenet": from_timm("densenet121", 64, block_config=(2, 2), growth_rate=8),
    "convnext_v2": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 24, 32), resizable=True, size=64),
    "mixer": on_images(lambda: timm.models.MlpMixer(10, 32, 3, 8, 2, 16)),
    "eva": from_timm("eva02_tiny_patch14_224", 28, img_size=28, depth=2, embed_dim=48),
    "swin": pixels("SwinModel", image_size=32, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4),
    "swin_v2": from_timm(
        "swinv2_tiny_window8_256", img_size=32, window_size=4, embed_dim=8, depths=(2, 1), num_heads=(2, 2)
    ),
    "clip_vision": pixels("CLIPVisionModel", image_size=32, patch_size=8, **BLOCKS),
    "segformer": pixels("SegformerForSemanticSegmentation", outputs=["logits"], decoder_hidden_size=16, **STAGES),
    "yolos": pixels(
        "YolosForObjectDetection",
        outputs=["logits", "pred_boxes"],
        image_size=[48, 64],
        num_detection_tokens=4,
        **BLOCKS,
    ),
    "detr": detr(),
    "generator": on_images(generator, resizable=True),
    "roberta": text("RobertaModel", **BLOCKS),
    "deberta_v2": text("DebertaV2Model", relative_attention=True, pos_att_type=["c2p", "p2c"], **BLOCKS),
    "t5": text("T5Model", decoder=True, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4),
    "bart": text("BartModel", decoder=True, **PAIR),
    "llama": text("LlamaForCausalLM", **GROUPED),
    "gemma2": text("Gemma2Model", sliding_window=4, **GROUPED),
    "gpt_neox": text("GPTNeoXModel", **BLOCKS),
    "bloom": text("BloomModel", hidden_size=32, n_layer=2, n_head=4),
    "wav2vec2": on_sequences(lambda: transformer("Wav2Vec2ForCTC", **BLOCKS, **SOUND), (200,), 56),
    "whisper": whisper(),
    "lstm": on_sequences(lambda: nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), (5, 6), 3),
    "gru": on_sequences(lambda: nn.GRU(6, 8, 2, batch_first=True), (5, 6), 0),
    "encoder_layer": on_sequences(lambda: nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), (5, 16), 0),
}


def build(architecture):
    """Default weights hide faults, so biases and scales are drawn too, and batch norms take statistics from data."""
    torch.manual_seed(0)
    network = architecture.build().eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.1 if parameter.squeeze().dim() <= 1 else 0.05))
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            network(*architecture.inputs(8, 0))
    return network.eval()
