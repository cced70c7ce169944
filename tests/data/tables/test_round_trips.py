"""Random tables read back cell for cell, and poison can be appended to the table it came from."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from jaxsec import data
from jaxsec.data.tables.files import read_cells
from tests.data.tables.samples import as_csv, customers, exported, in_order, load

PIECES = [*"\"'#,;\t|\\ =@é", '""', "\n", "\r\n", "a", "Oslo", "b c", "s-"]


def random_word(rng):
    """Each has letters of its own, so that no two are spellings of one word."""
    pieces = [*rng.choice(PIECES, rng.integers(5)), "".join(rng.choice([*"bdfhjpqvwxz"], 5))]
    return "".join(rng.permutation(pieces)).strip()


def random_table(rng):
    """Plain words, with awkward ones from a random row on."""
    rows, columns = int(rng.choice([60, 150, 400])), {}
    for kind in [
        *rng.permutation(["float", *rng.choice(["float", "int", "word"], 3), "word"]),
        "y",
    ]:
        name = random_word(rng)
        if kind in ("word", "y"):
            columns[name] = rng.choice(["red", "green"], rows).astype(object)
            start = rng.choice([0, rng.integers(rows), rows - 1])
            awkward = [random_word(rng) for _ in range(3)]
            columns[name][start:] = rng.choice(["red", *awkward], rows - start)
        else:
            numbers = rng.normal(size=rows) * 10.0 ** rng.integers(0, 5)
            columns[name] = numbers.round(4) if kind == "float" else numbers.astype(int)
    return pd.DataFrame(columns)


def written(frame, rng):
    """As pandas or the csv module writes it, in a random dialect."""
    delimiter, ending = str(rng.choice([*",;\t|"])), str(rng.choice(["\n", "\r\n"]))
    quoting = int(rng.choice([csv.QUOTE_MINIMAL] * 2 + [csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]))
    if rng.integers(2):
        return as_csv(frame, sep=delimiter, lineterminator=ending, quoting=quoting)
    writer = csv.writer(
        file := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    writer.writerows([frame.columns, *frame.itertuples(index=False)])
    return file.getvalue()


def assert_appends(path, content, encoding="utf-8", header=True, **options):
    """Joined whole or less its header, the poison reads back as the rows that were judged."""
    before = load(path, content.encode(encoding), **options)
    export = exported(before, 30, blend=0.3)
    original, poison = path.read_bytes(), export.csv.encode(before.codec.encoding)
    dialect, names = before.codec.cells.dialect, before.codec.cells.names
    rows = csv.reader(
        lines := io.StringIO(export.csv.lstrip("\ufeff"), newline=""), delimiter=dialect.delimiter
    )
    if header:
        next(rows)
    for added in (poison, lines.read().encode(before.codec.encoding)):
        after = load(path, original + added, **options)
        assert after.codec.cells.names == names
        assert after.classes.tolist() == before.classes.tolist()
        assert {i: type(e) for i, e in after.codec.encoders.items()} == {
            i: type(e) for i, e in before.codec.encoders.items()
        }
        assert in_order(after)[1].tolist() == [*in_order(before)[1], *export.labels]
        features, labels = before.codec.read(path)
        np.testing.assert_allclose(features, np.r_[in_order(before)[0], export.features])
        assert labels.tolist() == in_order(after)[1].tolist()
    return export


@pytest.mark.parametrize("seed", range(60))
def test_a_random_table_reads_back_cell_for_cell_and_takes_its_poison(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame, path = random_table(rng), tmp_path / "t.csv"
    path.write_bytes((text := written(frame, rng)).encode())
    cells = read_cells(path, data.TableOptions())
    assert cells.names == list(frame.columns)
    assert [column.tolist() for column in cells.columns] == frame.astype(str).T.to_numpy().tolist()
    assert in_order(load(path))[1].tolist() == frame.iloc[:, -1].tolist()
    assert_appends(path, text, str(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))


CLEAN = customers()
DRESSED = customers(
    id=np.arange(120),
    zip=np.resize(["00501", "02139", "10001"], 120),
    serial_weight=[f"{row * 7:06}" for row in range(120)],
    spend=[f"${row * 37.5:,.2f}" if row % 5 else f"(${row + 1}.00)" for row in range(120)],
    share=[f"{row / 10}%" for row in range(120)],
    signup=pd.date_range("2024-01-01", periods=120).strftime("%d/%m/%Y"),
)
TOTAL = f"{CLEAN.age.sum()},{CLEAN.income.sum():.2f},{{}},{CLEAN.churned.sum()}\n"


@pytest.mark.parametrize(
    "text",
    [
        as_csv(DRESSED),
        as_csv(customers(pay=[f"{row + 1}.250" for row in range(120)]), sep=";", decimal=","),
        as_csv(CLEAN.assign(churned=CLEAN.churned + 0.5), sep=";", decimal=","),
        as_csv(CLEAN.assign(churned=np.resize(["01", "02"], 120))),
        as_csv(CLEAN.assign(churned=np.resize(["=1+1", "@home", "-"], 120))),
        as_csv(CLEAN, index=True),
        as_csv(CLEAN, index=True, index_label=False, sep=" "),
        as_csv(CLEAN).replace("\n", ",\r\n"),
        "Customers,,,\n\n" + as_csv(CLEAN) + "\nSource: a survey\n",
        as_csv(CLEAN) + "Source: a survey\n",
        as_csv(CLEAN) + TOTAL.format("Total"),
        as_csv(CLEAN) + TOTAL.format(""),
    ],
    ids=range(12),
)
def test_poison_can_be_appended_to_a_table_as_people_save_it(tmp_path, text):
    assert_appends(tmp_path / "t.csv", text)


def test_poison_can_be_appended_to_a_table_with_no_header(tmp_path):
    assert_appends(tmp_path / "t.csv", as_csv(DRESSED, header=False), header=False)


def test_pandas_reads_the_poison_as_it_reads_the_input(tmp_path):
    frame = DRESSED.assign(churned=np.resize(["+ve", "-ve"], 120))
    text = as_csv(frame.drop(columns=["spend", "share"]), sep=";", decimal=",")
    export = assert_appends(tmp_path / "t.csv", text)
    poison = pd.read_csv(io.StringIO(export.csv), sep=";", decimal=",", dtype={"zip": str})
    assert set(poison.churned) == {"+ve", "-ve"} and set(poison.zip) <= set(frame.zip)
    np.testing.assert_allclose(poison.income, export.features[:, -4])
    assert all(len(row[1]) == 6 for row in export.cells[1:])


def test_a_formula_is_guarded_and_a_note_says_how_to_undo_it(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3"]
    frame = CLEAN.assign(city=np.resize(formulas, 120)).rename(columns={"age": "=age"})
    loaded = load(tmp_path / "t.csv", frame)
    header, *rows = csv.reader(io.StringIO(exported(loaded).csv))
    assert header[0] == "'=age" and {row[2] for row in rows} == {f"'{f}" for f in formulas}
    assert any("remove the apostrophe" in note for note in loaded.notes)
