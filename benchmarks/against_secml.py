"""Damage and speed beside secml, with 15 rows in [0, 1], on a two-class .npz with three splits."""

import argparse
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from shared import flags, retrained_accuracy, run_command, seconds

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


def run_secml(python, data, model, scratch):
    script, out = Path(__file__).parent / "peers" / "secml_poison.py", Path(scratch, "secml.npz")
    command = [python, script, data, out, "--model", model, *flags(MODELS[model])]
    environment = os.environ | {"SECML_HOME_DIR": scratch}
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return dict(np.load(out))


@jax.jit
def attack(key, learner, train, validation, rules, steps):
    """All that secml's timed run does: from raw rows to poison."""
    problem = prepare(learner, train, concatenate(validation, train))
    start = poisoning.flip_labels(key, train, rules, np.arange(BUDGET) % 2)
    return poisoning.refine(problem, rules, start, steps=steps, temperature=0.6)[0].rows


def time_to_reach(accuracy, judge, classes, *arguments):
    """The fewest steps at which every seed does as much damage, and their warm time."""
    for steps in STEPS:
        runs = [functools.partial(attack, jax.random.key(s), *arguments, steps) for s in SEEDS]
        poisons = [run() for run in runs]
        if all(judge(rows.x, classes[rows.y.argmax(axis=1)]) <= accuracy for rows in poisons):
            return steps, max(seconds(run) for run in runs)
    return None, np.nan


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


def compare(model, options, scratch):
    arrays = dict(np.load(options.data))
    classes = np.unique(arrays["y_train"])
    train, validation = (
        Rows.from_labels(arrays[f"x_{part}"], np.searchsorted(classes, arrays[f"y_{part}"]), 2)
        for part in ("train", "val")
    )
    learner = getattr(models, model.replace("-", "_"))(**MODELS[model])
    judge = functools.partial(retrained_accuracy, model, MODELS[model], arrays)

    theirs = run_secml(options.secml_python, options.data, model, scratch)
    their_accuracy, their_time = judge(theirs["x"], theirs["y"]), theirs["seconds"]
    settings = f"--model={model}", f"--budget={BUDGET}", "--bounds=0,1", *flags(MODELS[model])
    cold, report = run_command(options.data, scratch, *settings)
    ours = np.load(Path(scratch, "poison.npz"))
    rules = poisoning.make_constraints(train.x, lower=0.0, upper=1.0)
    steps, warm = time_to_reach(their_accuracy, judge, classes, learner, train, validation, rules)
    plain, corrected = prediction_correlations(learner, train, validation)
    print(
        f"{model}\n"
        f"  accuracy left in scikit-learn: secml {their_accuracy:.1f}, "
        f"jaxsec {judge(ours['x'], ours['y']):.1f} "
        f"(reported {100 * report['metrics']['poisoned_accuracy']:.1f})\n"
        f"  secml: {their_time:.1f} s\n"
        f"  its damage, warm: {1000 * warm:.1f} ms in {steps} steps, {their_time / warm:.0f}×\n"
        f"  whole command, no cache: {cold:.1f} s, {their_time / cold:.1f}×\n"
        f"  Pearson with retraining: influence {plain:.3f}, curvature-corrected {corrected:.3f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--secml-python", required=True, help="an interpreter that has secml")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models:
            compare(model, options, scratch)


if __name__ == "__main__":
    main()
