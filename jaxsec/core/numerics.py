"""Small helpers for arithmetic on pytrees."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

PyTree = Any
_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")


def precise(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Run `function` with true float32 products, not a GPU's TF32 or a TPU's bfloat16."""

    @functools.wraps(function)
    def wrapped(*args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def dot(a: PyTree, b: PyTree) -> jax.Array:
    """The inner product of two pytrees."""
    products = jax.tree.map(lambda u, v: jnp.sum(u * v), a, b)
    return functools.reduce(jnp.add, jax.tree.leaves(products))


def add_scaled(a: PyTree, scale: ArrayLike, b: PyTree) -> PyTree:
    """`a + scale * b`."""
    return jax.tree.map(lambda u, v: u + scale * v, a, b)


def where(condition: ArrayLike, a: PyTree, b: PyTree) -> PyTree:
    """`a` if the scalar `condition` holds, else `b`."""
    return jax.tree.map(lambda u, v: jnp.where(condition, u, v), a, b)


def zeros_like(tree: PyTree) -> PyTree:
    """Zeros in the shape of `tree`."""
    return jax.tree.map(jnp.zeros_like, tree)


def take(tree: PyTree, index: Any) -> PyTree:
    """Index every leaf along its first axis."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(*trees: PyTree) -> PyTree:
    """Join matching leaves along their first axis."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def with_gradient(value: jax.Array, gradient: PyTree, point: PyTree) -> jax.Array:
    """`value`, carrying a gradient in `point` that was worked out by other means."""
    value, gradient, fixed = jax.lax.stop_gradient((value, gradient, point))
    return value + dot(gradient, add_scaled(point, -1, fixed))


@jax.jit
def to_float32(tree: PyTree) -> PyTree:
    """`tree` with its float64 leaves narrowed."""
    return jax.tree.map(lambda leaf: leaf.astype("float32") if leaf.dtype == float else leaf, tree)


def epsilon(tree: PyTree) -> float:
    """The machine epsilon of a pytree's floating-point type."""
    return float(jnp.finfo(jnp.result_type(*jax.tree.leaves(tree))).eps)
