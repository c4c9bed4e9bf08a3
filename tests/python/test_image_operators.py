"""ImageDecoder, beyond ONNX's own cases, against Pillow."""

import io
import os
import signal

import numpy as np
import PIL.Image
import pytest
from nodes import Node, assert_same, integers

import braze

PICTURE = PIL.Image.fromarray(integers(0, 256, 37, 21, 4, dtype=np.uint8))


def encoded(kind, mode="RGB", **options):
    file = io.BytesIO()
    PICTURE.convert(mode).save(file, kind, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("pixels", ["RGB", "BGR", "Grayscale"])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(("png", mode) for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]),
        *((kind, mode) for kind in ["jpeg", "bmp", "tiff", "ppm", "jpeg2000"] for mode in ["RGB", "L"]),
        ("ppm", "1"),
        ("webp", "RGBA"),
    ],
)
def test_matches_pillow(kind, mode, pixels):
    node = Node("ImageDecoder", encoded(kind, mode), pixel_format=pixels)
    assert_same(node.run(), node.by_onnx())


@pytest.mark.parametrize("kind", ["png", "jpeg", "bmp", "tiff", "ppm", "jpeg2000", "webp"])
def test_a_truncated_image_is_empty_and_prints_nothing(kind, capfd):
    whole = encoded(kind)
    for size in (0, 9, len(whole) // 2):
        assert Node("ImageDecoder", whole[:size]).run()[0].shape == (0, 0, 3)
    assert capfd.readouterr() == ("", "")


def test_other_formats_are_not_decoded():
    drawing = np.frombuffer(b'<svg xmlns="http://www.w3.org/2000/svg" width="4" height="4"/>', np.uint8)
    for image in (drawing, np.append(np.uint8([*b"BM"]), drawing), encoded("gif")):
        assert Node("ImageDecoder", image, pixel_format="Grayscale").run()[0].shape == (0, 0, 1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("jpeg", {"progressive": True}),
        ("png", {}),
        ("tiff", {"compression": "tiff_lzw"}),
        ("webp", {}),
        ("bmp", {}),
        ("jpeg2000", {"tile_size": (128, 128)}),
    ],
)
def test_an_image_of_many_strips(kind, options):
    file = io.BytesIO()
    PICTURE.convert("RGB").resize((301, 703)).save(file, kind, **options)
    node = Node("ImageDecoder", np.frombuffer(file.getvalue(), np.uint8))
    assert_same(node.run(), node.by_onnx())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_fork_never_hangs():
    nodes = [Node("ImageDecoder", encoded(kind)) for kind in ["png", "jpeg", "bmp", "tiff", "ppm", "jpeg2000", "webp"]]
    expected = [node.run() for node in nodes]
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(10)
            for node, image in zip(nodes[:-1], expected, strict=False):
                assert_same(node.run(), image)
            with pytest.raises(braze.Error, match="spawn a new one"):
                nodes[-1].run()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
