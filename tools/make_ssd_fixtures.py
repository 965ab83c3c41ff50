"""Write the tiny SSDs in tests/data/ssd, with TensorFlow as their oracle. It needs `tensorflow`.

Each has the operators of one family and random weights. `NAME.pb` is the frozen graph, `NAME.npz` holds
images and what TensorFlow computes for them, and the `.tflite` files come from TensorFlow's own converter.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

FOLDER = Path(__file__).parent.parent / "tests" / "data" / "ssd"
OPERATOR, IMAGE = "TFLite_Detection_PostProcess", "normalized_input_image_tensor"
HEIGHT, WIDTH, CLASSES, SLOTS = 38, 50, 3, 2
SCALES = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
Tensor = Any


class Layers:
    def __init__(self, quantised: bool = False) -> None:
        self.rng, self.quantised = np.random.default_rng(0), quantised

    def random(self, *shape: int, mean: float = 0, spread: float = 1) -> Tensor:
        return tf.identity(tf.constant(self.rng.normal(mean, spread, shape), tf.float32))

    def limit(self, x: Tensor, low: float, high: float, **options: bool) -> Tensor:
        return tf.fake_quant_with_min_max_vars(x, low, high, **options) if self.quantised else x

    def conv(self, x: Tensor, filters: int, size: int = 1, stride: int = 1, **options: Any) -> Tensor:
        kernel = self.random(size, size, x.shape[3], filters, spread=(size * size * x.shape[3]) ** -0.5)
        kernel = self.limit(kernel, -1.5, 1.4, narrow_range=True)
        return tf.nn.conv2d(x, kernel, stride, **{"padding": "SAME", **options})

    def depthwise(self, x: Tensor, stride: int = 1, multiplier: int = 1, padding: str = "SAME") -> Tensor:
        kernel = self.limit(
            self.random(3, 3, x.shape[3], multiplier, spread=0.4), -1.5, 1.4, narrow_range=True
        )
        return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], padding)

    def bias(self, x: Tensor) -> Tensor:
        return tf.nn.bias_add(x, self.random(x.shape[3], spread=0.3))

    def norm(self, x: Tensor, fused: bool = True) -> Tensor:
        gamma, beta, mean, variance = (self.random(x.shape[3], mean=m, spread=0.2) for m in (1.2, 0, 0, 1))
        if fused:
            return tf.nn.fused_batch_norm(x, gamma, beta, mean, variance, 1e-3, is_training=False)[0]
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)


def mobilenet_v1(n: Layers, x: Tensor) -> list[Tensor]:
    """As trained for uint8. One ReLU6 exists only as a quantisation range."""
    x = n.limit(tf.nn.relu6(n.bias(n.conv(x, 8, 3, 2))), 0, 6)
    first = n.limit(n.bias(n.depthwise(x, 2, multiplier=2)), 0, 6)
    x = n.limit(tf.nn.relu6(n.bias(n.depthwise(first, 2))), 0, 6)
    return [first, n.limit(tf.nn.relu6(n.bias(n.conv(x, 8))), 0, 6)]


def mobilenet_v2_fpn(n: Layers, x: Tensor) -> list[Tensor]:
    x = tf.nn.relu6(n.norm(n.conv(tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]), 8, 3, 4, padding="VALID")))
    x = x[:, :10, -12:]
    x += n.norm(n.conv(tf.nn.relu6(n.norm(n.depthwise(tf.nn.relu6(n.norm(n.conv(x, 16), False))))), 8))
    top = tf.nn.relu6(n.norm(n.conv(x, 8, 3, 2)))
    doubled = tf.reshape(tf.stack([tf.stack([top] * 2, axis=3)] * 2, axis=2), tf.shape(x))
    return [tf.add_n([x, doubled]), top]


def mobilenet_v3(n: Layers, x: Tensor) -> list[Tensor]:
    def hard_swish(x: Tensor) -> Tensor:
        return x * tf.nn.relu6(x + np.float32(3)) * np.float32(1 / 6)

    x = hard_swish(n.norm(n.conv(x, 8, 5, 4)))
    gate = tf.nn.avg_pool(x, x.shape[1:3].as_list(), 1, "VALID")
    x *= tf.nn.relu6(n.bias(n.conv(tf.nn.relu(n.bias(n.conv(gate, 4))), 8)) + 3) * 0.16667
    top = hard_swish(n.norm(n.depthwise(x, 2, padding="VALID")))
    return [x, top * tf.reduce_mean(top, [1, 2], keepdims=True)]


def mobiledet(n: Layers, x: Tensor) -> list[Tensor]:
    x = tf.nn.relu6(n.norm(n.conv(x, 8, 3, 4)))
    x += n.norm(n.conv(tf.nn.swish(n.norm(n.conv(x, 12, 3))), 8))
    gate = tf.reshape(tf.reduce_mean(x, [1, 2]), [1, 1, 1, 8])
    x = tf.concat([x * tf.sigmoid(n.bias(n.conv(gate, 8))), tf.nn.leaky_relu(x)], 3)
    return [x, tf.nn.avg_pool(x, 3, 2, "SAME")]


def efficientdet(n: Layers, x: Tensor) -> list[Tensor]:
    fine = tf.nn.relu6(n.norm(n.conv(x, 8, 3, 4)))
    coarse = tf.nn.max_pool(n.norm(n.conv(fine, 8)), 3, 2, "SAME")
    size = fine.shape[1:3]
    enlarged = [
        tf.image.resize_nearest_neighbor(coarse, size),
        tf.image.resize_nearest_neighbor(coarse, size, half_pixel_centers=True),
        tf.image.resize_nearest_neighbor(coarse, size, align_corners=True),
        tf.image.resize_bilinear(coarse, size, half_pixel_centers=True),
    ]
    return [n.norm(n.conv(n.depthwise(tf.nn.relu6(sum(enlarged, fine) * 0.3)), 8)), coarse]


FAMILIES: dict[Callable[[Layers, Tensor], list[Tensor]], tuple[dict[str, Any], tuple[str, ...]]] = {
    mobilenet_v1: ({}, ("uint8",)),
    mobilenet_v2_fpn: ({"use_regular_nms": True, "detections_per_class": 4}, ("float32", "int8")),
    mobilenet_v3: ({"max_classes_per_detection": 2}, ("float32", "float16")),
    mobiledet: ({"nms_score_threshold": 0.3}, ("float32", "int8")),
    efficientdet: ({"nms_score_threshold": -np.inf, "x_scale": 8.0}, ("float16", "int8")),
}
"""The attributes that differ from the usual ones, and the types of .tflite file to write."""


def build(family: Callable[[Layers, Tensor], list[Tensor]], changes: dict[str, Any]) -> tuple[Any, Any]:
    """Return the frozen graph, and images with TensorFlow's results for them."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        n = Layers(quantised=family is mobilenet_v1)
        image = tf.placeholder(tf.float32, [1, HEIGHT, WIDTH, 3], IMAGE)
        maps = family(n, image)

        def head(width: int) -> Tensor:
            parts = [n.limit(n.bias(n.conv(x, SLOTS * width)), -8, 8) for x in maps]
            joined = tf.concat([tf.reshape(x, [tf.shape(x)[0], -1, 1, width]) for x in parts], 1)
            return tf.squeeze(joined, 2)

        boxes = tf.identity(head(4), "raw_outputs/box_encodings")
        logits = head(CLASSES + (family is not efficientdet))
        scores = tf.nn.softmax(logits) if family is mobiledet else tf.sigmoid(logits)
        scores = tf.identity(scores, "raw_outputs/class_predictions")
        anchors = tf.constant(n.rng.uniform(0.2, 0.8, (boxes.shape[1], 4)), tf.float32, name="anchors")
        pixels = n.rng.integers(0, 256, (2, HEIGHT, WIDTH, 3), np.uint8)
        found = [session.run([boxes, scores], {image: item[None] / 127.5 - 1}) for item in pixels]
        expected = dict(zip(("boxes", "scores"), map(np.concatenate, zip(*found, strict=True)), strict=True))
        expected.update(pixels=pixels, anchors=session.run(anchors))

    frozen = graph.as_graph_def()
    node = frozen.node.add(name=OPERATOR, op=OPERATOR, input=[x.op.name for x in (boxes, scores, anchors)])
    usual = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": CLASSES, **SCALES}
    for key, value in {**usual, "nms_score_threshold": 1e-8, "nms_iou_threshold": 0.6, **changes}.items():
        setattr(node.attr[key], {bool: "b", int: "i", float: "f"}[type(value)], value)
    node.attr["_output_types"].list.type.extend([tf.float32.as_datatype_enum] * 4)
    node.attr["_support_output_type_float_in_quantized_op"].b = node.attr["_output_quantized"].b = True
    return frozen, expected


