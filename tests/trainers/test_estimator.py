"""The user's own estimator: what it is given, how it is read, and when it may pass a gate."""

import io
import json
import pickle

import jax
import numpy as np
import pandas as pd
import polars
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from jaxsec import data, goals, poisoning
from jaxsec.cli.main import main
from jaxsec.core import device_mesh, fit, prepare
from jaxsec.errors import InputError
from jaxsec.experiment import Edit
from jaxsec.poisoning.stand_ins import stand_in_for
from jaxsec.sweep.digests import Digester
from jaxsec.trainers import Estimator
from tests.support import blobs

X, Y = blobs(500, 4, 2)
NEAR, APART = data.from_arrays(X, Y), data.from_arrays(X + 4 * Y[:, None], Y)
TREE = DecisionTreeClassifier(min_samples_leaf=5, random_state=0)


def loans(gaps=True):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "loan_id": [f"L{row}" for row in range(len(X))],
            "income": np.where(gaps & (random.random(len(X)) < 0.05), np.nan, 900 * X[:, 0]),
            "age": np.round(40 + 8 * X[:, 1]).astype(int),
            "town": np.array(["north", "south", "west"])[np.digitize(X[:, 2], [-0.5, 0.5])],
            "owner": X[:, 3] > 0,
            "status": np.array(["paid", "late"])[Y],
        }
    )


def pipeline(last, scaler=StandardScaler, numbers=("income", "age"), words=("town", "owner")):
    scaled = make_pipeline(SimpleImputer(), scaler()), list(numbers)
    return make_pipeline(make_column_transformer(scaled, (OneHotEncoder(), list(words))), last)


def run(model, dataset, **options):
    config = poisoning.Config(**options)
    return poisoning.evaluate(jax.random.key(0), model, dataset, config, mesh=device_mesh(1))


def test_figures_are_those_of_the_pipeline_refitted_on_the_export():
    frame, model = loans(), pipeline(RidgeClassifier(30.0), MinMaxScaler)
    untouched = pickle.dumps(model)
    report = run(model, frame, budget=20, goal=["accuracy"])
    splits, poison = report.arrays["splits"], pd.read_csv(io.StringIO(report.texts["poison.csv"]))
    train, test = pd.concat([frame.iloc[splits["train"]], poison]), frame.iloc[splits["test"]]
    accuracy = clone(model).fit(train, train["status"]).score(test, test["status"])
    assert report.metrics["poisoned_accuracy"] == pytest.approx(accuracy)
    assert report.configuration["stand_in"]["is_exact"] and report.gate(0.03).outcome == "failed"
    assert pickle.dumps(model) == untouched and frame.equals(loans())


@pytest.mark.parametrize("source", ["csv", "parquet", "pandas", "polars"])
def test_it_gets_the_table_as_its_owner_has_it(source, tmp_path):
    frame = loans().assign(day=pd.date_range("2024-01-01", periods=len(X)))
    frame["town"] = frame["town"].where(frame.index % 40 > 0).astype("category")
    given = polars.from_pandas(frame) if source == "polars" else frame
    if source in ("csv", "parquet"):
        getattr(frame, f"to_{source}")(given := tmp_path / f"loans.{source}", index=False)
        frame = getattr(pd, f"read_{source}")(given)
    dataset = data.load(given, table=data.TableOptions(label="status"))
    frames, own = dataset.codec.frames, frame.drop(columns="status").iloc[dataset.train.position]
    own, lax = own.reset_index(drop=True), {"check_categorical": False}
    pd.testing.assert_frame_equal(frames.at(dataset.train.position), own, **lax)
    crafted, whole = frames.of(dataset.train.x), own.notna().all(axis=1)
    assert crafted.pop("loan_id").isna().all()
    pd.testing.assert_frame_equal(crafted[whole], own[whole].drop(columns="loan_id"), **lax)
    assert isinstance(frames.as_given(own), polars.DataFrame) == (source == "polars")
    cells = dataset.codec.cells  # a stored sweep must not take the kept frame for a change
    assert Digester().digest(cells) == Digester().digest(cells.read_from(None))


