"""Limits on input, each well above real use. Each is checked before the time or memory that it guards."""

from collections.abc import Sequence

from harness.support.errors import InputError

TRIALS = 20_000
YAML_BYTES = 2 << 20
YAML_DEPTH = 32
YAML_ALIASES = 1000
YAML_VALUES = 100_000
"""With every alias written out."""
IMAGE_PIXELS = 178_956_970
"""Pillow's own, so that it need not be changed for the whole process."""

MAX_FILE_BYTES = 2**31
"""Of an ONNX, TFLite, GraphDef or .weights file. Neither protobuf nor a flatbuffer can address more."""
MAX_WTS_BYTES = 5_000_000_000
"""A .wts file takes nine for each weight."""
MAX_TEXT_BYTES = 2_000_000
"""Of a cfg, a DeepStream config, or the class names inside a model."""
MAX_TABLE_BYTES = 50_000_000
"""Of a calibration table."""

MAX_LAYERS = 10_000
"""The sections of a cfg, after [net]."""
MAX_NODES = 200_000
"""Those of a GraphDef or an ONNX graph, those that a cfg becomes, or TFLite's operators or tensors."""
MAX_LINKS = 1_000_000
"""The inputs and outputs of all nodes together."""
MAX_FAN = 4096
"""The inputs, or the outputs, of one layer or node."""
MAX_WEIGHTS = 500_000_000
"""An ONNX file holds at most 2 GiB."""
MAX_CONSTANTS, CONSTANTS_PER_BYTE = 100_000_000, 10
"""The values that an import unpacks or folds: so many, and so many more for each byte of the file."""

MAX_SIDE = 16384
"""Of the input, in pixels."""
MAX_BATCH = 65535
"""The batch is a CUDA grid's second dimension."""
MAX_ELEMENTS = 2_000_000_000
"""In one tensor, for one image. TensorRT 8.6 and our kernels count them in 32 bits."""
MAX_RANK = 32
MAX_CHANNELS = 1_000_000
"""Of a layer of a cfg."""
MAX_WINDOW = 4096
"""The size, stride, dilation or padding of a convolution, pool or upsampling, in pixels."""

MAX_CLASSES = 100_000
MAX_ANCHORS = 1000
"""Of one head of a cfg."""
MAX_DETECTIONS = 1_000_000
"""For one image."""


def excess(subject: str, value: int, limit: int, unit: str) -> str:
    return f"{subject} {value:,} {unit}, but the limit is no more than {limit:,} {unit}"


def require_within(subject: str, value: int, limit: int, unit: str) -> None:
    """`subject` ends in a verb, as in `it has`."""
    if value > limit:
        raise InputError(excess(subject, value, limit, unit))


def require_sides(sides: Sequence[int], subject: str = "its input") -> None:
    require_within(f"{subject} has a side of", max(sides), MAX_SIDE, "pixels")
