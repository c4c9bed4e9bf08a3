"""ImageDecoder, beyond ONNX's own cases, against Pillow."""

import io

import numpy as np
import PIL.Image
import pytest
from nodes import Node, assert_same, integers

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
    for image in (drawing, encoded("gif")):
        assert Node("ImageDecoder", image, pixel_format="Grayscale").run()[0].shape == (0, 0, 1)
