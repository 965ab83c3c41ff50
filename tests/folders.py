"""Results folders made from a real one's trial, with settings and times of a test's choosing."""

import json
import shutil
from dataclasses import replace

import numpy as np

from harness.results import store


def made_up_results(source, folder, trials):
    """Each trial is a record's fields, with `ms` for its latency and `like` for the trial to copy."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("trials", "report"))
    manifest, ids = json.loads((source / "manifest.json").read_text()), []
    for number, changes in enumerate(map(dict, trials)):
        ids.append(f"{number:020}")
        original = store.trial_folder(source, manifest["trials"][changes.pop("like", 0)])
        trial = shutil.copytree(original, store.trial_folder(folder, ids[-1]))
        times = changes.pop("ms", 1) * np.random.default_rng(number).lognormal(
            0, 0.01, changes.pop("samples", 600)
        )
        shares = {"latency": 1, "copy_in": 0.1, "network": 0.8, "postprocess": 0.2, "end_to_end": 1.5}
        store.write_samples(trial, {stage: (share * times).tolist() for stage, share in shares.items()})
        (trial / "conditions.json").write_text(json.dumps(changes.pop("observed", {})))
        gpu = {"timer": "cuda_events", "device": "Made-up GPU", "backend": "tensorrt", "note": None}
        made = {"platform": {"tensorrt": "0"}, "build": {"optimization_level": 3}}
        store.write_record(trial, replace(store.read_record(trial), **gpu | made | changes))
    (folder / "manifest.json").write_text(json.dumps(manifest | {"trials": ids}))
    return folder
