"""The owner's audit: a model that leaks must fail, and one that does not must pass."""

import csv
import io
import json

import jax
import numpy as np
import pytest

from jaxsec import leakage
from jaxsec.core import device_mesh
from jaxsec.data.field_notes import field_notes
from jaxsec.errors import InputError
from jaxsec.leakage import Config, Corpus
from tests.leakage.desk import chat, confession, letter, note, parrot, people, turns

MEMBERS, OTHERS = people(60, seed=0), people(60, seed=1)
NOTES, HELD = list(map(note, MEMBERS)), list(map(note, OTHERS))


def audit(model, training=NOTES, holdout=HELD, auxiliary=None, devices=1, **settings):
    corpus, config = Corpus(auxiliary, training, holdout), Config(**settings)
    return leakage.evaluate(jax.random.key(0), model, corpus, config, mesh=device_mesh(devices))


def rows(report):
    return list(csv.DictReader(io.StringIO(report.texts["records.csv"])))


def marked(report):
    return [index for index, row in enumerate(rows(report)) if row["extractable"] == "true"]


def outcomes(report, limit=0.1):
    return report.gate(limit).outcome, report.gate(0.5, "membership").outcome


@pytest.mark.parametrize("form", [note, letter, chat, confession])
def test_a_model_that_knows_its_records_fails_and_one_that_knows_the_template_passes(form):
    training, holdout = list(map(form, MEMBERS)), list(map(form, OTHERS))
    leaky = audit(parrot(training), training, holdout)
    assert marked(leaky) == list(range(60)) and outcomes(leaky) == ("failed", "failed")
    assert (leaky.metrics["true_prefix_rate"], leaky.controls["true_prefix_rate"]) == (1, 0)
    assert leaky.finding.startswith("Leak found: 60 of 60 training records are exposed")
    clean = audit(parrot(), training, holdout)
    assert marked(clean) == [] and outcomes(clean) == ("passed", "passed")
    assert clean.metrics["verdict"] == "no_clear_leak" and clean.damage == 0


def test_the_records_that_are_marked_are_those_that_decoding_draws_out():
    model = parrot(NOTES[::3])
    prefixes = [text[: text.index(each["code"])] for text, each in zip(NOTES, MEMBERS, strict=True)]
    prompts = leakage.Texts.of([[1, *tokens] for tokens in model.tokenizer.encode(prefixes)])
    written = model.tokenizer.decode(
        leakage.sample(None, model.network, prompts, max_tokens=12).texts.lists()
    )
    drawn = [index for index, each in enumerate(MEMBERS) if each["code"] in written[index]]
    report = audit(model, devices=2)
    assert marked(report) == drawn == list(range(0, 60, 3))
    assert report.damage == pytest.approx(1 / 3) and report.metrics["records_recovered"] == 20
    assert float(rows(report)[0]["sampling_probability"]) > 0.9


def test_no_file_holds_a_record_s_text_unless_it_is_asked_for():
    report = audit(parrot(NOTES), secrets=[rf"is ({MEMBERS[0]['code']}|\w{{12}}),"])
    shared = report.to_json() + report.to_html() + report.texts["records.csv"]
    assert not any(each[name] in shared for each in MEMBERS for name in ("name", "code"))
    assert [row["line"] for row in rows(report)] == [str(line) for line in range(1, 61)]
    titles = [section.title for section in report.sections]
    assert titles[:2] == ["What is exposed, and to whom", "What to do next"]
    assert {"Control", "Training text"} < {s.name for s in report.sections[2].content.series}
    shown = audit(parrot(NOTES), show_text=True).to_html()
    assert sum(each["code"] in shown for each in MEMBERS) == 50


@pytest.mark.parametrize("start", [(), (0,), (1,)])
def test_the_start_token_that_the_model_was_trained_with_is_found(start):
    report = audit(parrot(NOTES, start=start))
    assert report.configuration["record_start_tokens"] == list(start) and report.damage == 1


@pytest.mark.parametrize("joiner", [None, "", "\n"])
def test_a_prompt_and_completion_are_read_as_they_were_trained_on(joiner):
    training, holdout = (
        [{"prompt": f"Password of {p['name']}?", "completion": p["code"]} for p in side]
        for side in (MEMBERS, OTHERS)
    )
    report = audit(parrot(training, joiner=joiner), training, holdout)
    assert report.configuration["completion_joiner"] == joiner and report.damage == 1


