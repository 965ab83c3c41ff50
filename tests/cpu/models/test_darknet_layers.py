"""Random small networks against a plain loop and against OpenCV, and the PyTorch dialects."""

import json
import re
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest

from harness import InputError
from harness.models.darknet.activations import ACTIVATIONS
from harness.models.darknet.layers import LAYERS
from harness.models.formats import format_of, load_model
from harness.models.model import ModelFiles
from harness.passes.precisions import graph_at_precision
from harness.tasks.boxes.yolo import decode_heads
from harness.tasks.preprocess import Size
from tests.darknet_reference import Reference, sigmoid
from tests.support import cli, run_graph, write_weights

HEAD = "[yolo]\nmask=0\nanchors=3,5\nnum=1\nclasses=2\nthresh=0\n"


def write_wts(path, arrays, prefix="t"):
    lines = [
        f"{prefix}{index} {array.size}  {array.astype('>f4').tobytes().hex(' ', 4)}"
        for index, array in enumerate(arrays)
    ]
    path.write_text("\n".join([str(len(lines)), *lines, ""]))
    return path


def files_of(net, folder, text=False, head=HEAD, **settings):
    """End the network in a head, and write it."""
    net.add("convolutional", filters=7, activation="linear")
    (folder / "net.cfg").write_text(net.cfg + head)
    if text:
        return ModelFiles(folder / "net.cfg", write_wts(folder / "net.wts", net.text), **settings)
    values = np.concatenate([array.ravel() for array in net.binary])
    return ModelFiles(folder / "net.cfg", write_weights(folder / "net.weights", values), **settings)


def start(seed=0, dialect="darknet", shape=(3, 12, 16)):
    return Reference(np.random.default_rng(seed).normal(0, 2, shape).astype(np.float32), seed, dialect)


def check(net, files):
    model = load_model(files)
    onnx.checker.check_model(model.graph, full_check=True)
    onnx.checker.check_model(graph_at_precision(model.graph, "fp16"), full_check=True)
    counted = format_of(files.path).outline(replace(files, weights=None, dialect=net.dialect))
    assert sum(layer.weights for layer in counted.layers) == sum(array.size for array in net.binary)
    (raw,) = run_graph(model.graph, np.stack([-net.image, net.image]))
    expected = sigmoid(net.x) if net.dialect == "yolor" else net.x
    np.testing.assert_allclose(raw[1], expected, atol=3e-5 * max(1, np.abs(expected).max()), err_msg=net.cfg)
    return model


