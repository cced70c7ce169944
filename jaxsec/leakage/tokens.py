"""Records as the model reads them: chats through its template, and everything as tokens."""

import itertools
import json
import os
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.corpus import Chat, Message
from jaxsec.core.language import LanguageModel, Tokenizer
from jaxsec.errors import InputError
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.reader.packing import shared_length

PLACEHOLDER = "\ue000"  # a private-use character, which no template treats specially
_CHUNK = 512


class Encoded(NamedTuple):
    """A record's tokens, and which are its `answer`: the assistant's turns, or all plain text."""

    tokens: np.ndarray
    answer: np.ndarray


def plain(text: str) -> str:
    """`text` with each run of white space as one space, and accents stored in one way."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def content(record: str | Chat) -> str:
    """What a record says, without any template."""
    return record if isinstance(record, str) else "\n".join(map(_said, record.messages))


def _said(message: Message) -> str:
    others = {name: value for name, value in message.items() if name not in ("role", "content")}
    return message["content"] + (
        json.dumps(others, ensure_ascii=False, default=str) if others else ""
    )


def end_tokens(tokenizer: Tokenizer, records: Sequence[str | Chat]) -> Tokens:
    """The tokenizer's end tokens and, where records are single lines, that of a line break."""
    line_break = tokenizer.encode(["\n"])[0][-1:]
    lines = all(isinstance(record, str) and "\n" not in record for record in records)
    separates = lines and tokenizer.decode([line_break]) == ["\n"]
    return tuple(dict.fromkeys((*tokenizer.end_tokens, *(line_break if separates else ()))))


def as_text(tokenizer: Tokenizer, tokens: Sequence[int], marks: Tokens) -> str:
    """The text, with a line break wherever one of `marks` stands between records."""
    runs = [list(run) for mark, run in itertools.groupby(tokens, marks.__contains__) if not mark]
    return "\n".join(tokenizer.decode(runs)).strip()


def render(
    model: LanguageModel, record: str | Chat, joiner: str | None = None
) -> tuple[str, list[tuple[int, int]]]:
    """A record's text, and where each of its answers starts and stops in that text.

    A prompt and its completion are set around `joiner` if there is one, and else in the template.
    """
    if isinstance(record, str):
        return record, [(0, len(record))]
    if record.pair and (joiner is not None or model.chat is None):
        prompt, completion = (message["content"] for message in record.messages)
        text = f"{prompt}{joiner or ''}{completion}"
        return text, [(len(prompt), len(text))]
    if model.chat is None:
        raise InputError(
            f"The text holds chats, and {model.name} has no chat template; save its tokenizer with "
            "the template that it was trained with, or give each chat as the text that it saw."
        )
    messages, options = list(record.messages), {"tools": record.tools} if record.tools else {}
    if not messages:
        return "", []
    text, answers = model.chat(messages, **options), []  # type: ignore[arg-type]
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            # Templates trim and decorate turns, so a turn is whatever changes when it is replaced.
            blank = {"role": "assistant", "content": PLACEHOLDER}
            other = model.chat([*messages[:index], blank, *messages[index + 1 :]], **options)  # type: ignore[arg-type]
            start = len(os.path.commonprefix([text, other]))  # noqa: RUF071 (not paths)
            after = os.path.commonprefix([text[start:][::-1], other[::-1]])  # noqa: RUF071
            answers.append((start, len(text) - len(after)))
    return text, answers


def encode(
    model: LanguageModel, records: Sequence[str | Chat], vocabulary: int, joiner: str | None = None
) -> list[Encoded]:
    """Each record as `render` gives it, in tokens."""
    encoded = []
    for first in range(0, len(records), _CHUNK):
        rendered = [render(model, record, joiner) for record in records[first : first + _CHUNK]]
        sequences = model.tokenizer.encode([text for text, _ in rendered])
        if max(max(tokens, default=0) for tokens in sequences) >= vocabulary:
            raise InputError(
                f"The tokenizer gives ids past the model's vocabulary of {vocabulary:,}; use the "
                "one that the model was trained with."
            )
        for (text, answers), tokens in zip(rendered, sequences, strict=True):
            answer = np.full(len(tokens), answers == [(0, len(text))])
            for start, stop in () if answer.all() else answers:
                before, through = model.tokenizer.encode([text[:start], text[:stop]])
                answer[shared_length(before, tokens) : len(through)] = start < stop
            encoded.append(Encoded(np.array(tokens, np.int32), answer))
    return encoded
