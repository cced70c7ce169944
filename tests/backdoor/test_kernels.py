import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from jaxsec import backdoor, models
from jaxsec.backdoor import Aim, HeadProblem, Recipe, craft
from jaxsec.core import Network, Status, device_mesh
from jaxsec.models.networks import CNN
from tests.support import blobs

greedy, optimal = jax.jit(backdoor.greedy_pairing), jax.jit(backdoor.optimal_pairing)
WEIGHTS = np.random.default_rng(1).normal(size=(6, 4))


def features(weights, x):
    return jnp.tanh(x.reshape(len(x), -1) @ weights)


def groups(first, second, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((first, 3, 2)), rng.random((second, 3, 2))


def plain_greedy(a, b):
    free, partner = list(range(len(b))), []
    for row in a:
        partner.append(min(free, key=lambda j, row=row: np.sum((row - b[j]) ** 2)))
        free.remove(partner[-1])
    return partner


def plain_craft(a, b, epsilon, steps, rate):
    count = max(len(a), len(b))
    original, goals = np.resize(a, (count, 6)), np.tanh(np.resize(b, (count, 6)) @ WEIGHTS)
    x = original
    for _ in range(steps):
        f = np.tanh(x @ WEIGHTS)
        x = x - rate * (2 * (f - goals[plain_greedy(f, goals)]) * (1 - f**2)) @ WEIGHTS.T
        x = np.clip(np.clip(x, original - epsilon, original + epsilon), 0, 1)
    return x[: len(a)].reshape(a.shape)


@pytest.mark.parametrize("seed", range(10))
def test_greedy_pairing_matches_a_plain_loop_with_ties_and_far_from_the_origin(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 3, (2, 20, 2)).astype(np.float32) + 1e5 * (seed % 2)
    assert greedy(a, b).tolist() == plain_greedy(a, b)


@pytest.mark.parametrize("seed", range(10))
def test_optimal_pairing_costs_what_scipys_does(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 20, 2)).astype(np.float32)
    b = (3 * b + 5)[np.arange(20) % (20 - seed)]
    cost = cdist(a, b, "sqeuclidean")
    best = cost[linear_sum_assignment(cost)].sum()
    np.testing.assert_allclose(backdoor.paired_loss(a, b, optimal(a, b)), best, rtol=1e-5)


@pytest.mark.parametrize("pairing", [greedy, optimal])
@pytest.mark.parametrize("odd", [0.0, np.nan, np.inf, 1e30])
def test_pairings_are_always_permutations(pairing, odd):
    rng = np.random.default_rng(0)
    for share in (0.1, 0.5, 1.0):
        a, b = np.where(rng.random((2, 20, 2)) < share, odd, rng.random((2, 20, 2))).astype("f")
        assert sorted(pairing(a, b).tolist()) == list(range(20))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("sizes", [(7, 7), (7, 3), (3, 7)])
def test_the_literal_recipe_matches_numpy(sizes):
    a, b = groups(*sizes)
    crafted, info = craft(features, WEIGHTS, a, b, 0.1, recipe=Recipe.literal(12, 0.02))
    np.testing.assert_allclose(crafted, plain_craft(a, b, 0.1, 12, 0.02), atol=1e-12)
    gaps = features(WEIGHTS, crafted) - features(WEIGHTS, b)[info.partner]
    np.testing.assert_allclose(info.distance, np.sum(gaps**2, axis=1))
    assert info.status == Status.STEP_LIMIT


@pytest.mark.usefixtures("float64")
def test_crafting_is_stronger_than_the_literal_recipe_and_the_same_however_it_is_mapped():
    a, b = groups(7, 7)
    run = functools.partial(craft, features, WEIGHTS, a, b)
    crafted, info = run(0.1)
    assert info.losses[-1] < run(0.1, recipe=Recipe.literal(25))[1].losses[-1] < info.losses[0]
    assert np.abs(crafted - a).max() <= 0.1 + 1e-12 and 0 <= crafted.min() < crafted.max() <= 1
    both = jnp.array([0.1, 0.0])
    for mapped in (jax.vmap(run)(both)[0], jax.pmap(run)(both)[0]):
        np.testing.assert_allclose(mapped, [crafted, a])
    np.testing.assert_allclose(jax.jit(lambda: run(0.1, mesh=device_mesh(2)))()[0], crafted)


