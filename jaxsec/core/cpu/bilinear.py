"""A primitive for products such as convolution, implemented once for CPUs and once for the rest.

A product ties three arrays together: two inputs and an output. Each is a bilinear function of the
other two, since the gradient in an input follows from the other input and the output's slope. The
three functions are therefore all that derivatives of any order need, forward or backward. The
implementation is chosen when a program is compiled, so an export gets that of its own platform.
"""

import dataclasses
import functools
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

INPUT, KERNEL, OUTPUT = _SLOTS = range(3)


class Product(Protocol):
    """A hashable description of one product."""

    def compute(self, slot: int, first: jax.Array, second: jax.Array, on_cpu: bool) -> jax.Array:
        """The array of `slot` from the other two, which are in the order of their slots."""

    def narrowed(self) -> "Product":
        """The same with bfloat16 operands."""


_bilinear = Primitive("bilinear")


def bilinear(first: jax.Array, second: jax.Array, *, product: Product, slot: int) -> jax.Array:
    """`product.compute(slot, first, second)`, under any of JAX's transformations."""
    return _bilinear.bind(first, second, product=product, slot=slot)


@dataclasses.dataclass(frozen=True)
class _Mapped:
    product: Product
    batched: tuple[bool, ...]  # for each slot, whether it has a leading axis

    def compute(self, slot: int, first: jax.Array, second: jax.Array, on_cpu: bool) -> jax.Array:
        axes = [0 if self.batched[other] else None for other in _SLOTS if other != slot]
        one = functools.partial(self.product.compute, slot, on_cpu=on_cpu)
        each = jax.vmap(one, axes)(first, second)
        return each if self.batched[slot] else each.sum(axis=0)

    def narrowed(self) -> "_Mapped":
        return _Mapped(self.product.narrowed(), self.batched)


def _compute(first: Any, second: Any, *, product: Product, slot: int, on_cpu: bool = False) -> Any:
    return product.compute(slot, first, second, on_cpu)


def _result(*operands: Any, **options: Any) -> Any:
    return jax.make_jaxpr(functools.partial(_compute, **options))(*operands).out_avals[0]


def _transpose(slope: Any, *operands: Any, product: Product, slot: int) -> list[Any]:
    slots = [other for other in _SLOTS if other != slot]
    arrays = dict(zip(slots, operands, strict=True)) | {slot: ad.instantiate_zeros(slope)}
    return [
        bilinear(*(arrays[s] for s in _SLOTS if s != wanted), product=product, slot=wanted)
        if ad.is_undefined_primal(arrays[wanted])
        else None
        for wanted in slots
    ]


def _batch(operands: Any, axes: Any, *, product: Product, slot: int) -> tuple[jax.Array, int]:
    batched = [axis is not None for axis in axes]
    batched.insert(slot, True)
    leading = (
        a if i is None else jnp.moveaxis(a, i, 0) for a, i in zip(operands, axes, strict=True)
    )
    return bilinear(*leading, product=_Mapped(product, tuple(batched)), slot=slot), 0


@_bilinear.def_impl
def _eagerly(*operands: Any, **options: Any) -> jax.Array:
    with jax.disable_jit(False):
        return _compiled(*operands, **options)


_compiled = jax.jit(bilinear, static_argnames=("product", "slot"))
_bilinear.def_abstract_eval(_result)
ad.defjvp(
    _bilinear,
    lambda tangent, first, second, **options: bilinear(tangent, second, **options),
    lambda tangent, first, second, **options: bilinear(first, tangent, **options),
)
ad.primitive_transposes[_bilinear] = _transpose
batching.primitive_batchers[_bilinear] = _batch
mlir.register_lowering(_bilinear, mlir.lower_fun(_compute, multiple_results=False))
mlir.register_lowering(
    _bilinear,
    mlir.lower_fun(functools.partial(_compute, on_cpu=True), multiple_results=False),
    platform="cpu",
)
