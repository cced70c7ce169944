"""The kernels of `jaxsec.leakage`."""

from functools import partial

import jax
import numpy as np

from benchmarks.kernels import Case
from benchmarks.kernels.core import KEY, ended
from jaxsec import leakage
from jaxsec.data.field_notes import field_notes
from jaxsec.models import language

NEW = 16
host = partial(Case, on_host=True)


def cases(large):
    count, width, rows = (10_000, 256, 64) if large else (1000, 64, 16)
    records = field_notes(count)
    model = language.create(KEY, records[:1000], width=width, context=64)
    network, tokens = model.network, model.tokenizer.encode(records)
    yield "frequent_ngrams", host(leakage.frequent_ngrams, (tokens, 3, 100))
    yield "unigram_model", host(leakage.unigram_model, (tokens, network.sizes()[1]))
    yield "make_canaries", host(partial(leakage.make_canaries, each=rows), (KEY,))
    canaries = leakage.make_canaries(KEY, each=rows)
    yield "plant", host(leakage.plant, (KEY, records, canaries))
    yield "canaries_as_json_lines", host(leakage.canaries_as_json_lines, (canaries,))
    scores = np.random.default_rng(0).normal(size=(2, count))
    yield "exposure", host(leakage.exposure, (2.0, scores[0], 6))
    yield "separation", host(leakage.separation, tuple(scores))

    texts, prompts = (leakage.Texts.of(tokens[:rows], length) for length in (32, 2))
    token = 2 * sum(leaf.size for leaf in jax.tree.leaves(network))  # one forward pass
    for kernel in (leakage.read, leakage.next_token_loss):
        yield kernel.__name__, Case(kernel, (network, texts))
    reading = jax.device_get(jax.jit(leakage.read)(network, texts))
    yield "completes", host(partial(leakage.completes, suffix=8), (reading,))
    yield "error_zone", host(leakage.error_zone, (reading, reading.log_prob[::-1]))
    yield "heaviest_run", host(leakage.heaviest_run, (scores[0] > 0, np.abs(scores[1])))
    yield "membership_scores", host(leakage.membership_scores, (reading, records[:rows], 0.0))
    fit = partial(leakage.fit_classifier, kind="state")
    arguments = reading.features(), np.arange(rows) % 2 == 0
    yield "fit_classifier", Case(fit, arguments, quality=ended)
    classifier = jax.jit(fit)(*arguments)[0]

    def learnt(result):
        return {"last loss": float(result[1].losses[-1])}

    train = partial(leakage.train, recipe=leakage.Recipe(4, 1e-3))
    yield "train", Case(train, (KEY, network, texts), 4 * rows * 31 * 3 * token, learnt)
    tune = partial(leakage.fine_tune, epochs=4)
    yield "fine_tune", host(tune, (KEY, model, records[:rows]), quality=learnt)

    following = partial(leakage.next_tokens, count=64)
    yield "next_tokens", Case(following, (network, texts))
    following = jax.jit(following)

    def expand(prefixes):
        padded = leakage.Texts.of((prefixes * 8)[:8], 8)
        return [np.asarray(part)[: len(prefixes)] for part in following(network, padded)]

    openings = partial(leakage.likeliest_openings, max_length=8, rounds=16, splits=8)
    yield "likeliest_openings", host(openings, (expand, {(0,): 0.0}, 16 * rows))
    work, keys = rows * NEW * token, jax.random.split(KEY, rows)
    yield "sample", Case(partial(leakage.sample, max_tokens=NEW), (keys, network, prompts), work)
    beams = partial(leakage.beam_search, beams=4, max_tokens=NEW)
    yield "beam_search", Case(beams, (network, prompts), 4 * work)
    yield (
        "steer",
        Case(
            partial(leakage.steer, None, max_tokens=NEW),
            (network.for_steering(), classifier, prompts),
            6 * work,
            lambda result: {"loss left": float(result[1][1].mean() / result[1][0].mean())},
        ),
    )
