import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxsec import data
from jaxsec.data.tables import files, named_rows
from jaxsec.errors import InputError
from tests.data.tables.samples import as_csv, assert_reads_as, customers, encoded, exported, load

CLEAN = customers()
SHUFFLED = CLEAN.sample(frac=1, random_state=0)
RAW = data.TableOptions(standardize=False)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.tsv.bz2", "T.CSV.XZ", "t.csv.zip", "t.jsonl.gz"])
def test_compressed_files_are_read(tmp_path, name):
    if "jsonl" in name:
        CLEAN.to_json(tmp_path / name, orient="records", lines=True)
    else:
        CLEAN.to_csv(tmp_path / name, index=False, sep="\t" if "tsv" in name else ",")
    assert_reads_as(load(tmp_path / name), CLEAN)


def test_the_limit_of_size_holds_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    with pa.output_stream(path := tmp_path / "t.csv.zst") as file:
        file.write(as_csv(CLEAN).encode())
    assert_reads_as(load(path), CLEAN)
    monkeypatch.setattr(files, "MAX_BYTES", path.stat().st_size + 1)
    with pytest.raises(InputError, match="over the limit"):
        load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("rows", [120, 9000])
def test_encodings_are_read_however_late_the_first_accent_is(tmp_path, encoding, rows):
    frame = customers(rows).assign(city="Oslo", churned=["a", "b"] * (rows // 2 - 1) + ["ñ€œ"] * 2)
    text = "\ufeff" * (encoding == "utf-16-be") + as_csv(frame)
    assert_reads_as(load(tmp_path / "t.csv", text.encode(encoding)), frame)


def test_another_encoding_can_be_named(tmp_path):
    frame = CLEAN.assign(city="東京", churned=np.resize(["はい", "いいえ、"], 120))
    with pytest.raises(InputError, match="--encoding"):
        load(tmp_path / "t.csv", as_csv(frame).encode("shift_jis"))
    assert_reads_as(load(tmp_path / "t.csv", encoding="shift_jis"), frame)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("index", [None, "customer", ["shop", "day"]])
def test_the_index_that_pandas_stores_is_left_out(tmp_path, suffix, index):
    frame = SHUFFLED
    if index is not None:
        frame = frame.assign(**dict.fromkeys(np.atleast_1d(index), frame.index % 9)).set_index(
            index
        )
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix}")
    assert_reads_as(load(path), SHUFFLED)


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
def test_every_layout_of_json_that_pandas_writes_is_read(tmp_path, orient):
    SHUFFLED.to_json(path := tmp_path / "t.json", orient=orient, indent=1)
    assert_reads_as(load(path), SHUFFLED)


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.parquet"])
def test_objects_and_lists_of_numbers_become_columns(tmp_path, name):
    rows = [
        {"numbers": [float(age), income], "home": {"in": {"city": city}}, "churned": churned}
        for age, income, city, churned in CLEAN.itertuples(index=False)
    ]
    if name == "t.parquet":
        pd.DataFrame(rows).to_parquet(tmp_path / name)
    else:
        lines = "\n".join(map(json.dumps, rows))
        (tmp_path / name).write_text(lines if "l" in name else json.dumps({"n": 1, "rows": rows}))
    loaded = load(tmp_path / name)
    assert_reads_as(loaded, CLEAN)
    assert exported(loaded).cells[0] == ["numbers.0", "numbers.1", "home.in.city", "churned"]


def test_keys_that_are_missing_or_out_of_order_do_not_move_the_label(tmp_path):
    rows = CLEAN.to_dict("records")
    del rows[0]["income"]
    rows[1]["remark"] = "late"
    loaded = load(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows)))
    assert loaded.notes[0] == "The label is column 'churned'."
    rows[::2] = [dict(reversed(row.items())) for row in rows[::2]]
    with pytest.raises(InputError, match="--label"):
        load(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("sparse", [False, True])
def test_arff_is_read_dense_or_sparse(tmp_path, sparse):
    frame = CLEAN.assign(age=CLEAN.age % 3, city=CLEAN.city.replace("Paris", "Le Mans, FR"))
    text = (
        "% a comment\n@RELATION r\n@attribute 'the age' integer\n@attribute income real\n"
        "@attribute city {Oslo,'Le Mans, FR',Zürich}\n@attribute churned {0,1}\n@data\n"
    )
    for row in frame.itertuples(index=False):
        given = (f"{i} {cell!r}" for i, cell in enumerate(row) if cell not in (0, "Oslo"))
        text += "{" + ", ".join(given) + "}\n" if sparse else ",".join(map(repr, row)) + "\n"
    assert_reads_as(load(tmp_path / "t.arff", text), frame)


def test_a_workbook_gives_its_one_sheet_of_data_or_asks_which(tmp_path):
    days = np.arange(120) * 3 + 19_000
    dated = customers(signup=days.astype("datetime64[D]"), dose=np.arange(1001, 1121) / 1000)
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["Made up"], "By": ["nobody"]}).to_excel(book, sheet_name="Notes")
        dated.to_excel(book, sheet_name="2024", startrow=2, startcol=1)
    assert_reads_as(load(path), dated.assign(signup=days))
    with pd.ExcelWriter(path, mode="a") as book:
        SHUFFLED.to_excel(book, sheet_name="Later", index=False)
    for sheet in (None, "2025"):
        with pytest.raises(InputError, match=r"--sheet with one of: .*2024, Later"):
            load(path, sheet=sheet)
    assert_reads_as(load(path, sheet="later"), SHUFFLED)


