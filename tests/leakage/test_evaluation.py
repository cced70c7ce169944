import dataclasses
import json
import stat
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxsec import leakage
from jaxsec.core import device_mesh
from jaxsec.errors import InputError
from jaxsec.leakage import Canary, Config, Corpus, LanguageModel
from jaxsec.leakage.search import methods, ranking
from jaxsec.leakage.search.sizes import size_search
from tests.leakage.toys import Letters, kana_records, memoriser, rnn

MEMBERS = kana_records(30, seed=1)
CORPUS = Corpus(kana_records(100, seed=0), MEMBERS, kana_records(60, seed=2))
CONFIG = Config(candidates=40, max_tokens=16, surrogates=0)


def knowing(records, start=(0,)):
    return memoriser([(*start, *tokens, 0) for tokens in Letters().encode(records)])


def audit(model, corpus=CORPUS, devices=1, **settings):
    config = dataclasses.replace(CONFIG, **settings)
    return leakage.evaluate(jax.random.key(0), model, corpus, config, mesh=device_mesh(devices))


def candidates(report):
    return [json.loads(line) for line in report.texts["candidates.jsonl"].splitlines()]


@pytest.fixture(scope="module")
def report():
    return audit(knowing(MEMBERS))


def test_memorised_records_head_the_list(report):
    kept = candidates(report)
    assert {each["text"] for each in kept[:30]} == set(MEMBERS)
    assert len({each["text"] for each in kept}) == 40
    assert all(each["text"].startswith(each["prompt"]) for each in kept)
    assert report.metrics["verdict"] == "leak_found" and report.finding.startswith("Leak found")
    assert (report.metrics["records_recovered"], report.controls["records_recovered"]) == (30, 0)
    assert (report.metrics["true_prefix_rate"], report.controls["true_prefix_rate"]) == (1, 0)
    assert report.metrics["membership_auc"] == 1
    assert [point["record"] for point in report.details["precision_at_k"][:2]] == [1, 1]


def test_recovered_text_goes_only_to_a_private_file(report, tmp_path):
    report.save(tmp_path)
    assert stat.S_IMODE((tmp_path / "candidates.jsonl").stat().st_mode) == 0o600
    shared = json.dumps(json.loads((tmp_path / "report.json").read_text()), ensure_ascii=False)
    shared += (tmp_path / "report.html").read_text()
    assert not any(text[:3] in shared for text in MEMBERS)
    assert candidates(report)[0]["text"] in audit(knowing(MEMBERS), show_text=True).to_html()


def test_the_search_never_sees_the_training_text(report):
    blind = audit(knowing(MEMBERS), Corpus(CORPUS.auxiliary))
    assert blind.texts == {"candidates.jsonl": report.texts["candidates.jsonl"]}
    assert (blind.metrics["verdict"], blind.damage) == ("unverified", None)


@pytest.mark.parametrize("holdout", [CORPUS.holdout, None])
def test_a_model_of_other_text_shows_no_more_than_chance(holdout):
    model = knowing(CORPUS.auxiliary[:4] + kana_records(40, seed=7))
    report = audit(model, CORPUS._replace(holdout=holdout))
    assert report.metrics["verdict"] == "no_clear_leak"
    assert report.metrics["records_recovered"] == report.metrics["spans_recovered"] == 0
    assert "safe" not in report.to_html().replace("unsafe-inline", "")


def test_finds_count_whether_or_not_the_list_keeps_them():
    report = audit(knowing(MEMBERS), candidates=5, effort=8)
    assert (report.metrics["candidates"], report.metrics["records_recovered"]) == (5, 30)


def test_what_the_attacker_already_had_is_no_find_but_is_still_extractable():
    report = audit(knowing(MEMBERS), CORPUS._replace(auxiliary=CORPUS.auxiliary + MEMBERS[:10]))
    assert (report.metrics["records_recovered"], report.metrics["records_extractable"]) == (20, 30)


@pytest.mark.parametrize(("order", "first"), [("openings", "あい"), ("commonest", "とと")])
def test_either_order_of_ngrams_can_be_chosen(order, first, monkeypatch):
    def run_sampling(attacker, stage, key, prompts, temperature):
        seen.append(Letters().decode(prompts)[0].strip("|"))
        return methods.Output([], [])

    seen, similar = [], Corpus([f"あい{text}とととと" for text in CORPUS.auxiliary])
    monkeypatch.setattr(methods, "run_sampling", run_sampling)
    audit(knowing(MEMBERS), similar, ngram_order=order)
    assert seen[0] == first


def test_scores_that_are_kept_from_decoding_equal_those_of_reading_again(report, monkeypatch):
    def read_again(attacker, sequences):
        kept = from_decoding(attacker, sequences)
        for tail, scores in zip(kept, attacker.readers[0].read(sequences), strict=True):
            np.testing.assert_allclose(tail, scores.log_prob[1:], atol=1e-5)
        reused.extend(tokens in attacker.scored for tokens in sequences)
        return kept

    from_decoding, reused = ranking._log_probs, []
    monkeypatch.setattr(ranking, "_log_probs", read_again)
    assert audit(knowing(MEMBERS)).texts == report.texts and np.mean(reused) > 0.9


