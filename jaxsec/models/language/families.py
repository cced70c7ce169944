"""Each family: its switches on the one decoder, its defaults, and its names for the modules."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Settings = dict[str, Any]

_LLAMA_OUTER = {"tokens": "embed_tokens", "norm": "norm", "output": "lm_head"}
_LLAMA_INNER = {
    "attention_norm": "input_layernorm",
    "qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "mix": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "up": "mlp.gate_proj mlp.up_proj",
    "down": "mlp.down_proj",
}
_NORMS_AFTER = _LLAMA_INNER | {
    "attention_output_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_output_norm": "post_feedforward_layernorm",
}


class Family(NamedTuple):
    """How a family's `config.json` and tensors map onto the decoder.

    Attributes:
      defaults: transformers' values for the settings that a file leaves out.
      switches: the fields of `Architecture` in which the family differs from the plainest Llama.
      slides: whether the layer of this index has a sliding window, unless `layer_types` says.
      tokenizer: the class that transformers assumes for it.
      outer: the names of the modules outside the blocks.
      block: the name of the list of blocks.
      inner: the names within a block. Several names, with spaces between, stack into one matrix.
      transposed: whether a block's matrices are stored `[inputs, outputs]`.
      interleaved: whether query, key and value are stored head by head.
      norm_offset: what is added to a stored norm's weight.
    """

    defaults: Settings
    switches: Callable[[Settings], Settings]
    slides: Callable[[Settings, int], bool] | None = None
    tokenizer: str | None = None
    outer: Mapping[str, str] = _LLAMA_OUTER
    block: str = "layers"
    inner: Mapping[str, str] = _LLAMA_INNER
    transposed: bool = False
    interleaved: bool = False
    norm_offset: float = 0.0


def _defaults(*sizes: int | None, **others: Any) -> Settings:
    names = (
        "vocab_size max_position_embeddings num_hidden_layers hidden_size intermediate_size "
        "num_attention_heads num_key_value_heads"
    )
    common = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10_000}
    return dict(zip(names.split(), sizes, strict=True)) | common | others


def _biases(settings: Settings) -> Settings:
    return dict.fromkeys(("qkv_bias", "mix_bias"), bool(settings.get("attention_bias")))


def _llama(settings: Settings) -> Settings:
    return _biases(settings) | {"mlp_bias": bool(settings.get("mlp_bias"))}


def _layer_normed(settings: Settings) -> Settings:
    heads = settings["num_attention_heads"]
    sizes = {"shared_heads": heads, "head_width": settings["hidden_size"] // heads}
    return sizes | {"gated": False, "rms_norm": False, "mlp_bias": True}


def _gpt2(settings: Settings) -> Settings:
    return _layer_normed(settings) | {
        "learned_positions": True,
        "inner_width": settings.get("n_inner") or 4 * settings["hidden_size"],
        "activation": settings.get("activation_function", "gelu_new"),
        "epsilon": settings.get("layer_norm_epsilon", 1e-5),
        "qkv_bias": True,
        "mix_bias": True,
    }


def _gpt_neox(settings: Settings) -> Settings:
    return {
        **_layer_normed(settings),
        **_biases(settings),
        "epsilon": settings.get("layer_norm_eps", 1e-5),
        "parallel_residual": settings.get("use_parallel_residual", True),
    }


def _gemma2(settings: Settings) -> Settings:
    return _biases(settings) | {
        "activation": settings.get("hidden_activation", "gelu_pytorch_tanh"),
        "norm_after": True,
        "embedding_scale": settings["hidden_size"] ** 0.5,
        "score_scale": settings.get("query_pre_attn_scalar", 256) ** -0.5,
        "score_cap": settings.get("attn_logit_softcapping", 50.0),
        "logit_cap": settings.get("final_logit_softcapping"),
    }


def _gemma3(settings: Settings) -> Settings:
    return _gemma2(settings) | {"score_cap": None, "query_key_norm": "each head"}


def _olmo2(settings: Settings) -> Settings:
    norms = {"norm_before": False, "norm_after": True, "query_key_norm": "all heads"}
    return _biases(settings) | norms


def _always(settings: Settings, index: int) -> bool:
    return settings.get("sliding_window") is not None


def _upper_layers(settings: Settings, index: int) -> bool:
    return bool(settings.get("use_sliding_window")) and (
        _always(settings, index) and index >= settings.get("max_window_layers", 28)
    )


def _unrotated_layers(settings: Settings, index: int) -> bool:
    return bool(settings.get("use_sliding_window")) and (
        _always(settings, index) and not rotates(settings, index)
    )


def rotates(settings: Settings, index: int) -> bool:
    """Whether this layer has rotary positions. SmolLM3's `no_rope_layers` is 1 where it does."""
    if settings["model_type"] != "smollm3":
        return settings["model_type"] != "gpt2"
    listed = settings.get("no_rope_layers")
    return bool(listed[index] if listed else (index + 1) % settings["no_rope_layer_interval"])


