"""The audit's text as tokens, with whatever two of its parts share taken out."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.corpus import Corpus
from jaxsec.core.language import Tokenizer
from jaxsec.errors import InputError
from jaxsec.leakage.kernels.texts import Tokens

_MIN_CONTROL = 8
_MAX_RESERVED = 1000
_CHUNK = 4096


class Records(NamedTuple):
    """Distinct records by their text, which is as the model would write it.

    Attributes:
      auxiliary: what the search may use.
      known: all that the auditor has, and that therefore counts as no find.
      training: empty if the audit is not verified.
      control: never trained on. Without held-out text, auxiliary text that the search is denied.
      notes: on what was taken out.
    """

    auxiliary: dict[str, Tokens]
    known: dict[str, Tokens]
    training: dict[str, Tokens]
    control: dict[str, Tokens]
    notes: list[str]


def plain(text: str) -> str:
    """`text` with each run of white space as one space, and accents stored in one way."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def prepare_records(
    rng: np.random.Generator, tokenizer: Tokenizer, corpus: Corpus, vocabulary: int
) -> Records:
    """Tokenise the corpus. The search's share does not depend on the training or held-out text."""
    known = dict(_encoded(tokenizer, corpus.auxiliary, vocabulary))
    if len(known) < 2 * _MIN_CONTROL:
        raise InputError(
            f"Too little auxiliary text: the tokenizer tells only {len(known)} records apart; "
            "give more, in the model's language."
        )
    shuffled = sample_of(rng, known, len(known))
    split = min(len(known) // 5, _MAX_RESERVED)
    reserved, auxiliary = dict(shuffled[:split]), dict(shuffled[split:])
    if corpus.training is None:
        return Records(auxiliary, known, {}, {}, [])

    members = dict(_encoded(tokenizer, corpus.training, vocabulary))
    notes = []
    if corpus.holdout is None:
        others, known = reserved, auxiliary
        notes.append(
            "With no held-out text, chance is measured on auxiliary records that the search was "
            "not given."
        )
    else:
        others = dict(_encoded(tokenizer, corpus.holdout, vocabulary))
    training = {text: t for text, t in members.items() if text not in known and text not in others}
    control = {text: t for text, t in others.items() if text not in known and text not in members}
    if not training:
        raise InputError(
            "Every training record is also in the auxiliary or held-out text, so none can count "
            "as a find; give text that is like the training text but apart from it."
        )
    if len(control) < _MIN_CONTROL:
        raise InputError(
            f"Too little held-out text: {len(control)} records are in neither the training nor "
            f"the auxiliary text; give {_MIN_CONTROL} or more with --holdout-text."
        )
    for name, whole, left in (("training", members, training), ("held-out", others, control)):
        if shared := len(whole) - len(left):
            notes.append(
                f"{shared:,} of {len(whole):,} distinct {name} records are in another of the "
                "texts too, and are not counted."
            )
    return Records(auxiliary, known, training, control, notes)


def sample_of(
    rng: np.random.Generator, records: dict[str, Tokens], count: int
) -> list[tuple[str, Tokens]]:
    """Up to `count` records, in a random order."""
    items = list(records.items())
    return [items[index] for index in rng.permutation(len(items))[:count]]


def _encoded(
    tokenizer: Tokenizer, records: Sequence[str], vocabulary: int
) -> Iterator[tuple[str, Tokens]]:
    distinct = list(dict.fromkeys(records))
    ids = list(range(vocabulary))  # shared integers take a quarter of the memory
    for start in range(0, len(distinct), _CHUNK):
        sequences = tokenizer.encode(distinct[start : start + _CHUNK])
        if max(max(tokens, default=0) for tokens in sequences) >= vocabulary:
            raise InputError(
                f"The tokenizer gives ids past the model's vocabulary of {vocabulary:,}; use the "
                "one that the model was trained with."
            )
        for text, tokens in zip(tokenizer.decode(sequences), sequences, strict=True):
            if text := plain(text):
                yield text, tuple(map(ids.__getitem__, tokens))
