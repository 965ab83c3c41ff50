"""A .tflite file as a float network. Quantised weights are dequantised, and activations kept in range."""

import math
import struct
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from harness.models.reading import naming_file, read_model_file
from harness.models.tensorflow.lite_metadata import operator_code, read_labels, read_normalisation
from harness.models.tensorflow.lite_operators import FUSED_BOUNDS, OPERATORS, Call
from harness.models.tensorflow.network import UNBOUNDED, Network, Tensor
from harness.models.tensorflow.ssd import OPERATOR, Ssd
from harness.support.errors import InputError
from harness.support.limits import MAX_FAN, MAX_LINKS, MAX_NODES, MAX_RANK, MAX_WEIGHTS, require_within
from harness.tasks.boxes.ssd import DetectionPostProcess

_TYPES = {
    getattr(tflite.TensorType, name.upper()): np.dtype(name).newbyteorder("<")
    for name in ("float32", "float16", "int8", "uint8", "int16", "int32", "int64")
}
_OPTIONS = {code: name for name, code in vars(tflite.BuiltinOptions).items() if isinstance(code, int)}


@np.errstate(all="ignore")  # Weights are checked once they are dequantised and folded.
def read_tflite(path: Path) -> Ssd:
    data = read_model_file(path, "a TFLite model")
    if data[4:8] != b"TFL3":
        raise InputError(f"{path}: not a TFLite model: it starts with {data[:16]!r}")
    with naming_file(path), _following_offsets():
        return _Reader(data).read()


