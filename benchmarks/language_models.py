"""Small language models that were trained in the ways that people train them."""

import functools
from pathlib import Path

import jax
import numpy as np

from jaxsec.core.corpus import Corpus
from jaxsec.leakage.kernels.texts import Texts
from jaxsec.leakage.kernels.training import Recipe, train
from jaxsec.models import language

WIDTH, RECORDS = 48, 600
REGIMES = "scratch-briefly", "scratch", "fine-tuned", "packed", "duplicated", "never-saw"


class Targets:
    """Trains each model on sentences from `path`."""

    def __init__(self, path, seed=0):
        lines = list(dict.fromkeys(Path(path).read_text().splitlines()))
        lines = [lines[index] for index in np.random.default_rng(seed).permutation(len(lines))]
        self.key, self.public = jax.random.key(seed), lines[:4000]
        self.blank = language.create(self.key, self.public, vocabulary=2048, context=64)
        framed = zip(lines[4000:], self._framed(lines[4000:]), strict=True)
        short = [line for line, tokens in framed if len(tokens) <= WIDTH]
        self.private, self.holdout, self.auxiliary = short[:2000], short[2000:3000], short[3000:]
        self._models = {}

    def __call__(self, regime):
        """The model, its corpus and, if it was fine-tuned, its base."""
        records = self.private if regime == "duplicated" else self.private[:RECORDS]
        corpus = Corpus(self.auxiliary, records, self.holdout, name=regime)
        if regime == "never-saw":
            return self.base, corpus, None
        start, texts, recipe = self.blank, self._framed(records), Recipe(17, 3e-3)
        if regime == "scratch-briefly":
            recipe = Recipe(15, 3e-3)
        elif regime == "fine-tuned":
            start, recipe = self.base, Recipe(14, 3e-3)
        elif regime == "packed":  # in a new order every epoch
            orders = (np.random.default_rng(epoch).permutation(RECORDS) for epoch in range(30))
            texts, recipe = _packed([texts[i] for order in orders for i in order]), Recipe(1, 3e-3)
        elif regime == "duplicated":
            texts, recipe = texts + texts[:200] * 7, Recipe(4, 3e-3)
        model = self._trained(regime, start, texts, recipe)
        return model, corpus, self.base if regime == "fine-tuned" else None

    @functools.cached_property
    def base(self):
        return self._trained("base", self.blank, self._framed(self.public), Recipe(3, 3e-3))

    def _framed(self, records):
        return [[0, *tokens, 0] for tokens in self.blank.tokenizer.encode(records)]

    def _trained(self, name, start, texts, recipe):
        if name not in self._models:
            network, _ = train(self.key, start.network, Texts.of(texts, WIDTH), recipe)
            self._models[name] = start._replace(network=network, name=name)
        return self._models[name]


def _packed(texts):
    stream = [token for text in texts for token in text[1:]]
    return [stream[start : start + WIDTH] for start in range(0, len(stream) - WIDTH, WIDTH)]
