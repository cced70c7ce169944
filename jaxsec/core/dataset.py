"""What an evaluation knows of data. `jaxsec.data` builds these from files and arrays."""

import dataclasses
import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np


class Split(NamedTuple):
    """Rows as the model sees them. `position` is each row's place in the user's input."""

    x: np.ndarray  # [rows, features], floating point
    labels: np.ndarray  # [rows], indices into the data set's classes, or a numeric target
    position: np.ndarray


class Export(NamedTuple):
    """Rows in the user's own units, dtype and label values."""

    arrays: dict[str, np.ndarray]  # the contents of an .npz file
    labels: np.ndarray  # one value a row, even where the input's are one-hot
    features: np.ndarray  # what the model sees when these very rows are read back
    cells: list[list[str]] | None = None  # for display: a header and rows, of what the model sees
    csv: str | None = None
    images: np.ndarray | None = None  # [rows, height, width, channels] in [0, 1], for display


class Codec(Protocol):
    """The link between the user's columns or arrays and the model's features."""

    @property
    def is_table(self) -> bool:
        """Whether the input had named columns."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, as a network takes it."""

    @property
    def unit(self) -> np.ndarray:
        """For each feature, the size of one integer step; 0 where any value is valid."""

    @property
    def one_hot(self) -> Sequence[Sequence[int]]:
        """The groups of features that each encode one categorical column."""

    def features_of(self, column: str | int) -> list[int]:
        """The features that a column, named or numbered from 0, becomes."""

    def bound(self, value: float) -> np.ndarray:
        """A bound that the user gave, for each feature in the model's units."""

    def read(self, path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
        """The features and label values of further rows, saved in the data's own form."""

    def matching(self, column: str, value: str, position: np.ndarray) -> np.ndarray:
        """For the input's rows at `position`, whether `column` holds `value`."""

    def export(self, x: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> Export:
        """Features and label values back in the input's form. `origin` holds input positions."""


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Three splits, the classes' own values, and sentences that say how the input was read."""

    name: str
    train: Split
    validation: Split
    test: Split
    classes: np.ndarray  # empty for a numeric target
    codec: Codec
    notes: tuple[str, ...] = ()
    drawn: tuple[str, ...] = ()  # the splits that were set aside from the training rows
    files: tuple[Path, ...] = ()  # the files or folders that it was read from
    # For class folders: `file_names[split][position]` is a row's path within the folder.
    file_names: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        """How many feature values the three splits hold."""
        return sum(split.x.size for split in (self.train, self.validation, self.test))


def folded(name: str) -> str:
    """One form for spellings of a name that differ in case, spacing, width or accents' encoding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
