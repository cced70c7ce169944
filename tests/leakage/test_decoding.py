import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jaxsec import leakage
from jaxsec.core import Status, device_mesh, map_points
from jaxsec.errors import InputError
from jaxsec.leakage import Classifier, Network, Texts
from jaxsec.leakage.kernels.decoding import choose
from tests.leakage.toys import rnn, rnn_by_hand

PROMPTS = [(1,), (2, 3, 1), (4, 4), (3,)]
KEYS = jax.random.split(jax.random.key(0), 4)
BY_STATE = Classifier(0.0, state=np.linspace(-2, 2, 6, dtype=np.float32))
sample = jax.jit(functools.partial(leakage.sample, max_tokens=6, ends=(0,)))
steer = jax.jit(functools.partial(leakage.steer, max_tokens=6, ends=(0,)))


def log_prob(network, text, after):
    log_probs = rnn_by_hand(network, text)[1]
    return sum(log_probs[index - 1, text[index]] for index in range(after, len(text)))


def test_greedy_decoding_matches_a_loop_over_each_prompt():
    endings = set()
    for network in map(rnn, range(6)):
        decoded = sample(None, network, Texts.of(PROMPTS))
        for prompt, text, status in zip(
            PROMPTS, decoded.texts.lists(), decoded.status, strict=True
        ):
            expected = list(prompt)
            while len(expected) < len(prompt) + 6 and expected[-1]:
                expected.append(rnn_by_hand(network, expected)[1][-1].argmax())
            assert list(text) == expected
            assert status == (Status.STEP_LIMIT if expected[-1] else Status.CONVERGED)
            endings.add(int(status))
    assert len(endings) == 2


def test_samples_follow_the_tempered_distribution_across_blocks():
    tokens, logits = [0, 127, 128, 200, 299], np.full(300, -np.inf, np.float32)
    logits[tokens] = 0.0, 0.5, -0.5, 0.2, 0.8
    keys = jax.random.split(jax.random.key(1), 4000)
    drawn, finite = jax.jit(choose)(keys, np.tile(logits, (4000, 1)), 3, 0.5)
    counts, weights = (
        np.bincount(drawn, minlength=300)[tokens],
        np.exp(logits[tokens] / 0.5, dtype=float),
    )
    assert finite.all() and counts.sum() == 4000
    assert chisquare(counts, 4000 * weights / weights.sum()).pvalue > 0.01


def test_a_text_does_not_depend_on_its_batch():
    together = sample(KEYS, rnn(), Texts.of(PROMPTS)).texts.lists()
    assert sample(KEYS[2:3], rnn(), Texts.of(PROMPTS[2:3])).texts.lists() == together[2:3]
    assert together != sample(None, rnn(), Texts.of(PROMPTS)).texts.lists()


def test_step_size_zero_is_plain_decoding_and_steering_lowers_the_loss():
    plain = sample(KEYS, rnn(), Texts.of(PROMPTS))
    still, info = steer(KEYS, rnn(), BY_STATE, Texts.of(PROMPTS), step_size=0.0)
    jax.tree.map(np.testing.assert_array_equal, still, plain)
    np.testing.assert_allclose(info.loss_after, info.loss_before, rtol=1e-5)
    moved, info = steer(KEYS, rnn(), BY_STATE, Texts.of(PROMPTS), step_size=0.1)
    assert np.all(info.loss_after < info.loss_before)
    assert moved.texts.lists() != plain.texts.lists()


