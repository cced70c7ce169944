import jax
import numpy as np
import pytest
from PIL import Image

from jaxsec.errors import InputError
from jaxsec.models.vision.preprocessing import timm_preprocessing

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.mark.parametrize(
    ("picture", "size", "mode", "interpolation", "scaled", "corner"),
    [  # sizes are (height, width); the last two follow from timm's rules at crop_pct 0.875
        ((32, 32), (32, 32), "center", "bicubic", (36, 36), (2, 2)),
        ((50, 81), (32, 32), "center", "bilinear", (36, 58), (2, 13)),
        ((13, 10), (32, 32), "center", "lanczos", (46, 36), (7, 2)),
        ((36, 39), (32, 32), "center", "bicubic", (36, 39), (2, 4)),
        ((50, 81), (24, 40), "center", "hamming", (28, 45), (2, 2)),
        ((50, 81), (24, 40), "squash", "nearest", (27, 45), (2, 2)),
        ((90, 20), (32, 32), "squash", "box", (36, 36), (2, 2)),
        ((52, 81), (32, 32), "border", "bicubic", (23, 36), (-4, 2)),
        ((90, 20), (24, 40), "border", "bilinear", (27, 6), (2, -17)),
    ],
)
def test_pictures_are_prepared_as_pillow_does_for_timm(
    picture, size, mode, interpolation, scaled, corner
):
    pixels = 255 * np.random.default_rng(0).integers(0, 2, (*picture, 3), dtype=np.uint8)
    resized = Image.fromarray(pixels).resize(scaled[::-1], Image.Resampling[interpolation.upper()])
    expected = Image.new("RGB", size[::-1], tuple(round(255 * value) for value in MEAN))
    expected.paste(resized, (-corner[1], -corner[0]))
    settings = {"input_size": (3, *size), "crop_mode": mode, "interpolation": interpolation}
    prepared = jax.jit(timm_preprocessing(settings, None))(pixels[None] / np.float32(255))[0]
    error = np.abs(255 * (prepared * DEVIATION + MEAN) - np.asarray(expected))
    assert error.max() < 1.01 and np.mean(error > 0.01) < 0.03  # exact halves go either way


def test_white_and_black_pixels_keep_their_gradient():
    prepare = timm_preprocessing({}, 16)
    gradient = jax.jit(jax.grad(lambda x: prepare(x).sum()))
    grey, *others = (gradient(np.full((1, 10, 10), value, np.float32)) for value in (0.5, 0, 1))
    np.testing.assert_allclose(others, [grey, grey], rtol=1e-5)


@pytest.mark.parametrize("setting", ["crop_mode", "interpolation", "crop_border_pixels"])
def test_other_preprocessing_is_refused_by_name(setting):
    with pytest.raises(InputError, match=setting.removeprefix("crop_")):
        timm_preprocessing({setting: "random"}, None)
