"""COCO's records, written as YOLO and Pascal VOC labels."""

import shutil
from pathlib import Path
from xml.sax.saxutils import escape

import yaml


def _objects(truth, image):
    return [box for box in truth["annotations"] if box["image_id"] == image["id"]]


def write_yolo(truth, images, root):
    """An image without objects gets no label file."""
    ids = [category["id"] for category in truth["categories"]]
    for part in ("images", "labels"):
        (root / part / "val").mkdir(parents=True)
    for image in truth["images"]:
        shutil.copy(images / image["file_name"], root / "images/val")
        across, down, lines = image["width"], image["height"], []
        for box in _objects(truth, image):
            x, y, width, height = box["bbox"]
            values = (x + width / 2) / across, (y + height / 2) / down, width / across, height / down
            lines.append(f"{ids.index(box['category_id'])} {' '.join(f'{value:.6f}' for value in values)}\n")
        if lines:
            (root / "labels/val" / image["file_name"]).with_suffix(".txt").write_text("".join(lines))
    names = dict(enumerate(category["name"] for category in truth["categories"]))
    (root / "data.yaml").write_text(
        yaml.safe_dump({"train": "images/train", "val": "images/val", "names": names})
    )
    return root / "data.yaml"


def write_voc(truth, images, root, first=1, last=0):
    """`first` and `last` are added to a box's edges. The defaults are the original VOC's."""
    names = {category["id"]: escape(category["name"]) for category in truth["categories"]}
    for part in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / part).mkdir(parents=True)
    for image in truth["images"]:
        shutil.copy(images / image["file_name"], root / "JPEGImages")
        lines = ["<annotation>", f"<filename>{image['file_name']}</filename>"]
        lines.append(f"<size><width>{image['width']}</width><height>{image['height']}</height></size>")
        for box in _objects(truth, image):
            x, y, width, height = box["bbox"]
            corners = {
                "xmin": x + first,
                "ymin": y + first,
                "xmax": x + width + last,
                "ymax": y + height + last,
            }
            lines.append(f"<object><name>{names[box['category_id']]}</name>")
            lines.append(f"<difficult>{box.get('iscrowd', 0)}</difficult>")
            lines.append(
                f"<bndbox>{''.join(f'<{k}>{v:g}</{k}>' for k, v in corners.items())}</bndbox></object>"
            )
        (root / "Annotations" / image["file_name"]).with_suffix(".xml").write_text(
            "\n".join([*lines, "</annotation>"])
        )
    (root / "ImageSets/Main/val.txt").write_text(
        "".join(f"{Path(x['file_name']).stem}\n" for x in truth["images"])
    )
    return root