@pytest.mark.parametrize(
    "suffix", ["csv", "csv.gz", "zip", "xlsx", "parquet", "feather", "jsonl", "arff", "pkl"]
)
@pytest.mark.parametrize(
    "content", [b"", pickle.dumps(np.arange(999.0)), b"just a few words\n"], ids=len
)
def test_a_file_that_is_no_table_is_refused_in_one_line(tmp_path, suffix, content):
    with pytest.raises(InputError, match=rf"^[^\n]*t\.{suffix}[^\n]*$"):
        load(tmp_path / f"t.{suffix}", content)


@pytest.mark.parametrize("kind", [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_reads_as_its_file_does_and_is_not_changed(tmp_path, kind):
    frame = customers(
        customer_id=np.arange(120),
        seen=pd.date_range("2024-03-01", periods=120, freq="7h", tz="Europe/Oslo"),
        member=np.arange(120) % 3 > 0,
        visits=pd.array([None, *range(119)], "Int64"),
        dose=[np.nan, *np.arange(1001, 1120) / 1000],
    ).iloc[SHUFFLED.index]
    frame["city"] = frame.city.astype("category")
    given, before = kind(frame), kind(frame)
    loaded, saved = data.from_frame(given, table=RAW), load(tmp_path / "t.csv", frame)
    np.testing.assert_equal(loaded.train, saved.train)
    assert loaded.train.x.shape[1] == 10 and given.equals(before)


def test_a_frame_keeps_the_type_of_its_labels():
    for labels in ([False, True], ["01", "1"], [0.0, 1.0], [3, 7], ["NA", "None"]):
        classes = data.from_frame(CLEAN.assign(churned=np.resize(labels, 120))).classes
        assert repr(classes.tolist()) == repr(labels)


@pytest.mark.parametrize("name", ["other.csv", "other.parquet", "other.xlsx", "other.json"])
@pytest.mark.parametrize("rows", [1, 30])
def test_another_table_is_encoded_as_the_training_rows_were(tmp_path, name, rows):
    days = pd.date_range("2024-01-01", periods=120, freq="D")
    frame = customers(id=np.arange(120), day=days, zip=np.resize([501, 2139], 120))
    dressed = frame.assign(zip=frame.zip.map("{:05}".format), day=days.strftime("%d/%m/%Y"))
    loaded = load(tmp_path / "t.csv", as_csv(dressed, sep=";", decimal=","), standardize=True)
    x, labels, position = (array[:rows] for array in loaded.test)
    other = frame.iloc[position, :0:-1].rename(columns=str.upper)
    other["CITY"] = other.CITY.str.lower()
    writer = {"xlsx": "excel"}.get(suffix := name.partition(".")[2], suffix)
    extra = {"orient": "records", "date_format": "iso"} if suffix == "json" else {}
    getattr(other, f"to_{writer}")(tmp_path / name, **extra)
    features, values = loaded.codec.read(tmp_path / name)
    np.testing.assert_allclose(features, x)
    assert values.tolist() == loaded.classes[labels].tolist()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (CLEAN.drop(columns="income"), "add income"),
        (CLEAN.assign(churned=7), "class '7'"),
        (CLEAN.assign(churned=""), "no row with a label"),
        (CLEAN.assign(age="old"), "'age' holds numbers but also 'old'"),
    ],
)
def test_another_table_that_does_not_fit_is_refused(tmp_path, other, message):
    other.to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "t.csv", CLEAN).codec.read(tmp_path / "other.csv")


def test_another_table_needs_no_header(tmp_path):
    CLEAN[:3].to_csv(tmp_path / "other.csv", index=False, header=False)
    features, _ = load(tmp_path / "t.csv", CLEAN).codec.read(tmp_path / "other.csv")
    np.testing.assert_array_equal(features, encoded(CLEAN)[0][:3])


@pytest.mark.parametrize("ignore", [[], ["group"]])
@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["New York", "Oslo", "new  york"], "NEW YORK"),
        (["1", "2", "1.0"], "01"),
        (["02139", "00501", "02139"], "2139"),
        (["$1,200.50", "$3.00", "$1200.5"], "1200.5"),
        (["2,5", "0,25", "2,50"], "2.5"),
        (["31/01/2024", "13/02/2024", "31/1/2024"], "2024-01-31"),
        (["", "Oslo", "N/A"], ""),
    ],
)
def test_rows_are_matched_as_the_reader_compares_cells(tmp_path, cells, value, ignore):
    loaded = load(tmp_path / "t.csv", customers(group=np.resize(cells, 120)), ignore=ignore)
    position = loaded.test.position[::-1]
    assert loaded.codec.matching("Group", value, position).tolist() == list(position % 3 != 1)
    assert not loaded.codec.matching("group", value, np.array([1, 4])).any()
    with pytest.raises(InputError, match="No row has '77' in column 'group'"):
        loaded.codec.matching("group", "77", position)
    with pytest.raises(InputError, match="no column 'team'"):
        loaded.codec.matching("team", value, position)


def test_named_rows_are_exact_and_know_their_lines(tmp_path):
    texts = [" NA ", "a; b; c\nd; e", "007", '"quoted", she said', "x" * 200_000]
    frame = pd.DataFrame({"text": texts})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for name, lines in (("t.csv", [2, 3, 5, 6, 7]), ("t.parquet", [1, 2, 3, 4, 5])):
        rows = named_rows(tmp_path / name, ["text"])
        assert rows == [(line, {"text": text}) for line, text in zip(lines, texts, strict=True)]
