"""Training and fine-tuning, for shadow models and for models with planted canaries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxsec.core.descent import DescentInfo, Training, descend, shuffled_batches
from jaxsec.core.language import LanguageModel, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.optimizers import one_cycle
from jaxsec.leakage.kernels.texts import Texts

_PARTS = 16


class Recipe(NamedTuple):
    """Adam, with a rate that makes one cycle up to `learning_rate` and down again."""

    epochs: float
    learning_rate: float
    batch_size: int = 16


def learning_rate_for(network: Network) -> float:
    """A rate at which a model of this width learns quickly."""
    return min(0.25 / network.sizes()[0], 1e-2)


def next_token_loss(network: Network, texts: Texts) -> jax.Array:
    """The mean of `−log p(xₜ | x₀ … xₜ₋₁)` over every token after each text's first: a scalar.

    Args:
      network: the model.
      texts: `[rows, width]`.
    """
    hidden = network.hidden_states(texts.tokens[:, :-1])
    logits = network.head(network.params, hidden.reshape(-1, hidden.shape[-1]))
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, texts.tokens[:, 1:].ravel())
    counted = texts.predicted().ravel()
    return jnp.sum(jnp.where(counted, losses, 0)) / jnp.maximum(counted.sum(), 1)


def train(
    key: jax.Array,
    network: Network,
    texts: Texts,
    recipe: Recipe,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Network, DescentInfo]:
    """A copy of `network` that minimises `next_token_loss`: a shadow model (Shokri et al. 2017).

    Args:
      key: the source of the batches' order.
      network: the first weights. They are not changed.
      texts: `[rows, width]`.
      recipe: how long, and at what rate.
      progress: called with `(done, total)` steps. Leave it out under `jit` or `vmap`.

    Returns:
      The trained network, and the loss before each step with a status.
    """
    rows = len(texts.tokens)
    steps = max(round(recipe.epochs * rows / recipe.batch_size), 1)
    part = -(-steps // _PARTS)
    steps = part * round(steps / part)  # equal parts, so that one compilation serves them all
    training, batches = _begin(key, network.params, rows, recipe.batch_size, steps)
    bare, parts = network.with_params(None), []
    for first in range(0, steps, part if progress else steps):
        rows_of_part = batches[first : first + part] if progress else batches
        training, info = _go_on(
            key, bare, training, texts, rows_of_part, steps, recipe.learning_rate
        )
        parts.append(info)
        if progress:
            info.status.block_until_ready()
            progress(first + part, steps)
    losses = jnp.concatenate([info.losses for info in parts])
    return network.with_params(training.params), DescentInfo(losses, parts[-1].status)


def fine_tune(
    key: jax.Array,
    model: LanguageModel,
    records: Sequence[str],
    *,
    epochs: float,
    max_tokens: int = 128,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[LanguageModel, DescentInfo]:
    """`train` on records of text, each between the tokenizer's start and end tokens.

    Args:
      key, progress: as in `train`.
      model: the first weights, and the tokenizer.
      records: the training text.
      epochs: how often each record is seen. The rate follows from the model's width.
      max_tokens: where a longer record is cut.
    """
    network, tokenizer = model.network, model.tokenizer
    start = [] if tokenizer.start_token is None else [tokenizer.start_token]
    limit = min(max_tokens, network.context or max_tokens)
    framed = [
        [*start, *ids, *tokenizer.end_tokens[:1]][:limit] for ids in tokenizer.encode(records)
    ]
    recipe = Recipe(epochs, learning_rate_for(network))
    network, info = train(key, network, Texts.of(framed), recipe, progress=progress)
    return model._replace(network=network), info


@jax.jit(static_argnums=(2, 3, 4))
def _begin(
    key: jax.Array, params: PyTree, rows: int, batch_size: int, steps: int
) -> tuple[Training, jax.Array]:
    own = jax.tree.map(jnp.copy, params)  # the next call consumes them
    return Training.start(own, one_cycle("adam", 1, 0.0)), shuffled_batches(
        key, rows, batch_size, steps
    )


@functools.partial(jax.jit, static_argnames=("steps", "peak"), donate_argnames="training")
def _go_on(
    key: jax.Array,
    bare: Network,
    training: Training,
    texts: Texts,
    batches: jax.Array,
    steps: int,
    peak: float,
) -> tuple[Training, DescentInfo]:
    def loss(params: PyTree, state: None, key: jax.Array, batch: Texts) -> tuple[jax.Array, None]:
        return next_token_loss(bare.with_params(params), batch), state

    return descend(key, loss, training, texts, batches, optimizer=one_cycle("adam", steps, peak))
