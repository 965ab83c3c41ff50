"""From a sweep's axes to its trials."""

from collections.abc import Mapping
from itertools import product
from types import SimpleNamespace
from typing import Any

from harness.backends.base import BuildOptions, Platform, Profile
from harness.backends.table import BACKENDS
from harness.experiment.axes import AXES, LABELLED, ProfileEntry, ProfileRange, axes_of
from harness.experiment.schema import Experiment
from harness.measure.timing import Load
from harness.passes.precisions import PRECISIONS, QUANTISED
from harness.tasks.preprocess import Size
from harness.tasks.sizes import SizeRange


class Trial(SimpleNamespace):
    """A model's name, and a value of each axis under the name of its row field."""

    model: str
    size: Size | None
    """None leaves the model at its own."""
    profile: str
    """`static`, `dynamic` or `min/opt/max`, perhaps with sizes."""
    range: Profile
    sizes: SizeRange | None
    own_shape: bool
    swept: tuple[str, ...]
    """The fields among `LABELLED` that have several values."""

    def section(self, section: str) -> dict[str, Any]:
        """Return its values under their keys in the experiment file."""
        return {axis.name: getattr(self, axis.field) for axis in axes_of(section)}

    @property
    def load(self) -> Load:
        return Load(**self.section("timing"))

    @property
    def build(self) -> BuildOptions:
        values = self.section("build")
        return BuildOptions(side_by_side=values.pop("jobs") > 1, **values)

    def __str__(self) -> str:
        shape = f"batch {self.batch}, profile {self.profile}, plugins {self.plugins}"
        precision = f"{self.precision} by {self.calibration}" if self.calibration else self.precision
        model = f"{self.model} at {self.size}" if self.size else self.model
        labels = (LABELLED[field].named(getattr(self, field)) for field in self.swept)
        return ", ".join(filter(None, (model, self.backend, precision, shape, str(self.load), *labels)))


def expand(
    experiment: Experiment,
    platforms: Mapping[str, Platform],
    auto: str = "auto",
    fixed: Mapping[str, Mapping[str, list[Any]]] | None = None,
) -> list[Trial]:
    """`auto` is what `plugins: auto` becomes on a backend that can hold them, unless they are needed
    for several thresholds or sizes.

    `fixed` has, by model and row field, the values that a model's file puts in place of the experiment's.
    """
    trials = {}
    for model in experiment.models:
        lists = {axis.field: experiment.values(axis, model) for axis in AXES}
        lists |= (fixed or {}).get(model.label, {})
        swept = tuple(field for field in LABELLED if len(lists[field]) > 1)
        grid = any(axis.field in swept for axis in axes_of("postprocess"))
        ranged = any(isinstance(x, ProfileRange) and x.sizes for x in lists["profile"])
        own_shape = bool(model.preprocess.own_shape)
        attached = grid or ranged or own_shape
        for values in product(*lists.values()):
            trial = Trial(
                model=model.label, swept=swept, own_shape=own_shape, **dict(zip(lists, values, strict=True))
            )
            trial.backend = platforms["auto"].backend if trial.backend == "auto" else trial.backend
            _settle_profile(trial, max(lists["batch"]))
            if trial.plugins == "auto":
                trial.plugins = auto if BACKENDS[trial.backend].holds_plugins and not attached else "attached"
            for axis in AXES:
                if axis.quantised_only and trial.precision not in QUANTISED:
                    setattr(trial, axis.field, None)
                elif axis.gpu_only and not BACKENDS[trial.backend].on_gpu:
                    setattr(trial, axis.field, axis.usual)
            trials[tuple(vars(trial).values())] = trial
    return list(trials.values())


def _settle_profile(trial: Trial, largest: int) -> None:
    """Replace the experiment's entry with its name and its ranges."""
    entry: ProfileEntry = vars(trial)["profile"]
    static = Profile(trial.batch, trial.batch, trial.batch)
    if isinstance(entry, ProfileRange):
        name = f"{entry.min}/{entry.opt}/{entry.max}" if entry.batches else ""
        trial.range, trial.sizes = entry.batches or static, entry.sizes
    else:
        name, trial.sizes = entry, None
        trial.range = static if entry == "static" else Profile(1, largest, largest)
    if sizes := trial.sizes or ("own shapes" if trial.own_shape else None):
        name = str(sizes) if name in ("", "static") else f"{name} at {sizes}"
    trial.profile = name


def reason_to_skip(
    trial: Trial, platform: Platform | None, has_table: bool = False, size: Size | None = None
) -> str | None:
    """`size` is the model's, if that is known."""
    backend, precision = BACKENDS[trial.backend], PRECISIONS[trial.precision]
    if not trial.range.min <= trial.batch <= trial.range.max:
        return f"batch {trial.batch} is outside the profile's range of {trial.range.min} to {trial.range.max}"
    size = None if trial.own_shape else size or trial.size
    if trial.sizes and size and not trial.sizes.holds(size):
        return f"size {size} is outside the profile's range of {trial.sizes.min} to {trial.sizes.max}"
    if (trial.sizes or trial.own_shape) and trial.plugins == "engine":
        return "plugins inside an engine are compiled for one input size; use `plugins: attached`"
    if trial.plugins == "engine" and not backend.holds_plugins:
        return f"{trial.backend} cannot hold plugins in its engines; use `plugins: attached`"
    if precision.needs_tf32 and platform and not platform.has_tf32:
        return f"TF32 is not available on {platform.device}; it needs an NVIDIA GPU from Ampere on"
    if precision.quantised and backend.cannot_quantise:
        return backend.cannot_quantise
    if trial.load.flush_l2 and trial.load.streams > 1:
        return "flushing L2 on one stream would take time from the others"
    if trial.calibration == "tensorrt" and platform and not (platform.has_calibrator or has_table):
        return "only TensorRT 8.6 and 10 have a calibrator of their own; give the model a `calibration_table`"
    return None
