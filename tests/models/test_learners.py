import dataclasses

import jax
import numpy as np
import pytest

from jaxsec import models
from jaxsec.core import Rows, Status, fit
from jaxsec.errors import InputError
from jaxsec.models.convex.margin import _line_search
from tests.support import LEARNERS, blobs, make_problem, oracle


@jax.jit
def fitted(problem, added):
    model, info = fit(problem, added)
    return model.scores(), model.predict(), info.status


def check_against_sklearn(name, rows, features, classes, atol, learner=None, reference=None):
    problem = make_problem(learner or LEARNERS[name], rows, features, classes)
    x, labels = blobs(4, features, classes, seed=2)
    added = Rows.from_labels(x, (labels + 1) % classes, classes)
    added = added._replace(weight=added.weight.at[3].set(0))
    scores, predictions, status = fitted(problem, added)

    reference = (reference or oracle(name)).fit(
        np.vstack([problem.train.x, x[:3]]).astype(float),
        np.vstack([problem.train.y, added.y[:3]]).argmax(axis=1),
    )
    expected = reference.decision_function(problem.validation.x).reshape(scores.shape)
    sign = -1 if "svm" in name and classes > 2 else 1  # LIBSVM favours the earlier class
    assert status == Status.CONVERGED
    np.testing.assert_allclose(scores, sign * expected, atol=atol)
    np.testing.assert_array_equal(predictions, reference.predict(problem.validation.x))


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("rows", "features"), [(60, 5), (24, 50)], ids=["primal", "dual"])
def test_learners_agree_with_sklearn(float64, name, classes, rows, features):
    check_against_sklearn(name, rows, features, classes, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rows", "features", "classes"),
    [
        ("logistic", 600, 60, 6),
        ("logistic", 150, 200, 5),
        ("ridge", 900, 250, 3),
        ("rbf-svm", 450, 5, 2),
    ],
)
def test_paths_for_large_problems_agree_with_sklearn(float64, name, rows, features, classes):
    check_against_sklearn(name, rows, features, classes, atol=1e-4)


@pytest.mark.parametrize("name", LEARNERS)
def test_float32_agrees_with_sklearn(name):
    check_against_sklearn(name, 60, 5, 3, atol=1e-2)


def test_svm_with_no_row_on_the_margin_takes_sklearns_intercept(float64):
    learner, reference = models.linear_svm(C=1e-3), oracle("linear-svm").set_params(C=1e-3)
    check_against_sklearn("linear-svm", 21, 5, 2, 1e-4, learner, reference)


def test_the_svms_line_search_escapes_a_newton_cycle():
    # The slope is t − clip(5 − 10t, 0, 1), on which Newton's method goes 1, 0, 1, …
    length = _line_search(*map(np.float32, (0, 1, 5, -10, 1, 0.1)))
    assert length == pytest.approx(5 / 11, rel=1e-4)


def test_svm_reports_a_pair_that_does_not_fit():
    problem = make_problem(LEARNERS["linear-svm"], classes=3)
    learner = dataclasses.replace(problem.learner, pair_rows=10)
    problem = problem._replace(learner=learner, cache=learner.prepare(problem.train))
    assert fitted(problem, None)[2] == Status.OVERFLOW


def test_own_model_agrees_with_sklearn(float64):
    learner = models.differentiable(lambda p, x: x @ p["w"], {"w": np.zeros((5, 3))}, l2=2.0)
    reference = oracle("logistic").set_params(fit_intercept=False)
    check_against_sklearn("logistic", 60, 5, 3, 1e-4, learner, reference)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_impossible_hyperparameters_are_refused(value):
    with pytest.raises(InputError, match="gamma"):
        models.rbf_svm(gamma=value)


def test_oversized_kernel_is_refused():
    with pytest.raises(InputError, match="limit"):
        models.rbf_svm().sized_for(np.zeros((20_000, 2)), np.arange(20_000) % 2)
