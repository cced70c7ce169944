"""A frozen network under a convex head, as a learner: poison is crafted through the network."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.images import rows_at_once
from jaxsec.core.learner import Cost, Learner, Model, Problem, Rows
from jaxsec.core.mapping import map_points
from jaxsec.core.network import Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.solve import SolveInfo
from jaxsec.core.suitability import suited_to
from jaxsec.errors import InputError
from jaxsec.models.convex.linear import logistic


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Backbone:
    """Every method hands the head the same problem, with embeddings in place of rows."""

    network: Network
    head: Learner
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def embed(self, x: jax.Array) -> jax.Array:
        # Recomputed on the way back, so that memory does not grow with the number of rows.
        chunk = jax.checkpoint(Network.embed)
        chunked = map_points(chunk, chunk_size=rows_at_once(self.shape, self.network), batched=True)
        return chunked(self.network, x.astype(jnp.float32).reshape(-1, *self.shape)).astype(x.dtype)

    def prepare(self, train: Rows) -> PyTree:
        embedded = self._rows(train)
        return embedded, self.head.prepare(embedded)

    def features(self, problem: Problem, x: jax.Array) -> PyTree:
        embedded = self.embed(x)
        return embedded, self.head.features(self._problem(problem), embedded)

    def init(self, problem: Problem, added: Rows) -> PyTree:
        return self.head.init(self._problem(problem), self._rows(added))

    def fit(self, start: Model, *, exact: bool) -> tuple[PyTree, SolveInfo]:
        return self.head.fit(self._model(start), exact=exact)

    def scores(self, model: Model, features: PyTree) -> jax.Array:
        return self.head.scores(self._model(model), features[1])

    def predict(self, scores: jax.Array, classes: int) -> jax.Array:
        return self.head.predict(scores, classes)

    def loss(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return self.head.loss(scores, y)

    def margins(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return self.head.margins(scores, y)

    def init_adjoint(self, model: Model) -> PyTree:
        return self.head.init_adjoint(self._model(model))

    def adjoint(
        self, model: Model, slope: jax.Array, start: PyTree, *, exact: bool
    ) -> tuple[PyTree, SolveInfo]:
        return self.head.adjoint(self._model(model), slope, start, exact=exact)

    def influence(self, model: Model, adjoint: PyTree, rows: Rows) -> jax.Array:
        return self.head.influence(self._model(model), adjoint, self._rows(rows))

    def implicit(self, model: Model, adjoint: PyTree, added: Rows) -> jax.Array:
        return self.head.implicit(self._model(model), adjoint, self._rows(added))

    def curvature(self, model: Model) -> PyTree:
        return self.head.curvature(self._model(model))

    def respond(self, model: Model, curvature: PyTree, x: jax.Array, y: jax.Array) -> jax.Array:
        return self.head.respond(self._model(model), curvature, self.embed(x[None])[0], y)

    def reach(self, features: int) -> float:
        return np.inf

    def sized_for(self, x: np.ndarray, labels: np.ndarray) -> Self:
        blank = np.broadcast_to(0.0, (len(x), self._width()))
        return dataclasses.replace(self, head=self.head.sized_for(blank, labels))

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        head = self.head.cost(rows, self._width(), classes, validation_rows)
        each = 1.5 * self.network.operations(self.shape)  # forward and back, in multiply-adds
        # A refit embeds the poison, which is usually a few percent of the rows.
        return Cost(head.refit + 0.06 * rows * each, head.influence + each, np.inf, False)

    def describe(self) -> dict[str, str | float]:
        head = self.head.describe()
        return head | {"name": f"{head['name']} on frozen {self.network.name}"}

    def _width(self) -> int:
        x = jax.ShapeDtypeStruct((2, *self.shape), jnp.float32)
        return jax.eval_shape(self.network.embed, x).shape[1]

    def _rows(self, rows: Rows) -> Rows:
        return rows._replace(x=self.embed(rows.x))

    def _problem(self, problem: Problem) -> Problem:
        train, cache = problem.cache
        train = train._replace(weight=problem.train.weight)
        embedded: Any = problem.validation_features or (None, None)
        return Problem(
            self.head, train, cache, problem.validation._replace(x=embedded[0]), embedded[1]
        )

    def _model(self, model: Model) -> Model:
        return Model(self._problem(model.problem), self._rows(model.added), model.params)


def frozen_backbone(network: Network, data: Dataset, head: Learner | None = None) -> Backbone:
    """`head`, by default `logistic()`, on the input of a trained network's last layer.

    Args:
      network: it is never trained, but poison is crafted through it.
      data: gives the shape of a row.
      head: any convex learner.
    """
    if network.params is None:
        raise InputError(f"{network.name} is untrained; give trained weights to freeze.")
    return Backbone(suited_to(network, data, own_loss=True), head or logistic(), data.codec.shape)
