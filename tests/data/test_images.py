import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from jaxsec import data
from jaxsec.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 6, 9, 3), dtype=np.uint8)


def save(root, images=PIXELS):
    for index, image in enumerate(images):
        folder = root / ("cat" if index < 10 else "dog")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:02}.png")


def rows(dataset, split="train"):
    split = getattr(dataset, split)
    return np.round(255 * split.x).reshape(-1, *dataset.codec.shape), split.position


@pytest.mark.parametrize("images", [PIXELS, PIXELS[..., 0]], ids=["colour", "grey"])
def test_class_folders_read_back_exactly(tmp_path, images):
    save(tmp_path / "Train", images)
    save(tmp_path / "test", images[::-1])
    dataset = data.load(tmp_path)
    x, position = rows(dataset)
    np.testing.assert_array_equal(x, images[position])
    np.testing.assert_array_equal(rows(dataset, "test")[0], images[::-1])
    assert (
        dataset.classes[dataset.train.labels].tolist()
        == np.repeat(["cat", "dog"], 10)[position].tolist()
    )


def test_mixed_sizes_modes_and_stray_files(tmp_path):
    save(tmp_path / "train")
    save(tmp_path / "test", PIXELS[:1])
    odd = tmp_path / "test" / "cat"
    Image.new("L", (30, 30), 7).save(odd / "01.BMP")
    Image.new("RGBA", (9, 6), (1, 2, 3, 255)).save(odd / "02.PNG")
    Image.fromarray(np.full((6, 9), 257 * 100, np.uint16)).save(odd / "03.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(odd / "04.png", exif=exif)
    for stray in ("notes.txt", "._00.png", "../Thumbs.db"):
        (odd / stray).write_text("not an image")
    x, _ = rows(data.load(tmp_path), "test")
    assert x[1:4, 0, 0].tolist() == [[7, 7, 7], [1, 2, 3], [100, 100, 100]]
    np.testing.assert_array_equal(x[4], PIXELS[0])


@pytest.mark.parametrize("kept", [0, 100])
def test_an_unreadable_image_is_named(tmp_path, kept):
    save(tmp_path)
    broken = tmp_path / "dog" / "12.png"
    broken.write_bytes(broken.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"Cannot read the image .*12\.png"):
        data.load(tmp_path)


def test_a_folder_without_classes_is_named(tmp_path):
    save(tmp_path)
    with pytest.raises(InputError, match="no class folders"):
        data.load(tmp_path / "cat")


def read_alone(tmp_path, write, suffix=".png", **options):
    """Ten files of each class, all written by `write`, and one of them as it was read."""
    for index in range(20):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        write(tmp_path / "ab"[index % 2] / f"{index}{suffix}")
    return rows(data.load(tmp_path, **options))[0][0]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/TrainData", "archive/Testing Images"),
        ("train2017", "holdout"),
    ],
)
def test_splits_are_found_under_other_names(tmp_path, train, test):
    save(tmp_path / train)
    save(tmp_path / test, PIXELS[::-1])
    dataset = data.load(tmp_path)
    assert dataset.classes.tolist() == ["cat", "dog"] and dataset.drawn == ("validation",)
    np.testing.assert_array_equal(rows(dataset, "test")[0], PIXELS[::-1])
    assert dataset.files == (tmp_path,)
    for split in ("train", "validation", "test"):
        for image, position in zip(*rows(dataset, split), strict=True):
            file = tmp_path / dataset.file_names[split][position]
            np.testing.assert_array_equal(Image.open(file), image)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["first", "second"], "first/, second/ hold the same folders"),
        (["train", "unseen"], "unseen has the classes of train/"),
        (["train", "train_extra", "test"], "train_extra could be the train split"),
        (["val", "test"], "no train/"),
    ],
)
def test_folders_that_could_be_splits_are_named(tmp_path, folders, message):
    for folder in folders:
        save(tmp_path / folder)
    with pytest.raises(InputError, match=message):
        data.load(tmp_path)


