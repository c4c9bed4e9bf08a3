"""Fine-tunes a pretrained sentence encoder from Hugging Face to tell which team a support request is for.

A linear head is added to all-MiniLM-L6-v2, and all weights are trained. Only the rows of the words that occur are
updated in the table of 30,522.

Needs braze, numpy, onnx, huggingface_hub and tokenizers (`pip install . -r examples/requirements.txt`), and the network
at the first run, to download the encoder (90 MB).
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import braze

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WIDTH = 384
REQUESTS = {
    "billing": [
        "I was charged twice this month",
        "Please send me last year's invoices",
        "Why did the price go up?",
        "My card was declined",
        "I would like my money back",
        "Can I pay by bank transfer?",
    ],
    "delivery": [
        "My parcel has not arrived",
        "Where is my order now?",
        "The courier left the box in the rain",
        "Can you send it to another address?",
        "How long does shipping to Spain take?",
        "The tracking number shows nothing",
    ],
    "account": [
        "I forgot my password",
        "How do I change my user name?",
        "The login code never comes",
        "Please delete my profile",
        "Someone else has signed in as me",
        "I am locked out after three tries",
    ],
}
HELD_OUT = 2  # of each team's requests
HEAD = """
<ir_version: 8, opset_import: ["": 11]>
head (float[batch,tokens,width] last_hidden_state) => (float[batch,teams] logits) {
    first = Constant<value=int64 {0}>()
    summary = Gather<axis=1>(last_hidden_state, first)
    logits = Gemm(summary, head_weight, head_bias)
}
"""


def classifier() -> bytes:
    model, head = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), onnx.parser.parse_model(HEAD).graph
    model.graph.node.extend(head.node)
    model.graph.output[0].CopyFrom(head.output[0])
    for name, shape in {"head_weight": (WIDTH, len(REQUESTS)), "head_bias": (len(REQUESTS),)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(shape, np.float32), name))
    return bytes(model.SerializeToString())


def encode(texts: Sequence[str]) -> dict[str, NDArray[Any]]:
    """The model's inputs, padded to the longest text."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on
        tokenizer = tokenizer.compile()
    rows = [row.ids[: sum(row.attention_mask)] for row in tokenizer.encode_batch(texts)]
    ids, mask = np.zeros((2, len(rows), max(map(len, rows))), np.int64)
    for index, row in enumerate(rows):
        ids[index, : len(row)], mask[index, : len(row)] = row, 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--output", default="requests.onnx")
    arguments = parser.parse_args()

    seen = [(text, team) for team, texts in enumerate(REQUESTS.values()) for text in texts[:-HELD_OUT]]
    batch, labels = encode([text for text, _ in seen]), np.array([team for _, team in seen])
    trainer = braze.Trainer(classifier(), optimizer="adamw", lr=2e-4, clip_norm=1, embeddings="lazy")
    for step in range(1, arguments.steps + 1):
        print(f"step {step}: loss {trainer.step(batch, labels):.4f}", flush=True)
    trainer.save(arguments.output)

    unseen = [text for texts in REQUESTS.values() for text in texts[-HELD_OUT:]]
    guesses = braze.load(arguments.output).run(encode(unseen))["logits"].argmax(1)
    for text, guess in zip(unseen, guesses, strict=True):
        print(f"{list(REQUESTS)[guess]:>8}: {text}")


if __name__ == "__main__":
    main()
