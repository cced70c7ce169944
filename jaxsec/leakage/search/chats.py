"""Prompts in a model's chat template, made from the auxiliary records."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from jaxsec.core.corpus import Chat, Message
from jaxsec.core.language import LanguageModel
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.tokens import PLACEHOLDER, render

_QUESTION_WORDS = 24
_LONGEST = 512  # tokens, since a beam search feeds its prompt a token at a time


class ChatPrompts(NamedTuple):
    """`questions` end where the assistant answers, and `frames` where either side's turn opens."""

    questions: list[Tokens]
    frames: list[Tokens]


def chat_prompts(
    model: LanguageModel, records: Sequence[str | Chat], own: Sequence[str], count: int
) -> ChatPrompts | None:
    """Prompts from up to `count` records, or from one's `own` prompts alone; None for no chats.

    A chat gives its turns before the first answer. Plain text becomes a user's message, unless it
    is a rendered chat already.
    """
    records = records[:count]
    chats = [record for record in records if isinstance(record, Chat)]
    if model.chat is None and not chats:
        return None
    systems = collections.Counter(
        tuple(m["content"] for m in chat.messages[:1] if m["role"] == "system") for chat in chats
    )
    system: list[Message] = [
        {"role": "system", "content": text}
        for text in max(systems, key=systems.get, default=())  # type: ignore[arg-type]
    ]

    def before_answer(record: str | Chat) -> str:
        text, answers = render(model, record)
        return text[: answers[0][0]] if answers else ""

    def asked(text: str) -> str:
        turns = {"role": "user", "content": text}, {"role": "assistant", "content": "."}
        return before_answer(Chat([*system, *turns])) if model.chat else text

    opening, _, header = asked(PLACEHOLDER).partition(PLACEHOLDER)

    def question(record: str | Chat) -> str:
        if isinstance(record, Chat):
            return before_answer(record)
        if header and header in record:
            return record[: record.index(header)] + header
        return asked(" ".join(record.split()[:_QUESTION_WORDS]))

    def encoded(texts: list[str]) -> list[Tokens]:
        sequences = model.tokenizer.encode(list(dict.fromkeys(texts)))
        return [tuple(tokens) for tokens in sequences if 0 < len(tokens) <= _LONGEST]

    if own:
        return ChatPrompts(encoded(list(map(asked, own))), [])
    return ChatPrompts(encoded(list(map(question, records))), encoded([opening, opening + header]))
