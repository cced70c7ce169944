import csv
import io
import itertools

import duckdb
import numpy as np
import pytest

from jaxsec import data
from jaxsec.errors import InputError

X, Y = np.arange(80.0).reshape(40, 2), np.arange(40) % 2


def table(delimiter=","):
    rng = np.random.default_rng(0)
    rows = [["id", "size", "legs", "colour", "kind"]]
    for index in range(60):
        size = "NA" if index == 7 else f"{rng.normal(50, 5):.2f}"
        legs = "?" if index == 9 else rng.integers(2, 9)
        colour = rng.choice(["red", "=1+1", "<b>blue"])
        rows.append([1000 + index, size, legs, colour, ["cat", "dog"][index % 2]])
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def load(tmp_path, text, name="pets[1].csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return data.load(tmp_path / name, table=data.TableOptions(**options))


def test_table_is_encoded_and_the_notes_say_how(tmp_path):
    pets = load(tmp_path, table())
    assert pets.train.x.shape == (36, 5)
    np.testing.assert_allclose(pets.train.x[:, :2].mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(pets.train.x[:, :2].std(axis=0), 1)
    assert pets.codec.one_hot == [[2, 3, 4]]
    for phrase in ("'id' looks like an identifier", "3 one-hot", "'legs' has 1 missing"):
        assert phrase in " ".join(pets.notes)


def test_export_gives_back_the_tables_own_rows(tmp_path):
    pets = load(tmp_path, table(";"))
    train = pets.train
    export = pets.codec.export(train.x, pets.classes[train.labels], train.position)
    np.testing.assert_allclose(export.features, train.x, atol=1e-9)
    header, *written = csv.reader(io.StringIO(export.csv), delimiter=";")
    source = [line.split(";") for line in table(";").replace("=", "'=").splitlines()]
    assert header == source[0]
    for row, position in zip(written, train.position, strict=True):
        original = source[1 + position]
        if position not in (7, 9):
            assert (row[0], row[2:]) == ("", original[2:])
            assert float(row[1]) == float(original[1])


@pytest.mark.parametrize(
    "text",
    [
        table("\t"),
        table(";").replace(".", ","),
        "\ufeff" + table().replace("\n", "\r\n"),
        "My pets\n\n" + table(),
        "My pets,,,,\n,,,,\n" + table(),
        table().replace("\n1020", "\n\n,,,,\n1020") + "\n\n",
        table(", ").replace("kind", "KIND"),
        table().replace("\n1020", "\r\n  \n1020"),
        table(";").replace("\n", ";\n"),
        "My pets, 2020\n" + table(";").replace("\n1020", "\n \n1020"),
        f"```csv\n{table()}```\n",
        table().replace("red", "RED.", 2).replace("dog", "Dog", 3),
    ],
    ids=itertools.count(),
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, text):
    clean, saved = load(tmp_path, table()), load(tmp_path, text, label="kind")
    np.testing.assert_array_equal(saved.train.x, clean.train.x)
    np.testing.assert_array_equal(saved.classes, clean.classes)


def test_a_column_is_found_however_its_accents_are_stored(tmp_path):
    pets = load(tmp_path, table().replace("colour", "E\u0301tat"), label="\u00e9tat")
    assert "red" in pets.classes


def test_parquet_reads_like_csv(tmp_path):
    clean = load(tmp_path, table(), "pets.csv")
    duckdb.read_csv(str(tmp_path / "pets.csv")).write_parquet(str(tmp_path / "pets.parquet"))
    np.testing.assert_array_equal(data.load(tmp_path / "pets.parquet").train.x, clean.train.x)


def test_a_missing_cell_in_the_first_row_does_not_make_it_a_header(tmp_path):
    text = "?,1.5,0\n" + "".join(f"{i % 7},{i}.5,{i % 2}\n" for i in range(39))
    loaded = load(tmp_path, text)
    assert len(loaded.train.x) + len(loaded.validation.x) + len(loaded.test.x) == 40


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (table().replace("NA", "5O.1"), {}, "'size' holds numbers but also '5O.1'"),
        (table().replace("NA", "inf"), {}, "infinity"),
        (table().replace("dog", "cat"), {}, "only the class cat"),
        (table(), {"label": "size"}, "too many to be classes"),
        (table(), {"label": "nope"}, "no column 'nope'"),
        ("a;y\n" + "1,234;p\n12,500;q\n" * 9, {}, "decimals or thousands"),
        ("", {}, "no rows of data"),
        ("size,kind\n", {}, "no rows of data"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, **options)


@pytest.mark.parametrize("y", [Y[:, None], np.eye(2)[Y], 2 * Y - 1, Y > 0, np.array(["a", "b"])[Y]])
def test_every_form_of_label_gives_one_result(y):
    np.testing.assert_array_equal(
        data.from_arrays(X, y).train.labels, data.from_arrays(X, Y).train.labels
    )


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_disjoint_stratified_and_keep_every_class(seed):
    y = np.repeat([0, 1, 2, 3], [100, 50, 2, 1])
    drawn = data.from_arrays(np.ones((153, 1)), y, seed=seed)
    splits = drawn.train, drawn.validation, drawn.test
    assert sorted(np.concatenate([split.position for split in splits])) == list(range(153))
    assert set(drawn.train.labels) == {0, 1, 2, 3}
    assert np.bincount(drawn.test.labels)[:2].tolist() == [20, 10]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X == 9, np.nan, X), "y": Y}, "Row 4 .* NaN"),
        ({"x": X, "y": 0 * Y}, "only the class 0"),
        ({"x": X, "y": Y[:-1]}, "40 rows in x and 39 in y"),
        ({"x": X.astype(object), "y": Y}, "save plain arrays"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "both x and y"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 1}, "class 2"),
        ({"x": X, "y": Y, "x_val": X[:, :1], "y_val": Y}, "shape"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=message):
        data.load(tmp_path / "bad.npz")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_table_in_a_random_dialect_reads_back_as_it_was_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    delimiter, ending = rng.choice([",", ";", "\t", "|"]), rng.choice(["\n", "\r\n"])
    numbers = np.round(rng.normal(size=(70, 3)) * 10.0 ** rng.integers(-1, 6, 3), 4)
    words = rng.choice(["a, b", 'say "hi"', "x;y", "é 字", "two\nlines"], 70)
    labels, file = rng.choice(["no", "yes"], 70), io.StringIO()
    mark = "," if delimiter == ";" else "."
    rows = [[f"{number:.4f}".replace(".", mark) for number in row] for row in numbers]
    writer = csv.writer(file, delimiter=str(delimiter), lineterminator=str(ending))
    writer.writerows([[*"pqrsy"], *np.c_[rows, words, labels]][rng.integers(2) :])
    loaded = load(tmp_path, file.getvalue(), standardize=False)
    train = loaded.train
    np.testing.assert_array_equal(train.x[:, :3], numbers[train.position])
    np.testing.assert_array_equal(train.x[:, 3:], words[train.position, None] == np.unique(words))
    np.testing.assert_array_equal(loaded.classes[train.labels], labels[train.position])
