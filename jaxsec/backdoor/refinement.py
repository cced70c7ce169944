"""Refines poison through the retrained last layer, not merely toward the triggers' features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.backdoor.crafting import Bounds, features_of, pull_back, within
from jaxsec.backdoor.head import HeadProblem, cross_entropy
from jaxsec.core.ascent import ascend
from jaxsec.core.network import FeatureFunction
from jaxsec.core.numerics import PyTree, with_gradient
from jaxsec.core.optimizers import decaying_sign

_TEMPERATURE = 2.0


class Aim(NamedTuple):
    """What refinement wants of the retrained layer. Rows are embeddings."""

    triggered: jax.Array  # should be classed as `target`
    target: ArrayLike
    bystanders: jax.Array  # clean rows that were not trained on, which should be classed as before
    stealth: ArrayLike = 2.0  # the price of one nat of change in the bystanders' predictions

    def value(self, problem: HeadProblem, weights: jax.Array, control: jax.Array) -> jax.Array:
        """A smooth success rate, less `stealth` times the divergence from the control."""
        logits = problem.encode(self.triggered) @ weights
        others = jnp.arange(logits.shape[1]) != self.target
        margin = logits[:, self.target] - jax.nn.logsumexp(logits, axis=1, where=others)
        now, before = (
            jax.nn.log_softmax(problem.encode(self.bystanders) @ w) for w in (weights, control)
        )
        divergence = optax.losses.kl_divergence_with_log_targets(now, before).mean()
        return jax.nn.sigmoid(margin / _TEMPERATURE).mean() - self.stealth * divergence


class RefineInfo(NamedTuple):
    """The aim's value, the ascent's status, and the worst status of its fits and solves."""

    value: jax.Array
    status: jax.Array
    solver_status: jax.Array


def refine(
    embed_fn: FeatureFunction,
    params: PyTree,
    problem: HeadProblem,
    control: jax.Array,
    aim: Aim,
    index: jax.Array,
    originals: jax.Array,
    start: jax.Array,
    epsilon: ArrayLike,
    *,
    bounds: Bounds = (0.0, 1.0),
    steps: ArrayLike = 20,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, RefineInfo]:
    """Climb `aim` by implicit differentiation: each step refits the layer and solves once.

    Args:
      embed_fn, params: the frozen network below the last layer.
      problem, control: the clean training rows, and the weights fitted to them.
      aim: what to climb.
      index, originals: the training rows that the poison replaces, and their images.
      start: the poison so far, usually from `craft`. The result is never worse by `aim`.
      epsilon, bounds: limit the change from `originals`.
      steps: how many steps to take.
      mesh: the devices to use.
    """

    def objective(x: jax.Array, state: PyTree) -> tuple[jax.Array, PyTree]:
        weights, adjoint, worst = state
        fixed = jax.lax.stop_gradient(x)
        embeddings = features_of(embed_fn, params, fixed, mesh)
        poisoned = problem.with_rows(index, embeddings)
        weights, fitted = poisoned.fit(weights, rtol=1e-2)  # the next step moves it anyway
        value, slope = jax.value_and_grad(aim.value, 1)(problem, weights, control)
        adjoint, solved = poisoned.solve(weights, slope, adjoint)

        def pull(embeddings: jax.Array) -> jax.Array:
            rows = problem.encode(embeddings), problem.labels[index]
            return -jnp.vdot(adjoint, jax.grad(cross_entropy)(weights, *rows))

        slopes = jax.grad(pull)(embeddings)
        _, gradient = pull_back(embed_fn, params, fixed, lambda _, slope: slope, slopes, mesh)
        worst = jnp.maximum(worst, jnp.maximum(fitted.status, solved.status))
        return with_gradient(value, gradient, x), (weights, adjoint, worst)

    poison, info = ascend(
        objective,
        start,
        optimizer=optax.chain(optax.trace(0.7), decaying_sign(epsilon / 4, steps)),
        project=lambda x: within(x, originals, epsilon, bounds).astype(start.dtype),
        max_steps=steps,
        state=(control, jnp.zeros_like(control), jnp.int32(0)),
        keep_best=True,
    )
    return poison, RefineInfo(info.value, info.status, info.state[2])
