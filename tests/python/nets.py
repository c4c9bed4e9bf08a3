"""Writing Caffe2 nets as text, and reading the arrays of a case."""

from urllib.parse import unquote

import numpy as np


def _argument(name, value):
    if isinstance(value, list):
        field = {int: "ints", float: "floats", str: "strings"}[type(value[0])]
        return f'arg {{ name: "{name}" {field}: {value} }}'
    if isinstance(value, bytes):
        escaped = "".join(f"\\{byte:03o}" for byte in value)
        return f'arg {{ name: "{name}" s: "{escaped}" }}'
    if isinstance(value, str) and name.endswith("_net"):
        return f'arg {{ name: "{name}" n {{ {value} }} }}'
    field = {int: "i", float: "f", str: "s"}[type(value)]
    return f'arg {{ name: "{name}" {field}: {value!r} }}'


def op(kind, inputs, outputs, fields="", **arguments):
    """op("FC", "x w b", "y", axis=2). `fields` are added as they are."""
    parts = [f"input: {inputs.split()} output: {outputs.split()} type: {kind!r} {fields}"]
    return f"op {{ {' '.join(parts + [_argument(*argument) for argument in arguments.items()])} }}\n"


def fill(name, array):
    return op("GivenTensorFill", "", name, shape=list(array.shape), values=array.ravel().tolist())


def write(path, operators):
    path.write_text("".join(operators))
    return path


def arrays(folder):
    return {unquote(file.stem): np.load(file) for file in folder.glob("*.npy")}