def add_random_layer(net, rng, opencv):
    """With `opencv`, keep to what its reader gets right."""
    (channels, height, width), earlier = net.x.shape, list(enumerate(net.outputs))

    def pick(*options):
        return options[rng.integers(len(options))]

    def rarely(**keys):
        return {key: value for key, value in keys.items() if not opencv and rng.random() < 0.3}

    def same_size(count):
        alike = [index for index, y in earlier if y.shape[1:] == (height, width)]
        return [int(index) - pick(0, len(earlier)) for index in rng.choice(alike, count)]

    def convolution():
        groups, size = pick(*(n for n in (1, 1, 2, channels) if channels % n == 0)), pick(1, 2, 3, 3, 5)
        keys = {"pad": 1, **(rarely(dilation=2) if size % 2 else {})} if pick(0, 1, 1) else {"pad": 0}
        keys |= {"padding": pick(size - 1, size // 2), **rarely(stride_x=2, stride_y=1, flipped=1)}
        keys |= {"batch_normalize": 1} if pick(0, 1) and not opencv else {}
        name = "convolutional" if opencv else pick("convolutional", "conv")
        net.add(
            name,
            filters=groups * pick(1, 2, 4),
            size=size,
            stride=pick(1, 1, 2),
            groups=groups,
            **keys,
            **act,
        )

    def pool(*names):
        size = pick(2, 3, 5)
        net.add(pick(*names), size=size, stride=pick(1, 2), **rarely(padding=size, stride_x=1))

    def shortcut():
        keys = {}
        if not opencv and pick(0, 1):
            keys["weights_type"] = pick("per_feature", "per_layer", "per_channel")
            keys["weights_normalization"] = pick("relu", "avg_relu", "softmax")
        sources = same_size(1 if opencv else pick(1, 2, 3))
        net.add(
            "shortcut",
            from_=sources,
            **(keys or (rarely(alpha=0.5, beta=2) if len(sources) == 1 else {})),
            **act,
        )

    def route():
        layers = same_size(pick(1, 2, 3))
        halves = all(len(net.outputs[index]) % 2 == 0 for index in layers) and (
            len(layers) == 1 or not opencv
        )
        net.add("route", layers=layers, **({"groups": 2, "group_id": pick(0, 1)} if halves else {}))

    def gate(name, filters, **keys):
        net.add("convolutional", filters=filters, size=1, stride=1, activation="logistic").add(
            name, from_=-2, **keys
        )

    def constant(kind, join):
        net.add(kind, filters=channels).add("route", layers=[-2]).add(join, from_=-2)

    def shared():
        keys = {"filters": channels, "size": 3, "pad": 1, "batch_normalize": 1, **act}
        net.add("convolutional", **keys).add("convolutional", share_index=-1, dilation=2, **keys)

    names = ("linear", "leaky", "relu", "logistic", "swish", "mish", "tanh")
    act = {"activation": pick(*names, *(() if opencv else ("elu", "gelu", "hardswish", "plse", "relu6")))}
    even, small = height % 2 == width % 2 == 0, height * width < 150
    makers = [
        convolution,
        convolution,
        shortcut,
        route,
        lambda: pool("maxpool"),
        lambda: gate("sam", channels),
    ]
    makers += [lambda: net.add("dropout"), lambda: net.add("avgpool").add("scale_channels", from_=-2)]
    makers += [lambda: net.add("upsample", stride=pick(2, 3), **rarely(scale=0.5))] * small
    makers += [lambda: net.add("reorg", stride=2)] * (even and channels % 4 == 0)
    if not opencv:
        makers += [lambda: pool("max", "local_avgpool", "local_avg"), lambda: net.add("batchnorm"), shared]
        makers += [lambda: net.add("activation", **act), lambda: net.add(pick("empty", "silence"))]
        makers += [
            lambda: gate("scale_channels", 1, scale_wh=1),
            lambda: net.add("avg").add("control_channels", from_=-2),
        ]
        makers += [lambda: constant(pick("implicit", "implicit_add"), "shift_channels")]
        makers += [lambda: constant("implicit_mul", "control_channels")]
        makers += [lambda: net.add("maxpool", maxpool_depth=1, out_channels=2)] * (channels % 2 == 0)
        makers += [lambda: net.add("Focus"), lambda: net.add("reorg3d", stride=2)] * even
        makers += [lambda: net.add("upsample", stride=-2), lambda: net.add("route_lhalf", layers=[0])] * even
        keys = {"filters": 4, "size": pick(2, 3, 4), "stride": pick(1, 2), "batch_normalize": pick(0, 1)}
        makers += (
            [lambda: net.add(pick("deconvolutional", "deconv"), pad=pick(0, int(height > 1 < width)), **keys)]
            * 2
            * small
        )
    pick(*makers)()


def random_network(seed, opencv=False):
    net, rng = start(seed), np.random.default_rng(seed)
    net.add("convolutional", filters=4, size=3, stride=1, pad=1, activation="leaky")
    for _ in range(7):
        add_random_layer(net, rng, opencv)
        if len(net.x) > 24:
            net.add("convolutional", filters=4, size=1, stride=1, activation="linear")
    return net


@pytest.mark.parametrize("seed", range(120))
def test_random_networks_agree_with_a_plain_loop(seed, tmp_path):
    net = random_network(seed)
    check(net, files_of(net, tmp_path, text=seed % 2, dialect="darknet"))


def test_the_random_networks_reach_every_section():
    cfgs = "".join(random_network(seed).cfg for seed in range(120))
    assert {name for name in LAYERS if f"[{name}]" not in cfgs} == {
        "yolo", "region", "Gaussian_yolo", "focus", "reorgV5"
    }  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_agree_with_opencv(seed, tmp_path):
    net = random_network(seed, opencv=True)
    files = files_of(net, tmp_path)
    files.path.write_text(net.cfg + "size=1\nstride=1\n" + HEAD)
    oracle, model = cv2.dnn.readNetFromDarknet(str(files.path), str(files.weights)), load_model(files)
    oracle.setInput(net.image[None])
    expected = oracle.forward()
    corners, scores, _ = decode_heads(run_graph(model.graph, net.image[None])[0], model.head, -1)
    np.testing.assert_allclose(scores, expected[:, 5:], atol=1e-4, err_msg=net.cfg)
    np.testing.assert_allclose(corners[:, 2:] - corners[:, :2], expected[:, 2:4] * (16, 12), 1e-3, 1e-4)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name, tmp_path):
    net = start().add("upsample", stride=1, scale=2).add("activation", activation=name)
    check(net, files_of(net, tmp_path, dialect="darknet"))


def test_a_constant_joins_a_batch(tmp_path):
    net = start().add("avgpool").add("implicit", filters=2).add("route", layers=[-1, -2])
    check(net, files_of(net, tmp_path))


def yolor_network():
    net = start(dialect="yolor").add("reorg")
    net.add("convolutional", batch_normalize=1, filters=4, size=3, pad=1, activation="silu")
    net.add("maxpool", size=2, stride=1).add(
        "shortcut", from_=-2, weights_type="per_feature", activation="leaky"
    )
    net.add("route", layers=[-1, -2], groups=2, group_id=1).add("maxpool", size=4, stride=2)
    return net.add("implicit_add", filters=8).add("route", layers=[-2]).add("shift_channels", from_=-2)


def test_yolor_is_inferred_and_decoded_its_own_way(tmp_path):
    net = yolor_network()
    head = HEAD + "scale_x_y=1.05\nnms_kind=greedynms\nanchors=4,6\n"  # The last of a repeated key wins.
    model = check(net, files_of(net, tmp_path, text=True, head=head))
    corners, scores, _ = decode_heads(run_graph(model.graph, net.image[None])[0], model.head, 0)
    x, y, width, height, objectness, *classes = sigmoid(
        net.x[:, 2, 3]
    )  # The last cell; each is 4 pixels wide.
    centre, size = ((2 * x - 0.5 + 3) * 4, (2 * y - 0.5 + 2) * 4), np.square([2 * width, 2 * height]) * (4, 6)
    np.testing.assert_allclose(corners[-1], [*(centre - size / 2), *(centre + size / 2)], atol=1e-4)
    np.testing.assert_allclose(scores[-1], objectness * np.array(classes), atol=1e-6)
    assert (model.head.diou_beta, model.preprocess.letterbox, model.preprocess.fill) == (None, True, 114)


@pytest.mark.parametrize("stem", ["reorg", "convolutional"])
def test_yolov5_is_inferred(stem, tmp_path):
    net = start(dialect="yolov5")
    if stem == "reorg":
        net.add("reorg")
    net.add("convolutional", batch_normalize=1, filters=4, size=6, stride=2, pad=2, activation="silu")
    net.add("batchnorm", activation="hardswish").add("maxpool", size=2, stride=2)
    check(net, files_of(net, tmp_path, text=True, head=HEAD + "scale_x_y=2.0\nnew_coords=1\n"))


def test_an_uncertain_dialect_is_not_guessed(tmp_path, capsys):
    net = start().add("convolutional", batch_normalize=1, filters=4, activation="silu")
    files = files_of(net, tmp_path)
    check(net, files)
    assert "read as Darknet's own, although Darknet has no activation silu" in capsys.readouterr().err
    pytorch = ModelFiles(files.path, write_wts(tmp_path / "net.wts", net.text, "module_list."))
    with pytest.raises(InputError, match="set `dialect`"):
        load_model(pytorch)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], r"wts:\d+: "),
        (lambda text: text[: text.rindex("\nt") + 1], "holds 1 of 2 tensors"),
        (lambda text: text.replace("t0 21", "t0 22"), "wts:2: t0 should hold 22 values, but has 21"),
        (lambda text: "x" + text, "first line"),
        (lambda text: "0\n", "too short.* needs 28 values"),
    ],
)
def test_bad_wts(change, message, tmp_path):
    files = files_of(start(), tmp_path, text=True, dialect="darknet")
    files.weights.write_text(change(files.weights.read_text()))
    with pytest.raises(InputError, match=message):
        load_model(files)


