"""A convex learner behind a fixed affine map, such as a Pipeline's scalers."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxsec.core.learner import Cost, Learner
from jaxsec.core.numerics import PyTree
from jaxsec.models.convex.backbone import Backbone


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rescaled(Backbone):
    """`head` on `x @ matrix + shift`. It needs no network, and keeps the rows' precision."""

    matrix: PyTree = None  # [features, width], or [features] for a diagonal one
    shift: PyTree = None

    @classmethod
    def of(cls, head: Learner, matrix: PyTree, shift: PyTree) -> "Rescaled":
        return cls(None, head, matrix.shape[:1], matrix, shift)  # type: ignore[arg-type]

    def embed(self, x: jax.Array) -> jax.Array:
        matrix, shift = (jnp.asarray(array, x.dtype) for array in (self.matrix, self.shift))
        return (x @ matrix if matrix.ndim == 2 else x * matrix) + shift

    def reach(self, features: int) -> jax.Array:  # type: ignore[override]
        stretch = jnp.linalg.norm(jnp.reshape(self.matrix, (features, -1)), axis=1)
        return jnp.divide(self.head.reach(self._width()), jnp.where(stretch > 0, stretch, 1))

    def cost(self, rows: int, features: int, classes: int, validation_rows: int) -> Cost:
        # Unscaled columns can be too ill-conditioned for float32.
        cost = self.head.cost(rows, self._width(), classes, validation_rows)
        return cost._replace(float32_is_sound=False)

    def describe(self) -> dict[str, str | float]:
        return self.head.describe()

    def _width(self) -> int:
        return len(self.shift)
