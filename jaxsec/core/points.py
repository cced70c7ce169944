"""What a sweep knows of a search from many initial points."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.numerics import PyTree


class PointSearch(NamedTuple):
    """A kernel to run from one random point after another.

    Attributes:
      kernel: `(shared, key) -> {name: array}` for one point. It gives a `score`, where higher is
        more damage, and may give a `status`. Single numbers become columns of the table, and
        larger arrays are kept for the best points. Searches share a compilation if they have the
        same kernel and shapes.
      shared: what all points need, such as an estimator and constraints.
      key: each point's key comes from this and the point's number.
      names: for columns that hold indices, what those stand for. The report breaks the scores
        down by these.
      export: on the host, turns the best points' arrays into the form in which they are saved.
    """

    kernel: Callable[[PyTree, jax.Array], dict[str, jax.Array]]
    shared: PyTree
    key: jax.Array
    names: Mapping[str, np.ndarray] = {}
    export: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]] = dict
