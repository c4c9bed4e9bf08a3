"""The examples in the manual, and the model that they speak of."""

import re

import graphs
import numpy as np

MODEL = graphs.model("(float[batch,3] x) => (float[batch,3] y) { y = Mul(x, two) }", two=np.array(2, np.float32))


def code_blocks(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no example in {language}"
    return blocks