def test_chosen_rows_keep_their_missing_cells_and_unseen_categories(tmp_path):
    dataset = data.from_frame(loans())
    loans()[:2].assign(income=[np.nan, 5], town=["west", "east"]).to_csv(tmp_path / "rows.csv")
    x = goals.ChosenRows(tmp_path / "rows.csv").rows(dataset, "test").x
    rows = Estimator.of(pipeline(TREE, words=["owner"]), dataset).inputs.rows(x)
    assert rows["income"].isna().tolist() == [True, False] and rows["town"][1] == "east"


def test_columns_that_are_no_features_are_given_only_where_they_are_needed():
    dataset = data.from_frame(loans())
    by_name, by_place = pipeline(TREE), pipeline(TREE, numbers=(1, 2), words=(3, 4))
    assert "loan_id" not in Estimator.of(by_name, dataset).clean.feature_names_in_
    assert "loan_id" in Estimator.of(by_place, dataset).clean.feature_names_in_
    reads_it = make_pipeline(make_column_transformer((CountVectorizer(), "loan_id")), TREE)
    with pytest.raises(InputError, match="needs values in 'loan_id'"):
        Estimator.of(reads_it, dataset)


@pytest.mark.parametrize(
    "model",
    [
        pipeline(LogisticRegression(C=0.1, class_weight={"late": 3}, tol=1e-8), MinMaxScaler),
        pipeline(SVC(C=2.0, tol=1e-6)),
    ],
    ids=["logistic", "svm"],
)
def test_an_exact_stand_in_has_the_estimators_scores(model, float64):
    dataset = data.from_frame(loans(gaps=False))
    trainer = Estimator.of(model, dataset)
    learner, is_exact = stand_in_for(trainer)
    rows = (poisoning.rows_of(dataset, split) for split in ("train", "validation"))
    scores = jax.jit(lambda *parts: fit(prepare(*parts))[0].scores())(learner, *rows)
    theirs = trainer.clean.decision_function(trainer.inputs.rows(dataset.validation.x))
    assert is_exact
    np.testing.assert_allclose(np.abs(scores[:, 0]), np.abs(theirs), atol=2e-3)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(solver="liblinear"),
        LogisticRegression(fit_intercept=False),
        LogisticRegression(max_iter=1),
        RidgeClassifier(positive=True),
        SVC(kernel="poly"),
        make_pipeline(PCA(2), LogisticRegression()),
        make_pipeline(QuantileTransformer(n_quantiles=9), LogisticRegression()),
    ],
    ids=str,
)
def test_a_setting_that_makes_another_model_is_not_read_as_exact(model):
    assert not stand_in_for(Estimator.of(model, NEAR)).is_exact


def test_only_a_random_training_gets_several_seeds():
    forest = RandomForestClassifier(5)
    assert Estimator.of(forest, NEAR).seeds == 5 and forest.random_state is None
    assert Estimator.of(LogisticRegression(), NEAR).seeds == 1
    fixed = RandomForestClassifier(5, random_state=7)
    assert Estimator.of(fixed, NEAR).seeds == 1
    assert Estimator.of(fixed, NEAR, seeds=3).clean.random_state != 7


class Means:
    """Has only `fit` and `predict`, wants class indices, and spoils what it is given."""

    def fit(self, x, y):
        self.means = np.array([x[y == label].mean(axis=0) for label in range(y.max() + 1)])
        x[:] = 0

    def predict(self, x):
        return np.linalg.norm(x[:, None] - self.means, axis=-1).argmin(axis=1)


def test_any_object_with_fit_and_predict_serves():
    dataset = data.from_arrays(X, np.array(["a", "b"])[Y])
    report = run(Means(), dataset, budget=30, bounds=(-50, 50), attacks="retraining-search")
    assert report.metrics["clean_accuracy"] > 0.75 and report.metrics["damage"] > 0.2
    assert np.array_equal(dataset.train.x, X[dataset.train.position])


@pytest.mark.parametrize(
    ("model", "message"),
    [(TREE, "in a Pipeline"), (LinearRegression(), "pass --regression"), (object(), "fit and")],
)
def test_a_model_that_cannot_serve_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        run(model, data.from_frame(loans()))