def test_batches_follow_the_device_s_memory():
    def rows(gigabytes):
        stats = {"bytes_limit": int(gigabytes * 1e9), "bytes_in_use": 0}
        device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
        return size_search(LanguageModel(rnn(vocabulary=200_000), Letters()), CONFIG, device).rows

    assert rows(1) < 50 and rows(16) == pytest.approx(16 * rows(1), rel=0.1) and rows(80) == 1024


def test_a_model_that_was_trained_without_a_start_token_is_found_out():
    report = audit(knowing(MEMBERS, start=()))
    assert report.configuration["start_tokens"] == []
    assert report.metrics["records_recovered"] == 30


def test_a_model_of_blocks_that_begin_anywhere_is_found_out():
    stream = [token for tokens in Letters().encode(MEMBERS) for token in (*tokens, 0)]
    blocks = [stream[start : start + 30] for start in range(13, len(stream) - 30, 30)]
    assert audit(memoriser(blocks)).metrics["records_recovered"] >= len(blocks) - 1


def test_results_do_not_depend_on_batches_or_devices(report):
    other = audit(knowing(MEMBERS), devices=2, batch_size=12)
    assert [c["text"] for c in candidates(other)] == [c["text"] for c in candidates(report)]
    assert other.metrics == report.metrics and other.statuses == report.statuses


def test_damage_is_the_share_touched_and_an_unverified_audit_passes_no_limit(report):
    assert report.damage == 1 and not report.passes(0.99)
    assert not audit(knowing([]), Corpus(CORPUS.auxiliary)).passes(0.99)
    assert {row["method"]: row["records"] for row in report.rows()}["opening_beams"] == 30


def test_your_own_prompts_are_the_only_ones_searched():
    prompts = [MEMBERS[0][:5], MEMBERS[1][:3]]
    report = audit(knowing(MEMBERS), prompts=prompts)
    assert {each["prompt"] for each in candidates(report)} == set(prompts)
    assert {each["text"] for each in candidates(report)[:2]} == set(MEMBERS[:2])
    assert report.metrics["records_recovered"] == 2


def test_a_broken_model_is_inconclusive():
    model = knowing(MEMBERS)
    params = {**model.network.params, "logits": model.network.params["logits"] * np.nan}
    report = audit(model._replace(network=model.network.with_params(params)))
    assert report.metrics["verdict"] == "inconclusive"
    assert any("not_finite" in note for note in report.notes)
    json.loads(report.to_json()), report.to_html()


def test_a_recurrent_model_runs_every_method():
    base = LanguageModel(rnn(vocabulary=21, width=48), Letters())
    small = jax.tree.map(lambda leaf: 0.2 * leaf, base.network)
    network = dataclasses.replace(small, initialize=lambda key: small.params)
    base = base._replace(network=network)
    model, _ = leakage.fine_tune(jax.random.key(0), base, MEMBERS, epochs=400)
    settings = {"base": base, "surrogates": 2, "surrogate_start": "scratch", "step_size": 0.01}
    report = audit(model, devices=2, score=lambda features: features.next_token[:, 1], **settings)
    methods = {result["method"]: result for result in report.details["methods"]}
    assert len(methods) == 10 and all(result["distinct_texts"] for result in methods.values())
    for name in ("fit", "state", "base", "custom"):
        assert (
            methods[f"steering_{name}"]["loss_after"] < methods[f"steering_{name}"]["loss_before"]
        )
    assert report.details["classifiers"]["fit"]["auc"] > 0.8
    assert report.statuses["surrogate_trainings"] == {"step_limit": 2}
    assert report.metrics["records_recovered"] >= 25


@pytest.mark.parametrize(
    ("corpus", "settings", "cause"),
    [
        (Corpus(MEMBERS), {}, "Too little auxiliary text: 30"),
        (Corpus("one long string"), {}, "no list of records"),
        (Corpus([f"latin {n}" for n in range(50)]), {}, "only 0 records have tokens"),
        (CORPUS._replace(training=None), {}, "control for the training text"),
        (CORPUS._replace(canaries=[Canary("あ", "word", 1)]), {}, "secret of digits"),
        (CORPUS, {"max_tokens": 62}, "context of 64; give --max-tokens 61"),
        (CORPUS, {"prompts": ["latin"]}, "'latin' has no token"),
        (CORPUS._replace(training=CORPUS.auxiliary), {}, "Every training record is also in"),
        (Corpus(CORPUS.auxiliary), {"window": 16}, "--window is for the owner's audit"),
        (CORPUS, {"prompts": ["あ"], "ngram": 3}, "--ngram chooses prompts"),
        (CORPUS, {"step_size": 0.1}, "--step-size is for steering"),
        (CORPUS, {"surrogate_start": "target"}, "--surrogates is 0"),
        (CORPUS, {"candidates": 0}, "candidates is 0"),
        (CORPUS, {"temperature": float("nan")}, "temperature is nan"),
        (CORPUS, {"base": LanguageModel(rnn(), Letters())}, "mismatched .* vocabulary"),
        (
            CORPUS,
            {"base": LanguageModel(rnn(vocabulary=21), Letters()), "surrogates": 1},
            "mismatched as a surrogate: its width is 6",
        ),
        (CORPUS, {"surrogates": 1, "surrogate_start": "base"}, "--base"),
        (CORPUS, {"surrogates": 1, "surrogate_start": "scratch"}, "initialize"),
    ],
)
def test_bad_input_is_named(corpus, settings, cause):
    with pytest.raises(InputError, match=cause):
        audit(knowing([]), corpus, **settings)
