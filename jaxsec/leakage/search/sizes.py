"""Checks that a model and the search's settings fit together, and sizes the work to the device."""

import math
from typing import Any, NamedTuple

import jax

from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.leakage.config import Config
from jaxsec.runtime.memory import free_memory, require_memory

_MAX_PROMPT = 16
_LARGE = 20_000_000  # parameters
_MAX_SURROGATE = 1_000_000_000
_CPU_BATCH_BYTES = 400_000_000


class SearchSizes(NamedTuple):
    """The amount of each kind of work.

    Attributes:
      parameters, width, vocabulary: of the model.
      prompt_width: the most tokens in a prompt, a start token included.
      given_width: the same for prompts that are N-grams, or the user's own.
      context: the most tokens in a text.
      rows: how many texts are decoded at once, if they have the usual width.
      openings: how many of the model's own openings are searched.
      beams: for each prompt.
      prompts: how many N-gram prompts each of the other methods is given.
      surrogate_start, surrogate_records: each shadow model's first weights, and its members.
    """

    parameters: int
    width: int
    vocabulary: int
    prompt_width: int
    given_width: int
    context: int
    rows: int
    openings: int
    beams: int
    prompts: int
    surrogate_start: str
    surrogate_records: int


def size_search(model: LanguageModel, config: Config, device: Any) -> SearchSizes:
    """The sizes for `device`, or an `InputError` that names what does not fit."""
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
    if config.surrogates:
        _check_shadow(model, config, start, parameters)
    # Steering keeps a transposed copy. A shadow model has weights, gradients and two moments.
    copies = 4 if config.surrogates else int(bool(config.base or config.score))
    cure = "give --surrogates 0" if config.surrogates else "leave out --auxiliary"
    require_memory(4 * copies * parameters, "The blind search", cure, device)

    length = prompt_width + config.max_tokens
    state = jax.eval_shape(lambda params: network.start(params, 1, length), network.params)
    row_bytes = 4 * (sum(leaf.size for leaf in jax.tree.leaves(state)) + 4 * vocabulary)
    most_rows = config.batch_size or (128 if device.platform == "cpu" else 1024)
    scale = config.candidates * config.effort * (1 if parameters > _LARGE else 2)
    return SearchSizes(
        parameters=parameters,
        width=width,
        vocabulary=vocabulary,
        prompt_width=prompt_width,
        given_width=given_width,
        context=context,
        rows=max(min(most_rows, _batch_bytes(device, parameters) // row_bytes), 1),
        openings=16 if config.prompts else max(math.ceil(scale), 16),
        beams=beams,
        prompts=max(math.ceil(scale / 8), 8),
        surrogate_start=start,
        surrogate_records=128 if parameters > _LARGE else 256,
    )


def _context(model: LanguageModel, config: Config) -> int:
    models = (model, config.base) if config.base else (model,)
    return min(each.network.context or 2**31 for each in models)


def _batch_bytes(device: Any, parameters: int) -> int:
    """The memory for one batch's state. Several batches run at once, and steering copies it."""
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return (limit - 12 * parameters) // 8  # the weights, their transposes and a base's
    # On a CPU, a batch gains from more rows only until its state outweighs the weights.
    return max(min(4 * parameters, free_memory() // 16), _CPU_BATCH_BYTES)


def _check_shadow(model: LanguageModel, config: Config, start: str, parameters: int) -> None:
    if start == "base" and config.base:
        width, base_width = model.network.sizes()[0], config.base.network.sizes()[0]
        if width != base_width:
            raise InputError(
                f"The base {config.base.name} is mismatched as a surrogate: its width is "
                f"{base_width} and the model's {width}; give --surrogate-start target."
            )
    if start == "base" and not config.base:
        raise InputError("The surrogate is to start from a base model; give one with --base.")
    if start == "scratch" and not model.network.initialize:
        raise InputError("A surrogate from scratch needs the network's `initialize`; give it one.")
    if parameters > _MAX_SURROGATE:
        raise InputError(
            f"A surrogate of {parameters:,} parameters needs over {20 * parameters / 1e9:.0f} GB "
            "to train; give --surrogates 0."
        )
