import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree
from sklearn.linear_model import LogisticRegression

from jaxsec import data, models, poisoning
from jaxsec.core import Network, Rows, Status, Trainee, device_mesh
from jaxsec.errors import InputError
from jaxsec.kernels.poisoning.unrolled import Bilevel, Slope
from jaxsec.models.networks import MLP
from tests.support import blobs, central_difference

KEY = jax.random.key(0)


class Noisy(nnx.Module):
    def __init__(self, rngs):
        options = {"rngs": rngs, "param_dtype": float}
        self.first, self.norm = (
            nnx.Linear(5, 6, use_bias=False, **options),
            nnx.BatchNorm(6, **options),
        )
        self.drop, self.last = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(6, 3, **options)

    def __call__(self, x):
        return self.last(self.drop(jnp.tanh(self.norm(self.first(x)))))


def rows(count, seed, regression=False):
    x, labels = blobs(count, 5, 3, seed)
    made = Rows.from_labels(x, labels, 3)
    return made._replace(y=made.x[:, :1] ** 2) if regression else made


def smooth(outputs):
    rng = np.random.default_rng(0)
    params = [rng.normal(size=(5, 4)), rng.normal(size=(4, outputs))]
    return Network.from_function(lambda p, x: jnp.tanh(x @ p[0]) @ p[1], params)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("case", ["batch norm, dropout and adam", "regression"])
def test_unrolled_gradients_match_finite_differences(case):
    regression = case == "regression"
    train, added, validation = (rows(n, seed, regression) for seed, n in enumerate((30, 4, 20)))
    trainee = Trainee(smooth(1), epochs=5, batch_size=8)
    if not regression:
        trainee = dataclasses.replace(
            trainee, network=models.from_nnx(factory=Noisy), optimizer=optax.adam(0.02)
        )

    @jax.jit
    @jax.value_and_grad
    def objective(x):
        return poisoning.unrolled(KEY, trainee, train, added._replace(x=x), validation)[0]

    direction = np.random.default_rng(0).normal(size=added.x.shape)
    expected = central_difference(lambda x: objective(x)[0], added.x, direction, 1e-3)
    assert abs(expected) > 1e-4
    np.testing.assert_allclose(np.vdot(objective(added.x)[1], direction), expected, rtol=2e-3)


def test_unrolling_adam_stays_finite_with_dead_inputs_and_its_memory_grows_as_a_root():
    train, added = (r._replace(x=r.x.at[:, 0].set(0)) for r in (rows(30, 0), rows(4, 1)))

    def gradient(epochs):
        trainee = Trainee(models.from_linen(MLP(3, 2000)), optax.adam(0.01), epochs=epochs)
        function = jax.grad(lambda added: poisoning.unrolled(KEY, trainee, train, added, train)[0])
        return jax.jit(function).lower(added).compile()

    short, long = gradient(25), gradient(400)
    assert 0 < jnp.abs(short(added).x).max() < np.inf
    sizes = [compiled.memory_analysis().temp_size_in_bytes for compiled in (short, long)]
    assert sizes[1] < 4.5 * sizes[0]


def test_a_search_that_loses_every_gradient_midway_says_so():
    train, added = rows(30, 0), rows(4, 1)
    problem = Bilevel(None, train, train, poisoning.make_constraints(train.x), None, None)

    def statuses(*steps):
        search = problem.begin(poisoning.Poison(added, jnp.arange(4)))
        for seeds in steps:
            x = jnp.array(seeds)[:, None, None] * jnp.ones_like(added.x)
            search = problem.advance(search, Slope(jnp.zeros(2), x, x[..., 0]), 0.1, 10)
            yield search.info.status

    found = list(statuses((1.0, 1.0), (np.nan, 1.0), (np.nan, np.inf), (1.0, 1.0)))
    assert found == [Status.STEP_LIMIT] * 2 + [Status.NOT_FINITE] * 2


