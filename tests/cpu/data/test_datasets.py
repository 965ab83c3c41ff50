"""Images and COCO files as cameras and labelling tools write them."""

import hashlib
import json
import shutil
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import psutil
import pytest

import harness
from harness import InputError
from harness.data.dataset import load_dataset
from harness.data.headers import has_jpeg_ending, read_header
from harness.data.images import image_file, read_image
from harness.data.scenes import draw_scene, scene_files
from tests.processes import written
from tests.support import SHAPES_CFG, small_experiment

PIXELS = np.ascontiguousarray(draw_scene(3)[0][:64, :96])


def tagged(orientation):
    (exif := PIL.Image.Exif())[0x0112] = orientation
    return exif


def by_opencv(path, flags=0):
    return cv2.imread(str(path), cv2.IMREAD_COLOR | flags)[..., ::-1].astype(int)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *(("a.jpg", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("a.jpg", "RGB", {"keep_rgb": True}),
        *(("a.png", mode, {}) for mode in ("1", "L", "LA", "P", "RGBA")),
        ("a.png", "P", {"transparency": bytes(range(256))}),
        ("a.webp", "RGB", {"lossless": True}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_colour_modes_decode_as_in_opencv(name, mode, options, tmp_path):
    PIL.Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / name, **options)
    assert np.abs(read_image(file := image_file(path)) - by_opencv(path)).max() <= 2 * (name == "a.jpg")
    assert file.plain_jpeg == (name == "a.jpg" and mode != "CMYK" and not options)


@pytest.mark.parametrize("name", ["grey.png", "colour.png", "grey.tif", "colour.tif", "grey.pgm"])
def test_sixteen_bits_keep_their_upper_eight(name, tmp_path):
    pixels = PIXELS if "colour" in name else PIXELS[..., :1].repeat(3, 2)
    wide = pixels[..., ::-1].astype(np.uint16) * 257
    cv2.imwrite(str(path := tmp_path / name), wide if "colour" in name else wide[..., 0])
    assert np.array_equal(read_image(image_file(path)), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpg", "png", "late.png", "tif"])
def test_orientation_is_opencvs_or_the_stored_one(kind, orientation, tmp_path):
    picture, path = PIL.Image.fromarray(PIXELS), tmp_path / f"a.{kind}"
    picture.save(
        reference := tmp_path / "reference.jpg", exif=tagged(orientation), quality=100, subsampling=0
    )
    if kind == "late.png":  # As ImageMagick writes it: behind the pixels.
        picture.save(path)
        data = path.read_bytes()
        path.write_bytes(data[:-12] + chunk(b"eXIf", tagged(orientation).tobytes()[6:]) + data[-12:])
    else:
        picture.save(
            path, exif=tagged(orientation), **({"quality": 100, "subsampling": 0} if kind == "jpg" else {})
        )
    for asked, expected in (("exif", by_opencv(reference)), ("stored", PIXELS.astype(int))):
        image = {"id": 1, "file_name": path.name, "width": expected.shape[1], "height": expected.shape[0]}
        truth = written(tmp_path, {"images": [image], "annotations": [], "categories": []}, "truth.json")
        (file,) = load_dataset(truth, tmp_path, orientation="auto" if orientation > 4 else asked).files
        assert np.abs(read_image(file) - expected).max() <= 4


def test_images_whose_size_does_not_tell_follow_those_whose_size_does(tmp_path, capsys):
    for orientation in (3, 6):
        PIL.Image.fromarray(PIXELS).save(tmp_path / f"{orientation}.png", exif=tagged(orientation))
    images = [{"id": n, "file_name": f"{n}.png", "width": 96, "height": 64} for n in (3, 6)]
    truth = written(tmp_path, {"images": images, "annotations": [], "categories": []}, "truth.json")
    assert np.array_equal(read_image(load_dataset(truth, tmp_path).files[0]), PIXELS)
    assert not capsys.readouterr().err
    alone = load_dataset(truth, tmp_path, limit=1)
    assert np.array_equal(read_image(alone.files[0]), PIXELS[::-1, ::-1])
    assert "set dataset.orientation" in capsys.readouterr().err
    assert alone.key != load_dataset(truth, tmp_path, limit=1, orientation="stored").key
    with pytest.raises(InputError, match=r"6\.png: .*rule out `orientation: exif`"):
        load_dataset(truth, tmp_path, orientation="exif")


def test_what_cannot_be_an_image_is_named_before_anything_runs(tmp_path):
    PIL.Image.fromarray(PIXELS).save(whole := tmp_path / "whole.jpg")
    PIL.Image.fromarray(np.ones((4, 4), np.float32)).save(tmp_path / "depth.tif")
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 10_000, 8, 0, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b"")
    )
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:-300])
    (tmp_path / "empty.jpg").touch()
    faults = {
        "depth.tif": "floats",
        "huge.png": "178,956,970 pixels",
        "cut.jpg": "truncated",
        "empty.jpg": "not an",
    }
    for name, message in faults.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            image_file(tmp_path / name)
    whole.write_bytes(whole.read_bytes() + b"what a camera appends")
    assert read_image(image_file(whole)).shape == PIXELS.shape


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"comment": b"a thumbnail ends \xff\xd9"}])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_appended_bytes_cost_no_decoding_and_hide_no_cut(suffix, options, tmp_path):
    PIL.Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", **options)
    data = path.read_bytes()
    path.write_bytes(data + b"\0more")
    assert not read_header(path).cut_short
    path.write_bytes(data + bytes(100_000))
    assert np.abs(read_image(image_file(path)) - by_opencv(path)).max() <= 2
    path.write_bytes(data[:-300])
    with pytest.raises(InputError, match="truncated"):
        image_file(path)


