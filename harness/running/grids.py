"""Which trials share a process and one pass of the network over the images."""

from collections.abc import Container, Iterable, Sequence
from itertools import islice, takewhile

from harness.experiment.axes import axes_of
from harness.planning.sweep import Trial

MOST_DETECTIONS = 40_000_000
"""What one pass may yield. They wait in memory for their trials, at about 40 bytes each."""
_THRESHOLDS = dict.fromkeys(axis.field for axis in axes_of("postprocess"))


def sharing_with(place: int, trials: Sequence[Trial], waiting: Container[int], images: int) -> list[int]:
    """Return the later places that differ only in `postprocess`. Those keys change fastest in a sweep."""
    if trials[place].plugins == "engine":  # Each has an engine of its own.
        return []
    settings = vars(trials[place]) | _THRESHOLDS
    alike = [*takewhile(lambda x: vars(trials[x]) | _THRESHOLDS == settings, range(place + 1, len(trials)))]
    largest = max(trials[x].max_detections for x in (place, *alike))
    room = MOST_DETECTIONS // max(1, images * largest)
    return list(islice((x for x in alike if x in waiting), max(0, room - 1)))


def passes(places: Iterable[int], trials: Sequence[Trial], images: int) -> dict[int, int]:
    """Return for how many trials each place will detect: 0 if an earlier one does it."""
    counts = dict.fromkeys(places, 1)
    for place in counts:
        if counts[place]:
            others = sharing_with(place, trials, counts, images)
            counts.update({place: 1 + len(others), **dict.fromkeys(others, 0)})
    return counts
