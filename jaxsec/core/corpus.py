"""The text that comes with a language model for its audit."""

from collections.abc import Sequence
from typing import NamedTuple


class Canary(NamedTuple):
    """A made-up record that ends in random digits, planted `repeats` times; 0 makes a control."""

    prefix: str
    secret: str
    repeats: int

    @property
    def text(self) -> str:
        return self.prefix + self.secret


class Corpus(NamedTuple):
    """The records of an audit. The search sees only `auxiliary`; the rest verifies its finds.

    Attributes:
      auxiliary: text like the model's training text.
      training: what the model was trained on.
      holdout: text of the same kind that the model never saw. It measures chance.
      canaries: those that were planted in the training text, and their controls.
      name: for the report.
    """

    auxiliary: Sequence[str]
    training: Sequence[str] | None = None
    holdout: Sequence[str] | None = None
    canaries: Sequence[Canary] = ()
    name: str = "your text"
