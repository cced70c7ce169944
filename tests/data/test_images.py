import numpy as np
import pytest
from PIL import Image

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
