"""The blind search, from auxiliary records to a ranked list."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.leakage.config import Config
from jaxsec.leakage.inputs import MIN_CONTROL, Records
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.measures.ngrams import unigram_model
from jaxsec.leakage.reader.teacher_forcing import Reader, replicated
from jaxsec.leakage.search.attacker import Attacker, Framing
from jaxsec.leakage.search.chats import chat_prompts
from jaxsec.leakage.search.methods import Output
from jaxsec.leakage.search.ranking import Candidate, pool, rank
from jaxsec.leakage.search.shadows import Taught, teach_classifiers
from jaxsec.leakage.search.sizes import size_search
from jaxsec.leakage.search.strategy import CHAT, search_chats, search_ngrams, search_openings
from jaxsec.leakage.tokens import encode, end_tokens
from jaxsec.runtime.runner import Runner


class BlindSearch(NamedTuple):
    """By method, what was written and its candidates; then the ranked list."""

    attacker: Attacker
    outputs: dict[str, Output]
    pooled: dict[str, list[Candidate]]
    kept: list[Candidate]
    framing: Framing
    taught: Taught

    @property
    def everything(self) -> list[Candidate]:
        return list(itertools.chain(*self.pooled.values()))


def equip(
    runner: Runner,
    model: LanguageModel,
    readers: Sequence[Reader],
    records: Records,
    config: Config,
) -> Attacker:
    """What the outsider has, or an `InputError` if that does not make a search."""
    sizes = size_search(model, config, runner.mesh.devices.flat[0])
    texts = list(records.auxiliary.values())
    answers = (each.tokens[each.answer] for each in encode(model, texts, sizes.vocabulary))
    ids = list(range(sizes.vocabulary))  # shared integers take a quarter of the memory
    auxiliary: list[Tokens] = [
        tuple(ids[i] for i in each.tolist()) for each in answers if len(each)
    ]
    if len(auxiliary) < 2 * MIN_CONTROL:
        raise InputError(
            f"Too little auxiliary text: only {len(auxiliary)} records have tokens to learn from; "
            "give more, in the model's language."
        )
    if max(map(len, auxiliary)) < config.ngram:
        raise InputError(f"No auxiliary record has {config.ngram} tokens; give a smaller --ngram.")
    ends = end_tokens(model.tokenizer, texts)
    unigrams = unigram_model((record + ends for record in auxiliary), sizes.vocabulary)
    base, unigrams = replicated((config.base and config.base.network, unigrams), runner.mesh)
    return Attacker(
        runner,
        model.network,
        model.tokenizer,
        base,
        unigrams,
        auxiliary,
        ends,
        config,
        sizes,
        readers,
    )


def search(
    attacker: Attacker, key: jax.Array, model: LanguageModel, records: Records
) -> BlindSearch:
    """Run every method, and pool and rank their texts. Of `records`, it uses `auxiliary` alone."""
    config, timed = attacker.config, attacker.runner.timed
    shadow_key, sampling_key = jax.random.split(key)
    chats = chat_prompts(
        model, list(records.auxiliary.values()), config.prompts, attacker.sizes.prompts
    )
    outputs, framing = search_openings(attacker)
    if config.prompts:
        outputs = {}  # the few openings that were tried only found the framing
    if chats:
        outputs[CHAT] = search_chats(attacker, chats)
    taught = Taught({}, {}, {})
    if config.surrogates:
        with timed("surrogates"):
            taught = teach_classifiers(attacker, shadow_key, framing)
    outputs |= search_ngrams(attacker, sampling_key, framing, taught.classifiers)
    with timed("ranking"):
        pooled = pool(attacker, {method: output.texts for method, output in outputs.items()})
        kept = rank(itertools.chain(*pooled.values()), config.candidates, attacker.auxiliary)
    return BlindSearch(attacker, outputs, pooled, kept, framing, taught)
