"""The two-class soft-margin problem, solved by a semismooth Newton augmented Lagrangian.

Each row's multiplier is taken to be `clip(anchor + (1 − margin)/softness, 0, bound)`, which makes
the primal objective piecewise quadratic. Newton steps with an exact line search minimise it. The
anchors then move to the multipliers and the softness shrinks, until the hinge loss's own
optimality conditions hold. Unlike SMO, this takes a few dense steps from a warm start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.core.numerics import epsilon, where
from jaxsec.core.solve import SolveInfo
from jaxsec.core.status import Status, first_status
from jaxsec.models.convex.gram import Gram, PrimalGram

_SOFTNESS = 0.1  # times 1/C: the width, in margin, of the band where the hinge is rounded
_SHRINK = 0.1
_MAX_STEPS = 500
_TRACKING_STEPS = 30
_TRACKING_TOLERANCE = 0.01
_LINE_SEARCH_STEPS = 30


class Separator(NamedTuple):
    """`f(x) = Σ coefficients·k(row, x) + intercept`; `free` marks the rows on the margin."""

    coefficients: jax.Array
    intercept: jax.Array
    free: jax.Array


class Duel(NamedTuple):
    """A two-class problem. A row whose bound is 0 takes no part."""

    gram: Gram
    sign: jax.Array  # ±1
    bound: jax.Array  # C·weight

    def kernel_scale(self) -> jax.Array:
        """Turns a change in a multiplier into the change in margin that it can cause."""
        present = self.bound > 0
        typical = jnp.sum(self.gram.diagonal() * present) / jnp.maximum(present.sum(), 1)
        return jnp.maximum(typical, 1 / jnp.max(self.bound))

    def least_softness(self) -> jax.Array:
        """The damping that keeps duplicate rows from making the margin system singular."""
        rounding = epsilon(self.bound)
        # The primal form subtracts two sums over all the rows, which loses more digits.
        cancellation = 100 * rounding * len(self.bound) * isinstance(self.gram, PrimalGram)
        return max(2 * rounding**0.5, cancellation) * self.kernel_scale()

    def first_softness(self) -> jax.Array:
        return jnp.maximum(_SOFTNESS / jnp.max(self.bound), self.least_softness())


class _Loop(NamedTuple):
    separator: Separator
    values: jax.Array  # f at every row
    multipliers: jax.Array  # those of the rows that are not free are held for the next step
    anchor: jax.Array
    softness: jax.Array
    info: SolveInfo


def with_intercept(
    solved: jax.Array, unit: jax.Array, total: jax.Array, scale: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Solve `A v + c = b`, `Σv = total`, given `solved = A⁻¹b` and `unit = A⁻¹1`.

    With no row on the margin nothing fixes `c`, and it takes a damped step instead.
    """
    stiffness = jnp.sum(unit)
    offset = (jnp.sum(solved) - total) / jnp.where(stiffness > 0, stiffness, 0.1 / scale)
    return solved - offset * unit, offset


