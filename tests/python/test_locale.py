"""A host program whose locale writes a decimal comma changes nothing: not options, files, results or kernel source."""

import os
import subprocess
import sys

import graphs
import numpy as np
import pytest

DEFINITION = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
CHARACTERS = (
    "<code_set_name> ASCII\nCHARMAP\n" + "".join(f"<U{c:04X}> \\x{c:02x}\n" for c in range(128)) + "END CHARMAP\n"
)
NORM = graphs.model("""(float[2, 4] x) => (y) <float[4] w = {0.5, 1.5, 2.5, 3.5}> {
    a = LeakyRelu<alpha = 0.125>(x)  y = LayerNormalization<epsilon = 0.25>(a, w) }""")
CASTS = graphs.model("(string[1] s) => (f, t) { f = Cast<to = 1>(s)  t = Cast<to = 8>(f) }")
HOST = """
import locale, sys, numpy as np, braze
locale.setlocale(locale.LC_NUMERIC, "comma")
assert locale.localeconv()["decimal_point"] == ","
x = np.load("x.npy")
model = braze.load("нормы 1.onnx", device=sys.argv[1], engines=sys.argv[2], strict=True, time_limit=100.5,
                   memory_limit="1.5G")
np.save("y.npy", model.run({"x": x})["y"])

found = braze.load("casts.onnx", device="cpu").run({"s": np.array(["1.5"], object)})
assert (found["f"][0], found["t"][0]) == (1.5, "1.5"), found
net = b'op { input: "x" output: "y" type: "Scale" arg { name: "scale" f: 0.5 } }'
assert (braze.load(net, device="cpu").run({"x": x})["y"] == x / 2).all()
trainer = braze.Trainer("нормы 1.onnx", loss="squared_error", lr=0.01, device="cpu")
assert trainer.step({"x": x}, x) > trainer.step({"x": x}, x)
"""


@pytest.mark.parametrize(("kind", "engine"), [("cpu", "cc"), ("hip", "fuser")])
def test_a_decimal_comma(tmp_path, only, kind, engine):
    x = graphs.random(2, 4)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "нормы 1.onnx").write_bytes(NORM)
    (tmp_path / "casts.onnx").write_bytes(CASTS)
    (tmp_path / "definition").write_text(DEFINITION)
    (tmp_path / "characters").write_text(CHARACTERS)
    # It warns of the categories that are left out, and so has a status other than 0.
    command = ["localedef", "-c", "-i", "./definition", "-f", "./characters", "./comma"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    environment = only("hip", LOCPATH=os.fspath(tmp_path), PYTHONUTF8="1")
    subprocess.run([sys.executable, "-c", HOST, kind, engine], cwd=tmp_path, env=environment, check=True)
    graphs.assert_close({"y": np.load(tmp_path / "y.npy")}, graphs.onnxruntime_outputs(NORM, {"x": x}))
