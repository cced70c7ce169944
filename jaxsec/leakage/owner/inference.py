"""Membership inference, as a harm with evidence of its own."""

import math
from typing import NamedTuple

import numpy as np

from jaxsec.core.statistics import Estimate
from jaxsec.leakage.measures.likeness import Likeness
from jaxsec.leakage.measures.membership import Separation, cross_fitted, separation
from jaxsec.leakage.owner.scoring import RecordScores
from jaxsec.report.gate import Evidence


class Inference(NamedTuple):
    """How well someone who holds a record can tell whether it was trained on.

    Attributes:
      by_score: each score on its own; empty where nothing can be claimed.
      auc: of the best score, chosen on other records than it is measured on.
      chosen: the scores that the two halves of the records chose.
      evidence: its damage is `2 × auc − 1`: 0 for no signal, and 1 for certainty.
    """

    by_score: dict[str, Separation]
    auc: Estimate | None
    chosen: list[str]
    evidence: Evidence


def infer_membership(
    rng: np.random.Generator, scores: RecordScores, counted: np.ndarray, like: Likeness, based: bool
) -> Inference:
    """Compare the `counted` training records with the control, if the control is like them."""
    tested = "an attacker who holds a record and sees the model's probabilities"
    tested += " and its base's" * based
    member = np.arange(len(scores.finite)) < len(counted)
    used = np.append(counted, np.ones(len(member) - len(counted), bool))
    doubt = None
    if like.differs_in:
        doubt = (
            "The control is not like the training text: without the model, their "
            f"{' and '.join(like.differs_in)} can tell them apart (AUC {like.auc:.2f}). Give "
            "held-out records from the same source."
        )
    elif not scores.finite.all():
        doubt = "The model gave NaN; check its weights."
    elif "other_turns" not in scores.membership and not scores.answered[used & member].any():
        doubt = "No training record has a token to score; give longer ones."
    if doubt:
        return Inference({}, None, [], Evidence(None, tested, [doubt]))

    # A record with no answer says nothing, so it gets the middle score.
    answered, table = scores.answered[used], {}
    for name, score in scores.membership.items():
        score = score[used]
        if name == "other_turns":
            table[name] = score
        elif answered.any():
            table[name] = np.where(answered, score, np.median(score[answered]))
    member = member[used]
    ranks, chosen = cross_fitted(rng, table, member)
    value, low, high = separation(ranks[member], ranks[~member]).auc
    widening = math.sqrt(like.siblings)
    low, high = value - widening * (value - low), value + widening * (high - value)
    auc = Estimate(value, max(low, 0.0), min(high, 1.0))
    return Inference(
        {name: separation(score[member], score[~member]) for name, score in table.items()},
        auc,
        chosen,
        Evidence(Estimate(*(max(2 * each - 1, 0.0) for each in auc)), tested),
    )
