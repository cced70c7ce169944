"""Shadow models that are trained on the auxiliary text, and the classifiers that they teach."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.numerics import take
from jaxsec.leakage.kernels.classifier import KINDS, Classifier, fit_classifier
from jaxsec.leakage.kernels.reading import read
from jaxsec.leakage.kernels.scores import Features
from jaxsec.leakage.kernels.texts import Texts
from jaxsec.leakage.kernels.training import Recipe, learning_rate_for, train
from jaxsec.leakage.measures.membership import Separation, separation
from jaxsec.leakage.reader.teacher_forcing import replicated
from jaxsec.leakage.search.attacker import Attacker, Framing
from jaxsec.leakage.search.batches import in_batches, padded_width

_LOGITS_AT_ONCE = 2**25
_fit_classifier = jax.jit(fit_classifier, static_argnames="kind")


class Taught(NamedTuple):
    """The classifiers by kind, how well each does on held-out texts, and how each loop ended."""

    classifiers: dict[str, Classifier]
    held_out: dict[str, Separation]
    statuses: dict[str, list[int]]


def teach_classifiers(attacker: Attacker, key: jax.Array, framing: Framing) -> Taught:
    """Train each shadow model on its own half of some records, and fit both classifiers to all.

    The last quarter of the records is kept from the classifiers, to measure them on.
    """
    config, sizes = attacker.config, attacker.sizes
    half = min(sizes.surrogate_records, len(attacker.auxiliary) // 2)
    limit = sizes.prompt_width + config.max_tokens
    sequences = [framing(record)[:limit] for record in attacker.auxiliary[: 2 * half]]
    texts = Texts.of(sequences, padded_width(sequences, limit))
    size = min(max(_LOGITS_AT_ONCE // (limit * sizes.vocabulary), 1), sizes.rows, 32)
    start = attacker.base if attacker.base and sizes.surrogate_start == "base" else attacker.network
    # One device trains, so that the weights do not depend on how many there are.
    start = jax.device_put(start, attacker.runner.mesh.devices.flat[0])
    recipe = Recipe(2, learning_rate_for(start))
    if sizes.surrogate_start == "scratch":
        assert start.initialize
        # All start from the same weights, so that their states can share one classifier.
        start, recipe = (
            start.with_params(jax.jit(start.initialize)(key)),
            recipe._replace(epochs=12),
        )

    def one_shadow(index: int) -> tuple[Features, np.ndarray, int]:
        split_key, train_key = jax.random.split(jax.random.fold_in(key, index))
        first = np.asarray(jax.random.bernoulli(split_key, shape=(half,)))
        member = np.stack([first, ~first], 1).ravel()  # one of each pair, so any part is balanced
        name = f"shadow model {index + 1}"
        progress = functools.partial(attacker.runner.progress, f"Training {name}")
        shadow, info = train(train_key, start, take(texts, member), recipe, progress=progress)
        shadow = replicated(shadow, attacker.runner.mesh)
        reading = in_batches(attacker.runner, f"Reading with {name}", read, shadow, texts, size)
        return reading.features(), member, int(info.status)

    *parts, trainings = zip(*map(one_shadow, range(config.surrogates)), strict=True)
    features, member = (jax.tree.map(lambda *x: np.concatenate(x), *part) for part in parts)
    held_out = np.tile(np.arange(2 * half) >= 2 * (3 * half // 4), config.surrogates)
    taught = Taught({}, {}, {"surrogate_trainings": list(trainings), "classifier_fits": []})
    for kind in KINDS:
        classifier, info = jax.device_get(
            _fit_classifier(take(features, ~held_out), member[~held_out], kind=kind)
        )
        scores = classifier(features)
        taught.classifiers[kind] = classifier
        taught.held_out[kind] = separation(scores[held_out & member], scores[held_out & ~member])
        taught.statuses["classifier_fits"].append(int(info.status))
    return taught
