"""A package that adds a backend, a layout and a data format to harness."""

import csv

import cv2
import numpy as np

import harness
from harness.backends.base import Platform, Runtime
from harness.backends.cpu_detector import CpuDetector
from harness.data.coco import annotations_from_coco


class OpenCv(Runtime):
    def probe(self):
        return Platform(self.name, "wall_clock", "CPU", {self.name: cv2.__version__})

    def build(self, graph, spec):
        return graph

    def open(self, engine, spec, pipeline):
        network = cv2.dnn.readNetFromONNX(np.frombuffer(engine, np.uint8))

        def run(batch):
            network.setInput(batch)
            return network.forward([f"head{index}" for index in range(len(pipeline.head.shapes))])

        return CpuDetector(run, pipeline)


def read_csv(path):
    """Each line has a file, a class's name, x, y, width and height."""
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))
    files, names = (sorted({row[column] for row in rows}) for column in (0, 1))
    content = {
        "images": [{"id": file, "file_name": file} for file in files],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"image_id": file, "category_id": names.index(name), "bbox": box} for file, name, *box in rows
        ],
    }
    return annotations_from_coco(path, content)


BACKEND = harness.Backend("OpenCV", "harness_example:OpenCv")
LAYOUT = harness.Layout(boxes=("where", 0), scores=("what", 0))
CSV = harness.DataFormat(read_csv, lambda path: path.suffix == ".csv")
