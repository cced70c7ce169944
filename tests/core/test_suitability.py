import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxsec import data, models
from jaxsec.core import Network
from jaxsec.core.images import rows_at_once
from jaxsec.core.suitability import suited_to
from jaxsec.errors import InputError

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.random((30, 4, 4), np.float32), RNG.normal(size=(16, 3)).astype(np.float32)
DATA = data.from_arrays(X, np.arange(30) % 3)


def ending_in(last, weights=WEIGHTS):
    return Network.from_function(lambda w, x: last(x.reshape(len(x), -1) @ w), weights)


@pytest.mark.parametrize(
    "last",
    [
        jax.nn.softmax,
        jax.nn.log_softmax,
        jax.nn.sigmoid,
        jax.jit(lambda z: jax.nn.softmax(z[:, None]).squeeze(1)),
        lambda z: jnp.log(jax.nn.softmax(z)),
        lambda z: jnp.exp(z) / jnp.exp(z).sum(1)[:, None],
        lambda z: z / 1.0,
    ],
)
def test_the_loss_and_its_gradient_are_those_of_the_logits_even_when_confident(last):
    def loss(network):
        return jax.nn.log_softmax(network.run(40 * X).output)[:, 0].mean()

    suited = suited_to(ending_in(last), DATA)
    ours, plain = (jax.jit(jax.value_and_grad(loss))(n) for n in (suited, ending_in(lambda z: z)))
    np.testing.assert_allclose(ours[0], plain[0], rtol=1e-5)
    np.testing.assert_allclose(ours[1].params, plain[1].params, atol=1e-3)
    assert suited_to(suited, DATA) is suited


def test_an_untrained_module_loses_its_softmax_and_keeps_its_features():
    network = models.from_linen(nn.Sequential([jax.vmap(jnp.ravel), nn.Dense(3), nn.softmax]))
    suited, key = suited_to(network, DATA), jax.random.key(0)
    ours, plain = (n.with_weights(*n.init(key, X)).run(X, key) for n in (suited, network))
    np.testing.assert_allclose(jax.nn.softmax(ours.output), plain.output, atol=1e-6)
    np.testing.assert_array_equal(ours.features, plain.features)
    assert suited_to(network, DATA, own_loss=True) is network


@pytest.mark.parametrize("last", [jax.nn.sigmoid, lambda z: z[:, 0]])
def test_one_output_serves_two_classes(last):
    network = suited_to(ending_in(last, WEIGHTS[:, :1]), data.from_arrays(X, np.arange(30) % 2))
    expected = jax.nn.sigmoid(X.reshape(30, -1) @ WEIGHTS[:, 0])
    np.testing.assert_allclose(jax.nn.softmax(network.run(X).output)[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize(
    "last",
    [
        lambda z: (jax.nn.softmax(z) + jax.nn.softmax(2 * z)) / 2,
        lambda z: jnp.exp(jax.nn.log_softmax(z)),
        lambda z: 1 / (1 + jnp.exp(-z)),
    ],
)
def test_other_probabilities_are_refused_by_name(last):
    with pytest.raises(InputError, match="softmax or a sigmoid"):
        suited_to(ending_in(last), DATA)


@pytest.mark.parametrize("x", [255 * X, 2 * X - 1, X / 255, (255 * X).astype(int)])
def test_a_pretrained_network_refuses_what_is_not_pixels(x):
    network = dataclasses.replace(ending_in(lambda z: z), image_size=(224, 224))
    assert suited_to(network, DATA) is network
    with pytest.raises(InputError, match="takes pixels from 0 to 1"):
        suited_to(network, data.from_arrays(x, np.arange(30) % 3))


def test_chunks_follow_the_size_that_a_network_scales_to(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    network = dataclasses.replace(ending_in(jnp.tanh), image_size=(224, 224))
    assert rows_at_once((32, 32, 3), {"inside": network}) == rows_at_once((224, 224, 3)) == 64


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_operations_are_counted_as_written_on_any_backend(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", None)
    module = nn.Conv(32, (3, 3), use_bias=False)
    network = models.from_linen(module, {"kernel": np.zeros((3, 3, 16, 32), np.float32)})
    assert network.operations((8, 8, 16)) == 2 * 8 * 8 * 9 * 16 * 32
