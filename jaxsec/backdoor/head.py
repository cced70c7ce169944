"""The last layer: a logistic regression on a network's embeddings, fitted to its optimum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxsec.core.newton import hessian_product, minimize
from jaxsec.core.numerics import precise
from jaxsec.core.solve import SolveInfo, solve

_PRECONDITIONED_WIDTH = 2048


class Head(NamedTuple):
    """Logits are `embedding @ kernel + bias`."""

    kernel: jax.Array
    bias: jax.Array


class HeadProblem(NamedTuple):
    """scikit-learn's `LogisticRegression(C)`, on embeddings that are centred and share one scale.

    Weights are one `[width + 1, classes]` matrix, with the bias last. The scale makes `C` mean the
    same for every network. Poison changes neither it nor the centre.
    """

    inputs: jax.Array  # [rows, width + 1]
    labels: jax.Array
    centre: jax.Array
    scale: jax.Array
    C: ArrayLike

    @classmethod
    def of(cls, embeddings: jax.Array, labels: jax.Array, C: ArrayLike) -> "HeadProblem":
        centre = embeddings.mean(axis=0)
        scale = jnp.sqrt(jnp.mean((embeddings - centre) ** 2))
        problem = cls(embeddings, labels, centre, jnp.where(scale > 0, scale, 1), C)
        return problem._replace(inputs=problem.encode(embeddings))

    def encode(self, embeddings: jax.Array) -> jax.Array:
        return jnp.pad((embeddings - self.centre) / self.scale, ((0, 0), (0, 1)), constant_values=1)

    def with_rows(self, index: jax.Array, embeddings: jax.Array) -> "HeadProblem":
        """The same problem, with other embeddings in the rows `index`."""
        return self._replace(inputs=self.inputs.at[index].set(self.encode(embeddings)))

    def objective(self, weights: jax.Array) -> jax.Array:
        loss = cross_entropy(weights, self.inputs, self.labels)
        # Adding one number to every bias changes no prediction; the last term pins that number.
        return loss + jnp.sum(weights[:-1] ** 2) / (2 * self.C) + jnp.sum(weights[-1]) ** 2

    @precise
    def solve(
        self, weights: jax.Array, b: jax.Array, start: jax.Array | None = None
    ) -> tuple[jax.Array, SolveInfo]:
        """`H⁻¹b`, loosely: both Newton steps and sign steps need only its direction."""
        width = len(weights)
        inverse = None
        if width <= _PRECONDITIONED_WIDTH:
            chance = jax.nn.softmax(self.inputs @ weights)
            gram = (self.inputs.T * jnp.mean(chance * (1 - chance), axis=1)) @ self.inputs
            inverse = jnp.linalg.inv(gram + jnp.eye(width, dtype=gram.dtype) / self.C)
        return solve(
            hessian_product(self.objective, weights),
            b,
            rtol=0.03,
            max_steps=200,
            start=start,
            precondition=lambda residual: residual if inverse is None else inverse @ residual,
        )

    def fit(self, start: jax.Array, rtol: float | None = None) -> tuple[jax.Array, SolveInfo]:
        return minimize(self.objective, start, solve_hessian=self.solve, rtol=rtol)

    @precise
    def head(self, weights: jax.Array) -> Head:
        """The same classifier, on embeddings as the network gives them."""
        kernel = weights[:-1] / self.scale
        return Head(kernel, weights[-1] - self.centre @ kernel)


def cross_entropy(weights: jax.Array, inputs: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(inputs @ weights, labels).sum()
