"""The passes that make an INT8 graph, each against plain NumPy."""

import numpy as np
import onnx
import pytest

from harness import InputError
from harness.graph.index import GraphIndex
from harness.graph.sessions import Session
from harness.models.formats import load_model
from harness.passes.fp16 import fp16_from_fp32, kept_in_fp32, too_large
from harness.passes.int8 import probes
from harness.passes.int8.activations import slow_to_fuse
from harness.passes.int8.calibration_table import read_table, table_from_scales
from harness.passes.int8.costs import Costs
from harness.passes.int8.equalise import equalised
from harness.passes.int8.qdq import QdqPlacement
from harness.passes.int8.ranges import METHODS
from harness.passes.int8.search import count_to_keep, worst_first
from harness.passes.int8.sensitivity import LikelyTruth, disagreement
from harness.passes.int8.shares import Shares, mismatch, shares_in_engine, shares_in_graph
from harness.tasks.boxes.head import Detections
from tests.cpu.models.test_darknet_layers import files_of, random_network, start
from tests.support import run_graph

IMAGES = np.random.default_rng(0).normal(0, 2, (6, 3, 12, 16)).astype(np.float32)


def view_of(net, folder):
    return GraphIndex(load_model(files_of(net, folder, dialect="darknet")).graph)


def statistics(view):
    return probes.channel_statistics(view, QdqPlacement(view).tensors, IMAGES[:, None])


def fully_quantised(view, channels):
    placement = QdqPlacement(view)
    limits = placement.shared({name: max(float(item.peak.max()), 1e-6) for name, item in channels.items()})
    return placement.graph(placement.worthwhile(set(placement.layers)), limits)


def test_probes_agree_with_numpy(tmp_path):
    view = view_of(start(), tmp_path)
    found = statistics(view)["input"]
    expected = np.abs(IMAGES).max((0, 2, 3)), IMAGES.mean((0, 2, 3)), np.square(IMAGES).mean((0, 2, 3))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    counts = probes.histograms(view, {"input": 4.0}, IMAGES[:, None])["input"]
    np.testing.assert_array_equal(counts, np.histogram(np.abs(IMAGES).clip(0, 4), probes.BINS, (0, 4))[0])


def test_a_convolution_is_symmetric_per_channel_and_its_output_float(tmp_path):
    net = start()
    placement = QdqPlacement(view_of(net, tmp_path))
    kernel, (bias,) = net.kernels[0]
    step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True) / 127
    rounded, pixels = (
        (np.rint(kernel / step) * step)[:, :, 0, 0],
        np.rint(IMAGES * 127 / 5).clip(-128, 127) * 5 / 127,
    )
    expected = np.einsum("fc,bchw->bfhw", rounded, pixels) + bias[:, None, None]
    graph = placement.graph(set(placement.layers), {"input": 5})
    np.testing.assert_allclose(run_graph(graph, IMAGES)[0], expected, atol=1e-4)

    mean = np.float32([3, -2, 1])  # With the bias corrected, a constant image at the mean comes out exactly.
    corrected = placement.graph(set(placement.layers), {"input": 127}, {"input": mean})
    (output,) = run_graph(corrected, np.zeros_like(IMAGES) + mean[:, None, None])
    np.testing.assert_allclose(output[0, :, 0, 0], kernel[:, :, 0, 0] @ mean + bias, atol=1e-5)


@pytest.mark.parametrize(
    ("activation", "least"), [("leaky", 0), ("mish", 6), ("swish", None), ("relu", None)]
)
def test_wide_convolutions_can_write_int8_before_their_activation(activation, least, tmp_path):
    net = start().add("conv", filters=4, size=3, pad=1, activation=activation)
    net.add("conv", filters=8, activation=activation).add(
        "conv", filters=4, size=3, pad=1, activation=activation
    )
    view = view_of(net.add("shortcut", from_=0).add("conv", filters=2, activation="linear"), tmp_path)
    placement = QdqPlacement(view, split_activations=True)
    graph = GraphIndex(
        placement.graph(set(placement.layers), placement.shared(dict.fromkeys(placement.tensors, 2.0)))
    )
    rounded = {
        x.input[0]: 127 * graph.array(x.input[1]) for x in graph.nodes if x.op_type == "QuantizeLinear"
    }
    outputs = [node.output[0] for node in view.nodes if node.op_type == "Conv"][:3]
    (addition,) = (node for node in view.nodes if node.op_type == "Add")
    limit = None if least is None else pytest.approx(max(least, 2))
    assert [rounded.get(name) for name in outputs] == [limit, None, limit]
    assert sum(name in rounded for name in addition.input) == (2 if least is None else 1)
    onnx.checker.check_model(fp16_from_fp32(graph.model), full_check=True)


