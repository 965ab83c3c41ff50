"""Which detections hit an object, by COCO's rules. Every figure of accuracy comes from this one matching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.data.annotations import Annotations
from harness.support.arrays import Indices
from harness.support.waiting import map_in_threads

IOUS = np.linspace(0.5, 0.95, 10)
MOST = 100
"""Detections of one class in one image that count."""
_ANY_AREA = (0, 1e10)
_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
"""Areas in square pixels. Both ends belong to a size."""
_PAIRS_AT_ONCE = 1 << 16
"""So few stay in the processor's cache."""
_BY_DETECTION = "image", "label", "score", "hit", "ignored", "rank"

Flags = NDArray[np.bool_]
Reals = NDArray[np.float64]


@dataclass(frozen=True)
class Matches:
    """The detections that count, by class and then by falling score. Classes are numbered in id order."""

    images: int
    image: Indices
    label: Indices
    score: Reals
    hit: Flags
    """At each of `IOUS`."""
    ignored: Flags
    """It lies on a crowd, or is of another size, so it is neither right nor wrong."""
    object_image: Indices
    object_label: Indices
    rank: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    """Its place among the detections of its image and class, from 0."""
    by_size: dict[str, "Matches"] = field(default_factory=dict)
    """The same, when only the small, the medium or the large objects count."""


class Rules(NamedTuple):
    """Where a task's matching differs from that of boxes."""

    overlaps: Callable[[Indices, Indices], Reals] | None = None
    """Between some detections and some objects, by their places, in place of their boxes' IoU."""
    most: int = MOST
    ignored: Flags | None = None
    """The objects that need not be found."""


class _Objects(NamedTuple):
    """In the order of their `group`, which is a number for each class in each image."""

    group: Indices
    box: Reals
    area: Reals
    crowd: Flags
    place: Indices
    """Among the annotations."""


class _Pairs(NamedTuple):
    """Detections and objects of one group that overlap by half."""

    detection: Indices
    object: Indices
    iou: Reals


def match(annotations: Annotations, detections: Reals) -> Matches:
    """Take rows of image position, x, y, width, height, score and category code.

    Rows of a category that the annotations lack are ignored. A further column is the area, if not the box's.
    """
    return matcher(annotations)(detections)


def matcher(annotations: Annotations) -> Callable[..., Matches]:
    """Return `match` for a data set whose detections come in parts. A part holds whole images.

    It also takes `Rules`.
    """
    codes = np.array([*annotations.category_codes().values()])
    return partial(_match, len(annotations.images), codes, _objects(annotations))


def joined(parts: Sequence[Matches]) -> Matches:
    """Return the matches of all parts' detections. Each part's images come after those of the one before."""
    if len(parts) == 1:
        return parts[0]

    def merged(parts: Sequence[Matches]) -> Matches:
        columns = {name: np.concatenate([getattr(x, name) for x in parts]) for name in _BY_DETECTION}
        # Complex numbers sort by one part and then the other, and a stable sort only merges sorted runs.
        keys = np.column_stack([columns["label"], -columns["score"]]).view(np.complex128)
        order = np.argsort(keys[:, 0], kind="stable")
        ordered: dict[str, Any] = {name: column.take(order, axis=0) for name, column in columns.items()}
        return replace(parts[0], **ordered)

    whole, *sizes = map_in_threads(merged, [parts, *([x.by_size[size] for x in parts] for size in _SIZES)])
    return replace(whole, by_size=dict(zip(_SIZES, sizes, strict=True)))


def _match(
    images: int, codes: Reals, objects: _Objects, detections: Reals, rules: Rules | None = None
) -> Matches:
    overlaps, most, unneeded = rules or Rules()
    rows, group, rank = _ranked(detections, codes, images, most)
    pairs = (
        _pairs_by(overlaps, rows, group, objects)
        if overlaps
        else _close_pairs(detections, rows, group, objects)
    )
    paired, places = np.unique(pairs.detection, return_inverse=True)
    pairs = pairs._replace(detection=places)  # Most detections are near no object, and need no turn.
    label, image = np.divmod(group, images)
    areas = detections[:, 7] if detections.shape[1] > 7 else detections[:, 3] * detections[:, 4]
    score, area = detections[:, 5][rows], areas[rows]

    ranges = np.array([_ANY_AREA, *_SIZES.values()])
    counts = ~objects.crowd & (objects.area >= ranges[:, :1]) & (objects.area <= ranges[:, 1:])
    if unneeded is not None:
        counts &= ~unneeded[objects.place]
    hits, others = _greedy(pairs, rank[paired], counts.T, objects.crowd)

    def within(size: int) -> Matches:
        (low, high), counted, hit = ranges[size], counts[size], hits[:, size]
        relevant = (inside := (area >= low) & (area <= high)).copy()
        ignored = others[:, size] | (~inside[paired, None] & ~hit)
        relevant[paired] = shown = ~ignored.all(axis=1) | inside[paired]
        (kept,) = np.nonzero(relevant)
        flags = np.zeros((2, len(kept), len(IOUS)), np.bool_)
        flags[:, np.searchsorted(kept, paired[shown])] = hit[shown], ignored[shown]
        object_label, object_image = np.divmod(objects.group[counted], images)
        columns = image[kept], label[kept], score[kept], flags[0], flags[1]
        return Matches(images, *columns, object_image, object_label, rank[kept])

    whole, *parts = map_in_threads(within, range(len(ranges)))
    return replace(whole, by_size=dict(zip(_SIZES, parts, strict=True)))


