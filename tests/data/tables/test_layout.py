import csv

import numpy as np
import pytest

from jaxsec.errors import InputError
from tests.data.tables.samples import as_csv, assert_reads_as, customers, in_order, load

CLEAN = customers()
TEXT = as_csv(CLEAN)
HEADER, BODY = TEXT.split("\n", 1)
AGE, INCOME, CHURNED = (CLEAN[name].sum().round(2) for name in ("age", "income", "churned"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def with_line(line, text, source=TEXT):
    lines = source.splitlines(keepends=True)
    return "".join([*lines[: line - 1], text + "\n", *lines[line - 1 :]])


@pytest.mark.parametrize(
    "words",
    [["'s-Hertogenbosch", "L'Aquila", "Val d'"], ["#1", "a\\", '5" disk'], ["--", "%", "//"]],
)
def test_only_a_double_quote_is_special(path, words):
    frame = customers(place=np.resize(words, 120))
    assert_reads_as(load(path, frame), frame)
    assert_reads_as(load(path, as_csv(frame, quoting=csv.QUOTE_NONE, quotechar="~")), frame)


def test_the_first_quoted_cell_may_come_late(path):
    frame = customers(30_000)
    frame.loc[25_000::2, "city"] = "late, again"
    assert_reads_as(load(path, frame), frame)


@pytest.mark.parametrize("name", ["year=2024/t.csv", "a*[b]?/{t}.csv", "year=2024/t.parquet"])
def test_the_path_changes_nothing(tmp_path, name):
    (path := tmp_path / name).parent.mkdir()
    (CLEAN.to_csv if name.endswith("csv") else CLEAN.to_parquet)(path, index=False)
    assert_reads_as(load(path), CLEAN)


@pytest.mark.parametrize("line", [2, 3, 3000, 3502])
@pytest.mark.parametrize("row", ["40,50.5,Oslo,1,9", "40,50,5,Oslo,1", "40,Oslo,1", "40,5", "40"])
@pytest.mark.parametrize("header", [True, False])
def test_a_ragged_row_is_refused_by_its_line(path, line, row, header):
    line = min(line, 3501 + header)
    with pytest.raises(InputError, match=f"line {line:,} of t.csv has {row.count(',') + 1} cell"):
        load(path, with_line(line, row, as_csv(customers(3500), header=header)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(9, '40,50.5,"Oslo,1'), "line 9 .* quote"),
        (with_line(9, '40,50.5,"Os\\"lo",1'), "line 9 .* quote"),
        (with_line(9, "40,50.5,New\nYork,1"), "line 9 .* 3 cells"),
        (with_line(9, "40,50,5,Oslo,1,", TEXT.replace("\n", ",\n")), "line 9 .* 6 cells"),
        (HEADER + "\n" + BODY.replace(".", ","), "4 names for 5 columns"),
        ("4O,50.5,Oslo,1\n" + BODY, "--header or --no-header"),
        (TEXT + "40,50.5,Total,1\n", "line 122 is called a total"),
    ],
    ids=range(7),
)
def test_a_doubtful_layout_is_refused_by_name(path, text, message):
    with pytest.raises(InputError, match=message):
        load(path, text)


@pytest.mark.parametrize("delimiter", [",", "\t", ";", " "])
@pytest.mark.parametrize("names", ["{}", "car {}"])
def test_a_header_that_is_one_name_short_has_row_names_under_it(path, delimiter, names):
    named = CLEAN.set_axis([names.format(row + 1) for row in range(120)])
    options = {"index_label": False, "quoting": csv.QUOTE_NONNUMERIC, "sep": delimiter}
    assert_reads_as(load(path, as_csv(named, index=True, **options), label="churned"), CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        as_csv(CLEAN, index=True),
        as_csv(CLEAN.set_axis(np.arange(120) % 7), index=True),
        as_csv(CLEAN.set_axis(np.arange(120) / 7), index=True),
        as_csv(CLEAN.set_index([np.arange(120) % 3, np.arange(120) % 2]), index=True),
        as_csv(CLEAN.reset_index(names="Unnamed: 0"), index=True),
        as_csv(CLEAN.reset_index()),
    ],
    ids=range(6),
)
def test_an_index_that_pandas_wrote_is_left_out(path, text):
    assert_reads_as(load(path, text), CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        "sep=,\n" + TEXT,
        "# one, two, three, four, five\n# made on 2024-01-31\n" + TEXT,
        "# one, two, three, four, five\n" + BODY,
        "Report,Q1,,\nAuthor,Sales,,\n,,,\n" + TEXT,
        "Exported,2024-01-31,by,sales\n\n" + TEXT,
        "Person,Person,Place,Outcome\n" + TEXT,
        f"{HEADER}\nyears,k$,-,flag\n{BODY}",
        f"{HEADER}\n" + BODY.replace("\n", ",\n"),
        f"{HEADER},\n" + BODY,
        with_line(50, HEADER),
        with_line(50, "# checked up to here, by hand"),
        TEXT + "\nSource: a survey, 2024\n(120 rows)\n",
        TEXT + "Generated on,2024-01-31,,\n",
        TEXT.replace("\n", "\r"),
        as_csv(CLEAN, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
        as_csv(CLEAN, sep=" ").replace(" ", "   "),
        "Sales, 2024\n" + as_csv(CLEAN, sep=";", decimal=",") + "Source, year\n",
        as_csv(CLEAN, sep=";", decimal=",", header=False),
    ],
    ids=range(18),
)
def test_what_surrounds_a_table_is_not_data(path, text):
    assert_reads_as(load(path, text), CLEAN)


