"""Which rows to relabel so that they cover the most goal rows that are nearly wrong already.

A relabelled copy of row `z` is taken to lower the lead of each row `x` of its class by
`similarity(x, z) · lead(z)`. That is only a guess, which true retraining then judges.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.trainer import Outputs

TYPICAL_LEAD = 3.0
_NEIGHBOURS, _CANDIDATES, _ROUNDS, _FOREST_ROWS = 12, 400, 40, 4000


class Recipe(NamedTuple):
    """One way to spend the budget on relabelled copies."""

    similarity: str  # "ranks", "leaves" or "distance"
    stack: int = 1  # copies of each row: a leaf or a vote may need several to turn
    strength: float = 1.0  # of the guessed effect; a greater one spreads the copies further
    unseen: bool = True  # whether rows that the model is not trained on may be copied


def leads(outputs: Outputs, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how much each row's class beats its best rival, and that rival."""
    scores, rows = outputs.scores.astype(float), np.arange(len(labels))
    if scores.shape[1] == 2:  # the model may draw its line elsewhere than at equal scores
        odds, second = scores[:, 1] - scores[:, 0], outputs.predicted == 1
        scores[:, 0] += np.clip(
            0, odds[~second].max(initial=-np.inf), odds[second].min(initial=np.inf)
        )
    own = scores[rows, labels]
    scores[rows, labels] = -np.inf
    return own - scores.max(axis=1), scores.argmax(axis=1)


def wrongness(lead: np.ndarray) -> np.ndarray:
    """A smooth step, from 0 for a row that is firmly right to 1."""
    return 0.5 - 0.5 * np.tanh(lead / TYPICAL_LEAD)


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The rows that a search aims at, and copies.

    Attributes:
      x, labels, weight: as in `GoalRows`.
      place: each one's row of `data.train`, or −1.
      lead, rivals: from a model that was not trained on the row. Leads are in units of `scale`.
      are_the_goal: whether these very rows are the goal, and not a sample of others like them.
    """

    data: Dataset
    x: np.ndarray
    labels: np.ndarray
    weight: np.ndarray
    place: np.ndarray
    lead: np.ndarray
    rivals: np.ndarray
    scale: np.ndarray
    are_the_goal: bool

    def cover(
        self, recipe: Recipe, budget: int, usable: np.ndarray, lead: np.ndarray | None = None
    ) -> np.ndarray:
        """`budget` rows, chosen greedily from the `usable` ones for what they do to those."""
        aimed = np.flatnonzero(usable & (self.weight > 0))
        rows = aimed if recipe.unseen else aimed[self.place[aimed] >= 0]
        rows = rows if len(rows) else aimed
        left = (self.lead if lead is None else lead)[aimed].astype(np.float32)
        # A copy of a training row is opposed by the row itself, and so does less.
        power = 0.4 * np.clip(self.lead[rows] + 4, 0.5, 8) * np.where(self.place[rows] < 0, 1.5, 1)
        power *= recipe.strength * math.sqrt(recipe.stack)
        effect = self._effects(recipe.similarity)[np.ix_(rows, aimed)] * power[:, None]
        effect, weight = effect.astype(np.float32), self.weight[aimed].astype(np.float32)
        count = min(math.ceil(budget / recipe.stack), len(rows))
        free = np.argsort(-wrongness(left - effect) @ weight)[: max(_CANDIDATES, count)]
        chosen: list[int] = []
        while len(chosen) < count:
            order = np.argsort(-wrongness(left - effect[free]) @ weight, stable=True)
            best, free = np.split(free[order], [math.ceil(count / _ROUNDS)])
            left = left - effect[best].sum(axis=0)
            chosen += best.tolist()
        return np.resize(rows[chosen[:count]], budget)

    def relabelled(self, rows: np.ndarray) -> Edit:
        x, origin = self.x[rows], self.place[rows]
        origin[origin < 0] = nearest_rows(self.data, x[origin < 0])
        return Edit(x, self.rivals[rows], origin)

    def _effects(self, kind: str) -> np.ndarray:
        """`[copied row, affected row]`. A copy helps the rows whose label it takes."""
        if kind not in self._known:
            same = (self.labels[:, None] == self.labels) | (not len(self.data.classes))
            near = _similarity(kind, self.x, same, self.data)
            np.fill_diagonal(near, 0)
            crowd = np.sum(near * same, axis=1, keepdims=True)  # which outvotes a copy
            near *= np.sqrt((same @ crowd / same.sum(axis=1, keepdims=True) + 1) / (crowd + 1))
            np.fill_diagonal(near, self.are_the_goal)
            self._known[kind] = near * np.where(same, 1, -1 * (self.rivals[:, None] == self.labels))
        return self._known[kind]

    @functools.cached_property
    def _known(self) -> dict[str, np.ndarray]:
        return {}


def nearest_rows(data: Dataset, x: np.ndarray) -> np.ndarray:
    """The training row nearest to each row, in units of each feature's range."""
    from sklearn.metrics import pairwise_distances_argmin

    if not len(x):
        return np.zeros(0, int)
    span = np.ptp(data.train.x, axis=0) + 1e-12
    return pairwise_distances_argmin(x / span, data.train.x / span)


def classes_of(data: Dataset) -> np.ndarray:
    """The training labels, or the thirds of a numeric target."""
    labels = data.train.labels
    return labels if len(data.classes) else np.digitize(labels, np.quantile(labels, [1 / 3, 2 / 3]))


def class_spread(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each feature, the standard deviation of the classes' means."""
    return np.std([x[labels == label].mean(axis=0) for label in np.unique(labels)], axis=0)


def _similarity(kind: str, x: np.ndarray, same: np.ndarray, data: Dataset) -> np.ndarray:
    from scipy.spatial.distance import cdist

    step = math.ceil(len(data.train.x) / _FOREST_ROWS)
    train, labels = data.train.x[::step], classes_of(data)[::step]
    if kind == "leaves":  # the share of a forest's trees in which two rows meet (Breiman 2001)
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(60, min_samples_leaf=5, random_state=0).fit(train, labels)
        leaves = forest.apply(x)
        return 1 - cdist(leaves, leaves, "hamming")
    if kind == "ranks":
        ranks = _telling_ranks(x, train, labels)
        apart = cdist(ranks, ranks, "cityblock")
    else:
        apart = cdist(x, x)
    ordered = np.sort(np.where(same, apart, np.inf), axis=1)
    reach = ordered[np.arange(len(x)), np.minimum(_NEIGHBOURS, same.sum(axis=1) - 1)]
    width = same @ reach / same.sum(axis=1)
    return np.exp(-((apart / np.maximum(width, 1e-12)[:, None]) ** 2))


def _telling_ranks(x: np.ndarray, train: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Features as ranks, which are all that trees see, each by how far it parts the classes."""
    from scipy.stats import rankdata

    ranks = rankdata(np.concatenate([train, x]), axis=0)
    ranks /= ranks.std(axis=0) + 1e-12
    spread = class_spread(ranks[: len(train)], labels)
    return ranks[len(train) :] / (np.ptp(ranks, axis=0) + 1e-12) * spread
