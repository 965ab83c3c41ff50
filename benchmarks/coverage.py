"""How often the 95% intervals cover the truth, on simulated times and detections.

The true AP is that of 50,000 images of the same kind. Target: about 95%.
"""

import argparse
from pathlib import Path

import numpy as np

from harness.support.files import write_json
from tests.simulated import ap_coverage, median_coverage

SETS = ((50, 3), (200, 3), (200, 20), (1000, 80), (200, 80))
"""Images and classes, with three objects an image."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--out", type=Path, default=Path("results/reference/coverage.json"))
    options = parser.parse_args()

    rng, medians, aps = np.random.default_rng(0), [], []
    for samples, correlation in ((20, 0), (1000, 0), (1000, 0.9), (5000, 0.99)):
        covered = median_coverage(rng, samples, correlation, 10 * options.repeats)
        medians.append({"samples": samples, "correlation": correlation, "covered": covered})
        print(medians[-1], flush=True)
    for images, classes in SETS:
        aps.append(
            {
                "images": images,
                "classes": classes,
                **ap_coverage(rng, images, classes, options.repeats, 50_000),
            }
        )
        print(aps[-1], flush=True)
    write_json(options.out, {"repeats": options.repeats, "median": medians, "ap": aps})


if __name__ == "__main__":
    main()
