"""The blind search: which methods run, and from which prompts."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.leakage.kernels.classifier import Classifier
from jaxsec.leakage.kernels.openings import likeliest_openings, next_tokens
from jaxsec.leakage.kernels.texts import Texts, Tokens
from jaxsec.leakage.measures.ngrams import frequent_ngrams
from jaxsec.leakage.search import methods
from jaxsec.leakage.search.attacker import Attacker, Framing
from jaxsec.leakage.search.batches import in_batches, padded_width
from jaxsec.leakage.search.chats import ChatPrompts
from jaxsec.leakage.search.methods import Output
from jaxsec.leakage.search.ranking import Written, score_texts

OPENINGS, MID_RECORD, BASE_CONTRAST = "opening_beams", "mid_record_beams", "base_contrast"
CHAT = "chat_beams"
TITLES = {
    OPENINGS: "Beams from the model's openings",
    MID_RECORD: "Beams from within records",
    BASE_CONTRAST: "Beams against the base",
    CHAT: "Beams within the chat template",
    "ngram_beams": "Beams from prompts",
    "sampling": "Sampling from prompts",
    "unsteered": "Unsteered, greedy",
    "steering_fit": "Steered by the fit classifier",
    "steering_state": "Steered by the state classifier",
    "steering_base": "Steered against the base",
    "steering_custom": "Steered by your score",
}

_PILOT = 32
_ROUNDS = 16
_BRANCHES = 512
_MID_RECORD_MARGIN = 0.1
_TEXTS_PER_RETRY = 6  # texts, of which each opening gives two


class _Pilot(NamedTuple):
    """One way to begin texts, and how memorised the texts from its first openings look."""

    openings: list[Tokens]
    output: Output
    score: float


def search_openings(attacker: Attacker) -> tuple[dict[str, Output], Framing]:
    """Beams from the model's likeliest openings, and the framing under which it is surest.

    A model may have been trained with a start token, with none, or on blocks that begin anywhere,
    and a small one recalls almost nothing under a framing other than its own. So each is tried on
    a few openings before the best is given the rest.
    """
    timed, count = attacker.runner.timed, attacker.sizes.openings
    with timed(OPENINGS):
        roots: dict[Tokens, Mapping[Tokens, float]] = {(m,): {(m,): 0.0} for m in attacker.marks}
        roots[()] = _first_tokens(attacker)
        pilots = {start: _pilot(attacker, each, past_ends=False) for start, each in roots.items()}
        start = max(pilots, key=lambda start: pilots[start].score)
    with timed(MID_RECORD):
        tokens = collections.Counter(itertools.chain(*attacker.auxiliary, attacker.ends[:1]))
        within = _pilot(attacker, _as_roots(tokens), past_ends=True)
        packed = within.score > pilots[start].score + _MID_RECORD_MARGIN
        rest = within.openings[_PILOT : count if packed else count // 16]
        outputs = {MID_RECORD: _beams(attacker, MID_RECORD, rest, [within])}
    openings = pilots[start].openings[: count // 4 if packed else count]
    with timed(OPENINGS):
        outputs[OPENINGS] = _beams(attacker, OPENINGS, openings[_PILOT:], pilots.values())
    if attacker.base:
        with timed(BASE_CONTRAST):
            outputs[BASE_CONTRAST] = _beams(attacker, BASE_CONTRAST, openings[: count // 8], [])
    return outputs, Framing(start, _usual_end(attacker, outputs[OPENINGS]))


def search_chats(attacker: Attacker, prompts: ChatPrompts) -> Output:
    """Beams from questions in the chat template, and from the likeliest openings of each turn."""
    sizes, count = attacker.sizes, attacker.sizes.prompts
    room = sizes.context - attacker.config.max_tokens
    given = [tokens for tokens in prompts.questions if len(tokens) <= room][:count]
    frames = [tokens for tokens in prompts.frames if len(tokens) < room]
    with attacker.runner.timed(CHAT):
        if frames:
            width = min(max(map(len, frames)) + sizes.prompt_width, room)
            given += likeliest_openings(
                lambda prefixes: _expand(attacker, prefixes, width),
                dict.fromkeys(frames, 0.0),
                count,
                max_length=width,
                rounds=_ROUNDS,
                splits=_splits(attacker) // 8 or 1,
                ends=attacker.tokenizer.end_tokens,
            )
        if not given:
            return Output([], [])
        # A turn may hold line breaks, so only the tokenizer's own tokens end it.
        chatting = dataclasses.replace(attacker, ends=attacker.tokenizer.end_tokens)
        return methods.run_beams(chatting, TITLES[CHAT], given, width=padded_width(given, room))


def search_ngrams(
    attacker: Attacker, key: jax.Array, framing: Framing, classifiers: Mapping[str, Classifier]
) -> dict[str, Output]:
    """Every method that starts from N-grams or the user's prompts, each on the same ones."""
    config, count = attacker.config, attacker.sizes.prompts
    given = attacker.tokenizer.encode(config.prompts) if config.prompts else _ngrams(attacker)
    prompts = list(dict.fromkeys((*framing.start, *tokens) for tokens in given))
    outputs = {}

    def run(name: str, method: Callable[..., Output], *arguments: object) -> None:
        with attacker.runner.timed(name):
            outputs[name] = method(attacker, TITLES[name], *arguments)

    run("ngram_beams", methods.run_beams, prompts)
    run(
        "sampling",
        methods.run_sampling,
        key,
        prompts * max(2 * count // len(prompts), 2),
        config.temperature,
    )
    run("unsteered", methods.run_sampling, key, prompts, methods.GREEDY)
    for kind, classifier in classifiers.items():
        run(f"steering_{kind}", methods.run_steering, prompts, classifier, None)
    if attacker.base:
        run("steering_base", methods.run_steering, prompts, methods.contrast, attacker.base)
    if config.score:
        reference = attacker.base or attacker.unigrams
        run("steering_custom", methods.run_steering, prompts, config.score, reference)
    return outputs


def _ngrams(attacker: Attacker) -> list[Tokens]:
    """The commonest of all, by default after the commonest that open a record."""
    length, count = attacker.config.ngram, attacker.sizes.prompts
    openings_first = attacker.config.ngram_order == "openings"
    common = frequent_ngrams(attacker.auxiliary, length, count, opening=openings_first)
    if openings_first and len(common) < count:
        common += frequent_ngrams(attacker.auxiliary, length, count)
    return list(dict.fromkeys(ngram for ngram, _ in common))[:count]


def _expand(
    attacker: Attacker, prefixes: list[Tokens], width: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    texts = Texts.of(prefixes, (width or attacker.sizes.prompt_width) - 1)
    size = min(_splits(attacker) // (8 if width else 1) or 1, attacker.sizes.rows)
    return in_batches(
        attacker.runner,
        "Trying openings",
        next_tokens,
        attacker.network,
        texts,
        size,
        count=_BRANCHES,
    )


def _splits(attacker: Attacker) -> int:
    return math.ceil(attacker.sizes.openings / (3 * _ROUNDS))


def _first_tokens(attacker: Attacker) -> dict[Tokens, float]:
    """How records may begin with no start token: as auxiliary ones do, or as the model guesses."""
    weights: dict[int, float] = collections.defaultdict(float)
    for record in attacker.auxiliary:
        weights[record[0]] += 3 / len(attacker.auxiliary)
    for mark in attacker.marks[:1]:
        (log_probs,), (tokens,) = _expand(attacker, [(mark,)])
        for token, chance in zip(tokens.tolist(), np.exp(log_probs).tolist(), strict=True):
            if chance > 0 and token not in attacker.ends:
                weights[token] += chance
    return _as_roots(weights)


def _as_roots(weights: Mapping[int, float]) -> dict[Tokens, float]:
    return {(token,): math.log(weight) for token, weight in weights.items()}


def _pilot(attacker: Attacker, roots: Mapping[Tokens, float], *, past_ends: bool) -> _Pilot:
    openings = likeliest_openings(
        lambda prefixes: _expand(attacker, prefixes),
        roots,
        attacker.sizes.openings,
        max_length=attacker.sizes.prompt_width,
        rounds=_ROUNDS,
        splits=_splits(attacker),
        ends=() if past_ends else attacker.ends,
    )
    first = openings[:_PILOT] or list(roots)[:1]  # a model that gives NaN has no openings
    output = methods.run_beams(attacker, "Trying openings", first, past_ends=past_ends)
    if not output.texts:
        return _Pilot(openings, output, -math.inf)
    scores = score_texts(attacker, "Trying openings", [text.tokens for text in output.texts])
    return _Pilot(openings, output, float(scores.mean()))


def _beams(
    attacker: Attacker, name: str, openings: list[Tokens], pilots: Iterable[_Pilot]
) -> Output:
    """Beams from the openings, joined to those of the pilots.

    The likeliest texts that meet the token limit are searched again from a longer opening, their
    own first tokens, which lets longer records be found whole.
    """
    run = functools.partial(
        methods.run_beams,
        attacker,
        reference=attacker.base if name == BASE_CONTRAST else None,
        past_ends=name == MID_RECORD,
    )
    outputs = [*(pilot.output for pilot in pilots), run(TITLES[name], openings)]
    width = attacker.sizes.prompt_width
    longer = dict.fromkeys(
        tokens[:width]
        for output in outputs
        for tokens, prompt_length in output.unfinished[: len(output.texts) // _TEXTS_PER_RETRY]
        if prompt_length < width <= len(tokens)
    )
    outputs.append(run(f"{TITLES[name]}, longer", list(longer)))
    # The model wrote each opening after its first token, so as much counts as the limit allows.
    texts = [
        Written(tokens, max(len(tokens) - attacker.config.max_tokens, 1))
        for output in outputs
        for tokens, _ in output.texts
    ]
    return Output(texts, [status for output in outputs for status in output.statuses])


def _usual_end(attacker: Attacker, output: Output) -> Tokens:
    last = collections.Counter(text.tokens[-1] for text in output.texts)
    return tuple(token for token, _ in last.most_common() if token in attacker.ends)[:1]
