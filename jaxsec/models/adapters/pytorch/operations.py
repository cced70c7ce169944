"""ATen's operations on tensors in JAX, under their names and with their arguments."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Table = dict[str, Callable[..., Any]]


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    """As in PyTorch, a value on a bound keeps its whole gradient."""
    x = x if min is None else jnp.where(x < min, min, x)
    return x if max is None else jnp.where(x > max, max, x)


def _divide(a: Array, b: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return a / b
    return a // b if rounding_mode == "floor" else jnp.trunc(a / b).astype(jnp.result_type(a, b))


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(input_scale * jnp.where(x > 0, 0, x)))


def _gelu(x: Array, approximate: str = "none") -> Array:
    return jax.nn.gelu(x) if approximate == "tanh" else x * (0.5 + 0.5 * lax.erf(x * 0.5**0.5))


@jax.custom_jvp
def _hardtanh(x: Array, low: float, high: float) -> Array:
    return jnp.minimum(jnp.maximum(x, low), high)


# A product, because XLA turns a choice next to a depthwise convolution into a branch.
_hardtanh.defjvps(lambda slope, _, x, low, high: slope * ((x > low) & (x < high)), None, None)


def _power(x: Array, exponent: Any) -> Array:
    return x ** (int(exponent) if isinstance(exponent, float) and exponent % 1 == 0 else exponent)


def _softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    return jnp.where(beta * x > threshold, x, jax.nn.softplus(beta * x) / beta)


_AS_IN_NUMPY = """acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil cos cosh exp exp2 expm1 floor fmod isinf isnan log log10 log1p log2 logical_and
    logical_not logical_or logical_xor maximum minimum reciprocal remainder round sign sin sinh sqrt
    square tan tanh trunc where"""

# Each value of the result depends on the same place in the arguments, so any layout serves.
POINTWISE: Table = {
    **{name: getattr(jnp, name) for name in _AS_IN_NUMPY.split()},
    **{
        name: getattr(operator, name) for name in ("eq", "ge", "gt", "le", "lt", "mul", "ne", "neg")
    },
    **{name: getattr(jax.nn, name) for name in ("mish", "relu", "sigmoid", "silu")},
    "_to_copy": lambda x, dtype=None: x.astype(dtype or x.dtype),
    "abs": lambda x: x * jnp.sign(x),
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "alias": lambda x: x,
    "clamp": _clamp,
    "clone": lambda x: x,
    "copy": lambda x, source, _=False: jnp.broadcast_to(source, x.shape).astype(x.dtype),
    "detach": lax.stop_gradient,
    "div": _divide,
    "elu": _elu,
    "empty_like": jnp.zeros_like,
    "erf": lax.erf,
    "fill": jnp.full_like,
    "full_like": jnp.full_like,
    "gelu": _gelu,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "hardtanh": lambda x, low=-1, high=1: _hardtanh(x, low, high),
    "leaky_relu": lambda x, slope=0.01: jnp.where(x > 0, x, slope * x),
    "pow": _power,
    "rsqrt": lax.rsqrt,
    "softplus": _softplus,
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else alpha * b),
}


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Array:
        axes = tuple(dim) or None if isinstance(dim, Sequence) else dim
        return function(x.astype(dtype or x.dtype), axes, keepdims=keepdim)

    return reduce


def _variance(x: Array, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Array:
    ddof = 1 if correction is None else correction
    return _reduction(functools.partial(jnp.var, ddof=ddof))(x, dim, keepdim)


def _norm(x: Array, order: float = 2, *arguments: Any, **options: Any) -> Array:
    if order == np.inf:
        return _reduction(jnp.max)(jnp.abs(x), *arguments, **options)
    total = _reduction(jnp.sum)(_power(POINTWISE["abs"](x), order), *arguments, **options)
    return jnp.where(total > 0, jnp.where(total > 0, total, 1) ** (1 / order), 0)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return getattr(jnp, name)(x)
        places = getattr(jnp, f"arg{name}")(x, dim, keepdims=True)
        both = jnp.take_along_axis(x, places, dim), places
        return both if keepdim else tuple(part.squeeze(dim) for part in both)

    return extreme


def _expand(x: Array, size: Sequence[int], implicit: bool = False) -> Array:
    old = (1,) * (len(size) - x.ndim) + x.shape
    return jnp.broadcast_to(x, [a if b == -1 else b for a, b in zip(old, size, strict=True)])


def _pad(x: Array, edges: Sequence[int], value: float = 0) -> Array:
    pairs = [(edges[i], edges[i + 1], 0) for i in reversed(range(0, len(edges), 2))]
    return lax.pad(x, jnp.asarray(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs)


def _along(x: Array, dim: int, index: Any) -> tuple[Any, ...]:
    return *[slice(None)] * (dim % x.ndim), index


def _span(x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return _along(x, dim, slice(*slice(start, end, step).indices(x.shape[dim])))


def _slice(x: Array, dim: int = 0, *ends: Any, **named: Any) -> Array:
    span = _span(x, dim, *ends, **named)[-1]
    return lax.slice_in_dim(x, span.start, max(span.start, span.stop), span.step, dim % x.ndim)


def _indices(parts: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if part is None else part for part in parts)


def _index_put(x: Array, parts: Sequence[Any], values: Array, accumulate: bool = False) -> Array:
    if len(parts) == 1 and parts[0].dtype == bool and not values.ndim:  # x[mask] = number
        mask = jnp.expand_dims(parts[0], range(parts[0].ndim, x.ndim))
        return jnp.where(mask, values + x if accumulate else values, x).astype(x.dtype)
    place = x.at[_indices(parts)]
    return place.add(values) if accumulate else place.set(values)


def _gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    kept = [slice(None if axis == dim % x.ndim else n) for axis, n in enumerate(index.shape)]
    return jnp.take_along_axis(x[tuple(kept)], index, dim)


def _embedding(table: Array, index: Array, padding: int = -1) -> Array:
    rows = table[index]
    return jnp.where((index == padding)[..., None], lax.stop_gradient(rows), rows)


def _concatenate(parts: Sequence[Array], dim: int = 0) -> Array:
    return jnp.concatenate([part for part in parts if part.shape != (0,)], dim)


def _safe_softmax(x: Array, dim: int, dtype: Any = None) -> Array:
    return jax.nn.softmax(x, dim, where=x > -np.inf)


TENSOR: Table = {
    **{name: _reduction(getattr(jnp, name)) for name in ("amax", "amin", "any", "mean", "prod")},
    **{name: _reduction(getattr(jnp, name)) for name in ("argmax", "argmin", "sum")},
    "_log_softmax": lambda x, dim, _: jax.nn.log_softmax(x, dim),
    "_safe_softmax": _safe_softmax,
    "_softmax": lambda x, dim, _: jax.nn.softmax(x, dim),
    "addmm": lambda bias, a, b, beta=1, alpha=1: beta * bias + alpha * (a @ b),
    "bmm": jnp.matmul,
    "cat": _concatenate,
    "constant_pad_nd": _pad,
    "cumsum": jnp.cumsum,
    "diagonal": jnp.diagonal,
    "embedding": _embedding,
    "expand": _expand,
    "flip": jnp.flip,
    "gather": _gather,
    "index": lambda x, parts: x[_indices(parts)],
    "index_put": _index_put,
    "index_select": lambda x, dim, index: jnp.take(x, index, dim),
    "linalg_vector_norm": _norm,
    "matmul": jnp.matmul,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "mm": jnp.matmul,
    "permute": jnp.transpose,
    "repeat": jnp.tile,
    "roll": lambda x, shifts, dims=(): jnp.roll(x, shifts, tuple(dims) or None),
    "select": lambda x, dim, index: x[_along(x, dim, index)],
    "select_scatter": lambda x, part, dim, index: x.at[_along(x, dim, index)].set(part),
    "slice": _slice,
    "slice_scatter": lambda x, part, *span: x.at[_span(x, *span)].set(part),
    "split_with_sizes": lambda x, sizes, dim=0: lax.split(x, sizes, dim % x.ndim),
    "squeeze": lambda x, dims: x.squeeze([d for d in np.atleast_1d(dims) if x.shape[d] == 1]),
    "unsqueeze": jnp.expand_dims,
    "var": _variance,
    "view": jnp.reshape,
}


def dropout(key: Array, x: Array, share: float, train: bool | None = True) -> Array:
    if train is False or not share:
        return x
    return jnp.where(jax.random.bernoulli(key, 1 - share, x.shape), x / ((1 - share) or 1), 0)


def _bernoulli(key: Array, x: Array, p: Any = None) -> Array:
    return jax.random.bernoulli(key, x if p is None else p, x.shape).astype(x.dtype)


def _drawn(sample: Callable[..., Array]) -> Callable[..., Array]:
    return lambda key, size, dtype=None: sample(key, getattr(size, "shape", size), dtype or "f")


# These take a key first.
RANDOM: Table = {
    "bernoulli": _bernoulli,
    "native_dropout": lambda *arguments: (dropout(*arguments),),
    "rand": _drawn(jax.random.uniform),
    "rand_like": _drawn(jax.random.uniform),
    "randn": _drawn(jax.random.normal),
    "randn_like": _drawn(jax.random.normal),
    "uniform": lambda key, x, low=0, high=1: jax.random.uniform(key, x.shape, x.dtype, low, high),
}
