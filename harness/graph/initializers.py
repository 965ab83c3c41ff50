"""Putting weights into an ONNX graph."""

from typing import Any

import onnx
from numpy.typing import NDArray


def add_initializer(graph: onnx.GraphProto, name: str, values: NDArray[Any]) -> None:
    """The tensor is made in place. Appending one from `numpy_helper` would copy its data three more times."""
    graph.initializer.add(
        name=name,
        dims=values.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(values.dtype),
        raw_data=values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes(),
    )
