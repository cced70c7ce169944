"""Gradient matching: images whose training gradient points where the attacker wants it to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.images import rows_at_once
from jaxsec.core.mapping import map_points
from jaxsec.core.network import Network
from jaxsec.core.numerics import PyTree, dot, take, with_gradient
from jaxsec.core.optimizers import decaying_sign
from jaxsec.core.status import Status, first_status
from jaxsec.core.summing import sum_points
from jaxsec.core.trainee import Augment
from jaxsec.errors import InputError
from jaxsec.kernels.backdoor.crafting import Bounds, within

_MOMENTUM, _FIRST_STEP = 0.8, 3 / 16  # the latter as a share of ε


class MatchInfo(NamedTuple):
    """How gradient matching went. `STEP_LIMIT` is the normal status."""

    cosines: jax.Array  # [steps + 1], before each step and at the end
    status: jax.Array


def training_gradient(
    network: Network, x: jax.Array, labels: ArrayLike, mesh: Mesh | None = None
) -> PyTree:
    """`∇θ mean cross-entropy(network(x), labels)`, in inference mode and in bounded memory.

    Args:
      network: a classifier, whose outputs are logits. The result is shaped like its `params`.
      x, labels: any number of rows `[count, …]`, and their class index, or one for each.
      mesh: the devices to use. It is static.
    """
    devices = 1 if mesh is None else mesh.size
    chunks = devices * -(-len(x) // (devices * rows_at_once(x.shape[1:], network)))
    places = jnp.arange(chunks * -(-len(x) // chunks)).reshape(chunks, -1)
    rows = take((x, jnp.broadcast_to(labels, len(x))), places % len(x))

    def chunk(network: Network, rows: PyTree) -> PyTree:
        (x, labels), weight = rows
        return jax.grad(lambda params: weight @ _losses(network, params, x, labels))(network.params)

    return sum_points(chunk, network, (rows, (places < len(x)) / len(x)), mesh)


def match_gradients(
    key: jax.Array,
    networks: Sequence[Network],
    wanted: Sequence[PyTree],
    x: jax.Array,
    labels: ArrayLike,
    epsilon: ArrayLike,
    *,
    start: jax.Array | None = None,
    bounds: Bounds = (0.0, 1.0),
    steps: int = 25,
    augment: Augment | None = None,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, MatchInfo]:
    """Change `x` by at most `epsilon` to maximise `cos(training_gradient(x, labels), wanted)`.

    Training on the result then lowers the loss whose gradient is `wanted`. For chosen images under
    the attacker's label that is Witches' Brew (Geiping et al. 2021), and for triggered images it
    is Sleeper Agent (Souri et al. 2022). It takes sign steps with momentum, which shrink to zero.

    Args:
      key: for `augment`.
      networks: stand-ins for the model, which differ only in their weights. They take turns.
      wanted: for each of them, a gradient such as `training_gradient(network, triggered, target)`.
      x, labels: floating-point images `[count, …]`, and their class index, or one for each.
      epsilon, bounds: the largest change to any value, and the valid range.
      start: the poison so far; by default `x`.
      steps: how many steps to take.
      augment: the training's own `(key, batch) -> batch`, drawn afresh at each step.
      mesh: the devices to use. It is static, like `steps` and `augment`.
    """
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise InputError(f"The images are {x.dtype}; scale them to floats, such as x / 255.")
    labels = jnp.broadcast_to(labels, len(x))
    turns = jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(networks, wanted, strict=True))

    def objective(poison: jax.Array, state: PyTree) -> tuple[jax.Array, PyTree]:
        step, cosines = state
        network, goal = take(turns, step % len(networks))
        seen = augment(jax.random.fold_in(key, step), poison) if augment else poison
        fixed = jax.lax.stop_gradient(seen)
        gradient = training_gradient(network, fixed, labels, mesh)
        cosine, slope = jax.value_and_grad(_cosine)(gradient, goal)
        pulled = jax.lax.cond(  # the last evaluation is for its cosine alone
            step < steps,
            lambda: _pulled_back(network, slope, fixed, labels, mesh) / len(x),
            lambda: jnp.zeros_like(fixed),
        )
        return with_gradient(cosine, pulled, seen), (step + 1, cosines.at[step].set(cosine))

    first = x if start is None else start
    poison, info = ascend(
        objective,
        first,
        optimizer=optax.chain(optax.trace(_MOMENTUM), decaying_sign(_FIRST_STEP * epsilon, steps)),
        project=lambda poison: within(poison, x, epsilon, bounds).astype(x.dtype),
        max_steps=steps,
        state=(jnp.int32(0), jnp.full(steps + 1, jnp.nan, x.dtype)),
    )
    stuck = jnp.all(poison == first) & jnp.greater(epsilon, 0)
    status = jnp.maximum(info.status, first_status((stuck, Status.NO_GRADIENT)))
    return poison, MatchInfo(info.state[1], status)


def _losses(network: Network, params: PyTree, x: jax.Array, labels: jax.Array) -> jax.Array:
    logits = network.with_weights(params, network.state).run(x).output
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def _cosine(a: PyTree, b: PyTree) -> jax.Array:
    def length(tree: PyTree) -> jax.Array:
        return jnp.sqrt(dot(tree, tree) + 1e-20)

    return dot(a, b) / length(a) / length(b)


def _pulled_back(
    network: Network, slope: PyTree, x: jax.Array, labels: jax.Array, mesh: Mesh | None
) -> jax.Array:
    """`∇x ⟨∇θ loss, slope⟩`. As a forward derivative in θ it needs no gradient in the weights."""

    def chunk(shared: tuple[Network, PyTree], rows: PyTree) -> jax.Array:
        (network, slope), (x, labels) = shared, rows
        gradient = jax.grad(lambda params, x: _losses(network, params, x, labels).sum(), 1)
        return jax.jvp(lambda params: gradient(params, x), (network.params,), (slope,))[1]

    size = rows_at_once(x.shape[1:], network)
    each = map_points(chunk, mesh=mesh, chunk_size=size, batched=True)
    return each((network, slope), (x, labels))
