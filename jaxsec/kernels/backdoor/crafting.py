"""Crafting: move one group of images, invisibly, onto another in feature space."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.cpu.rewriting import in_bfloat16
from jaxsec.core.network import FeatureFunction
from jaxsec.core.numerics import PyTree, with_gradient
from jaxsec.core.optimizers import decaying_sign
from jaxsec.core.projections import project_box, project_linf_ball
from jaxsec.core.status import Status, first_status
from jaxsec.errors import InputError
from jaxsec.kernels.backdoor.pairing import Pairing, greedy_pairing, optimal_pairing, repeat_to
from jaxsec.kernels.features import features_of, pull_back

Bounds = tuple[ArrayLike, ArrayLike]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How images are crafted. The defaults are the strong recipe; `literal` gives the plain one.

    Attributes:
      steps: how many steps to take.
      pairing: pairs the two groups.
      pair_first, pair_every: pair afresh on this many first steps, and at this interval after.
      lagged: pair on the features of the step before, which saves a pass through the network.
      learning_rate: if given, take plain gradient steps. Otherwise take the sign of a moving
        average of the gradient, in steps that shrink from ε/2 to nothing.
      momentum: of that average.
      bfloat16: take the network's products in bfloat16, for hardware that is faster at that.
    """

    steps: int = 25
    pairing: Pairing = optimal_pairing
    pair_first: int = 5
    pair_every: int = 5
    lagged: bool = True
    learning_rate: float | None = None
    momentum: float = 0.7
    bfloat16: bool = False

    def __post_init__(self) -> None:
        if self.steps < 1 or self.pair_every < 1:
            raise InputError("steps and pair_every count steps; give each as 1 or more.")

    @classmethod
    def literal(cls, steps: int = 500, learning_rate: float = 0.001) -> Recipe:
        """Greedy pairing at every step, and plain gradient steps."""
        return cls(steps, greedy_pairing, pair_every=1, lagged=False, learning_rate=learning_rate)

    def optimizer(self, epsilon: ArrayLike) -> optax.GradientTransformation:
        if self.learning_rate is not None:
            return optax.sgd(self.learning_rate)
        return optax.chain(optax.trace(self.momentum), decaying_sign(epsilon / 2, self.steps))


class CraftInfo(NamedTuple):
    """How crafting went. `STEP_LIMIT` is the normal status."""

    losses: jax.Array  # [steps + 1], the mean squared distance before each step and at the end
    partner: jax.Array  # [images], the row of `b` that each image ended up paired with
    distance: jax.Array  # [images], its squared distance from that row
    status: jax.Array


class _Progress(NamedTuple):
    step: jax.Array
    losses: jax.Array
    partner: jax.Array
    features: jax.Array


def within(x: jax.Array, original: jax.Array, epsilon: ArrayLike, bounds: Bounds) -> jax.Array:
    """The nearest images that are within `epsilon` of `original`, and inside `bounds`."""
    return project_box(project_linf_ball(x, original, epsilon), *bounds)


def craft(
    feature_fn: FeatureFunction,
    params: PyTree,
    a: jax.Array,
    b: jax.Array,
    epsilon: ArrayLike,
    *,
    bounds: Bounds = (0.0, 1.0),
    recipe: Recipe = Recipe(),
    mesh: Mesh | None = None,
) -> tuple[jax.Array, CraftInfo]:
    """Change the images `a` by at most `epsilon` so that their features match those of `b`.

    It minimises `Σ ‖f(a[i]) − f(b[partner[i]])‖²` over the images and the one-to-one pairing.
    If the groups differ in size the smaller is repeated, and `len(a)` images are returned.
    This is the feature matching of patent JP7630464B2 and of Saha et al. (2020).

    Args:
      feature_fn, params: f is `feature_fn(params, batch)`, such as `Network.features`.
      a, b: floating-point images, `[count, …]`.
      epsilon, bounds: the largest change to any value, and the valid range.
      recipe, mesh: how to craft, and on which devices. These and `feature_fn` are static.

    >>> a, b = jnp.array([[0.1], [0.9]]), jnp.array([[1.0], [0.0]])
    >>> crafted, info = craft(lambda params, x: x, None, a, b, 0.0625)
    >>> [round(value, 4) for value in crafted.ravel().tolist()], info.partner.tolist()
    ([0.0375, 0.9625], [1, 0])
    """
    if not jnp.issubdtype(a.dtype, jnp.floating):
        raise InputError(f"The images are {a.dtype}; scale them to floats, such as x / 255.")
    feature_fn = in_bfloat16(feature_fn) if recipe.bfloat16 else feature_fn
    count = max(len(a), len(b))
    originals = repeat_to(a, count)
    epsilon = jnp.asarray(epsilon, a.dtype)
    both = features_of(feature_fn, params, jnp.concatenate([a, b]), mesh)
    first, goals = repeat_to(both[: len(a)], count), repeat_to(both[len(a) :], count)

    def pair(x: jax.Array, now: _Progress) -> jax.Array:
        features = now.features if recipe.lagged else features_of(feature_fn, params, x, mesh)
        return recipe.pairing(features, goals)

    def objective(x: jax.Array, now: _Progress) -> tuple[jax.Array, _Progress]:
        fixed = jax.lax.stop_gradient(x)
        due = (now.step < recipe.pair_first) | (now.step % recipe.pair_every == 0)
        partner = jax.lax.cond(due, pair, lambda _, now: now.partner, fixed, now)
        features, gradient = pull_back(
            feature_fn, params, fixed, lambda f, goal: 2 * (f - goal), goals[partner], mesh
        )
        loss = jnp.sum((features - goals[partner]) ** 2)
        losses = now.losses.at[now.step].set(loss / count)
        value = -with_gradient(loss, gradient, x)
        return value, _Progress(now.step + 1, losses, partner, features)

    unknown = jnp.full(recipe.steps + 1, jnp.nan, goals.dtype)
    start = _Progress(jnp.int32(0), unknown, jnp.zeros(count, jnp.int32), first)
    crafted, info = ascend(
        objective,
        originals,
        optimizer=recipe.optimizer(epsilon),
        project=lambda x: within(x, originals, epsilon, bounds).astype(a.dtype),
        max_steps=recipe.steps,
        state=start,
    )
    end, kept = info.state, len(a)
    distance = jnp.sum((end.features - goals[end.partner]) ** 2, axis=1)
    stuck = jnp.all(crafted == originals) & (epsilon > 0) & (end.losses[0] > 0)
    status = jnp.maximum(info.status, first_status((stuck, Status.NO_GRADIENT)))
    return crafted[:kept], CraftInfo(
        end.losses, end.partner[:kept] % len(b), distance[:kept], status
    )
