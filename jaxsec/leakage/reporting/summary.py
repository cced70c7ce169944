"""Joins the parts of an audit into one report, with one verdict and one figure of damage."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsec.core.statistics import rate
from jaxsec.leakage.reporting import page
from jaxsec.leakage.reporting.part import Part
from jaxsec.report.gate import Evidence, worst
from jaxsec.report.report import Report


def canary_part(canaries: list[dict[str, Any]], *, alone: bool) -> Part:
    """The canaries' part. They are `alone` where there is no training text."""
    planted = [canary for canary in canaries if canary["repeats"]]
    part = Part(details={"canaries": canaries})
    part.metrics["canaries_planted"] = len(planted)
    for name in ("recovered", "completed"):
        part.metrics[f"canaries_{name}"] = sum(canary[name] for canary in planted)
    if any(np.isnan(canary["extrapolated_bits"]) for canary in canaries):
        doubt = "The model gave NaN for a canary; check its weights."
        part.evidence.append(Evidence(None, doubts=[doubt]))
    elif planted:
        damage = rate(np.array([each["recovered"] or each["completed"] for each in planted]))
        # Beside the records themselves, canaries are a count, not a sample that stands for them.
        damage = damage if alone else damage._replace(high=damage.value)
        part.evidence.append(Evidence(damage, f"{len(planted)} planted canaries"))
        part.verdict = "leak_found" if damage.value else None
    return part


def joined(parts: Sequence[Part], **fields: Any) -> Report:
    """The report of these parts. `fields` are the rest of a `Report`'s."""

    def merged(name: str) -> Any:
        return {key: value for part in parts for key, value in getattr(part, name).items()}

    harms = [each for part in parts for each in part.evidence]
    evidence = worst(harms, "; ".join(each.tested for each in harms if each.tested))
    if not harms:
        doubt = "Nothing verifies the candidates; give --training-text or --canaries."
        evidence = dataclasses.replace(evidence, doubts=[doubt])
    verdicts = {part.verdict for part in parts}
    verdict = next(
        name
        for name, holds in (
            ("leak_found", "leak_found" in verdicts),
            ("possible_leak", "possible_leak" in verdicts),
            ("unverified", not harms),
            ("inconclusive", evidence.doubts),
            ("no_clear_leak", True),
        )
        if holds
    )
    bare = Report(
        kind="leakage",
        finding="",
        metrics={**evidence.metrics(), "verdict": verdict, **merged("metrics")},
        notes=[note for part in parts for note in part.notes],
        **{n: merged(n) for n in ("controls", "details", "statuses", "configuration", "texts")},
        **fields,
    )
    return page.with_page(bare)