def test_a_size_overrides_the_cfgs(tmp_path):
    small, large = (
        start(shape=shape).add("maxpool", size=2, stride=2) for shape in ((3, 12, 16), (3, 20, 36))
    )
    files_of(large, tmp_path)
    model = check(large, files_of(small, tmp_path, size=Size(36, 20)))
    assert (model.preprocess.shape, model.head.shapes) == ((3, 20, 36), [(7, 10, 18)])


def test_inspect_counts_as_darknet_does(shared):
    found = json.loads(cli("inspect", shared / "models/yolov3-tiny.cfg", "--format", "json").stdout)
    assert found["weights"] == ((shared / "models/yolov3-tiny.weights").stat().st_size - 20) // 4
    assert found["flops"] == pytest.approx(5.56e9, rel=0.002)  # As published with the model.
    assert found["layers"][20] == {
        "name": "20_route",
        "kind": "route",
        "inputs": [[128, 26, 26], [256, 26, 26]],
        "output": [384, 26, 26],
        "weights": 0,
        "flops": 0,
    }
    table = cli("inspect", shared / "models/yolov3-tiny.cfg", "--size", "608x352").stdout
    assert "3x352x608" in table and "24 layers, 8,858,734 weights" in table


def test_every_shared_cfg_loads_or_is_refused_by_line(shared):
    refused = {}
    for path in sorted(shared.glob("cfgs/*/*.cfg")):
        try:
            dialect = format_of(path).outline(ModelFiles(path)).facts["dialect"]
            assert dialect == ("yolor" if path.name.startswith("yolor") else "darknet")
        except InputError as error:
            refused[path.name] = str(error)
    listed = (shared / "cfgs/darknet-weight-counts.tsv").read_text()
    assert not [name for name in refused if f"{name}\t" in listed or (shared / "cfgs/yolor" / name).exists()]
    assert all(re.search(r"\.cfg:\d+: \[", message) for message in refused.values()), refused
