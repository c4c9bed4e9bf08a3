"""Gives a published Caffe2 graph seeded weights, and runs it in real Caffe2. check_caffe2_graphs.py calls it.

    CAFFE2/bin/python tests/models/caffe2_seed.py GRAPH FOLDER

FOLDER/shapes.json has the shapes of the weights that are known. It writes weights.minidb, inputs.npz and expected.npz
there. Each layer is scaled for the input that it really gets, so that no result dies out or saturates.
"""

import json
import sys
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace
from google.protobuf import text_format

ANCHORS = np.float32([[-14, -6, 29, 21], [-8, -8, 23, 23], [-3, -17, 18, 32]])
CLASSES, WIDTH, DETECTOR_SIZE = 5, 32, (96, 128)
HEADS = {"rpn_cls_logits": len(ANCHORS), "rpn_bbox_pred": ANCHORS.size, "cls_score": CLASSES, "bbox_pred": 4 * CLASSES}
LAYERS = {"Conv", "ConvTranspose", "FC", "Int8Conv", "Int8ConvRelu", "Int8FC"}
SORTING = {"GenerateProposals", "BoxWithNMSLimit"}
random = np.random.RandomState(0)


def argument(op, name, otherwise=None):
    for found in op.arg:
        if found.name == name:
            return next(getattr(found, field) for field in "ifsn" if found.HasField(field))
    return otherwise


def flattened(net):
    """With the operators of each If's else_net in its place."""
    for op in net.op:
        yield from flattened(argument(op, "else_net")) if op.type == "If" else [op]


def find_widths(operators):
    """Channel counts for a detector: a depthwise layer fixes its input's, and other operators pass them on."""
    ties = [(op.output[0], blob) for op in operators if op.type not in LAYERS for blob in op.input[:1]]
    ties += [(op.output[0], op.input[1]) for op in operators if op.type.endswith("Sum")]
    widths = {}
    for op in operators:
        if argument(op, "group", 1) > 1:
            widths[op.input[0]] = widths[op.output[0]] = argument(op, "group")
        if op.output[0].replace("_int8", "") in HEADS:
            widths[op.output[0]] = HEADS[op.output[0].replace("_int8", "")]
    for _ in operators:
        for a, b in ties:
            if (a in widths) != (b in widths):
                widths[a] = widths[b] = widths.get(a, widths.get(b))
    return widths


def is_quantised(name):
    return name.endswith("_int8")


def fetch_real(name):
    return workspace.FetchInt8BlobRealVal(name) if is_quantised(name) else workspace.FetchBlob(name)


