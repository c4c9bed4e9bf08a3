"""Exports published models in Optimum's forms, each graph with inputs of two sizes. Seeded weights need no network."""

import json

import decoders
import numpy as np
import torch
import transformers

GENERATED = 12


def load(kind, name, seeded, **options):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    return (kind(kind.config_class(**options)) if seeded else kind.from_pretrained(name, dtype=torch.float32)).eval()


class Call(torch.nn.Module):
    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs):
        return self.call(self.network, *inputs)


def write(folder, part, module, samples, outputs, axes):
    decoders.export(module, folder / f"{part}.onnx", samples[0], outputs, axes)
    for index, inputs in enumerate(samples):
        np.savez(folder / f"{part}.{index}.npz", **{name: x.numpy() for name, x in inputs.items()})


def first_step(model, ids, encoded):
    result = model(decoder_input_ids=ids, encoder_outputs=(encoded,), use_cache=True)
    cache = result.past_key_values
    own, cross = decoders.tensors_of(cache.self_attention_cache), decoders.tensors_of(cache.cross_attention_cache)
    return result.logits, *own, *cross


def later_step(model, ids, encoded, *past):
    half = len(past) // 2
    cache = transformers.EncoderDecoderCache(decoders.cache_from(past[:half]), decoders.cache_from(past[half:]))
    result = model(decoder_input_ids=ids, encoder_outputs=(encoded,), past_key_values=cache, use_cache=True)
    return result.logits, *decoders.tensors_of(result.past_key_values.self_attention_cache)


@torch.no_grad()
def encoder_decoder(folder, model, name, sources, source_axes, prompt):
    """Three graphs, and the tokens that greedy decoding gives for the first source."""
    encoder = Call(model.get_encoder(), lambda network, x: network(x).last_hidden_state)
    batch, length = {0: "batch_size"}, {0: "batch_size", 1: "encoder_sequence_length"}
    write(folder, "encoder", encoder, [{name: x} for x in sources], ["last_hidden_state"], {name: source_axes})

    firsts = [{"input_ids": torch.tensor([prompt] * len(x)), "encoder_hidden_states": encoder(x)} for x in sources]
    states = [first_step(model, *inputs.values()) for inputs in firsts]
    layers = len(states[0]) // 4
    names = {
        prefix: [*decoders.cache_names(prefix, layers, ".decoder"), *decoders.cache_names(prefix, layers, ".encoder")]
        for prefix in ("past_key_values", "present")
    }
    axes = {"input_ids": batch | {1: "decoder_sequence_length"}, "encoder_hidden_states": length}
    write(folder, "decoder", Call(model, first_step), firsts, ["logits", *names["present"]], axes)

    laters = [
        inputs | {"input_ids": logits[:, -1:].argmax(-1)} | dict(zip(names["past_key_values"], past, strict=True))
        for inputs, (logits, *past) in zip(firsts, states, strict=True)
    ]
    axes = {"input_ids": batch, "encoder_hidden_states": length}
    for past in names["past_key_values"]:
        axes[past] = batch | {2: "past_decoder_sequence_length" if ".decoder." in past else "encoder_sequence_length"}
    outputs = ["logits", *names["present"][: 2 * layers]]
    write(folder, "decoder_with_past", Call(model, later_step), laters, outputs, axes)

    ids = firsts[0]["input_ids"]
    for _ in range(GENERATED):
        logits = model(decoder_input_ids=ids, encoder_outputs=(firsts[0]["encoder_hidden_states"],)).logits
        ids = torch.cat([ids, logits[:, -1:].argmax(-1)], 1)
    (folder / "tokens.json").write_text(json.dumps(ids[0, len(prompt) :].tolist()))


def whisper(folder, seeded):
    model = load("WhisperForConditionalGeneration", "openai/whisper-tiny", seeded)
    sounds = [torch.randn(1, 80, 3000).cumsum(-1).sin() for _ in range(2)]
    encoder_decoder(folder, model, "input_features", sounds, {0: "batch_size"}, [50258, 50259, 50359, 50363])


def t5(folder, seeded):
    model = load("T5ForConditionalGeneration", "google-t5/t5-small", seeded)
    request = [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 6, 11, 8, 2004, 19, 248, 5, 1]
    texts = [torch.tensor([request]), torch.randint(2, 30000, (2, 60))]
    encoder_decoder(folder, model, "input_ids", texts, {0: "batch_size", 1: "encoder_sequence_length"}, [0])


def detr(folder, seeded):
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    model = load("DetrForObjectDetection", "facebook/detr-resnet-50", seeded, backbone_config=backbone)
    module = Call(model, lambda network, x: network(pixel_values=x).to_tuple()[:2])
    images = [{"pixel_values": torch.randn(1, 3, *size)} for size in ((320, 416), (256, 300))]
    axes = {"pixel_values": {0: "batch_size", 2: "height", 3: "width"}}
    write(folder, "model", module, images, ["logits", "pred_boxes"], axes)


def chat(folder, seeded):
    model = decoders.chat_model(seeded)
    if not (folder / "concat.onnx").exists():
        decoders.export_decoder(model, folder / "concat.onnx")
    config = model.config
    for index, (past, fresh) in enumerate([(0, 48), (100, 1)]):
        inputs = {
            "input_ids": np.arange(1000, 1000 + fresh)[None],
            "attention_mask": np.ones((1, past + fresh), np.int64),
            "position_ids": np.arange(past, past + fresh)[None],
        }
        for name in decoders.cache_names("past_key_values", config.num_hidden_layers):
            inputs[name] = torch.randn(1, config.num_key_value_heads, past, config.head_dim).numpy()
        np.savez(folder / f"concat.{index}.npz", **inputs)
