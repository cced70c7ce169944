"""How each family's `config.json` and tensor names map onto the one decoder."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsec.errors import InputError
from jaxsec.models.language.architecture import Architecture, Layer, Rope
from jaxsec.models.language.layers import ACTIVATIONS

Settings = dict[str, Any]


class Family(NamedTuple):
    """A family's architecture, and its names for the decoder's modules.

    Attributes:
      architecture: from the settings in `config.json`.
      prefix: of every tensor but the output layer's. Older files leave it out.
      outer: the names of the modules outside the blocks.
      block: the name of the list of blocks.
      inner: the names within a block. Several names are stacked into one matrix.
      transposed: whether a block's matrices are stored `[inputs, outputs]`.
      interleaved: whether query, key and value are stored head by head.
    """

    architecture: Callable[[Settings], Architecture]
    prefix: str
    outer: dict[str, str]
    block: str
    inner: dict[str, str | tuple[str, ...]]
    transposed: bool = False
    interleaved: bool = False


def _require(settings: Settings, **supported: Any) -> None:
    for name, value in supported.items():
        if settings.get(name, value) != value:
            raise InputError(
                f"The model sets {name} to {settings[name]!r}, which is not implemented; "
                "wrap the model in a jaxsec.leakage.Network of your own."
            )


def _frequencies(settings: Settings, head_width: int, share: float) -> tuple[float, ...]:
    """Rotary frequencies, from the settings of transformers 4 or 5."""
    rope = {**(settings.get("rope_parameters") or {}), **(settings.get("rope_scaling") or {})}
    given: Any = settings | rope
    base = given.get("rope_theta", given.get("rotary_emb_base", 10_000))
    width = int(head_width * given.get("partial_rotary_factor", given.get("rotary_pct", share)))
    frequencies = 1 / np.float32(base) ** (np.arange(0, width, 2, dtype=np.float32) / width)
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling == "linear":
        frequencies /= rope["factor"]
    elif scaling == "llama3":
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
        kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
        frequencies *= kept + (1 - kept) / rope["factor"]
    elif scaling != "default":
        raise InputError(
            f"The model uses the RoPE scaling {scaling!r}, which is not implemented; "
            "use one with no scaling, or with linear or llama3."
        )
    if not width:
        raise InputError("The model rotates no feature by position, which is not implemented.")
    return tuple(frequencies.tolist())


def _gpt2(settings: Settings) -> Architecture:
    _require(
        settings,
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
    )
    width, heads = settings["n_embd"], settings["n_head"]
    return Architecture(
        vocabulary=settings["vocab_size"],
        context=settings["n_positions"],
        layers=(Layer(),) * settings["n_layer"],
        learned_positions=True,
        qkv_bias=True,
        mix_bias=True,
        mlp_bias=True,
        gated=False,
        rms_norm=False,
        width=width,
        inner_width=settings.get("n_inner") or 4 * width,
        heads=heads,
        shared_heads=heads,
        head_width=width // heads,
        activation=settings.get("activation_function", "gelu_new"),
        epsilon=settings.get("layer_norm_epsilon", 1e-5),
        tied=settings.get("tie_word_embeddings", True),
    )


def _rotary(settings: Settings, share: float, **particulars: Any) -> Architecture:
    heads = settings["num_attention_heads"]
    head_width = settings.get("head_dim") or settings["hidden_size"] // heads
    return Architecture(
        vocabulary=settings["vocab_size"],
        context=settings["max_position_embeddings"],
        layers=(Layer(Rope(_frequencies(settings, head_width, share))),)
        * settings["num_hidden_layers"],
        width=settings["hidden_size"],
        inner_width=settings["intermediate_size"],
        heads=heads,
        shared_heads=settings.get("num_key_value_heads") or heads,
        head_width=head_width,
        tied=settings.get("tie_word_embeddings", False),
        **particulars,
    )


def _gpt_neox(settings: Settings) -> Architecture:
    return _rotary(
        settings,
        share=0.25,
        activation=settings.get("hidden_act", "gelu"),
        epsilon=settings.get("layer_norm_eps", 1e-5),
        qkv_bias=settings.get("attention_bias", True),
        mix_bias=settings.get("attention_bias", True),
        mlp_bias=True,
        gated=False,
        rms_norm=False,
        parallel_residual=settings.get("use_parallel_residual", True),
    )


def _llama(settings: Settings) -> Architecture:
    _require(settings, rope_interleaved=False)
    return _rotary(
        settings,
        share=1.0,
        activation=settings.get("hidden_act", "silu"),
        epsilon=settings.get("rms_norm_eps", 1e-6),
        qkv_bias=settings.get("attention_bias", False),
        mix_bias=settings.get("attention_bias", False),
        mlp_bias=settings.get("mlp_bias", False),
        gated=True,
        rms_norm=True,
    )


FAMILIES = {
    "gpt2": Family(
        _gpt2,
        prefix="transformer.",
        outer={"tokens": "wte", "places": "wpe", "norm": "ln_f", "output": "lm_head"},
        block="h",
        inner={
            "attention_norm": "ln_1",
            "qkv": "attn.c_attn",
            "mix": "attn.c_proj",
            "mlp_norm": "ln_2",
            "up": "mlp.c_fc",
            "down": "mlp.c_proj",
        },
        transposed=True,
    ),
    "gpt_neox": Family(
        _gpt_neox,
        prefix="gpt_neox.",
        outer={"tokens": "embed_in", "norm": "final_layer_norm", "output": "embed_out"},
        block="layers",
        inner={
            "attention_norm": "input_layernorm",
            "qkv": "attention.query_key_value",
            "mix": "attention.dense",
            "mlp_norm": "post_attention_layernorm",
            "up": "mlp.dense_h_to_4h",
            "down": "mlp.dense_4h_to_h",
        },
        interleaved=True,
    ),
    "llama": Family(
        _llama,
        prefix="model.",
        outer={"tokens": "embed_tokens", "norm": "norm", "output": "lm_head"},
        block="layers",
        inner={
            "attention_norm": "input_layernorm",
            "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            "mix": "self_attn.o_proj",
            "mlp_norm": "post_attention_layernorm",
            "up": ("mlp.gate_proj", "mlp.up_proj"),
            "down": "mlp.down_proj",
        },
    ),
}


def describe(settings: Settings) -> tuple[Family, Architecture]:
    """The family and the architecture that a `config.json` gives."""
    kind = str(settings.get("model_type"))
    if kind not in FAMILIES:
        raise InputError(
            f"The architecture {kind!r} is not supported; use one of {', '.join(FAMILIES)}, or "
            "wrap the model in a jaxsec.leakage.Network of your own."
        )
    _require(settings, quantization_config=None)
    try:
        shape = FAMILIES[kind].architecture(settings)
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise InputError(
            f"config.json has a missing or bad setting ({error}); save the model again."
        ) from None
    if shape.activation not in ACTIVATIONS:
        raise InputError(
            f"The activation {shape.activation!r} is not implemented; use one of "
            f"{', '.join(ACTIVATIONS)}."
        )
    return FAMILIES[kind], shape
