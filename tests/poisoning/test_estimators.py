import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from jaxsec import models, poisoning
from jaxsec.core import Model, Rows, Status, fit, prepare
from tests.support import LEARNERS, blobs, central_difference, make_problem, oracle

pytestmark = pytest.mark.usefixtures("float64")


def network(params, x):
    return jnp.tanh(x @ params["hidden"]) @ params["out"]


def learner_named(name):
    if name != "network":
        return LEARNERS[name]
    rng = np.random.default_rng(0)
    params = {"hidden": rng.normal(size=(5, 2)), "out": rng.normal(size=(2, 3))}
    return models.differentiable(network, params, l2=0.5)


CASES = [
    ("logistic", 40, 5, 3),
    ("logistic", 20, 30, 2),
    ("ridge", 20, 30, 3),
    ("linear-svm", 40, 15, 2),
    ("rbf-svm", 40, 5, 3),
]
NETWORK = ("network", 40, 5, 3)


def mislabelled(count, features, classes):
    x, labels = blobs(count, features, classes, seed=3)
    return Rows.from_labels(x, (labels + 1) % classes, classes)


def clearly_mislabelled(problem):
    """The centre of class 0 under label 1, so that it is inside an SVM's margin."""
    x, y, _ = problem.train
    return Rows.from_labels(x[y[:, 0] == 1].mean(axis=0)[None], np.array([1]), y.shape[1])


@pytest.mark.parametrize("case", [*CASES, NETWORK, ("logistic", 600, 60, 6)], ids=str)
def test_implicit_gradient_matches_finite_differences(case):
    problem = make_problem(learner_named(case[0]), *case[1:])
    added = mislabelled(6, *case[2:])
    added = added._replace(y=added.y.at[3:].set(jnp.roll(added.y[3:], -1, axis=1)))

    @jax.jit
    @jax.value_and_grad
    def objective(x):
        start = Model(problem, added._replace(x=x), problem.learner.init(problem, added))
        return poisoning.implicit_objective(start, poisoning.soft_error)[0]

    direction = np.random.default_rng(0).normal(size=added.x.shape)
    expected = central_difference(lambda x: objective(x)[0], added.x, direction, 1e-4)
    assert abs(expected) > 1e-5
    np.testing.assert_allclose(np.vdot(objective(added.x)[1], direction), expected, rtol=5e-3)


@pytest.mark.parametrize("case", [*CASES, NETWORK], ids=str)
def test_influence_is_the_slope_of_retraining_in_a_rows_weight(case):
    problem = make_problem(learner_named(case[0]), *case[1:])
    row = clearly_mislabelled(problem)

    @jax.jit
    def loss_at(weight):
        model, _ = fit(problem, row._replace(weight=weight * row.weight))
        delta, info = poisoning.influence(model, poisoning.soft_error)
        return poisoning.soft_error(problem, model.scores()), delta(row.x[0], row.y[0]), info

    (before, predicted, info), after = loss_at(0.0), loss_at(1e-4)[0]
    assert info.status == Status.CONVERGED
    np.testing.assert_allclose(predicted, (after - before) / 1e-4, rtol=2e-2)


@pytest.mark.parametrize("estimator", [poisoning.influence, poisoning.curvature_corrected])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_point_gradients_match_finite_differences(case, estimator):
    problem = make_problem(LEARNERS[case[0]], *case[1:])
    delta, _ = jax.jit(lambda problem: estimator(fit(problem)[0]))(problem)
    row = clearly_mislabelled(problem)
    point = np.r_[row.x[0], 0.7 * row.y[0] + 0.3 / case[3]]
    function = jax.jit(jax.value_and_grad(lambda p: delta(p[: case[2]], p[case[2] :])))
    direction = np.random.default_rng(0).normal(size=point.shape)
    direction[case[2] :] -= direction[case[2] :].mean()  # along the simplex
    expected = central_difference(lambda p: function(p)[0], point, direction, 1e-4)
    assert abs(expected) > 1e-6
    np.testing.assert_allclose(np.vdot(function(point)[1], direction), expected, rtol=1e-3)


def predictions(estimator, problem, rows):
    def run(problem, rows):
        delta, _ = estimator(fit(problem)[0])
        return jax.vmap(delta)(rows.x, rows.y)

    return jax.jit(run)(problem, rows)


@pytest.mark.parametrize("features", [5, 50])
def test_curvature_correction_is_exact_for_ridge(features):
    problem, rows = make_problem(LEARNERS["ridge"], 30, features, 3), mislabelled(5, features, 3)
    retrain = jax.vmap(lambda x, y: poisoning.retrain(fit(problem)[0], x, y)[0])
    expected = jax.jit(retrain)(rows.x, rows.y)
    np.testing.assert_allclose(predictions(poisoning.curvature_corrected, problem, rows), expected)


def test_predictions_track_sklearns_retraining_on_flipped_digits():
    x, digits = load_digits(return_X_y=True)
    x, y = x[np.isin(digits, (5, 9))] / 16, (digits[np.isin(digits, (5, 9))] == 9).astype(int)
    train, validation = Rows.from_labels(x[:150], y[:150], 2), Rows.from_labels(x[150:], y[150:], 2)
    problem, flipped = prepare(LEARNERS["logistic"], train, validation), 1 - y[:30]

    def loss(x_train, y_train):
        return log_loss(y[150:], oracle("logistic").fit(x_train, y_train).predict_proba(x[150:]))

    truth = [loss(np.r_[x[:150], x[[i]]], np.r_[y[:150], flipped[i]]) for i in range(30)]
    truth = np.array(truth) - loss(x[:150], y[:150])
    rows = Rows.from_labels(x[:30], flipped, 2)
    np.testing.assert_allclose(predictions(poisoning.implicit, problem, rows), truth, atol=1e-6)
    corrected = predictions(poisoning.curvature_corrected, problem, rows)
    assert np.corrcoef(corrected, truth)[0, 1] > 0.995
