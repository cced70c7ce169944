"""Traces a JAX function and replays it, with some of its operations replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxsec.core.cpu.bilinear import bilinear

Rule = Callable[[str, list[Any], dict[str, Any]], jax.Array | None]
"""`(primitive's name, inputs, options)` to its result, or to None to leave it as it is."""

_PRODUCTS = {
    "dot_general": jax.lax.dot_general,
    "conv_general_dilated": jax.lax.conv_general_dilated,
}


def rewritten(function: Callable[..., Any], rule: Rule) -> Callable[..., Any]:
    """`function` of pytrees of arrays under `rule`, except within loops and custom derivatives."""

    def replayed(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _replay(traced, jax.tree.leaves(arguments), rule)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return replayed


def in_bfloat16(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with its matrix products and convolutions in bfloat16, and the rest as it was.

    That is enough for searches that follow a gradient's sign, and too little for solves. A CPU has
    no bfloat16 convolution, so there the operands are rounded to it and nothing is gained.

    Args:
      function: any JAX function of pytrees of arrays.

    >>> float(in_bfloat16(jnp.dot)(jnp.array([1.001]), jnp.array([3.0])))
    3.0
    """
    return rewritten(function, _narrow)


def _narrow(name: str, inputs: list[Any], options: dict[str, Any]) -> jax.Array | None:
    if name == "bilinear":
        return bilinear(*inputs, product=options["product"].narrowed(), slot=options["slot"])
    if name not in _PRODUCTS or not jnp.issubdtype(wide := jnp.result_type(*inputs), jnp.floating):
        return None
    narrow = (jnp.asarray(array, jnp.bfloat16) for array in inputs)
    options = options | {"precision": None, "preferred_element_type": None}
    return _PRODUCTS[name](*narrow, **options).astype(wide)  # type: ignore[operator]


def _replay(traced: ClosedJaxpr, arguments: Sequence[Any], rule: Rule) -> list[Any]:
    program = traced.jaxpr
    names = (*program.constvars, *program.invars)
    values = dict(zip(names, (*traced.consts, *arguments), strict=True))

    def read(name: Any) -> Any:
        return name.val if isinstance(name, Literal) else values[name]

    for equation in program.eqns:
        results = _apply(equation, list(map(read, equation.invars)), rule)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, program.outvars))


def _apply(equation: JaxprEqn, inputs: list[Any], rule: Rule) -> list[Any]:
    primitive, options = equation.primitive, equation.params
    if primitive.name == "jit":
        return _replay(options["jaxpr"], inputs, rule)
    if (replaced := rule(primitive.name, inputs, options)) is not None:
        return [replaced]
    results = primitive.bind(*inputs, **primitive.get_bind_params(options))
    return results if primitive.multiple_results else [results]
