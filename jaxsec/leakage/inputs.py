"""What an audit takes, checked and sorted: distinct records, with copies set aside."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.corpus import Chat, Corpus, Record, parse_record
from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.leakage.measures.copies import near_copies
from jaxsec.leakage.tokens import content, plain

MIN_AUXILIARY, MIN_CONTROL = 40, 8
_MAX_RESERVED = 1000

Distinct = dict[str, str | Chat]
"""Records by what they say, in their first order."""


class Records(NamedTuple):
    """The distinct records of an audit.

    Attributes:
      auxiliary: what the blind search may use, shuffled.
      known: all that its attacker has, and that therefore counts as no find.
      training: all of them.
      control: never trained on, and no copy of a training record.
      counted: for each training record, whether it has no copy in the control's text.
      given: for each training record as it was given, its index among the distinct ones.
      notes: on what was set aside.
    """

    auxiliary: Distinct
    known: Distinct
    training: Distinct
    control: Distinct
    counted: np.ndarray
    given: np.ndarray
    notes: list[str]


def check_corpus(corpus: Corpus) -> None:
    """Raise an `InputError` unless these parts of text make an audit."""
    for name in ("auxiliary", "training", "holdout"):
        records = getattr(corpus, name)
        if isinstance(records, str) or (records is not None and not len(records)):
            raise InputError(f"The {name} text has no list of records; give one string for each.")
    if corpus.holdout is not None and corpus.training is None:
        raise InputError("Held-out text is a control for the training text; give that too.")
    if corpus.auxiliary is None and corpus.training is None:
        raise InputError("There is no text to audit with; give training or auxiliary text.")
    if corpus.auxiliary is None and corpus.holdout is None:
        raise InputError(
            "There is no control, so memorised text cannot be told from predictable text; give "
            "--holdout-text: records like the training text that the model never saw."
        )
    for canary in corpus.canaries:
        digits = canary.secret.isascii() and canary.secret.isdigit()
        if not (digits and canary.prefix.strip() and canary.repeats >= 0):
            raise InputError(
                "A canary needs a prefix, a secret of digits and 0 or more repeats; make them "
                "with jaxsec.leakage.make_canaries."
            )


def check_base(model: LanguageModel, base: LanguageModel, records: Records) -> None:
    """Raise an `InputError` unless `base` reads text as `model` does."""
    sample = list(records.training or records.auxiliary)[:200]
    same = model.network.sizes()[1] == base.network.sizes()[1]
    if not same or model.tokenizer.encode(sample) != base.tokenizer.encode(sample):
        raise InputError(
            f"The base {base.name} is mismatched as a reference: its vocabulary is not that of "
            f"{model.name}; give the model that this one was fine-tuned from."
        )


def sort_records(rng: np.random.Generator, corpus: Corpus) -> Records:
    """The corpus as `Records`. The search's share does not depend on the training text."""
    known, _ = _distinct(corpus.auxiliary, "auxiliary")
    if corpus.auxiliary is not None and len(known) < MIN_AUXILIARY:
        raise InputError(
            f"Too little auxiliary text: {len(known)} distinct records; give {MIN_AUXILIARY} or "
            "more, one a line."
        )
    items = list(known.items())
    shuffled = [items[index] for index in rng.permutation(len(items))]
    auxiliary = dict(shuffled[min(len(known) // 5, _MAX_RESERVED) :])
    training, given = _distinct(corpus.training, "training")
    if not training:
        return Records(auxiliary, known, {}, {}, np.zeros(0, bool), given, [])

    notes = []
    others, _ = _distinct(corpus.holdout, "held-out")
    if corpus.holdout is None:
        others, known = dict(shuffled[: max(len(training), _MAX_RESERVED)]), auxiliary
        notes.append(
            "With no held-out text, the control is the auxiliary text. For the blind search it is "
            "the fifth of that text which the search was not given."
        )
    ours, theirs = list(training), list(others)
    pairs = [(ours[own], theirs[other]) for own, other in near_copies(ours, theirs)]
    copies = (training.keys() & others.keys()).union(*pairs)
    control = {text: record for text, record in others.items() if text not in copies}
    counted = np.array([text not in copies for text in training])
    aside = (
        f"{len(others) - len(control):,} of {len(others):,} distinct control records are copies or "
        f"near-copies of {np.sum(~counted):,} training records"
    )
    if len(control) < MIN_CONTROL or not counted.any():
        cause = aside if copies else f"{len(control)} distinct records"
        raise InputError(
            f"Too little held-out text: {cause}; give {MIN_CONTROL} or more with --holdout-text, "
            "like the training text but about other people or things."
        )
    if training.keys() <= known.keys():
        raise InputError(
            "Every training record is also in the auxiliary text, so the search could find "
            "nothing; give text that is like the training text but apart from it."
        )
    notes += [f"{aside}. They count for neither side."] * bool(copies)
    if repeats := len(given) - len(training):
        notes.append(f"{repeats:,} training records repeat an earlier one. Each counts once.")
    return Records(auxiliary, known, training, control, counted, given, notes)


def _distinct(records: Sequence[Record] | None, name: str) -> tuple[Distinct, np.ndarray]:
    distinct: Distinct = {}
    numbers: dict[str, int] = {}
    given = []
    for number, raw in enumerate(() if records is None else records, 1):
        record = parse_record(raw, f"Record {number} of the {name} text")
        text = plain(content(record))
        text = record if text == record else text  # type: ignore[assignment]  # one copy, not two
        distinct.setdefault(text, record)
        given.append(numbers.setdefault(text, len(numbers)))
    return distinct, np.array(given, int)
