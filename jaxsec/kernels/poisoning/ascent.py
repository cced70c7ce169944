"""Ascent on Δ from one initial point. Batch it with `jaxsec.core.map_points`."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxsec.core.ascent import AscentInfo, ascend
from jaxsec.core.optimizers import decaying_sign
from jaxsec.core.projections import project_simplex
from jaxsec.core.status import Status, first_status
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.estimators import Delta
from jaxsec.kernels.poisoning.settings import AscentSettings

_DEFAULT = AscentSettings()


def ascend_point(
    delta: Delta,
    constraints: Constraints,
    x: jax.Array,
    y: jax.Array,
    origin: jax.Array | None = None,
    settings: AscentSettings = _DEFAULT,
    reach: ArrayLike = jnp.inf,
) -> tuple[jax.Array, AscentInfo]:
    """Fixed-label ascent: `x ← project(x + step(dΔ/dx))` (Biggio et al. 2012; JP7517448B2).

    Args:
      delta: from an estimator.
      constraints: what a row may be.
      x, y: the initial point, `[features]`, and its one-hot label, `[classes]`.
      origin: the valid row that distances are measured from; by default `x`.
      settings: the step rule and the stop rules. It is static.
      reach: for an RBF model, `learner.reach(features)`, so that wide features do not throw the
        row out of sight.

    Returns:
      The row, rounded to a valid one, with its Δ as `info.value`. The status says which rule
      ended it: `STEP_LIMIT`, `STOPPED_MOVING` or `DISTANCE_LIMIT`, or `NO_GRADIENT` if the very
      first step went nowhere.
    """
    origin = constraints.admit(x) if origin is None else origin
    point, info = ascend(
        lambda point: delta(point, y),
        x,
        optimizer=_optimizer(constraints, settings, reach),
        project=lambda point: constraints.project(point, origin),
        max_steps=settings.steps,
        stop=lambda previous, point: _stop(constraints, settings, x, previous, point),
    )
    point = constraints.snap(point, origin)
    stalled = (info.status == Status.STOPPED_MOVING) & (info.steps == 1)
    status = jnp.where(stalled, Status.NO_GRADIENT, info.status)
    return point, info._replace(value=delta(point, y), status=status)


def ascend_label(
    delta: Delta,
    constraints: Constraints,
    x: jax.Array,
    y: jax.Array,
    origin: jax.Array | None = None,
    settings: AscentSettings = _DEFAULT,
    reach: ArrayLike = jnp.inf,
) -> tuple[tuple[jax.Array, jax.Array], AscentInfo]:
    """Label ascent: climb in `x` and a soft label, fix the nearest class, and go on with `x`.

    This is the second embodiment of patent JP7517448B2. The label stays on the simplex.

    Args:
      delta, constraints, x, y, origin, settings, reach: as in `ascend_point`.

    Returns:
      The row and its one-hot label, and how the ascent ended.
    """
    origin = constraints.admit(x) if origin is None else origin
    # On the simplex only differences between classes can move the label.
    centre = optax.stateless_with_tree_map(lambda gradient, _: gradient - gradient.mean())
    optimizers = {
        "x": _optimizer(constraints, settings, reach),
        "y": optax.chain(centre, _step_rule(settings)),
    }

    def stop(previous: tuple[jax.Array, ...], point: tuple[jax.Array, ...]) -> jax.Array:
        status = _stop(constraints, settings, x, previous[0], point[0])
        label_moved = jnp.linalg.norm(point[1] - previous[1]) > (settings.tolerance or 0)
        return jnp.where((status == Status.STOPPED_MOVING) & label_moved, Status.RUNNING, status)

    (moved, soft), first = ascend(
        lambda point: delta(*point),
        (x, y),
        optimizer=optax.partition(optimizers, ("x", "y")),
        project=lambda point: (constraints.project(point[0], origin), project_simplex(point[1])),
        max_steps=settings.steps,
        stop=stop,
    )
    label = jax.nn.one_hot(jnp.argmax(soft), len(y), dtype=y.dtype)
    point, second = ascend_point(delta, constraints, moved, label, origin, settings, reach)
    arrived = (second.status == Status.NO_GRADIENT) & (first.steps > 1)
    status = first_status(
        (first.status == Status.NOT_FINITE, Status.NOT_FINITE),
        (arrived, Status.STOPPED_MOVING),
        (True, second.status),
    )
    return (point, label), second._replace(steps=first.steps + second.steps, status=status)


def _step_rule(settings: AscentSettings) -> optax.GradientTransformation:
    return settings.optimizer or decaying_sign(settings.step_size, settings.steps)


def _optimizer(
    constraints: Constraints, settings: AscentSettings, reach: ArrayLike
) -> optax.GradientTransformation:
    rule = _step_rule(settings)
    return constraints.normalize_steps(rule, reach) if settings.normalize else rule


def _stop(
    constraints: Constraints,
    settings: AscentSettings,
    start: jax.Array,
    previous: jax.Array,
    point: jax.Array,
) -> jax.Array:
    rules = []
    if settings.tolerance is not None:
        still = constraints.distance(point, previous) <= settings.tolerance
        rules.append((still, Status.STOPPED_MOVING))
    if settings.stop_distance is not None:
        far = constraints.distance(point, start) >= settings.stop_distance
        rules.append((far, Status.DISTANCE_LIMIT))
    return first_status(*rules)
