"""What the outsider has, and every stage of the blind search works with."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.language import Network, Tokenizer
from jaxsec.leakage.config import Config
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.search.sizes import SearchSizes
from jaxsec.runtime.runner import Runner


class Framing(NamedTuple):
    """What the model expects before and after a record: a token each, or nothing."""

    start: Tokens
    end: Tokens

    def __call__(self, record: Sequence[int]) -> Tokens:
        return (*self.start, *record, *self.end)


@dataclasses.dataclass(frozen=True)
class Attacker:
    """The models, the auxiliary records and the settings. It holds no training text.

    `auxiliary` holds a chat's answers alone. `readers` are the model's and then its base's.
    `scored` keeps the log-probabilities that the model has already given to a text's last tokens.
    """

    runner: Runner
    network: Network
    tokenizer: Tokenizer
    base: Network | None
    unigrams: Network
    auxiliary: list[Tokens]
    ends: Tokens
    config: Config
    sizes: SearchSizes
    readers: Sequence[Reader]
    scored: dict[Tokens, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def marks(self) -> Tokens:
        """The tokens that can stand between records."""
        start = self.tokenizer.start_token
        return tuple(dict.fromkeys(self.ends if start is None else (start, *self.ends)))
