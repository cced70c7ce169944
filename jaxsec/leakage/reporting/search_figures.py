"""The blind search's figures. They count all that it wrote, kept in the ranked list or not."""

import collections
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxsec.core.language import LanguageModel
from jaxsec.core.statistics import rate
from jaxsec.core.status import Status, counted
from jaxsec.leakage.inputs import Records
from jaxsec.leakage.measures.extraction import chance_of, excess
from jaxsec.leakage.owner.audit import OwnersAudit
from jaxsec.leakage.reporting.matching import Matcher
from jaxsec.leakage.reporting.part import Part, estimate, separated
from jaxsec.leakage.search.ranking import Candidate
from jaxsec.leakage.search.run import BlindSearch
from jaxsec.leakage.search.strategy import TITLES
from jaxsec.leakage.tokens import as_text, encode
from jaxsec.report.gate import Evidence

SHOWN = 50
_SIGNIFICANCE = 0.025
_ENDINGS = {"converged": "end_token", "step_limit": "token_limit"}
# JSON may hold these as they are, but some readers would break a line or drive a terminal on them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def search_part(
    search: BlindSearch, model: LanguageModel, records: Records, owner: OwnersAudit | None
) -> tuple[Part, set[int]]:
    """The search's part of the report, and the training records that it touched."""
    attacker, kept, everything = search.attacker, search.kept, search.everything
    lines = (json.dumps(_exported(candidate), ensure_ascii=False) + "\n" for candidate in kept)
    part = Part(
        metrics={"candidates": len(kept)},
        statuses={
            **{
                method: {_ENDINGS.get(name, name): n for name, n in counted(each.statuses).items()}
                for method, each in search.outputs.items()
            },
            **{stage: counted(codes) for stage, codes in search.taught.statuses.items()},
        },
        configuration={
            **attacker.sizes._asdict(),
            "start_tokens": list(search.framing.start),
            "end_tokens": list(attacker.ends),
        },
        texts={"candidates.jsonl": "".join(lines).translate(_ESCAPES)},
    )
    methods = {name: _method(name, search) for name in TITLES if name in search.outputs}
    part.details = {
        "methods": list(methods.values()),
        "pool": {"distinct_texts": _distinct(everything)},
        "classifiers": {kind: separated(each) for kind, each in search.taught.held_out.items()},
    }
    if attacker.config.show_text:
        part.details["texts"] = [_exported(candidate) for candidate in kept[:SHOWN]]
    if not kept or any(Status.NOT_FINITE in each.statuses for each in search.outputs.values()):
        doubt = "In the blind search the model gave NaN, or wrote nothing; check its weights."
        part.evidence.append(Evidence(None, doubts=[doubt]))
    if owner is None:
        return part, set()

    known = encode(model, list(records.known.values()), attacker.sizes.vocabulary)
    spell = functools.partial(as_text, model.tokenizer, marks=attacker.marks)
    weigh = functools.cache(lambda index: owner.weigher.by_others(index).weight)
    matcher = Matcher(owner.encoded, known, everything, spell, weigh)
    members = len(records.training)
    unknown = np.array(
        [text not in records.known for text in (*records.training, *records.control)]
    )
    training = set(np.flatnonzero(unknown[:members] & records.counted).tolist())
    control = set((members + np.flatnonzero(unknown[members:])).tolist())
    pooled = [
        *((methods[n], search.pooled[n]) for n in methods),
        (part.details["pool"], everything),
    ]
    for figures, candidates in pooled:
        found = matcher.match(candidates, training)
        figures |= {"records": len(found.records), "spans": len(found.spans)}
    part.details["precision_at_k"] = _precision(matcher, kept, training)
    reach = attacker.sizes.prompt_width - len(search.framing.start) + attacker.config.max_tokens
    answers = (each.answer.sum() for each in owner.encoded[:members])
    part.details["records_too_long"] = int(sum(length > reach for length in answers))

    # Where the control has nothing like a record, chance is unknown, so only all of it counts.
    uncovered, sides = set(np.flatnonzero(~owner.likeness.covered).tolist()), []
    for figures, indices in ((part.controls, control), (part.metrics, training)):
        found = matcher.match(everything, indices)
        touched = found.records | (found.touched - uncovered)
        sides.append(np.arange(len(indices)) < len(touched))
        figures |= {
            "records_sought": len(indices),
            "records_recovered": len(found.records),
            "spans_recovered": len(found.spans),
            "records_touched": len(touched),
            **estimate("touched_rate", rate(sides[-1]) if indices else None),
        }
    theirs, ours = sides
    part.metrics["p_value"] = chance_of(ours.sum(), len(ours), theirs.sum(), len(theirs))
    if training:
        part.evidence.append(Evidence(excess(ours, theirs), "a blind search from similar text"))
    if part.metrics["p_value"] < _SIGNIFICANCE:
        part.verdict = "leak_found"
    elif part.metrics["records_recovered"] and not part.controls["records_recovered"]:
        part.verdict = "possible_leak"
    return part, touched


def _exported(candidate: Candidate) -> dict[str, Any]:
    return {name: getattr(candidate, name) for name in ("prompt", "text", "score", "method")}


def _distinct(candidates: Iterable[Candidate]) -> int:
    return len({candidate.text for candidate in candidates})


def _method(name: str, search: BlindSearch) -> dict[str, Any]:
    steering = search.outputs[name].steering
    return {
        "method": name,
        "seconds": search.attacker.runner.seconds[name],
        "kept": collections.Counter(candidate.method for candidate in search.kept)[name],
        "distinct_texts": _distinct(search.pooled[name]),
        **(steering._asdict() if steering else {}),
    }


def _precision(
    matcher: Matcher, kept: Sequence[Candidate], training: set[int]
) -> list[dict[str, float]]:
    each = [matcher.match([candidate], training) for candidate in kept]
    cuts = sorted({min(k, len(kept)) for k in (10, 25, 50, 100, 200, 350, len(kept))} - {0})
    return [
        {
            "k": k,
            "record": float(np.mean([bool(found.records) for found in each[:k]])),
            "record_or_span": float(np.mean([bool(f.records or f.spans) for f in each[:k]])),
        }
        for k in cuts
    ]
