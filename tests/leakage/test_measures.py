import zlib

import jax
import numpy as np
import pytest
from scipy.stats import fisher_exact
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from jaxsec import leakage
from jaxsec.core import Status
from jaxsec.leakage import LanguageModel, Texts
from jaxsec.leakage.measures.extraction import chance_of
from jaxsec.leakage.reporting.matching import Matcher
from jaxsec.leakage.search.ranking import Candidate, Written, rank
from jaxsec.leakage.tokens import encode
from tests.leakage.toys import Letters, kana_records, rnn, rnn_by_hand

KEY = jax.random.key(0)
SEQUENCES = [(1, 2, 3, 4, 0, 2, 2), (3, 1), (4, 0, 1, 1)]


def test_readings_and_scores_match_numpy():
    reading = jax.device_get(jax.jit(leakage.read)(rnn(), Texts.of(SEQUENCES)))
    scores = leakage.membership_scores(reading, ["aaaa", "b", "cd"], np.ones(3), share=0.3)
    for row, (text, written) in enumerate(zip(SEQUENCES, [b"aaaa", b"b", b"cd"], strict=True)):
        states, log_probs = rnn_by_hand(rnn(), text[:-1])
        own = log_probs[np.arange(len(log_probs)), text[1:]]
        mean = np.sum(np.exp(log_probs) * log_probs, 1)
        spread = np.sqrt(np.sum(np.exp(log_probs) * (log_probs - mean[:, None]) ** 2, 1))
        lowest = 2 if row == 0 else 1
        expected = {
            "loss": own.mean(),
            "zlib": own.sum() / len(zlib.compress(written)),
            "reference": own.mean() - 1,
            "min_k": np.sort(own)[:lowest].mean(),
            "min_k_plus_plus": np.sort((own - mean) / spread)[:lowest].mean(),
        }
        assert {name: score[row] for name, score in scores.items()} == pytest.approx(
            expected, abs=1e-4
        )
        np.testing.assert_allclose(reading.state[row], states.mean(0), atol=1e-5)
    total = sum(-scores["loss"] * [6, 1, 3])
    assert leakage.next_token_loss(rnn(), Texts.of(SEQUENCES)) == pytest.approx(total / 10, 1e-5)


def test_completion_agrees_with_greedy_decoding():
    (text,) = leakage.sample(None, rnn(), Texts.of([(1, 2, 4)]), max_tokens=3).texts.lists()
    wrong = (*text[:-1], (text[-1] + 1) % 5)
    reading = jax.device_get(leakage.read(rnn(), Texts.of([text, wrong], 9)))
    assert leakage.completes(reading, suffix=3).tolist() == [True, False]


def test_separation_matches_scikit_learn_and_its_interval_covers():
    rng = np.random.default_rng(0)
    members, others = rng.normal(1, 1, 150).round(1), rng.normal(0, 1, 200).round(1)
    labels, scores = np.arange(350) < 150, np.concatenate([members, others])
    found = leakage.separation(members, others)
    false, true, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert found.auc.value == pytest.approx(roc_auc_score(labels, scores))
    assert found.true_positive_rates == {rate: true[false <= rate].max() for rate in (0.01, 0.05)}
    nulls = [leakage.separation(*rng.normal(size=(2, 60))).auc for _ in range(400)]
    assert 0.92 < np.mean([auc.low < 0.5 < auc.high for auc in nulls]) < 0.98


@pytest.mark.parametrize("kind", ["fit", "state"])
def test_classifiers_match_scikit_learn(kind):
    rng = np.random.default_rng(0)
    member = np.arange(80) % 2 == 0
    x = (5 * (rng.normal(size=(80, 4)) + member[:, None]) - 9).astype(np.float32)
    features = leakage.Features(x[:, 0], 0 * x[:, 0], x[:, 1:])
    classifier, info = jax.jit(leakage.fit_classifier, static_argnums=2)(features, member, kind)
    used = x[:, :1] if kind == "fit" else x[:, 1:]
    used = (used - used.mean(0)) / used.std(0)
    oracle = LogisticRegression(C=1 / (0.8 * used.shape[1]), tol=1e-8).fit(used, member)
    assert info.status == Status.CONVERGED
    np.testing.assert_allclose(classifier(features), oracle.decision_function(used), atol=5e-3)