@pytest.mark.parametrize(
    "footer",
    [
        f"{AGE},{INCOME},Total,{CHURNED}",
        f"{AGE},{INCOME},GRAND TOTAL:,{CHURNED}",
        f"{AGE},{INCOME},Gesamt,Gesamt",
        f"{AGE},{INCOME},,{CHURNED}",
        f"{AGE},{INCOME},every city,{CHURNED}",
        f"{AGE + 99},{INCOME + 99},Total,1",
        f"Total,{INCOME},,{CHURNED}",
        f"Totals,{INCOME}",
        f"{AGE / 120:.1f},{INCOME / 120:.2f},Average,{CHURNED / 120:.2f}",
        f"{AGE / 120:.1f},{INCOME / 120:.2f},,{CHURNED / 120:.2f}",
        f"{AGE},{INCOME},Sum,{CHURNED}\n{CLEAN.age.max()},{CLEAN.income.max()},Max,1",
        f"Mean,{INCOME / 120},,0.5\nStd,15.1,,0.5\nCount,120,120,120",
    ],
)
def test_rows_that_sum_up_the_others_are_left_out(path, footer):
    loaded = load(path, f"{TEXT}{footer}\n")
    assert_reads_as(loaded, CLEAN)
    assert any("totals" in note or "skipped" in note for note in loaded.notes)


def test_subtotals_and_a_total_on_top_are_left_out(path):
    text = f"{HEADER}\n{AGE},{INCOME},Total,{CHURNED}\n"
    for part in (CLEAN[:50], CLEAN[50:90], CLEAN[90:]):
        sums = part.sum(numeric_only=True).round(2)
        text += as_csv(part, header=False) + f"{sums.age},{sums.income},Subtotal,{sums.churned}\n"
    assert_reads_as(load(path, text), CLEAN)


@pytest.mark.parametrize("word", ["Max", "average", "Total", "total loss"])
@pytest.mark.parametrize("rows", [[40], [10, 70, 119]])
def test_a_row_of_data_is_not_taken_for_a_summary(path, word, rows):
    for frame in (CLEAN.copy(), CLEAN.assign(age=CLEAN.age % 2, income=CLEAN.age % 3 // 2)):
        frame.loc[rows, "city"] = word
        assert len(in_order(load(path, frame))[0]) == 120


@pytest.mark.parametrize(
    "names", [["2019", "2020", "city", "churned"], ["0", "1", "2", "target"], [*"0123"]]
)
def test_a_header_may_hold_numbers(path, names):
    assert_reads_as(load(path, CLEAN.set_axis(names, axis=1)), CLEAN)


@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_words_alone_has_a_header_or_none(path, header):
    frame = CLEAN.assign(age=np.where(CLEAN.age > 40, "old", "young"), income="a;b|c")
    frame["churned"] = np.where(frame.churned, "yes", "no")
    assert_reads_as(load(path, as_csv(frame, header=header)), frame)
