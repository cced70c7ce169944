"""ATen's neural-network layers in JAX. A tuple leaves out the results that only backward needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax

from jaxsec.models.adapters.pytorch.operations import Table, dropout


def _each(values: Any, count: int) -> tuple[int, ...]:
    return tuple(np.broadcast_to(values, count).tolist())


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Array:
    count = x.ndim - 2
    stride, padding, dilation = (_each(values, count) for values in (stride, padding, dilation))
    edges, spread, space = [(p, p) for p in padding], None, "DHW"[-count:]
    if transposed:
        grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), range(2, x.ndim))
        reach = (np.array(weight.shape[2:]) - 1) * dilation - padding
        edges = list(zip(reach.tolist(), (reach + output_padding).tolist(), strict=True))
        stride, spread = (1,) * count, stride
    layout = f"N{space}C", f"OI{space}", f"N{space}C"
    weight = weight.astype(x.dtype)
    y = lax.conv_general_dilated(x, weight, stride, edges, spread, dilation, layout, groups)
    return _affine(y, None, bias)


def _max_pool(
    x: Array,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Array]:
    count = x.ndim - 2
    size, stride, dilation = (_each(values, count) for values in (size, stride or size, dilation))
    edges = []
    for side, k, s, p, d in zip(
        x.shape[1:-1], size, stride, _each(padding, count), dilation, strict=True
    ):
        room = side + 2 * p - (k - 1) * d - 1
        overhang = -room % s  # a last window may hang over the edge, if it starts inside
        edges.append((p, p + overhang if ceil_mode and room + overhang < side + p else p))
    window, margins = ((1, *size, 1), (1, *stride, 1)), ((0, 0), *edges, (0, 0))
    return (lax.reduce_window(x, -np.inf, lax.max, *window, margins, None, (1, *dilation, 1)),)


def _adaptive_max_pool(x: Array, size: Sequence[int]) -> tuple[Array]:
    for axis in reversed(range(1, x.ndim - 1)):  # ties then go to the first, in reading order
        side, bins, parts = x.shape[axis], size[axis - 1], []
        for i in range(bins):
            part = lax.slice_in_dim(x, i * side // bins, -(-(i + 1) * side // bins), axis=axis)
            parts.append(jnp.take_along_axis(part, part.argmax(axis, keepdims=True), axis))
        x = jnp.concatenate(parts, axis)
    return (x,)


def _batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    means: Any,
    variances: Any,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Any, ...]:
    mean, variance = means, variances
    if training:
        axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        mean, variance = x.mean(axes), x.var(axes)
        means = means + momentum * (mean - means)
        variances = variances + momentum * (variance * count / max(count - 1, 1) - variances)
    scale = _affine(lax.rsqrt(variance + epsilon), weight, None)
    return _affine(x - mean, scale, bias), None, None, means, variances


def _standardized(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    x = x - x.mean(axes, keepdims=True)
    return x * lax.rsqrt(jnp.mean(x * x, axes, keepdims=True) + epsilon)


def _group_norm(
    x: Array, weight: Any, bias: Any, rows: int, channels: int, _: int, groups: int, epsilon: float
) -> tuple[Array]:
    grouped = _standardized(x.reshape(rows, -1, groups, channels // groups), (1, 3), epsilon)
    return (_affine(grouped.reshape(x.shape), weight, bias),)


def _layer_norm(x: Array, shape: Any, weight: Any, bias: Any, epsilon: float) -> tuple[Array]:
    return (_affine(_standardized(x, tuple(range(-len(shape), 0)), epsilon), weight, bias),)


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = lax.dot_general(x.reshape(-1, x.shape[-1]), weight, (((1,), (1,)), ((), ())))
    return _affine(product, None, bias).reshape(*x.shape[:-1], -1)


def _attention(
    key: Array,
    queries: Array,
    keys: Array,
    values: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    if enable_gqa:
        keys, values = (a.repeat(queries.shape[-3] // a.shape[-3], -3) for a in (keys, values))
    scale = queries.shape[-1] ** -0.5 if scale is None else scale
    scores, seen = jnp.einsum("...qd,...kd->...qk", scale * queries, keys), None
    if is_causal:
        seen = jnp.tril(jnp.ones(scores.shape[-2:], bool))
    elif attn_mask is not None and attn_mask.dtype == bool:
        seen = attn_mask
    elif attn_mask is not None:
        scores, seen = scores + attn_mask, attn_mask > -np.inf
    return dropout(key, jax.nn.softmax(scores, where=seen), dropout_p) @ values


def resampled(operation: Callable[..., Any], x: Array, *arguments: Any, **options: Any) -> Array:
    """Averaging, scaling and edge padding are a matrix on each axis, which PyTorch itself gives."""
    sides, count = x.shape[1:-1], x.ndim - 2

    def response(probe: torch.Tensor) -> np.ndarray:
        return operation(probe.contiguous(), *arguments, **options)[0].numpy()

    level = response(torch.ones(1, 1, *sides, dtype=torch.float64)).flat[0]
    for axis, side in enumerate(sides):
        placed = [side if other == axis else 1 for other in range(count)]
        probe = torch.eye(side, dtype=torch.float64).reshape(1, side, *placed)
        along = [slice(None) if other == axis else 0 for other in range(count)]
        # Each response also holds the other axes' gain, which all but one must give back.
        matrix = response(probe.expand(1, side, *sides))[:, *along] / (level if axis else 1)
        if matrix.shape[1] == 1:
            column = matrix.reshape(*placed, 1).astype(x.dtype)
            x = jnp.sum(x * column, axis + 1, keepdims=True)
        elif not np.array_equal(matrix, np.eye(side)):
            product = jnp.tensordot(x, matrix.astype(x.dtype), (axis + 1, 0), precision="highest")
            x = jnp.moveaxis(product, -1, axis + 1)
    return x


def _restrided(x: Array, size: Sequence[int], stride: Sequence[int], offset: Any = None) -> Array:
    """Global pooling restrides its result without moving anything. Other uses need storage."""
    if tuple(size) != x.shape or math.prod(size[2:]) != 1 or offset:
        raise NotImplementedError("as_strided is not supported")
    return x


_SCALINGS = "nearest1d nearest2d nearest3d linear1d bilinear2d bicubic2d trilinear3d"
RESAMPLING = {
    *(f"{kind}_pool{n}d" for kind in ("avg", "adaptive_avg", "_adaptive_avg") for n in (1, 2, 3)),
    *(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)),
    *(f"upsample_{kind}" for kind in _SCALINGS.split()),
    *(f"_upsample_{kind}" for kind in ("bilinear2d_aa", "bicubic2d_aa", "nearest_exact2d")),
}

# These take and return their first tensor with its channels last, as XLA runs them best.
CHANNELS_LAST: Table = {
    "_native_batch_norm_legit": lambda x, w, b, *rest: _batch_norm(x, w, b, 0, 0, *rest),
    "_native_batch_norm_legit_functional": _batch_norm,
    "_native_batch_norm_legit_no_training": lambda x, w, b, mean, variance, *rest: _batch_norm(
        x, w, b, mean, variance, False, *rest
    ),
    "adaptive_max_pool2d": _adaptive_max_pool,
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "max_pool3d_with_indices": _max_pool,
    "native_group_norm": _group_norm,
}
LAYERS: Table = {"as_strided": _restrided, "linear": _linear, "native_layer_norm": _layer_norm}
RANDOM_LAYERS: Table = {"scaled_dot_product_attention": _attention}