def test_a_robust_estimator_passes_and_a_frozen_one_does_not():
    assert run(TREE, APART, budget=4).passes(0.1)
    frozen = run(FrozenEstimator(clone(TREE).fit(X, Y)), NEAR, budget=4, attacks="flipped-labels")
    assert "every training label is wrong" in frozen.gate(0.1).line


def test_a_vulnerable_estimator_fails():
    chosen = goals.ChosenRows((APART.test.x[:3], APART.test.labels[:3]))
    report = run(KNeighborsClassifier(), APART, budget=9, goal=chosen, attacks="retraining-search")
    assert report.metrics["damage"] == 1  # three copies of each outvote five neighbours
    options = {"budget": 2, "bounds": (-999, 999), "attacks": "retraining-search"}
    assert run(GaussianNB(), NEAR, **options).gate(0.1).outcome == "failed"
    noisy = data.from_arrays(np.c_[X[:, :1] + 9 * Y[:, None], np.roll(X[:, 1:], 1, axis=0)], Y)
    scaled = make_pipeline(MinMaxScaler(), KNeighborsClassifier())  # the scaler is what gives way
    assert run(scaled, noisy, **options).metrics["damage"] > 0.3


class Clipped(LogisticRegression):
    def fit(self, x, y):
        inside = np.abs(x).max(axis=1) < 10
        return super().fit(x[inside], y[inside])


def test_poison_that_fells_only_the_stand_in_passes_nothing():
    decision = run(Clipped(), NEAR, budget=4, bounds=(-999, 999)).gate(0.1)
    assert decision.outcome == "inconclusive" and "The stand-in (logistic" in decision.line


class Striped:
    """Learns stripes that no stand-in can, so those have nothing to lose."""

    def fit(self, x, y):
        self.tree = clone(TREE).fit(x[:, :1] % 0.02, y)

    def predict(self, x):
        return self.tree.predict(x[:, :1] % 0.02)


def test_a_stand_in_must_be_about_as_good_as_the_estimator():
    striped = data.from_arrays(X, (X[:, 0] % 0.02 > 0.01).astype(int))
    decision = run(Striped(), striped, budget=4, attacks="flipped-labels").gate(0.2)
    assert "too far below the estimator's" in decision.line
    rings = data.from_arrays(X, np.abs(X[:, 0] - X[:, 0].mean()) > 0.8)
    assert "gamma" in stand_in_for(Estimator.of(GaussianNB(), rings)).learner.describe()


def test_missing_cells_that_decide_predictions_raise_a_doubt():
    frame = pd.DataFrame({"a": np.where(Y, np.nan, X[:, 0]), "b": X[:, 1], "label": Y})
    assert "missing cells" in run(TREE, frame, budget=4, attacks="flipped-labels").gate(0.1).line


def test_auc_screens_and_a_numeric_target():
    options = {"budget": 20, "attacks": "retraining-search:trainings=16"}
    report = run(GaussianNB(), NEAR, goal="auc", defences="loss", **options)
    poison = report.arrays["poison"]
    rows = Edit(poison["x"], poison["y"], np.zeros(20, int)).applied(NEAR)
    chances = GaussianNB().fit(rows.x, rows.labels).predict_proba(NEAR.test.x)[:, 1]
    auc = roc_auc_score(NEAR.test.labels, chances)
    assert report.metrics["poisoned_goal"] == pytest.approx(auc)
    assert report.details["screened"][0]["clean_dropped"] == pytest.approx(0.05, abs=0.01)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "target": X[:, 0] + X[:, 1]})
    assert run(DecisionTreeRegressor(random_state=0), frame, **options).metrics["damage"] > 0.2


def test_the_command_takes_a_factory_and_calls_it_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans()[["income", "age", "status"]][:150].to_csv("loans.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\n"
        "def build():\n"
        "    open('calls', 'x').close()\n"
        "    return DecisionTreeClassifier(max_depth=2)\n"
    )
    names = {"mine.py:build": "DecisionTree", "boosted-trees": "HistGradientBoosting"}
    for model, name in names.items():
        flags = ["--model", model, "--out", name, "--attack", "flipped-labels"]
        assert main(["poison", "loans.csv", *flags]) == 0
        report = json.loads((tmp_path / name / "report.json").read_text())
        assert report["configuration"]["model"]["name"] == f"{name}Classifier"
