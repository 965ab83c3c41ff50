"""The part of TensorFlow's GraphDef messages that we read, and their attributes as Python values."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from harness.support.errors import InputError
from harness.support.limits import MAX_NODES, MAX_RANK, MAX_WEIGHTS, require_within

# Each field is a number and a type; a star marks one that repeats.
_MESSAGES = {
    "Graph": {"node": (1, "Node*")},
    "Node": {"name": (1, "string"), "op": (2, "string"), "input": (3, "string*"), "attr": (5, "Entry*")},
    "Entry": {"key": (1, "string"), "value": (2, "Value")},
    "Value": {
        "list": (1, "List"), "s": (2, "bytes"), "i": (3, "int64"), "f": (4, "float"), "b": (5, "bool"),
        "type": (6, "int32"), "shape": (7, "Shape"), "tensor": (8, "Tensor"),
    },
    "List": {"i": (3, "int64*")},
    "Shape": {"dim": (2, "Dim*")},
    "Dim": {"size": (1, "int64")},
    "Tensor": {
        "dtype": (1, "int32"), "shape": (2, "Shape"), "content": (4, "bytes"), "floats": (5, "float*"),
        "doubles": (6, "double*"), "ints": (7, "int32*"), "longs": (10, "int64*"), "halves": (13, "int32*"),
    },
}  # fmt: skip
FLOAT, UINT8 = 1, 4
TYPES = {FLOAT: "<f4", 2: "<f8", 3: "<i4", UINT8: "u1", 9: "<i8", 19: "<f2"}
_KINDS = {
    key: field
    for field, keys in {
        "list": "strides ksize dilations explicit_paddings squeeze_dims",
        "s": "padding data_format",
        "i": "axis num_split num_bits begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
        "f": "alpha epsilon min max",
        "b": "is_training keep_dims narrow_range align_corners half_pixel_centers",
        "type": "dtype DstT",
        "shape": "shape",
        "tensor": "value",
    }.items()
    for key in keys.split()
}
"""The field of `Value` that holds each attribute that the operators read."""


@cache
def _graph_class() -> Any:
    field, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="graph")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, declared) in fields.items():
            kind, label = (
                declared.rstrip("*"),
                field.LABEL_REPEATED if "*" in declared else field.LABEL_OPTIONAL,
            )
            item = described.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                item.type, item.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                item.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Graph"))


def parse_nodes(data: bytes) -> list[Any]:
    try:
        nodes = _graph_class().FromString(data).node
    except DecodeError:
        raise InputError("not a binary GraphDef, or one that is cut short") from None
    require_within("it has", len(nodes), MAX_NODES, "nodes")
    texts = (text for node in nodes for text in (node.name, node.op, *node.input))
    if not nodes or not all(isinstance(text, str) for text in texts):
        raise InputError("not a frozen GraphDef: it has no nodes. A SavedModel must be converted to .tflite")
    return list(nodes)


def read_attributes(node: Any) -> dict[str, Any]:
    """A tensor becomes a function that unpacks it, once its argument has allowed that many values."""
    attributes = {}
    for entry in node.attr:
        for field, value in entry.value.ListFields():
            if _KINDS.get(entry.key, field.name) != field.name:
                raise InputError(f"the attribute {entry.key} of '{node.name}' is of the wrong kind")
            attributes[entry.key] = _READERS[field.name](value) if field.name in _READERS else value
    return attributes


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def _shape(shape: Any) -> list[int]:
    return [dim.size for dim in shape.dim]


def _array(tensor: Any, allow: Callable[[int], None]) -> NDArray[Any]:
    require_within("a constant has", len(tensor.shape.dim), MAX_RANK, "dimensions")
    shape = _shape(tensor.shape)
    if tensor.dtype not in TYPES or min(shape, default=0) < 0:
        raise InputError(
            f"a constant has the type {tensor.dtype} and the shape {shape}, which is not supported"
        )
    dtype, size = np.dtype(TYPES[tensor.dtype]), math.prod(shape)
    require_within("a constant has", math.prod(filter(None, shape)), MAX_WEIGHTS, "weights")
    allow(size)
    if len(tensor.content) % dtype.itemsize:
        raise InputError(f"a constant of the shape {shape} holds {len(tensor.content)} bytes")
    if tensor.content:
        values = np.frombuffer(tensor.content, dtype)
    elif tensor.halves:
        values = np.array(tensor.halves).astype("<u2").view("<f2").astype(dtype)
    else:
        values = np.array([*tensor.floats, *tensor.doubles, *tensor.ints, *tensor.longs] or [0]).astype(dtype)
    values = values.astype(np.float32) if dtype.kind == "f" else values
    if not tensor.content and len(values) == 1:
        return np.broadcast_to(values[0], shape)
    if not tensor.content and len(values) < size:  # The last value stands for all that are missing.
        values = np.pad(values, (0, size - len(values)), "edge")
    if size and len(values) != size:
        raise InputError(f"a constant of the shape {shape} holds {len(values)} values")
    return values[:size].reshape(shape)


_READERS: dict[str, Callable[[Any], Any]] = {
    "list": lambda item: list(item.i),
    "shape": _shape,
    "tensor": lambda item: partial(_array, item),
    "s": _text,
}
