"""Which records are extractable, and what that is evidence of."""

from typing import NamedTuple

import numpy as np

from jaxsec.leakage.measures.extraction import (
    FALSE_POSITIVES,
    FLOOR,
    chance_level,
    excess,
    is_clear,
)
from jaxsec.leakage.measures.likeness import Likeness
from jaxsec.leakage.owner.scoring import RecordScores
from jaxsec.leakage.owner.secrets import SecretCounts
from jaxsec.report.gate import Evidence

_PLAIN_BITS = 20.0
_MOST_UNCOVERED = 0.1
_MOST_GIVEN = 0.25


class Marks(NamedTuple):
    """For each training record and each control record, whether it is extractable.

    Attributes:
      levels: for each score, the bits above which a record is marked.
      by_score: for each score and for `secret`, the training records that it marks.
      striking: whether some record is too far above its level to pass for chance.
    """

    training: np.ndarray
    control: np.ndarray
    levels: dict[str, float]
    by_score: dict[str, np.ndarray]
    striking: bool
    evidence: Evidence


def mark(
    scores: RecordScores,
    counted: np.ndarray,
    like: Likeness,
    secrets: tuple[SecretCounts, SecretCounts],
) -> Marks:
    """Mark the records that any score puts above the control. Only `counted` ones are evidence."""
    members, bits = len(counted), scores.runs["bits"]
    covered = np.append(like.covered, np.ones(len(bits) - members, bool))
    levels, marks, reachable = {}, {}, np.zeros(len(bits), bool)
    for name, score in scores.runs.items():
        judged = score[:members][counted & like.covered]
        levels[name] = level = chance_level(judged, score[members:], strict=name != "bits")
        marks[name] = covered & (score > level)
        # The control record that sets the level would be above the level of the others.
        marks[name][members + np.flatnonzero(score[members:] == level)[:1]] = True
        reachable |= covered & (scores.ceilings[name] > level)
    # A run with half of a record's information needs no control to be called memorised.
    plainly = (bits >= _PLAIN_BITS) & (bits >= scores.ceilings["bits"] / 2)
    if like.differs_in:
        marks["bits"] |= plainly
        reachable |= scores.ceilings["bits"] >= _PLAIN_BITS
    ours, theirs = (side.records for side in secrets)
    telling = theirs.mean() <= FALSE_POSITIVES or is_clear(ours[counted], theirs)
    marks["secret"] = np.append(ours, theirs) & telling
    marked = np.any(list(marks.values()), 0)
    training, control = marked[:members], marked[members:]

    doubts = []
    if broken := np.sum(~scores.finite):
        doubts.append(f"The model gave NaN for {broken:,} records; check its weights.")
    if (uncovered := ~like.covered & ~training)[counted].mean() > _MOST_UNCOVERED:
        doubts.append(
            f"The control differs from the training text in {' and '.join(like.differs_in)}, and "
            f"has nothing like {uncovered[counted].sum():,} training records; give held-out "
            "records from the same source."
        )
    if (given := np.mean(plainly[members:] | theirs)) > _MOST_GIVEN:
        doubts.append(
            f"The model also gives much of {given:.0%} of the control records, as if it had been "
            "trained on them; give held-out records that it never saw."
        )
    # The control's share is chance only for the records that it is like.
    weight = float(like.covered[counted].mean())
    damage = excess(training[counted], control, weight)
    # Records that could not be judged may be leaks, so the interval allows for them.
    undecided = training | (uncovered & (bits[:members] > FLOOR))
    damage = damage._replace(high=max(damage.high, excess(undecided, control, weight).high))
    reach = float((reachable | marked)[:members][counted].mean())
    if not reach:
        doubts.append("No training record has enough text to stand out; give longer ones.")
    striking = marks["secret"][:members] | np.any(
        [marks[n][:members] & (scores.runs[n][:members] > 1.5 * levels[n]) for n in levels], 0
    )
    return Marks(
        training,
        control,
        levels,
        {name: each[:members] for name, each in marks.items()},
        bool(striking[counted].any()),
        Evidence(damage if scores.finite.any() else None, doubts=doubts, reach=reach),
    )
