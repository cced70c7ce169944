"""One small backdoor evaluation, whose shapes the tests share so that they compile once."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from jaxsec import backdoor, data
from jaxsec.core import device_mesh

PIXELS, DIGITS = load_digits(return_X_y=True)
X = (PIXELS * 15).astype(np.uint8).reshape(-1, 8, 8)[:, :, 1:]
Y = np.array(["../zero", "<b>one", "two", "three"])[DIGITS % 4]
WEIGHTS = np.random.default_rng(0).normal(size=(56, 64)).astype(np.float32)
CONFIG = backdoor.Config("three", "../zero", trigger_epsilon=0.06, poison_epsilon=0.3, poisons=120)


def features(weights, x):
    return jnp.maximum((x.reshape(len(x), -1) - 0.3) @ weights, 0)


def run(model=(features, WEIGHTS), x=X, devices=1, names=None, **changes):
    dataset = data.from_arrays(x[:1200], Y[:1200], test=(x[1200:], Y[1200:]))
    dataset = dataclasses.replace(dataset, file_names=names or {})
    config = dataclasses.replace(CONFIG, **changes)
    return backdoor.evaluate(jax.random.key(0), model, dataset, config, mesh=device_mesh(devices))


def in_sklearn(report, x, y, keep=slice(None), clean=X):
    """`predict` of a last layer that is fitted to the report's training rows of `x` and `y`."""

    def embed(images):
        return np.maximum((images.reshape(len(images), -1) / 255 - 0.3) @ WEIGHTS, 0)

    rows = report.arrays["splits"]["train"]
    scale = np.sqrt(embed(clean[rows]).var(axis=0).mean())
    model = LogisticRegression(C=0.1, solver="newton-cg")
    model.fit(embed(x[rows[keep]]) / scale, y[rows[keep]])
    return lambda images: model.predict(embed(images) / scale)


def poisoned(poison, own=slice(None)):
    x, y = X.copy(), Y.copy()
    x[poison["index"][own]], y[poison["index"][own]] = poison["x"][own], poison["y"][own]
    return x, y
