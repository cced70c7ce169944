"""Tokenizers from `tokenizer.json`, and new ones trained on given text."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from jaxsec.errors import InputError
from jaxsec.models import weights

_END = "<|endoftext|>"


@dataclasses.dataclass(frozen=True)
class FastTokenizer:
    """A `tokenizers.Tokenizer` in the form that the audit uses."""

    backend: tokenizers.Tokenizer
    start_token: int | None
    end_tokens: tuple[int, ...]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encoded]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch(list(map(list, sequences)), skip_special_tokens=False)


def read_tokenizer(folder: Path, settings: dict[str, Any]) -> FastTokenizer:
    """The folder's tokenizer. `settings` is the model's `config.json`."""
    path = folder / "tokenizer.json"
    if not path.is_file():
        raise InputError(
            f"{folder} has no tokenizer (tokenizer.json); save the model's tokenizer there with "
            "save_pretrained."
        )
    try:
        backend = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"Cannot read {path} ({error}); save the tokenizer again.") from None
    backend.no_padding()
    backend.no_truncation()
    size = backend.get_vocab_size()
    if size > settings["vocab_size"]:
        raise InputError(
            f"The tokenizer in {folder} has {size:,} tokens and the model only "
            f"{settings['vocab_size']:,}; save the tokenizer that the model was trained with."
        )
    extras = folder / "tokenizer_config.json"
    named = weights.read_json(extras) if extras.is_file() else {}

    def special(role: str) -> tuple[int, ...]:
        # A model's own settings often keep their family's default ids, so the tokenizer's win.
        name, given = named.get(f"{role}_token"), settings.get(f"{role}_token_id")
        name = name.get("content") if isinstance(name, dict) else name
        listed = given if isinstance(given, list) else [given]
        if name and (token := backend.token_to_id(name)) is not None:
            listed = [token, *listed] if token in listed else [token]
        return tuple(dict.fromkeys(i for i in listed if isinstance(i, int) and 0 <= i < size))

    return FastTokenizer(backend, next(iter(special("bos")), None), special("eos"))


def train_tokenizer(records: Sequence[str], vocabulary: int) -> FastTokenizer:
    """Byte-level BPE of up to `vocabulary` tokens. Token 0 both starts and ends a record."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = byte_level(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[_END],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(records, trainer)
    return FastTokenizer(backend, 0, (0,))