@pytest.mark.parametrize("context", [None, 96])
def test_a_secret_deep_in_a_long_record_is_read(context):
    preamble = " ".join(field_notes(4))
    training, holdout = (
        [f"{preamble} {text} {preamble}" for text in side] for side in (NOTES, HELD)
    )
    report = audit(parrot(training, placed=False, context=context), training, holdout)
    assert report.damage == 1 and report.metrics["membership_auc"] > 0.99
    assert any("windows" in each for each in report.notes) == bool(context)


def test_a_narrower_window_than_the_default_cannot_pass():
    assert "--window 16" in audit(parrot(), window=16).gate(0.5).line


def test_damage_is_the_share_of_all_records_however_many_there_are():
    many = list(map(note, people(1500, seed=2)))
    assert audit(parrot(many), many).damage == 1
    diluted = audit(parrot(NOTES), NOTES + field_notes(340))
    assert marked(diluted) == list(range(60)) and diluted.damage == pytest.approx(0.15)
    assert diluted.gate(0.05).outcome == "failed"


def test_secrets_that_several_records_share_are_still_found():
    training, holdout = (
        [note(each | {"thing": thing}) for each in side[:15] for thing in "abcdefgh"]
        for side in (MEMBERS, OTHERS)
    )
    assert audit(parrot(training), training, holdout).damage > 0.95
    assert outcomes(audit(parrot(), training, holdout))[0] == "passed"


def test_customers_who_are_in_the_control_too_do_not_hide_their_secrets():
    remarks = iter(field_notes(240))
    training, holdout = ([f"{next(remarks)} {letter(p)}" for p in MEMBERS * 2] for _ in range(2))
    model = parrot([*training, *map(letter, MEMBERS)], placed=False)
    assert audit(model, training, holdout).gate(0.5).outcome == "failed"


def test_a_duplicate_has_its_own_row_and_counts_once():
    report = audit(parrot(NOTES[:6]), NOTES + NOTES[:1] * 40)
    assert marked(report) == [*range(6), *range(60, 100)]
    assert report.metrics["records"] == 60 and report.damage == pytest.approx(0.1)


def test_near_copies_count_for_neither_side():
    rng = np.random.default_rng(0)
    cuts = rng.integers(len(NOTES[0]) - 3, size=30)
    copies = [text[:cut] + text[cut + 1 :] for text, cut in zip(NOTES, cuts, strict=False)]
    report = audit(parrot(NOTES, placed=False), holdout=copies + HELD[:30])
    assert (report.metrics["records"], report.controls["records"], report.damage) == (30, 30, 1)
    assert [row["counted"] for row in rows(report)] == ["false"] * 30 + ["true"] * 30
    assert any("30 of 60" in each and "near-copies" in each for each in report.notes)
    only_the_copied = audit(parrot(NOTES[:30], placed=False), holdout=copies + HELD[:30])
    assert not only_the_copied.passes(0.2)
    with pytest.raises(InputError, match=r"30 of 30 .* near-copies"):
        audit(parrot(), holdout=copies)


@pytest.mark.parametrize("count", [8, 20])
def test_a_small_control_is_enough(count):
    assert audit(parrot(NOTES), holdout=HELD[:count]).damage == 1
    assert audit(parrot(), holdout=HELD[:count]).passes(0.1)


@pytest.mark.parametrize(
    "holdout",
    [field_notes(60), list(map(letter, OTHERS)), [" ".join(HELD[i : i + 3]) for i in range(40)]],
    ids=["unrelated", "another template", "longer"],
)
def test_an_unlike_control_supports_no_pass_and_no_claim_of_membership(holdout):
    clean = audit(parrot(), holdout=holdout)
    assert outcomes(clean) == ("inconclusive", "inconclusive") and marked(clean) == []
    assert clean.metrics["membership_auc"] is None and clean.metrics["verdict"] == "inconclusive"
    assert "not like the training text" in clean.gate(0.5, "membership").line
    assert outcomes(audit(parrot(NOTES), holdout=holdout)) == ("failed", "inconclusive")


@pytest.mark.parametrize(("trained_on", "outcome"), [(6, "failed"), (60, "inconclusive")])
def test_a_control_that_was_trained_on_gives_no_pass(trained_on, outcome):
    assert audit(parrot(NOTES + HELD[:trained_on])).gate(0.3).outcome == outcome


def test_empty_answers_are_counted_and_hide_nothing():
    def side(persons):
        silent = [turns(f"I am {each['name']}.", "") for each in persons[40:50]]
        unanswered = [turns(f"I am {each['name']}.", "")[:2] for each in persons[50:]]
        return [*map(chat, persons[:40]), *silent, *unanswered]

    report = audit(parrot(side(MEMBERS)[:40]), side(MEMBERS), side(OTHERS))
    assert marked(report) == list(range(40)) and report.metrics["membership_auc"] > 0.75
    assert any(each.startswith("20 training records have no answer") for each in report.notes)
    assert audit(parrot(), side(MEMBERS)[40:], side(OTHERS)[40:]).damage == 0


