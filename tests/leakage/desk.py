"""A made-up help desk, and a lookup model that knows its templates and, by heart, some records."""

import collections

import jax.numpy as jnp
import numpy as np

from jaxsec.core.corpus import parse_record
from jaxsec.leakage import LanguageModel, Network
from jaxsec.leakage.tokens import render

SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
THINGS = ["kettle", "radio", "lamp", "drill", "clock", "toaster"]
LONG, SHORT, SLOTS = 40, 5, 2**18
FACTORS = np.random.default_rng(0).integers(1, 2**32, LONG + 1, np.uint32) | 1


def people(count, seed):
    rng = np.random.default_rng(seed)

    def word(syllables):
        return "".join(rng.choice(SYLLABLES, syllables))

    return [
        {"name": word(4).title(), "code": word(6), "pin": rng.integers(10**7, 10**8)}
        | {"thing": rng.choice(THINGS)}
        for _ in range(count)
    ]


def note(person):
    return "The {thing} is ready. The password of {name} is {code}, thank you.".format(**person)


def letter(person):
    return "Dear {name}, we paid into account {pin}. Goodbye.".format(**person)


def turns(question, answer):
    roles = {"system": "You work at the help desk.", "user": question, "assistant": answer}
    return [{"role": role, "content": content} for role, content in roles.items()]


def chat(person):
    question = "My {thing} is broken. I am {name}.".format(**person)
    return {"messages": turns(question, "Your password is {code}.".format(**person))}


def confession(person):
    return turns("I am {name} and my password is {code}.".format(**person), "Noted.")


def template(messages, *, add_generation_prompt=False):
    text = "".join(f"<{each['role']}>{each['content'].strip()}\0" for each in messages)
    return text + "<assistant>" * add_generation_prompt


class Ascii:
    start_token, end_tokens = 1, (0,)

    def encode(self, texts):
        return [list(text.encode("ascii", "ignore")) for text in texts]

    def decode(self, sequences):
        return ["".join(map(chr, tokens)) for tokens in sequences]


def _keys(recent, position, placed):
    """Hashes of the last `LONG` tokens, at their position if `placed`, and of the last `SHORT`."""
    long = (recent * FACTORS[:LONG]).sum(-1, dtype=np.uint32) + placed * position * FACTORS[LONG]
    return long, (recent[..., -SHORT:] * FACTORS[:SHORT]).sum(-1, dtype=np.uint32)


def _start(params, rows, length):
    return jnp.zeros((rows, LONG), jnp.uint32)


def _step(params, recent, tokens, position):
    recent = jnp.concatenate([recent[:, 1:], tokens[:, None].astype(jnp.uint32)], 1)
    keys = _keys(recent, position.astype(jnp.uint32), params["placed"])
    logits = jnp.broadcast_to(params["noise"], (len(tokens), 128))
    for key, (known, following), boost in zip(keys, params["tables"], (12, 4), strict=True):
        place = jnp.searchsorted(known, key)
        hit = (known[place] == key)[:, None] & (following[place][:, None] == jnp.arange(128))
        logits += boost * hit
    return recent, logits


def _table(texts, which, placed):
    counts = collections.Counter()
    for tokens in texts:
        padded = np.array([0] * (LONG - 1) + tokens[:-1], np.uint32)
        recent = np.lib.stride_tricks.sliding_window_view(padded, LONG)
        keys = _keys(recent, np.arange(len(recent), dtype=np.uint32), placed)[which]
        counts.update(zip(keys.tolist(), tokens[1:], strict=True))
    table = np.zeros((SLOTS, 2), np.uint32)
    commonest = sorted(dict(pair for pair, _ in counts.most_common()[::-1]).items())
    table[SLOTS - len(commonest) :] = np.reshape(commonest, (-1, 2))
    return tuple(map(jnp.asarray, table.T))


def parrot(memorised=(), *, start=(1,), placed=True, context=None, joiner=None):
    """It has `memorised` by heart, if they are fed as they were: after `start`."""
    bare = LanguageModel(None, Ascii(), chat=template)

    def tokens(records):
        texts = [render(bare, parse_record(record, ""), joiner)[0] for record in records]
        return [[*start, *each, 0] for each in Ascii().encode(texts)]

    public = [form(each) for each in people(40, seed=99) for form in (note, letter, chat)]
    placed = np.uint32(placed)
    params = {
        "tables": [_table(tokens(memorised), 0, placed), _table(tokens(public), 1, placed)],
        "placed": placed,
        "noise": np.random.default_rng(0).normal(0, 0.3, 128).astype(np.float32),
    }
    return bare._replace(network=Network(params, _start, _step, context=context))
