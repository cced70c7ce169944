"""Splits each class in two by its features, and drops the smaller part."""

import dataclasses

import numpy as np

from jaxsec.defences.by_class import ByClass
from jaxsec.settings import Range, count, setting

_RESTARTS = 10


@dataclasses.dataclass(frozen=True)
class ActivationClustering(ByClass):
    """Chen et al. (2018): 2-means on each class's leading principal components."""

    dimensions: int = setting(10, "how many principal components are kept", count())
    largest: float = setting(
        0.5, "keep a cluster that is more than this share of its class", Range(0, 0.5, above=True)
    )

    def within_class(self, features: np.ndarray) -> np.ndarray:
        from sklearn.cluster import KMeans
        from sklearn.decomposition import PCA

        reduced = PCA(min(self.dimensions, *features.shape), random_state=0).fit_transform(features)
        cluster = KMeans(2, n_init=_RESTARTS, random_state=0).fit_predict(reduced)
        smaller = cluster == np.bincount(cluster).argmin()
        return smaller & (smaller.mean() <= self.largest)
