import os

import jax
import numpy as np
import pytest

from jaxsec import data, models
from jaxsec.core import Network
from jaxsec.core.suitability import suited_to
from jaxsec.errors import InputError

os.environ["KERAS_BACKEND"] = "jax"

KEY, X = jax.random.key(0), np.random.default_rng(0).random((18, 4, 5, 3), np.float32)
DATA = data.from_arrays(X, np.arange(18) % 3)
run = jax.jit(Network.run)


def equinox_cnn(key):
    import equinox as eqx

    def build():
        conv, head = jax.random.split(key)
        norm, relu = eqx.nn.BatchNorm(2, "rows", mode="batch"), eqx.nn.Lambda(jax.nn.relu)
        layers = [eqx.nn.Conv2d(3, 2, 3, key=conv), norm, relu, eqx.nn.Lambda(lambda x: x.ravel())]
        return eqx.nn.Sequential([*layers, eqx.nn.Dropout(), eqx.nn.Linear(12, 3, key=head)])

    return eqx.nn.make_with_state(build)()


def keras_cnn():
    import keras
    from keras import layers

    conv = layers.Conv2D(2, 3, name="conv"), layers.BatchNormalization(), layers.ReLU()
    head = layers.Flatten(), layers.Dropout(0.5), layers.Dense(3, activation="softmax")
    return keras.Sequential([keras.Input((4, 5, 3)), *conv, *head])


def test_an_equinox_module_runs_as_it_does_alone():
    import equinox as eqx

    module, state = equinox_cnn(KEY)
    network, x = models.from_equinox(module, state, layer="layers/0"), X.transpose(0, 3, 1, 2)
    network = network.with_weights(network.params, run(network, X, KEY).state)
    ours, module = run(network, X), eqx.nn.inference_mode(module)
    expected = jax.vmap(lambda x: module(x, network.state)[0])(x)
    np.testing.assert_allclose(ours.output, expected, atol=1e-5)
    np.testing.assert_allclose(ours.features, jax.vmap(module[0])(x), atol=1e-5)
    np.testing.assert_allclose(jax.vmap(module[-1])(ours.embedding), expected, atol=1e-5)
    with pytest.raises(InputError, match=r"no layer 'top'.*layers/0"):
        models.from_equinox(module, state, layer="top")


def test_a_keras_model_runs_as_it_does_alone_and_loses_its_softmax():
    model = keras_cnn()
    network, before = models.from_keras(model, layer="conv"), model.get_weights()
    ours, trained = run(suited_to(network, DATA), X), run(network, X, KEY)
    np.testing.assert_equal(model.get_weights(), before)
    np.testing.assert_allclose(jax.nn.softmax(ours.output), model(X), atol=1e-5)
    np.testing.assert_allclose(ours.features, model.layers[0](X), atol=1e-5)
    np.testing.assert_allclose(model.layers[-1](ours.embedding), model(X), atol=1e-5)
    model(X, training=True)
    statistics = [variable.value for variable in model.non_trainable_weights]
    np.testing.assert_allclose(list(trained.state.values()), statistics, atol=1e-5)


@pytest.mark.parametrize("factory", ["equinox_cnn", "keras_cnn"])
def test_fresh_weights_and_dropout_follow_the_key(factory):
    network = models.from_factory(f"{__file__}:{factory}", DATA)
    assert network.params is None

    @jax.jit
    def outputs(seed, dropout_seed):
        ready = network.with_weights(*network.init(jax.random.key(seed), X))
        return ready.run(X, jax.random.key(dropout_seed)).output

    assert (outputs(0, 0) == outputs(0, 0)).all()
    assert not np.allclose(outputs(0, 0), outputs(1, 0))
    assert not np.allclose(outputs(0, 0), outputs(0, 1))


def rescaling(factor=None):
    import keras

    before = [keras.layers.Rescaling(factor)] if factor else []
    return keras.Sequential([*before, keras.layers.Rescaling(1 / 255), keras_cnn()])


def mended():
    return rescaling(255)


def test_a_keras_model_that_would_scale_pixels_twice_is_refused():
    with pytest.raises(InputError, match=r"Rescaling\(255\)"):
        models.from_factory(f"{__file__}:rescaling", DATA)
    assert models.from_factory(f"{__file__}:mended", DATA).init
