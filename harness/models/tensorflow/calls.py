"""An operator's inputs as a file lists them, which may be too few or too many."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

from harness.models.tensorflow.network import Network, Tensor
from harness.support.errors import InputError


@dataclass(frozen=True)
class BaseCall:
    inputs: list[Tensor]
    name: str = field(default="", kw_only=True)

    @property
    def x(self) -> Tensor:
        return self.input(0)

    def input(self, index: int) -> Tensor:
        if not -len(self.inputs) <= index < len(self.inputs):
            raise InputError(f"'{self.name}' has too few inputs: {len(self.inputs)}")
        return self.inputs[index]

    def settings(self, count: int) -> list[Tensor]:
        """Return the inputs after the first."""
        if len(self.inputs) != count + 1:
            raise InputError(f"'{self.name}' should have {count + 1} inputs, not {len(self.inputs)}")
        return self.inputs[1:]


def binary(operator: str) -> Callable[[Network, BaseCall], Tensor]:
    """Return a converter that joins all inputs, from the left, with an ONNX operator."""
    return lambda net, call: reduce(lambda a, b: net.binary(operator, a, b), call.inputs[1:], call.x)
