"""Digests differ when the work does, and only then."""

import dataclasses
import functools
import io
import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxsec import backdoor, data, leakage, models, poisoning
from jaxsec.core import Network, Trainee, device_mesh
from jaxsec.data.field_notes import field_notes
from jaxsec.errors import InputError
from jaxsec.models import language
from jaxsec.sweep.digests import Digester
from tests.support import blobs

X, Y = blobs(30, 4, 2)


def digest(value):
    return Digester().digest(value)


class Linen(linen.Module):
    width: int

    @linen.compact
    def __call__(self, x):
        return linen.Dense(2)(linen.relu(linen.Dense(self.width)(x)))


class Nnx(nnx.Module):
    def __init__(self, rate, rngs):
        self.dropout, self.last = nnx.Dropout(rate, rngs=rngs), nnx.Linear(4, 2, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(x))


def defined(source, **names):
    """As in a notebook, where a function has no file."""
    exec(source, names := {"__name__": "__main__", **names})
    return names["f"]


def table(n, folder):
    rows = (f"{a:.3f},{'xy'[i % 2]},{y}" for i, (a, y) in enumerate(zip(X[:, n], Y, strict=True)))
    (folder / "rows.csv").write_text("\n".join(["a,b,label", *rows]))
    return data.load(folder / "rows.csv")


def mlp():
    return models.mlp(data.from_arrays(X, Y))


# Each builds one thing for n = 1 and another for n = 2.
INPUTS = {
    "arrays": lambda n: data.from_arrays(X + 1e-9 * n * (X[7, 1] == X), Y),
    "shape": lambda n: np.zeros(4).reshape(n, -1),
    "dtype": lambda n: np.zeros(4, ["int32", "float32"][n - 1]),
    "nesting": lambda n: [[1], 2] if n == 1 else [1, [2]],
    "set": lambda n: {"a", "b", "c", str(n)},
    "key": jax.random.key,
    "C": lambda n: [models.logistic(n), device_mesh(1)],
    "learner": lambda n: [models.logistic, models.linear_svm][n - 1](1),
    "gamma": lambda n: models.rbf_svm(gamma=n),
    "poisoning": lambda n: poisoning.Config(effort=n),
    "backdoor": lambda n: backdoor.Config(source=0, target=n),
    "leakage": lambda n: [leakage.Config(candidates=n), leakage.Corpus(["a"])],
    "estimator": lambda n: make_pipeline(StandardScaler(), LogisticRegression(C=n)),
    "fitted": lambda n: RandomForestClassifier(2, random_state=0).fit(X * n, Y),
    "rate": lambda n: Trainee(mlp(), optax.adam(n / 100)),
    "schedule": lambda n: optax.chain(optax.clip(1), optax.sgd(optax.cosine_decay_schedule(1, n))),
    "optimiser": lambda n: [optax.adam, optax.adamw][n - 1](0.1),
    "injected": lambda n: optax.inject_hyperparams(optax.adam)(n / 100),
    "linen": lambda n: models.from_linen(Linen(n)),
    "nnx": lambda n: models.from_nnx(Nnx(n / 10, nnx.Rngs(0))),
    "factory": lambda n: models.from_nnx(factory=lambda rngs: Nnx(n / 10, rngs)),
    "function": lambda n: Network.from_function(jax.jit(lambda p, x: jax.nn.relu(x) * n), None),
    "partial": lambda n: functools.partial(jax.vmap(jax.numpy.multiply), n),
    "default": lambda n: lambda x=n: x,
    "method": lambda n: LogisticRegression(C=n).fit,
    "global": lambda n: defined("def g(): return [R for _ in 'a']\ndef f(): return g()", R=n),
    "helper": lambda n: defined(f"def g(): return {n}\ndef f(): return g()"),
    "class": lambda n: defined(f"class f:\n rate = {n}\n def me(self): return f")(),
    "property": lambda n: defined(f"class f:\n @property\n def rate(self): return {n}"),
    "buffer": lambda n: defined("def f(): return B.getvalue()", B=io.BytesIO(bytes(n))),
    "extended": lambda n: defined("def f(): return B.extend(b'a')", B=bytearray(n)),
    "generator": np.random.default_rng,
    "language": lambda n: language.create(
        jax.random.key(0), field_notes(20, n), vocabulary=300, layers=1, width=8
    ),
}


@pytest.mark.parametrize("name", INPUTS)
def test_one_changed_value_is_seen(name):
    assert digest(INPUTS[name](1)) == digest(INPUTS[name](1)) != digest(INPUTS[name](2))


def test_pytorch_and_pandas():
    torch, pandas = map(pytest.importorskip, ("torch", "pandas"))

    def network(seed, rate=0.1):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(rate))

    def frame(last):
        return pandas.DataFrame({"a": [1.5, 2], "b": ["x", last]})

    assert digest([network(0), frame("y")]) == digest([network(0), frame("y")])
    assert len(set(map(digest, [network(0), network(1), network(0, 0.2)]))) == 3
    assert digest(frame("y")) != digest(frame("z"))


def test_a_table_counts_by_its_contents_and_not_its_folder(tmp_path):
    (tmp_path / "other").mkdir()
    assert digest(table(1, tmp_path)) == digest(table(1, tmp_path / "other"))
    assert digest(table(1, tmp_path)) != digest(table(2, tmp_path))


def test_another_process_finds_the_same_digests():
    program = (
        "from tests.sweep.test_digests import *\nprint(*(digest(f(1)) for f in INPUTS.values()))"
    )
    other = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    here = {name: digest(build(1)) for name, build in INPUTS.items()}
    assert dict(zip(INPUTS, other.split(), strict=True)) == here


def test_our_classes_may_move_and_gain_fields():
    def config(module, *fields):
        kind = dataclasses.make_dataclass("Config", [("effort", float, 1.0), *fields])
        kind.__module__ = module
        return kind

    old, new = config("jaxsec.here"), config("jaxsec.there", ("goal", str, "accuracy"))
    assert digest(old(2.0)) == digest(new(2.0)) != digest(new(2.0, "auc"))


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"rows": (row for row in X)}, r"inputs\.rows is of the type generator"),
        ([1, threading.Lock()], r"inputs\[1\] is of the type lock"),
        ({"model": LogisticRegression(C=object())}, r"inputs\.model\.C is of the type object"),
        (
            defined("def f(): return next(ROWS)", ROWS=(row for row in X)),
            r"\.ROWS is of the type generator",
        ),
    ],
)
def test_what_cannot_be_digested_is_refused_by_name(value, name):
    with pytest.raises(InputError, match=name):
        digest(value)
