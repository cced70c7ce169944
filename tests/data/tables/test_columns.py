import numpy as np
import pandas as pd
import pytest

from jaxsec.errors import InputError
from tests.data.tables.samples import as_csv, assert_reads_as, customers, exported, in_order, load

CLEAN = customers()
RNG = np.random.default_rng(1)
AMOUNTS = RNG.normal(500, 4000, 120).round(2)
COUNTS = RNG.permutation(np.arange(1000, 61_000, 500)) + 7
MOMENTS = pd.Timestamp("2021-03-01") + pd.to_timedelta(RNG.integers(6e7, size=120), "s")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def european(text):
    return text.translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize("name", ["label", "Target", "CLASS", "y"])
@pytest.mark.parametrize("place", [0, 2])
def test_a_column_named_like_a_label_is_the_label(path, name, place):
    frame = CLEAN.drop(columns="churned")
    frame.insert(place, name, CLEAN.churned)
    assert_reads_as(load(path, frame), CLEAN)


def test_a_coordinate_is_not_the_label_and_two_names_are_a_doubt(path):
    assert_reads_as(load(path, CLEAN.set_axis(["x", "y", "city", "kind"], axis=1)), CLEAN)
    two = CLEAN.set_axis(["class", "label", "city", "kind"], axis=1)
    with pytest.raises(InputError, match="--label with one of: class, label"):
        load(path, two)
    assert_reads_as(load(path, two, label=-1), CLEAN)


@pytest.mark.parametrize(
    "name",
    "amount_paid bid lipid GRID valid Humid number_of_visits price_index items keys".split(),  # noqa: SIM905
)
def test_a_measure_is_not_taken_for_an_identifier(path, name):
    frame = customers(**{name: COUNTS})
    assert_reads_as(load(path, frame), frame)


@pytest.mark.parametrize(
    "name",
    [
        *("customer_number", "ID", "userId", "PassengerID", "customerid", "id_client", "Order #"),
        *("Account No.", "invoice-nr", "patient", "uuid", "row_num", "MRN", "Kundennummer"),
    ],
)
def test_an_identifier_is_left_out_unless_kept(path, name):
    frame = customers(**{name: COUNTS})
    assert_reads_as(load(path, frame), CLEAN)
    assert_reads_as(load(path, keep=[name]), frame)


def test_an_identifier_may_recur_but_a_few_numbers_are_a_feature(path):
    visits = np.arange(120) // 3
    frame = customers(patient_id=visits, email=[f"{visit}@example.com" for visit in visits])
    assert_reads_as(load(path, frame), CLEAN)
    assert_reads_as(load(path, frame := customers(shop_id=visits % 4)), frame)


@pytest.mark.parametrize(
    "form", ["C-{}", "{}@example.com", "10.0.{}.1", "+1 555 {}-01", "{} Mill Lane", "{:x}f"]
)
def test_distinct_words_are_an_identifier_under_any_name(path, form):
    assert_reads_as(load(path, customers(who=list(map(form.format, COUNTS)))), CLEAN)


@pytest.mark.parametrize(
    "classes",
    [["EU", "AS", "NA"], ["K", "Mg", "Na"], ["up", "down", "null"], ["yes", "no", "N/A"]],
    ids="-".join,
)
def test_a_class_that_may_mean_missing_is_a_doubt(path, classes):
    frame = CLEAN.assign(churned=np.resize(classes, 120))
    with pytest.raises(InputError, match=rf"'{classes[-1]}' \(40 rows\).*--missing"):
        load(path, frame)
    assert_reads_as(load(path, missing=[""]), frame)
    assert_reads_as(load(path, missing=classes[-1:]), frame[frame.churned != classes[-1]])
    frame.to_parquet(path.with_suffix(".parquet"))  # which has nulls of its own
    assert_reads_as(load(path.with_suffix(".parquet")), frame)


@pytest.mark.parametrize(
    ("labels", "kept"),
    [
        (["0", "1", "NA"], 80),
        (["no", "yes", "?"], 80),
        (["no", "yes"] * 29 + ["no", "NA"], 118),
        (["mild", "severe", "None"], 120),
    ],
)
def test_a_label_that_is_beyond_doubt_needs_no_flag(path, labels, kept):
    assert len(in_order(load(path, CLEAN.assign(churned=np.resize(labels, 120))))[1]) == kept


