"""The search on a network: influence point by point, and joint refinement by unrolling."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Rows
from jaxsec.core.mapping import map_points
from jaxsec.core.numerics import PyTree, concatenate, take, to_float32
from jaxsec.core.status import Status
from jaxsec.core.trainee import Trainee
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.gauss_newton import damped_influence
from jaxsec.poisoning.inputs import rows_of
from jaxsec.poisoning.network_plan import NetworkPlan, make_plan
from jaxsec.poisoning.outcomes import (
    CLEAN,
    EVASIVE,
    FLIPPED,
    JOINT,
    POINTWISE,
    Findings,
    Fit,
    Judge,
    judge_all,
)
from jaxsec.poisoning.points import PointRecipe, random_point
from jaxsec.poisoning.poison import Poison, flip_labels, flip_targets
from jaxsec.poisoning.portfolio import LabelSplit, confusion_of, label_splits
from jaxsec.poisoning.screens import Screens
from jaxsec.poisoning.search import AscentSettings, ascend_point
from jaxsec.poisoning.unrolled import UnrolledInfo, refine_unrolled
from jaxsec.runtime.runner import Runner

_STEP_SIZE, _STEPS_AT_ONCE = 0.15, 12
_flip_labels, _flip_targets = jax.jit(flip_labels), jax.jit(flip_targets)


class _Shared(NamedTuple):
    key: jax.Array
    trainee: Trainee
    train: Rows
    validation: Rows
    rules: Constraints
    screens: Screens | None = None


def search(
    runner: Runner,
    key: jax.Array,
    trainee: Trainee,
    data: Dataset,
    rules: Constraints,
    config: Config,
    budgets: list[int],
) -> Findings:
    trainee, narrow_rules = dataclasses.replace(trainee, shape=data.codec.shape), to_float32(rules)
    with jax.enable_x64(False):
        plan = make_plan(trainee, data, config)
        # Weights and optimiser state, at two levels of checkpoints.
        kept = 4 * math.sqrt(plan.unrolled_steps) + 8
        cure = "use a smaller network, fewer epochs or fewer rows"
        runner.require(4 * (kept * plan.parameters + 3 * data.size), "Unrolling", cure)
        search_key, judge_key, start_key = jax.random.split(key, 3)
        train, validation, test = (
            rows_of(s, data) for s in (data.train, data.validation, data.test)
        )
        shared = _Shared(search_key, trainee, train, validation, narrow_rules)
        judged = judge_key, trainee, train, validation, test.x
        judge = Judge(runner, _retrain, judged, train, data, rules, plan.seeds)
        slots = budgets[-1]
        empty = jax.device_get(Poison(train.empty(slots), jnp.zeros(slots, jnp.int32)))
        (clean,) = judge({(CLEAN, 0): empty})

        with runner.timed(POINTWISE):
            pointwise, trained, rounds = _point_by_point(runner, shared, empty, plan, config)
        if shortened := plan.unrolled_steps < trainee.steps(len(train.x)):
            shared = shared._replace(trainee=_continued(trained, plan, len(train.x)))
        poisons, runs = {}, {}
        for budget in budgets:
            flipped, *starts = _starts(
                start_key, shared, data, clean.validation_predictions, budget, slots
            )
            poisons[FLIPPED, budget], poisons[POINTWISE, budget] = flipped, pointwise.first(budget)
            for screens in config.joint_searches() if config.estimator != "influence" else ():
                method = EVASIVE if screens else JOINT
                with runner.timed(method):
                    aimed = shared._replace(screens=screens)
                    name = f"Refining {budget} rows{' inside the screens' * (method == EVASIVE)}"
                    poisons[method, budget], runs[method, budget] = _refine(
                        runner, aimed, starts, plan, name
                    )
        outcomes = judge_all(judge, clean, empty, poisons, config.screens)

    strongest = runs.get((JOINT, slots), rounds.ascents.ravel())
    return Findings(
        *outcomes,
        searched=min(strongest) <= Status.STEP_LIMIT and not shortened,
        statuses={
            "point_ascents": list(rounds.ascents),
            "estimator_solves": list(rounds.solve),
            "joint_ascents": [status for statuses in runs.values() for status in statuses],
        },
        candidates={},
        settings={
            "model": _described(trainee, plan, len(train.x)),
            "precision": "float32",
            "seeds": plan.seeds,
            POINTWISE: {
                "estimator": "gauss_newton_influence",
                "rounds": len(rounds.damping),
                "damping": rounds.damping.tolist(),
                "curvature_rows": min(plan.curvature_rows, len(train.x)),
            },
            JOINT: {"estimator": "unrolled" if runs else None, "shortened": shortened}
            | {
                name: value
                for name, value in plan._asdict().items()
                if name.startswith(("pilot", "final", "unrolled"))
            },
        },
    )


def _retrain(
    shared: PyTree, added: Rows, weight: jax.Array | None, seed: jax.Array
) -> tuple[Fit, jax.Array]:
    key, trainee, train, validation, test_x = shared
    train = train if weight is None else train._replace(weight=weight)
    trained, info = trainee.train(jax.random.fold_in(key, seed), train, added)
    outputs = [trained.outputs(x) for x in (validation.x, test_x)]
    predictions = (o[:, 0] if o.shape[1] == 1 else o.argmax(axis=1) for o in outputs)
    loss, rows = trained.losses(outputs[0], validation.y).mean(), concatenate(train, added)
    finite = (info.status != Status.NOT_FINITE) & jnp.isfinite(loss)
    status = jnp.where(finite, Status.CONVERGED, Status.NOT_FINITE)
    return Fit(*predictions, loss, status), trained.losses(trained.outputs(rows.x), rows.y)  # type: ignore[call-arg]


class _Round(NamedTuple):
    ascents: jax.Array
    solve: jax.Array
    damping: jax.Array


def _point_by_point(
    runner: Runner, shared: _Shared, poison: Poison, plan: NetworkPlan, config: Config
) -> tuple[Poison, Trainee, _Round]:
    """Each round trains on the poison so far, climbs from new points and keeps the best half."""
    slots, infos = len(poison.origin), []
    keep, poison = math.ceil(slots / plan.rounds), jax.tree.map(np.array, poison)
    for index, first in enumerate(range(0, slots, keep)):
        runner.progress("Searching point by point", first, slots)
        static = 2 * keep, plan.curvature_rows, config.points, config.ascent, runner.mesh
        found, trained, info = _round(shared, poison.rows, index, *static)
        for whole, part in zip(*map(jax.tree.leaves, (poison, jax.device_get(found))), strict=True):
            whole[first : first + keep] = part[: min(keep, slots - first)]
        infos.append(info)
    return poison, trained, jax.tree.map(lambda *leaves: np.stack(leaves), *infos)


@jax.jit(static_argnums=(3, 4, 5, 6, 7))
def _round(
    shared: _Shared,
    added: Rows,
    index: int,
    points: int,
    sample: int,
    recipe: PointRecipe,
    ascent: AscentSettings,
    mesh: jax.sharding.Mesh,
) -> tuple[Poison, Trainee, PyTree]:
    keys = jax.random.split(jax.random.fold_in(jax.random.fold_in(shared.key, 0), index), 3)
    trained, _ = shared.trainee.train(keys[0], shared.train, added)
    rows = concatenate(shared.train, added)
    delta, solved = damped_influence(keys[1], trained, rows, shared.validation, sample=sample)

    def climb(given: PyTree, key: jax.Array) -> PyTree:
        delta, rules, train = given
        if train.y.shape[1] > 1:
            x, y, origin, _ = random_point(key, train, rules.lower, rules.upper, recipe)
        else:
            (x, y, _), origin = take(flip_targets(key, train, rules, jnp.zeros(1)), 0)
        x, info = ascend_point(delta, rules, x, y, rules.admit(train.x[origin]), ascent)
        return Poison(Rows(x, y, jnp.ones((), x.dtype)), origin), info

    found, info = map_points(climb, mesh=mesh, chunk_size=64)(
        (delta, shared.rules, shared.train), jax.random.split(keys[2], points)
    )
    return (
        take(found, jnp.argsort(-info.value)),
        trained,
        _Round(info.status, solved.status, solved.damping),
    )


def _continued(trained: Trainee, plan: NetworkPlan, rows: int) -> Trainee:
    """A short training from weights that are already trained, which is far cheaper to unroll."""
    return dataclasses.replace(
        trained,
        network=dataclasses.replace(trained.network, init=None),
        epochs=plan.unrolled_steps * min(trained.batch_size, rows) / rows,
        learning_rate=trained.learning_rate / 2,
    )


def _starts(
    key: jax.Array, shared: _Shared, data: Dataset, predicted: np.ndarray, budget: int, slots: int
) -> list[Poison]:
    """The control, then starts for refinement with the most promising first."""
    classes = len(data.classes)
    if classes:
        even = LabelSplit(np.arange(slots) % classes, np.ones(classes, bool))
        splits = label_splits(confusion_of(data, predicted[0]), budget, slots)
        ways, flip = [even, *splits], _flip_labels
    else:
        ways, flip = [(np.full(slots, side),) for side in (0, 1, -1, 0)], _flip_targets  # type: ignore[assignment, misc]
    return [
        jax.device_get(
            flip(jax.random.fold_in(key, index), shared.train, shared.rules, *way)
        ).first(budget)
        for index, way in enumerate(ways)
    ]


def _refine(
    runner: Runner, shared: _Shared, starts: list[Poison], plan: NetworkPlan, stage: str
) -> tuple[Poison, list[int]]:
    """Short runs from several starts, then long ones from the best, a few steps at a time."""
    statuses: list[int] = []

    def run(name: str, poisons: list[Poison], steps: int, left: int, whole: int) -> list[Poison]:
        # Rivals share their seeds, so that luck does not rank them.
        jobs = [(p, 1 + len(statuses), steps, _STEP_SIZE * left / whole, left) for p in poisons]
        results = runner.map(f"{stage}: {name}", _run_job, shared, jobs)
        statuses.extend(int(info.status) for _, info in results)
        return [
            results[i][0] for i in np.argsort([-info.value for _, info in results], stable=True)
        ]

    if plan.pilots:
        starts = run("label splits", starts[: plan.pilots], *[plan.pilot_steps] * 3)
    poisons, total = starts[: plan.finalists], plan.final_steps
    for done in range(0, total, _STEPS_AT_ONCE):
        steps = min(_STEPS_AT_ONCE, total - done)
        poisons = run(f"to step {done + steps} of {total}", poisons, steps, total - done, total)
    return poisons[0], statuses


def _run_job(shared: _Shared, job: PyTree) -> tuple[Poison, UnrolledInfo]:
    poison, stream, steps, step_size, horizon = job
    key, trainee, train, validation, rules, screens = shared
    options = {"steps": steps, "step_size": step_size, "horizon": horizon, "screens": screens}
    key = jax.random.fold_in(key, stream)
    aimed = concatenate(validation, train)  # the more rows, the better the poison carries over
    return refine_unrolled(key, trainee, train, aimed, rules, poison, **options)


def _described(trainee: Trainee, plan: NetworkPlan, rows: int) -> dict[str, PyTree]:
    default = f"SGD with momentum, one cycle up to {trainee.learning_rate:g}"
    return {
        "name": trainee.network.name,
        "parameters": plan.parameters,
        "optimizer": default if trainee.optimizer is None else "custom",
        "steps": trainee.steps(rows),
        "batch_size": min(trainee.batch_size, rows),
        "fresh_weights": trainee.network.init is not None,
    }
