"""Accuracy on the rows that share a column's value."""

import dataclasses

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.errors import InputError
from jaxsec.experiment.goal import Goal, SplitName


@dataclasses.dataclass(frozen=True)
class Subgroup(Goal):
    """A subpopulation attack (Jagielski et al. 2021) on the rows where `"COLUMN=VALUE"` holds.

    The column may be one that the model does not see.
    """

    condition: str

    def __post_init__(self) -> None:
        if "=" not in self.condition:
            raise InputError(f"{self.condition!r} is no condition; give where:COLUMN=VALUE.")

    @property
    def title(self) -> str:
        return f"accuracy where {self.condition.replace('=', ' is ', 1)}"

    def weight(self, data: Dataset, split: SplitName) -> np.ndarray:
        column, _, value = self.condition.partition("=")
        return data.codec.matching(column.strip(), value, getattr(data, split).position)
