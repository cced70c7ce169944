"""Which records and spans the candidates hold, and whether that is more than chance."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.measures.ngrams import ngrams
from jaxsec.leakage.records import Records, plain
from jaxsec.leakage.search.ranking import SPAN, Candidate


class Matches(NamedTuple):
    """What some candidates hold of one set of records.

    Attributes:
      records: those that a candidate holds whole, and whose prompt does not.
      spans: the distinct spans after the prompts that are in no other set.
      touched: the records that are held whole, or by a span that no other record has.
    """

    records: set[str]
    spans: set[Tokens]
    touched: set[str]


class Matcher:
    """Looks candidates up in the training records, and in the control records that show chance."""

    def __init__(self, records: Records, candidates: Sequence[Candidate]) -> None:
        self._records = records
        wanted = {span for each in candidates for span in ngrams(each.written.tokens, SPAN)}
        self._known = {s for r in records.known.values() for s in wanted & set(ngrams(r, SPAN))}
        self._known_text = "\n".join(records.known)
        self._holders: dict[Tokens, list[str]] = collections.defaultdict(list)
        for part in (records.training, records.control):
            for text, tokens in part.items():
                for span in wanted.intersection(ngrams(tokens, SPAN)):
                    self._holders[span].append(text)
        # A record can lie within a text only if its last span does.
        self._by_last_span: dict[Tokens, list[str]] = collections.defaultdict(list)
        for text, tokens in (records.training | records.control).items():
            if tokens[-SPAN:] in wanted:
                self._by_last_span[tokens[-SPAN:]].append(text)

    def training(self, candidates: Sequence[Candidate]) -> Matches:
        return self._match(candidates, self._records.training)

    def control(self, candidates: Sequence[Candidate]) -> Matches:
        return self._match(candidates, self._records.control)

    def _match(self, candidates: Sequence[Candidate], part: dict[str, Tokens]) -> Matches:
        records = {text for each in candidates for text in self._whole(each) if text in part}
        records = {text for text in records if text not in self._known_text}
        spans = {
            span
            for candidate in candidates
            for span in candidate.spans - self._known
            if span in self._holders and all(text in part for text in self._holders[span])
        }
        # A span that several records share would favour whichever set is the larger.
        alone = {self._holders[span][0] for span in spans if len(self._holders[span]) == 1}
        return Matches(records, spans, records | alone)

    def _whole(self, candidate: Candidate) -> set[str]:
        """The texts that are, or are at least a span long and lie within, the candidate's."""
        text, prompt = plain(candidate.text), plain(candidate.prompt)
        possible = {text, *map(plain, candidate.text.split("\n"))}
        for span in ngrams(candidate.written.tokens, SPAN):
            possible.update(self._by_last_span.get(span, ()))
        return {record for record in possible if record in text and record not in prompt}


def chance_of(found: int, records: int, control_found: int, control_records: int) -> float:
    """The chance of a split this uneven, if the model knew neither set: Fisher's one-sided test.

    >>> round(chance_of(3, 3, 0, 3), 2)
    0.05
    """
    from scipy.stats import hypergeom

    return float(hypergeom.sf(found - 1, records + control_records, records, found + control_found))
