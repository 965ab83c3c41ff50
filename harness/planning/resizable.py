"""Models whose engine takes a range of input sizes."""

import math
from contextlib import suppress
from dataclasses import replace

from harness.graph.batching import keeps_images_apart
from harness.models.formats import load_model
from harness.models.model import FixedBatch, Model
from harness.planning.inputs import CheckedModel, graph_digest
from harness.support.errors import InputError
from harness.tasks.boxes.resized import resized_head
from harness.tasks.boxes.table import TableHead
from harness.tasks.preprocess import Size
from harness.tasks.sizes import OwnShape

_STRIDES = (32, 64, 128)


class Resizable:
    def __init__(self, model: CheckedModel) -> None:
        """Raise `InputError` if it runs at one size only."""
        free = load_model(files := replace(model.files, free_size=True, exported=None))
        files, quantised = free.settled or files, None
        if model.quantised:
            kept = replace(files, keep_qdq=True)
            quantised = replace(model.quantised, files=kept, graph_sha256=graph_digest(load_model(kept)))
        self._model = replace(
            model,
            files=files,
            graph_sha256=graph_digest(free),
            fixed_batch=free.fixed_batch,
            quantised=quantised,
        )
        self._at: dict[Size, CheckedModel] = {}
        self._batches_are_tried = False

    def at(self, size: Size) -> CheckedModel:
        """Return it with the preprocessing and head of a size, or raise if the network cannot take that."""
        if size not in self._at:
            self._at[size] = _resized(
                self._model, load_model(replace(self._model.files, size=size, free_size=False)), size
            )
        return self._at[size]

    def fixed_batch(self, size: Size, wanted: int) -> FixedBatch | None:
        """If a batch is `wanted`, one is tried at this size, since an export may only claim to take any."""
        model = self._model
        if wanted > 1 and not (model.fixed_batch or self._batches_are_tried):
            graph, self._batches_are_tried = load_model(model.files).graph, True
            if not keeps_images_apart(graph, graph, self.at(size).preprocess.shape):
                reason = "a batch gives other results than its images one by one"
                self._model = replace(model, fixed_batch=FixedBatch(1, reason))
        return self._model.fixed_batch

    def own_shape(self, model: CheckedModel) -> OwnShape:
        """The stride is the least that the network takes, unless the entry or the model's authors say."""
        given = model.entry.preprocess.stride or (1 if model.own_shape else None)
        for stride in () if given else _STRIDES:
            with suppress(InputError):
                return self._with_stride(model, stride)
        return self._with_stride(model, given or _STRIDES[0])

    def _with_stride(self, model: CheckedModel, stride: int) -> OwnShape:
        bound = model.entry.size or model.own_shape or model.size
        side = math.ceil(min(bound) / stride) * stride
        old, new = Size(side, side), Size(side + stride, side + stride)
        first, second = self.at(old).head, self.at(new).head
        dense = isinstance(first, TableHead) and isinstance(second, TableHead) and first.boxes != second.boxes
        if isinstance(first, TableHead) and isinstance(second, TableHead) and first.unit != second.unit:
            second = replace(second, unit=first.unit, carried=first.carried)
        if resized_head(first, old, new, dense)[0] != second:
            raise InputError(
                f"{model.files.path}: its grids do not grow in steps of {stride}; give its `stride`"
            )
        return OwnShape(bound, stride, model.preprocess.rounded, dense)


def _resized(model: CheckedModel, static: Model, size: Size) -> CheckedModel:
    head = static.head
    return replace(
        model,
        files=replace(model.files, size=size),
        flops=static.flops,
        preprocess=replace(model.preprocess, **size._asdict()),
        head=replace(head, classes=model.head.classes) if isinstance(head, TableHead) else head,
        quantised=model.quantised and _resized(model.quantised, static, size),
    )
