"""What one part of an audit adds to its report."""

import dataclasses
from typing import Any

from jaxsec.core.statistics import Estimate
from jaxsec.leakage.measures.membership import Separation
from jaxsec.report.gate import Evidence


@dataclasses.dataclass
class Part:
    """Fields of a `Report`, with the `evidence` of each harm that counts toward its damage.

    `verdict` is `leak_found` or `possible_leak` where this part alone calls for one.
    """

    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    controls: dict[str, Any] = dataclasses.field(default_factory=dict)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    statuses: dict[str, Any] = dataclasses.field(default_factory=dict)
    configuration: dict[str, Any] = dataclasses.field(default_factory=dict)
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    evidence: list[Evidence] = dataclasses.field(default_factory=list)
    verdict: str | None = None


def estimate(name: str, figure: Estimate | None) -> dict[str, Any]:
    return {name: figure and figure.value, f"{name}_interval": figure and list(figure[1:])}


def separated(separation: Separation) -> dict[str, Any]:
    rates = {str(false): true for false, true in separation.true_positive_rates.items()}
    return {**estimate("auc", separation.auc), "true_positive_rate_at": rates}
