"""Writes microsoft/resnet-50 as an ONNX file, without PyTorch, and beside it its labels and a photo to try it on.

Needs numpy, onnx, huggingface_hub and safetensors (`pip install -r examples/requirements.txt`), and the network, to
download the weights (100 MB) and the wheel of scikit-image that holds the photo. `make demo` runs it.

usage: fetch_resnet.py FOLDER
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "microsoft/resnet-50"
PHOTO_PACKAGE, PHOTO_FILE = "scikit-image>=0.25,<0.27", "skimage/data/chelsea.png"
PHOTO_CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0), from scikit-image"


class ResNet:
    """The graph of a bottleneck ResNet, whose values take the names of the checkpoint's layers."""

    def __init__(self, weights: dict[str, Any], depths: list[int]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        x = self.relu(self.convolution("image", "resnet.embedder.embedder", stride=2))
        x = self.add("MaxPool", [x], "stem", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate(depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                x = self.block(x, f"resnet.encoder.stages.{stage}.layers.{index}", stride)
        x = self.add("Flatten", [self.add("GlobalAveragePool", [x], "pooled")], "features")
        x = self.add("Gemm", [x, "classifier.1.weight", "classifier.1.bias"], "logits", transB=1)
        self.add("Softmax", [x], "probabilities")

    def add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def relu(self, x: str) -> str:
        return self.add("Relu", [x], f"{x}.relu")

    def convolution(self, x: str, layer: str, stride: int = 1) -> str:
        weight = f"{layer}.convolution.weight"
        pad = self.weights[weight].shape[-1] // 2
        x = self.add("Conv", [x, weight], f"{layer}.convolution", strides=[stride] * 2, pads=[pad] * 4)
        norm = [f"{layer}.normalization.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return self.add("BatchNormalization", [x, *norm], layer)

    def block(self, x: str, name: str, stride: int) -> str:
        y = self.relu(self.convolution(x, f"{name}.layer.0"))
        y = self.relu(self.convolution(y, f"{name}.layer.1", stride))
        y = self.convolution(y, f"{name}.layer.2")
        if f"{name}.shortcut.convolution.weight" in self.weights:
            x = self.convolution(x, f"{name}.shortcut", stride)
        return self.relu(self.add("Add", [y, x], name))

    def to_onnx(self) -> onnx.ModelProto:
        classes = len(self.weights["classifier.1.bias"])
        graph = helper.make_graph(
            self.nodes,
            "resnet",
            [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
            [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", classes])],
            [numpy_helper.from_array(w, name) for node in self.nodes for name, w in self.weights_of(node)],
        )
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    def weights_of(self, node: onnx.NodeProto) -> list[tuple[str, Any]]:
        return [(name, self.weights[name]) for name in node.input if name in self.weights]


def fetch_model(folder: Path) -> None:
    print(f"Fetching {REPOSITORY} (100 MB)", flush=True)
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    labels = config["id2label"]
    (folder / "labels.txt").write_text("".join(labels[str(index)] + "\n" for index in range(len(labels))))
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    onnx.save(ResNet(weights, config["depths"]).to_onnx(), folder / "partial.onnx")
    (folder / "partial.onnx").rename(folder / "resnet50.onnx")


def fetch_photo(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as download:
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run(
            [*pip, "download", "--no-deps", "--only-binary=:all:", "-d", download, PHOTO_PACKAGE], check=True
        )
        with zipfile.ZipFile(next(Path(download).iterdir())) as wheel:
            (folder / "photo.png").write_bytes(wheel.read(PHOTO_FILE))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "resnet50.onnx").exists():
        fetch_model(folder)
    if not (folder / "photo.png").exists():
        fetch_photo(folder)
    print(f"{folder / 'photo.png'} is {PHOTO_CREDIT}.")


if __name__ == "__main__":
    main()
