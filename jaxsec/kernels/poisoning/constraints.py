"""What a poison row may be: bounds, a distance limit, and frozen, integer and one-hot columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxsec.core.projections import project_box, project_l2_ball, project_linf_ball, project_simplex
from jaxsec.errors import InputError

_GRID_SLACK = 1e-3  # in grid steps: a bound that sits on the grid survives rounding error


class Constraints(NamedTuple):
    """The valid rows, in the model's units. A rule that is None costs nothing.

    Every poison row has an `origin`, the valid row that it was made from. Frozen columns keep the
    origin's values, and distances are measured from it in units of each feature's range.
    """

    lower: jax.Array
    upper: jax.Array
    frozen: jax.Array | None = None
    grid_step: jax.Array | None = None  # 0 for a continuous feature
    one_hot: jax.Array | None = None  # [groups, widest]: feature indices, padded with `features`
    l2: jax.Array | None = None
    linf: jax.Array | None = None

    @property
    def span(self) -> jax.Array:
        return self.upper - self.lower

    def project(self, x: jax.Array, origin: jax.Array) -> jax.Array:
        """Move one row into the convex hull of the valid rows."""
        if self.frozen is not None:
            x = jnp.where(self.frozen, origin, x)
        if self.one_hot is not None:
            groups, used = self._groups(x)
            x = self._with_groups(x, jax.vmap(project_simplex)(groups, used))
        x = project_box(x, self.lower, self.upper)
        # Both limits move x towards the origin, which keeps every rule above satisfied.
        if self.linf is not None:
            clipped = project_linf_ball(x, origin, self.linf * self.span)
            if self.one_hot is not None:
                offsets, _ = self._groups(x - origin)
                longest = jnp.max(jnp.abs(offsets), axis=1, keepdims=True)
                shrunk = offsets * jnp.where(longest > self.linf, self.linf / longest, 1)
                clipped = self._with_groups(clipped, self._groups(origin)[0] + shrunk)
            x = clipped
        if self.l2 is not None:
            offset = self._normalized(x - origin)
            x = origin + self.span * project_l2_ball(offset, jnp.zeros_like(offset), self.l2)
        return x

    def snap(self, x: jax.Array, origin: jax.Array) -> jax.Array:
        """Round a projected row to a valid one, never past the distance limit."""
        nearest = cautious = x
        if self.grid_step is not None:
            on_grid = self.grid_step > 0
            step = jnp.where(on_grid, self.grid_step, 1)
            moved = (x - origin) / step
            nearest = jnp.where(on_grid, origin + step * jnp.round(moved), x)
            towards_origin = jnp.trunc(moved + _GRID_SLACK * jnp.sign(moved))
            cautious = jnp.where(on_grid, origin + step * towards_origin, x)
        if self.one_hot is not None:
            groups, used = self._groups(x)
            chosen = jnp.argmax(jnp.where(used, groups, -jnp.inf), axis=1)
            nearest = self._with_groups(
                nearest, jax.nn.one_hot(chosen, groups.shape[1], dtype=x.dtype)
            )
            cautious = self._with_groups(cautious, self._groups(origin)[0])
        if self.linf is not None:
            within = jnp.abs(self._normalized(nearest - origin)) <= self.linf
            nearest = jnp.where(within, nearest, cautious)
        if self.l2 is not None:
            within = jnp.sum(self._normalized(nearest - origin) ** 2) <= self.l2**2
            nearest = jnp.where(within, nearest, cautious)
        return nearest

    def admit(self, x: jax.Array) -> jax.Array:
        """The valid row nearest to a training row, which given bounds may exclude."""
        return project_box(x, self.lower, self.upper)

    def normalize_steps(
        self, optimizer: optax.GradientTransformation, reach: ArrayLike = jnp.inf
    ) -> optax.GradientTransformation:
        """Run `optimizer` in units of each feature's range, along the directions that are free.

        A range counts as no wider than `reach`, the distance over which the model can see.
        """
        scale = jnp.minimum(self.span, reach)

        def to_unit_range(gradient: jax.Array) -> jax.Array:
            if self.frozen is not None:
                gradient = gradient * ~self.frozen
            if self.one_hot is not None:
                # A slope common to a whole group cannot move it, and would hide the others' signs.
                groups, used = self._groups(gradient)
                centred = groups - jnp.mean(groups, axis=1, keepdims=True, where=used)
                gradient = self._with_groups(gradient, centred)
            return gradient * scale

        each_row = jnp.vectorize(to_unit_range, signature="(d)->(d)")
        return optax.chain(
            optax.stateless_with_tree_map(lambda gradient, _: each_row(gradient)),
            optimizer,
            optax.stateless_with_tree_map(lambda step, _: step * scale),
        )

    def distance(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The Euclidean distance between rows, in units of each feature's range."""
        return jnp.sqrt(jnp.sum(self._normalized(a - b) ** 2, axis=-1))

    def _normalized(self, offset: jax.Array) -> jax.Array:
        return offset * jnp.where(self.span > 0, 1 / self.span, 0)

    def _groups(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        assert self.one_hot is not None
        return x.at[self.one_hot].get(mode="fill", fill_value=0), self.one_hot < len(x)

    def _with_groups(self, x: jax.Array, groups: jax.Array) -> jax.Array:
        return x.at[self.one_hot].set(groups, mode="drop")


def make_constraints(
    x: ArrayLike,
    *,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    frozen: Sequence[int] = (),
    integer: Sequence[int] = (),
    binary: Sequence[int] = (),
    one_hot: Sequence[Sequence[int]] = (),
    unit: ArrayLike = 1.0,
    max_l2: float | None = None,
    max_linf: float | None = None,
) -> Constraints:
    """On the host: build and check the constraints on rows like the training rows `x`.

    Args:
      x: the training rows. Each feature's range in them is its default bounds.
      lower, upper: other bounds; one number, or one for each feature.
      frozen: features that keep the value of the row that the poison was made from.
      integer: features that differ from their training values by whole multiples of `unit`.
      binary: features that are 0 or 1.
      one_hot: groups of features of which exactly one is 1 and the rest are 0.
      unit: the size of one integer step, where integer features have been rescaled.
      max_l2, max_linf: how far a row may move, in units of each feature's range.

    >>> rules = make_constraints([[0.0, 0.0], [4.0, 1.0]], integer=[0])
    >>> origin = jnp.zeros(2)
    >>> rules.snap(rules.project(jnp.array([2.7, 9.0]), origin), origin).tolist()
    [3.0, 1.0]
    """
    rows = np.asarray(x, float)
    features = rows.shape[1]
    grouped = [index for group in one_hot for index in group]
    outside = [i for i in (*frozen, *integer, *binary, *grouped) if not 0 <= i < features]
    if outside:
        raise InputError(f"There is no feature {outside[0]}; choose from 0 to {features - 1}.")
    for name, limit in (("max_l2", max_l2), ("max_linf", max_linf)):
        if limit is not None and not 0 < limit < np.inf:
            raise InputError(f"{name} is {limit}; give a finite distance above 0.")

    low = np.broadcast_to(rows.min(axis=0) if lower is None else lower, features).astype(float)
    high = np.broadcast_to(rows.max(axis=0) if upper is None else upper, features).astype(float)
    step = np.zeros(features)
    step[list(integer)] = np.broadcast_to(unit, features)[list(integer)]
    step[list(binary)] = 1
    low[[*binary, *grouped]], high[[*binary, *grouped]] = 0, 1
    for i in np.flatnonzero(step):
        low[i] = rows[0, i] + step[i] * np.ceil((low[i] - rows[0, i]) / step[i] - _GRID_SLACK)
        high[i] = rows[0, i] + step[i] * np.floor((high[i] - rows[0, i]) / step[i] + _GRID_SLACK)
    is_frozen = np.isin(np.arange(features), frozen)
    for group in one_hot:
        is_frozen[list(group)] = is_frozen[list(group)].any()
    low[is_frozen] = np.minimum(low, rows.min(axis=0))[is_frozen]
    high[is_frozen] = np.maximum(high, rows.max(axis=0))[is_frozen]

    empty = np.flatnonzero(~(np.isfinite(high - low) & (low <= high)))
    if len(empty):
        raise InputError(f"The bounds leave feature {empty[0]} no finite value; widen them.")
    if not np.any((high > low) & ~is_frozen):
        raise InputError("Every feature is constant or frozen, so no row can be crafted; free one.")

    widest = max(map(len, one_hot), default=0)
    padded = [[*group] + [features] * (widest - len(group)) for group in one_hot]
    rules = (
        low,
        high,
        is_frozen if is_frozen.any() else None,
        step if step.any() else None,
        np.array(padded, np.int32) if padded else None,
        max_l2,
        max_linf,
    )
    return Constraints(*jax.device_put(rules))
