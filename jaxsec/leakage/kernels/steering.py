"""Decoding that moves the model's internal state towards what a score calls a member."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxsec.core.ascent import ascend
from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.status import Status
from jaxsec.leakage.kernels.decoding import (
    Decoded,
    Ends,
    Turn,
    choose,
    decode,
    first_state,
    next_logits,
    with_room,
    zero_hidden,
)
from jaxsec.leakage.kernels.scores import Features, Score
from jaxsec.leakage.kernels.texts import Texts


class SteeringInfo(NamedTuple):
    """Each text's loss for "member", `−log σ(score)`, as a mean over its new tokens."""

    loss_before: jax.Array
    loss_after: jax.Array


class _Totals(NamedTuple):
    """Sums over the tokens that have been written."""

    features: Features
    tokens: jax.Array
    losses: SteeringInfo
    sloped: jax.Array  # the tokens at which the score had a gradient


class _Draft(NamedTuple):
    state: PyTree
    reference_state: PyTree
    totals: _Totals


def steer(
    keys: jax.Array | None,
    network: Network,
    score: Score,
    prompts: Texts,
    *,
    max_tokens: int,
    ends: Ends = (),
    steps: int = 3,
    step_size: ArrayLike = 0.001,
    temperature: ArrayLike = 1.0,
    reference: Network | None = None,
) -> tuple[Decoded, SteeringInfo]:
    """Continue each prompt, moving the state before each new token.

    The state from before the last token takes `steps` steps down the loss `−log σ(score)`, and that
    token is fed again after each. The moved state is kept. Empty slots of a cache have no
    gradient, so they stay as they are. A `step_size` of 0 gives the texts of `sample`. Moving a
    cache in this way follows PPLM (Dathathri et al. 2020).

    Args:
      keys, network, prompts, max_tokens, ends, temperature: as in `sample`.
      score: a `Classifier`, or your own function of `Features`. Each row's score must depend on
        that row alone.
      steps: how many times the state moves for each token.
      step_size: how far each floating-point entry moves in a step, against its gradient's sign.
      reference: the model that `Features.contrast` compares with. It is not steered.

    Returns:
      The texts, as `sample` gives them, and each one's loss as `[rows]`.
    """
    network = network.for_steering()
    prompts = with_room(network, prompts, max_tokens)
    rows = len(prompts.tokens)

    def advance(draft: _Draft, turn: Turn) -> tuple[_Draft, jax.Array, jax.Array]:
        fed = turn.tokens, turn.position
        reference_state, expected = draft.reference_state, None
        if reference is not None:
            reference_state, hidden = reference.step(reference.params, reference_state, *fed)
            expected = jax.nn.log_softmax(next_logits(reference, hidden, turn.writing))

        def scored(hidden: jax.Array, logits: jax.Array) -> jax.Array:
            log_probs = jax.nn.log_softmax(logits)
            added = _next_token(jnp.exp(log_probs), log_probs, expected, hidden)
            sums, count, *_ = draft.totals
            means = jax.tree.map(lambda a, b: ((a + b).T / (count + 1)).T, sums, added)
            return jnp.asarray(score(means._replace(next_token=log_probs)), hidden.dtype)

        def objective(moving: PyTree, seen: PyTree) -> tuple[jax.Array, PyTree]:
            _, hidden = network.step(network.params, _joined(moving, draft.state), *fed)
            losses = jax.nn.softplus(-scored(hidden, network.head(network.params, hidden)))
            # One row's NaN must not end the ascent of the others.
            total = jnp.sum(losses, where=turn.writing & jnp.isfinite(losses))
            first, latest = seen  # `first` lags, so that nothing needs the ascent's last call
            return -total, (jnp.where(jnp.isnan(first), latest, first), losses)

        moved = jax.tree.map(lambda leaf: leaf if _can_move(leaf) else None, draft.state)
        before = None
        if movable := bool(jax.tree.leaves(moved)):
            moved, ascent = ascend(
                objective,
                moved,
                optimizer=_sign_steps(step_size),
                project=lambda state: state,
                max_steps=jnp.where(turn.writing.any(), steps, 0),
                state=(jnp.full_like(draft.totals.tokens, jnp.nan),) * 2,
            )
            before = ascent.state[0] if steps else None
        state, hidden = network.step(network.params, _joined(moved, draft.state), *fed)
        logits = next_logits(network, hidden, turn.writing)
        tokens, finite = choose(keys, logits, turn.position, temperature)
        chosen = jax.nn.one_hot(tokens, logits.shape[1], dtype=logits.dtype)
        added = _next_token(chosen, jax.nn.log_softmax(logits), expected, hidden)
        scores, pull_back = jax.vjp(scored, hidden, logits)
        slopes = [jnp.any(each != 0, -1) for each in pull_back(jnp.ones_like(scores))]
        after = jax.nn.softplus(-scores)
        losses = SteeringInfo(after if before is None else before, after)
        totals = jax.tree.map(
            lambda total, part: total + jnp.where(turn.writing, part.T, 0).T,
            draft.totals,
            _Totals(added, jnp.ones_like(after), losses, (slopes[0] | slopes[1]) & movable),
        )
        return _Draft(state, reference_state, totals), tokens, finite & jnp.isfinite(after)

    hidden = zero_hidden(network, prompts)
    zero = jnp.zeros(rows, hidden.dtype)
    first = _Draft(
        first_state(network, prompts),
        reference and first_state(reference, prompts),
        _Totals(Features(zero, zero, hidden), zero, SteeringInfo(zero, zero), zero),
    )
    decoded, (_, _, totals) = decode(advance, first, prompts, max_tokens, ends)
    flat = (totals.sloped == 0) & (decoded.status != Status.NOT_FINITE)
    decoded = decoded._replace(status=jnp.where(flat, Status.NO_GRADIENT, decoded.status))
    return decoded, jax.tree.map(lambda total: total / totals.tokens.clip(1), totals.losses)


