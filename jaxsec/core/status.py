"""Result codes. Kernels return failure as data, so that it survives `jit` and `vmap`."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """Why a loop ended. Of two codes from solvers, the greater is the worse."""

    RUNNING = 0
    CONVERGED = 1
    STOPPED_MOVING = 2
    DISTANCE_LIMIT = 3
    STEP_LIMIT = 4
    NO_GRADIENT = 5
    NO_PROGRESS = 6
    INDEFINITE = 7
    OVERFLOW = 8
    NOT_FINITE = 9

    @property
    def message(self) -> str:
        """What happened and, after a failure, what to do next."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.RUNNING: "The loop has not ended.",
    Status.CONVERGED: "The tolerance was met.",
    Status.STOPPED_MOVING: "The point stopped moving.",
    Status.DISTANCE_LIMIT: "The point reached its distance limit.",
    Status.STEP_LIMIT: "Every allowed step was used. More steps may go further.",
    Status.NO_GRADIENT: "The gradient was zero at the start. Begin from another point.",
    Status.NO_PROGRESS: "No step lowered the loss. Use float64, or scale the features.",
    Status.INDEFINITE: "The curvature is not positive. Add damping or regularisation.",
    Status.OVERFLOW: "Two classes hold more rows than `pair_rows`. Raise it, or leave it unset.",
    Status.NOT_FINITE: "A value was NaN or infinite. Use float64, or scale the features.",
}


def first_status(*rules: tuple[ArrayLike, ArrayLike]) -> jax.Array:
    """The code of the first `(condition, code)` rule that holds, else `RUNNING`."""
    status = jnp.int32(Status.RUNNING)
    for condition, code in reversed(rules):
        status = jnp.where(condition, jnp.int32(code), status)
    return status


def counted(codes: Iterable[Any]) -> dict[str, int]:
    """On the host: how many loops ended in each way, by the status's name."""
    counts = Counter(Status(code) for code in np.ravel(list(codes)).tolist())
    return {code.name.lower(): n for code, n in sorted(counts.items()) if code != Status.RUNNING}


def cautions(statuses: Mapping[str, Mapping[str, int]], usual: Mapping[str, Status]) -> list[str]:
    """A sentence for each count that is worse than its stage's `usual`, by default `CONVERGED`."""
    return [
        f"{count} of {sum(counts.values())} {stage.replace('_', ' ')} ended with {name}. "
        + Status[name.upper()].message
        for stage, counts in statuses.items()
        for name, count in counts.items()
        if Status[name.upper()] > usual.get(stage, Status.CONVERGED)
    ]