@pytest.mark.parametrize(("filters", "split"), [(32, False), (40, True)])
def test_a_narrow_square_convolution_keeps_its_activation(filters, split, tmp_path):
    net = start().add("conv", filters=filters).add("conv", filters=filters, size=3, pad=1, activation="leaky")
    view = view_of(net, tmp_path)
    assert bool(slow_to_fuse(view, [node for node in view.nodes if node.op_type == "Conv"][1])) == split


def test_placement_suits_tensorrts_fusions(tmp_path):
    net = start().add("conv", filters=4, activation="leaky").add("conv", filters=4, activation="linear")
    net.add("shortcut", from_=0).add("conv", filters=4, activation="leaky").add("shortcut", from_=2)
    net.add("maxpool", size=3).add("conv", filters=2, activation="relu").add("route", layers=[-1, -3])
    view = view_of(net, tmp_path)
    graph = GraphIndex(fully_quantised(view, statistics(view)))

    def scales(layer):
        """Of each computed input of a layer's first node; None where it is float."""
        node = next(x for x in graph.nodes if x.name.startswith(f"{layer}_") and "Linear" not in x.op_type)
        makers = [graph.producer[name] for name in node.input[: 1 if node.op_type == "Conv" else 2]]
        return [float(graph.array(x.input[1])) if x.op_type == "DequantizeLinear" else None for x in makers]

    assert scales(2) == [None, *scales(1)]  # The convolution is fused with the addition; the skip is shared.
    assert scales(4)[0] and scales(4)[1:] == scales(3)
    assert scales(6) == scales(8)  # Joined through the pool and the concatenation.
    assert graph.producer[graph.producer["head0"].input[0]].op_type == "Conv"


def branching(folder):
    """Layer 0 is read by layer 1, and with that by layer 3, through a concatenation."""
    net = start().add("conv", filters=8, activation="swish").add("conv", filters=8, activation="swish")
    net.add("route", layers=[-1, -2]).add("conv", filters=2, activation="linear")
    return QdqPlacement(view_of(net, folder))


@pytest.mark.parametrize(("spared", "rounded"), [(None, [1, 1, 1]), (1, [1, 0, 1]), (2, [1, 0, 0])])
def test_an_int8_layer_writes_one_tensor_for_all_its_readers(spared, rounded, tmp_path):
    placement = branching(tmp_path)
    layers = list(placement.layers)
    chosen = {name for index, name in enumerate(layers) if index != spared}
    graph = GraphIndex(placement.graph(chosen, placement.shared(dict.fromkeys(placement.tensors, 2.0))))
    first, second = (node.output[0] for node in graph.nodes if node.op_type == "Mul")
    joined = next(node.output[0] for node in graph.nodes if node.op_type == "Concat")
    readers = [{node.op_type for node in graph.readers[name]} for name in (first, second, joined)]
    assert [x == {"QuantizeLinear"} for x in readers] == list(map(bool, rounded))
    shares = shares_in_graph(GraphIndex(fp16_from_fp32(graph.model)))
    assert shares.int8 + shares.fp16 == pytest.approx(1)


def test_sparing_a_layer_among_int8_ones_costs_its_reformats(tmp_path):
    placement = branching(tmp_path)
    costs, layers = Costs(placement), list(placement.layers)
    pixels, whole = 12 * 16, Costs(placement).time(set(layers))
    assert (costs.time(set()), whole) == (1, 0.5)
    # All are bound by memory. Layer 1 moves 16 channels, and its input and its output are then converted.
    moved = sum(
        np.prod(placement.indexed.shape(name))
        for node in placement.indexed.nodes
        if node.name in layers
        for name in (node.input[0], node.output[0])
    )
    added = costs.time(set(layers) - {layers[1]}) - whole
    assert added == pytest.approx((16 * pixels + 3 * 16 * pixels + 2_000_000) / (2 * moved))


def test_a_neighbour_of_a_spared_layer_is_spared_before_a_worse_one_elsewhere():
    def time(spared):
        """Each run of spared layers in a chain costs two reformats."""
        return 0.01 * len(spared) + 0.2 * sum(chr(ord(name) - 1) not in spared for name in spared)

    assert worst_first({"a": 9, "b": 1, "c": 0, "d": 0, "e": 3}, time)[:3] == ["a", "b", "e"]