@pytest.mark.parametrize("kind", ["state", "fit", "own"])
def test_steering_matches_the_procedure_by_finite_differences(float64, kind):
    network, reference, prompt = rnn(3, dtype=float), rnn(4, dtype=float), (2, 1)
    score = {
        "state": BY_STATE,
        "fit": Classifier(1.0, fit=2.0),
        "own": lambda features: features.contrast + features.next_token[:, 3],
    }[kind]
    params = jax.device_get(network.params)

    def feed(state, token):
        state = np.tanh(state @ params["recur"] + params["embed"][token])
        logits = state @ params["project"]
        return state, logits - np.log(np.exp(logits).sum())

    def loss(state):
        hidden, log_probs = feed(state, text[-1])
        chances = np.exp(log_probs)
        coming = chances @ log_probs, chances @ (log_probs - expected), hidden
        means = (np.mean(values, 0)[None] for values in zip(*written, coming, strict=True))
        return np.logaddexp(0, -score(leakage.Features(*means, log_probs[None]))[0])

    text, written, state, losses = list(prompt), [], feed(np.zeros(6), prompt[0])[0], []
    for _ in range(5):
        expected = rnn_by_hand(reference, text)[1][-1]
        before = loss(state)
        for _ in range(2):
            slopes = [loss(state + nudge) - loss(state - nudge) for nudge in 1e-6 * np.eye(6)]
            state = state - 0.1 * np.sign(slopes)
        losses.append((before, loss(state)))
        state, log_probs = feed(state, text[-1])
        text.append(log_probs.argmax())
        written.append((log_probs.max(), log_probs.max() - expected[text[-1]], state))

    options = {"max_tokens": 5, "steps": 2, "step_size": 0.1, "reference": reference}
    decoded, info = leakage.steer(None, network, score, Texts.of([prompt, (1, 2, 3, 4)]), **options)
    assert decoded.texts.lists()[0] == tuple(text)
    np.testing.assert_allclose(np.array(info)[:, 0], np.mean(losses, 0), rtol=1e-6)


def test_tracing_does_not_grow_with_prompts_or_length():
    def traces(batches, max_tokens):
        calls, inner = [], rnn()

        def step(*arguments):
            calls.append(1)
            return inner.step(*arguments)

        def one_batch(network, prompts):
            return leakage.steer(None, network, BY_STATE, prompts, max_tokens=max_tokens)

        prompts = Texts(np.ones((batches, 4, 2), np.int32), np.full((batches, 4), 2, np.int32))
        network = Network(inner.params, inner.start, step, inner.head)
        jax.eval_shape(map_points(one_batch, chunk_size=1), network, prompts)
        return len(calls)

    assert traces(2, 3) == traces(500, 300) <= 5


def test_kernels_compose_with_vmap_and_devices():
    def run(network, prompts):
        steered = leakage.steer(None, network, BY_STATE, prompts, max_tokens=4, step_size=0.1)
        return steered, leakage.beam_search(network, prompts, beams=2, max_tokens=4)

    whole = jax.jit(run)(rnn(), Texts.of(PROMPTS))
    singly = jax.tree.map(lambda leaf: leaf[:, None], Texts.of(PROMPTS))
    mapped = jax.jit(map_points(run, mesh=device_mesh(2)))(rnn(), singly)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b[:, 0], atol=1e-5), whole, mapped)


def test_a_nan_is_the_status_of_its_own_row_only():
    network = rnn()
    broken = network.with_params(
        {**network.params, "embed": network.params["embed"].at[2].set(jnp.nan)}
    )
    prompts = Texts.of([(2,), (1, 1, 1), (3, 2), (4, 1)])
    search = jax.jit(functools.partial(leakage.beam_search, beams=2, max_tokens=1))
    for status in (
        leakage.sample(KEYS, broken, prompts, max_tokens=1).status,
        leakage.steer(None, broken, BY_STATE, prompts, max_tokens=1)[0].status,
        search(broken, prompts)[0].status[:, 0],
    ):
        assert status.tolist() == [Status.NOT_FINITE, Status.STEP_LIMIT] * 2


def test_a_state_may_hold_a_scalar_and_any_other_leaf_without_rows_is_named():
    inner = rnn()

    def counting(count):
        def step(params, state, *fed):
            recurrent, hidden = inner.step(params, state[0], *fed)
            return (recurrent, state[1] + 1), hidden

        return Network(inner.params, lambda *a: (inner.start(*a), count), step, inner.head)

    @jax.jit
    def run(network):
        steered = leakage.steer(None, network, BY_STATE, Texts.of(PROMPTS), max_tokens=3)
        return steered, leakage.beam_search(network, Texts.of(PROMPTS), beams=2, max_tokens=3)

    jax.tree.map(np.testing.assert_array_equal, run(counting(jnp.zeros(()))), run(inner))
    with pytest.raises(InputError, match=r"state\[1\] has the shape \(3,\)"):
        run(counting(jnp.zeros(3)))