def _objects(annotations: Annotations) -> _Objects:
    labels = {category: label for label, category in enumerate(sorted(annotations.categories))}
    positions, records = annotations.positions(), annotations.boxes
    group = np.array(
        [labels[x["category_id"]] * len(positions) + positions[x["image_id"]] for x in records], np.intp
    )
    box = np.array([x["bbox"] for x in records], np.float64).reshape(-1, 4)
    area = np.array([x.get("area") for x in records], np.float64)
    area = np.where(np.isnan(area), box[:, 2] * box[:, 3], area)
    crowd = np.array([bool(x.get("iscrowd")) for x in records], np.bool_)
    order = np.argsort(group, kind="stable")
    return _Objects(group[order], box[order], area[order], crowd[order], order)


def _ranked(detections: Reals, codes: Reals, images: int, most: int) -> tuple[Indices, Indices, Indices]:
    """Return the rows that count, their groups and their ranks. Ties go to the earlier image, then row."""
    labels = np.searchsorted(codes, detections[:, 6])
    (rows,) = np.nonzero(np.append(codes, np.nan)[labels] == detections[:, 6])
    labels = labels[rows].astype(np.min_scalar_type(len(codes)))
    ends = np.bincount(labels, minlength=len(codes)).cumsum()

    def of_class(label: int, rows: Indices) -> tuple[Indices, Indices, Indices]:
        image = detections[:, 0][rows].astype(np.min_scalar_type(images))  # Short keys sort by radix.
        order = np.lexsort((image, -detections[:, 5][rows]))
        rows, image, rank = rows[order], image[order], np.empty_like(rows)
        by_image, image = np.argsort(image, kind="stable"), image.astype(np.intp)
        rank[by_image] = _places(image[by_image])
        kept = rank < most
        return rows[kept], label * images + image[kept], rank[kept]

    classes = enumerate(np.split(rows[np.argsort(labels, kind="stable")], ends[:-1]))
    rows, group, rank = map(
        np.concatenate, zip(*map_in_threads(lambda x: of_class(*x), classes), strict=True)
    )
    return rows, group, rank


def _places(groups: Indices) -> Indices:
    """Return each item's place within its group, for groups whose items stand together."""
    index = np.arange(len(groups))
    return index - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) != 0, index, 0))


def _close_pairs(detections: Reals, rows: Indices, groups: Indices, objects: _Objects) -> _Pairs:
    known, starts, sizes = np.unique(objects.group, return_index=True, return_counts=True)
    (near,) = np.nonzero(np.isin(groups, known))
    place = np.searchsorted(known, groups[near])
    first, counts = starts[place], sizes[place]
    theirs, parts = np.ascontiguousarray(objects.box.T), []
    for chunk in np.array_split(np.arange(len(near)), counts.sum() // _PAIRS_AT_ONCE + 1):
        mine = [detections[:, column][rows[near[chunk]]] for column in range(1, 5)]
        i = np.repeat(np.arange(len(chunk)), counts[chunk])
        j, common = first[chunk][i] + _places(i), np.ones(len(i))
        for axis in (0, 1):  # The first already rules out most pairs.
            a, b = mine[axis][i], theirs[axis][j]
            side = np.minimum(a + mine[axis + 2][i], b + theirs[axis + 2][j]) - np.maximum(a, b)
            (meeting,) = np.nonzero(side > 0)
            i, j, common = i[meeting], j[meeting], common[meeting] * side[meeting]
        area = (mine[2] * mine[3])[i]
        union = np.where(objects.crowd[j], area, area + theirs[2][j] * theirs[3][j] - common)
        iou = np.divide(common, union, out=np.zeros_like(common), where=common > 0)
        parts.append([column[iou >= IOUS[0]] for column in (near[chunk][i], j, iou)])
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _pairs_by(
    overlaps: Callable[[Indices, Indices], Reals], rows: Indices, groups: Indices, objects: _Objects
) -> _Pairs:
    known, starts, sizes = np.unique(objects.group, return_index=True, return_counts=True)
    order = np.argsort(groups, kind="stable")
    firsts, lasts = (np.searchsorted(groups[order], known, side) for side in ("left", "right"))
    parts = [(order[:0], order[:0], np.zeros(0))]
    for first, last, start, size in np.column_stack([firsts, lasts, starts, sizes])[firsts < lasts].tolist():
        values = overlaps(rows[mine := order[first:last]], objects.place[start : start + size])
        i, j = np.nonzero(values >= IOUS[0])
        parts.append((mine[i], start + j, values[i, j]))
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _greedy(pairs: _Pairs, rank: Indices, counted: Flags, crowd: Flags) -> tuple[Flags, Flags]:
    """Return by size and IoU whether each detection takes an object that counts, and whether another.

    In turn, each takes the nearest free object that counts, or else the nearest other. A crowd stays free.
    The detections of one rank in all groups go together, and so do the sizes, the columns of `counted`.
    """
    hit, ignored = np.zeros((2, len(rank), counted.shape[1], len(IOUS)), np.bool_)
    taken = np.zeros((*counted.shape, len(IOUS)), np.bool_)
    order = np.lexsort((pairs.iou, pairs.detection, rank[pairs.detection]))
    turns = np.flatnonzero(np.diff(rank[pairs.detection[order]])) + 1
    for turn in filter(len, np.split(order, turns)):
        theirs, count = pairs.object[turn], np.int32(len(turn))
        mine, firsts = np.unique(pairs.detection[turn], return_index=True)
        free = (pairs.iou[turn, None, None] >= IOUS) & ~taken[theirs]
        merit = np.arange(count, dtype=np.int32)[:, None] + count * counted[theirs]
        best = np.maximum.reduceat(np.where(free, merit[..., None], -1), firsts)
        _, size, level = np.nonzero(found := best >= 0)
        hit[mine], ignored[mine] = best >= count, found & (best < count)
        chosen = theirs[best[found] % count]
        taken[chosen, size, level] = ~crowd[chosen]
    return hit, ignored