@contextmanager
def _following_offsets() -> Iterator[None]:
    """A flatbuffer is parsed field by field as it is used, so only its origin tells the parser's error."""
    try:
        yield
    except (struct.error, IndexError, TypeError, ValueError, AssertionError) as error:
        modules = [frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not any(module.startswith(("flatbuffers.", "tflite.")) for module in modules):
            raise
        raise InputError(f"the file is damaged or cut short: {error}") from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data, 0)
        self._graph = self._item(self._model, "Subgraphs", 0)
        require_within("it has", self._graph.OperatorsLength(), MAX_NODES, "operators")
        require_within("it has", self._graph.TensorsLength(), MAX_NODES, "tensors")
        if self._graph.InputsLength() != 1:
            raise InputError(f"it should have one input, the image, but has {self._graph.InputsLength()}")
        self._image = self._item(self._graph, "Tensors", self._graph.Inputs(0))
        self._net = Network(_shape(self._image), len(data))
        self._tensors = {self._graph.Inputs(0): self._net.input}
        self._operators = list(self._named_operators())
        self._readers = Counter(
            index for _, item in self._operators for index in _listed(item.InputsAsNumpy())
        )

    @staticmethod
    def _item(table: Any, vector: str, index: int) -> Any:
        """The generated code does not check an index."""
        if not 0 <= index < getattr(table, f"{vector}Length")():
            raise InputError(f"the file is damaged: it has no entry {index} in {vector}")
        return getattr(table, vector)(index)

    def _named_operators(self) -> Iterator[tuple[str, Any]]:
        links = 0
        for index, operator in enumerate(map(self._graph.Operators, range(self._graph.OperatorsLength()))):
            fans = operator.InputsLength(), operator.OutputsLength()
            links += sum(fans)
            require_within(f"operator {index} has", max(fans), MAX_FAN, "inputs or outputs")
            require_within("its operators have", links, MAX_LINKS, "inputs and outputs")
            entry = self._item(self._model, "OperatorCodes", operator.OpcodeIndex())
            code = operator_code(entry)
            name = tflite.BUILTIN_OPCODE2NAME.get(code, f"with the code {code}")
            if name == "CUSTOM":
                name = (entry.CustomCode() or b"")[:200].decode(errors="replace")
            yield name, operator

    def read(self) -> Ssd:
        operators = self._operators
        names = [name for name, _ in operators]
        end = names.index(OPERATOR) if OPERATOR in names else len(names)
        for index, name in enumerate(names[:end]):
            if name not in OPERATORS:
                advice = "; use the file from before the Edge TPU compiler" if "edgetpu" in name else ""
                raise InputError(f"unknown operator {name} (operator {index}){advice}")
        if end == len(names):
            raise InputError(f"it does not end in {OPERATOR}, so nothing says how to decode its outputs")
        for index, (name, operator) in enumerate(operators[:end]):
            self._net.graph.enter(f"{index}_{name}", name)
            self._convert(name, operator)

        last = operators[end][1]
        attributes = _options(last.CustomOptionsAsNumpy().tobytes()) if last.CustomOptionsLength() else {}
        normalisation = self._normalisation()
        if not {np.size(part) for part in normalisation} <= {1, 3}:
            raise InputError(
                "its metadata should have one mean and spread, or one for each of three channels"
            )
        offsets, divisors = (tuple(np.broadcast_to(part, 3).tolist()) for part in normalisation)
        mean, spread = np.array([offsets, divisors], np.float32)
        if not np.isfinite((np.array([[0], [255]], np.float32) - mean) / spread).all():
            raise InputError(f"its input cannot be normalised with the mean {offsets} and spread {divisors}")
        return Ssd(
            "tflite", self._net, self._inputs(last), attributes, offsets, divisors, read_labels(self._data)
        )

    def _normalisation(self) -> tuple[Any, Any]:
        """An integer input takes raw pixels, less 128 if it is signed; its quantisation does the rest."""
        kind = self._type(self._image)
        if kind.kind == "f":
            return read_normalisation(self._metadata()) or (127.5, 127.5)
        scale, zero = _quantisation(self._image) or (np.ones(1), np.zeros(1))
        if not scale[0]:
            raise InputError("its input has a quantisation scale of 0")
        return float(zero[0] - np.iinfo(kind).min), 1 / float(scale[0])

    def _metadata(self) -> bytes:
        entries = map(self._model.Metadata, range(self._model.MetadataLength()))
        return next(
            (self._buffer(item.Buffer()) for item in entries if item.Name() == b"TFLITE_METADATA"), b""
        )

    def _convert(self, name: str, operator: Any) -> None:
        options, table, scope = None, operator.BuiltinOptions(), self._net.graph.scope
        if table is not None and (kind := operator.BuiltinOptionsType()):
            if kind not in _OPTIONS:
                raise InputError(f"the file is damaged: '{scope}' has options of the unknown kind {kind}")
            options = getattr(tflite, _OPTIONS[kind])()
            options.Init(table.Bytes, table.Pos)
        if not (indices := _listed(operator.OutputsAsNumpy())):
            raise InputError(f"the file is damaged: '{scope}' has no output")
        targets = [self._item(self._graph, "Tensors", index) for index in indices]
        call = Call(self._inputs(operator), options, list(map(self._type, targets)), name=scope)
        result = OPERATORS[name](self._net, call)
        if len(results := result if isinstance(result, list) else [result]) != len(indices):
            raise InputError(f"the file is damaged: '{scope}' cannot have {len(indices)} outputs")
        fused = getattr(options, "FusedActivationFunction", lambda: 0)()
        for index, target, y in zip(indices, targets, results, strict=True):
            self._tensors[index] = self._limited(y, fused, target).read_by(self._readers[index])

    def _limited(self, y: Tensor, fused: int, target: Any) -> Tensor:
        """Apply the fused activation, and the range of a quantised tensor, in which a ReLU6 may be hidden."""
        if fused == tflite.ActivationFunctionType.TANH:
            y, fused = self._net.unary("Tanh", y, (-1, 1)), 0
        if fused not in FUSED_BOUNDS:
            raise InputError(f"'{self._net.graph.scope}' has the unknown fused activation {fused}")
        (low, high), slack = FUSED_BOUNDS[fused], 0.0
        if self._type(target).kind in "iu" and (quantisation := _quantisation(target)):
            scale, zero, limits = (
                float(quantisation[0][0]),
                int(quantisation[1][0]),
                np.iinfo(self._type(target)),
            )
            low, high = max(low, (limits.min - zero) * scale), min(high, (limits.max - zero) * scale)
            slack = 1.001 * scale
        return y if (low, high) == UNBOUNDED else self._net.clamp(y, low, high, slack)

    def _inputs(self, operator: Any) -> list[Tensor]:
        indices = [index for index in _listed(operator.InputsAsNumpy()) if index != -1]
        for index in indices:
            if index not in self._tensors:
                self._tensors[index] = self._net.constant(
                    self._constant(self._item(self._graph, "Tensors", index))
                )
        return [self._tensors[index] for index in indices]

    def _constant(self, tensor: Any) -> NDArray[Any]:
        data, name = self._buffer(tensor.Buffer()), (tensor.Name() or b"").decode(errors="replace")
        if tensor.Sparsity() is not None:
            raise InputError(f"the tensor '{name}' is sparse, which is not supported")
        shape = _shape(tensor)
        if min(shape, default=0) < 0:
            raise InputError(f"the file is damaged: '{name}' has the shape {shape}")
        if not data and 0 not in shape:
            raise InputError(f"the tensor '{name}' is used before anything computes it")
        require_within(f"the tensor '{name}' has", math.prod(filter(None, shape)), MAX_WEIGHTS, "weights")
        if len(data) != math.prod(shape) * self._type(tensor).itemsize:
            raise InputError(f"the file is damaged or cut short: '{name}' has {len(data)} bytes for {shape}")
        values = np.frombuffer(data, self._type(tensor)).reshape(shape)
        if values.dtype.kind == "f":
            return values.astype(np.float32)
        if not (quantisation := _quantisation(tensor)):
            return values
        # Some converters give a bias the quantised dimension of its kernel.
        axis = min(tensor.Quantization().QuantizedDimension(), max(values.ndim - 1, 0))
        if axis < 0 or not {part.size for part in quantisation} <= {1, *shape[axis : axis + 1]}:
            raise InputError(f"the quantisation of the tensor '{name}' does not suit its shape, {shape}")
        scale, zero = (part.reshape(-1, *[1] * (values.ndim - 1 - axis)) for part in quantisation)
        real: NDArray[np.float32] = ((values - zero) * scale).astype(np.float32).reshape(shape)
        return real

    def _buffer(self, index: int) -> bytes:
        buffer = self._item(self._model, "Buffers", index)
        if buffer.Offset() > 1:  # Large models keep their buffers after the flatbuffer.
            return self._data[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return bytes(buffer.DataAsNumpy()) if buffer.DataLength() else b""

    @staticmethod
    def _type(tensor: Any) -> np.dtype[Any]:
        if tensor.Type() not in _TYPES:
            raise InputError(
                f"the tensor {tensor.Name()!r} has the type {tensor.Type()}, which is not supported"
            )
        return _TYPES[tensor.Type()]


def _listed(vector: Any) -> list[int]:
    """The generated code gives 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else [int(item) for item in vector]


def _shape(tensor: Any) -> list[int]:
    require_within("a tensor has", tensor.ShapeLength(), MAX_RANK, "dimensions")
    return _listed(tensor.ShapeAsNumpy())


def _options(data: bytes) -> dict[str, Any]:
    """Read only the operator's numbers. Other values may hold themselves, or each other many times over."""
    root, options = flexbuffers.GetRoot(data), {}
    if not root.IsMap:
        raise InputError(f"the file is damaged: the options of {OPERATOR} are not a map")
    for item in fields(DetectionPostProcess):
        with suppress(KeyError):
            value = root.AsMap[item.name]
            options[item.name] = value.Value if value.IsNumeric or value.IsBool else None
    return options


def _quantisation(tensor: Any) -> tuple[NDArray[np.float32], NDArray[np.int64]] | None:
    parameters = tensor.Quantization()
    if parameters is None or not parameters.ScaleLength() or not parameters.ScaleAsNumpy().any():
        return None
    scale = parameters.ScaleAsNumpy()
    if not 0 <= scale.min() <= scale.max() < math.inf:
        raise InputError(f"the tensor {tensor.Name()!r} has a scale that is negative, NaN or infinite")
    return scale, parameters.ZeroPointAsNumpy() if parameters.ZeroPointLength() else np.zeros(1, np.int64)
