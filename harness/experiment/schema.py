"""The keys of an experiment file."""

import math
import re
from collections import Counter
from itertools import product
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from harness.data.annotations import Orientation
from harness.data.formats import DATA_FORMATS
from harness.experiment.axes import AXES, Axis, section_base
from harness.experiment.fields import (
    Count,
    Fraction,
    Location,
    Name,
    Number,
    Seconds,
    Settings,
    Several,
    Sigmas,
    Word,
    as_list,
    name_in,
)
from harness.experiment.model_entry import ModelEntry, model_shorthand
from harness.experiment.patterns import entries_from_pattern
from harness.experiment.quoted import QuotedEntry
from harness.measure.timing import StoppingRule
from harness.models import zoo
from harness.passes.precisions import QUANTISED
from harness.support import limits
from harness.support.child import TimeLimit
from harness.support.errors import suggest

SHIPPED = ("comparison", "precision", "batch", "latency", "accuracy", "ablations", "int8")
"""The notebooks that come with harness."""
_FormatName = name_in(DATA_FORMATS)


class DatasetEntry(Settings):
    name: str | None = None
    annotations: Location | None = None
    images: Location | None = None
    split: Name | None = None
    format: _FormatName | None = None  # type: ignore[valid-type]
    limit: Count | None = None
    decoder: Word[Literal["auto", "cpu"]] = "auto"
    orientation: Word[Orientation] = "auto"
    sigmas: Sigmas | None = None

    @property
    def label(self) -> str:
        name = self.annotations.name if self.annotations else str(self.name)
        return f"{name} ({self.split})" if self.split else name

    @model_validator(mode="after")
    def _has_source(self) -> "DatasetEntry":
        if self.name is not None and self.name not in zoo.DATASETS:
            raise ValueError(
                f"'{self.name}' is not a known data set; {suggest(self.name, zoo.DATASETS)}. "
                f"For a folder, write ./{self.name}"
            )
        if not self.annotations and (self.images or not self.name):
            raise ValueError("needs `annotations`, or the `name` of a known data set")
        # The user's own files replace a named set, so `--set` can swap them in, and do not take its name.
        return self.model_copy(update={"name": None}) if self.annotations else self


def dataset_shorthand(value: object) -> object:
    """A word is a known data set's name, unless it looks like a path."""
    if isinstance(value, Path) or (isinstance(value, str) and re.search(r"[./\\]", value)):
        return {"annotations": value}
    return {"name": value} if isinstance(value, str) else value


class Calibration(section_base("calibration")):  # type: ignore[misc]
    images: Location | None = None
    held_out: bool = False
    count: Count = 200
    percentile: Annotated[Number, Field(gt=0, le=100)] = 99.999
    budget: Fraction = 0.01
    equalise: bool = True
    split_activations: Word[Literal["auto"]] | bool = "auto"


class Postprocess(section_base("postprocess")):  # type: ignore[misc]
    pass


class Sweep(section_base("sweep")):  # type: ignore[misc]
    pass


class Build(section_base("build")):  # type: ignore[misc]
    pass


class Timing(section_base("timing")):  # type: ignore[misc]
    images: Count = 64
    warmup_seconds: Seconds = StoppingRule.warmup_seconds
    samples: Count | None = StoppingRule.samples
    seconds: Seconds = StoppingRule.seconds
    min_samples: Count = StoppingRule.min_samples
    tolerance: Fraction = StoppingRule.tolerance
    min_seconds: Seconds = StoppingRule.min_seconds

    @property
    def rule(self) -> StoppingRule:
        return StoppingRule(**self.model_dump(include=set(vars(StoppingRule()))))


class Timeout(Settings):
    """0 is no limit."""

    trial_seconds: Seconds = 0
    build_seconds: Seconds = 7200
    stall_seconds: Seconds = 900

    def limit(self, key: Literal["trial_seconds", "build_seconds", "stall_seconds"]) -> TimeLimit:
        return TimeLimit(getattr(self, key), f"timeout.{key}")


def timeout_shorthand(value: object) -> object:
    return {"trial_seconds": value} if isinstance(value, str | int | float) else value


class NotebookEntry(Settings):
    """One of those shipped, by name, or the user's own, by path."""

    name: str | None = None
    path: Location | None = None
    parameters: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _has_source(self) -> "NotebookEntry":
        if self.path is None and self.name not in (known := ("default", *SHIPPED)):
            raise ValueError(
                f"'{self.name}' is neither a shipped notebook nor a path; {suggest(str(self.name), known)}"
            )
        for key in self.parameters:
            if not key.isidentifier() or iskeyword(key) or key in ("results", "figures"):
                raise ValueError(f"'{key}' cannot be the name of a parameter")
        return self


def notebook_shorthand(value: object) -> object:
    return (
        {"path" if str(value).endswith(".ipynb") else "name": value}
        if isinstance(value, str | Path)
        else value
    )


class Report(Settings):
    notebooks: Several[Annotated[NotebookEntry, BeforeValidator(notebook_shorthand)]] = [
        NotebookEntry(name="default")
    ]
    pictures: Annotated[int, Field(ge=0)] = 100


class Experiment(Settings):
    name: Name = "experiment"
    models: Several[Annotated[ModelEntry, BeforeValidator(model_shorthand)]]
    dataset: Annotated[DatasetEntry | None, BeforeValidator(dataset_shorthand)] = None
    calibration: Calibration | None = None
    postprocess: Postprocess = Postprocess()
    sweep: Sweep = Sweep()
    build: Build = Build()
    timing: Timing = Timing()
    timeout: Annotated[Timeout, BeforeValidator(timeout_shorthand)] = Timeout()
    report: Report = Report()
    quoted: Annotated[list[QuotedEntry], BeforeValidator(as_list)] | None = None

    @field_validator("models")
    @classmethod
    def _distinct(cls, entries: list[ModelEntry]) -> list[ModelEntry]:
        models = [model for entry in entries for model in entries_from_pattern(entry)]
        for label, count in Counter(model.label for model in models).items():
            if count > 1:
                raise ValueError(f"two models are called '{label}'; give each its own `name`")
        return models

    def values(self, axis: Axis, model: ModelEntry) -> list[Any]:
        """Return those that a model's trials take. Its own keys replace the experiment's."""
        own = {**model.given(), **model.postprocess.given()}.get(axis.name)
        general = getattr(getattr(self, axis.section) or Calibration(), axis.name)
        return list(dict.fromkeys(as_list(general if own is None else own)))

    @model_validator(mode="after")
    def _within_limit(self) -> "Experiment":
        count = 0
        for model, precision in product(self.models, set(self.sweep.precision)):
            axes = (
                x for x in AXES if x.name != "precision" and (precision in QUANTISED or not x.quantised_only)
            )
            count += math.prod(len(self.values(axis, model)) for axis in axes)
        if count > limits.TRIALS:
            raise ValueError(
                f"the sweep has {count:,} trials, but the limit is {limits.TRIALS:,}; split it up"
            )
        return self
