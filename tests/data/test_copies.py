import numpy as np
import pytest

from jaxsec import data
from jaxsec.errors import InputError
from tests.support import blobs

X, Y = blobs(120, 3, 2)


def rows(split):
    return set(map(tuple, split.x.tolist()))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["arrays", "table"])
def test_copies_of_a_row_stay_in_one_split(tmp_path, seed, kind):
    picked = np.random.default_rng(seed).integers(120, size=400)
    if kind == "table":  # each copy has an identifier of its own
        cells = np.c_[np.arange(400), X[picked], Y[picked]]
        np.savetxt(tmp_path / "t.csv", cells, "%.6g", ",", header="id,a,b,c,y", comments="")
        loaded = data.load(tmp_path / "t.csv", seed=seed)
    else:
        loaded = data.from_arrays(X[picked], Y[picked], seed=seed)
    splits = loaded.train, loaded.validation, loaded.test
    assert sum(len(rows(split)) for split in splits) == len(set(picked))
    assert sum(len(split.x) for split in splits) == 400
    assert any("copies were kept in one split" in note for note in loaded.notes)


def test_given_test_rows_that_the_search_could_see_are_left_out():
    narrow = X.astype(np.float32)
    test = np.r_[narrow[50:70], narrow[100:]].astype(float), np.r_[Y[50:70], Y[100:]]
    loaded = data.from_arrays(
        narrow[:60], Y[:60], validation=(narrow[60:100], Y[60:100]), test=test
    )
    assert loaded.test.position.tolist() == list(range(20, 40))
    assert any("20 test rows are in another split" in note for note in loaded.notes)
    with pytest.raises(InputError, match="Every test row"):
        data.from_arrays(X, Y, test=(X[:30], Y[:30]))


def test_data_with_few_possible_rows_is_split_as_it_is():
    x = np.random.default_rng(0).integers(2, size=(200, 3))
    loaded = data.from_arrays(x, x[:, 0])
    assert len(loaded.test.x) == 40 and rows(loaded.test) <= rows(loaded.train)