_QWEN = _defaults(151_936, 32_768, 32, 4096, 22_016, 32, 32, sliding_window=4096)
_GEMMA = {"head_dim": 256, "sliding_window": 4096, "tie_word_embeddings": True}
_MISTRAL = Family(
    _defaults(32_000, 131_072, 32, 4096, 14_336, 32, 8, sliding_window=4096),
    lambda settings: {},
    slides=_always,
    tokenizer="TokenizersBackend",
)

FAMILIES = {
    "gpt2": Family(
        _defaults(50_257, 1024, 12, 768, None, 12, None, tie_word_embeddings=True),
        _gpt2,
        tokenizer="GPT2Tokenizer",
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
        _defaults(50_432, 2048, 44, 6144, 24_576, 64, None, hidden_act="gelu", attention_bias=True),
        _gpt_neox,
        tokenizer="GPTNeoXTokenizer",
        outer={"tokens": "embed_in", "norm": "final_layer_norm", "output": "lm_head"},
        inner={
            **_LLAMA_INNER,
            "qkv": "attention.query_key_value",
            "mix": "attention.dense",
            "up": "mlp.dense_h_to_4h",
            "down": "mlp.dense_4h_to_h",
        },
        interleaved=True,
    ),
    "llama": Family(_defaults(32_000, 2048, 32, 4096, 11_008, 32, None), _llama),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "qwen2": Family(_QWEN, lambda settings: {"qkv_bias": True}, _upper_layers, "Qwen2Tokenizer"),
    "qwen3": Family(
        _QWEN | {"head_dim": 128},
        lambda settings: _biases(settings) | {"query_key_norm": "each head"},
        slides=_upper_layers,
        tokenizer="Qwen2Tokenizer",
    ),
    "gemma2": Family(
        _defaults(256_000, 8192, 26, 2304, 9216, 8, 4, final_logit_softcapping=30.0, **_GEMMA),
        _gemma2,
        slides=lambda settings, index: index % 2 == 0,
        tokenizer="GemmaTokenizer",
        inner=_NORMS_AFTER,
        norm_offset=1.0,
    ),
    "gemma3_text": Family(
        _defaults(262_208, 131_072, 26, 2304, 9216, 8, 4, rope_theta=1e6, **_GEMMA),
        _gemma3,
        slides=lambda settings, index: (index + 1) % settings.get("sliding_window_pattern", 6) > 0,
        tokenizer="GemmaTokenizer",
        inner=_NORMS_AFTER,
        norm_offset=1.0,
    ),
    "phi3": Family(
        _defaults(32_064, 4096, 32, 3072, 8192, 32, None, rms_norm_eps=1e-5)
        | {"original_max_position_embeddings": 4096},
        lambda settings: {},
        slides=_always,
        tokenizer="TokenizersBackend",
        inner=_LLAMA_INNER | {"qkv": "self_attn.qkv_proj", "up": "mlp.gate_up_proj"},
    ),
    "olmo2": Family(
        _defaults(50_304, 2048, 32, 4096, 11_008, 32, None, rms_norm_eps=1e-5),
        _olmo2,
        tokenizer="TokenizersBackend",
        inner=_NORMS_AFTER,
    ),
    "smollm3": Family(
        _defaults(128_256, 32_768, 36, 2048, 11_008, 16, 4, rope_theta=2e6)
        | {"tie_word_embeddings": True, "no_rope_layer_interval": 4},
        _llama,
        slides=_unrotated_layers,
    ),
}
