"""Gives any JAX function convolutions and max-pooling whose gradients are fast on a CPU.

The function is traced, and those two operations are replaced as it is replayed.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxsec.core.cpu.convolution import convolve
from jaxsec.core.cpu.pooling import Pooling, max_pool
from jaxsec.core.cpu.rewriting import rewritten

_LARGEST_WINDOW = 16


def fast_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, equal within rounding, with faster convolutions and pooling on a CPU.

    Arguments and results are pytrees of arrays. The result has forward and reverse derivatives of
    any order. Compiled for an accelerator, it runs XLA's own convolutions. If the environment
    variable `JAXSEC_FAST_PATH` is 0, `function` is returned as it is.

    Args:
      function: any JAX function. What is inside its loops and custom derivatives is left alone.
    """
    if os.environ.get("JAXSEC_FAST_PATH") == "0":
        return function
    return rewritten(function, _faster)


def _faster(name: str, inputs: list[Any], options: dict[str, Any]) -> jax.Array | None:
    if name not in ("conv_general_dilated", "reduce_window_max"):
        return None
    x = inputs[0]
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return None
    if name == "conv_general_dilated":
        wanted = options["preferred_element_type"]
        ordinary = x.ndim == 4 and (wanted is None or wanted == x.dtype)
        return convolve(x, inputs[1], options) if ordinary else None
    window, gaps = (
        options["window_dimensions"],
        {*options["base_dilation"], *options["window_dilation"]},
    )
    if gaps != {1} or math.prod(window) > _LARGEST_WINDOW:
        return None
    return max_pool(Pooling(x.shape, window, options["window_strides"], options["padding"]), x)
