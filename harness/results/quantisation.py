"""A trial's `quantisation.json`: how its INT8 graph came about."""

from pathlib import Path

from pydantic import TypeAdapter

from harness.passes.int8.record import Quantisation
from harness.results.store import read_stored

QUANTISATION = "quantisation.json"


_QUANTISATION = TypeAdapter(Quantisation)


def read_quantisation(trial: Path) -> Quantisation | None:
    return read_stored(trial / QUANTISATION, _QUANTISATION)
