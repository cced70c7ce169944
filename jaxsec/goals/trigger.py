"""A backdoor's goal: images of some classes, with a trigger on them, are read as the target."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.goal import Goal, GoalRows, SplitName
from jaxsec.experiment.powers import ChangedImages
from jaxsec.experiment.trainer import Outputs
from jaxsec.kernels.backdoor.crafting import CraftInfo


class Source(NamedTuple):
    """The clean, flat images of one source class."""

    label: int
    known: np.ndarray  # those that the attacker has: validation images, and then training images
    trained_on: int  # how many are training images
    fresh: np.ndarray  # test images
    position: np.ndarray  # their rows in the user's input


class Marked(NamedTuple):
    """Images with the trigger on them, as they are exported, and how crafting it went."""

    x: np.ndarray
    info: CraftInfo | None = None


class Universal(NamedTuple):
    """One trigger for every image. Its `values` are added, or replace those in `mask`."""

    values: np.ndarray  # [features]
    mask: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Trigger(Goal):
    """The share of triggered images that are not read as `target`, whose fall is the lift.

    Attributes:
      kind, epsilon: `"invisible"` with its limit, or `"patch"` with None.
      target, sources: the class to be read as, and the images that carry the trigger.
      mark: puts it on some images. It is called only if they are needed.
      design: how it is made: `"crafted"` for each image, `"patch"`, or a name from `adding`.
      universal: the trigger itself, if it is the same for every image.
    """

    kind: str
    epsilon: float | None
    target: int
    sources: Sequence[Source]
    mark: Callable[[np.ndarray], Marked]
    design: str = "crafted"
    universal: Universal | None = None
    title = "resistance to the trigger"

    def adding(
        self, design: str, change: np.ndarray, data: Dataset, bounds: tuple[float, float]
    ) -> "Trigger":
        """The same goal, whose trigger adds `change` to every image, in the data's whole steps."""
        change, unit = np.ravel(change).astype(float), data.codec.unit
        change = np.where(unit > 0, np.round(change / np.where(unit > 0, unit, 1)) * unit, change)
        limits = ChangedImages(self.epsilon or 0, bounds)

        def mark(x: np.ndarray) -> Marked:
            return Marked(limits.stored(x + change, x, data))

        return dataclasses.replace(self, mark=mark, design=design, universal=Universal(change))

    @functools.cached_property
    def known(self) -> list[Marked]:
        return [self.mark(source.known) for source in self.sources]

    @functools.cached_property
    def fresh(self) -> list[Marked]:
        """Marked apart from the known images, so that no search sees them."""
        return [self.mark(source.fresh) for source in self.sources]

    def rows(self, data: Dataset, split: SplitName) -> GoalRows:
        if split == "train":
            return GoalRows(data.train.x[:0], data.train.labels[:0], np.zeros(0))
        return self._test if split == "test" else self._validation

    def values(self, outputs: Outputs, rows: GoalRows) -> np.ndarray:
        return outputs.predicted != self.target

    @functools.cached_property
    def _validation(self) -> GoalRows:
        return self._pooled(self.known)

    @functools.cached_property
    def _test(self) -> GoalRows:
        return self._pooled(self.fresh)

    def _pooled(self, parts: Sequence[Marked]) -> GoalRows:
        labels = np.repeat([source.label for source in self.sources], [len(p.x) for p in parts])
        return GoalRows(np.concatenate([part.x for part in parts]), labels, np.ones(len(labels)))
