"""Models as people download them."""

import subprocess
import sys

import graphs
import kokoro
import numpy as np
import onnx
import pytest

import braze

pytestmark = pytest.mark.slow


def test_minilm_matches_onnxruntime_at_three_shapes(device):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, rng = braze.load(path, device=device), np.random.default_rng(0)
    for batch, length in ((1, 9), (4, 37), (2, 128)):
        lengths = length - np.arange(batch) * 5
        inputs = {
            "input_ids": rng.integers(1000, 30000, (batch, length)),
            "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
            "token_type_ids": rng.integers(0, 2, (batch, length)),
        }
        graphs.assert_close(model.run(inputs), graphs.onnxruntime_outputs(path, inputs), tolerance=1e-4)


def test_quantised_minilm_matches_onnxruntime(device):
    """One code that rounds the other way moves all that follows, so this compares directions, as its users do."""
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 31))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (found,) = braze.load(path, device=device).run(inputs).values()
    (expected,) = graphs.onnxruntime_outputs(path, inputs).values()
    cosines = (found * expected).sum(-1) / np.linalg.norm(found, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert cosines.min() > 0.99


def test_piper_without_noise_matches_onnxruntime_on_both_sides_of_its_latent(device):
    """The whole model magnifies rounding so much that onnxruntime's own waveform can be 7e-4 from that in float64."""
    from huggingface_hub import hf_hub_download

    source = onnx.load(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    (latent,) = (node.input[0] for node in source.graph.node if node.name == "/dec/conv_pre/Conv")
    source.graph.output.append(onnx.helper.make_tensor_value_info(latent, onnx.TensorProto.FLOAT, None))
    whole = source.SerializeToString()
    vocoder = onnx.utils.Extractor(source).extract_model([latent], ["output"]).SerializeToString()
    model = braze.load(whole, device=device)
    for length in (30, 45, 40):
        phonemes = np.random.default_rng(length).integers(1, 60, (1, length))
        inputs = {"input": phonemes, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}
        found, expected = model.run(inputs), graphs.onnxruntime_outputs(whole, inputs)
        expected |= graphs.onnxruntime_outputs(vocoder, {latent: found[latent]})
        graphs.assert_close(found, expected, tolerance=2e-4)


def test_kokoro_matches_onnxruntime_on_both_sides_of_its_spectrum(device):
    from huggingface_hub import hf_hub_download

    source, inputs = kokoro.cut_at_spectrum(hf_hub_download(*kokoro.SOURCE))
    found, expected = braze.load(source, device=device).run(inputs), graphs.onnxruntime_outputs(source, inputs)
    graphs.assert_close({"y": found.pop("spectrum")}, {"y": expected.pop("spectrum")}, kokoro.SPECTRUM_TOLERANCE)
    graphs.assert_close(found, expected, kokoro.WAVEFORM_TOLERANCE)


def test_kokoro_has_a_phase_in_every_bin(device):
    from huggingface_hub import hf_hub_download

    model = braze.load(hf_hub_download(*kokoro.SOURCE), device=device)
    rng = np.random.default_rng(30)
    inputs = {"input_ids": rng.integers(1, 100, (1, 30)), "style": np.float32(rng.standard_normal((1, 256)) * 0.1)}
    (waveform,) = model.run(inputs | {"speed": np.float32([1])}).values()
    assert 0 < np.abs(waveform).max() < np.inf


def test_the_demo_sees_a_cat(root, build):
    command = ["make", "demo", f"BUILD={build}", f"PYTHON={sys.executable}"]
    *labels, timing = subprocess.check_output(command, cwd=root, text=True).splitlines()[-6:]
    assert " cat" in labels[0]
    assert all("%" in label for label in labels)
    assert " ms on cpu" in timing or " ms on cuda" in timing
