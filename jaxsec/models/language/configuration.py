"""Reads a `config.json` as transformers does, and refuses what the decoder would get wrong."""

import dataclasses
from typing import Any, NoReturn

from jaxsec.errors import InputError
from jaxsec.models.language.architecture import Architecture, Layer
from jaxsec.models.language.families import FAMILIES, Family, Settings, rotates
from jaxsec.models.language.layers import ACTIVATIONS
from jaxsec.models.language.rope import read_rope, scaling_of

MAX_LAYERS = 1024
_OWN_NETWORK = "wrap the model in a jaxsec.leakage.Network of your own"
_SLIDING, _FULL = "sliding_attention", "full_attention"
_GPT2_NAMES = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
}
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "add_cross_attention": (False, None),
    "configuration_files": (None,),
    "is_causal": (True, None),
    "per_layer_config": (None, {}),
    "quantization_config": (None,),
    "rope_interleaved": (False,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "scale_attn_weights": (True,),
    "transformers_weights": (None, "model.safetensors"),
    "use_bidirectional_attention": (False, None),
}
"""The only values that these settings may have."""


def text_settings(settings: Settings) -> Settings:
    """The settings of the language model, which a multimodal Gemma 3 nests within its own."""
    if settings.get("model_type") != "gemma3":
        return settings
    nested = settings.get("text_config")
    return {
        **(nested if isinstance(nested, dict) else {}),
        **{name: value for name, value in settings.items() if name.endswith("_token_id")},
        "model_type": "gemma3_text",
        # The output layer belongs to the outer model, which has no soft cap.
        "tie_word_embeddings": settings.get("tie_word_embeddings", True),
        "final_logit_softcapping": None,
    }


def describe(config: Settings) -> tuple[Family, Architecture]:
    """The family and the architecture that a `config.json` gives."""
    settings = text_settings(config)
    kind = str(settings.get("model_type"))
    if kind not in FAMILIES:
        raise InputError(
            f"The architecture {kind!r} is not supported; use one of {', '.join(FAMILIES)}, or "
            f"{_OWN_NETWORK}."
        )
    family = FAMILIES[kind]
    renamed = {new: config[old] for old, new in _GPT2_NAMES.items() if old in config}
    try:
        _refuse_the_unimplemented(config)
        _refuse_the_unimplemented(settings)
        shape = _architecture(
            family, family.defaults | (renamed if kind == "gpt2" else {}) | settings
        )
        _check(shape)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"config.json has a missing or bad setting ({error}); save the model again."
        ) from None
    return family, shape


def _refuse(name: str, value: Any, cure: str = _OWN_NETWORK) -> NoReturn:
    raise InputError(f"The model sets {name} to {value!r:.80}, which is not implemented; {cure}.")


def _refuse_the_unimplemented(settings: Settings) -> None:
    for name, values in _IMPLEMENTED.items():
        if name in settings and settings[name] not in values:
            _refuse(name, settings[name])
    for role, code in (settings.get("auto_map") or {}).items():
        # Phi-3's folders still carry the code that transformers has since taken in.
        adopted = settings.get("model_type") == "phi3" and "_phi3.Phi3" in str(code)
        if role != "AutoTokenizer" and not adopted:
            _refuse("auto_map", code, f"no code from a folder is run, so {_OWN_NETWORK}")


def _architecture(family: Family, settings: Settings) -> Architecture:
    heads, count = settings["num_attention_heads"], settings["num_hidden_layers"]
    if not 0 < count <= MAX_LAYERS:
        raise ValueError(f"{count} layers, not from 1 to {MAX_LAYERS:,}")
    plain = Architecture(
        vocabulary=settings["vocab_size"],
        context=settings["max_position_embeddings"],
        layers=(),
        width=settings["hidden_size"],
        inner_width=settings["intermediate_size"],
        heads=heads,
        shared_heads=settings["num_key_value_heads"] or heads,
        head_width=settings.get("head_dim") or settings["hidden_size"] // heads,
        activation=settings["hidden_act"],
        epsilon=settings["rms_norm_eps"],
        tied=bool(settings.get("tie_word_embeddings")),
    )
    shape = dataclasses.replace(plain, **family.switches(settings))
    layers, context = [], shape.context
    for index in range(count):
        kind, rope = _layer_type(family, settings, index), None
        if rotates(settings, index):
            given = _rope_parameters(settings, kind)
            rope = read_rope(given, shape.head_width)
            if rope.long_frequencies:  # past this length, every earlier token's state changes
                context = min(context, given["original_max_position_embeddings"])
        layers.append(Layer(rope, int(settings["sliding_window"]) if kind == _SLIDING else None))
    return dataclasses.replace(shape, layers=tuple(layers), context=context)


def _layer_type(family: Family, settings: Settings, index: int) -> str:
    if family.slides is None:
        return _FULL
    listed = settings.get("layer_types") if settings["model_type"] != "phi3" else None
    kind = listed[index] if listed else _SLIDING if family.slides(settings, index) else _FULL
    if kind not in (_SLIDING, _FULL):
        _refuse("layer_types", kind)
    return kind


def _rope_parameters(settings: Settings, layer_type: str) -> Settings:
    """One layer's `rope_parameters`, completed from the older settings that they replaced."""
    kind = settings["model_type"]
    scaling, parameters = settings.get("rope_scaling") or {}, settings.get("rope_parameters") or {}
    given = scaling or parameters
    theta, share = settings["rope_theta"], settings.get("partial_rotary_factor")
    if kind == "gpt_neox":
        theta, share = settings.get("rotary_emb_base", 10_000), settings.get("rotary_pct", 0.25)
    elif kind == "gemma3_text" and layer_type == _SLIDING:
        theta, given = settings.get("rope_local_base_freq", 10_000), parameters.get(_SLIDING) or {}
    elif kind == "gemma3_text":
        given = (parameters.get(_FULL) or {}) | scaling
    elif kind == "phi3" and scaling_of(given) in ("su", "yarn"):
        given = given | {"rope_type": "longrope"}
    context, trained = settings["max_position_embeddings"], "original_max_position_embeddings"
    given = {"rope_theta": theta, "partial_rotary_factor": 1 if share is None else share} | given
    if given["partial_rotary_factor"] != 1 and kind not in ("gpt_neox", "phi3"):
        _refuse("partial_rotary_factor", given["partial_rotary_factor"])
    lengths = {trained: settings.get(trained) or given.get(trained) or context}
    return given | lengths | {"max_position_embeddings": context}


def _check(shape: Architecture) -> None:
    if shape.activation not in ACTIVATIONS:
        raise InputError(
            f"The activation {shape.activation!r} is not implemented; use one of "
            f"{', '.join(ACTIVATIONS)}."
        )
    sizes = {field.name: field.type for field in dataclasses.fields(shape)}
    for name, value in vars(shape).items():
        if sizes[name] is int and not (isinstance(value, int) and value > 0):
            raise ValueError(f"the {name.replace('_', ' ')} is {value!r}")
    if shape.heads % shape.shared_heads:
        raise ValueError(f"{shape.heads} heads cannot share {shape.shared_heads} heads of keys")
    windows = [layer.window for layer in shape.layers]
    for number in (*windows, shape.score_cap, shape.logit_cap, float(shape.epsilon + 1e-30)):
        if number is not None and not number > 0:
            raise ValueError(f"a window, a soft cap or an epsilon is {number}")
