"""Reading a `PluginField`, also through the bindings that get it wrong."""

import ctypes
from typing import Any

import numpy as np

from harness.support.arrays import Ints
from harness.support.errors import HarnessError


class _Field(ctypes.Structure):
    """`nvinfer1::PluginField`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("length", ctypes.c_int32),
    )


def words_from_field(trt: Any, field: Any) -> Ints:
    """Return a copy of a field's int32 values.

    The bindings before 10.16 were built with a pybind11 that takes NumPy 2's item size for 0, so their
    `data` repeats the first value. Then the values are read from where the C++ object points.
    """
    known = np.arange(2, dtype=np.int32)
    probe = trt.PluginField("probe", known, trt.PluginFieldType.INT32)
    if np.array_equal(probe.data, known):
        return np.array(field.data, np.int32)
    if (_native(probe).data, _native(probe).length) != (known.ctypes.data, len(known)):
        raise HarnessError(
            f"TensorRT {trt.__version__} misreads a plugin's fields with NumPy {np.__version__}; "
            "run pip install 'numpy<2', or use TensorRT 10.16 or later"
        )
    return np.frombuffer(ctypes.string_at(_native(field).data, 4 * field.size), np.int32).copy()


def _native(field: Any) -> _Field:
    """In a pybind11 instance, the pointer to the C++ object follows Python's own header."""
    return ctypes.POINTER(_Field).from_address(id(field) + object.__basicsize__).contents