def test_a_jpeg_is_whole_despite_what_was_appended(tmp_path):
    PIL.Image.fromarray(PIXELS).save(path := tmp_path / "a.jpg")
    data = path.read_bytes()
    assert all(has_jpeg_ending(data + more) for more in (b"", b"\0", b"\xff" * 4000))
    assert not has_jpeg_ending(data[:-1]) and not has_jpeg_ending(data[:-300])


@pytest.mark.parametrize("cores", [1, 3])
def test_of_many_files_the_first_bad_one_is_named_and_the_order_is_kept(cores, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.data.dataset._FILES_A_PROCESS", 50)
    monkeypatch.setattr("harness.data.dataset.usable_cores", lambda: cores)
    before = psutil.Process().children()
    images = [{"id": n, "file_name": f"{n}.png", "width": n + 1, "height": 2} for n in range(150)]
    for image in images:
        PIL.Image.new("RGB", (image["width"], 2)).save(tmp_path / image["file_name"])
    truth = written(tmp_path, {"images": images, "annotations": [], "categories": []}, "truth.json")
    contents = [(tmp_path / image["file_name"]).read_bytes() for image in images]
    assert load_dataset(truth, tmp_path).digests == [hashlib.sha256(x).hexdigest() for x in contents]
    for number in (63, 64, 149):
        (tmp_path / f"{number}.png").write_text("no image")
    with pytest.raises(InputError, match=r"63\.png: not an image"):
        load_dataset(truth, tmp_path)
    assert psutil.Process().children() == before


TOOLS = {
    "cvat": ("instances_default.json", "images", "images/default/{}", "{}"),
    "subfolders": ("truth.json", "données 1", "données 1/day 2/{}", "day 2/{}"),
    "roboflow": ("_annotations.coco.json", ".", "{}", "{}"),
    "label studio": ("result.json", "images", "images/{}", "images/{}"),
    "label studio on windows": ("result.json", ".", "images/{}", "images\\{}"),
    "label studio's uploads": ("result.json", ".", "images/{}", "/data/upload/3/{}"),
    "label studio's local files": ("result.json", "x", "x/a b/{}", "/data/local-files/?d=a%20b/{}"),
}
"""The annotations, the `images` setting, where an image is, and its `file_name`."""


def exported(tool, folder):
    """Return the first ten scenes with ids from 0, and without what COCO's own file has besides."""
    name, images, place, file_name = TOOLS[tool]
    source, scenes = scene_files()
    truth, shift = json.loads(source.read_text()), int(tool != "roboflow")
    content = {"images": [], "annotations": []}
    for image in truth["images"][:10]:
        (target := folder / place.format(image["file_name"])).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scenes / image["file_name"], target)
        content["images"].append({**image, "id": image["id"] - 1, "file_name": file_name.format(target.name)})
    for number, box in enumerate(x for x in truth["annotations"] if x["image_id"] <= 10):
        ids = {"id": number, "image_id": box["image_id"] - 1, "category_id": box["category_id"] - shift}
        content["annotations"].append({**ids, "bbox": box["bbox"], "segmentation": [], "ignore": 0})
    content["categories"] = [
        {**x, "id": x["id"] - shift, "supercategory": "things"} for x in truth["categories"]
    ]
    content["categories"] += [] if shift else [{"id": 0, "name": "things", "supercategory": "none"}]
    return {"annotations": written(folder, content, name), "images": folder / images}


@pytest.fixture(scope="module")
def clean_ap(tmp_path_factory):
    return harness.run(small_experiment(), tmp_path_factory.mktemp("clean"), report=False)["ap"][0]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_export_scores_as_the_clean_file(tool, clean_ap, tmp_path):
    experiment = small_experiment(models=[SHAPES_CFG], dataset=exported(tool, tmp_path))
    assert harness.run(experiment, tmp_path / "out", report=False)["ap"][0] == pytest.approx(
        clean_ap, abs=1e-9
    )


def test_a_missing_image_is_named_and_a_namesake_does_not_stand_in(tmp_path):
    dataset = exported("subfolders", tmp_path)
    first, second = sorted(tmp_path.rglob("*.png"))[:2]
    first.rename(dataset["images"] / first.name), second.unlink()
    with pytest.raises(InputError, match=f"{first}: .*no such file; 1 more of the 10"):
        load_dataset(dataset["annotations"], dataset["images"])
    images = [{"id": n, "file_name": f"camera {n}/{first.name}"} for n in (1, 2)]
    truth = written(tmp_path, {"images": images, "annotations": [], "categories": []}, "two.json")
    with pytest.raises(InputError, match="would both be read from"):
        load_dataset(truth, dataset["images"])