def test_rows_of_weight_zero_are_never_trained_on():
    train, added = rows(30, 0), rows(4, 1)
    train = train._replace(x=train.x.at[3].set(jnp.nan), weight=train.weight.at[3].set(0))
    trainee = Trainee(smooth(3), epochs=4, batch_size=8)
    status = jax.jit(lambda added: trainee.train(KEY, train, added)[1].status)
    poisoned = added._replace(x=added.x.at[2].set(jnp.nan))
    assert status(poisoned) == Status.NOT_FINITE
    assert status(poisoned._replace(weight=added.weight.at[2].set(0))) == Status.STEP_LIMIT


@pytest.mark.usefixtures("float64")
def test_damped_influence_matches_a_dense_gauss_newton_solve():
    train, validation, point = rows(30, 0), rows(20, 1), rows(3, 2)
    network = smooth(3)
    tight = functools.partial(poisoning.damped_influence, rtol=1e-7, max_steps=100)
    delta, info = jax.jit(tight)(KEY, Trainee(network), train, validation)
    weights, unravel = ravel_pytree(network.params)

    def logits(weights, x):
        return network.forward(unravel(weights), None, x, None).output

    def slope(x, y):
        return jax.grad(lambda w: optax.softmax_cross_entropy(logits(w, x), y).mean())(weights)

    jacobian, p = jax.jacobian(logits)(weights, train.x), jax.nn.softmax(logits(weights, train.x))
    inner = p[:, :, None] * (np.eye(3) - p[:, None])
    matrix = np.einsum("nap,nab,nbq->pq", jacobian, inner, jacobian) / 30
    solution = np.linalg.solve(matrix + info.damping * np.eye(32), slope(*validation[:2]))
    expected = [-solution @ slope(x, y) / 30 for x, y in zip(point.x, point.y, strict=True)]
    assert info.status == Status.CONVERGED
    assert info.damping < 0.011 * np.linalg.eigvalsh(matrix)[-1]
    np.testing.assert_allclose(jax.vmap(delta)(*point[:2]), expected, rtol=1e-4)


def test_a_network_is_damaged_over_fresh_seeds_even_behind_screens():
    dataset = data.from_arrays(*blobs(600, 12, 3))
    config = poisoning.Config(budget="10%", effort=0.2, seeds=3, screens=poisoning.Screens())
    trainee = Trainee(models.mlp(dataset), epochs=15)
    report = poisoning.evaluate(KEY, trainee, dataset, config, mesh=device_mesh(2))
    drops = {result["method"]: result["drop"] for result in report.details["results"]}
    assert report.metrics["verdict"] == "damage_found"
    assert drops["joint_refinement"] > drops["flipped_labels"] + 0.05
    assert len(set(report.controls["clean"]["accuracy_by_seed"])) > 1
    assert all(damping > 0 for damping in report.configuration["point_by_point"]["damping"])
    caught = {result["method"]: result["caught"] for result in report.details["screened"]}
    assert caught["inside_the_screens"] < 0.25 < caught["flipped_labels"]
    assert "Behind the screens" in report.to_html()


def test_a_weakened_search_that_finds_nothing_is_inconclusive_and_its_flags_work():
    x, y = blobs(300, 5, 2)
    dataset = data.from_arrays(x + 3 * y[:, None], y)
    options = {"label_ascent": True, "threshold": 1e9, "shortlist": 0, "estimator": "influence"}
    config = poisoning.Config(budget=2, seeds=2, **options)
    report = poisoning.evaluate(KEY, models.mlp(dataset), dataset, config, mesh=device_mesh(1))
    search = report.configuration["point_by_point"]
    assert (search["initial_points"], search["retrained_each_round"]) == (6, 6)
    assert search["label_ascent"] and report.details["results"][1]["rows"] == 0  # none differed
    assert report.finding.startswith("Inconclusive") and not report.passes(0.5)
    assert "left out joint refinement" in report.gate(0.5).line


