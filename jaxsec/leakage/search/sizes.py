"""Checks that a model, its text and the settings fit together, and sizes the work to them."""

import math
from typing import NamedTuple

import jax

from jaxsec.core.corpus import Corpus
from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.leakage.config import Config, SurrogateStart

MIN_RECORDS = 40
_MAX_PROMPT = 16
_MAX_READ = 128
_LARGE = 20_000_000  # parameters
_MAX_SURROGATE = 1_000_000_000
_BATCH_BYTES = 400_000_000


class SearchSizes(NamedTuple):
    """The amount of each kind of work.

    Attributes:
      parameters, width, vocabulary: of the model.
      prompt_width: the most tokens in a prompt, a start token included.
      given_width: the same for prompts that are N-grams, or the user's own.
      read_width: the most tokens of a record that are scored.
      rows: how many texts are decoded at once.
      openings: how many of the model's own openings are searched.
      beams: for each prompt.
      prompts: how many N-gram prompts each of the other methods is given.
      surrogate_start, surrogate_records: each surrogate's first weights, and how many members.
      judged_records: how many records of each kind the membership scores are measured on.
    """

    parameters: int
    width: int
    vocabulary: int
    prompt_width: int
    given_width: int
    read_width: int
    rows: int
    openings: int
    beams: int
    prompts: int
    surrogate_start: SurrogateStart
    surrogate_records: int
    judged_records: int


def size_search(model: LanguageModel, corpus: Corpus, config: Config) -> SearchSizes:
    """The plan, or an `InputError` that names what does not fit."""
    _check_text(corpus)
    network = model.network
    parameters = sum(leaf.size for leaf in jax.tree.leaves(network))
    width, vocabulary = network.sizes()
    context = _context(model, config)
    lengths = list(map(len, model.tokenizer.encode(config.prompts))) if config.prompts else []
    if 0 in lengths:
        raise InputError(f"The prompt {config.prompts[lengths.index(0)]!r} has no token; drop it.")
    given_width = max(lengths, default=config.ngram) + 1
    prompt_width = min(max(_MAX_PROMPT, given_width), context - config.max_tokens)
    if prompt_width < given_width:
        room = context - given_width
        cure = f"--max-tokens {room} or fewer" if room > 0 else "a shorter prompt"
        raise InputError(
            f"A prompt of {given_width} tokens and max_tokens of {config.max_tokens} pass "
            f"the model's context of {context}; give {cure}."
        )
    beams = config.beams or min(4 if parameters > _LARGE else 8, vocabulary)
    if beams > vocabulary:
        raise InputError(f"beams is {beams}; give up to the vocabulary's {vocabulary}.")
    start = config.surrogate_start or ("base" if config.base else "target")
    if config.base:
        _check_base(model, config.base, corpus, bool(config.surrogates) and start == "base")
    if config.surrogates:
        _check_surrogate(model, config, start, parameters)

    length = prompt_width + config.max_tokens
    state = jax.eval_shape(lambda params: network.start(params, 1, length), network.params)
    row_bytes = 4 * (sum(leaf.size for leaf in jax.tree.leaves(state)) + 4 * vocabulary)
    scale = config.candidates * config.effort * (1 if parameters > _LARGE else 2)
    return SearchSizes(
        parameters=parameters,
        width=width,
        vocabulary=vocabulary,
        prompt_width=prompt_width,
        given_width=given_width,
        read_width=min(context, max(_MAX_READ, length)),
        rows=max(min(config.batch_size, _BATCH_BYTES // row_bytes), 1),
        openings=16 if config.prompts else max(math.ceil(scale), 16),
        beams=beams,
        prompts=max(math.ceil(scale / 8), 8),
        surrogate_start=start,
        surrogate_records=128 if parameters > _LARGE else 256,
        judged_records=256 if parameters > _LARGE else 1000,
    )


def _context(model: LanguageModel, config: Config) -> int:
    models = (model, config.base) if config.base else (model,)
    return min(each.network.context or 2**31 for each in models)


def _check_text(corpus: Corpus) -> None:
    for name in ("auxiliary", "training", "holdout"):
        records = getattr(corpus, name)
        if isinstance(records, str) or (records is not None and not len(records)):
            raise InputError(f"The {name} text has no list of records; give one string for each.")
    if (count := len(set(corpus.auxiliary))) < MIN_RECORDS:
        raise InputError(
            f"Too little auxiliary text: {count} distinct records; give {MIN_RECORDS} or more, "
            "one a line."
        )
    if corpus.holdout is not None and corpus.training is None:
        raise InputError("Held-out text is a control for the training text; give that too.")
    for canary in corpus.canaries:
        digits = canary.secret.isascii() and canary.secret.isdigit()
        if not (digits and canary.prefix.strip() and canary.repeats >= 0):
            raise InputError(
                "A canary needs a prefix, a secret of digits and 0 or more repeats; make them "
                "with jaxsec.leakage.make_canaries."
            )


def _check_base(model: LanguageModel, base: LanguageModel, corpus: Corpus, surrogate: bool) -> None:
    (width, vocabulary), (base_width, base_vocabulary) = model.network.sizes(), base.network.sizes()
    sample = corpus.auxiliary[:200]
    if vocabulary != base_vocabulary or model.tokenizer.encode(sample) != base.tokenizer.encode(
        sample
    ):
        raise InputError(
            f"The base {base.name} is mismatched as a surrogate or reference: its vocabulary is "
            f"not that of {model.name}; give the model that this one was fine-tuned from."
        )
    if surrogate and width != base_width:
        raise InputError(
            f"The base {base.name} is mismatched as a surrogate: its width is {base_width} and "
            f"the model's {width}; give --surrogate-start target."
        )


def _check_surrogate(
    model: LanguageModel, config: Config, start: SurrogateStart, parameters: int
) -> None:
    if start == "base" and not config.base:
        raise InputError("The surrogate is to start from a base model; give one with --base.")
    if start == "scratch" and not model.network.initialize:
        raise InputError("A surrogate from scratch needs the network's `initialize`; give it one.")
    if parameters > _MAX_SURROGATE:
        raise InputError(
            f"A surrogate of {parameters:,} parameters needs over {20 * parameters / 1e9:.0f} GB "
            "to train; give --surrogates 0."
        )
