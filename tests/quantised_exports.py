"""Q/DQ exports, as ONNX Runtime's quantiser writes them and in the forms of other tools."""

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from harness.data.images import image_file, read_image
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.tasks.preprocess import tensor_from_image
from tests.exported_heads import detector
from tests.onnx_models import HEIGHT, WIDTH, parse, save

IMAGES = np.random.default_rng(0).random((3, 3, HEIGHT, WIDTH), np.float32)


class Batches(CalibrationDataReader):
    def __init__(self, name, tensors):
        self._feeds = ({name: tensor[None]} for tensor in tensors)

    def get_next(self):
        return next(self._feeds, None)


def quantised_by_onnxruntime(source, target, tensors, symmetric=True, **options):
    name = onnx.load(source).graph.input[0].name
    extra = {"ActivationSymmetric": symmetric, **options.pop("extra_options", {})}
    quantize_static(source, target, Batches(name, tensors), extra_options=extra, **options)
    return target


def small_yolo(folder, name="qdq.onnx", tensors=IMAGES, **options):
    export, _ = detector("yolov8", classes=3)
    export.graph.node[-1].name = "last"  # It joins the boxes and the scores.
    source = save(export, folder, "float.onnx")
    return quantised_by_onnxruntime(source, folder / name, tensors, **options)


def quantised_yolov8n(shared, folder):
    """The inputs of every convolution but that of the decoding, on 16 images that are not scored."""
    source = shared / "models/modern/yolov8n.onnx"
    preprocess = load_model(ModelFiles(source, layout="yolov8")).preprocess
    files = sorted((shared / "coco/train2017").glob("*.jpg"))[:16]
    return quantised_by_onnxruntime(
        source,
        folder / "yolov8n-qdq.onnx",
        [tensor_from_image(read_image(image_file(path)), preprocess) for path in files],
        per_channel=True,
        op_types_to_quantize=["Conv"],
        extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"]},
        nodes_to_exclude=[x.name for x in onnx.load(source).graph.node if "dfl" in x.name],
    )


def trained_with_qdq(opset=13, half=False, change=("", ""), **changed):
    """As PyTorch exports it: Q/DQ on float weights too, and a linear layer's transposed behind theirs."""
    rng, kind = np.random.default_rng(0), np.float16 if half else np.float32
    body = f"""
        f = Cast<to={10 if half else 1}>(x)
        xq = QuantizeLinear(f, s0, z)  xr = DequantizeLinear(xq, s0, z)
        wq = QuantizeLinear<axis=0>(w, ws, wz)  wr = DequantizeLinear<axis=0>(wq, ws, wz)
        c = Conv<strides=[8,8]>(xr, wr)  a = Relu(c)  r = Reshape(a, rows)  t = Transpose<perm=[0,2,1]>(r)
        tq = QuantizeLinear(t, s1, z)  tr = DequantizeLinear(tq, s1, z)
        vq = QuantizeLinear<axis=0>(v, vs, vz)  vr = DequantizeLinear<axis=0>(vq, vs, vz)  vt = Transpose(vr)
        m = MatMul(tr, vt)  y = Cast<to=1>(m)
    """
    w, v = rng.normal(0, 0.1, (16, 3, 8, 8)), rng.normal(0, 0.1, (6, 16))
    floats = {"w": w, "v": v, "s0": 1 / 100, "s1": 1 / 20}
    floats |= {"ws": abs(w).max((1, 2, 3)) / 127, "vs": abs(v).max(1) / 127}
    zeros = {"z": np.int8(0), "wz": np.zeros(16, np.int8), "vz": np.zeros(6, np.int8)}
    constants = {**{name: np.array(x, kind) for name, x in floats.items()}, **zeros, "rows": [1, 16, -1]}
    assert change[0] in body
    return parse(body.replace(*change), opset=opset, **constants | changed)
