"""From a model's class indices to a data set's category ids."""

from collections.abc import Sequence
from functools import cache
from unicodedata import normalize

from harness.data.annotations import Annotations
from harness.support.console import warn
from harness.support.errors import InputError

COCO_NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse",
    "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie",
    "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove",
    "skateboard", "surfboard", "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon",
    "bowl", "banana", "apple", "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut",
    "cake", "chair", "couch", "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse",
    "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book",
    "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
_UNUSED_COCO_IDS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_PLACEHOLDERS = ("", "background", "na", "unlabeled", "unlabelled")
_DARKNET_SPELLINGS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def class_count(names: Sequence[str]) -> int | None:
    """Return None if the first stands for the background, which a model may or may not count."""
    return None if _plain(names[0]) in _PLACEHOLDERS else len(names)


def fitted_names(names: tuple[str, ...], classes: int | None) -> tuple[str, ...]:
    """Leave out the first placeholder, such as `???`, or all of them, if the rest are the classes."""
    if len(names) - 1 == classes and _plain(names[0]) in _PLACEHOLDERS:
        return names[1:]
    real = tuple(name for name in names if _plain(name) not in _PLACEHOLDERS)
    return real if len(real) == classes != len(names) else names


def likely_class_count(annotations: Annotations, choices: int | None, counts_parents: bool) -> int:
    """For rows that carry a class. `choices` is how many the graph has, which may not all be trained."""
    counts = len(annotations.categories.keys() - annotations.parents), len(annotations.categories)
    if choices and (choices in counts or (coco_names(choices) and _mostly_coco(annotations))):
        return choices
    return counts[counts_parents]


def coco_names(classes: int | None) -> tuple[str, ...] | None:
    """Return the names of a COCO model: of the 80 classes, of the ids from 1 (SSD), or from 0 (DETR)."""
    used = iter(COCO_NAMES)
    by_id = tuple("???" if item in _UNUSED_COCO_IDS else next(used) for item in range(91))
    return {80: COCO_NAMES, 90: by_id[1:], 91: by_id}.get(classes or 0)


def class_name(names: Sequence[str], label: int) -> str:
    return names[label] if label < len(names) else str(label)


def match_categories(
    model: str,
    classes: int | None,
    names: Sequence[str] | None,
    ids: Sequence[int] | None,
    annotations: Annotations,
) -> tuple[int | None, ...]:
    """Return the category id of each class, or None for a class that the data set does not have.

    A model whose number of classes is unknown is taken to have as many as there are categories.
    """
    categories, where = annotations.categories, annotations.path
    classes = classes or len(categories)
    if names is None and _mostly_coco(annotations):
        names = coco_names(classes)
    if ids is not None:
        matched = tuple(item if item in categories else None for item in ids)
    elif annotations.by_index and classes >= len(categories):
        matched = tuple(index if index in categories else None for index in range(classes))
    elif names is not None:
        matched = tuple(_category_named(name, annotations) for name in names)
    elif classes in (len(categories), len(children := categories.keys() - annotations.parents)):
        matched = tuple(sorted(categories if classes == len(categories) else children))
        if classes > 1:
            warn(f"{model} has no `names`: its classes are taken to be the categories of {where} in id order")
    else:
        raise InputError(
            f"{where} has {len(categories)} categories, but {model} has {classes} classes. "
            "Give the model `names` (a list, a data.yaml, or a file with one a line) or `category_ids`"
        )

    if not any(item is not None for item in matched):
        raise InputError(
            f"no class of {model} ({_some(ids or names or ())}) matches a category of {where} "
            f"({_some([f'{item}: {name}' for item, name in categories.items()])}). "
            "Correct the model's `names` or `category_ids`"
        )
    unmatched = sorted({box["category_id"] for box in annotations.boxes} - set(matched))
    if unmatched:
        warn(f"{model} has no class for {_some([categories[item] for item in unmatched])}; these score 0")
    return matched


@cache  # Matching compares every class with every category.
def _plain(name: str) -> str:
    plain = "".join(filter(str.isalnum, normalize("NFKC", name).casefold()))
    return _DARKNET_SPELLINGS.get(plain, plain)


def _category_named(name: str, annotations: Annotations) -> int | None:
    found = [item for item, other in annotations.categories.items() if other == name]
    found = found or [item for item, other in annotations.categories.items() if _plain(other) == _plain(name)]
    if len(found) > 1:  # Roboflow adds an unused parent category, which may share its child's name.
        used = {box["category_id"] for box in annotations.boxes}
        found = [item for item in found if item in used]
    if len(found) > 1:
        raise InputError(f"{annotations.path}: categories {found} all match '{name}'; give `category_ids`")
    return found[0] if found else None


def _mostly_coco(annotations: Annotations) -> bool:
    known = set(map(_plain, COCO_NAMES))
    return 2 * sum(_plain(name) in known for name in annotations.categories.values()) > len(
        annotations.categories
    )


def _some(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:6])) + (f" and {len(items) - 6} more" if len(items) > 6 else "")
