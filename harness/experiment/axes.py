"""The table of sweep axes. The schema, the expansion into trials, rows, tables and figures all follow it.

An axis's section says where its value goes: `postprocess` to `Thresholds`, `timing` to `Load`, and `build` to
`BuildOptions` and so into the engine's key. Planning reads the others from the trial.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    create_model,
    model_validator,
)

from harness.backends.base import BuildOptions, Profile
from harness.backends.table import BACKENDS
from harness.experiment.fields import (
    Count,
    Fraction,
    InputSize,
    Number,
    Settings,
    Several,
    Word,
    lowered,
    name_in,
    spelt,
)
from harness.measure.timing import Load
from harness.passes.int8.ranges import Method
from harness.passes.precisions import FLOATING, PRECISIONS, SPELLINGS
from harness.support.limits import MAX_BATCH, MAX_DETECTIONS
from harness.tasks.boxes.head import Thresholds
from harness.tasks.sizes import SizeRange


def _method(value: object) -> object:
    """Accept min-max for minmax."""
    return value.lower().replace("-", "").replace("_", "") if isinstance(value, str) else value


MethodEntry = Annotated[Literal[Method, "tensorrt"], BeforeValidator(_method)]


PROFILE_KEYS = [[f"{key}{end}" for key in ("min", "opt", "max")] for end in ("", "_size")]


class ProfileRange(Settings):
    """It has three batches, three sizes, or both."""

    min: Count | None = None
    opt: Count | None = None
    max: Count | None = None
    min_size: InputSize | None = None
    opt_size: InputSize | None = None
    max_size: InputSize | None = None

    @property
    def batches(self) -> Profile | None:
        return Profile(self.min, self.opt, self.max) if self.min and self.opt and self.max else None

    @property
    def sizes(self) -> SizeRange | None:
        low, best, high = self.min_size, self.opt_size, self.max_size
        return SizeRange(low, best, high) if low and best and high else None

    @model_validator(mode="after")
    def _ordered(self) -> "ProfileRange":
        given = {key for key, value in self if value is not None}
        for keys in [keys for keys in PROFILE_KEYS if given.intersection(keys)] or PROFILE_KEYS:
            if missing := [key for key in keys if key not in given]:
                raise ValueError(f"needs {' and '.join(missing)}")
        if (batches := self.batches) and not batches.min <= batches.opt <= batches.max:
            raise ValueError(f"needs min <= opt <= max, but they are {self.min}, {self.opt} and {self.max}")
        if (sizes := self.sizes) and not sizes.holds(sizes.opt):
            raise ValueError(
                "needs min_size <= opt_size <= max_size, in width and in height, "
                f"but they are {sizes.min}, {sizes.opt} and {sizes.max}"
            )
        return self


def _profile(value: object) -> object:
    if isinstance(value, Mapping | ProfileRange):
        return ProfileRange.model_validate(value)
    if lowered(value) not in ("static", "dynamic"):
        raise ValueError(f"should be static, dynamic or {{min: , opt: , max: }}, not {value!r}")
    return lowered(value)


ProfileEntry = Annotated[Literal["static", "dynamic"] | ProfileRange, BeforeValidator(_profile)]
MaxDetections = Annotated[Count, Field(le=MAX_DETECTIONS)]
_PrecisionEntry = Annotated[Literal[tuple(PRECISIONS)], spelt(SPELLINGS)]  # type: ignore[valid-type]
_Graph = Annotated[Literal["optimised", "exported"], spelt({"optimized": "optimised"})]
_Stem = Word[Literal["auto", "fused", "exported"]]
_PluginMode = Word[Literal["auto", "engine", "attached"]]
_Level = Annotated[int, Field(ge=0, le=5)]
_DEFAULTS = {**vars(Thresholds()), **vars(BuildOptions()), **vars(Load())}


@dataclass(frozen=True)
class Axis:
    key: str
    """In the experiment file, as `section.name`."""
    values: object
    """The type of one, for pydantic."""
    dtype: type = str
    """That of its row field."""
    label: str | None = None
    """Names a value wherever the axis varies. Tables and figures have their own ways for those without."""
    alias: str | None = None
    """Its row field, if that is not its name."""
    default: object = None
    """Unless the dataclass that takes its value has one."""
    formerly: object = None
    """What held for the trials that were stored before the axis existed."""
    null_label: str = "-"
    gpu_only: bool = False
    quantised_only: bool = False

    @property
    def section(self) -> str:
        return self.key.partition(".")[0]

    @property
    def name(self) -> str:
        return self.key.partition(".")[2]

    @property
    def field(self) -> str:
        return self.alias or self.name

    @property
    def usual(self) -> object:
        return _DEFAULTS.get(self.name, self.default)

    def named(self, value: object) -> str:
        text = ("off", "on")[value] if isinstance(value, bool) else value
        return self.null_label if value is None else str(self.label).format(text)


SIZE = Axis("sweep.size", InputSize)
AXES = (
    SIZE,
    Axis("sweep.backend", name_in(BACKENDS, "auto"), default="auto"),
    Axis("sweep.precision", _PrecisionEntry, default=FLOATING[0]),
    Axis("calibration.method", MethodEntry, alias="calibration", default="entropy", quantised_only=True),
    Axis("sweep.graph", _Graph, label="{} graph", default="optimised", formerly="exported"),
    Axis("sweep.stem", _Stem, label="stem {}", default="auto"),
    Axis("build.workspace_mib", Count | None, int, "workspace {} MiB", null_label="default workspace"),
    Axis("build.optimization_level", _Level, int, "optimization level {}"),
    Axis("build.timing_cache", bool, bool, "timing cache {}"),
    Axis("build.jobs", Count, int, "build jobs {}", "build_jobs", default=1),
    Axis("sweep.profile", ProfileEntry, default="static"),
    Axis("sweep.plugins", _PluginMode, default="auto"),
    Axis("sweep.batch", Annotated[Count, Field(le=MAX_BATCH)], int, default=1),
    Axis("timing.cuda_graph", bool, bool, gpu_only=True),
    Axis("timing.flush_l2", bool, bool, gpu_only=True),
    Axis("timing.pace_ms", Annotated[Number, Field(ge=0, le=10_000)], float),
    Axis("timing.streams", Annotated[Count, Field(le=32)], int, gpu_only=True),
    Axis("postprocess.score", Fraction, float, "score {}", "score_threshold"),
    Axis("postprocess.iou", Fraction, float, "NMS IoU {}", "iou_threshold", null_label="no NMS"),
    Axis("postprocess.max_detections", MaxDetections, int, "max detections {}"),
    Axis("postprocess.multi_label", bool, bool, "multi-label {}"),
    Axis("postprocess.class_agnostic", bool, bool, "class-agnostic {}"),
)
"""Trials run in this order, with the last changing fastest."""
LABELLED = {axis.field: axis for axis in AXES if axis.label}


def axes_of(section: str) -> list[Axis]:
    return [axis for axis in AXES if axis.section == section]


def section_base(section: str, defaults: bool = True) -> Any:
    """Return the base class of a section's settings. An axis with a label is a list only if it is swept."""
    single = AfterValidator(lambda values: values[0] if len(values) == 1 else values)
    keys: dict[str, Any] = {}
    for axis in axes_of(section):
        kind: Any = Several[axis.values]  # type: ignore[name-defined]
        kind = Annotated[kind, single, PlainSerializer(lambda value: value)] if axis.label else kind
        usual = axis.usual if axis.label else [axis.usual]
        keys[axis.name] = (kind, usual) if defaults and axis.usual is not None else (kind | None, None)
    return create_model(f"{section.title()}Axes", __base__=Settings, **keys)
