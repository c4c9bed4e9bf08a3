"""Models as people download them."""

import subprocess
import sys

import graphs
import numpy as np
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


def test_the_demo_sees_a_cat(root, build):
    command = ["make", "demo", f"BUILD={build}", f"PYTHON={sys.executable}"]
    *labels, timing = subprocess.check_output(command, cwd=root, text=True).splitlines()[-6:]
    assert " cat" in labels[0]
    assert all("%" in label for label in labels)
    assert " ms on cpu" in timing or " ms on cuda" in timing