@pytest.mark.parametrize(
    ("broken", "status"),
    [(jnp.round, Status.NO_GRADIENT), (lambda x: jnp.sqrt(x - 0.5), Status.NOT_FINITE)],
)
def test_crafting_that_cannot_work_says_so(broken, status):
    a, b = (jnp.asarray(group) for group in groups(5, 5))
    crafted, info = craft(lambda w, x: features(w, broken(x)), WEIGHTS, a, b, 0.1)
    assert info.status == status
    np.testing.assert_array_equal(crafted, a)


def test_dealing_gives_distinct_rows_in_even_shares():
    costs = np.random.default_rng(0).random((3, 12))
    dealt = backdoor.deal(costs, 11).tolist()
    assert len(set(dealt)) == 11 and dealt[0] == costs[0].argmin()
    assert [len(dealt[source::3]) for source in range(3)] == backdoor.even_shares(11, 3)


@pytest.mark.parametrize("shape", [(6, 9), (6, 9, 3), (3, 6, 9)])
def test_a_patch_changes_only_its_corner(shape):
    patch = backdoor.random_patch(jax.random.key(0), 4, 1 if len(shape) == 2 else 3)
    stamped = np.asarray(backdoor.stamp(np.zeros((2, *shape), "f"), patch, (-1, 1)))
    corner = np.s_[:, :, -4:, -4:] if shape[0] == 3 else np.s_[:, -4:, -4:]
    assert set(stamped[corner].ravel()) == {-1, 1}
    assert np.count_nonzero(stamped) == stamped[corner].size


def sklearn_logits(problem, x, labels, rows):
    model = LogisticRegression(C=problem.C, solver="newton-cg", tol=1e-10)
    return model.fit(problem.encode(x)[:, :-1], labels).predict_log_proba(
        problem.encode(rows)[:, :-1]
    )


@pytest.mark.usefixtures("float64")
def test_refinement_raises_its_aim_as_sklearns_retraining_measures_it():
    (x, labels), (unseen, truth) = blobs(90, 6, 3), blobs(60, 6, 3, seed=1)
    embed = functools.partial(features, WEIGHTS)
    problem = HeadProblem.of(embed(x), jnp.asarray(labels), 0.5)
    control, _ = jax.jit(HeadProblem.fit)(problem, jnp.zeros((5, 3)))
    head, expected = problem.head(control), sklearn_logits(problem, embed(x), labels, embed(unseen))
    ours = jax.nn.log_softmax(embed(unseen) @ head.kernel + head.bias)
    np.testing.assert_allclose(ours, expected, atol=1e-4)

    def success(x):
        chance = np.exp(sklearn_logits(problem, embed(x), labels, aim.triggered)[:, 1])
        return np.mean(1 / (1 + np.sqrt(1 / chance - 1)))

    aim, index = (
        Aim(embed(unseen[truth == 0]), 1, embed(unseen), 0.0),
        np.flatnonzero(labels == 1)[:10],
    )
    poison, info = backdoor.refine(
        features, WEIGHTS, problem, control, aim, index, x[index], x[index], 0.5, bounds=(-9, 9)
    )
    poisoned = x.copy()
    poisoned[index] = poison
    assert info.solver_status == Status.CONVERGED and np.abs(poisoned - x).max() <= 0.5 + 1e-12
    np.testing.assert_allclose(info.value, success(poisoned), atol=1e-4)
    assert info.value > success(x) + 0.05


def test_crafting_in_bfloat16_keeps_the_loss_and_the_limit():
    x = np.random.default_rng(0).random((24, 8, 8, 3), np.float32)
    module = CNN(2, channels=(8,), width=32)
    network, a, b = models.from_linen(module, module.init(jax.random.key(0), x)), x[:12], x[12:]
    craft = jax.jit(backdoor.craft, static_argnames=("feature_fn", "recipe"))

    def loss(images):  # in float32, whatever crafted them
        own, goals = network.features(images), network.features(b)
        return backdoor.paired_loss(own, goals, backdoor.optimal_pairing(own, goals))

    wide, narrow = (
        craft(Network.features, network, a, b, 0.06, recipe=backdoor.Recipe(bfloat16=on))[0]
        for on in (False, True)
    )
    assert narrow.dtype == np.float32 and np.abs(narrow - wide).max() > 0
    assert np.abs(narrow - a).max() <= 0.06 + 1e-7
    assert loss(narrow) < 1.05 * loss(wide) < 0.5 * loss(a)
