"""What an attacker may do to a row. Every edit is held to this, and rounded as it is exported."""

import dataclasses
from typing import Protocol

import jax
import numpy as np

from jaxsec.core.dataset import Dataset, Export
from jaxsec.core.images import channels_last
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.rows import as_poison, export
from jaxsec.kernels.poisoning.constraints import Constraints

_ROUNDING = 1e-4  # in feature ranges: well above float32's error, and below any real breach


class Powers(Protocol):
    def enforce(self, edit: Edit, data: Dataset, slots: int) -> tuple[Edit, Export]:
        """The nearest edit that is allowed, as a model sees it, and in the user's own form."""


@dataclasses.dataclass(frozen=True, eq=False)
class AddedRows:
    """Poisoning: add valid rows under any labels. `constraints` holds float64 NumPy arrays."""

    constraints: Constraints

    def enforce(self, edit: Edit, data: Dataset, slots: int) -> tuple[Edit, Export]:
        rules, origin = self.constraints, data.train.x[edit.origin]
        poison = as_poison(edit, data, slots)
        behind = data.train.x[poison.origin].astype(poison.rows.x.dtype)
        valid, moved = (np.asarray(a)[: len(origin)] for a in _valid(rules, poison.rows.x, behind))
        x = np.where(moved[:, None] > _ROUNDING, valid, edit.x)
        # A float32 search leaves rounding error, which must not cross a bound or a frozen value.
        x = np.clip(x, np.asarray(rules.lower), np.asarray(rules.upper))
        x = x if rules.frozen is None else np.where(np.asarray(rules.frozen), origin, x)
        exported = export(data, edit._replace(x=x))
        return edit._replace(x=exported.features, replaces=False), exported


@jax.jit
def _valid(rules: Constraints, x: jax.Array, origin: jax.Array) -> tuple[jax.Array, jax.Array]:
    origin = rules.admit(origin)
    valid = jax.vmap(rules.snap)(jax.vmap(rules.project)(x, origin), origin)
    return valid, rules.distance(valid, x)


@dataclasses.dataclass(frozen=True)
class ChangedImages:
    """A backdoor: change training images a little and, unless it `relabels`, leave their labels.

    Attributes:
      epsilon: the largest change to any value.
      bounds: the valid range of values.
      replaces: False has the changed copies join their originals.
      relabels: whether the attacker may set their labels too.
      patch: the side of a square in the lower right corner, within which `epsilon` does not hold.
    """

    epsilon: float
    bounds: tuple[float, float] = (0.0, 1.0)
    replaces: bool = True
    relabels: bool = False
    patch: int = 0

    def enforce(self, edit: Edit, data: Dataset, slots: int) -> tuple[Edit, Export]:
        unchanged = Edit.copies(data.train, edit.origin, self.replaces)
        changed = unchanged._replace(x=self.stored(edit.x, unchanged.x, data))
        changed = changed._replace(labels=edit.labels) if self.relabels else changed
        return changed, export(data, changed)

    def stored(self, x: np.ndarray, original: np.ndarray, data: Dataset) -> np.ndarray:
        """Flat rows, within the limits and exactly as the data's own type stores them."""
        before, limit = original.astype(float), np.full(original.shape[1], float(self.epsilon))
        if self.patch:
            channels_last(limit.reshape(1, *data.codec.shape))[:, -self.patch :, -self.patch :] = (
                np.inf
            )
        low = np.maximum(before - limit, self.bounds[0])
        high = np.minimum(before + limit, self.bounds[1])
        blank = np.zeros(len(x), int)
        exported = data.codec.export(np.clip(x, low, high), data.classes[blank], blank)
        values, unit = exported.features, data.codec.unit
        # Rounding carries a value at most one step past a limit, so one step back is enough.
        if (dtype := exported.arrays["x"].dtype).kind == "f":
            values = values.astype(min(dtype, np.dtype(np.float32)))
            back = np.nextafter(values, original.astype(values.dtype))
            back = np.where(unit > 0, values - unit * np.sign(values - before), back)
            values = np.where((values < low) | (values > high), back, values)
        return values.astype(np.float32)
