"""The kernels of `jaxsec.poisoning`."""

from functools import partial

import jax
import numpy as np

from benchmarks.inputs import table
from benchmarks.kernels import Case
from benchmarks.kernels.core import KEY, ended
from jaxsec import core, data, experiment, models, poisoning
from jaxsec.core.numerics import take
from jaxsec.models.networks import MLP


def cases(large):
    rows, features, classes, points = (3000, 200, 4, 8192) if large else (300, 30, 2, 256)
    x, labels = table(2 * rows, features, classes)
    both, budget = core.Rows.from_labels(x, labels, classes), rows // 30
    train, validation = take(both, slice(rows)), take(both, slice(rows, None))
    yield "make_constraints", Case(poisoning.make_constraints, (x,), on_host=True)
    dataset = data.from_arrays(x, labels)
    for convert in (poisoning.rows_of, poisoning.aimed_rows, poisoning.constraints_of):
        yield convert.__name__, Case(convert, (dataset,), on_host=True)
    copies = experiment.Edit.copies(dataset.train, np.arange(budget))
    yield "export", Case(poisoning.export, (dataset, copies), on_host=True)
    rules = poisoning.make_constraints(x)
    yield "pair_points", Case(poisoning.pair_points, (train.x, validation.x, *rules[:2]))
    recipe = poisoning.PointRecipe(draws=points // 64)
    yield (
        "initial_points",
        Case(partial(poisoning.initial_points, recipe=recipe), (KEY, train, *rules[:2])),
    )
    draw = jax.vmap(poisoning.random_point, (0, None, None, None))
    arguments = jax.random.split(KEY, points), train, *rules[:2]
    yield "random_point", Case(draw, arguments)
    starts = jax.jit(draw)(*arguments)
    arguments = KEY, train, rules, np.arange(budget) % classes
    yield "flip_labels", Case(poisoning.flip_labels, arguments)
    poison = jax.jit(poisoning.flip_labels)(*arguments)
    numeric = train._replace(y=train.x[:, :1])
    yield "flip_targets", Case(poisoning.flip_targets, (KEY, numeric, rules, np.zeros(budget)))
    yield from _convex(train, validation, rules, starts, poison)
    yield from _networks(train, validation, rules, poison)


def _convex(train, validation, rules, starts, poison):
    problem = jax.jit(core.prepare)(models.logistic(), train, validation)
    model, few = jax.jit(core.fit)(problem)[0], (starts.x[:16], starts.y[:16])
    for objective in (poisoning.validation_loss, poisoning.soft_error):
        yield objective.__name__, Case(objective, (problem, model.scores()))

    def one_by_one(function, shared, points):
        return core.map_points(lambda s, point: function(s, *point), chunk_size=1)(shared, points)

    def estimate(estimator, model, points):
        delta, info = estimator(model)
        return one_by_one(lambda delta, x, y: delta(x, y), delta, points), info

    for estimator in (poisoning.influence, poisoning.curvature_corrected, poisoning.implicit):
        yield estimator.__name__, Case(partial(estimate, estimator), (model, few), quality=ended)
    yield "retrain", Case(partial(one_by_one, poisoning.retrain), (model, few), quality=ended)
    start = core.Model(problem, poison.rows, model.params)
    yield "implicit_objective", Case(poisoning.implicit_objective, (start,))

    def mean_value(result):
        return {"mean Δ": float(result[1].value.mean())}

    delta = jax.jit(poisoning.influence)(model)[0]
    step = 8 * starts.x.size * len(model.params.weights)
    for ascent, steps in ((poisoning.ascend_point, 30), (poisoning.ascend_label, 60)):
        climb = core.map_points(lambda shared, p, ascent=ascent: ascent(*shared, p.x, p.y))
        yield ascent.__name__, Case(climb, ((delta, rules), starts), steps * step, mean_value)

    begin = partial(poisoning.start_rounds, budget=5)
    yield "start_rounds", Case(begin, (problem,))
    one_round = partial(poisoning.run_round, settings=poisoning.RoundSettings())
    yield "run_round", Case(one_round, (KEY, problem, rules, begin(problem)))
    yield "run_rounds", Case(partial(poisoning.run_rounds, budget=5), (KEY, problem, rules))
    yield (
        "refine",
        Case(
            partial(poisoning.refine, steps=40),
            (problem, rules, poison),
            quality=lambda result: {"soft error": float(result[1].soft_error)},
        ),
    )


def _networks(train, validation, rules, poison):
    trainee = core.Trainee(models.from_linen(MLP(train.y.shape[1])), epochs=5)
    trained = jax.jit(core.Trainee.train)(trainee, KEY, train, poison.rows)[0]
    yield "network_error", Case(poisoning.network_error, (trained, validation))
    arguments = KEY, trained, train, validation
    yield "damped_influence", Case(poisoning.damped_influence, arguments, quality=ended)

    def slope(added, trainee, train, validation):
        return poisoning.unrolled(KEY, trainee, train, added, validation)[0]

    products = 5 * 2 * 64 * train.x.size  # of the first layer, forward, in one training
    yield "unrolled", Case(jax.grad(slope), (poison.rows, trainee, train, validation), 6 * products)
    yield (
        "refine_unrolled",
        Case(
            partial(poisoning.refine_unrolled, steps=5),
            (KEY, trainee, train, validation, rules, poison),
            (5 * 6 + 2) * products,
            lambda result: {"soft error": float(result[1].value)},
        ),
    )
