import numpy as np
import PIL.Image
import pytest

from harness import InputError
from harness.data.images import ImageFile, image_file, read_image
from harness.data.scenes import draw_scene
from harness.tasks.preprocess import Preprocess, tensor_from_image

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
from harness.backends.gpu.jpeg import open_decoder
from harness.backends.gpu.preprocessor import DeviceImage, GpuPreprocessor
from harness.cuda.memory import upload


@pytest.fixture
def decoder(stream):
    return open_decoder() or pytest.skip("needs nvImageCodec")


def test_mixed_files_decode_as_on_the_cpu_and_in_order(decoder, stream, tmp_path):
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    on_gpu = [("jpg", "RGB", {}), ("jpg", "RGB", {"subsampling": 0, "progressive": True}), ("jpg", "L", {})]
    kinds = [*on_gpu, ("png", "RGB", {}), ("jpg", "CMYK", {}), ("jpg", "RGB", {"exif": turned})]
    kinds = [*kinds, ("jpg", "RGB", {"keep_rgb": True}), ("png", "I;16", {})] * 13
    files = []
    for index, (suffix, mode, options) in enumerate(kinds):
        pixels = draw_scene(index)[0]
        wide = PIL.Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)
        picture = wide if mode == "I;16" else PIL.Image.fromarray(pixels).convert(mode)
        picture.save(path := tmp_path / f"{index}.{suffix}", **options)
        path.write_bytes(path.read_bytes() + bytes(index % 3))  # As some cameras do.
        files.append(image_file(path))

    preprocess, batch, tensors = Preprocess(96, 96), 5, []
    preprocessor, buffer = (
        GpuPreprocessor(preprocess, batch, stream),
        upload(np.zeros((batch, 3, 96, 96), np.float32), stream),
    )
    decoded = 0
    for images in decoder.read_batches(files, batch):
        decoded += sum(isinstance(image, DeviceImage) for image in images)
        preprocessor.feed(images, buffer.pointer)
        buffer.download(stream)
        stream.synchronize()
        tensors += list(buffer.host.view(np.float32).reshape(batch, 3, 96, 96)[: len(images)].copy())
    assert decoded == 13 * len(on_gpu)
    for file, tensor in zip(files, tensors, strict=True):
        levels = 255 * np.abs(tensor - tensor_from_image(read_image(file), preprocess))
        assert levels.mean() < 1 if file.plain_jpeg else levels.max() == 0, file


def test_a_truncated_file_is_named(decoder, tmp_path):
    PIL.Image.fromarray(draw_scene(0)[0]).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        list(decoder.read_batches([ImageFile(path, plain_jpeg=True)], 1))