def convert(path: Path, kind: str) -> bytes:
    def samples() -> Iterator[list[Any]]:
        rng = np.random.default_rng(1)
        for _ in range(30):
            yield [rng.uniform(-1, 1, (1, HEIGHT, WIDTH, 3)).astype(np.float32)]

    outputs = [OPERATOR, *(f"{OPERATOR}:{index}" for index in (1, 2, 3))]
    converter = tf.lite.TFLiteConverter.from_frozen_graph(
        str(path), [IMAGE], outputs, {IMAGE: [1, HEIGHT, WIDTH, 3]}
    )
    converter.allow_custom_ops = True
    if kind == "uint8":
        converter.inference_type, converter.quantized_input_stats = tf.uint8, {IMAGE: (128, 128)}
    elif kind != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "int8":
        converter.representative_dataset = samples
        converter.inference_input_type = tf.uint8 if path.stem == "efficientdet" else tf.int8
    return bytes(converter.convert())


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for family, (changes, kinds) in FAMILIES.items():
        frozen, expected = build(family, changes)
        path = FOLDER / f"{family.__name__}.pb"
        path.write_bytes(frozen.SerializeToString(deterministic=True))
        np.savez_compressed(path.with_suffix(".npz"), **expected)
        for kind in kinds:
            path.with_name(f"{path.stem}_{kind}.tflite").write_bytes(convert(path, kind))


if __name__ == "__main__":
    main()
