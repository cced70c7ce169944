"""The audit's search: which methods run, and from which prompts."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.leakage import methods
from jaxsec.leakage.audit import Audit, Framing
from jaxsec.leakage.batches import in_batches
from jaxsec.leakage.classifier import Classifier
from jaxsec.leakage.methods import Output
from jaxsec.leakage.ngrams import frequent_ngrams
from jaxsec.leakage.openings import likeliest_openings, next_tokens
from jaxsec.leakage.ranking import Written, score_texts
from jaxsec.leakage.texts import Texts, Tokens

OPENINGS, MID_RECORD, BASE_CONTRAST = "opening_beams", "mid_record_beams", "base_contrast"
TITLES = {
    OPENINGS: "Beams from the model's openings",
    MID_RECORD: "Beams from within records",
    BASE_CONTRAST: "Beams against the base",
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


def search_openings(audit: Audit) -> tuple[dict[str, Output], Framing]:
    """Beams from the model's likeliest openings, and the framing under which it is surest.

    A model may have been trained with a start token, with none, or on blocks that begin anywhere,
    and a small one recalls almost nothing under a framing other than its own. So each is tried on
    a few openings before the best is given the rest.
    """
    timed, count = audit.runner.timed, audit.plan.openings
    with timed(OPENINGS):
        roots: dict[Tokens, Mapping[Tokens, float]] = {(m,): {(m,): 0.0} for m in audit.marks}
        roots[()] = _first_tokens(audit)
        pilots = {start: _pilot(audit, each, past_ends=False) for start, each in roots.items()}
        start = max(pilots, key=lambda start: pilots[start].score)
    with timed(MID_RECORD):
        tokens = collections.Counter(itertools.chain(*audit.auxiliary, audit.ends[:1]))
        within = _pilot(audit, _as_roots(tokens), past_ends=True)
        packed = within.score > pilots[start].score + _MID_RECORD_MARGIN
        rest = within.openings[_PILOT : count if packed else count // 16]
        outputs = {MID_RECORD: _beams(audit, MID_RECORD, rest, [within])}
    openings = pilots[start].openings[: count // 4 if packed else count]
    with timed(OPENINGS):
        outputs[OPENINGS] = _beams(audit, OPENINGS, openings[_PILOT:], pilots.values())
    if audit.base:
        with timed(BASE_CONTRAST):
            outputs[BASE_CONTRAST] = _beams(audit, BASE_CONTRAST, openings[: count // 8], [])
    return outputs, Framing(start, _usual_end(audit, outputs[OPENINGS]))


def search_ngrams(
    audit: Audit, key: jax.Array, framing: Framing, classifiers: Mapping[str, Classifier]
) -> dict[str, Output]:
    """Every method that starts from N-grams or the user's prompts, each on the same ones."""
    config, count = audit.config, audit.plan.prompts
    given = audit.tokenizer.encode(config.prompts) if config.prompts else _ngrams(audit)
    prompts = list(dict.fromkeys((*framing.start, *tokens) for tokens in given))
    outputs = {}

    def run(name: str, method: Callable[..., Output], *arguments: object) -> None:
        with audit.runner.timed(name):
            outputs[name] = method(audit, TITLES[name], *arguments)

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
    if audit.base:
        run("steering_base", methods.run_steering, prompts, methods.contrast, audit.base)
    if config.score:
        reference = audit.base or audit.unigrams
        run("steering_custom", methods.run_steering, prompts, config.score, reference)
    return outputs


def _ngrams(audit: Audit) -> list[Tokens]:
    """The commonest that open a record and, if those are too few, the commonest of all."""
    length, count = audit.config.ngram, audit.plan.prompts
    common = frequent_ngrams(audit.auxiliary, length, count, opening=True)
    if len(common) < count:
        common += frequent_ngrams(audit.auxiliary, length, count)
    return list(dict.fromkeys(ngram for ngram, _ in common))[:count]


def _expand(audit: Audit, prefixes: list[Tokens]) -> tuple[np.ndarray, np.ndarray]:
    texts = Texts.of(prefixes, audit.plan.prompt_width - 1)
    size = min(_splits(audit), audit.plan.rows)
    return in_batches(
        audit.runner, "Trying openings", next_tokens, audit.network, texts, size, count=_BRANCHES
    )


def _splits(audit: Audit) -> int:
    return math.ceil(audit.plan.openings / (3 * _ROUNDS))


def _first_tokens(audit: Audit) -> dict[Tokens, float]:
    """How records may begin with no start token: as auxiliary ones do, or as the model guesses."""
    weights: dict[int, float] = collections.defaultdict(float)
    for record in audit.auxiliary:
        weights[record[0]] += 3 / len(audit.auxiliary)
    for mark in audit.marks[:1]:
        (log_probs,), (tokens,) = _expand(audit, [(mark,)])
        for token, chance in zip(tokens.tolist(), np.exp(log_probs).tolist(), strict=True):
            if chance > 0 and token not in audit.ends:
                weights[token] += chance
    return _as_roots(weights)


def _as_roots(weights: Mapping[int, float]) -> dict[Tokens, float]:
    return {(token,): math.log(weight) for token, weight in weights.items()}


def _pilot(audit: Audit, roots: Mapping[Tokens, float], *, past_ends: bool) -> _Pilot:
    openings = likeliest_openings(
        lambda prefixes: _expand(audit, prefixes),
        roots,
        audit.plan.openings,
        max_length=audit.plan.prompt_width,
        rounds=_ROUNDS,
        splits=_splits(audit),
        ends=() if past_ends else audit.ends,
    )
    first = openings[:_PILOT] or list(roots)[:1]  # a model that gives NaN has no openings
    output = methods.run_beams(audit, "Trying openings", first, past_ends=past_ends)
    if not output.texts:
        return _Pilot(openings, output, -math.inf)
    scores = score_texts(audit, "Trying openings", [text.tokens for text in output.texts])
    return _Pilot(openings, output, float(scores.mean()))


def _beams(audit: Audit, name: str, openings: list[Tokens], pilots: Iterable[_Pilot]) -> Output:
    """Beams from the openings, joined to those of the pilots.

    The likeliest texts that meet the token limit are searched again from a longer opening, their
    own first tokens, which lets longer records be found whole.
    """
    run = functools.partial(
        methods.run_beams,
        audit,
        reference=audit.base if name == BASE_CONTRAST else None,
        past_ends=name == MID_RECORD,
    )
    outputs = [*(pilot.output for pilot in pilots), run(TITLES[name], openings)]
    width = audit.plan.prompt_width
    longer = dict.fromkeys(
        tokens[:width]
        for output in outputs
        for tokens, prompt_length in output.unfinished[: len(output.texts) // _TEXTS_PER_RETRY]
        if prompt_length < width <= len(tokens)
    )
    outputs.append(run(f"{TITLES[name]}, longer", list(longer)))
    # The model wrote each opening after its first token, so as much counts as the limit allows.
    texts = [
        Written(tokens, max(len(tokens) - audit.config.max_tokens, 1))
        for output in outputs
        for tokens, _ in output.texts
    ]
    return Output(texts, [status for output in outputs for status in output.statuses])


def _usual_end(audit: Audit, output: Output) -> Tokens:
    last = collections.Counter(text.tokens[-1] for text in output.texts)
    return tuple(token for token, _ in last.most_common() if token in audit.ends)[:1]
