"""Token ids and rendered chats against transformers."""

import functools
import json

import numpy as np
import pytest
import tokenizers
import transformers
from tokenizers import normalizers, processors

from jaxsec.errors import InputError
from jaxsec.models.language.chat import read_chat
from jaxsec.models.language.families import FAMILIES
from jaxsec.models.language.tokenizer import read_tokenizer, train_tokenizer
from tests.models.pretrained import edit

PARTS = ["the", " cat", " sat", " ", "  ", "\n", "1234", "'S", "e\u0301", "東京", "!?", "\t"]
PARTS += ["<s>", "</s>", "<|endoftext|>", "<turn>", "<bos>", "<tool>"]
TEXTS = ["".join(row) for row in np.random.default_rng(0).choice(PARTS, (60, 6))] + ["", "\n"]
ROOM = 1000


@functools.cache
def saved_tokenizer(style):
    """Byte-level BPE, or SentencePiece's as older versions converted it."""
    words = ["the cat sat 1234 the cat'S  sat!?"] * 3
    if style == "bytes":
        backend = train_tokenizer(words, 290).backend
    else:
        backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True, unk_token="<unk>"))
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(marks)
        fixed = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
        options = {"vocab_size": 290, "special_tokens": fixed, "show_progress": False}
        backend.train_from_iterator(words, tokenizers.trainers.BpeTrainer(**options))
        plain = json.loads(backend.to_str()) | {"added_tokens": []}
        backend = tokenizers.Tokenizer.from_str(json.dumps(plain))
    backend.add_special_tokens(["<s>", "</s>", tokenizers.AddedToken("<turn>", rstrip=True)])
    start = [("<s>", backend.token_to_id("<s>"))]
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    backend.enable_truncation(4)
    return backend.to_str()


def write(folder, kind="llama", style="bytes", **settings):
    (folder / "tokenizer.json").write_text(saved_tokenizer(style))
    edit(folder / "config.json", model_type=kind)
    edit(folder / "tokenizer_config.json", **settings)


def read(folder, vocabulary=ROOM):
    return read_tokenizer([folder], json.loads((folder / "config.json").read_text()), vocabulary)


def assert_same(folder):
    ours, theirs = read(folder), transformers.AutoTokenizer.from_pretrained(folder)
    ids = theirs(TEXTS, add_special_tokens=False).input_ids
    assert ours.encode(TEXTS) == ids
    assert ours.decode(ids) == [theirs.decode(each) for each in ids]
    assert [*ours.opening, *ids[0]] == theirs(TEXTS[0]).input_ids
    assert ours.special_tokens == theirs.special_tokens_map


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(
    ("declared", "style"),
    [
        (None, "bytes"),
        ("PreTrainedTokenizerFast", "bytes"),
        ("GPT2TokenizerFast", "bytes"),
        ("LlamaTokenizer", "bytes"),
        ("LlamaTokenizerFast", "pieces"),
    ],
)
def test_each_family_takes_the_class_that_transformers_takes(tmp_path, kind, declared, style):
    if kind.startswith("gemma") and not declared:
        style = "pieces"  # transformers cannot read bytes with Gemma's class
    write(tmp_path, kind, style, tokenizer_class=declared, eos_token="</s>")
    assert_same(tmp_path)


@pytest.mark.parametrize(
    ("declared", "style"),
    [
        ("TokenizersBackend", "pieces"),
        ("GPT2Tokenizer", "bytes"),
        ("GPTNeoXTokenizer", "bytes"),
        ("Qwen2Tokenizer", "bytes"),
        ("LlamaTokenizer", "pieces"),
        ("GemmaTokenizer", "pieces"),
    ],
)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"add_prefix_space": True, "legacy": True, "add_bos_token": False},
        {"add_prefix_space": False, "split_special_tokens": True},
        {"additional_special_tokens": ["<tool>"], "eos_token": "<turn>", "bos_token": None},
        {"extra_special_tokens": {"tool_token": "<tool>"}, "image_token": "<bos>"},
        {"added_tokens_decoder": {"900": {"content": "<tool>", "lstrip": True, "special": False}}},
    ],
    ids=str,
)
def test_the_tokenizers_settings_give_transformers_ids(tmp_path, declared, style, settings):
    write(tmp_path, "llama", style, tokenizer_class=declared, **settings)
    assert_same(tmp_path)


def test_the_files_of_older_versions_count(tmp_path):
    write(tmp_path, "gpt2")
    edit(tmp_path / "special_tokens_map.json", eos_token={"content": "<bos>", "lstrip": True})
    edit(tmp_path / "added_tokens.json", **{"<tool>": 900})
    assert_same(tmp_path)


@pytest.mark.parametrize("declared", ["GPT2Tokenizer", "TokenizersBackend"])
def test_dropout_of_merges_is_off(tmp_path, declared):
    write(tmp_path, tokenizer_class=declared)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, add_special_tokens=False)
    model = json.loads(saved_tokenizer("bytes"))["model"]
    edit(tmp_path / "tokenizer.json", model=model | {"dropout": 0.9})
    assert read(tmp_path).encode(TEXTS) == expected.input_ids


