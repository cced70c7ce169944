"""Damage and speed beside secml, with 15 rows in [0, 1], on two classes of digits."""

import functools
import os
import subprocess
from pathlib import Path

import jax
import numpy as np
from sklearn.datasets import load_digits

from benchmarks import inputs
from benchmarks.commands import command
from benchmarks.judge import retrained_accuracy
from benchmarks.measure import Result, repeated
from jaxsec import models, poisoning
from jaxsec.core import Rows, fit, map_points, prepare
from jaxsec.core.numerics import concatenate

BUDGET = 15
MODELS = {
    "logistic": {"C": 1.0},
    "ridge": {"alpha": 1.0},
    "linear-svm": {"C": 10.0},
    "rbf-svm": {"C": 10.0, "gamma": 0.01},
}
STEPS = (5, 10, 20, 40, 80, 160)
SEEDS = range(3)


def flags(model):
    return [f"--model={model}", *(f"--{name}={value}" for name, value in MODELS[model].items())]


def run_secml(settings, data, model):
    script, out = (
        Path(__file__).parents[1] / "peers/secml_poison.py",
        settings.scratch / "secml.npz",
    )
    arguments = [settings.secml_python, script, data, out, *flags(model)]
    environment = os.environ | {"SECML_HOME_DIR": str(settings.scratch)}
    subprocess.run(arguments, check=True, capture_output=True, env=environment)
    return dict(np.load(out))


@jax.jit
def attack(key, learner, train, validation, rules, steps):
    """All that secml's timed run does: from raw rows to poison."""
    problem = prepare(learner, train, concatenate(validation, train))
    start = poisoning.flip_labels(key, train, rules, np.arange(BUDGET) % 2)
    return poisoning.refine(problem, rules, start, steps=steps, temperature=0.6)[0].rows


def time_to_reach(accuracy, judge, classes, *arguments):
    """The times of the fewest steps at which every seed does as much damage, or of the most."""
    for steps in STEPS:
        runs = [functools.partial(attack, jax.random.key(s), *arguments, steps) for s in SEEDS]
        left = max(judge(rows.x, classes[rows.y.argmax(axis=1)]) for rows in (r() for r in runs))
        if left <= accuracy:
            break
    return max(map(repeated, runs), key=np.median), {"accuracy left": left, "steps": steps}


@jax.jit
def prediction_correlations(learner, train, validation):
    """Pearson's r with true retraining, over every training row under the other label."""
    model, _ = fit(prepare(learner, train, validation))
    flipped = train.x, 1 - train.y
    truth = map_points(lambda m, row: poisoning.retrain(m, *row)[0], chunk_size=1)(model, flipped)
    return [
        jax.numpy.corrcoef(jax.vmap(estimator(model)[0])(*flipped), truth)[0, 1]
        for estimator in (poisoning.influence, poisoning.curvature_corrected)
    ]


def compare(settings, data, model):
    arrays = dict(np.load(data))
    classes = np.unique(arrays["y_train"])
    train, validation = (
        Rows.from_labels(arrays[f"x_{part}"], np.searchsorted(classes, arrays[f"y_{part}"]), 2)
        for part in ("train", "val")
    )
    learner = getattr(models, model.replace("-", "_"))(**MODELS[model])
    judge = functools.partial(retrained_accuracy, model, MODELS[model], arrays)

    theirs = run_secml(settings, data, model)
    left = judge(theirs["x"], theirs["y"])
    rules = poisoning.make_constraints(train.x, lower=0.0, upper=1.0)
    seconds, quality = time_to_reach(left, judge, classes, learner, train, validation, rules)
    yield Result(model, seconds=seconds, quality=quality)
    yield Result(model, "", "secml", [float(theirs["seconds"])], quality={"accuracy left": left})

    given = "poison", data, f"--budget={BUDGET}", "--bounds=0,1", *flags(model)
    whole, report = command(f"{model}, whole command", "", given, settings.scratch / "out")
    ours = np.load(settings.scratch / "out/poison.npz")
    whole.quality = {
        "accuracy left": judge(ours["x"], ours["y"]),
        "as reported": report["metrics"]["poisoned_accuracy"],
        "secml's time over this": float(theirs["seconds"]) / whole.seconds[0],
    }
    yield whole
    pearson = map(float, prediction_correlations(learner, train, validation))
    names = "influence", "curvature-corrected"
    yield Result(f"{model}, Pearson's r", quality=dict(zip(names, pearson, strict=True)))


def run(settings):
    data = settings.data / inputs.MNIST
    if not settings.full:
        x, y = load_digits(return_X_y=True)
        data, chosen = settings.scratch / "digits.npz", np.isin(y, (4, 9))
        np.savez(data, **inputs.splits(x[chosen] / 16, y[chosen], 100, 130))
    for model in MODELS if settings.full else ["linear-svm"]:
        yield from compare(settings, data, model)
