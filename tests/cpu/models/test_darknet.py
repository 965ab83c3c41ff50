import csv

import cv2
import numpy as np
import onnx
import pytest

from harness import InputError
from harness.models.darknet import weights as weights_module
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.yolo import decode_heads, yolo_detections
from tests.support import SHAPES_CFG, run_graph, write_weights

NET = "[net]\nwidth=22\nheight=18\nchannels=3\n"


def section(name, **keys):
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())


def conv(filters=8, size=3, stride=1, pad=1, activation="leaky", **keys):
    return section(
        "convolutional", filters=filters, size=size, stride=stride, pad=pad, activation=activation, **keys
    )


def head(activation="linear", **keys):
    yolo = section("yolo", mask="0,2", anchors="3,4, 5,5, 9,7", num=3, classes=2, thresh=0, **keys)
    return conv(14, 1, activation=activation) + yolo


def load_text(tmp_path, text, weights=None):
    (tmp_path / "net.cfg").write_bytes(text.encode())
    return load_model(ModelFiles(tmp_path / "net.cfg", weights))


@pytest.fixture
def weights_used(monkeypatch):
    """Return a function that gives the float count of a cfg, by importing it with random weights."""
    counts = []
    monkeypatch.setattr(weights_module.Weights, "check", lambda self: counts.append(self.taken))

    def count(path):
        load_model(ModelFiles(path))
        monkeypatch.undo()
        return counts[-1]

    return count


LAYERS = {
    "batch norm": conv(batch_normalize=1) + head(),
    "depthwise": conv() + conv(8, 5, 2, groups=8, batch_normalize=1) + head(),
    "even size": conv(size=2, stride=2, pad=0, padding=1) + head(),
    **{name: conv(activation=name) + head() for name in ("mish", "swish", "logistic", "relu", "tanh")},
    **{
        f"maxpool {k}/{s}": conv() + section("maxpool", size=k, stride=s) + head()
        for k, s in ((2, 2), (2, 1), (3, 2), (13, 1))
    },
    "odd maxpool": conv(stride=2) + section("maxpool", size=2, stride=2) + head(),
    "upsample": conv(stride=2) + section("upsample", stride=2) + head(),
    "route": conv()
    + section("dropout", probability=0.5)
    + conv(4)
    + section("route", layers="-1, 0")
    + head(),
    "route groups": conv() + section("route", layers=-1, groups=2, group_id=1) + head(),
    **{
        f"shortcut {n}": conv(n) + conv(8) + section("shortcut", **{"from": -2}, activation="leaky") + head()
        for n in (4, 8, 12)
    },
    "sam": conv() + conv(activation="logistic") + section("sam", **{"from": -2}) + head(),
    "squeeze": conv() + "[avgpool]\n" + conv(size=1) + section("scale_channels", **{"from": -3}) + head(),
    "reorg": conv() + section("reorg", stride=2) + head(),
    "scale_x_y": conv() + head(scale_x_y=1.2),
    "new_coords": conv() + head("logistic", scale_x_y=2, new_coords=1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_decoding_agree_with_opencv(name, tmp_path, weights_used):
    cfg, rng = tmp_path / "net.cfg", np.random.default_rng(1)
    cfg.write_text(NET + LAYERS[name])
    values = rng.normal(0, 0.15, weights_used(cfg))
    if name in ("batch norm", "depthwise"):
        start = 24 if name == "batch norm" else 8 + 8 * 27 + 24
        values[start : start + 8] = rng.uniform(0.5, 2, 8)  # The variances.
    weights = write_weights(tmp_path / "net.weights", values)
    tensor = rng.random((2, 3, 18, 22), np.float32)
    oracle = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    model = load_model(ModelFiles(cfg, weights))
    onnx.checker.check_model(model.graph, full_check=True)

    for image, raw in zip(tensor, run_graph(model.graph, tensor)[0], strict=True):
        oracle.setInput(image[None])
        expected = oracle.forward()
        found = yolo_detections([raw], model.head, Thresholds(0, 1, 100_000))
        centre, half = expected[:, :2] * (22, 18), expected[:, 2:4] * (11, 9)
        corners = np.hstack([centre - half, centre + half])
        for label in (0, 1):
            ours = np.column_stack([found.boxes, found.scores])[found.classes == label]
            theirs = np.column_stack([corners, expected[:, 5 + label]])
            distance = np.abs((ours[:, None] - theirs) * (1, 1, 1, 1, 20)).max(axis=2)
            assert len(ours) == len(theirs)
            assert max(distance.min(axis=0).max(), distance.min(axis=1).max()) < 1e-3


def test_region_agrees_with_opencv(tmp_path, weights_used):
    cfg, rng = tmp_path / "net.cfg", np.random.default_rng(1)
    region = section("region", anchors="1,2, 3,1.5", num=2, classes=3, softmax=1, thresh=0)
    cfg.write_text(NET + conv(16, stride=2, activation="linear") + region)
    weights = write_weights(tmp_path / "net.weights", rng.normal(0, 0.2, weights_used(cfg)))
    oracle = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    oracle.setInput(tensor := rng.random((1, 3, 18, 22), np.float32))
    expected, model = oracle.forward(), load_model(ModelFiles(cfg, weights))
    corners, scores, _ = decode_heads(run_graph(model.graph, tensor)[0], model.head, 0)
    sized = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    np.testing.assert_allclose(sized, expected[:, :4] * (22, 18, 22, 18), atol=1e-4)
    survived = expected[:, 5:] > 0  # OpenCV always runs its own NMS on this head.
    assert survived.sum() > 100
    np.testing.assert_allclose(scores[survived], expected[:, 5:][survived], atol=1e-6)


def window_means(x):
    return np.stack(
        [[x[..., i : i + 2, j : j + 2].mean((2, 3)) for j in range(22)] for i in range(18)]
    ).transpose(2, 3, 0, 1)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (
            section("reorg3d", stride=2),
            lambda x: np.hstack([x[..., y::2, i::2] for y in (0, 1) for i in (0, 1)]),
        ),
        (section("local_avgpool", size=2, stride=1), window_means),
        (section("upsample", stride=3, scale=0.5), lambda x: x.repeat(3, 2).repeat(3, 3) / 2),
        (section("shortcut", **{"from": "0,0"}, activation="relu6"), lambda x: np.clip(3 * x, 0, 6)),
        (section("maxpool", size=1, stride_x=2), lambda x: x[..., ::2]),
    ],
)
def test_layers_that_opencv_lacks_agree_with_numpy(layer, expected, tmp_path):
    tensor = np.random.default_rng(0).normal(0, 2, (2, 3, 18, 22)).astype(np.float32)
    wanted = expected(tensor)
    copies = section("route", layers="1,1")
    yolo = section("yolo", anchors="1,1", classes=2 * wanted.shape[1] - 5)
    (raw,) = run_graph(load_text(tmp_path, NET + "[dropout]\n" + layer + copies + yolo).graph, tensor)
    np.testing.assert_allclose(raw, np.hstack([wanted, wanted]), atol=1e-6)


