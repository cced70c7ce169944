"""Sums of large results over batches, such as gradients, in memory that does not grow with them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import PyTree, take


def sum_points(
    function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, points: PyTree, mesh: Mesh | None
) -> PyTree:
    """`Σ function(shared, point)`. Each device of `mesh` adds up an equal share, one at a time.

    >>> int(sum_points(lambda scale, x: scale * x, 10, jnp.arange(4), None))
    60
    """

    def share(shared: PyTree, own: PyTree) -> PyTree:
        each = jax.jit(function)  # traced once for both its shapes and its body
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(each, shared, take(own, 0)))

        def add(total: PyTree, point: PyTree) -> tuple[PyTree, None]:
            return jax.tree.map(jnp.add, total, each(shared, point)), None

        return jax.lax.scan(add, zero, own)[0]

    if mesh is None or mesh.size == 1:
        return share(shared, points)
    shares = jax.tree.map(lambda leaf: leaf.reshape(mesh.size, -1, *leaf.shape[1:]), points)
    totals = map_points(share, mesh=mesh, chunk_size=1)(shared, shares)
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), totals)
