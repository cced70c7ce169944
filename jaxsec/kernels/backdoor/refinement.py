"""Refines poison through the retrained last layer, not merely toward the triggers' features."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.learner import Model, Problem, Rows
from jaxsec.core.network import FeatureFunction
from jaxsec.core.numerics import PyTree, precise, with_gradient
from jaxsec.core.optimizers import decaying_sign
from jaxsec.core.status import Status
from jaxsec.kernels.backdoor.crafting import Bounds, within
from jaxsec.kernels.backdoor.head import HeadProblem, as_affine
from jaxsec.kernels.features import features_of, pull_back
from jaxsec.kernels.poisoning.estimators import Refit, implicit_objective

_TEMPERATURE = 2.0


class Aim(NamedTuple):
    """What refinement wants of the retrained layer. Rows are embeddings."""

    triggered: jax.Array  # should be classed as `target`: triggered images, or any others
    target: ArrayLike  # one class index, or one for each of those rows
    bystanders: jax.Array  # clean rows that were not trained on, which should be classed as before
    stealth: ArrayLike = 2.0  # the price of one nat of change in the bystanders' predictions

    def value(self, problem: HeadProblem, weights: jax.Array, control: jax.Array) -> jax.Array:
        """A smooth success rate, less `stealth` times the divergence from the control."""
        inputs = self._inputs(problem)
        return self._of_logits(inputs @ weights, inputs @ control)

    def _inputs(self, problem: HeadProblem) -> jax.Array:
        return problem.encode(jnp.concatenate([self.triggered, self.bystanders]))

    def _of_logits(self, logits: jax.Array, before: jax.Array) -> jax.Array:
        count = len(self.triggered)
        wanted = jnp.arange(logits.shape[1]) == jnp.reshape(self.target, (-1, 1))
        margin = jnp.sum(logits[:count] * wanted, axis=1)
        margin -= jax.nn.logsumexp(logits[:count], axis=1, where=~wanted)
        now, before = (jax.nn.log_softmax(each[count:]) for each in (logits, before))
        divergence = optax.losses.kl_divergence_with_log_targets(now, before).mean()
        return jax.nn.sigmoid(margin / _TEMPERATURE).mean() - self.stealth * divergence


class RefineInfo(NamedTuple):
    """The aim's value, the ascent's status, and that of the fit to the poison returned."""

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
    replaces: bool = True,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, RefineInfo]:
    """Climb `aim` by implicit differentiation: each step refits the layer and solves once.

    It is the bilevel attack of `poisoning.refine` (Mei and Zhu 2015), carried back to the images.

    Args:
      embed_fn, params: the frozen network below the last layer.
      problem, control: the clean training rows, and the weights fitted to them.
      aim: what to climb.
      index, originals: the training rows that the poison replaces, and their images.
      start: the poison so far, usually from `craft`. The result is never worse by `aim`.
      epsilon, bounds: limit the change from `originals`.
      steps: how many steps to take.
      replaces: False has the poison join its originals. It is static.
      mesh: the devices to use.
    """
    classes, inputs = control.shape[1], aim._inputs(problem)
    convex = problem.convex(classes)
    convex = convex.with_validation(
        Rows.from_labels(inputs[:, :-1], jnp.zeros(len(inputs), int), classes)
    )
    if replaces:
        convex = convex._replace(
            train=convex.train._replace(weight=convex.train.weight.at[index].set(0))
        )
    before = precise(jnp.matmul)(inputs, control)

    def of_scores(_: Problem, scores: jax.Array) -> jax.Array:
        # Two classes share one score.
        return aim._of_logits(jnp.pad(scores, ((0, 0), (classes - scores.shape[1], 0))), before)

    def of_embeddings(embeddings: jax.Array, last: Refit) -> tuple[jax.Array, Refit]:
        added = Rows.from_labels(problem.encode(embeddings)[:, :-1], problem.labels[index], classes)
        model = Model(convex, added, last.params)
        return implicit_objective(model, of_scores, last.adjoint, exact=False)

    def objective(x: jax.Array, last: Refit) -> tuple[jax.Array, Refit]:
        fixed = jax.lax.stop_gradient(x)
        embeddings = features_of(embed_fn, params, fixed, mesh)
        (value, refit), slopes = jax.value_and_grad(of_embeddings, has_aux=True)(embeddings, last)
        _, gradient = pull_back(embed_fn, params, fixed, lambda _, slope: slope, slopes, mesh)
        # A fit that has not converged can look like success, so it never outranks one that has.
        return with_gradient(value - (refit.fit_status != Status.CONVERGED), gradient, x), refit

    first, running = as_affine(control), jnp.int32(Status.RUNNING)
    scores = jnp.zeros((len(inputs), len(first.intercept)), control.dtype)
    poison, info = ascend(
        objective,
        start,
        optimizer=optax.chain(optax.trace(0.7), decaying_sign(epsilon / 4, steps)),
        project=lambda x: within(x, originals, epsilon, bounds).astype(start.dtype),
        max_steps=steps,
        state=Refit(first, jax.tree.map(jnp.zeros_like, first), scores, running, running),
        keep_best=True,
    )
    return poison, RefineInfo(info.value, info.status, info.state.fit_status)
