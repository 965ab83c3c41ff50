"""A trial's id. A finished trial is kept for as long as its id stays the same."""

import json
from dataclasses import astuple

from harness.backends.base import Pipeline
from harness.passes.int8.record import Quantisation
from harness.results.store import TrialRecord
from harness.support.files import content_key, plugins_key
from harness.support.version import __version__


def trial_id(
    record: TrialRecord,
    pipeline: Pipeline,
    categories: tuple[int | None, ...] | None,
    data: str,
    quantisation: Quantisation | None,
) -> str:
    """Hash all that could change a result. No name in the code goes into it, so a rename cannot change it."""
    x = record
    preprocess = json.loads(json.dumps(astuple(pipeline.preprocess)), parse_int=float)  # 114 is 114.0.
    key = {
        "settings": [x.model, x.task, x.backend, x.precision, x.calibration, x.batch, x.plugins, x.sweep],
        "profile": [x.profile, x.profile_min, x.profile_opt, x.profile_max],
        "engine": [x.engine, x.build, quantisation],
        "detector": [
            preprocess,
            pipeline.head,
            x.thresholds,
            *filter(None, [pipeline.own_shape, pipeline.settings.mask_kib]),
        ],
        "timing": [x.load, x.timing],
        "data": [data, categories],
        "outcome": [x.status, x.note, *filter(None, [x.family])],
        "machine": [x.device, x.platform, __version__, x.timer == "cuda_events" and plugins_key()],
    }
    return content_key(key)