def test_a_class_may_be_called_train_but_unlabelled_splits_are_no_classes(tmp_path):
    save(tmp_path)
    (tmp_path / "cat").rename(tmp_path / "train")
    assert data.load(tmp_path).classes.tolist() == ["dog", "train"]
    (tmp_path / "dog").rename(tmp_path / "test")
    with pytest.raises(InputError, match="train has no class folders"):
        data.load(tmp_path)


@pytest.mark.parametrize("out", ["run", "runs/first", "cat", "."])
def test_a_run_inside_the_folder_is_not_read(tmp_path, out):
    save(tmp_path)
    before = data.load(tmp_path)
    save(tmp_path / out / "poison-images")
    (tmp_path / out / "report.json").write_text("{}")
    assert data.load(tmp_path).file_names == before.file_names


def colour_png(values):
    """Pillow writes no 16-bit colour."""

    def chunk(kind, body):
        return struct.pack(">I4s", len(body), kind) + body + zlib.crc32(kind + body).to_bytes(4)

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    parts = chunk(b"IHDR", header), chunk(b"IDAT", lines), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("kind", ["grey.png", "grey.tif", "colour.png"])
def test_deep_pictures_keep_their_levels(tmp_path, bits, kind):
    picture = PIXELS[0] if kind == "colour.png" else PIXELS[0, ..., 0]
    deep = np.round(picture / 255 * (2**bits - 1)).astype(np.uint16)

    def write(path):
        if kind == "colour.png":
            return path.write_bytes(colour_png(deep))
        return Image.fromarray(deep).save(path)

    np.testing.assert_array_equal(read_alone(tmp_path, write, kind), picture)


def test_a_dark_deep_picture_stays_dark(tmp_path):
    save(tmp_path, np.full((20, 4, 4), 4095, np.uint16))
    save(tmp_path, np.full((10, 4, 4), 257, np.uint16))
    assert np.unique(rows(data.load(tmp_path))[0]).tolist() == [16, 255]


@pytest.mark.parametrize("kind", ["RGBA", "LA", "palette", "white ink"])
def test_transparent_pictures_show_their_strokes(tmp_path, kind):
    strokes = PIXELS[0, ..., 0] > 128
    image = Image.new("LA" if kind == "LA" else "RGBA", (9, 6), "white" if " " in kind else "black")
    image.putalpha(Image.fromarray(strokes))
    image = image.quantize() if kind == "palette" else image
    shown = np.atleast_3d(read_alone(tmp_path, image.save))[..., 0]
    np.testing.assert_array_equal(shown, 255 * (strokes if kind == "white ink" else ~strokes))


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_orientation_is_read_wherever_it_is_stored(tmp_path, suffix):
    xmp, text = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>', PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    options = {"pnginfo": text, "xmp": xmp.encode(), "lossless": True, "tiffinfo": {0x0112: 6}}
    turned = Image.fromarray(np.rot90(PIXELS[0]))
    shown = read_alone(tmp_path, lambda path: turned.save(path, **options), suffix)
    np.testing.assert_array_equal(shown, PIXELS[0])


def test_large_photos_are_scaled_as_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsec.data.images.MAX_VALUES", 1_000_000)
    photo = Image.fromarray(PIXELS[0]).resize((600, 400))
    with pytest.raises(InputError, match="--image-size"):
        read_alone(tmp_path, photo.save, ".jpg")
    shown = rows(data.load(tmp_path, image_size=16))[0][0]
    np.testing.assert_allclose(shown, photo.resize((16, 16), box=(100, 0, 500, 400)), atol=6)


def test_small_and_dark_pictures_stay_as_they_are(tmp_path):
    dark = Image.fromarray(PIXELS[0] // 16)
    np.testing.assert_array_equal(read_alone(tmp_path, dark.save, image_size=64), dark)