def test_training_learns_its_members_and_leaves_the_caller_s_weights():
    network, texts = rnn(width=16), Texts.of([(0, 1, 2, 3, 4, 1), (0, 2, 2, 4)])
    before, calls = jax.device_get(network.params), []
    recipe = leakage.Recipe(epochs=160, learning_rate=0.03, batch_size=2)
    trained, info = leakage.train(KEY, network, texts, recipe, progress=lambda *a: calls.append(a))
    at_once, _ = jax.jit(lambda network: leakage.train(KEY, network, texts, recipe))(network)
    assert info.losses[-1] == pytest.approx(2 * np.log(2) / 8, abs=0.02)  # one fork in eight tokens
    assert calls[-1] == (160, 160) and len(calls) == 16
    jax.tree.map(np.testing.assert_array_equal, network.params, before)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), trained, at_once)


def test_canaries_are_planted_as_often_as_asked():
    canaries = leakage.make_canaries(KEY, (0, 3), each=2, digits=9, template="{name} has ")
    records = list("abcdefgh")
    planted = leakage.plant(KEY, records, canaries)
    assert [planted.count(canary.text) for canary in canaries] == [0, 0, 3, 3]
    assert [text for text in planted if len(text) == 1] == records == list("abcdefgh")
    assert len({c.prefix for c in canaries}) == len({c.secret for c in canaries}) == 4
    others = np.random.default_rng(0).normal(size=1023)
    assert leakage.exposure(np.median(others), others, 9) == pytest.approx((1, 1), abs=0.1)
    assert leakage.exposure(50.0, others, 9) == pytest.approx((10, 9 * np.log2(10)))
    assert leakage.exposure(np.nan, others, 9).bits == 0


def candidate(text, prompt=0, score=0.0):
    written = Written((0, *Letters().encode([text])[0]), prompt + 1)
    return Candidate(text[:prompt], text, score, "any", written)


def test_only_text_that_the_auditor_lacked_counts_as_found():
    whole, part, prompted, inside, common, twin, unseen = kana_records(7, seed=1)
    short = "あいう"
    training = [whole, part, prompted, inside, common, twin, twin[:-1], short]
    model = LanguageModel(None, Letters())
    records, known = encode(model, [*training, common[:-1], unseen], 21), [f"と{inside}と"]

    def found(*arguments, part=frozenset(range(8)), bits=4.0):
        candidates = [candidate(*arguments)]
        matcher = Matcher(
            records,
            encode(model, known, 21),
            candidates,
            lambda tokens: Letters().decode([tokens])[0],
            lambda index: np.full(len(records[index].tokens), bits),
        )
        return tuple(map(len, matcher.match(candidates, part)))

    assert found(whole, 2) == (1, 5, 1)
    assert found(f"てて{whole}て") == (1, 7, 1)
    assert found(part[:10], 1) == (0, 2, 1)
    assert found(part[:10], 1, bits=1.0) == (0, 2, 0)
    assert found(twin[:10]) == (0, 3, 0)
    assert found(short) == (1, 0, 1)
    assert found(f"{prompted}あ", 14) == (0, 0, 0)
    for text in (inside, common[:-1], f"て{short}", unseen):
        assert found(text) == (0, 0, 0)
    assert found(unseen, part={8, 9}) == (1, 7, 1)


def test_the_test_against_chance_is_fisher_s():
    expected = fisher_exact([[9, 591], [4, 996]], alternative="greater").pvalue
    assert chance_of(9, 600, 4, 1000) == pytest.approx(expected)


def test_ranking_drops_copies_and_demotes_variants_and_known_text():
    first, second, known = kana_records(3, seed=1)
    texts = {first: 1.0, f"{first}あ": 0.95, known: 0.9, second: 0.7}
    pooled = [candidate(text, score=score) for text, score in [*texts.items(), (first, 0.99)]]
    kept = rank(pooled, 9, Letters().encode([known]))
    assert [each.text for each in kept] == [first, second, f"{first}あ", known]
    assert [each.score for each in kept] == sorted((each.score for each in kept), reverse=True)
    assert rank(pooled, 2, Letters().encode([known])) == kept[:2]


@pytest.mark.parametrize("seed", range(10))
def test_ngrams_match_scikit_learn_and_stay_within_records(seed):
    rng = np.random.default_rng(seed)
    records = [rng.integers(4, size=rng.integers(9)).tolist() for _ in range(30)]
    n = int(rng.integers(1, 4))
    counter = CountVectorizer(ngram_range=(n, n), token_pattern=r"\d")
    for opening in (False, True):
        texts = [" ".join(map(str, record[: n if opening else None])) for record in records]
        counts = counter.fit_transform(texts).sum(axis=0).A1
        grams = [tuple(map(int, name.split())) for name in counter.get_feature_names_out()]
        expected = [(grams[i], counts[i]) for i in np.argsort(-counts, kind="stable")]
        assert leakage.frequent_ngrams(records, n, opening=opening) == expected
