"""Gives any JAX function convolutions and max-pooling whose gradients are fast on a CPU.

Inside a loop, XLA's CPU backend sends only channels-last convolutions to a tuned library, and
the gradients that JAX derives are never in that form. It runs pooling's gradient one element at a
time. So the function is traced, and those two operations are replaced as it is replayed.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsec.core.cpu import winograd
from jaxsec.core.cpu.rewriting import rewritten

_CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")
_WINOGRAD_CHANNELS = 16  # with fewer, the transforms cost more than they save
_LARGEST_WINDOW = 16


def fast_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, equal within rounding, with faster convolutions and pooling on a CPU.

    Arguments and results are pytrees of arrays. The result has reverse-mode derivatives of any
    order but no forward-mode ones. On an accelerator, `function` is returned as it is.
    """
    if jax.default_backend() != "cpu":
        return function
    return rewritten(function, _faster)


def _faster(name: str, inputs: list[Any], options: dict[str, Any]) -> jax.Array | None:
    if name == "conv_general_dilated" and inputs[0].ndim == 4:
        return _convolution(inputs[0], inputs[1], options)
    if name == "reduce_window_max" and _is_plain_pooling(inputs[0], options):
        window = options["window_dimensions"], options["window_strides"], options["padding"]
        return _max_pool(inputs[0], inputs[0].shape, *window)
    return None


def _convolution(x: jax.Array, kernel: jax.Array, options: dict[str, Any]) -> jax.Array:
    """Any two-dimensional convolution, as a channels-last one between transposes."""
    (x_batch, x_channel, *x_space), (k_out, k_in, *k_space), out = options["dimension_numbers"]
    x, kernel = x.transpose(x_batch, *x_space, x_channel), kernel.transpose(*k_space, k_in, k_out)
    ungrouped = options["feature_group_count"] == options["batch_group_count"] == 1
    tiny = x.shape[1] * x.shape[2] < kernel.shape[0] * kernel.shape[1] <= _LARGEST_WINDOW
    ordinary = (
        tuple(options["padding"]) == ((1, 1), (1, 1))
        and {*options["window_strides"], *options["lhs_dilation"], *options["rhs_dilation"]} == {1}
        and ungrouped
        and x.dtype in (jnp.float32, jnp.float64)
    )
    wide = min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS and min(x.shape[1:3]) >= 4
    if ordinary and wide and kernel.shape[:2] == (3, 3):
        result = _winograd(x, kernel)
    elif tiny and ungrouped and set(options["rhs_dilation"]) == {1}:
        result = _by_patches(x, kernel, options)
    else:
        options = options | {"dimension_numbers": _CHANNELS_LAST}
        plain = functools.partial(lax.conv_general_dilated, **options)
        result = _with_fast_gradient(plain)(x, kernel)
    return result.transpose(np.argsort([out[0], *out[2:], out[1]]))


def _by_patches(x: jax.Array, kernel: jax.Array, options: dict[str, Any]) -> jax.Array:
    """One product. Given an image smaller than the kernel, XLA swaps the two onto a slow path."""
    edges = zip(options["padding"], options["lhs_dilation"], strict=True)
    spread = [(0, 0, 0), *((low, high, gap - 1) for (low, high), gap in edges), (0, 0, 0)]
    x = lax.pad(x, jnp.zeros((), x.dtype), spread)
    taps = _taps(x, (1, *kernel.shape[:2], 1), (1, *options["window_strides"], 1), 0)
    return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def _with_fast_gradient(plain: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    convolve = jax.custom_vjp(lambda x, kernel: plain(x, kernel))
    backward = fast_gradients(lambda inputs, slope: jax.vjp(plain, *inputs)[1](slope))
    convolve.defvjp(lambda *inputs: (convolve(*inputs), inputs), backward)
    return convolve


def _flipped(kernel: jax.Array) -> jax.Array:
    return kernel[::-1, ::-1].swapaxes(2, 3)


_winograd = jax.custom_vjp(jax.jit(winograd.convolve))
_correlate = jax.custom_vjp(jax.jit(winograd.correlate))
_winograd.defvjp(
    lambda *inputs: (_winograd(*inputs), inputs),
    lambda inputs, slope: (_winograd(slope, _flipped(inputs[1])), _correlate(inputs[0], slope)),
)
_correlate.defvjp(
    lambda *inputs: (_correlate(*inputs), inputs),
    lambda inputs, kernel: (_winograd(inputs[1], _flipped(kernel)), _winograd(inputs[0], kernel)),
)


def _is_plain_pooling(x: jax.Array, options: dict[str, Any]) -> bool:
    return (
        {*options["base_dilation"], *options["window_dilation"]} == {1}
        and np.prod(options["window_dimensions"]) <= _LARGEST_WINDOW
        and jnp.issubdtype(x.dtype, jnp.floating)
    )


def _taps(x: jax.Array, window: Any, strides: Any, padding: Any) -> list[jax.Array]:
    """For each place in the window, its value in every window."""
    x = jnp.pad(x, padding, constant_values=-jnp.inf)
    reach = np.subtract(x.shape, window) // strides * strides + 1
    return [
        lax.slice(x, place, (place + reach).tolist(), strides)
        for place in itertools.product(*map(range, window))
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _max_pool(x: jax.Array, shape: Any, window: Any, strides: Any, padding: Any) -> jax.Array:
    return functools.reduce(jnp.maximum, _taps(x, window, strides, padding))


def _max_pool_forward(x: jax.Array, shape: Any, *geometry: Any) -> tuple[jax.Array, jax.Array]:
    largest, taps = _max_pool(x, shape, *geometry), _taps(x, *geometry)
    winner = jnp.zeros(largest.shape, jnp.int8)
    for place, tap in reversed(list(enumerate(taps))):  # ties go to the first, as in XLA
        winner = jnp.where(tap == largest, place, winner)
    return largest, winner


def _max_pool_backward(
    shape: Any, window: Any, strides: Any, padding: Any, winner: jax.Array, slope: jax.Array
) -> tuple[jax.Array]:
    zero, before = jnp.zeros((), slope.dtype), np.array([low for low, _ in padding])

    def placed(part: jax.Array, start: np.ndarray, gaps: np.ndarray) -> jax.Array:
        after = shape - start - part.shape - gaps * np.subtract(part.shape, 1)
        return lax.pad(
            part, zero, list(zip(start.tolist(), after.tolist(), gaps.tolist(), strict=True))
        )

    if window == strides:  # windows do not overlap, so one broadcast fills them all
        odd, even = range(1, 2 * slope.ndim, 2), range(0, 2 * slope.ndim, 2)
        places = np.arange(np.prod(window), dtype=np.int8).reshape(window)
        won = jnp.expand_dims(winner, odd) == np.expand_dims(places, tuple(even))
        spread = jnp.where(won, jnp.expand_dims(slope, odd), zero)
        return (placed(spread.reshape(np.multiply(slope.shape, window)), -before, 0 * before),)
    parts = (
        placed(jnp.where(winner == index, slope, zero), place - before, np.subtract(strides, 1))
        for index, place in enumerate(itertools.product(*map(range, window)))
    )
    return (functools.reduce(jnp.add, parts),)


_max_pool.defvjp(_max_pool_forward, _max_pool_backward)