@pytest.mark.parametrize("seed", range(5))
def test_for_a_strongly_typed_builder_nothing_between_the_ends_is_fp32(seed, tmp_path):
    view = view_of(random_network(seed), tmp_path)
    placement = QdqPlacement(view, half_scales=True)
    peaks = {name: max(float(item.peak.max()), 1e-6) for name, item in statistics(view).items()}
    graph = placement.graph(placement.worthwhile(set(placement.layers)), placement.shared(peaks))
    half = GraphIndex(fp16_from_fp32(graph, half_qdq=True))
    onnx.checker.check_model(half.model, full_check=True)
    assert half.model.opset_import[0].version == 19
    assert {half.array(x.input[1]).dtype.name for x in half.nodes if "Linear" in x.op_type} == {"float16"}
    assert not {name for x in half.nodes if x.op_type == "Conv" for name in x.input} & half.floats
    (expected,) = run_graph(graph, IMAGES)
    (found,) = Session(half.model.SerializeToString()).run({"input": IMAGES})
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
    assert shares_in_graph(half).int8 == shares_in_graph(GraphIndex(graph)).int8


@pytest.mark.parametrize("seed", range(30))
def test_random_networks_survive_every_pass(seed, tmp_path):
    view = view_of(random_network(seed), tmp_path)
    graph, channels = equalised(view, statistics(view))
    (expected,) = run_graph(view.model, IMAGES)
    np.testing.assert_allclose(run_graph(graph, IMAGES)[0], expected, atol=1e-4 * np.abs(expected).max())
    for name, measured in statistics(GraphIndex(graph)).items():
        np.testing.assert_allclose(channels[name].peak, measured.peak, 1e-3, 1e-5)
    final = fp16_from_fp32(fully_quantised(GraphIndex(graph), channels))
    onnx.checker.check_model(final, full_check=True)
    assert np.linalg.norm(run_graph(final, IMAGES)[0] - expected) < 0.2 * np.linalg.norm(expected)


@pytest.mark.parametrize("activation", ["leaky", "relu"])
def test_equalisation_rescues_a_quiet_channel(activation, tmp_path):
    net = start().add("conv", filters=4, activation=activation)
    net.add("conv", filters=4, groups=4, size=3, pad=1, activation="linear")
    net.binary[1][0] *= 50
    net.binary[3][0] /= 50
    view = view_of(net, tmp_path)
    graph, channels = equalised(view, statistics(view))
    (exact,) = run_graph(view.model, IMAGES)
    plain, even = (
        np.linalg.norm(run_graph(fully_quantised(*pair), IMAGES)[0] - exact)
        for pair in ((view, statistics(view)), (GraphIndex(graph), channels))
    )
    assert even < plain / 3


def test_the_rest_runs_in_fp16(tmp_path):
    view = view_of(start().add("conv", filters=5, activation="leaky").add("conv", filters=2), tmp_path)
    placement = QdqPlacement(view)
    graph = fp16_from_fp32(placement.graph({list(placement.layers)[1]}, dict.fromkeys(placement.tensors, 9)))
    shares = shares_in_graph(GraphIndex(graph))
    assert (shares.int8, shares.fp16) == pytest.approx((10 / 39, (15 + 14) / 39))


def test_reading_the_inspector(tmp_path):
    """The layers are cut down from TensorRT 8.6's, for a static and a dynamic profile."""
    view = view_of(start().add("conv", filters=5, activation="leaky").add("conv", filters=2), tmp_path)
    first, second, third = view.multiply_adds

    def layer(name, kind, tensors="N/A due to dynamic shapes", **weights):
        return {"Name": name, "LayerType": kind, "Inputs": [{"Format/Datatype": tensors}], **weights}

    layers = [
        layer(f"Reformatting CopyNode for Input Tensor 0 to {first}", "Reformat", "Row major linear FP32"),
        layer(
            f"{first}/kernel + {first} + PWN(0_conv/LeakyRelu1)", "CaskConvolution", Weights={"Type": "Int8"}
        ),
        layer(f"{second} || {third}", "CaskConvolution", "Channel major FP16 format where channel % 8 == 0"),
    ]
    ran = shares_in_engine(view, layers)
    assert (ran.int8, ran.fp16) == pytest.approx((15 / 39, 24 / 39))
    assert mismatch(ran, ran) is None
    assert "38% of the multiply-adds in INT8, instead of 100%" in mismatch(Shares(1, 0), ran)
    assert "50% of the multiply-adds in FP32" in mismatch(Shares(0, 1), Shares(0, 0.5))
    assert shares_in_engine(view, [*layers[:2], layer(f"{second} || {third}", "CaskConvolution")]) is None
    split = [  # As TensorRT 11 has them.
        {
            "Name": "myl0",
            "Metadata": f"[ONNX Layer: {name}]",
            "Inputs": [{"Format": "Row major", "Datatype": x}],
        }
        for name, x in ((first, "Int8"), (second, "Half"), (third, "Half"))
    ]
    assert shares_in_engine(view, split) == ran


