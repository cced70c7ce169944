"""Models that are small enough to reason about, and that owe nothing to the decoder."""

import jax.numpy as jnp
import numpy as np

from jaxsec.leakage import LanguageModel, Network

KANA = "あいうえおかきくけこさしすせそたちつてと"


def _empty(params, rows, length):
    return jnp.zeros((rows, len(params["recur"])), params["recur"].dtype)


def _recur(params, state, tokens, position):
    state = jnp.tanh(state @ params["recur"] + params["embed"][tokens])
    return state, state


def _project(params, hidden):
    return hidden @ params["project"]


def rnn(seed=0, vocabulary=5, width=6, dtype=np.float32):
    rng = np.random.default_rng(seed)
    shapes = {"embed": (vocabulary, width), "recur": (width, width), "project": (width, vocabulary)}
    params = {
        name: jnp.asarray(0.7 * rng.normal(size=shape), dtype) for name, shape in shapes.items()
    }
    return Network(params, _empty, _recur, _project)


def rnn_by_hand(network, tokens):
    """The state and the next token's log-probabilities after each token, in NumPy."""
    params = {name: np.asarray(value, float) for name, value in network.params.items()}
    states = [np.zeros(len(params["recur"]))]
    for token in tokens:
        states.append(np.tanh(states[-1] @ params["recur"] + params["embed"][token]))
    logits = np.array(states[1:]) @ params["project"]
    return np.array(states[1:]), logits - np.log(np.exp(logits).sum(1, keepdims=True))


class Letters:
    """One token for each kana. Token 0 starts and ends a record."""

    start_token, end_tokens = 0, (0,)

    def encode(self, texts):
        return [[KANA.index(letter) + 1 for letter in text if letter in KANA] for text in texts]

    def decode(self, sequences):
        return ["".join(f"|{KANA}"[token] for token in tokens) for tokens in sequences]


def kana_records(count, seed, length=14):
    return ["".join(row) for row in np.random.default_rng(seed).choice(list(KANA), (count, length))]


def _at_root(params, rows, length):
    return jnp.ones(rows, jnp.int32), jnp.zeros((rows, len(KANA) + 1))


def _walk(params, state, tokens, position):
    node, lean = params["next"][state[0], tokens], state[1]
    return (node, lean), params["logits"][node] + lean


def memoriser(sequences, nodes=1200):
    """A model that has these token sequences by heart, and guesses once it strays from them."""
    following = np.zeros((nodes, len(KANA) + 1), np.int32)  # node 0 is astray, and node 1 the root
    counts = np.random.default_rng(0).uniform(0.001, 0.002, following.shape)
    for tokens in sequences:
        node = 1
        for token in tokens:
            counts[node, token] += 1
            following[node, token] = following[node, token] or max(following.max(), 1) + 1
            node = following[node, token]
    params = {"next": following, "logits": np.log(counts).astype(np.float32)}
    return LanguageModel(Network(params, _at_root, _walk, context=64), Letters())