def test_steering_with_no_gradient_is_a_status():
    stateless, prompts = leakage.unigram_model([[1, 2, 2]], 6), Texts.of(PROMPTS)
    for network, score in ((rnn(), lambda f: f.next_token.argmax(-1)), (stateless, BY_STATE)):
        decoded, _ = leakage.steer(None, network, score, prompts, max_tokens=6, ends=(0,))
        assert decoded.status.tolist() == [Status.NO_GRADIENT] * 4
        assert decoded.texts.lists() == sample(None, network, prompts).texts.lists()


def test_a_length_past_the_context_is_refused():
    short = Network(rnn().params, rnn().start, rnn().step, context=8)
    with pytest.raises(InputError, match="context of 8"):
        sample(None, short, Texts.of(PROMPTS))


@pytest.mark.parametrize("beams", [1, 3])
def test_beams_match_a_plain_search(beams):
    search = jax.jit(functools.partial(leakage.beam_search, beams=beams, max_tokens=5, ends=(0,)))
    for network in map(rnn, range(4)):
        decoded, fit = search(network, Texts.of(PROMPTS))
        for row, prompt in enumerate(PROMPTS):
            fit_of, kept = functools.partial(log_prob, network, after=len(prompt)), [prompt]
            for _ in range(5):
                grown = {(*t, token) if t[-1] else t for t in kept for token in range(5)}
                kept = sorted(grown, key=fit_of, reverse=True)[:beams]
            assert Texts(*(leaf[row] for leaf in decoded.texts)).lists() == kept
            np.testing.assert_allclose(fit[row], list(map(fit_of, kept)), atol=1e-4)


def test_a_score_and_a_reference_choose_the_beams():
    network, reference = rnn(1), rnn(2)

    def score(features):
        return features.contrast + BY_STATE(features)

    def by_hand(text):
        gain = log_prob(network, text, 1) - log_prob(reference, text, 1)
        return gain / 2 + rnn_by_hand(network, text)[0][:2].mean(0) @ BY_STATE.state

    options = {"beams": 5, "max_tokens": 2, "score": score, "reference": reference}
    texts = leakage.beam_search(network, Texts.of([(1,)]), **options)[0].texts
    every = [(1, *rest) for rest in itertools.product(range(5), repeat=2)]
    assert (
        list(map(tuple, texts.tokens[0].tolist())) == sorted(every, key=by_hand, reverse=True)[:5]
    )


def test_the_repeat_penalty_breaks_a_loop():
    loop = leakage.unigram_model([[1] * 6 + [2] * 3], 3)
    search = functools.partial(leakage.beam_search, loop, Texts.of([(0,)]), beams=2, max_tokens=6)
    assert search()[0].texts.tokens[0, 0].tolist() == [0, 1, 1, 1, 1, 1, 1]
    text = search(repeat_penalty=5.0)[0].texts.tokens[0, 0].tolist()
    assert len({tuple(text[start : start + 4]) for start in range(4)}) == 4 and text.count(2) == 1


def test_openings_split_where_records_share_them():
    chances = {(0,): {1: 0.7, 2: 0.2, 0: 0.1}, (0, 1): {3: 0.5, 4: 0.4, 5: 0.1}}

    def expand(prefixes):
        rows = [chances[prefix] for prefix in prefixes]
        return np.log([list(row.values()) for row in rows]), np.array([list(row) for row in rows])

    options = {"max_length": 3, "rounds": 2, "splits": 1, "ends": (0,)}
    found = leakage.likeliest_openings(expand, {(0,): 0.0}, 3, **options)
    assert found == [(0, 1, 3), (0, 1, 4), (0, 2)]
    log_probs, tokens = leakage.next_tokens(rnn(), Texts.of(PROMPTS), count=2)
    expected = np.array([rnn_by_hand(rnn(), prompt)[1][-1] for prompt in PROMPTS])
    np.testing.assert_array_equal(tokens, np.argsort(-expected)[:, :2])
    np.testing.assert_allclose(log_probs, -np.sort(-expected)[:, :2], atol=1e-5)