def test_methods():
    values = np.abs(np.random.default_rng(0).laplace(0, 1, 200_000))
    values[0] = top = 60
    counts = np.histogram(values, probes.BINS, (0, top))[0]
    limits = {name: top * method(counts, 99.9) for name, method in METHODS.items()}

    def error(limit):
        return np.square(np.rint(values.clip(0, limit) * 127 / limit) * limit / 127 - values).mean()

    assert limits["minmax"] == top
    assert limits["percentile"] == pytest.approx(np.percentile(values, 99.9), abs=top / probes.BINS)
    assert error(limits["mse"]) <= 1.02 * min(map(error, np.arange(1, top + 1)))
    assert limits["percentile"] <= limits["entropy"] < 14  # The outlier goes, and the tail stays.
    assert METHODS["entropy"](np.ones(probes.BINS, np.int64), 50) == 1
    assert all(0 < method(np.eye(probes.BINS, dtype=np.int64)[0], 99.9) <= 1 for method in METHODS.values())


@pytest.mark.parametrize(("budget", "kept"), [(1, 0), (0.17, 2), (0.06, 4), (0.02, 8), (0, 10)])
def test_the_search_stops_when_the_budget_is_met(budget, kept):
    """Under a share of 0.7, which is after 3 layers here, the whole budget will do, and not only half."""
    assert count_to_keep(10, lambda count: (10 - count) / 100, lambda count: 1 - count * 0.09, budget) == kept


def test_damage_grows_with_the_change():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 500, (30, 8, 2))
    boxes, scores = np.float32(np.dstack([corners, corners + 40])), np.float32(np.linspace(0.9, 0.2, 8))
    found = [Detections(image, scores, np.arange(8, dtype=np.int32) % 2) for image in boxes]
    truth, moved = (
        LikelyTruth(found, found),
        [[x._replace(boxes=x.boxes + by) for x in found] for by in (0, 2, 6, 99)],
    )
    losses, distances = [truth.loss(x) for x in moved], [disagreement(found[0], x[0]) for x in moved]
    assert losses[0] == distances[0] == 0
    assert losses == sorted(set(losses)) and distances == sorted(set(distances))


def test_layers_that_would_overflow_stay_in_fp32(tmp_path):
    net = start().add("conv", filters=4, activation="leaky").add("conv", filters=4, activation="leaky")
    net.add("conv", filters=4, activation="leaky")
    net.binary[3] *= 30_000
    net.binary[5] /= 30_000
    view = view_of(net, tmp_path)
    graph = fp16_from_fp32(view.model, too_large(probes.peaks(view, IMAGES[:, None])))
    assert {name.split("/")[0] for name in kept_in_fp32(graph)} == {"1_conv", "2_conv"}
    assert shares_in_graph(GraphIndex(graph)).fp16 == pytest.approx((12 + 28) / 72)
    np.testing.assert_allclose(run_graph(graph, IMAGES)[0], run_graph(view.model, IMAGES)[0], atol=0.02)


def test_calibration_tables(tmp_path):
    path = tmp_path / "calib.table"
    path.write_bytes(
        b"TRT-8502-EntropyCalibration2\r\nimages: 3c010a14\r\n(Unnamed Layer* 1) [Scale]_output: 3f800000\r\n"
    )
    scales = read_table(path)
    assert scales == pytest.approx({"images": 0.007875937, "(Unnamed Layer* 1) [Scale]_output": 1})
    assert table_from_scales(scales, "8.5.2.2") == path.read_bytes().replace(b"\r", b"")
    for text, message in (
        ("images: 3c010a14", "not a calibration table"),
        ("TRT-1-A\nimages: 0.5", "table:2: expected"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_table(path)
