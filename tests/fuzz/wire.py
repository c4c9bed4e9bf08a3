"""Just enough of the protocol buffer format to write Caffe2's files."""

import struct


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """A list repeats the field."""
    if isinstance(value, list | tuple):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def argument(name, value):
    """Bytes are a nested net."""
    if isinstance(value, list):
        return field(1, name) + field({float: 5, int: 6, str: 7}[type(value[0])] if value else 6, value)
    return field(1, name) + field({float: 2, int: 3, str: 4, bytes: 8}[type(value)], value)


def operator(kind, inputs, outputs, **arguments):
    """A net of one operator. Nets that are joined are one net."""
    listed = [argument(name, value) for name, value in arguments.items()]
    return field(2, field(1, inputs) + field(2, outputs) + field(4, kind) + field(5, listed))


def minidb_record(key, tensor):
    blob = field(1, key.split("#")[0]) + field(2, "Tensor") + field(3, tensor)
    return struct.pack("<II", len(key), len(blob)) + key.encode() + blob
