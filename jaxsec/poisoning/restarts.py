"""The point search from as many random initial points as a sweep cares to try."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsec import settings
from jaxsec.attacks.point_by_point import check_network_options, convex_estimator
from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Learner, Rows, fit, prepare
from jaxsec.core.numerics import PyTree
from jaxsec.core.points import PointSearch
from jaxsec.core.status import Status
from jaxsec.core.trainee import Trainee
from jaxsec.errors import InputError
from jaxsec.experiment.rows import rows_of
from jaxsec.kernels.poisoning.ascent import ascend_label, ascend_point
from jaxsec.kernels.poisoning.estimators import Estimator, influence
from jaxsec.kernels.poisoning.gauss_newton import damped_influence
from jaxsec.kernels.poisoning.points import random_point
from jaxsec.kernels.poisoning.settings import AscentSettings, Kind, PointRecipe
from jaxsec.poisoning import parts
from jaxsec.poisoning.config import Config

# These shape whole evaluations, and one point's climb has no use for them.
_UNUSED = {
    "--rounds",
    "--threshold",
    "--shortlist",
    "--effort",
    "--attack",
    "--defence",
    "--screens",
}
_UNUSED |= {"--draws", "--max-points", "--one-at-a-time"}


@dataclasses.dataclass(frozen=True)
class _Climb:
    """Equal settings make equal kernels, which share a compilation."""

    recipe: PointRecipe
    ascent: AscentSettings
    label_ascent: bool

    def __call__(self, shared: PyTree, key: jax.Array) -> dict[str, jax.Array]:
        delta, rules, train, reach = shared
        start = random_point(key, train, rules.lower, rules.upper, self.recipe)
        origin = rules.admit(train.x[start.origin])
        arguments = delta, rules, start.x, start.y, origin, self.ascent, reach
        if self.label_ascent:
            (x, y), info = ascend_label(*arguments)
        else:
            (x, info), y = ascend_point(*arguments), start.y
        return {
            "score": info.value,
            "status": info.status,
            "steps": info.steps,
            "kind": start.kind,
            "source": train.y[start.origin].argmax(),
            "target": y.argmax(),
            "origin": start.origin,
            "x": x,
        }


def point_search(
    key: jax.Array,
    model: Learner | Trainee,
    data: Dataset,
    config: Config = Config(),  # noqa: B008 (frozen)
) -> PointSearch:
    """For `jaxsec.sweep.run_points`: climb the predicted Δ, which is each point's `score`.

    `source` is the class of the row that a point began from, and `target` its label. The default
    estimator here is influence, the cheapest. The clean model is fitted in JAX's default precision.

    Args:
      key, model, data: as in `evaluate`.
      config: the constraints, the goal whose validation loss Δ is taken on, and the climb.
    """
    if not len(data.classes):
        raise InputError("Initial points are drawn by class; sweep them on a classifier.")
    if unused := _UNUSED.intersection(settings.flags_changed(config)):
        raise InputError(
            f"{min(unused)} is for whole evaluations, not for initial points; drop it."
        )
    model, goal = (
        parts.stand_in_of(model, data, config).model,
        parts.goals_of(data, config).aimed[0],
    )
    train, validation = rows_of(data), rows_of(data, "validation", goal)
    if isinstance(model, Trainee):
        check_network_options(config, len(data.classes))
        delta, info = _network_delta(key, model, train, validation)
        status, reach = info.status, np.inf
    else:
        delta, status = _convex_delta(
            convex_estimator(config) or influence, model, train, validation
        )
        reach = model.reach(train.x.shape[1])  # type: ignore[assignment]
    if status != Status.CONVERGED:
        raise InputError(f"The clean model could not be solved. {Status(int(status)).message}")

    def export(best: dict[str, np.ndarray]) -> dict[str, Any]:
        origin = data.train.position[best["origin"]]
        arrays = data.codec.export(best["x"], best["target"], origin).arrays
        return best | {"x": arrays["x"], "y": arrays["y"], "origin": origin}

    kinds = np.array([kind.name.lower() for kind in Kind])
    return PointSearch(
        _Climb(config.points, config.ascent, config.label_ascent),
        (delta, jax.device_put(parts.constraints_for(data, config)), train, reach),
        key,
        {"kind": kinds, "source": data.classes, "target": data.classes},
        export,
    )


@jax.jit(static_argnums=0)
def _convex_delta(estimator: Estimator, learner: Learner, train: Rows, validation: Rows) -> PyTree:
    model, fitted = fit(prepare(learner, train, validation))
    delta, solved = estimator(model)
    return delta, jax.numpy.maximum(fitted.status, solved.status)


@jax.jit
def _network_delta(key: jax.Array, trainee: Trainee, train: Rows, validation: Rows) -> PyTree:
    return damped_influence(key, trainee.train(key, train)[0], train, validation)