def test_training_needs_no_added_rows_and_weighs_classes_as_sklearn_does():
    x, labels = blobs(200, 3, 2)
    x, labels = (part[(labels == 0) | (np.arange(200) < 40)] for part in (x, labels))
    train = Rows.from_labels(x, labels, 2)
    linear = Network.from_function(lambda p, x: x @ p[0] + p[1], [np.zeros((3, 2)), np.zeros(2)])
    trainee = Trainee(linear, optax.adam(0.1), epochs=500, batch_size=999, class_weight="balanced")
    expected = LogisticRegression(C=1e9, class_weight="balanced").fit(x, labels).predict_proba(x)
    for added in (None, train.empty(0)):
        trained, _ = jax.jit(Trainee.train)(trainee, KEY, train, added)
        np.testing.assert_allclose(jax.nn.softmax(trained.outputs(train.x)), expected, atol=0.01)


def test_a_last_softmax_is_not_applied_twice():
    dataset, network = data.from_arrays(*blobs(300, 5, 3)), smooth(3)
    squashed = Network.from_function(
        lambda p, x: jax.nn.softmax(network.forward(p, None, x, None).output), network.params
    )
    config = poisoning.Config(attacks="flipped-labels", seeds=2)
    plain, other = (
        poisoning.evaluate(KEY, model, dataset, config, mesh=device_mesh(1)).models["control"]
        for model in (network, squashed)
    )
    chances = [jax.nn.softmax(model(dataset.test.x)) for model in (other, plain)]
    np.testing.assert_allclose(*chances, atol=1e-3)


def test_regression_reports_r_squared_and_exports_real_target_values():
    x = np.random.default_rng(0).normal(size=(400, 4))
    y = np.round(50 + 10 * x[:, 0] - 5 * x[:, 1]).astype(int)
    dataset = data.from_arrays(x, y, regression=True)
    config = poisoning.Config(budget=12, effort=0.1, seeds=2)
    trainee = Trainee(models.mlp(dataset), epochs=30)
    report = poisoning.evaluate(KEY, trainee, dataset, config, mesh=device_mesh(1))
    assert report.metrics["clean_accuracy"] > 0.95 and report.metrics["accuracy_drop"] > 0.1
    assert set(report.arrays["poison"]["y"]) <= {
        dataset.train.labels.min(),
        dataset.train.labels.max(),
    }
    assert "R²" in report.finding


def test_a_frozen_backbone_takes_the_convex_path_and_sklearn_agrees():
    x, y = blobs(300, 5, 2)
    dataset, network = data.from_arrays(x, y), smooth(6)
    learner = models.frozen_backbone(network, dataset, models.logistic(C=1))
    config = poisoning.Config(budget="25%", effort=0.2)
    report = poisoning.evaluate(KEY, learner, dataset, config, mesh=device_mesh(1))
    poison, train, test = report.arrays["poison"], dataset.train, dataset.test
    judge = LogisticRegression(tol=1e-8).fit(
        network.embed(np.r_[train.x, poison["x"]]), np.r_[train.labels, poison["y"]]
    )
    assert report.metrics["poisoned_accuracy"] == judge.score(network.embed(test.x), test.labels)
    assert report.metrics["accuracy_drop"] > report.controls["flipped_labels"][0]["drop"] + 0.03


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (smooth(2), {}, "2 outputs a row; it needs 3"),
        (Network.from_function(lambda p, x: x @ p, np.ones((4, 3))), {}, "fails on rows"),
        (Trainee(smooth(3), loss=lambda o, y: o.sum()), {}, "one number a row"),
        (smooth(3), {"estimator": "implicit"}, "for convex models"),
        (models.logistic(), {"estimator": "unrolled"}, "for networks"),
    ],
)
def test_a_model_that_does_not_fit_is_named(model, options, message):
    with pytest.raises(InputError, match=message):
        poisoning.evaluate(
            KEY, model, data.from_arrays(*blobs(90, 5, 3)), poisoning.Config(**options)
        )
