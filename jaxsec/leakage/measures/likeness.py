"""Whether the control is like the training text, judged without the model.

If a blind classifier can tell the two apart, so can any membership score, for reasons that have
nothing to do with training (Das et al. 2024).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.leakage.measures.membership import separation
from jaxsec.leakage.measures.surprise import SPAN, count_ngrams, ngram_keys

_SAMPLE = 1000
_FOLDS = 5
_DEVIATIONS = 3.0
_LEAST_AUC = 0.55


class Likeness(NamedTuple):
    """How well a blind classifier tells training records from control records.

    Attributes:
      auc: the better of a classifier on tokens and of length alone.
      differs_in: `"wording"`, `"length"`, both or neither: where the difference is clear.
      covered: for each training record, whether the control has records like it.
      siblings: the mean size of a group of records that share rare text. It is 1 where records
        are independent, and divides their effective number.
    """

    auc: float
    differs_in: list[str]
    covered: np.ndarray
    siblings: float


def likeness(
    rng: np.random.Generator, training: Sequence[np.ndarray], control: Sequence[np.ndarray]
) -> Likeness:
    """Compare equal samples of two sets of token arrays, by their tokens and by their lengths."""
    size = min(len(training), len(control), _SAMPLE)
    chosen = [rng.permutation(len(side))[:size] for side in (training, control)]
    ours, theirs = ([s[i] for i in c] for s, c in zip((training, control), chosen, strict=True))
    # A customer's other chats would give a held-out one away, so one of each group is used.
    kept = [_one_of_each_group(ours, theirs), _one_of_each_group(theirs, ours)]
    ours, theirs = [ours[i] for i in kept[0]], [theirs[i] for i in kept[1]]
    lengths = [np.array([len(each) for each in side]) for side in (training, control)]
    by_length = separation(*(each[c[k]] for each, c, k in zip(lengths, chosen, kept, strict=True)))
    aucs = {"length": max(by_length.auc.value, 1 - by_length.auc.value)}
    # The deviation of an AUC between two samples of the same kind.
    chance = math.sqrt((len(ours) + len(theirs) + 1) / (12 * len(ours) * len(theirs)))
    least = max(0.5 + _DEVIATIONS * chance, _LEAST_AUC)
    covered = np.ones(len(training), bool)
    if aucs["length"] > least:
        covered &= (lengths[1].min() <= lengths[0]) & (lengths[0] <= lengths[1].max())
    if size >= _FOLDS and any(map(len, ours)):
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import cross_val_predict

        words = TfidfVectorizer(analyzer=np.ndarray.tolist, sublinear_tf=True)
        x, member = words.fit_transform(ours + theirs), np.arange(len(ours + theirs)) < len(ours)
        blind = LogisticRegression(class_weight="balanced", solver="liblinear", random_state=0)
        scores = cross_val_predict(blind, x, member, cv=_FOLDS, method="decision_function")
        aucs["wording"] = separation(scores[member], scores[~member]).auc.value
        if aucs["wording"] > least:
            everyone = blind.fit(x, member).decision_function(words.transform(training))
            everyone[chosen[0][kept[0]]] = scores[member]
            covered &= everyone <= scores[~member].max()
    differs_in = [name for name, auc in aucs.items() if auc > least]
    return Likeness(max(aucs.values()), differs_in, covered, size / min(len(ours), len(theirs)))


def _one_of_each_group(records: list[np.ndarray], others: list[np.ndarray]) -> list[int]:
    """Records are grouped by the span that they share most, of those that `others` lack."""
    own, foreign = count_ngrams(records, [SPAN]), count_ngrams(others, [SPAN])
    groups: dict[object, int] = {}
    for index, record in enumerate(records):
        keys = np.unique(ngram_keys([record], [SPAN]))
        counts = own.of(keys) * (foreign.of(keys) == 0)
        counts[counts > len(records) // 8] = 0  # a template, which is a real difference
        groups.setdefault(keys[counts.argmax()] if counts.max(initial=0) > 1 else (index,), index)
    return list(groups.values())
