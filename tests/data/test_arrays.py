import jax
import numpy as np
import pandas as pd
import pytest

from jaxsec import data, models, poisoning
from jaxsec.core import device_mesh
from jaxsec.errors import InputError

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 256, (90, 8, 8), dtype=np.uint8), np.arange(90) % 2


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "rows.npz", **arrays)
    return tmp_path / "rows.npz"


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_valid y_valid x_test y_test",
        "train_images train_labels val_images val_labels test_images test_labels",
        "trainX trainY devX devY testX testY",
        "data target X_validation Y_validation test-data test-target",
    ],
)
def test_splits_are_found_under_their_usual_names(tmp_path, names):
    parts = [array[at] for at in np.split(np.arange(90), [50, 80]) for array in (X, Y)]
    path = saved(tmp_path, **dict(zip(names.split(), parts, strict=True)), weights=Y)
    dataset = data.load(path)
    assert not dataset.drawn and dataset.files == (path,)
    np.testing.assert_array_equal(dataset.validation.x, X[50:80].reshape(30, -1) / 255)
    assert len(dataset.test.x) == 10 and "not used: weights." in dataset.notes[0]


def test_of_two_names_the_documented_one_is_taken_and_others_are_in_doubt(tmp_path):
    assert data.load(saved(tmp_path, x=X, y=Y, labels=["a", "b"])).classes.tolist() == [0, 1]
    with pytest.raises(InputError, match="both images and features"):
        data.load(saved(tmp_path, images=X, features=X, y=Y))


@pytest.mark.parametrize(
    ("x", "scale"),
    [
        (X, 255),
        (X // 3, 255),
        (X.reshape(90, 64), 255),
        (np.tile(X.reshape(90, 64), 3), 255),
        (X.reshape(90, 64) // 15, 1),
        (X // 128, 1),
        (X.reshape(90, 64)[:, :20] // 3, 1),
        (X // 15, None),
        (X.reshape(90, 64) // 3, None),
        (X.reshape(90, 64)[:, :20], None),
    ],
)
def test_uint8_is_scaled_only_where_it_is_clearly_pixels(x, scale):
    if scale is None:
        with pytest.raises(InputError, match="pixels or counts"):
            data.from_arrays(x, Y)
    dataset = data.from_arrays(x, Y, pixels=None if scale else False)
    train = dataset.train
    np.testing.assert_array_equal(train.x, x[train.position].reshape(54, -1) / (scale or 1))
    back = dataset.codec.export(train.x, train.labels, train.position).arrays["x"]
    np.testing.assert_array_equal(back, x[train.position], strict=True)


def test_which_floats_stay_whole():
    def unit(x):
        return data.from_arrays(x.astype(np.float32), Y).codec.unit

    flat = X.reshape(90, 64)
    assert unit(flat > 128).all() and unit(X).all()
    assert unit(np.c_[flat[:, :2], flat[:, 2] / 7, 0 * Y]).tolist() == [1, 1, 0, 0]
    assert not unit(X > 128).any() and not unit(np.c_[Y, flat[:, 1:] / 255]).any()


def test_poison_for_zeros_and_ones_is_zeros_and_ones():
    x = (RNG.random((90, 12)) < 0.3 + 0.3 * Y[:, None]).astype(np.float32)
    config = poisoning.Config(budget=4, effort=0.1)
    report = poisoning.evaluate(
        jax.random.key(0), models.ridge(), data.from_arrays(x, Y), config, mesh=device_mesh(1)
    )
    poison = report.arrays["poison"]["x"]
    assert poison.dtype == np.float32 and set(poison.ravel()) == {0, 1}


def test_further_rows_are_read_as_the_data_was(tmp_path):
    codec = data.from_arrays(X, Y).codec
    x, labels = codec.read(saved(tmp_path, x=X[:3] // 20, y=np.eye(2)[Y[:3]]))
    np.testing.assert_array_equal(x, (X[:3] // 20).reshape(3, -1) / 255)
    assert labels.tolist() == [0, 1, 0]
    for other, message in ((X / 255, "scales may differ"), (X[:, 1:], "shape")):
        with pytest.raises(InputError, match=message):
            codec.read(saved(tmp_path, x=other, y=Y))
    with pytest.raises(InputError, match="needs a table"):
        codec.matching("age", "3", np.arange(3))


def test_load_takes_a_data_frame_and_names_a_tables_file(tmp_path):
    frame = pd.DataFrame({"size": X[:, 0, 0], "label": Y})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    given, read = data.load(frame, seed=1), data.load(tmp_path / "rows.csv", seed=1)
    np.testing.assert_array_equal(given.train.x, read.train.x)
    assert (given.files, read.files) == ((), (tmp_path / "rows.csv",))
