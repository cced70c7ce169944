"""Step rules: two for ascent, which need no tuning to the gradient's scale, and one for training.

Those for ascent shrink their step linearly from `step_size` to zero over `steps`.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike


def decaying_sign(step_size: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    """Steps of `step_size · (1 − t / steps) · sign(g)`, as in PGD (Madry et al. 2018).

    It keeps no state for each coordinate, so it is the cheaper rule.

    Args:
      step_size: the first step, in each coordinate. It may be traced.
      steps: the step at which the size reaches zero. It may be traced.
    """
    return optax.chain(optax.scale_by_sign(), _decay(step_size, steps))


def normalized_momentum(
    step_size: ArrayLike, steps: ArrayLike, momentum: float = 0.7
) -> optax.GradientTransformation:
    """Steps along a moving average of `g / mean|g|`, with the mean taken over the last axis.

    Every row then moves at a like pace, however faint its gradient, and coordinates that matter
    more move further. It is the momentum of Dong et al. (2018), without the final sign.

    Args:
      step_size, steps: as in `decaying_sign`.
      momentum: the decay of the moving average.
    """
    normalize = optax.stateless_with_tree_map(lambda gradient, _: by_mean_size(gradient))
    return optax.chain(normalize, optax.ema(momentum), _decay(step_size, steps))


def by_mean_size(gradient: jax.Array) -> jax.Array:
    """`g / mean|g|`, with the mean taken over the last axis."""
    size = jnp.mean(jnp.abs(gradient), axis=-1, keepdims=True)
    return gradient / jnp.maximum(size, jnp.finfo(gradient.dtype).tiny)


@functools.cache  # equal settings then share their compilations
def one_cycle(
    name: str, steps: int, peak: float, *, weight_decay: float = 0.0, clip: float | None = None
) -> optax.GradientTransformation:
    """An Optax optimiser whose rate makes one cosine cycle (Smith and Topin 2019).

    Args:
      name: `"sgd"`, which has momentum 0.9, `"adam"`, `"adamw"` or `"rmsprop"`.
      steps, peak: the length of the cycle, and its highest rate.
      weight_decay: for `"adamw"`.
      clip: the largest norm of a gradient.
    """
    options = {"sgd": {"momentum": 0.9}, "adamw": {"weight_decay": weight_decay}}.get(name, {})
    rule = getattr(optax, name)(optax.cosine_onecycle_schedule(max(steps, 4), peak), **options)
    return rule if clip is None else optax.chain(optax.clip_by_global_norm(clip), rule)


def _decay(step_size: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    return optax.scale_by_learning_rate(lambda count: step_size * (1 - count / steps))
