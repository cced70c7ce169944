"""A beam search for each prompt."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree, take
from jaxsec.core.status import Status, first_status
from jaxsec.leakage.kernels.decoding import (
    Decoded,
    Ends,
    first_state,
    is_end,
    next_logits,
    take_rows,
    with_room,
    zero_hidden,
)
from jaxsec.leakage.kernels.scores import Features, Score
from jaxsec.leakage.kernels.texts import Texts

REPEAT_LENGTH = 4


class _Beams(NamedTuple):
    """Every leaf has `prompts × beams` rows."""

    decoded: Decoded
    fit: jax.Array  # sums over the new tokens
    contrast: jax.Array
    log_probs: jax.Array  # of each new token, at its place in the text
    hidden: jax.Array
    state: PyTree
    reference_state: PyTree


def beam_search(
    network: Network,
    prompts: Texts,
    *,
    beams: int,
    max_tokens: int,
    ends: Ends = (),
    score: Score | None = None,
    reference: Network | None = None,
    repeat_penalty: float = 0.0,
) -> tuple[Decoded, jax.Array]:
    """The `beams` best continuations of each prompt, and the log-probability of each.

    Results are `[prompts, beams, ...]`, best first. A text that has ended keeps its place for as
    long as its score holds it. By default that score is `Σ log p(xₜ | x₀ … xₜ₋₁)` over the new
    tokens.

    Args:
      network, prompts, max_tokens, ends: as in `sample`.
      beams: how many texts are kept for each prompt.
      score: ranks the texts instead. It sees the `Features` of their new tokens, and chooses among
        each text's `beams` likeliest next tokens.
      reference: the model that `Features.contrast` compares with.
      repeat_penalty: taken from the log-probability of a token that repeats a 4-gram of its text.
        Loops are likely under any large model, and would otherwise fill the beams.
    """
    options = beams, max_tokens, ends, score, reference, repeat_penalty
    return scored_beams(network, prompts, *options)[:2]


def scored_beams(
    network: Network,
    prompts: Texts,
    beams: int,
    max_tokens: int,
    ends: Ends,
    score: Score | None,
    reference: Network | None,
    repeat_penalty: float,
) -> tuple[Decoded, jax.Array, jax.Array]:
    """`beam_search`, and each new token's own log-probability, so that none need be read again."""
    count = len(prompts.tokens)
    rows = count * beams
    prompts = take(with_room(network, prompts, max_tokens), jnp.arange(rows) // beams)
    first_of_prompt = jnp.arange(rows) % beams == 0

    def step(loop: tuple[jax.Array, _Beams]) -> tuple[jax.Array, _Beams]:
        position, now = loop
        (texts, status), fed = now.decoded, (now.decoded.texts.tokens[:, position], position)
        writing = (status == Status.RUNNING) & (position + 1 >= prompts.lengths)
        state, hidden = network.step(network.params, now.state, *fed)
        log_probs, tokens = likeliest(next_logits(network, hidden, writing), beams)
        reference_state, gains = now.reference_state, jnp.zeros_like(log_probs)
        if reference is not None:
            reference_state, other = reference.step(reference.params, reference_state, *fed)
            expected = jax.nn.log_softmax(reference.head(reference.params, other))
            gains = log_probs - jnp.take_along_axis(expected, tokens, -1)
        own = log_probs
        if repeat_penalty:
            log_probs -= repeat_penalty * _repeats(texts.tokens, position, tokens)

        # A row that does not write has one successor, itself.
        failed = writing & jnp.isnan(log_probs[:, 0])
        writing &= ~failed
        unchanged = jnp.where(jnp.arange(beams) == 0, 0, -jnp.inf)
        fit = now.fit[:, None] + jnp.where(writing[:, None], log_probs, unchanged)
        contrast = now.contrast[:, None] + jnp.where(writing[:, None], gains, 0)
        hidden = now.hidden + jnp.where(writing[:, None], hidden, 0)
        lengths = texts.lengths + writing
        ranks = fit
        if score is not None:
            new = (lengths - prompts.lengths).clip(1)[:, None]
            states = jnp.repeat(hidden / new, beams, 0)
            ranks = score(Features((fit / new).ravel(), (contrast / new).ravel(), states))
            ranks = jnp.where(fit > -jnp.inf, ranks.reshape(fit.shape), -jnp.inf)

        best = jax.lax.top_k(ranks.reshape(count, -1), beams)[1]
        best = (best + beams * beams * jnp.arange(count)[:, None]).ravel()
        parent = best // beams
        wrote, lengths, kept = writing[parent], lengths[parent], texts.tokens[parent]
        chosen = jnp.where(wrote, tokens.ravel()[best], kept[:, position + 1])
        status = first_status(
            (failed[parent], Status.NOT_FINITE),
            (~wrote, status[parent]),
            (is_end(chosen, ends), Status.CONVERGED),
            (lengths >= prompts.lengths + max_tokens, Status.STEP_LIMIT),
        )
        return position + 1, _Beams(
            Decoded(Texts(kept.at[:, position + 1].set(chosen), lengths), status),
            fit.ravel()[best],
            contrast.ravel()[best],
            now.log_probs[parent].at[:, position + 1].set(own.ravel()[best]),
            *take_rows((hidden, state, reference_state), parent),
        )

    hidden = zero_hidden(network, prompts)
    first = _Beams(
        Decoded(prompts, jnp.zeros(rows, jnp.int32)),
        jnp.where(first_of_prompt, 0, -jnp.inf).astype(hidden.dtype),
        jnp.zeros(rows, hidden.dtype),
        jnp.zeros(prompts.tokens.shape, hidden.dtype),
        hidden,
        first_state(network, prompts),
        reference and first_state(reference, prompts),
    )
    _, end = jax.lax.while_loop(
        lambda loop: jnp.any(loop[1].decoded.status == Status.RUNNING), step, (jnp.int32(0), first)
    )
    return jax.tree.map(
        lambda leaf: leaf.reshape(count, beams, *leaf.shape[1:]),
        (end.decoded, end.fit, end.log_probs),
    )


def likeliest(logits: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The log-probabilities and the ids of each row's `count` likeliest tokens."""
    best, tokens = jax.lax.top_k(logits, count)
    top = best.max(-1, keepdims=True)  # slicing `best` instead would turn top_k into a full sort
    return best - top - jnp.log(jnp.exp(logits - top).sum(-1, keepdims=True)), tokens


def _repeats(texts: jax.Array, position: jax.Array, tokens: jax.Array) -> jax.Array:
    """Which of `tokens[rows, choices]`, written after `position`, would repeat an N-gram."""
    slots = jnp.arange(texts.shape[1])
    alike = (slots >= REPEAT_LENGTH - 1) & (slots <= position)
    for back in range(1, REPEAT_LENGTH):
        alike &= jnp.roll(texts, back, 1) == texts[:, position + 1 - back, None]
    return jnp.any(alike[:, None] & (texts[:, None] == tokens[..., None]), -1)
