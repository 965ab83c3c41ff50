"""COCO's annotations. Every data format is brought to this form, and checked in it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from harness.data.annotations import Annotations, BoxRecord, ImageId, ImageRecord
from harness.support.console import warn
from harness.support.errors import InputError
from harness.support.files import first_fault, read_json


class _Category(TypedDict):
    id: int
    name: NotRequired[str | int]
    supercategory: NotRequired[object]


class CocoContent(TypedDict):
    images: list[ImageRecord]
    annotations: NotRequired[list[BoxRecord]]
    categories: list[_Category]


def read_coco(path: Path) -> Annotations:
    return _checked(path, read_json(path, TypeAdapter(CocoContent), "not a COCO annotation file"))


def annotations_from_coco(path: Path, content: object) -> Annotations:
    """Take `images`, `annotations` and `categories` as a COCO file has them. Errors name `path`."""
    try:
        annotations = _checked(path, TypeAdapter(CocoContent).validate_python(content))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None
    return replace(annotations, content=cast(Mapping[str, Any], content))


def full_records(annotations: Annotations) -> list[dict[str, Any]]:
    """Return each box's whole record, unchecked, with its `category`'s and a `name` for error messages."""
    content = annotations.content or read_json(
        annotations.path, TypeAdapter(dict[str, Any]), "not a COCO annotation file"
    )
    categories = {TypeAdapter(int).validate_python(x["id"]): x for x in content["categories"]}
    images = annotations.positions()
    listed = [(n, x) for n, x in enumerate(content.get("annotations", ())) if x["image_id"] in images]
    if len(listed) != len(annotations.boxes):
        raise InputError(f"{annotations.path}: it was changed during the run; run it again")

    def name(index: int, record: Mapping[str, Any]) -> str:
        return str(
            record.get("source")
            or f"annotations[{index}]" + (f" (id {record['id']})" if "id" in record else "")
        )

    pairs = zip(listed, annotations.boxes, strict=True)
    return [{**x, "name": name(n, x), "category": categories[box["category_id"]]} for (n, x), box in pairs]


def _checked(path: Path, content: CocoContent) -> Annotations:
    images = sorted(content["images"], key=lambda image: (isinstance(image["id"], str), image["id"]))
    if not images:
        raise InputError(f"{path}: it lists no images")
    for kind, records in (("image", images), ("category", content["categories"])):
        for item, count in Counter(record["id"] for record in records).items():
            if count > 1:
                raise InputError(f"{path}: {kind} id {item!r} is used {count} times")
    categories = {item["id"]: str(item.get("name", item["id"])) for item in content["categories"]}
    if "annotations" not in content:  # As in COCO's test-dev, which only its server can score.
        warn(f"{path}: it has no `annotations`, so detections are stored but there is no AP")
    annotations = Annotations(
        path, images, content.setdefault("annotations", []), categories, _parents(content)
    )
    positions = annotations.positions()
    for index, box in enumerate(annotations.boxes):
        if box["image_id"] not in positions:
            raise InputError(
                f"{path}: annotations[{index}] has image_id {box['image_id']!r}, which is not listed"
                + other_spelling(box["image_id"], positions)
            )
        if box["category_id"] not in categories:
            raise InputError(
                f"{path}: annotations[{index}] has category_id {box['category_id']}, which is not listed"
            )
    _turn_forwards(annotations)
    return annotations


def other_spelling(image: ImageId, known: Iterable[ImageId]) -> str:
    """Return the end of an error message, if the id is known as text but given as a number, or vice versa."""
    digits = str(image).strip().removesuffix(".0").lstrip("0")
    for other in known:
        if type(other) is not type(image) and str(other).strip().lstrip("0") == digits:
            given, listed = ("text", "a number") if isinstance(image, str) else ("a number", "text")
            return f": this id is {given}, but the image's is {listed}, {other!r}. Write both the same way"
    return ""


def _turn_forwards(annotations: Annotations) -> None:
    """A box that was dragged backwards has negative sides, and an outline drawn backwards a negative area."""
    mended = []
    for index, box in enumerate(annotations.boxes):
        (x, y, width, height), area = box["bbox"], box.get("area") or 0
        if min(width, height, area) < 0:
            box["bbox"] = [x + min(width, 0), y + min(height, 0), abs(width), abs(height)]
            if area < 0:
                box["area"] = abs(width * height)
            mended.append(index)
    if mended:
        warn(
            f"{annotations.path}: {len(mended)} boxes, such as annotations[{mended[0]}], have a negative "
            "side or area. They count as the rectangles between their corners, unlike in pycocotools"
        )


def _parents(content: CocoContent) -> frozenset[int]:
    used, categories = {box["category_id"] for box in content["annotations"]}, content["categories"]
    groups = {str(x["supercategory"]) for x in categories if x["id"] in used and "supercategory" in x}
    tops = (x for x in categories if x.get("name") in groups and x.get("supercategory") != x.get("name"))
    return frozenset(x["id"] for x in tops) - used