def test_end_tokens_come_from_the_tokenizer_the_model_and_generation(tmp_path):
    write(tmp_path, eos_token="</s>")
    end, turn = (read(tmp_path).backend.token_to_id(text) for text in ("</s>", "<turn>"))
    for model, generation, expected in (
        (2, 2, (end,)),  # the family's default, which is a letter here
        (end, [end, turn], (end, turn)),
        (turn, turn, (end, turn)),
        (2, [7, ROOM], (end, 7)),
    ):
        edit(tmp_path / "config.json", eos_token_id=model)
        edit(tmp_path / "generation_config.json", eos_token_id=generation)
        assert read(tmp_path).end_tokens == expected


def test_sentencepieces_line_break_is_the_last_of_two_tokens(tmp_path):
    write(tmp_path, style="pieces", tokenizer_class="LlamaTokenizer")
    tokenizer = read(tmp_path)
    (_, line_break), sentence = tokenizer.encode(["\n", "the cat\n"])
    assert sentence[-1] == line_break and tokenizer.decode([[line_break]]) == ["\n"]


def test_an_added_token_that_the_model_lacks_is_refused_where_it_occurs(tmp_path):
    write(tmp_path)
    tokenizer = read(tmp_path, vocabulary=read(tmp_path).backend.token_to_id("<turn>"))
    assert tokenizer.encode(["the cat</s>"]) == read(tmp_path).encode(["the cat</s>"])
    with pytest.raises(InputError, match="<turn>"):
        tokenizer.encode(["the cat<turn>"])
    with pytest.raises(InputError, match="tokens and the model only 100"):
        read(tmp_path, vocabulary=100)


@pytest.mark.parametrize(
    "setting",
    [
        {"tokenizer_class": "BertTokenizer"},
        {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}},
        {"sanitize_control_tokens": True},
        {"fix_mistral_regex": True},
    ],
    ids=str,
)
def test_what_a_tokenizer_cannot_do_is_named(tmp_path, setting):
    write(tmp_path, **setting)
    with pytest.raises(InputError, match=min(setting)):
        read(tmp_path)


TEMPLATE = """{{ bos_token }}{{ strftime_now('%Y')|length }}{{ image_token }}{{ pad_token }}
{% set seen = namespace(turns=0) %}
{% if tools is not none %}{{ tools|tojson(indent=1) }}{{ tools[0]|tojson }}{% endif %}
{% for message in messages %}
    {% if message.role == 'skipped' %}{% continue %}{% endif %}
    {% if message.role == 'bad' %}{{ raise_exception('Roles must\n alternate') }}{% endif %}
    <{{ message.role }} {{ 'tool_calls' in message }} {{ message.reasoning_content }}>
    {% generation %}
        {% set seen.turns = seen.turns + 1 %}{% set inner = 1 %}
        {{- message.content|trim }}{{ eos_token }}
    {% endgeneration %}
    {{ inner }}{{ message.thinking }}
{% endfor %}
{% if add_generation_prompt %}<assistant {{ seen.turns }} {{ enable_thinking }}>{% endif %}
"""
MESSAGES = [
    {"role": "user", "content": " <b>é & {{ 1 }} ", "tool_calls": None},
    {"role": "skipped", "content": "no"},
    {"role": "assistant", "content": "yes", "reasoning": "why"},
]
TOOLS = [{"name": "<é>", "about": "it's"}]


@pytest.mark.parametrize("place", ["file", "settings", "both", "named files", "named settings"])
def test_a_chat_is_rendered_as_transformers_renders_it(tmp_path, place):
    named = {"default": TEMPLATE, "tool_use": "{{ tools|length }}", "brief": "{{ eos_token }}"}
    in_settings = {
        "settings": TEMPLATE,
        "both": "outdated",
        "named settings": [{"name": name, "template": text} for name, text in named.items()],
    }
    tokens = {"bos_token": "<s>", "image_token": "<turn>"}
    write(tmp_path, "gpt2", chat_template=in_settings.get(place), **tokens)
    if "settings" not in place:
        (tmp_path / "chat_template.jinja").write_text(TEMPLATE, newline="\r\n")
    if place == "named files":
        (tmp_path / "additional_chat_templates").mkdir()
        for name in ("tool_use", "brief"):
            (tmp_path / "additional_chat_templates" / f"{name}.jinja").write_text(named[name])
    chat = read_chat(tmp_path, read(tmp_path).special_tokens)
    peer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    options = [{}, {"add_generation_prompt": True, "enable_thinking": False}, {"tools": TOOLS}]
    for each in options + [{"chat_template": "brief"}] * ("named" in place):
        assert chat(MESSAGES, **each) == peer.apply_chat_template(MESSAGES, tokenize=False, **each)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (TEMPLATE, "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ 1 / 0 }}", "division"),
    ],
)
def test_a_template_that_fails_or_leaves_the_sandbox_is_bad_input(tmp_path, template, cause):
    assert read_chat(tmp_path, {}) is None
    edit(tmp_path / "chat_template.json", chat_template=template)
    with pytest.raises(InputError, match=f"chat template failed.*{cause}"):
        read_chat(tmp_path, {})([{"role": "bad", "content": ""}])
