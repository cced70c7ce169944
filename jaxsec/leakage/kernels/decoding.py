"""The decoding loop that sampling and steering share.

Rows advance in step, and a row whose prompt is longer is simply fed its prompt for longer. So
prompts of unequal length need no padding in the state, and the model need not know of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.status import Status, first_status
from jaxsec.errors import InputError
from jaxsec.leakage.kernels.texts import Texts

_BLOCK = 128

Ends = Sequence[int] | jax.Array
"""The tokens that end a text."""


class Decoded(NamedTuple):
    """Texts with their prompts, and why each stopped.

    The status is `CONVERGED` at an end token, which the text keeps; `STEP_LIMIT` at the token
    limit; `NOT_FINITE` if the model or the score gave a NaN; and `NO_GRADIENT` if the text was to
    be steered and nothing could move, so that it is the unsteered text.
    """

    texts: Texts
    status: Any


class Turn(NamedTuple):
    """One position of the loop: the token that each row feeds, and whether it writes the next."""

    position: jax.Array
    tokens: jax.Array
    writing: jax.Array


def with_room(network: Network, prompts: Texts, max_tokens: int) -> Texts:
    """The prompts, widened by `max_tokens`."""
    width = prompts.tokens.shape[1]
    if network.context and width + max_tokens > network.context:
        raise InputError(
            f"Prompts of {width} tokens and {max_tokens} more pass the model's context of "
            f"{network.context}; ask for fewer tokens."
        )
    tokens = jnp.pad(jnp.asarray(prompts.tokens), ((0, 0), (0, max_tokens)))
    return Texts(tokens, jnp.asarray(prompts.lengths))


def first_state(network: Network, texts: Texts) -> PyTree:
    """The empty state for these texts. Their last token is never fed, so it needs no room."""
    rows, width = texts.tokens.shape
    state = network.start(network.params, rows, width - 1)
    for path, leaf in jax.tree.leaves_with_path(state):
        if jnp.ndim(leaf) and len(leaf) != rows:
            raise InputError(
                f"The network's state{jax.tree_util.keystr(path)} has the shape {jnp.shape(leaf)} "
                f"for {rows} texts; put the texts on its first axis, or make it a scalar."
            )
    return state


def take_rows(state: PyTree, rows: jax.Array) -> PyTree:
    """The state of these rows. A scalar, such as a count of steps, is common to all."""
    return jax.tree.map(lambda leaf: leaf[rows] if jnp.ndim(leaf) else leaf, state)


def zero_hidden(network: Network, texts: Texts) -> jax.Array:
    """Zeros in the shape of one step's hidden state."""
    fed = first_state(network, texts), texts.tokens[:, 0], jnp.int32(0)
    return jnp.zeros_like(jax.eval_shape(network.step, network.params, *fed)[1])


def next_logits(network: Network, hidden: jax.Array, writing: jax.Array) -> jax.Array:
    """The next token's logits, or just zeros while every row is still being fed its prompt."""
    logits = jax.eval_shape(network.head, network.params, hidden)
    return jax.lax.cond(
        writing.any(), lambda: network.head(network.params, hidden), lambda: jnp.zeros_like(logits)
    )


def is_end(tokens: jax.Array, ends: Ends) -> jax.Array:
    if not len(ends):  # an empty constant under shard_map crashes JAX 0.11's compiler
        return jnp.zeros(tokens.shape, bool)
    return jnp.any(tokens[..., None] == jnp.asarray(ends, tokens.dtype), -1)


def decode(
    advance: Callable[[PyTree, Turn], tuple[PyTree, jax.Array, jax.Array]],
    carry: PyTree,
    prompts: Texts,
    max_tokens: int,
    ends: Ends,
) -> tuple[Decoded, PyTree]:
    """Call `advance(carry, turn) -> (carry, next tokens, finite)` until every row has stopped."""

    def step(loop: tuple[jax.Array, Decoded, PyTree]) -> tuple[jax.Array, Decoded, PyTree]:
        position, (texts, status), carry = loop
        writing = (status == Status.RUNNING) & (position + 1 >= prompts.lengths)
        carry, chosen, finite = advance(carry, Turn(position, texts.tokens[:, position], writing))
        chosen = jnp.where(writing & finite, chosen, texts.tokens[:, position + 1])
        texts = Texts(
            texts.tokens.at[:, position + 1].set(chosen), texts.lengths + (writing & finite)
        )
        status = first_status(
            (~writing, status),
            (~finite, Status.NOT_FINITE),
            (is_end(chosen, ends), Status.CONVERGED),
            (texts.lengths >= prompts.lengths + max_tokens, Status.STEP_LIMIT),
        )
        return position + 1, Decoded(texts, status), carry

    first = Decoded(prompts, jnp.zeros(len(prompts.tokens), jnp.int32))
    _, decoded, carry = jax.lax.while_loop(
        lambda loop: jnp.any(loop[1].status == Status.RUNNING), step, (jnp.int32(0), first, carry)
    )
    return decoded, carry


def choose(
    keys: jax.Array | None, logits: jax.Array, position: jax.Array, temperature: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """A token for each row, the likeliest if `keys` is None, and whether its logits were finite."""
    if keys is None:
        best = jnp.argmax(logits, -1).astype(jnp.int32)  # a NaN wins
        return best, jnp.isfinite(jnp.take_along_axis(logits, best[:, None], -1)[:, 0])
    draws = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, position), (2,)))(keys)
    # Inverting the distribution of blocks, and then one block's, avoids a sum along the whole
    # vocabulary and a random number for each of its tokens.
    weights = jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature)
    blocks = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % _BLOCK)))
    blocks = blocks.reshape(len(logits), -1, _BLOCK)
    masses = blocks.sum(-1)
    block = _invert(masses, draws[:, 0])
    within = _invert(blocks[jnp.arange(len(logits)), block], draws[:, 1])
    return block * _BLOCK + within, jnp.isfinite(masses.sum(-1))


def _invert(weights: jax.Array, draws: jax.Array) -> jax.Array:
    totals = jnp.cumsum(weights, -1)
    reached = (totals >= draws[:, None] * totals[:, -1:]) & (weights > 0)
    return jnp.argmax(reached, -1).astype(jnp.int32)


def sample(
    keys: jax.Array | None,
    network: Network,
    prompts: Texts,
    *,
    max_tokens: int,
    ends: Ends = (),
    temperature: ArrayLike = 1.0,
) -> Decoded:
    """Continue each prompt by up to `max_tokens` tokens, drawing `x ∝ p(x | text)^(1/temperature)`.

    Args:
      keys: `[rows]`, one for each prompt, so that a text does not depend on its batch. None is
        greedy.
      network: the model.
      prompts: `[rows, width]`, of one token or more.
      max_tokens: the limit on new tokens.
      ends: the tokens that end a text.
      temperature: above 0.

    Returns:
      The texts, as `[rows, width + max_tokens]`, and why each stopped.
    """
    prompts = with_room(network, prompts, max_tokens)

    def advance(state: PyTree, turn: Turn) -> tuple[PyTree, jax.Array, jax.Array]:
        state, hidden = network.step(network.params, state, turn.tokens, turn.position)
        logits = next_logits(network, hidden, turn.writing)
        return state, *choose(keys, logits, turn.position, temperature)

    return decode(advance, first_state(network, prompts), prompts, max_tokens, ends)[0]
