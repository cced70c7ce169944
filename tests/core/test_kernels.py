import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

from jaxsec import core
from jaxsec.core import Status
from jaxsec.core.statistics import paired_difference, rate
from jaxsec.errors import InputError

pytestmark = pytest.mark.usefixtures("float64")


def climb(objective, start, rate=0.1, **options):
    options = {"project": lambda x: x, "max_steps": 20} | options
    return core.ascend(objective, jnp.asarray(start), optimizer=optax.sgd(rate), **options)


def test_ascent_matches_a_plain_loop():
    target, expected = np.array([3.0, -0.5]), np.zeros(2)
    for _ in range(20):
        expected = np.clip(expected + 0.2 * (target - expected), -1, 1)
    point, info = climb(
        lambda x: -jnp.sum((x - target) ** 2), np.zeros(2), project=lambda x: jnp.clip(x, -1, 1)
    )
    np.testing.assert_allclose(point, expected)
    np.testing.assert_allclose(info.value, -np.sum((expected - target) ** 2))
    assert (info.steps, info.status) == (20, Status.STEP_LIMIT)


def test_ascent_keeps_the_best_point_of_a_diverging_run():
    point, info = climb(lambda x: -(x**2), 1.0, rate=1.5, keep_best=True)
    assert (point, info.value) == (1, -1)


@pytest.mark.parametrize("keep_best", [False, True])
def test_ascent_reports_nan_and_returns_a_finite_point(keep_best):
    point, info = climb(lambda x: -jnp.sqrt(x), 0.1, rate=1.0, keep_best=keep_best)
    assert (point, info.status) == (0.1, Status.NOT_FINITE)


@pytest.mark.parametrize("seed", range(3))
def test_solve_matches_a_dense_solve(seed):
    rng = np.random.default_rng(seed)
    root, b = rng.normal(size=(30, 30)), rng.normal(size=30)
    matrix = root @ root.T
    x, info = core.solve(
        lambda v: {"v": matrix @ v["v"]}, {"v": b}, damping=0.1, rtol=1e-12, start={"v": 1e3 * b}
    )
    np.testing.assert_allclose(x["v"], np.linalg.solve(matrix + 0.1 * np.eye(30), b), atol=1e-8)
    assert info.status == Status.CONVERGED


@pytest.mark.parametrize(
    ("diagonal", "b", "status"),
    [
        ([1.0, -2.0, 0.5], 1.0, Status.INDEFINITE),
        ([1.0, 10.0, 100.0], 1.0, Status.STEP_LIMIT),
        ([1.0, np.nan, 1.0], 1.0, Status.NOT_FINITE),
        ([1.0, 2.0, 3.0], 0.0, Status.CONVERGED),
    ],
)
def test_solve_says_how_it_ended(diagonal, b, status):
    x, info = core.solve(lambda v: jnp.array(diagonal) * v, jnp.full(3, b), max_steps=2)
    assert info.status == status
    assert np.isfinite(x).all()


def test_trainer_crosses_a_region_that_is_not_convex():
    def rosenbrock(p):
        return 1 + (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2

    params, info = core.minimize(rosenbrock, jnp.array([-1.2, 2.0]))
    np.testing.assert_allclose(params, 1, atol=1e-4)
    assert info.status == Status.CONVERGED


@pytest.mark.parametrize("seed", range(5))
def test_projections_find_the_nearest_point(seed):
    x, centre = np.random.default_rng(seed).normal(size=(2, 6))
    shift = optimize.brentq(lambda t: np.maximum(x - t, 0).sum() - 1, -10, 10, xtol=1e-14)
    np.testing.assert_allclose(core.project_simplex(x), np.maximum(x - shift, 0), atol=1e-9)
    nearest = optimize.minimize(
        lambda p: np.sum((p - x) ** 2),
        centre,
        constraints={"type": "ineq", "fun": lambda p: 1 - np.sum((p - centre) ** 2)},
        tol=1e-12,
    ).x
    np.testing.assert_allclose(core.project_l2_ball(x, centre, 1.0), nearest, atol=1e-4)
    np.testing.assert_array_equal(core.project_l2_ball(centre, centre, 0.0), centre)
    np.testing.assert_allclose(
        core.project_linf_ball(x, centre, 0.3), centre + np.clip(x - centre, -0.3, 0.3)
    )


@pytest.mark.parametrize(
    ("count", "chunk", "devices"), [(7, 3, 1), (7, 1, 2), (1, 4, 2), (11, 2, 2)]
)
def test_mapping_keeps_per_point_gradients_apart(count, chunk, devices):
    points = np.arange(2.0 * count).reshape(count, 2)
    gradient = jax.grad(lambda shared, point: jnp.sum(shared * point**2))
    mapped = core.map_points(gradient, mesh=core.device_mesh(devices), chunk_size=chunk)
    np.testing.assert_array_equal(jax.jit(mapped)(jnp.ones(2), points), points**2)


def test_mapping_refuses_points_of_unequal_length():
    with pytest.raises(InputError, match="lengths"):
        core.map_points(lambda _, point: point)(None, (jnp.ones(2), jnp.ones(3)))


@pytest.mark.parametrize("hits", [0, 13, 40])
def test_rate_has_wilsons_interval(hits):
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(rate(np.arange(40) < hits)[1:], expected, atol=1e-12)


def test_paired_interval_covers_the_truth():
    draws = np.random.default_rng(0).random((2000, 200))
    intervals = [paired_difference(u < 0.9, (u > 0.12) & (u < 0.93)) for u in draws]
    assert 0.935 < np.mean([low <= 0.09 <= high for _, low, high in intervals]) < 0.97
