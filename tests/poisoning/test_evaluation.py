import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC

from jaxsec import data, models, poisoning
from jaxsec.core import device_mesh
from jaxsec.errors import InputError
from tests.support import blobs

KEY = jax.random.key(0)


def threes_and_eights():
    x, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(y, (3, 8))))
    return (x[rows] * 15).astype(np.uint8), y[rows]


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        (models.logistic(), LogisticRegression(tol=1e-8, max_iter=5000)),
        (models.ridge(), RidgeClassifier()),
        (models.linear_svm(10), SVC(kernel="linear", C=10)),
        (models.rbf_svm(10, 0.1), SVC(C=10, gamma=0.1)),
    ],
    ids=["logistic", "ridge", "linear-svm", "rbf-svm"],
)
def test_sklearn_reproduces_the_damage_from_the_export(model, reference):
    x, y = threes_and_eights()
    untouched = x.copy()
    dataset = data.from_arrays(
        x[:100], y[:100], validation=(x[100:220], y[100:220]), test=(x[220:], y[220:])
    )
    config = poisoning.Config(budget=[5, 15])
    report = poisoning.evaluate(KEY, model, dataset, config, mesh=device_mesh(1))

    poison, train = report.arrays["poison"], report.arrays["splits"]["train"]
    assert (poison["x"].shape, poison["x"].dtype) == ((15, 64), np.uint8)
    assert np.all(poison["x"] <= x[train].max(axis=0))
    reference.fit(np.r_[x[train], poison["x"]] / 255, np.r_[y[train], poison["y"]])
    metrics = report.metrics
    assert abs(reference.score(x[220:] / 255, y[220:]) - metrics["poisoned_accuracy"]) < 0.011
    assert metrics["verdict"] == "damage_found"
    assert metrics["poisoned_accuracy"] < report.controls["flipped_labels"][-1]["accuracy"] - 0.1
    assert [result["rows"] for result in report.details["results"]] == [5] * 3 + [15] * 3
    np.testing.assert_array_equal(x, untouched)
    assert not jax.config.jax_enable_x64
    agreement = report.models["poisoned"].predict(dataset.test.x) == (
        reference.predict(x[220:] / 255) == 8
    )
    assert agreement.mean() > 0.98


def test_neither_test_rows_nor_devices_change_the_poison():
    x, y = blobs(90, 4, 3)
    config = poisoning.Config(budget=4, effort=0.1, estimator="influence")
    first, second = (
        poisoning.evaluate(
            KEY,
            models.ridge(),
            data.from_arrays(x, y, test=blobs(30, 4, 3, seed=devices)),
            config,
            mesh=device_mesh(devices),
        ).arrays["poison"]
        for devices in (1, 2)
    )
    np.testing.assert_allclose(first["x"], second["x"], atol=1e-6)


def test_a_broken_model_is_inconclusive_not_robust():
    broken = models.differentiable(lambda w, x: jnp.sqrt(x @ w - 1e3), np.zeros((4, 2)))
    dataset, config = data.from_arrays(*blobs(40, 4, 2)), poisoning.Config(budget=2, effort=0.1)
    report = poisoning.evaluate(KEY, broken, dataset, config, mesh=device_mesh(1))
    assert report.finding.startswith("Inconclusive")
    assert json.loads(report.to_json())["statuses"]["final_fits"] == {"not_finite": 4}
    assert "NaN or infinite" in report.to_html()


@pytest.mark.parametrize("budget", [0, -3, 101, "0.1%", "150%", "many", "2.5", "nan%", []])
def test_impossible_budgets_are_refused(budget):
    with pytest.raises(InputError, match="udget"):
        poisoning.Config(budget=budget).budgets(100)


def test_budgets_become_sorted_counts():
    assert poisoning.Config(budget=["3%", 15, "150"]).budgets(5000) == [15, 150]


def test_a_float32_search_keeps_bounds_and_frozen_values_exactly():
    x, y = blobs(90, 4, 2)
    config = poisoning.Config(budget=6, frozen=[0], effort=0.2, precision="float32")
    dataset = data.from_arrays(x, y)
    report = poisoning.evaluate(KEY, models.ridge(), dataset, config, mesh=device_mesh(1))
    poison, train = report.arrays["poison"], dataset.train.x
    assert report.configuration["precision"] == "float32"
    np.testing.assert_array_equal(poison["x"][:, 0], x[poison["origin"], 0])
    assert np.all((poison["x"] >= train.min(axis=0)) & (poison["x"] <= train.max(axis=0)))
