"""The tokenizer classes for which transformers 5 keeps only the vocabulary and the merges.

It builds the rest of the pipeline from the class and `tokenizer_config.json`, whatever
`tokenizer.json` says. A model that was trained with transformers saw the ids that result.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from jaxsec.errors import InputError
from jaxsec.models.language.families import FAMILIES, Settings

_AS_SAVED = "TokenizersBackend", "PreTrainedTokenizer", "PythonBackend"
_SENTENCEPIECE = "LlamaTokenizer", "GemmaTokenizer"
END_OF_TEXT, _SPACE = "<|endoftext|>", "▁"
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Pipeline(NamedTuple):
    """The steps around byte-pair encoding, and the options of that encoding."""

    normalizer: Any
    pre_tokenizer: Any
    decoder: Any
    options: Settings


class TokenizerClass(NamedTuple):
    """A pipeline from `tokenizer_config.json`, and the special tokens that it may leave out."""

    pipeline: Callable[[Settings], Pipeline]
    special_tokens: dict[str, str]


def _gpt2(settings: Settings) -> Pipeline:
    split = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
    return Pipeline(None, split, decoders.ByteLevel(), {})


def _qwen2(settings: Settings) -> Pipeline:
    words = pre_tokenizers.Split(tokenizers.Regex(_QWEN_WORDS), "isolated")
    spaced = bool(settings.get("add_prefix_space"))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=spaced, use_regex=False)
    split = pre_tokenizers.Sequence([words, as_bytes])
    return Pipeline(normalizers.NFC(), split, decoders.ByteLevel(), {})


def _pieces(normalizer: Any, split: Any, *last: Any, **options: Any) -> Pipeline:
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *last]
    options |= {"fuse_unk": True, "byte_fallback": True}
    return Pipeline(normalizer, split, decoders.Sequence(steps), options)


def _llama(settings: Settings) -> Pipeline:
    if settings.get("add_prefix_space") not in (True, None):
        return _pieces(None, pre_tokenizers.Metaspace(_SPACE, "never", split=False))
    split = pre_tokenizers.Metaspace(_SPACE, "always" if settings.get("legacy") else "first", False)
    return _pieces(None, split, decoders.Strip(" ", left=1))


def _gemma(settings: Settings) -> Pipeline:
    unknown = token_text(settings.get("unk_token") or "<unk>")
    return _pieces(normalizers.Replace(" ", _SPACE), None, unk_token=unknown)


def _roles(**tokens: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in tokens.items()}


_GPT2_TOKENS = _roles(bos=END_OF_TEXT, eos=END_OF_TEXT, unk=END_OF_TEXT)
CLASSES = {
    "GPT2Tokenizer": TokenizerClass(_gpt2, _GPT2_TOKENS),
    "GPTNeoXTokenizer": TokenizerClass(
        lambda settings: _gpt2(settings)._replace(normalizer=normalizers.NFC()),
        _GPT2_TOKENS | _roles(pad="<|padding|>"),
    ),
    "Qwen2Tokenizer": TokenizerClass(
        _qwen2, _roles(eos=END_OF_TEXT, unk=END_OF_TEXT, pad=END_OF_TEXT)
    ),
    "LlamaTokenizer": TokenizerClass(_llama, _roles(bos="<s>", eos="</s>", unk="<unk>")),
    "GemmaTokenizer": TokenizerClass(
        _gemma, _roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
    ),
}


def token_text(token: Any) -> str:
    """A special token is saved as its text, or as an object that holds it."""
    return token["content"] if isinstance(token, dict) else token


def choose_class(model: Settings, settings: Settings, saved: Settings) -> str | None:
    """The class that rebuilds this tokenizer, or `None` if it is used as it was saved.

    The arguments are `config.json`, `tokenizer_config.json` and `tokenizer.json`.
    """
    usual = FAMILIES[model["model_type"]].tokenizer
    declared = settings.get("tokenizer_class") or model.get("tokenizer_class") or ""
    declared = declared.removesuffix("Fast")
    # Many folders of these families declare the wrong class, so transformers does not ask them.
    overruled = usual in _AS_SAVED or model["model_type"] == "qwen2"
    name = usual if overruled or not declared else declared
    byte_level = '"ByteLevel"' in json.dumps([saved.get("pre_tokenizer"), saved.get("decoder")])
    if name is None or name in _AS_SAVED or (name in _SENTENCEPIECE and byte_level):
        return None
    if name in CLASSES and "merges" in saved["model"]:
        return name
    if name != declared:  # a vocabulary without merges was never this class's
        return None
    raise InputError(
        f"The tokenizer_class {declared} is not implemented for this tokenizer.json; if that file "
        f"is right as it stands, set tokenizer_class to {_AS_SAVED[0]} in tokenizer_config.json."
    )


def rebuild(name: str, settings: Settings, saved: Settings) -> tokenizers.Tokenizer:
    """The tokenizer of this class, as yet without added tokens."""
    pipeline = CLASSES[name].pipeline(settings)
    model = {"type": "BPE", **{part: saved["model"][part] for part in ("vocab", "merges")}}
    # Only GPT-NeoX's class drops the saved rule for what goes before a text.
    framing = None if name == "GPTNeoXTokenizer" else saved.get("post_processor")
    backend = tokenizers.Tokenizer.from_str(
        json.dumps({"model": model | pipeline.options, "post_processor": framing})
    )
    backend.normalizer, backend.pre_tokenizer, backend.decoder, _ = pipeline
    return backend
