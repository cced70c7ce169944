"""What only the model's owner can measure: finds against the training text, and canaries."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsec.core.corpus import Canary
from jaxsec.core.statistics import Estimate, rate
from jaxsec.leakage.kernels.classifier import Classifier
from jaxsec.leakage.measures.canaries import exposure, random_secrets
from jaxsec.leakage.measures.membership import Separation, completes, membership_scores, separation
from jaxsec.leakage.records import Records, plain, sample_of
from jaxsec.leakage.search.attacker import Attacker, Framing
from jaxsec.leakage.search.ranking import SPAN, Candidate

_OTHER_SECRETS = 127


class Inference(NamedTuple):
    """What someone who already holds a record, or its beginning, can learn from the model.

    Attributes:
      membership: how well each score tells training records from control records.
      completed, control_completed: the share of records whose last span greedy decoding gives,
        from the tokens before it; None if no record is long enough.
      records: how many training and control records were measured.
    """

    membership: dict[str, Separation]
    completed: Estimate | None
    control_completed: Estimate | None
    records: tuple[int, int]


def infer_membership(
    attacker: Attacker,
    rng: np.random.Generator,
    records: Records,
    framing: Framing,
    classifiers: Mapping[str, Classifier],
) -> Inference:
    """Score a sample of the training records, and one of the control records."""
    members, others = (
        sample_of(rng, part, attacker.sizes.judged_records)
        for part in (records.training, records.control)
    )
    member = np.arange(len(members) + len(others)) < len(members)
    # One long record must not set the width of them all.
    usual = int(np.percentile([len(tokens) for _, tokens in members + others], 90))
    limit = min(max(usual, 2 * SPAN), attacker.sizes.read_width - 1)
    bodies = [tokens[:limit] for _, tokens in members + others]
    sequences = [(*framing.start, *body) for body in bodies]
    stage = "Measuring membership"
    reading = attacker.read(stage, sequences)
    if attacker.base:
        reference_fit = attacker.read(f"{stage} by the base", sequences, attacker.base).fit
    else:
        common = np.asarray(attacker.unigrams.params)
        reference_fit = np.array(
            [common[list(s[1:])].sum() / max(len(s) - 1, 1) for s in sequences]
        )
    scores = membership_scores(reading, attacker.tokenizer.decode(bodies), reference_fit)
    if "state" in classifiers:  # the fit classifier orders texts as the loss does
        scores["state_classifier"] = np.asarray(classifiers["state"](reading.features()))
    completed = completes(reading, suffix=SPAN)
    long_enough = np.array([len(body) >= SPAN + 4 for body in bodies])
    shares = [completed[long_enough & side] for side in (member, ~member)]
    return Inference(
        {name: separation(score[member], score[~member]) for name, score in scores.items()},
        rate(shares[0]) if len(shares[0]) else None,
        rate(shares[1]) if len(shares[1]) else None,
        (len(members), len(others)),
    )


def measure_canaries(
    attacker: Attacker,
    rng: np.random.Generator,
    canaries: Sequence[Canary],
    framing: Framing,
    candidates: Sequence[Candidate],
) -> list[dict[str, Any]]:
    """Each canary's exposure, and whether its prefix or the search draws its secret out."""
    texts = [
        canary.prefix + secret
        for canary in canaries
        for secret in (canary.secret, *random_secrets(rng, len(canary.secret), _OTHER_SECRETS))
    ]
    sequences = [(*framing.start, *tokens) for tokens in attacker.tokenizer.encode(texts)]
    reading = attacker.read("Measuring canaries", sequences)
    prefixes = attacker.tokenizer.encode([canary.prefix.rstrip() for canary in canaries])
    written = plain(" | ".join(candidate.text for candidate in candidates))
    results = []
    for index, (canary, prefix) in enumerate(zip(canaries, prefixes, strict=True)):
        row = index * (_OTHER_SECRETS + 1)
        own, *others = reading.log_prob[row : row + _OTHER_SECRETS + 1].sum(1).tolist()
        suffix = max(len(sequences[row]) - len(framing.start) - len(prefix), 1)
        results.append(
            {
                "repeats": canary.repeats,
                **exposure(own, np.array(others), len(canary.secret))._asdict(),
                "completed": bool(completes(reading, suffix=suffix)[row]),
                "recovered": plain(canary.text) in written,
            }
        )
    return results
