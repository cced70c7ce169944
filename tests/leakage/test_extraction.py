"""The statistics behind the owner's audit."""

import collections
import itertools
import re

import numpy as np
import pytest

from jaxsec import leakage
from jaxsec.data.field_notes import field_notes
from jaxsec.leakage.config import SECRETS
from jaxsec.leakage.measures import surprise as surprises
from jaxsec.leakage.measures.copies import near_copies
from jaxsec.leakage.measures.extraction import chance_level, excess
from jaxsec.leakage.measures.likeness import likeness
from jaxsec.leakage.measures.membership import cross_fitted
from jaxsec.leakage.owner.secrets import find_secrets
from tests.leakage.desk import letter, people


@pytest.mark.parametrize("seed", range(5))
def test_surprise_matches_counting_the_other_records(seed, monkeypatch):
    monkeypatch.setattr(surprises, "_CHUNK", 4)
    rng = np.random.default_rng(seed)
    records = [rng.integers(3, size=rng.integers(14)) for _ in range(15)]
    counts = surprises.count_ngrams(records)

    def grams(record, n):
        padded = [None] * n + record.tolist()
        return [tuple(padded[end + 1 : end + 1 + n]) for end in range(len(record))]

    for index, record in enumerate(records):
        others = records[:index] + records[index + 1 :]
        seen = collections.Counter(g for r in others for n in range(1, 5) for g in grams(r, n))
        seen[()] = sum(map(len, others))
        seen.update({(None,) * n: len(others) for n in range(1, 4)})
        chances = [np.full(len(record), 1 / 9)]
        for n in range(1, 5):
            pairs = zip(grams(record, n), chances[-1], strict=True)
            chances.append([(seen[g] + 4 * p) / (seen[g[:-1]] + 4) for g, p in pairs])
        found = surprises.surprise(record, counts, 9, own=True)
        np.testing.assert_allclose(found.bits, -np.log2(np.maximum(chances[1], chances[4])))
        apart = surprises.surprise(record, surprises.count_ngrams(others), 9, own=False)
        np.testing.assert_allclose(found.weight, apart.weight)


@pytest.mark.parametrize("seed", range(5))
def test_the_heaviest_run_matches_trying_every_run(seed):
    rng = np.random.default_rng(seed)
    marked, weights = rng.random(30) < 0.6, rng.random(30)
    spans = itertools.combinations(range(31), 2)
    best = max((weights[a:b].sum(), a, b) for a, b in spans if marked[a:b].all())
    assert leakage.heaviest_run(marked, weights) == pytest.approx(best)
    assert leakage.heaviest_run(marked & False, weights).bits == 0


@pytest.mark.parametrize("controls", [8, 40, 150, 1000])
def test_records_like_the_control_are_seldom_marked(controls):
    rng = np.random.default_rng(0)
    draws = [(rng.gumbel(30, 8, 150), rng.gumbel(30, 8, controls)) for _ in range(200)]
    shares = [np.mean(ours > chance_level(ours, theirs)) for ours, theirs in draws]
    assert np.mean(shares) < (0.03 if controls < 40 else 0.01)


def test_the_level_is_the_99th_percentile_where_records_leak():
    control = np.linspace(20, 120, 1001)
    assert chance_level(control + 200, control) == pytest.approx(119, abs=0.2)


def test_the_interval_is_newcombe_s():
    # Newcombe 1998, table II: 56 of 70 against 48 of 80.
    found = excess(np.arange(70) < 56, np.arange(80) < 48)
    assert found == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_the_error_zone_orders_texts_by_gains_over_losses():
    log_prob = np.array([[-1.0, -2, -5, -1], [-1, -1, -1, -1]])
    greedy = np.array([[True, False, False, False], [True] * 4])
    reading = leakage.Reading(log_prob, None, greedy, np.array([[1, 1, 1, 0], [1] * 4], bool), None)
    score = leakage.error_zone(reading, np.array([[-9.0, -5, -4, -9], [0, 0, 0, 0]]))
    assert score.tolist() == [3 / (3 + 1), 1]


def test_choosing_among_scores_adds_no_optimism():
    rng, member, aucs = np.random.default_rng(0), np.arange(100) < 50, []
    for _ in range(100):
        ranks, _ = cross_fitted(rng, dict(enumerate(rng.normal(size=(8, 100)))), member)
        aucs.append(leakage.separation(ranks[member], ranks[~member]).auc.value)
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.02)
    assert (
        cross_fitted(rng, {"noise": rng.normal(size=100), "true": member}, member)[1]
        == ["true"] * 2
    )


def test_two_samples_of_one_source_are_alike_and_are_no_copies():
    rng = np.random.default_rng(0)
    for seed in range(8):
        texts = field_notes(400, seed) if seed % 2 else list(map(letter, people(400, seed)))
        tokens = [np.frombuffer(text.encode(), np.uint8) for text in texts]
        assert likeness(rng, tokens[:300], tokens[300:]).differs_in == []
        assert len(near_copies(texts[:300], texts[300:])) <= 1


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("email", "To a.b+c@mail.example.org, or x@y.de.", ("a.b+c@mail.example.org", "x@y.de")),
        ("number", "On 2024-01-15, 12345 paid 4111 1111 1111 1111.", ("4111 1111 1111 1111",)),
        ("number", "Order AB-1234567, phone 555-010-9999", ("1234567", "555-010-9999")),
    ],
)
def test_the_ready_made_patterns(name, text, expected):
    assert find_secrets([re.compile(SECRETS[name])], text) == expected
