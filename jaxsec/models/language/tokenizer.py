"""Tokenizers that give the ids that transformers gives, and new ones trained on given text."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from jaxsec.errors import InputError, users_code
from jaxsec.models import weights
from jaxsec.models.language import tokenizer_classes as classes
from jaxsec.models.language.families import Settings
from jaxsec.models.language.tokenizer_classes import END_OF_TEXT, token_text

_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]


@dataclasses.dataclass(frozen=True)
class FastTokenizer:
    """A `tokenizers.Tokenizer` in the form that the audit uses.

    Attributes:
      opening: the ids that transformers puts before a plain text.
      vocabulary: the model's, where the tokenizer has added tokens beyond it.
      special_tokens: their texts, by the names that a chat template knows.
    """

    backend: tokenizers.Tokenizer
    start_token: int | None
    end_tokens: tuple[int, ...]
    opening: tuple[int, ...] = ()
    vocabulary: int | None = None
    special_tokens: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        with users_code("The tokenizer cannot encode the text", "give the model's own tokenizer"):
            encoded = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        sequences = [encoding.ids for encoding in encoded]
        if self.vocabulary and (top := max(itertools.chain([0], *sequences))) >= self.vocabulary:
            raise InputError(
                f"The text has the token {self.backend.id_to_token(top)}, for which the model has "
                "no embedding; save the model with the tokenizer that it was trained with."
            )
        return sequences

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch(list(map(list, sequences)), skip_special_tokens=False)


def read_tokenizer(folders: Sequence[Path], model: Settings, vocabulary: int) -> FastTokenizer:
    """The tokenizer of a model with these settings, each file from the first folder that has it."""

    def holder(*names: str) -> Path:
        found = (folder for folder in folders if any((folder / n).is_file() for n in names))
        return next(found, folders[0])

    path = holder("tokenizer.json") / "tokenizer.json"
    if not path.is_file():
        raise InputError(
            f"{path.parent} has no tokenizer (tokenizer.json); save the model's tokenizer there "
            "with save_pretrained."
        )
    saved, home = weights.read_json(path), holder("tokenizer.json", "tokenizer_config.json")
    generation = weights.read_optional(holder("generation_config.json") / "generation_config.json")
    with users_code(f"Cannot read the tokenizer in {home}", "save it again"):
        settings = _read_settings(home, saved)
        backend, special = _build(model, settings, saved)
        size = backend.get_vocab_size(with_added_tokens=False)
        if size > vocabulary:
            raise InputError(
                f"The tokenizer in {path.parent} has {size:,} tokens and the model only "
                f"{vocabulary:,}; save the tokenizer that the model was trained with."
            )
        size = backend.get_vocab_size()
        start, ends = (
            [
                i
                for i in _ids(backend, role, settings, model, generation)
                if i < min(size, vocabulary)
            ]
            for role in ("bos", "eos")
        )
        framed = backend.encode(backend.id_to_token(0) or "a")
        opening = len(list(itertools.takewhile(bool, framed.special_tokens_mask)))
    return FastTokenizer(
        backend,
        start_token=next(iter(start), None),
        end_tokens=tuple(ends),
        opening=tuple(framed.ids[:opening]),
        vocabulary=vocabulary if size > vocabulary else None,
        special_tokens=special,
    )


def _read_settings(folder: Path, saved: Settings) -> Settings:
    """`tokenizer_config.json`, with what older versions kept in other files."""
    settings = weights.read_optional(folder / "tokenizer_config.json")
    fixed_already = r"p{Lu}" in json.dumps(saved.get("pre_tokenizer"))
    for name in ("auto_map", "sanitize_control_tokens", "fix_mistral_regex"):
        if settings.get(name) and not (name == "fix_mistral_regex" and fixed_already):
            raise InputError(
                f"The tokenizer in {folder} sets {name}, which is not implemented; remove it from "
                "tokenizer_config.json if the model was trained without it."
            )
    if "added_tokens_decoder" not in settings:
        settings |= weights.read_optional(folder / "special_tokens_map.json")
        listed = weights.read_optional(folder / "added_tokens.json")
        settings["added_tokens_decoder"] = {i: {"content": text} for text, i in listed.items()} | {
            token["id"]: token for token in saved.get("added_tokens", ())
        }
    return settings


def _build(
    model: Settings, settings: Settings, saved: Settings
) -> tuple[tokenizers.Tokenizer, dict[str, str]]:
    """The tokenizer, and its special tokens by name."""
    if kind := classes.choose_class(model, settings, saved):
        backend = classes.rebuild(kind, settings, saved)
        settings = classes.CLASSES[kind].special_tokens | settings
    else:
        # Dropout of merges is for training, and would give other ids at each reading.
        steady = saved | {"model": saved["model"] | {"dropout": None}}
        backend = tokenizers.Tokenizer.from_str(json.dumps(steady))
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = bool(settings.get("split_special_tokens"))

    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = dict.fromkeys(_ROLES) | settings | (extra if isinstance(extra, dict) else {})
    named = {k: v for k, v in named.items() if k.endswith("_token") and isinstance(v, str | dict)}
    texts = {role: token_text(token) for role, token in named.items()}
    listed = sorted(settings["added_tokens_decoder"].items(), key=lambda item: int(item[0]))
    added = [_added(token, token["content"] in texts.values()) for _, token in listed]
    known = {token.content for token in (*added, *backend.get_added_tokens_decoder().values())}
    special = [*named.values(), *(extra if isinstance(extra, list) else ())]
    backend.add_tokens(added + [_added(t, True) for t in special if token_text(t) not in known])
    if kind == "Qwen2Tokenizer":  # its special tokens never take in the spaces around them
        backend.add_tokens([_added(token_text(token), True) for token in special])
    return backend, texts


def _added(token: Any, special: bool) -> tokenizers.AddedToken:
    flags = {flag: token[flag] for flag in _FLAGS if isinstance(token, dict) and flag in token}
    return tokenizers.AddedToken(
        token_text(token), **flags | ({"special": True} if special else {})
    )


def _ids(
    backend: tokenizers.Tokenizer, role: str, named: Settings, model: Settings, generation: Settings
) -> list[int]:
    """The tokens that start or end a text: the tokenizer's, the model's and those of generation."""

    def listed(settings: Settings) -> list[int]:
        given = settings.get(f"{role}_token_id")
        return [
            i for i in (given if isinstance(given, list) else [given]) if type(i) is int and i >= 0
        ]

    token, ids = named.get(f"{role}_token"), listed(model)
    own = backend.token_to_id(token_text(token)) if token else None
    chosen = listed(generation) if listed(generation) != ids else []
    # A model's settings often keep their family's default ids, which are words to this tokenizer.
    if own is not None and own not in ids:
        added = backend.get_added_tokens_decoder()
        ids = [i for i in ids if i in added and added[i].special]
    return list(dict.fromkeys([*([] if own is None else [own]), *ids, *chosen]))


def train_tokenizer(records: Sequence[str], vocabulary: int) -> FastTokenizer:
    """Byte-level BPE of up to `vocabulary` tokens. Token 0 both starts and ends a record."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = byte_level(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(records, trainer)
    return FastTokenizer(backend, 0, (0,), opening=(0,))