def solve_margin(
    duel: Duel, free: jax.Array, damping: jax.Array, b: jax.Array, total: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The margin vectors' KKT system: `(K + damping·I) v + c = b` on `free`, and `Σv = total`."""
    solved, unit = duel.gram.solve(free, damping, jnp.stack([b, jnp.ones_like(b)]))
    return with_intercept(solved, unit, total, duel.kernel_scale())


def separate(duel: Duel, start: Separator, *, exact: bool) -> tuple[Separator, SolveInfo]:
    """Fit a two-class SVM. The residual is the worst violation of optimality, in margin units."""
    gram, sign, bound = duel
    scale = duel.kernel_scale()
    tolerance = max(1e-6, 4 * epsilon(bound) ** 0.5) if exact else _TRACKING_TOLERANCE

    def step(loop: _Loop) -> _Loop:
        (coefficients, intercept, free), softness = loop.separator, loop.softness
        held = jnp.where(free, coefficients, sign * loop.multipliers)
        held_values = gram.times(held) + intercept
        shortfall = sign * (1 + softness * loop.anchor) - softness * held - held_values
        change, offset = solve_margin(duel, free, softness, shortfall, -jnp.sum(held))
        move = held + change - coefficients
        value_move = held_values + gram.times(change) + offset - loop.values

        unclipped = loop.anchor + (1 - sign * loop.values) / softness
        length = _line_search(
            slope=jnp.sum(move * (loop.values - intercept)),
            curvature=jnp.sum(move * (value_move - offset)),
            unclipped=unclipped,
            rate=-sign * value_move / softness,
            bound=bound,
            softness=softness,
        )
        # The first step trusts the start's margin vectors: after the rows have moved, they are
        # a far better guide than the margins that the start's coefficients now give.
        length = jnp.where(loop.info.steps == 0, 1, length)
        coefficients, values = coefficients + length * move, loop.values + length * value_move

        gap, own = 1 - sign * values, sign * coefficients
        violation = scale * jnp.maximum(
            jnp.max(jnp.abs(own - jnp.clip(own + gap / scale, 0, bound))),
            jnp.abs(jnp.sum(coefficients)),
        )
        multipliers = jnp.clip(loop.anchor + gap / softness, 0, bound)
        unsettled = softness * jnp.max(jnp.abs(own - multipliers))
        pieces_kept = jnp.all(
            jnp.where(free, _inside(multipliers, bound), multipliers == loop.multipliers)
        )
        settled = pieces_kept | (unsettled * scale <= tolerance * softness)
        anchor, softness = where(
            settled,
            (multipliers, jnp.maximum(softness * _SHRINK, duel.least_softness())),
            (loop.anchor, softness),
        )
        steps = loop.info.steps + 1
        status = first_status(
            (~jnp.isfinite(violation), Status.NOT_FINITE),
            (violation <= tolerance, Status.CONVERGED),
            (steps >= (_MAX_STEPS if exact else _TRACKING_STEPS), Status.STEP_LIMIT),
        )
        separator = Separator(
            coefficients, intercept + length * offset, _inside(multipliers, bound)
        )
        info = SolveInfo(status, steps, violation)
        return _Loop(separator, values, multipliers, anchor, softness, info)

    anchor = jnp.clip(sign * start.coefficients, 0, bound)
    first = _Loop(
        Separator(sign * anchor, start.intercept, start.free & (bound > 0)),
        values=jnp.zeros_like(anchor),
        multipliers=anchor,
        anchor=anchor,
        softness=duel.first_softness(),
        info=SolveInfo(jnp.int32(Status.RUNNING), jnp.int32(0), jnp.full_like(scale, jnp.inf)),
    )
    end = jax.lax.while_loop(lambda loop: loop.info.status == Status.RUNNING, step, first)
    if not exact:
        return end.separator, end.info
    return _centre_intercept(duel, end.separator, end.values, tolerance / scale), end.info


def _inside(multipliers: jax.Array, bound: jax.Array) -> jax.Array:
    return (multipliers > 0) & (multipliers < bound)


def _line_search(
    slope: jax.Array,
    curvature: jax.Array,
    unclipped: jax.Array,
    rate: jax.Array,
    bound: jax.Array,
    softness: jax.Array,
) -> jax.Array:
    """The minimum on [0, 1] of a convex piecewise quadratic, by bracketed Newton steps."""

    def refine(search: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        length, _, low, high, steps = search
        multipliers = jnp.clip(unclipped + length * rate, 0, bound)
        first = slope + length * curvature + softness * jnp.sum(multipliers * rate)
        second = curvature + softness * jnp.sum(_inside(multipliers, bound) * rate**2)
        low, high = jnp.where(first <= 0, length, low), jnp.where(first <= 0, high, length)
        newton = length - first / second
        # Newton steps can jump from one end of the bracket to the other for ever.
        within = (newton >= low) & (newton <= high) & (abs(newton - length) <= 0.999 * (high - low))
        following = jnp.where(within, newton, (low + high) / 2)
        return following, length, low, high, steps + 1

    def moving(search: tuple[jax.Array, ...]) -> jax.Array:
        length, previous, *_, steps = search
        return (jnp.abs(length - previous) > 1e-5 * length) & (steps < _LINE_SEARCH_STEPS)

    zero, one = jnp.zeros_like(slope), jnp.ones_like(slope)
    first: tuple[jax.Array, ...] = one, zero, zero, one, jnp.int32(0)
    return jax.lax.while_loop(moving, refine, first)[0]


def _centre_intercept(
    duel: Duel, separator: Separator, values: jax.Array, slack: jax.Array
) -> Separator:
    """With no row on the margin a range of intercepts is optimal; LIBSVM takes its middle."""
    own = duel.sign * separator.coefficients
    below_bound, above_zero = own < duel.bound - slack, own > slack
    room = duel.sign - values
    floors = jnp.where(duel.sign > 0, below_bound, above_zero)
    ceilings = jnp.where(duel.sign > 0, above_zero, below_bound)
    shift = (
        jnp.max(room, where=floors, initial=-jnp.inf)
        + jnp.min(room, where=ceilings, initial=jnp.inf)
    ) / 2
    return separator._replace(
        intercept=separator.intercept + jnp.where(jnp.isfinite(shift), shift, 0)
    )
