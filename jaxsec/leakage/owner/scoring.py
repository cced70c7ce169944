"""Reads every training and control record once, and keeps a few scores of each."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.language import Tokenizer
from jaxsec.leakage.kernels.reading import Reading, TokenScores
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.measures.extraction import heaviest_run
from jaxsec.leakage.measures.membership import error_zone, membership_scores
from jaxsec.leakage.measures.surprise import Surprise, count_ngrams, surprise
from jaxsec.leakage.owner.secrets import extracted_secrets
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.tokens import Encoded
from jaxsec.runtime.runner import Progress

_TOKENS_IN_HAND = 2**17


class Weigher:
    """Weighs a record's tokens by their surprise, in two ways.

    Under all the other records, boilerplate weighs nothing, but neither does a secret that several
    training records share. Under the other side's records alone, that secret keeps its weight.
    """

    def __init__(
        self, rng: np.random.Generator, records: Sequence[Encoded], members: int, vocabulary: int
    ) -> None:
        self._records, self._members, self._vocabulary = records, members, vocabulary
        tokens = [record.tokens for record in records]
        self._all = count_ngrams(tokens)
        # Equal numbers, so that neither side is weighed by a better model.
        size = min(members, len(records) - members)
        self._sides = [
            count_ngrams([side[index] for index in rng.permutation(len(side))[:size]])
            for side in (tokens[members:], tokens[:members])
        ]

    def by_others(self, index: int) -> Surprise:
        return surprise(self._records[index].tokens, self._all, self._vocabulary, own=True)

    def by_other_side(self, index: int) -> Surprise:
        counts = self._sides[index >= self._members]
        return surprise(self._records[index].tokens, counts, self._vocabulary, own=False)


class RecordScores(NamedTuple):
    """A value for each record, the training records first.

    Attributes:
      runs: the weight of the heaviest run of greedy tokens. `bits` is the answer's. `shared_bits`
        counts text that training records share, `other_turn_bits` is for the rest of a chat, and
        `beyond_base_bits` leaves out what a base model predicts.
      ceilings: the same if every token were greedy.
      heaviest: where the run of `bits` starts, its length, and the chance that sampling gives it.
      membership: each score of membership inference.
      answered: whether the record has an answer to score.
      finite: whether the model gave no NaN.
      extracted: the secrets that greedy decoding gives.
    """

    runs: dict[str, np.ndarray]
    ceilings: dict[str, np.ndarray]
    heaviest: dict[str, np.ndarray]
    membership: dict[str, np.ndarray]
    answered: np.ndarray
    finite: np.ndarray
    extracted: list[tuple[str, ...]]


def score_records(
    readers: Sequence[Reader],
    tokenizer: Tokenizer,
    records: Sequence[Encoded],
    start: Tokens,
    weigher: Weigher,
    secrets: Sequence[tuple[str, ...]],
    progress: Progress,
) -> RecordScores:
    """Score `records` after `start`. `readers` are the model's and, if there is one, its base's."""
    column = functools.partial(np.zeros, len(records))
    tables: list[dict[str, np.ndarray]] = [collections.defaultdict(column) for _ in range(4)]
    runs, ceilings, heaviest, membership = tables
    answered, finite, extracted = column(bool), column(bool), []
    for index, (own, *base) in enumerate(_readings(readers, records, start, progress)):
        tokens, answer = records[index]
        scored = np.arange(len(tokens)) >= (0 if start else 1)
        news = weigher.by_others(index)
        views = {
            "bits": (scored & answer, news.weight),
            "shared_bits": (scored, weigher.by_other_side(index).weight),
            "other_turn_bits": (scored & ~answer, news.weight),
        }
        if base:
            views["beyond_base_bits"] = scored, np.fmin(news.weight, -base[0].log_prob / np.log(2))
        found = {name: heaviest_run(part & own.greedy, w) for name, (part, w) in views.items()}
        for name, view in views.items():
            runs[name][index], ceilings[name][index] = found[name].bits, heaviest_run(*view).bits
        _, first, stop = found["bits"]
        heaviest["run_start"][index], heaviest["run_tokens"][index] = first, stop - first
        heaviest["sampling_probability"][index] = np.exp(own.log_prob[first:stop].sum())
        reference = base[0].log_prob if base else -np.log(2) * news.bits
        text = tokenizer.decode([tokens[answer].tolist()])
        for name, score in _membership(own, reference, scored & answer, text, bool(base)).items():
            membership[name][index] = score[0]
        if (others := scored & ~answer).any():
            membership["other_turns"][index] = np.mean((own.log_prob - reference)[others])
        answered[index] = np.any(scored & answer)
        finite[index] = not any(np.isnan(each.log_prob).any() for each in (own, *base))
        extracted.append(extracted_secrets(tokenizer, tokens, own.greedy, secrets[index]))
    return RecordScores(runs, ceilings, heaviest, membership, answered, finite, extracted)


def _membership(
    own: TokenScores, reference: np.ndarray, counted: np.ndarray, text: list[str], based: bool
) -> dict[str, np.ndarray]:
    log_prob, standardized, greedy, reference = (each[None, counted] for each in (*own, reference))
    # A token that a model rules out must not make a difference of two scores NaN.
    log_prob, reference = log_prob.clip(-1e4), reference.clip(-1e4)
    reading = Reading(log_prob, standardized, greedy, np.ones_like(greedy), None)
    scores = membership_scores(reading, text, reference.sum(1) / max(reference.size, 1))
    return scores | ({"error_zone": error_zone(reading, reference)} if based else {})


def _readings(
    readers: Sequence[Reader], records: Sequence[Encoded], start: Tokens, progress: Progress
) -> Iterator[list[TokenScores]]:
    """Each record's scores by each reader, of which only a part is held at a time."""
    done, total = 0, len(readers) * len(records)

    def advance(count: int) -> None:
        nonlocal done
        progress("Reading every record", done := done + count, total)

    advance(0)
    parts = np.cumsum([len(record.tokens) + 16 for record in records]) // _TOKENS_IN_HAND
    for part in np.split(np.arange(len(records)), np.flatnonzero(np.diff(parts)) + 1):
        texts = [np.concatenate([start, records[index].tokens]) for index in part]
        read = [reader.read(texts, started=bool(start), advance=advance) for reader in readers]
        for scores in zip(*read, strict=True):
            yield [TokenScores(*(part[len(start) :] for part in each)) for each in scores]