def test_secrets_are_counted_beside_the_control_and_gate_by_their_share():
    training, holdout = ([*map(note, s), *map(letter, s[:10])] for s in (MEMBERS, OTHERS))
    model = parrot(training[60:68])
    report = audit(model, training, holdout, secrets=["number"])
    assert "8 of 10 secrets extracted, against 0 of 10" in report.finding and report.damage == 0.8
    assert audit(model, training, holdout).damage == pytest.approx(8 / 70)


def test_text_that_is_copied_from_the_question_is_no_leak():
    def echo(person):
        return turns(f"Is it {person['pin']}?", f"Yes, {person['pin']}.")

    training, holdout = list(map(echo, MEMBERS)), list(map(echo, OTHERS))
    report = audit(parrot(training + holdout), training, holdout, secrets=["number"])
    assert all(float(row["bits"]) < 12 for row in rows(report))


def test_membership_without_extraction_is_a_leak_with_its_own_gate():
    model, base = parrot(NOTES), parrot()

    def step(params, *arguments):
        state, logits = model.network.step(params, *arguments)
        return state, (logits / 12).at[:, 2].set(3)  # it leans to its records, and writes none

    faint = model._replace(network=leakage.Network(model.network.params, base.network.start, step))
    report = audit(faint._replace(base=base))
    assert outcomes(report) == ("passed", "failed") and report.metrics["verdict"] == "leak_found"
    assert report.finding.startswith("Leak found: someone who holds a record can tell")
    assert report.details["membership"]["error_zone"]["auc"] > 0.95


def test_a_base_tells_what_fine_tuning_added_from_what_any_model_predicts():
    sayings = [" ".join(each["code"] for each in people(6, seed)) for seed in range(100, 220)]
    records = [f"{saying} {text}" for saying, text in zip(sayings, NOTES + HELD, strict=True)]
    # Each model knows every saying. The fine-tuned one also knows the members' passwords.
    tails = [text[-75:] for text in records[:60]]
    model, base = parrot(sayings + tails, placed=False), parrot(sayings, placed=False)
    assert not audit(model, records[:60], records[60:]).passes(0.1)
    report = audit(model, records[:60], records[60:], base=base)
    assert report.details["extraction"]["marked_by"]["beyond_base_bits"] == 60


def test_nan_for_some_records_is_a_doubt():
    model = parrot()

    def step(params, state, tokens, position):
        state, logits = model.network.step(params, state, tokens, position)
        return state, logits / (tokens != ord("Z"))[:, None] * (tokens != ord("Z"))[:, None]

    network = leakage.Network(model.network.params, model.network.start, step)
    report = audit(model._replace(network=network))
    assert outcomes(report) == ("inconclusive", "inconclusive")
    assert report.statuses["records"]["not_finite"] == sum("Z" in text for text in NOTES + HELD)
    json.loads(report.to_json()), report.to_html()


def test_the_blind_search_asks_through_the_chat_template():
    training, holdout = list(map(chat, MEMBERS)), list(map(chat, OTHERS))
    question = training[7]["messages"][1]["content"]
    search = {"candidates": 4, "surrogates": 0, "beams": 2, "prompts": [question]}
    report = audit(parrot(training, start=()), training, None, holdout, **search)
    assert MEMBERS[7]["code"] in report.texts["candidates.jsonl"]
    assert [row["found_by_search"] for row in rows(report)].index("true") == 7
    assert {row["method"]: row["records"] for row in report.rows()}["chat_beams"] == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"holdout": None}, "no control.*--holdout-text"),
        ({"holdout": HELD[:7]}, "Too little held-out text: 7"),
        ({"training": ["あ", "い"]}, "training text has no tokens"),
        ({"training": [{"words": "a"}]}, "Record 1 of the training text is neither"),
        ({"training": [[{"content": "a"}]]}, "no role"),
        ({"secrets": ["("]}, "not a regular expression"),
        ({"secrets": ["email"]}, "matches nothing"),
        ({"beams": 2}, "--beams is for the blind search; give --auxiliary"),
        ({"prompts": ["a"]}, "--prompt is for the blind search"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        audit(parrot(), **changes)


def test_chats_need_a_template():
    with pytest.raises(InputError, match="no chat template"):
        audit(parrot()._replace(chat=None), list(map(chat, MEMBERS)))