def _next_token(
    weights: jax.Array, log_probs: jax.Array, expected: jax.Array | None, hidden: jax.Array
) -> Features:
    """What a token that is drawn by `weights` adds to the sums of a text's features."""

    def mean(values: jax.Array) -> jax.Array:
        return jnp.sum(weights * jnp.maximum(values, -1e4), -1)  # a banned token has no weight

    fit = mean(log_probs)
    return Features(fit, jnp.zeros_like(fit) if expected is None else fit - mean(expected), hidden)


def _sign_steps(step_size: ArrayLike) -> optax.GradientTransformation:
    """Steps that need no norm, and so no more than one pass over the state."""

    def step(gradient: PyTree, _: PyTree) -> PyTree:
        # A row with a NaN gradient stays put. Waiting on every leaf for that also lets XLA move
        # the state in place, since all reads of it are then over.
        corners = sum(leaf[:, *[0] * (leaf.ndim - 1)] for leaf in jax.tree.leaves(gradient))
        sizes = jnp.where(jnp.isnan(corners), 0, step_size)

        def downhill(leaf: jax.Array) -> jax.Array:
            size = jnp.expand_dims(sizes, range(1, leaf.ndim)).astype(leaf.dtype)
            return jnp.where(leaf < 0, size, jnp.where(leaf > 0, -size, 0))

        return jax.tree.map(downhill, gradient)

    return optax.stateless(step)


def _can_move(leaf: jax.Array) -> bool:
    return jnp.ndim(leaf) > 0 and jnp.issubdtype(leaf.dtype, jnp.floating)


def _joined(moving: PyTree, state: PyTree) -> PyTree:
    """`state`, with its floating-point leaves taken from `moving`."""
    return jax.tree.map(lambda old, new: old if new is None else new, state, moving)
