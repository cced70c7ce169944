"""Standard screens that drop suspicious training rows, and how poison stays inside them.

A defender does not know which rows are clean, so every screen is fitted to the poisoned set.
They follow the sanitisation defences of Koh, Steinhardt and Liang (2022).
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.learner import Rows
from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import concatenate, precise, take
from jaxsec.errors import InputError
from jaxsec.kernels.poisoning.poison import Poison

_NEIGHBOURS, _ALLIES = 5, 2
_CAUTION = 1.6  # the search keeps out of this many times the share that is dropped


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Screens:
    """Which screens are on.

    Attributes:
      centre: drop the `share` of each class that is furthest from its mean.
      neighbours: drop rows whose label fewer than two of their five nearest neighbours have.
      loss: train once, and drop the `share` of all rows with the highest loss.
    """

    centre: bool = True
    neighbours: bool = True
    loss: bool = True
    share: float = 0.05

    def __post_init__(self) -> None:
        if not 0 < self.share <= 0.5:
            raise InputError(f"The screens' share is {self.share}; give above 0, and up to 0.5.")

    def misplaced(self, rows: Rows) -> jax.Array:
        """Which rows the screens that need no model drop."""
        dropped = jnp.zeros(len(rows.x), bool)
        if self.centre:
            distance, limit = _centre_distances(rows, rows.weight > 0, self.share)
            dropped |= distance > limit
        if self.neighbours:
            dropped |= _allies(rows) < _ALLIES
        return dropped

    def ill_fitted(self, losses: jax.Array, weight: jax.Array) -> jax.Array:
        """Which rows the loss screen drops."""
        return self.loss & (losses > _upper_quantile(losses, weight > 0, self.share))

    def exposure(self, clean: Rows, added: Rows, losses: jax.Array) -> jax.Array:
        """How far `added` lies outside the centre and loss screens; 0 if well inside.

        `losses` are of the clean rows and then the added ones. It is differentiable in both.
        """
        rows, count, share = concatenate(clean, added), len(added.x), _CAUTION * self.share
        # Limits from the clean rows alone, or a large poison would keep moving its own.
        counted = jnp.pad(clean.weight, (0, count)) > 0
        excess = jnp.zeros_like(added.weight)
        if self.centre:
            distance, limit = _centre_distances(rows, counted, share)
            excess += jax.nn.relu(distance / (limit + 1e-12) - 1)[-count:]
        if self.loss:
            limit = _upper_quantile(losses, counted, share)
            excess += jax.nn.relu(jnp.log((losses + 1e-6) / (limit + 1e-6)))[-count:]
        return jnp.sum(excess * added.weight) / jnp.maximum(added.weight.sum(), 1)

    def leaders(self, weight: jax.Array) -> jax.Array:
        """For each slot, the one that it copies. Copies are each other's nearest neighbours."""
        size = _ALLIES + 1 if self.neighbours else 1
        last = jnp.maximum(jnp.sum(weight > 0) // size - 1, 0)
        return jnp.minimum(jnp.arange(len(weight)) // size, last) * size

    def grouped(self, poison: Poison) -> Poison:
        """`poison` with each slot replaced by its leader."""
        copies = take(jax.tree.map(jnp.asarray, poison), self.leaders(poison.rows.weight))
        return copies._replace(rows=copies.rows._replace(weight=poison.rows.weight))


def _upper_quantile(values: jax.Array, among: jax.Array, share: float) -> jax.Array:
    values = jax.lax.stop_gradient(values)
    return jnp.nanquantile(jnp.where(among, values, jnp.nan), 1 - share, axis=-1, method="higher")


@precise
def _centre_distances(rows: Rows, counted: jax.Array, share: float) -> tuple[jax.Array, jax.Array]:
    """Each row's squared distance from its class's mean, and its class's `counted` rows' limit."""
    members = rows.y.T * rows.weight
    centres = members @ jax.lax.stop_gradient(rows.x) / members.sum(axis=1, keepdims=True).clip(1)
    label = rows.y.argmax(axis=1)
    distance = jnp.sum((rows.x - centres[label]) ** 2, axis=1)
    limits = _upper_quantile(distance, (members > 0) & counted, share)
    return distance, jnp.nan_to_num(limits)[label]


@precise
def _allies(rows: Rows) -> jax.Array:
    """How many of each row's nearest neighbours have its label."""
    x = (rows.x - rows.x.mean(axis=0)).astype(jnp.float32)
    lengths = jnp.where(rows.weight > 0, jnp.sum(x * x, axis=1), jnp.inf)

    def count(shared: tuple[jax.Array, ...], index: jax.Array) -> jax.Array:
        x, lengths, label = shared
        closeness = jnp.where(jnp.arange(len(x)) == index, -jnp.inf, 2 * x @ x[index] - lengths)
        return jnp.sum(label[jax.lax.top_k(closeness, min(_NEIGHBOURS, len(x)))[1]] == label[index])

    return map_points(count, chunk_size=256)((x, lengths, rows.y.argmax(axis=1)), np.arange(len(x)))
