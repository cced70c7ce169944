"""The evidence of all a sweep's rows as one, for the gate."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxsec.core.statistics import Estimate
from jaxsec.report.gate import Evidence, worst
from jaxsec.sweep.chunks import Chunk

Harms = dict[str, Evidence]
"""By name. The main harm, which a report's `damage` gives, has the name `MAIN`."""

MAIN = ""
_MOST_DOUBTS, _MOST_TESTS = 5, 3
_FAILED = "A row failed; the table gives its error."
_BETWEEN_TESTS, _MORE_TESTS = " | ", "others, as table.csv gives them"


def stored(harms: Harms) -> dict[str, Any]:
    return {name: evidence.metrics() for name, evidence in harms.items()}


def restored(figures: Mapping[str, Any]) -> Harms:
    return {name: _orderly(Evidence.from_metrics(part)) for name, part in figures.items()}


def of_metrics(metrics: Mapping[str, Any]) -> Harms:
    """Of one report. A harm that has a gate of its own is a table within its metrics."""
    others = {k: v for k, v in metrics.items() if isinstance(v, Mapping) and "doubts" in v}
    return restored({MAIN: metrics, **others})


def of_chunk(chunk: Chunk) -> Harms:
    if "evidence" in chunk.record:
        return restored(chunk.record["evidence"])
    if "error" in chunk.rows:
        return {MAIN: Evidence(None, doubts=[_FAILED])}
    return of_metrics({"damage": float(chunk.rows["damage"][0])} if "damage" in chunk.rows else {})


def both(first: Harms, second: Harms) -> Harms:
    """Evidence that fails if either does, and passes only if both do."""
    if not first or not second:
        return first or second
    merged = {}
    for name in first | second:
        parts = [harms.get(name, Evidence(None)) for harms in (first, second)]
        tests = [*dict.fromkeys(t for p in parts for t in p.tested.split(_BETWEEN_TESTS) if t)]
        tests[_MOST_TESTS:] = [_MORE_TESTS] * (len(tests) > _MOST_TESTS)
        whole = worst(parts, _BETWEEN_TESTS.join(tests))
        merged[name] = dataclasses.replace(whole, doubts=whole.doubts[:_MOST_DOUBTS])
    return merged


def _orderly(evidence: Evidence) -> Evidence:
    """With no NaN, which `max` would keep or drop according to the order of the rows."""
    if evidence.damage is None or not math.isfinite(evidence.damage.value):
        return dataclasses.replace(evidence, damage=None)
    value, low, high = map(float, evidence.damage)
    low, high = -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high
    return dataclasses.replace(evidence, damage=Estimate(value, low, high))
