"""Trains a small convolutional network on Fashion-MNIST.

Needs braze, numpy and onnx (`pip install . -r examples/requirements.txt`), and the data, which Debian's package
dataset-fashion-mnist installs. `--data` names another folder with its four files.
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import braze

BATCH = 100
NETWORK = """
<ir_version: 10, opset_import: ["": 21]>
fashion (float[batch,1,28,28] image) => (float[batch,10] logits) {
    conv1 = Conv<pads=[1,1,1,1]>(image, filters1)
    pool1 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(conv1)
    norm1 = BatchNormalization(pool1, scale1, shift1, mean1, variance1)
    relu1 = Relu(norm1)
    conv2 = Conv<pads=[1,1,1,1]>(relu1, filters2)
    pool2 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(conv2)
    norm2 = BatchNormalization(pool2, scale2, shift2, mean2, variance2)
    relu2 = Relu(norm2)
    features = Flatten(relu2)
    logits = Gemm<transB=1>(features, head, bias)
}
"""


def untrained(random: np.random.Generator) -> bytes:
    shapes = {"filters1": (16, 1, 3, 3), "filters2": (32, 16, 3, 3), "head": (10, 32 * 7 * 7)}
    weights = {name: random.normal(0, np.prod(shape[1:]) ** -0.5, shape) for name, shape in shapes.items()}
    weights["bias"] = np.zeros(10)
    for layer in (1, 2):
        for name, start in {"scale": 1.0, "shift": 0.0, "mean": 0.0, "variance": 1.0}.items():
            weights[f"{name}{layer}"] = np.full(shapes[f"filters{layer}"][0], start)
    model = onnx.parser.parse_model(NETWORK)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    return bytes(model.SerializeToString())


def read(folder: Path, part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    pixels = np.frombuffer(gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return pixels.reshape(-1, 1, 28, 28) / np.float32(255), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="fashion.onnx")
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    images, labels = read(arguments.data, "train")
    steps = len(images) // BATCH
    trainer = braze.Trainer(
        untrained(random), optimizer="adamw", lr=3e-3, schedule="cosine", total_steps=arguments.epochs * steps
    )
    for epoch in range(arguments.epochs):
        batches = random.permutation(steps * BATCH).reshape(steps, BATCH)
        losses = [trainer.step({"image": images[rows]}, labels[rows]) for rows in batches]
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}", flush=True)
    trainer.save(arguments.output)

    images, labels = read(arguments.data, "t10k")
    model = braze.load(arguments.output)
    guesses = [model.run({"image": batch})["logits"].argmax(1) for batch in np.split(images, len(images) // BATCH)]
    print(f"test accuracy {np.mean(np.concatenate(guesses) == labels):.2%}")


if __name__ == "__main__":
    main()
