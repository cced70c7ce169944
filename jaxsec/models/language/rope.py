"""Rotary frequencies, for each kind of scaling that a `config.json` may name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsec.errors import InputError
from jaxsec.models.language.architecture import Rope

Parameters = dict[str, Any]


def _rope(frequencies: np.ndarray, scale: float = 1.0, long: Any = ()) -> Rope:
    return Rope(tuple(map(float, frequencies)), float(scale), tuple(map(float, long)))


def _slowed(frequencies: np.ndarray, factor: float, share: np.ndarray) -> np.ndarray:
    return frequencies * (1 - share + share / factor)


def _stretch(given: Parameters) -> float:
    trained = given["original_max_position_embeddings"]
    return given.get("factor") or given["max_position_embeddings"] / trained


def _llama3(frequencies: np.ndarray, given: Parameters) -> Rope:
    turns = frequencies * given["original_max_position_embeddings"] / (2 * math.pi)
    share = np.interp(turns, (given["low_freq_factor"], given["high_freq_factor"]), (1, 0))
    return _rope(_slowed(frequencies, given["factor"], share))


def _yarn(frequencies: np.ndarray, given: Parameters) -> Rope:
    """YaRN (Peng et al. 2023) slows the pairs that turn few times within the trained context."""
    pairs, factor = len(frequencies), _stretch(given)

    def pair_that_turns(times: float) -> float:
        wavelength = given["original_max_position_embeddings"] / times
        return pairs * math.log(wavelength / (2 * math.pi), given["rope_theta"])

    def sharpening(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first = pair_that_turns(given.get("beta_fast") or 32)
    last = pair_that_turns(given.get("beta_slow") or 1)
    if given.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    share = np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
    scale = sharpening(1)
    if given.get("mscale") and given.get("mscale_all_dim"):
        scale = sharpening(given["mscale"]) / sharpening(given["mscale_all_dim"])
    return _rope(_slowed(frequencies, factor, share), given.get("attention_factor") or scale)


def _longrope(frequencies: np.ndarray, given: Parameters) -> Rope:
    """LongRoPE (Ding et al. 2024) has a factor for each pair, and another for long texts."""
    growth = math.log(max(_stretch(given), 1), given["original_max_position_embeddings"])
    short, long = (frequencies / np.float32(given[f"{size}_factor"]) for size in ("short", "long"))
    return _rope(short, given.get("attention_factor") or math.sqrt(1 + growth), long)


_SCALINGS: dict[str, Callable[[np.ndarray, Parameters], Rope]] = {
    "default": lambda frequencies, given: _rope(frequencies),
    "dynamic": lambda frequencies, given: _rope(frequencies),  # it acts only past the context
    "linear": lambda frequencies, given: _rope(frequencies / given["factor"]),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}


def scaling_of(given: Parameters) -> str:
    """The name of the scaling, as transformers 4 or 5 writes it."""
    return str(given.get("rope_type", given.get("type", "default")))


def read_rope(given: Parameters, head_width: int) -> Rope:
    """Pair `i` of `n` turns by `rope_theta ** (−i / n)` a token, before any scaling."""
    nested = [name for name, value in given.items() if isinstance(value, dict)]
    scaling = nested[0] if nested else scaling_of(given)
    if scaling not in _SCALINGS:
        raise InputError(
            f"The model uses the RoPE scaling {scaling!r}, which is not implemented; use one with "
            f"{', '.join(_SCALINGS)}."
        )
    width = int(head_width * given["partial_rotary_factor"])
    if not 0 < width + width % 2 <= head_width:
        raise InputError(
            f"The model's partial_rotary_factor turns {width} of a head's {head_width} features, "
            "which is not implemented; save the model again."
        )
    exponents = np.arange(0, width, 2, dtype=np.float32) / width
    return _SCALINGS[scaling](1 / np.float32(float(given["rope_theta"])) ** exponents, given)
