"""The programs in examples/ run. `make demo` in test_published.py runs fetch_resnet.py and classify.c, and
test_cli_train.py runs fashion_mnist.py."""

import subprocess
import sys

import graphs
import numpy as np
import pytest

# Says the same after each prompt: the token after another is looked up in `following`.
PARROT = """(int64[1,N] input_ids, float[1,past] "past_key_values.0") => (float[1,N,V] logits, float[1,T] "present.0") {
    seen = Cast<to = 1>(input_ids)
    "present.0" = Concat<axis = 1>("past_key_values.0", seen)
    next = Gather(following, input_ids)
    logits = OneHot(next, words, off_on)
}"""


def run_example(root, name, *arguments, **options):
    command = [sys.executable, "-X", "utf8", root / "examples" / name, *arguments]
    return subprocess.check_output(command, encoding="utf-8", timeout=600, **options)


def test_each_says_what_it_needs(root):
    examples = [*(root / "examples").glob("*.py"), *(root / "examples").glob("*.c")]
    assert examples
    assert [path.name for path in examples if "Needs " not in path.read_text()[:600]] == []


@pytest.mark.slow
def test_chat_answers_each_line_and_joins_the_tokens_of_a_character(root, tmp_path):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    answer = "Hello, \N{PARROT}!"
    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    tokens = list(tokenizer.encode(f"\n{answer}<|im_end|>").ids)
    following = np.zeros(tokenizer.get_vocab_size(), np.int64)
    following[tokens[:-1]] = tokens[1:]
    model = graphs.model(PARROT, following=following, words=np.array(len(following)), off_on=np.float32([0, 1]))
    (tmp_path / "parrot.onnx").write_bytes(model)
    said = run_example(root, "chat.py", "--model", tmp_path / "parrot.onnx", input="Hi\nAnd again?\n")
    assert said.splitlines() == [answer, answer]


@pytest.mark.slow
def test_fine_tuning_sorts_requests_that_it_has_not_seen(root, tmp_path):
    lines = run_example(root, "fine_tune.py", "--steps", "10", cwd=tmp_path).splitlines()
    losses = [float(line.split()[-1]) for line in lines[:10]]
    assert losses[-1] < losses[0]
    teams = [line.split(":")[0].strip() for line in lines[10:]]
    assert sum(np.array(teams) == np.repeat(["billing", "delivery", "account"], 2)) >= 5