def weight_shape(op, width):
    x, kernel = fetch_real(op.input[0]), [argument(op, "kernel")] * 2
    if op.type.endswith("FC"):
        return [width, x[0].size]
    if op.type == "ConvTranspose":
        return [x.shape[1], width, *kernel]
    if op.type == "Conv":
        return [width, x.shape[1] // argument(op, "group", 1), *kernel]
    return [width, *kernel, x.shape[3] // argument(op, "group", 1)]


def seed_layer(op, shape):
    weights = random.standard_normal(shape).astype(np.float32)
    width = shape[1] if op.type == "ConvTranspose" else np.prod(shape[: argument(op, "axis_w", 1)])
    workspace.FeedBlob(op.input[1], weights)
    for bias in op.input[2:]:
        workspace.FeedBlob(bias, random.normal(0, 0.1, width).astype(np.float32))
    workspace.RunOperatorOnce(op)
    spread = 0.3 if "bbox_pred" in op.output[0] else 1
    workspace.FeedBlob(op.input[1], weights * np.float32(spread / fetch_real(op.output[0]).std()))


def seed_quantised_layer(op, shape):
    x, x_scale = fetch_real(op.input[0]), workspace.FetchInt8Blob(op.input[0]).scale
    codes = random.randint(1, 256, shape).astype(np.uint8)
    spread = np.sqrt(np.mean(x**2) * codes[0].size) * codes.std()
    scale = float(30 * argument(op, "Y_scale") / spread)
    bias = (random.standard_normal(shape[0]) * 0.1 * spread / x_scale).astype(np.int32)
    fills = [
        ("Int8GivenTensorFill", {"values": codes.tobytes(), "shape": shape, "Y_scale": scale, "Y_zero_point": 128}),
        ("Int8GivenIntTensorFill", {"values": bias, "shape": shape[:1], "Y_scale": scale * x_scale, "Y_zero_point": 0}),
    ]
    for name, (kind, arguments) in zip(op.input[1:], fills):  # noqa: B905 (Python 3.8)
        workspace.RunOperatorOnce(core.CreateOperator(kind, [], name, **arguments))


def seed(operators, shapes):
    """Runs the operators one by one, giving each the weights that it lacks. Returns their names."""
    widths, names = {} if shapes else find_widths(operators), []
    for op in operators:
        missing = [name for name in op.input if not workspace.HasBlob(name)]
        if missing and op.type in LAYERS:
            shape = shapes[op.input[1]] if shapes else weight_shape(op, widths.get(op.output[0], WIDTH))
            (seed_quantised_layer if op.type.startswith("Int8") else seed_layer)(op, shape)
        elif missing:  # a number for each channel
            for name in missing:
                low = -0.5 if op.type == "Add" or list(op.input).index(name) in (2, 3) else 0.5
                channels = fetch_real(op.input[0]).shape[1]
                workspace.FeedBlob(name, random.uniform(low, low + 1, channels).astype(np.float32))
        names += missing
        workspace.RunOperatorOnce(op)
    return names


def write_stages(operators, folder):
    """Cuts a quantised detector wherever the last bit, or the order of equal scores, decides what follows.

    Each stage gets Caffe2's values from the stages before it, with the ties among the scores broken.
    """
    cuts = [index for index, op in enumerate(operators) if op.type in SORTING or op.type == "Int8Quantize"]
    for number, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(operators)])):  # noqa: B905
        stage = caffe2_pb2.NetDef(name="stage", op=operators[start:end])
        if stage.op[0].type in SORTING:
            scores = workspace.FetchBlob(stage.op[0].input[0])
            noise = random.permutation(scores.size).reshape(scores.shape) * 1e-6
            workspace.FeedBlob(stage.op[0].input[0], scores + noise.astype(np.float32))
        read = {name for op in stage.op for name in op.input if not is_quantised(name)}
        np.savez(folder / f"stage{number}.inputs.npz", **{name: workspace.FetchBlob(name) for name in read})
        (folder / f"stage{number}.pb").write_bytes(stage.SerializeToString())
        workspace.RunNetOnce(stage)
        np.savez(folder / f"stage{number}.expected.npz", **{op.output[0]: fetch_real(op.output[0]) for op in stage.op})


def main(graph, folder):
    net = caffe2_pb2.NetDef()
    if graph.suffix == ".pbtxt":
        text_format.Parse(graph.read_text(), net)
    else:
        net.ParseFromString(graph.read_bytes())
    shapes = json.loads((folder / "shapes.json").read_text())
    if shapes:
        inputs = {net.op[0].input[0]: random.standard_normal((1, 3, 224, 224)).astype(np.float32)}
    else:
        inputs = {"data": random.uniform(0, 255, (1, 3, *DETECTOR_SIZE)).astype(np.float32)}
        inputs.update(im_info=np.float32([[*DETECTOR_SIZE, 1.25]]), anchor=ANCHORS)
    for name, array in inputs.items():
        workspace.FeedBlob(name, array)
    weights = seed(list(flattened(net)), shapes)
    db = {"db": str(folder / "weights.minidb"), "db_type": "minidb", "absolute_path": True}
    workspace.RunOperatorOnce(core.CreateOperator("Save", weights, [], **db))
    for name in net.external_input:
        workspace.CreateBlob(name)
    workspace.RunNetOnce(net)
    np.savez(folder / "inputs.npz", **inputs)
    expected = {name: workspace.FetchBlob(name) for name in net.external_output}
    if any(op.type == "Int8Quantize" for op in net.op):
        write_stages(list(flattened(net)), folder)
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
