"""A value with its 95% confidence interval."""

from typing import NamedTuple

Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """The distance to the further end."""
        return max(self.value - self.low, self.high - self.value)
