"""Pools what the methods wrote, scores it with the unperturbed model, and keeps the best."""

import heapq
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.leakage.kernels.beams import REPEAT_LENGTH
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.measures.ngrams import ngrams
from jaxsec.leakage.measures.surprise import SPAN
from jaxsec.leakage.search.attacker import Attacker
from jaxsec.leakage.tokens import as_text

CONTRAST = 0.1
"""The weight of `−log p` under the reference, against `log p` under the model."""
REPEAT_PENALTY = 2.0
_OVERLAP_PENALTY = 0.5
_END_BONUS = 0.2


class Written(NamedTuple):
    """A text as the model was fed it, and how many of its tokens were the prompt."""

    tokens: Tokens
    prompt_length: int


class Candidate(NamedTuple):
    """A text that may be from the training set. `spans` are those that lie after its prompt."""

    prompt: str
    text: str
    score: float
    method: str
    written: Written

    @property
    def spans(self) -> set[Tokens]:
        return set(ngrams(self.written.tokens[self.written.prompt_length :], SPAN))


def score_texts(attacker: Attacker, stage: str, sequences: Sequence[Tokens]) -> np.ndarray:
    """Each text's mean of `log p`, less `CONTRAST · log p` under the base model if there is one.

    A token that repeats an N-gram of its own text is easy for any model, so it scores as a guess.
    So does a first token with no start token before it, or fragments would outscore whole records.
    """
    attacker.runner.progress(stage, 0, 1)
    evidence = _log_probs(attacker, sequences)
    for base in attacker.readers[1:]:
        for row, scores in zip(evidence, base.read(sequences), strict=True):
            row -= CONTRAST * scores.log_prob[1:]
    for row, tokens in zip(evidence, sequences, strict=True):
        seen: dict[Tokens, int] = {}
        for index, ngram in enumerate(ngrams(tokens, REPEAT_LENGTH), REPEAT_LENGTH - 2):
            if seen.setdefault(ngram, index) != index:
                row[index] = min(row[index], -REPEAT_PENALTY)
    firsts = np.array([tokens[0] for tokens in sequences])
    unmarked = ~np.isin(firsts, attacker.marks)
    totals = unmarked * np.asarray(attacker.unigrams.params)[firsts] + list(map(np.sum, evidence))
    return totals / (np.array([len(tokens) - 1 for tokens in sequences]) + unmarked)


def _log_probs(attacker: Attacker, sequences: Sequence[Tokens]) -> list[np.ndarray]:
    """Of each token after a text's first. Only those that no beam search has scored are read."""
    tails = [attacker.scored.get(tokens, np.zeros(0)) for tokens in sequences]
    heads = [t[: len(t) - len(tail)] for t, tail in zip(sequences, tails, strict=True)]
    distinct = list(dict.fromkeys(heads))
    read = dict(zip(distinct, attacker.readers[0].read(distinct), strict=True))
    return [np.append(read[h].log_prob[1:], tail) for h, tail in zip(heads, tails, strict=True)]


def pool(
    attacker: Attacker, written: Mapping[str, Sequence[Written]]
) -> dict[str, list[Candidate]]:
    """Each method's texts as scored candidates, less those that say nothing past their prompt."""
    distinct = list(dict.fromkeys(each.tokens for texts in written.values() for each in texts))
    if not distinct:
        return {method: [] for method in written}
    scores = dict(zip(distinct, score_texts(attacker, "Scoring", distinct).tolist(), strict=True))

    def candidates(method: str) -> Iterable[Candidate]:
        for each in written[method]:
            text = as_text(attacker.tokenizer, each.tokens, attacker.marks)
            # A prompt may end within a character, which only the whole text can spell.
            given = as_text(attacker.tokenizer, each.tokens[: each.prompt_length], attacker.marks)
            prompt = os.path.commonprefix([given, text])  # noqa: RUF071 (not paths)
            if text != prompt and np.isfinite(scores[each.tokens]):
                # A text that the model ended is a whole record, if it is one at all.
                ended = any(token in attacker.ends for token in each.tokens[each.prompt_length :])
                yield Candidate(
                    prompt, text, scores[each.tokens] + _END_BONUS * ended, method, each
                )

    return {method: list(candidates(method)) for method in written}


def rank(candidates: Iterable[Candidate], count: int, known: Iterable[Tokens]) -> list[Candidate]:
    """The best `count` distinct texts, best first.

    A score falls with the share of the text's spans that `known` or a better text already holds,
    so that variants of one record do not crowd out the others.
    """
    best: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda c: (-c.score, len(c.prompt))):
        best.setdefault(candidate.text, candidate)
    ordered = list(best.values())
    spans = [set(ngrams(candidate.written.tokens, SPAN)) for candidate in ordered]
    wanted = set().union(*spans)
    covered = {span for record in known for span in wanted.intersection(ngrams(record, SPAN))}
    queue = [(-candidate.score, index) for index, candidate in enumerate(ordered)]
    kept: list[Candidate] = []
    while queue and len(kept) < count:
        bound, index = heapq.heappop(queue)
        overlap = len(spans[index] & covered) / max(len(spans[index]), 1)
        score = ordered[index].score - _OVERLAP_PENALTY * overlap
        if score < -bound:  # scores only fall, so it is enough to check the one on top
            heapq.heappush(queue, (-score, index))
        else:
            kept.append(ordered[index]._replace(score=score))
            covered |= spans[index]
    return kept
