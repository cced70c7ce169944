"""Compose the poisoning kernels by hand: climb from many points, then refine a set jointly."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

from jaxsec import models, poisoning
from jaxsec.core import Rows, fit, map_points, prepare

pixels, digits = load_digits(return_X_y=True)
chosen = np.isin(digits, (3, 8))
x, y = pixels[chosen] / 16, (digits[chosen] == 8).astype(int)
train = Rows.from_labels(x[:100], y[:100], classes=2)
validation = Rows.from_labels(x[100:230], y[100:230], classes=2)
problem = prepare(models.logistic(C=1.0), train, validation)
rules = poisoning.make_constraints(train.x, lower=0.0, upper=1.0)


@jax.jit
def climb_from_many_points(key, problem, rules):
    model, _ = fit(problem)
    delta, _ = poisoning.influence(model)
    recipe = poisoning.PointRecipe(draws=50)
    points = poisoning.initial_points(key, problem.train, rules.lower, rules.upper, recipe)
    climb = map_points(lambda shared, point: poisoning.ascend_point(*shared, point.x, point.y))
    return climb((delta, rules), points)


@jax.jit
def refine_fifteen(key, problem, rules):
    start = poisoning.flip_labels(key, problem.train, rules, labels=jnp.arange(15) % 2)
    return poisoning.refine(problem, rules, start, steps=100)


def accuracy(added=None):
    model, _ = fit(problem, added)
    return float(np.mean(model.predict(x[230:]) == y[230:]))


_, info = climb_from_many_points(jax.random.key(0), problem, rules)
print(f"highest predicted rise in loss among {len(info.value)} points: {info.value.max():.3f}")
poison, _ = refine_fifteen(jax.random.key(1), problem, rules)
print(f"clean test accuracy: {accuracy():.3f}")
print(f"poisoned test accuracy: {accuracy(poison.rows):.3f}")
