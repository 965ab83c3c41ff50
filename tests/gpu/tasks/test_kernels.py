"""The kernels must equal the NumPy references bit for bit. Run these under compute-sanitizer too."""

from dataclasses import replace

import numpy as np
import pytest

from harness.tasks.boxes.kernels import cast_program
from harness.tasks.preprocess import ULTRALYTICS, Preprocess, stored_input, tensor_from_image
from tests.plugin_cases import CASES

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
from harness.backends.gpu.preprocessor import GpuPreprocessor
from harness.cuda.launcher import AttachedPlugin, load_program
from harness.cuda.memory import upload
from harness.cuda.streams import CudaGraph
from tests.gpu.device import spoil


@pytest.mark.parametrize("name", CASES)
def test_plugin(name, stream):
    attached = AttachedPlugin(CASES[name]().plugin, 2)
    for seed in range(2):  # The second pass meets what the first left in the workspace.
        case = CASES[name](2, seed)
        inputs = [upload(array, stream) for array in case.inputs]
        spoil(attached.outputs, stream)
        graph = CudaGraph(
            stream, lambda inputs=inputs: attached.enqueue([item.pointer for item in inputs], stream)
        )
        graph.launch()
        case.check(attached.outputs.read(stream))


@pytest.mark.parametrize(
    "preprocess",
    [
        Preprocess(416, 416),
        Preprocess(75, 50, letterbox=True),
        Preprocess(32, 48, channels=1),
        ULTRALYTICS,
        replace(ULTRALYTICS, width=320, height=213, interpolation="opencv-exact"),
        replace(
            ULTRALYTICS, width=75, centred=False, bgr=True, offsets=(1, 2.5, 3), divisors=(58.4, 57.1, 1)
        ),
        replace(ULTRALYTICS, width=32, height=48, channels=1, letterbox=False, offsets=(9, 9, 9)),
        Preprocess(320, 320, interpolation="pillow", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        Preprocess(75, 50, interpolation="pillow", resize="letterbox", color="bgr"),
    ],
)
def test_preprocessing(preprocess, stream):
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 256, (*size, 3), np.uint8) for size in ((1, 1), (427, 640), (500, 33), (416, 416))
    ]
    preprocessor, tensor = (
        GpuPreprocessor(preprocess, 4, stream),
        upload(np.full((4, *preprocess.shape), np.nan, np.float32), stream),
    )
    for given in (images[:2], images):
        preprocessor.feed(given, tensor.pointer)
        tensor.download(stream)
        stream.synchronize()
        expected = [tensor_from_image(image, preprocess) for image in given + given[-1:] * (4 - len(given))]
        np.testing.assert_array_equal(tensor.host.view(np.float32).reshape(4, *preprocess.shape), expected)


@pytest.mark.parametrize(("dtype", "channels_last"), [("float16", False), ("uint8", True), ("float32", True)])
def test_preprocessing_for_a_ready_made_engine(dtype, channels_last, stream):
    preprocess = Preprocess(75, 50, letterbox=True, scale=1 if dtype == "uint8" else 1 / 255)
    images = [
        np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in ((42, 64), (50, 33))
    ]
    expected = np.stack(
        [stored_input(tensor_from_image(x, preprocess), dtype, channels_last) for x in images]
    )
    tensor = upload(np.ones_like(expected), stream)
    preprocessor = GpuPreprocessor(preprocess, 2, stream, dtype, channels_last)
    preprocessor.feed(images, tensor.pointer)
    tensor.download(stream)
    stream.synchronize()
    np.testing.assert_array_equal(tensor.host.view(dtype).reshape(expected.shape), expected)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "int32", "int64", "uint8"])
def test_casting(dtype, swap, stream):
    values = np.random.default_rng(0).uniform(0, 250, (3, 150, 2)).astype(dtype)
    source, target = upload(values, stream), upload(np.full(values.shape, np.nan, np.float32), stream)
    kernels = load_program(cast_program(300, dtype, swap))
    kernels.enqueue([source.pointer, target.pointer], 3, stream)
    target.download(stream)
    stream.synchronize()
    np.testing.assert_array_equal(target.host.view(np.float32), values[..., :: -1 if swap else 1].ravel())
