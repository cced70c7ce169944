"""Step rules for the ascent that need no tuning to the scale of the gradient.

Both shrink their step linearly from `step_size` to zero over `steps`; both numbers may be traced.
"""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike


def decaying_sign(step_size: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    """Steps of `sign(g)`. It keeps no state for each coordinate, so it is the cheaper rule."""
    return optax.chain(optax.scale_by_sign(), _decay(step_size, steps))


def normalized_momentum(
    step_size: ArrayLike, steps: ArrayLike, momentum: float = 0.7
) -> optax.GradientTransformation:
    """Steps along a moving average of `g / mean|g|`, with the mean taken over the last axis.

    Every row then moves at a like pace, however faint its gradient, and coordinates that matter
    more move further.
    """

    def normalize(gradient: jax.Array, _: jax.Array | None) -> jax.Array:
        size = jnp.mean(jnp.abs(gradient), axis=-1, keepdims=True)
        return gradient / jnp.maximum(size, jnp.finfo(gradient.dtype).tiny)

    return optax.chain(
        optax.stateless_with_tree_map(normalize), optax.ema(momentum), _decay(step_size, steps)
    )


def _decay(step_size: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    return optax.scale_by_learning_rate(lambda count: step_size * (1 - count / steps))
