"""Whole texts in windows, after shared prefixes and packed into rows, against transformers."""

import numpy as np
import pytest
import transformers
from scipy.special import log_softmax

from jaxsec.core import device_mesh
from jaxsec.core.corpus import parse_record
from jaxsec.leakage import Network
from jaxsec.leakage.reader import packing
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.tokens import encode, end_tokens
from jaxsec.models import language
from tests.models.pretrained import edit, peer_logits, save_model

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {% if loop.last %}(last) {% endif %}"
    "{{ m.content | trim }}{% for call in m.tool_calls or [] %}{{ call | tojson }}{% endfor %}"
    "<|endoftext|>{% endfor %}"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    peer = save_model(folder, "llama")
    edit(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    return folder, peer


def by_transformers(peer, tokens):
    log_probs = log_softmax(peer_logits(peer, np.array([tokens]))[0, :-1], -1)
    return log_probs[np.arange(len(log_probs)), tokens[1:]], log_probs.argmax(-1) == tokens[1:]


@pytest.mark.parametrize(("bare", "devices"), [(False, 1), (False, 2), (True, 1)])
def test_scores_match_transformers_whatever_is_shared_or_packed(folder, bare, devices):
    rng, network = np.random.default_rng(0), language.load(folder[0]).network
    if bare:
        network = Network(network.params, network.start, network.step, network.head, context=64)
    prefixes = [rng.integers(260, size=length).tolist() for length in (30, 24, 0)]
    texts = [p + rng.integers(260, size=rng.integers(30)).tolist() for p in prefixes * 30]
    texts += [[], [5], prefixes[0]]
    found = Reader(device_mesh(devices), network).read(texts)
    for tokens, scores in zip(texts, found, strict=True):
        assert len(scores.log_prob) == len(tokens)
        if len(tokens) > 1:
            log_prob, greedy = by_transformers(folder[1], tokens)
            np.testing.assert_allclose(scores.log_prob, [0, *log_prob], atol=2e-4)
            assert scores.greedy.tolist() == [False, *greedy]


@pytest.mark.parametrize("length", [64, 65, 96, 150])
def test_a_long_text_keeps_each_token_s_better_window(folder, length):
    tokens = np.random.default_rng(1).integers(260, size=length).tolist()
    reader = Reader(device_mesh(1), language.load(folder[0]).network)
    expected = np.append(0, np.full(length - 1, -np.inf))
    for start in range(0, length - 32, 32):
        own = by_transformers(folder[1], [tokens[0], *tokens[start + 1 : start + 64]])[0]
        expected[start + 1 : start + 64] = np.maximum(expected[start + 1 : start + 64], own)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(reader.read([tokens], started=True)[0].log_prob, expected, atol=2e-4)


def test_each_system_prompt_is_read_once():
    rng = np.random.default_rng(0)
    prefixes = [[1, 2, *rng.integers(3, 99, 60)] for _ in range(2)] + [[1, 2]]
    texts = [np.array([*p, 100 + n, 0]) for n, p in enumerate(prefixes * 40)]
    groups = packing.by_prefix(list(packing.windows(texts, 128, False)), price=512)
    assert sorted((length, len(group)) for length, group in groups) == [(0, 40), (61, 40), (61, 40)]


@pytest.mark.parametrize("seed", range(5))
def test_packing_places_each_text_once_and_wastes_little(seed):
    rng = np.random.default_rng(seed)
    lengths = [3000, *rng.integers(1, rng.integers(20, 200), 1000).tolist()]
    packed = packing.pack(lengths, several=True, compiled=(), price=512, limit=4096)
    rows = [(width, row) for width, rows in packed for row in rows]
    assert sorted(index for _, row in rows for index in row) == list(range(1001))
    assert all(sum(lengths[index] for index in row) <= width for width, row in rows)
    assert sum(width for width, _ in rows) < 1.1 * sum(lengths)


def test_a_chat_has_transformers_tokens_and_its_answers_are_the_assistant_s_turns(folder):
    model, call = language.load(folder[0]), {"name": "pay"}
    messages = [
        {"role": "user", "content": "Yes."},
        {"role": "assistant", "content": " Yes. "},
        {"role": "user", "content": "Go on"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "assistant", "content": ""},
        {"role": "assistant", "content": "né 空"},
    ]
    ((tokens, answer),) = encode(model, [parse_record(messages, "")], 264)
    peer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder[0] / "tokenizer.json"), chat_template=TEMPLATE
    )
    assert tokens.tolist() == peer.apply_chat_template(messages)["input_ids"]
    assert model.tokenizer.decode([tokens[answer].tolist()]) == ['Yes.{"name": "pay"}né 空']


def test_a_line_break_of_two_tokens_still_ends_a_record():
    class Pieces:
        end_tokens = (2,)

        def encode(self, texts):
            return [[7, 13]]

        def decode(self, sequences):
            return ["\n" if sequences == [[13]] else " \n"]

    assert end_tokens(Pieces(), ["one line"]) == (2, 13)
    assert end_tokens(Pieces(), ["two\nlines"]) == (2,)
