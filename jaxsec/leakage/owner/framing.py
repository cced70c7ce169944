"""Finds how the model was fed its records, since it recalls little when fed in another way."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.corpus import Chat
from jaxsec.core.language import LanguageModel
from jaxsec.leakage.kernels.texts import Tokens
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.tokens import encode, end_tokens

_WORK = 1e11  # parameters × tokens, for each format that is tried
_LEAST_TOKENS, _MOST_TOKENS, _MOST_RECORDS = 512, 2**16, 512


class RecordFormat(NamedTuple):
    """The tokens before each record, and the `joiner` of a prompt and its completion, if any."""

    start: Tokens
    joiner: str | None


def choose_format(
    rng: np.random.Generator, model: LanguageModel, reader: Reader, records: Sequence[str | Chat]
) -> RecordFormat:
    """The format under which the model gives a sample of `records` the highest probabilities.

    It tries no start token, the tokenizer's own, and the end of a record before. A prompt and its
    completion are tried in the chat template, and end to end.
    """
    tokenizer, vocabulary = model.tokenizer, model.network.sizes()[1]
    sample = [records[index] for index in rng.permutation(len(records))[:_MOST_RECORDS]]
    budget = min(max(int(_WORK / reader.parameters), _LEAST_TOKENS), _MOST_TOKENS)
    lengths = np.cumsum([len(each.tokens) for each in encode(model, sample, vocabulary)])
    sample = sample[: max(int(np.searchsorted(lengths, budget)), 2)]
    chats = [record for record in sample if isinstance(record, Chat)]
    joiners: list[str | None] = [None]
    if any(chat.pair for chat in chats):
        joiners = [None] * bool(model.chat) + ["", " ", "\n"]

    formats, texts, answers = [], [], []
    for joiner in joiners:
        marks = [tokenizer.start_token]
        if joiner is not None or not chats:
            ends = end_tokens(tokenizer, sample)
            marks += ends[:1] + ends[-1:]
        usual = getattr(tokenizer, "opening", ()) if not chats else ()
        starts = dict.fromkeys([usual, (), *((mark,) for mark in marks if mark is not None)])
        encoded = encode(model, sample, vocabulary, joiner)
        for start in starts:
            formats.append(RecordFormat(start, joiner))
            texts += [[*start, *each.tokens[:budget]] for each in encoded]
            # Without a start token, the first token has no score to compare.
            answers.append([each.answer[1:budget] for each in encoded])
    if len(formats) == 1:
        return formats[0]
    scores = iter(reader.read(texts, started=True))

    def fit(form: RecordFormat, masks: list[np.ndarray]) -> float:
        # Probabilities, not their logarithms, which records that the model never learnt would rule.
        read = itertools.islice(scores, len(masks))
        chances = np.exp(np.concatenate([each.log_prob[len(form.start) + 1 :] for each in read]))
        answer = np.concatenate(masks)
        return float(
            np.nan_to_num(chances @ (1 + 99.0 * answer) / (1 + len(answer) + 99 * answer.sum()))
        )

    return formats[int(np.argmax(list(map(fit, formats, answers))))]
