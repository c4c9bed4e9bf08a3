"""Streams a chat model's answers, with its cache kept as state. Without a question, it holds a conversation.

Needs braze, numpy, huggingface_hub and tokenizers (`pip install . -r examples/requirements.txt`), and the network at
the first run, to download SmolLM2-135M-Instruct (540 MB).

python examples/chat.py "Why is the sky blue?"
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
from huggingface_hub import errors, hf_hub_download
from tokenizers import Tokenizer

import braze

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPENING = "<|im_start|>system\nYou are a helpful assistant."
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


class Chat:
    def __init__(self, path: str, device: str) -> None:
        self.model = braze.load(path, device=device, state={"past_key_values.*": "present.*"})
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on
        self.length = 0

    def next_token(self, tokens: list[int]) -> int:
        """Adds `tokens` to the cache, and gives the likeliest one after them."""
        start, self.length = self.length, self.length + len(tokens)
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
        }
        logits = self.model.run({name: x for name, x in inputs.items() if name in self.model.input_names})["logits"]
        return int(logits[0, -1].argmax())

    def answer(self, question: str, most_tokens: int) -> Iterator[str]:
        prompt = ("" if self.length else OPENING) + TURN.format(question)
        token = self.next_token(self.tokenizer.encode(prompt).ids)
        pending = []
        for _ in range(most_tokens):
            if token == self.tokenizer.token_to_id("<|im_end|>"):
                return
            pending.append(token)
            text = self.tokenizer.decode(pending)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # else the next token has the rest of a character
                pending.clear()
                yield text
            token = self.next_token([token])


def published_model() -> str:
    try:
        return str(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    except (errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        sys.exit(
            f"{error}\nExport it with `python bench/decoders.py {REPOSITORY} chat.onnx`, and add --model chat.onnx"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--model", help=f"an ONNX export of {REPOSITORY}; by default the published one")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tokens", type=int, default=200, help="the most in an answer")
    arguments = parser.parse_args()
    chat = Chat(arguments.model or published_model(), arguments.device)
    for question in [arguments.question] if arguments.question else sys.stdin:
        for text in chat.answer(question.strip(), arguments.tokens):
            print(text, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
