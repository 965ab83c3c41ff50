"""Other people's figures. They are drawn and tabled, always marked, and never a trial."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from harness.experiment.fields import Count, InputSize, Name, Number, Settings

_FACTORS = {"k": 1e3, "m": 1e6, "b": 1e9}
_FEWEST_PARAMS = 1000


def _fraction(value: float) -> float:
    if not 0 <= value <= 1:
        hint = f"; write {value:g} as {value / 100:g}" if 1 < value <= 100 else ""
        raise ValueError(f"AP runs from 0 to 1 here{hint}")
    return value


def _count(value: object) -> object:
    """Papers give millions, so a bare 2.3 could only be misread."""
    text = str(value).strip().lower()
    is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", text)
    found = re.fullmatch(r"(\d+\.?\d*) ?([kmb]?)", text.replace(",", "") if is_grouped else text)
    if found and not found[2] and float(found[1]) < _FEWEST_PARAMS:
        raise ValueError(f"should be a count; for millions, write {found[1]}M")
    return round(float(found[1]) * _FACTORS.get(found[2], 1)) if found else value


_Ap = Annotated[Number, AfterValidator(_fraction)]
_Positive = Annotated[Number, Field(gt=0)]


class QuotedEntry(Settings):
    """Apart from `source`, its keys are row fields."""

    model: Name
    source: Name
    family: Name | None = None
    size: InputSize | None = None
    params: Annotated[Count, Field(lt=2**63), BeforeValidator(_count, int | str)] | None = None
    gflops: _Positive | None = None
    nms: bool | None = None
    latency_p50_ms: _Positive | None = None
    device: Name | None = None
    precision: Name | None = None
    batch: Annotated[Count, Field(lt=2**31)] = 1
    dataset: Name | None = None
    ap: _Ap | None = None
    ap50: _Ap | None = None
    ap75: _Ap | None = None
    ap_small: _Ap | None = None
    ap_medium: _Ap | None = None
    ap_large: _Ap | None = None
    mask_ap: _Ap | None = None
    keypoint_ap: _Ap | None = None

    @model_validator(mode="after")
    def _has_device(self) -> "QuotedEntry":
        if self.latency_p50_ms and not self.device:
            raise ValueError("a quoted time needs the `device` that it was measured on")
        return self
