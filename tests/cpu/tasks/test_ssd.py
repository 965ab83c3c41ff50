"""The DetectionPostProcess reference against LiteRT's own operator."""

from dataclasses import asdict

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import InputError
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.tasks.boxes.postprocess import Choices, settle
from harness.tasks.boxes.ssd import detection_postprocess
from tests.crafted import SSD, lite, saved
from tests.support import ssd_inputs, ssd_operator


def litert(op, inputs):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated", reason="needs LiteRT")
    import flatbuffers
    from ai_edge_litert.interpreter import Interpreter

    def made(kind, **fields):
        item = getattr(schema, f"{kind}T")()
        vars(item).update(fields)
        return item

    shapes = [array.shape for array in inputs] + [()] * 4
    tensors = [made("Tensor", shape=list(shape), name=f"t{index}") for index, shape in enumerate(shapes)]
    ends = {"inputs": [0, 1, 2], "outputs": [3, 4, 5, 6]}
    operator = made("Operator", **ends, customOptions=list(flexbuffers.Dumps(asdict(op))))
    code = made(
        "OperatorCode", builtinCode=32, deprecatedBuiltinCode=32, customCode="TFLite_Detection_PostProcess"
    )
    graph = made("SubGraph", **ends, tensors=tensors, operators=[operator])
    model = made("Model", version=3, operatorCodes=[code], subgraphs=[graph], buffers=[made("Buffer")])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")

    interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=1)
    interpreter.allocate_tensors()
    for index, array in enumerate(inputs):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(index)[0] for index in ends["outputs"]]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.builds(
        ssd_operator,
        max_detections=st.integers(1, 120),
        max_classes_per_detection=st.integers(1, 4),
        nms_score_threshold=st.sampled_from([-np.inf, 0, 1e-8, 0.25, 2]),
        nms_iou_threshold=st.sampled_from([0.1, 0.6, 1]),
        num_classes=st.sampled_from([1, 3, 20]),
        y_scale=st.sampled_from([10, 3.3]),
        w_scale=st.sampled_from([5, 1.7]),
        detections_per_class=st.integers(1, 30),
        use_regular_nms=st.booleans(),
    ),
    st.fixed_dictionaries(
        {
            "boxes": st.sampled_from([1, 40, 700]),
            "background": st.integers(0, 1),
            "size": st.integers(4, 6),
            "seed": st.integers(0, 99),
        }
    ),
)
def test_reference_equals_litert(op, shape):
    ranks_classes = not op.use_regular_nms and op.max_classes_per_detection > 1
    encodings, scores, anchors = ssd_inputs(op, 1, levels=8, **shape)
    if ranks_classes:  # LiteRT leaves the order of one box's equal scores open.
        scores += np.arange(scores.shape[2], dtype=np.float32) / 1024
    *expected, count = litert(op, [encodings, scores, anchors])
    *ours, our_count = detection_postprocess(encodings[0], scores[0], anchors, op)
    assert our_count == count
    step = op.max_classes_per_detection if ranks_classes else 1
    written = [
        step * index + rank for index in range(int(count)) for rank in range(min(step, op.num_classes))
    ]
    for output, wanted in zip(ours, expected, strict=True):
        np.testing.assert_array_equal(output[written], wanted[written])
        assert not np.delete(output, written, axis=0).any()


@pytest.mark.parametrize("change", [{"nms_iou_threshold": 0}, {"max_detections": 0}, {"h_scale": 0}])
def test_bad_attributes_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        ssd_operator(**change)


@pytest.mark.parametrize("unused", [0, -1, 2**31 - 1])
def test_fast_nms_does_not_read_detections_per_class(unused):
    op = ssd_operator(detections_per_class=unused)
    encodings, scores, anchors = ssd_inputs(op, 1)
    ours = detection_postprocess(encodings[0], scores[0], anchors, op)
    for output, expected in zip(ours, litert(op, [encodings, scores, anchors]), strict=True):
        np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize(
    ("regular", "unused"), [(False, "detections_per_class"), (True, "max_classes_per_detection")]
)
def test_a_file_needs_only_the_attributes_of_the_chosen_nms(regular, unused, tmp_path):
    file = lite(options=flexbuffers.Dumps({**SSD, "use_regular_nms": regular, unused: 0}))
    model, nothing = load_model(ModelFiles(saved(file, tmp_path))), Choices()
    assert settle(model.head, model.postprocess, nothing, nothing)[0].op.rows == 10
    other = Choices(multi_label=not regular)
    with pytest.raises(InputError, match=f"{unused} must be above 0 .* set it in the model's"):
        settle(model.head, model.postprocess, other, nothing)
    assert (
        settle(model.head, model.postprocess, other, Choices(**{unused: 1}))[0].op.use_regular_nms != regular
    )
