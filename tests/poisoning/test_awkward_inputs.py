"""Labels, columns and shapes that are easy to get silently wrong."""

import csv
import io
import re

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from jaxsec import data, models, poisoning
from jaxsec.core import device_mesh
from jaxsec.errors import InputError
from tests.support import blobs

X, Y = blobs(150, 5, 2)


def evaluate(dataset, C=1.0):
    config = poisoning.Config(budget=12, effort=0.1, estimator="influence")
    model = models.logistic(C)
    return poisoning.evaluate(jax.random.key(0), model, dataset, config, mesh=device_mesh(1))


def assert_sklearn_agrees(report, dataset, C=1.0):
    poison, train, test = report.arrays["poison"], dataset.train, dataset.test
    judge = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10, max_iter=1000)
    judge.fit(np.r_[train.x, poison["features"]], np.r_[dataset.classes[train.labels], poison["y"]])
    assert set(report.statuses["final_fits"]) == {"converged"}
    assert report.metrics["poisoned_accuracy"] == judge.score(test.x, dataset.classes[test.labels])


@pytest.mark.parametrize(
    "written",
    [
        lambda y: y[:, None],
        lambda y: np.eye(2, dtype=np.float32)[y],
        lambda y: 2 * y - 1,
        lambda y: 2.0 * y + 2,
        lambda y: y > 0,
        lambda y: np.array(["ham", "spam"])[y],
    ],
    ids=["column", "one-hot", "signs", "2 and 4", "booleans", "strings"],
)
def test_every_form_of_label_gives_one_result_and_comes_back_in_that_form(written):
    plain, other = (evaluate(data.from_arrays(X, y)) for y in (Y, written(Y)))
    for row in (*plain.metrics["recalls"], *other.metrics["recalls"]):
        del row["class"]
    assert other.metrics == plain.metrics
    expected = written(plain.arrays["poison"]["y"])
    np.testing.assert_array_equal(other.arrays["poison"]["y"], expected, strict=True)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(
    ("column", "C"),
    [
        (np.full(150, 7.0), 1),
        (X[:, 0], 1),
        (1e6 * X[:, 4], 1),
        (1e-9 * X[:, 4], 1),
        (np.arange(150.0), 1),
        (X[:, 4], 1e6),
    ],
    ids=["constant", "duplicate", "huge", "tiny", "row number", "almost no regularisation"],
)
def test_awkward_columns_give_sklearns_answer(column, C):
    dataset = data.from_arrays(np.c_[X[:, :4], column], Y)
    report = evaluate(dataset, C)
    assert_sklearn_agrees(report, dataset, C)
    assert report.metrics["poisoned_accuracy"] < report.metrics["clean_accuracy"]


def test_more_features_than_rows_and_a_class_of_two_rows():
    x, y = blobs(42, 60, 2)
    dataset = data.from_arrays(x, np.r_[y[:40], 2, 2])
    assert_sklearn_agrees(evaluate(dataset), dataset)


@pytest.mark.parametrize("build", [lambda: models.logistic(C=np.inf), lambda: models.ridge(0)])
def test_no_regularisation_names_the_cure(build):
    with pytest.raises(InputError, match=r"such as 1e-?4"):
        build()


def test_exported_cells_are_valid_and_come_from_the_rows_named(tmp_path):
    colours = np.array(["red", "green", "=blue"])[np.digitize(X[:, 2], [-0.5, 0.5])]
    columns = [f"n{i}" for i in range(150)], np.round(9 * X[:, 0]), X[:, 1] > 0, colours, Y
    lines = (f"{n},{a:.0f},{b:d},{c},{y}\n" for n, a, b, c, y in zip(*columns, strict=True))
    (tmp_path / "t.csv").write_text("name,count,flag,@colour,y\n" + "".join(lines))
    dataset = data.load(tmp_path / "t.csv")
    report = evaluate(dataset)
    assert_sklearn_agrees(report, dataset)
    header, *rows = csv.reader(io.StringIO(report.texts["poison.csv"]))
    names, counts, flags, colours, _ = zip(*rows, strict=True)
    origin = report.arrays["poison"]["origin"]
    assert header[3] == "'@colour" and set(names) == {""}
    assert set(origin) <= set(report.arrays["splits"]["train"])
    assert all(columns[1].min() <= int(count) <= columns[1].max() for count in counts)
    assert set(flags) <= {"0", "1"} and set(colours) <= {"red", "green", "'=blue"}


def test_a_report_holds_no_identifier_or_ignored_cell_and_is_as_private_as_its_input(tmp_path):
    lines = (
        f"u{i}@mail.example,{a:.2f},note{i % 9}x,{y}\n"
        for i, (a, y) in enumerate(zip(X[:, 0], Y, strict=True))
    )
    (table := tmp_path / "t.csv").write_text("email,size,secret,y\n" + "".join(lines))
    table.chmod(0o600)
    evaluate(data.load(table, table=data.TableOptions(ignore=("secret",)))).save(tmp_path / "run")
    for file in (tmp_path / "run").iterdir():
        assert not re.search(rb"mail\.example|note\dx", file.read_bytes()), file.name
        assert file.stat().st_mode & 0o077 == 0
