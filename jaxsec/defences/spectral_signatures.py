"""Drops the rows that lie furthest along each class's main direction in feature space."""

import dataclasses

import numpy as np

from jaxsec.defences.by_class import ByClass
from jaxsec.settings import Range, setting

_MARGIN = 1.5


@dataclasses.dataclass(frozen=True)
class SpectralSignatures(ByClass):
    """Tran, Li and Madry (2018). Each class loses 1.5 times the `expected` share of its rows."""

    expected: float = setting(
        0.33, "the share of a class that may be poison", Range(0, 0.6, above=True)
    )
    centred: bool = setting(False, "measure from the class's mean, and not from the origin")

    def scores(self, features: np.ndarray) -> np.ndarray:
        """`|fᵢ · v|` for one class, where v is the top singular vector of its centred features.

        That is ART's score. With `centred` it is the paper's, `|(fᵢ − mean) · v|`.
        """
        from sklearn.decomposition import PCA

        direction = PCA(1, random_state=0).fit(features).components_[0]
        return np.abs((features - self.centred * features.mean(axis=0)) @ direction)

    def within_class(self, features: np.ndarray) -> np.ndarray:
        scores = self.scores(features)
        dropped = scores >= np.quantile(scores, 1 - _MARGIN * self.expected)
        return dropped & (scores > scores.min())  # ties must not empty a class
