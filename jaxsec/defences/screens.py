"""The standard screens (Koh, Steinhardt and Liang 2022), alone and together."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxsec.core.learner import Rows
from jaxsec.experiment.defence import Defence
from jaxsec.experiment.edit import TrainingSet
from jaxsec.experiment.rows import targets_of
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted
from jaxsec.kernels.poisoning.screens import Screens
from jaxsec.settings import Range, setting
from jaxsec.trainers.function import Function

_PADDING = 256  # so that sets of nearly one size share a compilation
_misplaced, _ill_fitted = jax.jit(Screens.misplaced), jax.jit(Screens.ill_fitted)


@dataclasses.dataclass(frozen=True)
class Screening(Defence):
    """Drops a row if any of the screens that are on would. `Screens` describes them."""

    centre: bool = setting(True, "drop rows that are far from their class's mean")
    neighbours: bool = setting(True, "drop rows whose neighbours have other labels")
    loss: bool = setting(True, "drop the rows with the highest loss")
    share: float = setting(0.05, "that centre and loss each drop", Range(0, 0.5, above=True))
    name = "screens"

    @property
    def in_all(self) -> bool:  # type: ignore[override]
        return self.centre + self.neighbours + self.loss == 1

    @property
    def screens(self) -> Screens:
        return Screens(self.centre, self.neighbours, self.loss, self.share)

    def supports(self, task: Task) -> bool:
        needs_classes = self.centre or self.neighbours
        has_loss = not isinstance(task.trainer, Function)
        return (len(task.data.classes) > 0 or not needs_classes) and (has_loss or not self.loss)

    def __call__(self, key: jax.Array, rows: TrainingSet, fitted: Fitted) -> np.ndarray:
        dropped = _before_training(self.screens, rows)
        if self.loss and fitted.losses:
            losses, weight = _padded(fitted.losses(rows.x, rows.labels), np.ones(len(rows.x)))
            return dropped | np.asarray(_ill_fitted(self.screens, losses, weight))[: len(rows.x)]
        return dropped


@dataclasses.dataclass(frozen=True)
class Centre(Screening):
    """Drops the `share` of each class that is furthest from its mean."""

    neighbours: bool = False
    loss: bool = False
    name, title = "centre_screen", "Centre screen"


@dataclasses.dataclass(frozen=True)
class Neighbours(Screening):
    """Drops rows whose label fewer than two of their five nearest neighbours have."""

    centre: bool = False
    loss: bool = False
    name, title = "neighbour_screen", "Neighbour screen"


@dataclasses.dataclass(frozen=True)
class Loss(Screening):
    """Drops the `share` of all rows with the highest loss."""

    centre: bool = False
    neighbours: bool = False
    name, title = "loss_screen", "Loss screen"


@functools.lru_cache(1)  # every seed has the same rows
def _before_training(screens: Screens, rows: TrainingSet) -> np.ndarray:
    if not (screens.centre or screens.neighbours):
        return np.zeros(len(rows.x), bool)
    arrays = rows.x, targets_of(rows.labels, rows.data), np.ones(len(rows.x))
    return np.asarray(_misplaced(screens, Rows(*_padded(*arrays))))[: len(rows.x)]


def _padded(*arrays: np.ndarray) -> list[Any]:
    spare = [(0, -len(arrays[0]) % _PADDING)]
    dtype = jax.dtypes.canonicalize_dtype(float)
    return [np.pad(array.astype(dtype), spare + [(0, 0)] * (array.ndim - 1)) for array in arrays]
