"""The table of tasks. Every model finds boxes, and one with a task here finds something more for each."""

from harness.tasks.base import Task
from harness.tasks.boxes.postprocess import AnyHead, carried_by
from harness.tasks.keypoints.task import Keypoints
from harness.tasks.masks.task import Masks

BOXES = "boxes"
TASKS: dict[str, Task] = {task.name: task for task in (Masks(), Keypoints())}


def task_name(head: AnyHead) -> str:
    return carried.task if (carried := carried_by(head)) else BOXES