def test_published_cfgs_need_as_many_weights_as_darknet_writes(shared, monkeypatch, tmp_path):
    with (shared / "cfgs/darknet-weight-counts.tsv").open() as file:
        counts = {row["cfg"]: row["floats"] for row in csv.DictReader(file, delimiter="\t")}
    names = list(counts)
    assert len(names) == 47
    one_value = write_weights(tmp_path / "one.weights", [1])
    for name in names:
        with pytest.raises(InputError, match=f"needs {counts[name]} values"):
            load_model(ModelFiles(shared / "cfgs/darknet" / name, one_value))


def test_both_headers_give_the_same_graph(tmp_path):
    values = np.frombuffer(SHAPES_CFG.with_suffix(".weights").read_bytes()[20:], "<f4")
    old = write_weights(tmp_path / "old.weights", values, old_header=True)
    assert load_model(ModelFiles(SHAPES_CFG, old)) == load_model(
        ModelFiles(SHAPES_CFG, SHAPES_CFG.with_suffix(".weights"))
    )


def test_cfg_as_people_save_it(tmp_path):
    clean = NET + conv() + head()
    messy = "\ufeff; note\n" + clean.replace("size=3", "size = 3 # é\nsize=5").replace("\n", "\r\n  ")
    messy = messy.replace("[yolo]", "[yolo] ; head").replace("9,7", "9,7,")
    assert load_text(tmp_path, messy) == load_text(tmp_path, clean)


@pytest.mark.parametrize(
    ("keys", "beta"),
    [
        ({}, None),
        ({"nms_kind": "greedynms", "beta_nms": 1}, 0.6),
        ({"nms_kind": "diounms", "beta_nms": 0.9}, 0.9),
    ],
)
def test_nms_kind(keys, beta, tmp_path):
    assert load_text(tmp_path, NET + head(**keys)).head.diou_beta == beta


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a Darknet cfg"),
        ("Not Found", ":1: expected a Darknet cfg"),
        (NET + conv(), "no .yolo. or .region. section"),
        (NET + "[lstm]\n", ":5: .lstm. is not a supported layer"),
        (NET + conv(xnor=1), ":11: .* xnor=1 is not supported"),
        (NET + conv(activation="leeky"), ":10: .*did you mean 'leaky'"),
        (NET + conv(filters="many"), ":6: .*only numbers"),
        (NET + conv(stride=0), "at least 1"),
        (NET + conv(groups=2), "must divide"),
        (NET + conv(size=41, pad=0), "larger than its 22x18 input"),
        (NET + conv(filters=10**9), "more than 500,000,000 weights"),
        (NET + conv() + section("route", layers=3), "layers=3 is not an earlier layer"),
        (NET + conv() + conv(stride=2) + section("route", layers="0,1"), "different sizes"),
        (NET + conv() + section("route", layers="-1,"), ":12: .*only numbers"),
        (NET + conv() + section("route", layers=-1, axis=1), ":13: .*axis=1 is not supported"),
        (NET + conv(dontload=1), ":11: .*dontload=1 is not supported"),
        (NET + conv() + conv(share_index=0), ":17: .*not a convolution like it"),
        (NET + section("deconvolutional", groups=3), ":6: .*groups=3 is not supported"),
        (NET + head() + conv(), "reads the output of a head"),
        (NET + head().replace("classes=2", "classes=3"), "need filters=16"),
        (NET + head().replace("0,2", "0,3"), "mask must choose"),
    ],
)
def test_bad_cfg(text, message, tmp_path):
    with pytest.raises(InputError, match=f"net.cfg.*{message}"):
        load_text(tmp_path, text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-4], "too short.* needs 108976 values, but it holds 108975"),
        (lambda data: data + bytes(4), "too long.* holds 108977"),
        (lambda data: data + bytes(1), "too long.*1 stray bytes"),
        (lambda data: data[:10], "too short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "not a Darknet weights file"),
        (lambda data: data[:-4] + b"\xff" * 4, "NaN"),
    ],
)
def test_bad_weights(change, message, tmp_path):
    (tmp_path / "bad.weights").write_bytes(change(SHAPES_CFG.with_suffix(".weights").read_bytes()))
    with pytest.raises(InputError, match=f"bad.weights: .*{message}"):
        load_model(ModelFiles(SHAPES_CFG, tmp_path / "bad.weights"))
