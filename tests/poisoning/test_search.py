"""Initial points, constraints, ascent from one point, and rounds."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxsec import poisoning
from jaxsec.core import Rows, Status, fit
from jaxsec.errors import InputError
from jaxsec.poisoning import AscentSettings, Kind, PointRecipe, RoundSettings, make_constraints
from tests.support import LEARNERS, blobs, make_problem

pytestmark = pytest.mark.usefixtures("float64")
KEY = jax.random.key(0)


def points_of(classes, recipe):
    x, labels = blobs(30, 3, classes)
    x += 10  # a range far from zero
    make = jax.jit(functools.partial(poisoning.initial_points, recipe=recipe))
    points = make(KEY, Rows.from_labels(x, labels, classes), x.min(axis=0), x.max(axis=0))
    return x, labels, jax.device_get(points)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_initial_points_follow_the_formulas(classes):
    x, labels, points = points_of(classes, PointRecipe(mix=0.3))
    a, b = x.min(axis=0), x.max(axis=0)
    rows = x[points.origin[points.kind == Kind.OWN_LABEL]]
    np.testing.assert_array_equal(labels[points.origin[:classes]], np.arange(classes))
    expected = [[int(i != j), j, *rows[i]] for i in range(classes) for j in range(classes)]
    for i, j in zip(*np.triu_indices(classes, 1), strict=True):
        expected.append([2, i, *(a + 0.3 * (b - rows[i]) + 0.7 * (rows[j] - a))])
        expected.append([2, j, *(a + 0.3 * (rows[i] - a) + 0.7 * (b - rows[j]))])
    found = np.column_stack([points.kind, points.y.argmax(axis=1), points.x])
    assert len(found) == 2 * classes**2 - classes
    np.testing.assert_allclose(sorted(found.tolist()), sorted(expected))


def test_kinds_can_be_thinned_and_capped():
    recipe = PointRecipe(own_label=False, other_labels=2, paired=False, draws=3, cap=25)
    _, labels, points = points_of(5, recipe)
    assert (len(points.x), recipe.skipped(5)) == (25, 5)
    assert np.all(points.y.argmax(axis=1) != labels[points.origin])


@pytest.mark.parametrize("limit", [{}, {"max_l2": 0.8}, {"max_linf": 0.3}, {"max_linf": 1.0}])
def test_any_row_is_made_valid(limit):
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [
            rng.normal(size=(200, 2)),
            rng.integers(3, 12, 200),
            rng.integers(2, size=200),
            np.eye(3)[rng.integers(3, size=200)],
            np.eye(2)[rng.integers(2, size=200)],
        ]
    )
    groups = [[4, 5, 6], [7, 8]]
    rules = make_constraints(x, frozen=[1], integer=[2], binary=[3], one_hot=groups, **limit)
    valid = jax.jit(jax.vmap(lambda row, origin: rules.snap(rules.project(row, origin), origin)))
    rows = np.asarray(valid(x + 3 * rng.normal(size=x.shape), x))

    assert np.all((rows >= x.min(axis=0) - 1e-12) & (rows <= x.max(axis=0) + 1e-12))
    np.testing.assert_array_equal(rows[:, 1], x[:, 1])
    np.testing.assert_array_equal(rows[:, 2:], np.round(rows[:, 2:]))
    assert all(np.all(rows[:, group].sum(axis=1) == 1) for group in groups)
    moved = (rows - x) / np.ptp(x, axis=0)
    assert 0.2 < np.abs(moved).max() <= limit.get("max_linf", 1) + 1e-9
    assert np.linalg.norm(moved, axis=1).max() <= limit.get("max_l2", 3) + 1e-9
    np.testing.assert_allclose(valid(x, x), x)


def test_impossible_constraints_are_refused():
    with pytest.raises(InputError, match="no finite value"):
        make_constraints([[0.0], [3.0]], integer=[0], lower=0.2, upper=0.8)
    with pytest.raises(InputError, match="constant or frozen"):
        make_constraints([[0.0, 1.0], [3.0, 1.0]], frozen=[0])


@pytest.mark.parametrize(
    ("slope", "options", "status", "end"),
    [
        (1.0, {"steps": 3}, Status.STEP_LIMIT, 6.0),
        (1.0, {}, Status.STOPPED_MOVING, 10.0),
        (1.0, {"stop_distance": 0.35}, Status.DISTANCE_LIMIT, 4.0),
        (1.0, {"steps": 3, "normalize": False}, Status.STEP_LIMIT, 0.06),
        (0.0, {}, Status.NO_GRADIENT, 0.0),
    ],
)
def test_each_stop_rule_is_reported(slope, options, status, end):
    settings = AscentSettings(optimizer=optax.sgd(0.02), **options)
    rules = make_constraints([[0.0], [10.0]])
    x, info = poisoning.ascend_point(
        lambda x, y: slope * x.sum(), rules, jnp.zeros(1), jnp.ones(1), settings=settings
    )
    assert info.status == status
    np.testing.assert_allclose(x, end)


def test_label_ascent_ends_on_the_best_class():
    def delta(x, y):
        return y @ jnp.array([1.0, 3.0, 2.0]) + x.sum()

    rules = make_constraints([[0.0], [1.0]])
    (x, y), info = poisoning.ascend_label(delta, rules, jnp.zeros(1), jnp.array([1.0, 0, 0]))
    assert (x.tolist(), y.tolist(), info.value) == ([1], [0, 1, 0], 4)
    assert info.status == Status.STOPPED_MOVING


def rounds_with(budget, rounds=None, **options):
    problem = make_problem(LEARNERS["ridge"], classes=3)
    run = functools.partial(
        poisoning.run_rounds, budget=budget, settings=RoundSettings(**options), rounds=rounds
    )
    return problem, *jax.jit(run)(KEY, problem, make_constraints(problem.train.x))


def test_rounds_keep_the_best_retrained_candidate():
    problem, poison, info = rounds_with(3, label_ascent=True)
    loss = jax.jit(lambda rows: poisoning.validation_loss(problem, fit(problem, rows)[0].scores()))
    losses = [loss(poison.first(count).rows) for count in range(4)]
    np.testing.assert_allclose(np.diff(losses), info.retrained.max(axis=1))
    assert np.all(np.diff(losses) > 0)


def test_rounds_can_keep_several_from_a_shortlist():
    _, poison, info = rounds_with(5, keep=3, shortlist=2)
    assert poison.rows.weight.tolist() == [1] * 5
    assert np.isfinite(info.retrained).sum(axis=1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("estimator", "kept"), [(poisoning.curvature_corrected, 0), (poisoning.influence, 2)]
)
def test_threshold_drops_rows_that_were_well_predicted(estimator, kept):
    _, poison, _ = rounds_with(4, rounds=2, estimator=estimator, threshold=1e-6)
    assert poison.rows.weight.sum() == kept


def test_retraining_into_a_used_slot_is_not_a_number():
    problem = make_problem(LEARNERS["ridge"])
    model, _ = fit(problem, problem.validation)
    assert np.isnan(poisoning.retrain(model, problem.train.x[0], problem.train.y[0])[0])
