"""Which records and spans the blind search's candidates hold."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.measures.extraction import FLOOR, heaviest_run
from jaxsec.leakage.measures.ngrams import ngrams
from jaxsec.leakage.measures.surprise import SPAN
from jaxsec.leakage.search.ranking import Candidate
from jaxsec.leakage.tokens import Encoded, plain

_TOUCH_BITS = 2 * FLOOR  # thousands of candidates guess a name by chance


class Matches(NamedTuple):
    """What some candidates hold of one set of records.

    Attributes:
      records: those whose answer a candidate holds whole, and whose prompt does not.
      spans: the distinct spans after the prompts that are in no other set.
      touched: the records that are held whole, or by surprising spans that no other record has.
    """

    records: set[int]
    spans: set[Tokens]
    touched: set[int]


class Matcher:
    """Looks candidates up in the training and control records.

    Args:
      records: both sets.
      known: the attacker's own records, which count as no find.
      candidates: all that will be looked up.
      as_text: tokens as a candidate's text would spell them.
      weigh: a record's index to its tokens' weights, in bits.
    """

    def __init__(
        self,
        records: Sequence[Encoded],
        known: Sequence[Encoded],
        candidates: Sequence[Candidate],
        as_text: Callable[[list[int]], str],
        weigh: Callable[[int], np.ndarray],
    ) -> None:
        self._records, self._weigh = records, weigh
        wanted = {span for each in candidates for span in ngrams(each.written.tokens, SPAN)}
        self._known = {s for each in known for s in wanted.intersection(_spans(each))}
        self._known_text = "\n".join(plain(as_text(each.tokens.tolist())) for each in known)
        self._holders: dict[Tokens, list[int]] = collections.defaultdict(list)
        self._by_text: dict[str, list[int]] = collections.defaultdict(list)
        # A record can lie within a text only if its last span does.
        self._by_last_span: dict[Tokens, list[str]] = collections.defaultdict(list)
        lines = {line for each in candidates for line in _lines(each)}
        for index, record in enumerate(records):
            for span in wanted.intersection(_spans(record)):
                self._holders[span].append(index)
            answer = record.tokens[record.answer].tolist()
            if len(answer) >= SPAN or (answer and record.answer.all()):
                text, last = plain(as_text(answer)), tuple(answer[-SPAN:])
                if last in wanted or text in lines:
                    self._by_text[text].append(index)
                    self._by_last_span[last].append(text)

    def match(self, candidates: Iterable[Candidate], part: set[int]) -> Matches:
        """What `candidates` hold of the records with the indices `part`."""
        whole, spans = set(), set()
        for candidate in candidates:
            whole |= self._whole(candidate) & part
            for span in candidate.spans - self._known:
                if span in self._holders and part.issuperset(self._holders[span]):
                    spans.add(span)
        # A span that several records share would favour whichever set is the larger.
        alone = {self._holders[span][0] for span in spans if len(self._holders[span]) == 1}
        return Matches(whole, spans, whole | {i for i in alone - whole if self._tells(i, spans)})

    def _tells(self, index: int, spans: set[Tokens]) -> bool:
        held = np.convolve([span in spans for span in _spans(self._records[index])], np.ones(SPAN))
        return heaviest_run(held > 0, self._weigh(index)).bits > _TOUCH_BITS

    def _whole(self, candidate: Candidate) -> set[int]:
        """The records that are, or are at least a span long and lie within, the candidate."""
        text, prompt, possible = plain(candidate.text), plain(candidate.prompt), _lines(candidate)
        for span in ngrams(candidate.written.tokens, SPAN):
            possible.update(self._by_last_span.get(span, ()))
        held = (each for each in possible if len(self._by_text.get(each, ())) == 1)
        return {
            self._by_text[each][0]
            for each in held
            if each in text and each not in prompt and each not in self._known_text
        }


def _spans(record: Encoded) -> Iterable[Tokens]:
    return ngrams(record.tokens.tolist(), SPAN)


def _lines(candidate: Candidate) -> set[str]:
    return {plain(candidate.text), *map(plain, candidate.text.split("\n"))}
