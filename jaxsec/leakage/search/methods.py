"""Beams, sampling and steering over any number of prompts."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxsec.core.language import Network
from jaxsec.core.numerics import PyTree, take
from jaxsec.core.status import Status
from jaxsec.leakage.kernels.beams import scored_beams
from jaxsec.leakage.kernels.decoding import Decoded, sample
from jaxsec.leakage.kernels.scores import Features, Score
from jaxsec.leakage.kernels.steering import SteeringInfo, steer
from jaxsec.leakage.kernels.texts import Texts, Tokens
from jaxsec.leakage.search.attacker import Attacker
from jaxsec.leakage.search.batches import in_batches
from jaxsec.leakage.search.ranking import CONTRAST, REPEAT_PENALTY, Written

GREEDY = 1e-6
"""A temperature at which sampling is greedy, with no compilation of its own."""
_KEPT_BEAMS = 2


class Output(NamedTuple):
    """What a method wrote.

    Attributes:
      texts, statuses: the usable texts, and how every text ended.
      unfinished: of a beam search, each best beam that met the token limit, likeliest first.
      steering: the mean losses, if it steered.
    """

    texts: list[Written]
    statuses: list[int]
    unfinished: Sequence[Written] = ()
    steering: SteeringInfo | None = None


def contrasted_fit(features: Features) -> jax.Array:
    """A `Score` in the order of `log p − CONTRAST · log p_reference`."""
    return (1 - CONTRAST) * features.fit + CONTRAST * features.contrast


def contrast(features: Features) -> jax.Array:
    """A `Score` of how much better the model fits a text than the reference does."""
    return features.contrast


def run_beams(
    attacker: Attacker,
    stage: str,
    prompts: Sequence[Tokens],
    *,
    reference: Network | None = None,
    past_ends: bool = False,
    width: int | None = None,
) -> Output:
    """The best beams of each prompt, which has up to `width` tokens: by default the usual number.

    With `past_ends`, a text runs on into the next record.
    """
    if not prompts:
        return Output([], [])
    sizes, prompts = attacker.sizes, sorted(prompts, key=len)  # like lengths finish together
    width, new = width or sizes.prompt_width, attacker.config.max_tokens
    rows_at_once = sizes.rows * (sizes.prompt_width + new) // (width + new)
    decoded, fit, log_probs = in_batches(
        attacker.runner,
        stage,
        _beams,
        (attacker.network, reference or attacker.unigrams, _ends(attacker, past_ends)),
        Texts.of(prompts, width),
        max(rows_at_once // sizes.beams, 1),
        beams=sizes.beams,
        max_tokens=new,
    )
    rows, places = np.nonzero(fit[:, :_KEPT_BEAMS] != -np.inf)
    output = _output(take(decoded, (rows, places)), [prompts[row] for row in rows])
    texts = take(decoded.texts, (rows, places)).lists()
    for text, row, place in zip(texts, rows, places, strict=True):
        attacker.scored.setdefault(text, log_probs[row, place, len(prompts[row]) : len(text)])
    cut = [row for row in np.argsort(-fit[:, 0]) if decoded.status[row, 0] == Status.STEP_LIMIT]
    unfinished = _output(take(decoded, (np.array(cut, int), 0)), [prompts[row] for row in cut])
    return output._replace(unfinished=unfinished.texts)


def run_sampling(
    attacker: Attacker, stage: str, key: jax.Array, prompts: Sequence[Tokens], temperature: float
) -> Output:
    """One sample from each prompt."""
    decoded = in_batches(
        attacker.runner,
        stage,
        _sample,
        (attacker.network, key, temperature, _ends(attacker)),
        (Texts.of(prompts, attacker.sizes.given_width), np.arange(len(prompts))),
        min(attacker.sizes.rows, attacker.sizes.prompts),
        max_tokens=attacker.config.max_tokens,
    )
    return _output(decoded, prompts)


def run_steering(
    attacker: Attacker,
    stage: str,
    prompts: Sequence[Tokens],
    score: Score,
    reference: Network | None,
) -> Output:
    """Greedy decoding from each prompt, steered by `score`."""
    config = attacker.config
    score = score if isinstance(score, tuple | Partial) else Partial(score)
    decoded, info = in_batches(
        attacker.runner,
        stage,
        _steer,
        (attacker.network.for_steering(), score, reference, config.step_size, _ends(attacker)),
        Texts.of(prompts, attacker.sizes.given_width),
        min(max(attacker.sizes.rows // 4, 1), len(prompts)),  # gradients copy the state
        steps=config.steering_steps,
        max_tokens=config.max_tokens,
    )
    return _output(decoded, prompts)._replace(steering=jax.tree.map(np.mean, info))


def _ends(attacker: Attacker, ignored: bool = False) -> np.ndarray:
    return np.array([-1 if ignored else token for token in attacker.ends], np.int32)


def _output(decoded: Decoded, prompts: Sequence[Tokens]) -> Output:
    statuses = decoded.status.tolist()
    rows = zip(decoded.texts.lists(), prompts, statuses, strict=True)
    texts = [Written(text, len(prompt)) for text, prompt, end in rows if end != Status.NOT_FINITE]
    return Output(texts, statuses)


def _beams(shared: PyTree, prompts: Texts, *, beams: int, max_tokens: int) -> PyTree:
    network, reference, ends = shared
    return scored_beams(
        network,
        prompts,
        beams=beams,
        max_tokens=max_tokens,
        ends=ends,
        score=contrasted_fit,
        reference=reference,
        repeat_penalty=REPEAT_PENALTY,
    )


def _sample(shared: PyTree, batch: tuple[Texts, jax.Array], *, max_tokens: int) -> Decoded:
    (network, key, temperature, ends), (prompts, indices) = shared, batch
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    return sample(keys, network, prompts, max_tokens=max_tokens, ends=ends, temperature=temperature)


def _steer(shared: PyTree, prompts: Texts, *, steps: int, max_tokens: int) -> PyTree:
    network, score, reference, step_size, ends = shared
    return steer(
        None,
        network,
        score,
        prompts,
        max_tokens=max_tokens,
        ends=ends,
        steps=steps,
        step_size=step_size,
        reference=reference,
    )
