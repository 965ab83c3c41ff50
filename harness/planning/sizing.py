"""At which sizes a trial is built, timed and scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.data.dataset import Dataset
from harness.data.images import image_sizes
from harness.experiment.axes import ProfileEntry, ProfileRange
from harness.planning.graph_making import PreparedGraph
from harness.planning.inputs import CheckedModel
from harness.planning.resizable import Resizable
from harness.planning.sweep import Trial
from harness.support.errors import InputError
from harness.tasks.boxes.head import Head
from harness.tasks.boxes.levels import LevelHead
from harness.tasks.boxes.postprocess import AnyHead
from harness.tasks.boxes.resized import resized_levels
from harness.tasks.preprocess import Size
from harness.tasks.sizes import OwnShape, SizeRange, range_of


@dataclass(frozen=True)
class Sizing:
    timed: CheckedModel
    built: CheckedModel
    """It is at the size that the engine is tuned for."""
    sizes: SizeRange | None = None
    own_shape: OwnShape | None = None
    note: str | None = None
    reason_to_skip: str | None = None

    def head(self, own: AnyHead, prepared: PreparedGraph) -> AnyHead:
        """From the model's `own` head, return the one that reads the prepared graph at the timed size."""
        if self.sizes and isinstance(prepared.head, LevelHead):
            return resized_levels(prepared.head, self.timed.size)
        if prepared.head and isinstance(own, Head):
            return replace(own, packed=prepared.head.packed)
        return prepared.rows or prepared.head or own


class SizePlanner:
    def __init__(self, profiles: Sequence[ProfileEntry]) -> None:
        self._ranges = [x.sizes for x in profiles if isinstance(x, ProfileRange) and x.sizes]
        self._models: dict[str, Resizable | str] = {}
        """By name, each with a free size, or else why it has none."""
        self._images: list[Size] = []

    def check(self, model: CheckedModel) -> None:
        """A model that runs at one size only is skipped in a range. One that has a wrong size is an error."""
        label, own_shape = model.entry.label, model.entry.preprocess.own_shape
        if not (own_shape or (self._ranges and not model.engine)):
            return
        try:
            free = self._models[label] = self._models.get(label) or Resizable(model)
        except InputError as error:
            if own_shape:
                raise InputError(f"{error}. So it cannot have `own_shape`") from None
            free = self._models[label] = str(error).removeprefix(f"{model.files.path}: ")
        if isinstance(free, Resizable):
            for size in (size for sizes in self._ranges for size in sizes):
                free.at(size)
            if own_shape:
                free.own_shape(model)

    def sizing(self, model: CheckedModel, trial: Trial, dataset: Dataset) -> Sizing:
        sizes, rule, note = trial.sizes, None, None
        if not (sizes or trial.own_shape):
            return Sizing(model, model)
        if isinstance(free := self._models[model.entry.label], str):
            return Sizing(model, model, reason_to_skip=free)
        if trial.own_shape:
            self._images = self._images or [Size(*size) for size in image_sizes(dataset.files)]
            rule = replace(free.own_shape(model), within=sizes)
            seen = range_of(shapes := list(map(rule.size_for, self._images)))
            model, sizes = replace(free.at(seen.opt), note=model.note), sizes or seen
            note = (
                f"{model.entry.label}: the images have {len(set(shapes))} shapes between {seen.min} and "
                f"{seen.max}, and the times are for the median one, {seen.opt}."
            )
        assert sizes
        fixed = free.fixed_batch(sizes.min, trial.range.max)
        if fixed and {trial.range.min, trial.range.max} != {fixed.batch}:
            reason = f"in a range of sizes it runs only at batch {fixed.batch}: {fixed.reason}"
            return Sizing(model, model, reason_to_skip=reason)
        return Sizing(model, free.at(sizes.opt), sizes, rule, note)
