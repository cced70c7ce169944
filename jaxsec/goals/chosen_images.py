"""Particular images, as they are, that an attacker wants to be read as the target."""

import dataclasses
from collections.abc import Sequence

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.goal import GoalRows, SplitName
from jaxsec.goals.trigger import Marked, Source, Trigger


@dataclasses.dataclass(frozen=True, eq=False)
class ChosenImages(Trigger):
    """A trigger that changes nothing. The attacker knows the very images that are judged."""

    sampled: bool = True
    title = "resistance on the chosen images"

    @classmethod
    def of(cls, target: int, sources: Sequence[Source], sampled: bool) -> "ChosenImages":
        return cls("none", None, target, sources, Marked, "none", sampled=sampled)

    def rows(self, data: Dataset, split: SplitName) -> GoalRows:
        return super().rows(data, "train" if split == "train" else "test")

    def one_by_one(self) -> list["ChosenImages"]:
        singles = [
            Source(source.label, source.known[[i]], 0, source.fresh[[i]], source.position[[i]])
            for source in self.sources
            for i in range(len(source.fresh))
        ]
        return [dataclasses.replace(self, sources=[single]) for single in singles]