@pytest.mark.parametrize("words", [["EU", "AS", "NA"], ["EMEA", "APAC", "NA"], ["x", ""]])
def test_a_code_or_a_tick_is_a_category(path, words):
    frame = CLEAN.assign(city=np.resize(words, 120))
    assert_reads_as(load(path, frame), frame)


@pytest.mark.parametrize(
    "write",
    [
        "${:,.2f}".format,
        "{:,.2f} USD".format,
        "£{:.2f}".format,
        "{:.2f}%".format,
        "{:.2f} kg".format,
        lambda v: f"${v:,.2f}" if v >= 0 else f"(${-v:,.2f})",
        lambda v: f"$ {v:,.2f}" if v >= 0 else f"$ ({-v:,.2f})",
        lambda v: f"{v:.2f}" if v >= 0 else f"{-v:.2f}-",
        lambda v: f"{v:.2f}".replace("-", "−"),
        lambda v: f"CHF {v:,.2f}".replace(",", "'"),
        lambda v: european(f"{v:,.2f} €"),
        lambda v: european(f"{v:.2f} %"),
        lambda v: european(f"{v:,.2f}").replace(".", "\u202f"),
        lambda v: european(f"{v:.6E}"),
    ],
    ids=range(14),
)
def test_dressed_numbers_are_numbers_and_are_written_back_alike(path, write):
    loaded = load(path, customers(spend=list(map(write, AMOUNTS))))
    assert_reads_as(loaded, customers(spend=AMOUNTS))
    export = exported(loaded, 40, blend=0.3)
    np.testing.assert_allclose(in_order(load(path, export.csv))[0][:, 0], export.features[:, 0])
    np.testing.assert_allclose(export.arrays["x"][:, 0].astype(float), export.features[:, 0])


def test_a_dash_after_a_currency_is_zero(path):
    amounts = np.maximum(AMOUNTS, 0)
    cells = [f" $ {amount:,.2f} " if amount else " $ -  " for amount in amounts]
    assert_reads_as(load(path, customers(spend=cells)), customers(spend=amounts))


def test_other_columns_settle_a_mark_that_may_be_decimal_or_thousands(path):
    grouped = [f"{count:,}" for count in COUNTS]
    dotted = customers(salary=list(map(european, grouped)))
    assert_reads_as(load(path, as_csv(dotted, sep=";", decimal=",")), customers(salary=COUNTS))
    assert_reads_as(load(path, as_csv(dotted, sep=";")), customers(salary=COUNTS / 1000))
    assert_reads_as(load(path, customers(salary=grouped)), customers(salary=COUNTS))

    alone = as_csv(dotted.drop(columns="income"), sep=";")
    with pytest.raises(InputError, match=r"'salary', the point in .* --decimal"):
        load(path, alone)
    assert in_order(load(path, decimal="comma"))[0][:, 0].tolist() == COUNTS.tolist()
    np.testing.assert_allclose(in_order(load(path, decimal="point"))[0][:, 0], COUNTS / 1000)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [("${}", "€5"), ("{}%", "0.5"), ("{} kg", "5 g"), ("{}", "5k"), ("{}", "1,5"), ("{}", "-")],
)
def test_a_number_of_another_kind_is_refused_by_its_line(path, usual, odd):
    cells = list(map(usual.format, AMOUNTS))
    cells[57] = odd
    with pytest.raises(InputError, match=f"'spend' holds .* also '{odd}', at line 59"):
        load(path, customers(spend=cells))
    assert load(path, missing=[odd]).train.x.shape[1] == 6


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        *[(form, "D") for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d")],
        *[(form, "D") for form in ("%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%Y%m%d")],
        ("%Y-%m-%d 00:00:00", "D"),
        ("%Y-%m-%d %H:%M", "m"),
        ("%m/%d/%Y %I:%M %p", "m"),
        ("%Y-%m-%dT%H:%M:%SZ", "s"),
        ("%Y-%m-%d %H:%M:%S.000+00:00", "s"),
        ("%a, %d %b %Y %H:%M:%S GMT", "s"),
        ("%d/%b/%Y:%H:%M:%S +0000", "s"),
        ("%b-%y", "M"),
        ("%Y-%m", "M"),
        ("%b %Y", "M"),
    ],
)
def test_dates_are_one_feature_and_are_exported_as_dates(path, form, unit):
    cells = MOMENTS.strftime(form)
    loaded = load(path, customers(signup=cells))
    assert_reads_as(loaded, customers(signup=MOMENTS.to_numpy(f"datetime64[{unit}]").astype(int)))
    assert [row[0] for row in exported(loaded).cells[1:]] == list(cells[loaded.train.position[:20]])
    moved = exported(loaded, blend=0.37)
    written = pd.to_datetime([row[0] for row in moved.cells[1:]], format=form)
    assert written.to_numpy(f"datetime64[{unit}]").astype(int).tolist() == list(
        moved.features[:, 0]
    )


