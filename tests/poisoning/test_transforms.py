"""Every kernel gives the same answer under jit, vmap, pmap and on two devices."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsec import poisoning
from jaxsec.core import device_mesh, fit, map_points
from jaxsec.core.numerics import take
from tests.support import LEARNERS, make_problem

pytestmark = pytest.mark.usefixtures("float64")
SHORT = poisoning.AscentSettings(steps=3)


def joint(shared, seed):
    problem, rules = shared
    start = poisoning.flip_labels(jax.random.key(seed), problem.train, rules, jnp.arange(4) % 2)
    return poisoning.refine(problem, rules, start, steps=4)


def rounds(shared, seed):
    settings = poisoning.RoundSettings(poisoning.curvature_corrected, ascent=SHORT)
    poison, info = poisoning.run_rounds(jax.random.key(seed), *shared, 2, settings)
    return poison, info.predicted, info.retrained


def points(shared, seed):
    problem, rules = shared
    model, x, y = fit(problem)[0], problem.train.x[seed], 1 - problem.train.y[seed]
    delta, _ = poisoning.influence(model)
    return (
        poisoning.ascend_label(delta, rules, x, y, settings=SHORT),
        jax.value_and_grad(poisoning.implicit(model)[0])(x, y),
    )


@pytest.mark.parametrize(
    ("kernel", "name"),
    [(joint, "logistic"), (joint, "rbf-svm"), (rounds, "ridge"), (points, "logistic")],
)
def test_transforms_agree(kernel, name):
    problem = make_problem(LEARNERS[name], rows=20)
    shared, seeds = (problem, poisoning.make_constraints(problem.train.x)), np.arange(3)
    jitted = jax.jit(kernel)
    expected = jax.tree.map(lambda *a: np.stack(a), *(jitted(shared, seed) for seed in seeds))
    assert not np.allclose(*jax.tree.leaves(expected)[0][:2])
    for found, count in (
        (jax.jit(jax.vmap(kernel, (None, 0)))(shared, seeds), 3),
        (jax.pmap(kernel, in_axes=(None, 0))(shared, seeds[:2]), 2),
        (jax.jit(map_points(kernel, mesh=device_mesh(2)))(shared, seeds), 3),
    ):
        chex.assert_trees_all_close(
            jax.device_get(found), take(expected, slice(count)), rtol=1e-5, atol=1e-7
        )


def test_refinement_compiles_once_for_any_steps_and_strength():
    problem = make_problem(LEARNERS["ridge"])
    rules = poisoning.make_constraints(problem.train.x)
    start = poisoning.flip_labels(jax.random.key(0), problem.train, rules, jnp.arange(4) % 2)
    refine = jax.jit(chex.assert_max_traces(poisoning.refine, 1))
    short, long = (refine(problem, rules, start, steps=steps)[1] for steps in (1, 30))
    assert long.soft_error > short.soft_error
    stiffer = problem._replace(learner=type(problem.learner)(50.0, "ridge"))
    assert refine(stiffer, rules, start, steps=30)[1].soft_error != long.soft_error
