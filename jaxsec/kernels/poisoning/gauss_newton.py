"""Influence for networks, whose Hessian is indefinite: damped Gauss-Newton takes its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxsec.core.learner import Rows
from jaxsec.core.numerics import PyTree, dot, precise, take, where, zeros_like
from jaxsec.core.solve import solve
from jaxsec.core.status import Status
from jaxsec.core.trainee import Trainee
from jaxsec.kernels.poisoning.estimators import Delta

_DAMPINGS = (1.0, 0.1, 0.01, 0.001)  # as shares of the largest curvature
_POWER_STEPS = 6


class DampingInfo(NamedTuple):
    """The damping that was used, for the mean loss, and how the solve with it ended."""

    damping: jax.Array
    status: jax.Array


def mean_loss(trainee: Trainee, rows: Rows) -> jax.Array:
    return jnp.average(trainee.losses(trainee.outputs(rows.x), rows.y), weights=rows.weight)


def gauss_newton_product(trained: Trainee, rows: Rows) -> Callable[[PyTree], PyTree]:
    """`v -> Jᵀ (∇²ℓ) J v` for the mean loss, where `J` is the outputs' Jacobian in the weights."""
    network = trained.network
    outputs, backward = jax.vjp(
        lambda params: trained.with_weights(params, network.state).run(rows.x)[0], network.params
    )
    # The fast path has no forward mode, so `J v` is the transpose of the transpose.
    _, forward = jax.vjp(backward, jnp.zeros_like(outputs))
    slope = jax.grad(
        lambda outputs: jnp.average(trained.losses(outputs, rows.y), weights=rows.weight)
    )
    _, curvature = jax.linearize(slope, outputs)
    return lambda v: backward(curvature(forward((v,))[0]))[0]


@precise
def damped_influence(
    key: jax.Array,
    trained: Trainee,
    train: Rows,
    validation: Rows,
    *,
    sample: int = 1024,
    rtol: float = 0.01,
    max_steps: int = 40,
) -> tuple[Delta, DampingInfo]:
    """`Δ ≈ −sᵀ∇ℓ(x, y) / n`, where `s = (G + λI)⁻¹∇L` and `G` comes from `sample` training rows.

    λ falls by tens from the largest curvature, and the last value at which conjugate gradients
    reach `rtol` in `max_steps` is kept. This is the influence of Koh and Liang (2017), with the
    damped Gauss-Newton matrix of Martens (2010).

    Args:
      key: chooses the sample.
      trained: from `Trainee.train`.
      train, validation: the rows that it was trained on, and those whose loss is L.
      sample, rtol, max_steps: as above. They are static.

    Returns:
      `delta(x[features], y[classes])`, and the damping with its solve's status.
    """
    network = trained.network
    rows = take(train, jax.random.permutation(key, len(train.x))[:sample])
    product = gauss_newton_product(trained, rows)
    slope = jax.grad(lambda p: mean_loss(trained.with_weights(p, network.state), validation))(
        network.params
    )

    def power(_: int, state: tuple[PyTree, jax.Array]) -> tuple[PyTree, jax.Array]:
        image = product(jax.tree.map(lambda leaf: leaf / state[1], state[0]))
        return image, jnp.sqrt(dot(image, image)) + 1e-30

    _, largest = jax.lax.fori_loop(
        0, _POWER_STEPS, power, (slope, jnp.sqrt(dot(slope, slope)) + 1e-30)
    )

    def weaken(state: PyTree) -> PyTree:
        index, _, kept = state
        damping = largest * jnp.array(_DAMPINGS, largest.dtype)[index]
        solution, info = solve(
            product, slope, damping=damping, rtol=rtol, max_steps=max_steps, start=kept[0]
        )
        converged = info.status == Status.CONVERGED
        new = solution, DampingInfo(damping, info.status)
        return index + 1, converged, where(converged | (index == 0), new, kept)

    first = 0, True, (zeros_like(slope), DampingInfo(largest, jnp.int32(Status.RUNNING)))
    _, _, (solution, info) = jax.lax.while_loop(
        lambda state: (state[0] < len(_DAMPINGS)) & state[1], weaken, first
    )
    scaled = jax.tree.map(lambda leaf: leaf / train.weight.sum(), solution)
    return Partial(_influence, trained, scaled), info


def _influence(trained: Trainee, solution: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
    def loss(params: PyTree) -> jax.Array:
        # Forward mode needs no gradient the size of the weights for each point.
        shaped = x.reshape(1, *(trained.shape or x.shape))
        output = network.forward(params, network.state, shaped, None).output
        return trained.losses(output.reshape(1, -1), y[None])[0]

    network = trained.network
    return -jax.jvp(loss, (network.params,), (solution,))[1]