def test_times_are_instants_whatever_their_zone(path):
    local = MOMENTS.tz_localize("UTC").tz_convert("America/New_York")
    seconds = MOMENTS.to_numpy("datetime64[s]").astype(int)
    assert_reads_as(load(path, customers(seen=local)), customers(seen=seconds))
    named = local.strftime("%Y-%m-%d %H:%M:%S %Z")
    assert_reads_as(load(path, customers(seen=named)), customers(seen=seconds))
    clock = customers(seen=MOMENTS.strftime("%H:%M:%S"))
    assert_reads_as(load(path, clock), customers(seen=seconds % 86_400))


def test_quarters_are_counted_and_written_back(path):
    quarters = MOMENTS.to_period("Q")
    loaded = load(path, customers(term=quarters))
    assert_reads_as(loaded, customers(term=quarters.asi8))
    assert exported(loaded).cells[1][0] == str(quarters[loaded.train.position[0]])


@pytest.mark.parametrize(
    "form",
    [
        *("%c", "%Y%m%dT%H%M%S", "%B %dth, %Y", "%dth %B %Y", "%d mai %Y", "%Y-W%U"),
        *("%Y-%m-%d %H:%M Asia/Tokyo", "%j days %H:%M:%S"),
    ],
)
def test_dates_in_an_unknown_form_are_not_dropped_as_an_identifier(path, form):
    with pytest.raises(InputError, match="'seen' seems to hold dates"):
        load(path, customers(seen=MOMENTS.strftime(form)))


def test_dates_that_can_be_read_in_two_orders_or_in_none_are_refused(path):
    early = MOMENTS.map(lambda moment: moment.replace(day=moment.day % 12 + 1))
    cells = list(early.strftime("%d/%m/%Y"))
    with pytest.raises(InputError, match="--date-order dmy or --date-order mdy"):
        load(path, customers(signup=cells))
    days = early.to_numpy("datetime64[D]").astype(int)
    assert_reads_as(load(path, date_order="dmy"), customers(signup=days))
    for odd in ("31/02/2022", "soon", "2022-01-31"):
        with pytest.raises(InputError, match=f"also '{odd}', at line 121"):
            load(path, customers(signup=[*cells[:-1], odd]))


@pytest.mark.parametrize("form", ["'{:.0f}", "₿{:.2f}", "{:.2f}x", "<{:.2f}"])
def test_numbers_in_an_unknown_dress_are_not_dropped_as_an_identifier(path, form):
    with pytest.raises(InputError, match="'spend' seems to hold numbers"):
        load(path, customers(spend=list(map(form.format, np.abs(AMOUNTS)))))


def test_a_target_may_be_money(path):
    loaded = load(path, CLEAN.assign(churned=[f"${v:,.2f}" for v in AMOUNTS]), regression=True)
    assert_reads_as(loaded, CLEAN.assign(churned=AMOUNTS))
    assert all("$" in row[-1] for row in exported(loaded).cells[1:])


def test_cells_that_the_model_does_not_see_are_in_no_note_or_export(path):
    hidden = {
        "email": [f"person{row}@example.com" for row in range(120)],
        "secret": np.resize(["SECRET-a", "secret-A", ""], 120),
        "customer_id": 7_654_000 + np.arange(120),
    }
    loaded = load(path, customers(**hidden), ignore=["secret"])
    export = exported(loaded)
    everything = repr((loaded.notes, export.cells, export.csv, export.arrays["x"].tolist()))
    assert not any(part in everything.lower() for part in ("person", "secret-", "7654"))
    assert export.cells[0] == list(CLEAN.columns)
    assert export.csv.splitlines()[0].split(",") == [*hidden, *CLEAN.columns]
    assert export.arrays["columns"].tolist() == [*hidden, *CLEAN.columns[:-1]]
