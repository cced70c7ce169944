"""What every stage of an audit works with."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxsec.core.language import Network, Tokenizer
from jaxsec.leakage.config import Config
from jaxsec.leakage.kernels.reading import Reading
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.search.batches import read_all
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
    """The models, the auditor's records and the settings. It holds no training text."""

    runner: Runner
    network: Network
    tokenizer: Tokenizer
    base: Network | None
    unigrams: Network
    auxiliary: list[Tokens]
    ends: Tokens
    config: Config
    sizes: SearchSizes

    @property
    def marks(self) -> Tokens:
        """The tokens that can stand between records."""
        start = self.tokenizer.start_token
        return tuple(dict.fromkeys(self.ends if start is None else (start, *self.ends)))

    def read(
        self, stage: str, sequences: Sequence[Tokens], network: Network | None = None
    ) -> Reading:
        """How the audited model, or another, reads the sequences."""
        return read_all(self.runner, stage, self.sizes, network or self.network, sequences)


def end_tokens(tokenizer: Tokenizer, records: Sequence[str]) -> Tokens:
    """The tokenizer's end tokens and, where records are single lines, that of a line break."""
    (line_break,) = tokenizer.encode(["\n"])
    separates = len(line_break) == 1 and tokenizer.decode([line_break]) == ["\n"]
    if not separates or any("\n" in record for record in records):
        line_break = []
    return tuple(dict.fromkeys((*tokenizer.end_tokens, *line_break)))
