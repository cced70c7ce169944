"""The whole poisoning evaluation, driven from the host."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsec.core.dataset import Dataset, Split
from jaxsec.core.learner import Learner, Problem, Rows, fit, prepare
from jaxsec.core.mapping import device_mesh
from jaxsec.core.numerics import PyTree, concatenate
from jaxsec.core.runner import Progress, Runner, running
from jaxsec.core.status import Status
from jaxsec.poisoning import summary
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.constraints import Constraints, make_constraints
from jaxsec.poisoning.outcomes import judge, retrain_and_predict
from jaxsec.poisoning.plan import Plan, make_plan
from jaxsec.poisoning.poison import Poison, flip_labels
from jaxsec.poisoning.portfolio import Job, LabelSplit, label_splits, refine_best, run_job
from jaxsec.poisoning.rounds import RoundInfo, RoundState, run_round, start_rounds
from jaxsec.report.report import Report

_ROUNDS_STAGE = "Searching point by point"


class _Setup(NamedTuple):
    """The problem in one precision. `aimed` counts the training rows among its validation rows."""

    problem: Problem
    aimed: Problem
    start: RoundState


def evaluate(
    key: jax.Array,
    model: Learner,
    data: Dataset,
    config: Config = Config(),  # noqa: B008 (frozen)
    *,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Report:
    """Measure how far a few crafted training rows can lower a model's test accuracy.

    Flipped labels, point-by-point search and joint refinement are run side by side. Every choice
    is made on validation rows, and every figure comes from retraining on the exported poison.

    Args:
      key: the source of all randomness.
      model: a learner from `jaxsec.models`.
      data: from `jaxsec.data.load` or `jaxsec.data.from_arrays`.
      config: the budget, the constraints and the search.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Raises:
      InputError: before any long work, if the settings do not fit the data.
    """
    budgets = config.budgets(len(data.train.x))
    learner = model.sized_for(data.train.x, data.train.labels)
    plan = make_plan(learner, data, config, budgets[-1])
    mesh = mesh or device_mesh()
    # Only a TPU lacks float64. The setting is scoped to this call and this thread.
    with jax.enable_x64(mesh.devices.flat[0].platform != "tpu"):
        rules = _constraints(data, config)
        with running(mesh, progress) as runner, runner.timed("total"):
            findings = _search(runner, key, learner, data, rules, plan, budgets)
    return summary.report(findings, learner, data, config, plan, key, runner)


def _constraints(data: Dataset, config: Config) -> Constraints:
    codec = data.codec
    lower, upper = map(codec.bound, config.bounds) if config.bounds else (None, None)
    return make_constraints(
        data.train.x,
        lower=lower,
        upper=upper,
        frozen=[feature for column in config.frozen for feature in codec.features_of(column)],
        integer=np.flatnonzero(codec.unit).tolist(),
        one_hot=codec.one_hot,
        unit=codec.unit,
        max_l2=config.max_l2,
        max_linf=config.max_linf,
    )


def _search(
    runner: Runner,
    key: jax.Array,
    learner: Learner,
    data: Dataset,
    rules: Constraints,
    plan: Plan,
    budgets: list[int],
) -> summary.Findings:
    classes, slots = len(data.classes), budgets[-1]
    with runner.timed("setup"):
        runner.progress("Preparing", 0, 1)
        splits = (_rows(split, classes) for split in (data.train, data.validation))
        exact = setup = _set_up(learner, *splits, slots)
        exact_rules = rules
        if plan.try_float32:
            narrow = _to_float32(exact)
            if _fit_status(narrow.problem, narrow.start) == Status.CONVERGED:
                setup, rules = narrow, _to_float32(rules)
        dtype = setup.problem.train.x.dtype
        judged = exact.problem, jax.device_put(data.test.x.astype(exact.problem.train.x.dtype))
        empty = jax.device_get(setup.start.poison)
        weight = np.asarray(setup.aimed.validation.weight)

    with runner.timed(summary.POINTWISE):
        runner.progress(_ROUNDS_STAGE, 0, plan.rounds)
        settings = dataclasses.replace(plan.settings, retrain_chunk=runner.chunk_size)
        start = jax.device_get(setup.start)
        # A round is the slowest to compile, so it is traced first, and the rest while it compiles.
        lowered = _run_round.lower(key, 0, setup.problem, rules, start, settings, runner.mesh)
        runner.compile_ahead(run_job, (setup.aimed, rules), Job(empty, 0, 0.0, weight))
        runner.compile_ahead(retrain_and_predict, judged, jax.device_get(exact.start.poison.rows))
        compiled = lowered.compile()
        from_rounds, rounds = _run_rounds(
            runner,
            lambda i, state: compiled(key, i, setup.problem, rules, state),
            start,
            plan.rounds,
        )

    def flipped(stream: int, split: LabelSplit, budget: int) -> Poison:
        poison = _flip_labels(key, plan.rounds + stream, setup.problem.train, rules, split)
        return jax.device_get(poison).first(budget)

    with runner.timed("retraining"):
        (clean,) = judge(runner, judged, data, exact_rules, {(summary.CLEAN, 0): empty})
    confusion = np.zeros((classes, classes), int)
    np.add.at(confusion, (data.validation.labels, clean.validation_predictions), 1)
    even = LabelSplit(np.arange(slots) % classes, np.ones(classes, bool))

    poisons, refinements = {}, {}
    for budget in budgets:
        poisons[summary.FLIPPED, budget] = flipped(0, even, budget)
        poisons[summary.POINTWISE, budget] = from_rounds.first(budget)
        with runner.timed(summary.JOINT):
            splits_to_try = label_splits(confusion, budget, slots)
            refinements[budget] = refine_best(
                runner,
                (setup.aimed, rules),
                plan.joint,
                [flipped(1 + index, split, budget) for index, split in enumerate(splits_to_try)],
                from_rounds.first(budget),
                data.validation.labels,
                f"Refining {budget} rows",
            )
        poisons[summary.JOINT, budget] = refinements[budget].poison
    with runner.timed("retraining"):
        outcomes = judge(runner, judged, data, exact_rules, poisons)
    return summary.Findings(clean, outcomes, rounds, refinements, dtype.name)


def _run_rounds(
    runner: Runner, one_round: Callable[[int, RoundState], PyTree], state: RoundState, rounds: int
) -> tuple[Poison, RoundInfo]:
    """`run_rounds`, a round at a time so that progress shows."""
    infos = []
    for index in range(rounds):
        state, info = jax.device_get(one_round(index, state))
        infos.append(info)
        runner.progress(_ROUNDS_STAGE, index + 1, rounds)
        if state.poison.rows.weight.all():
            break
    return state.poison, jax.tree.map(lambda *leaves: np.stack(leaves), *infos)


def _rows(split: Split, classes: int) -> Rows:
    x = split.x.astype(jax.dtypes.canonicalize_dtype(float))
    y = split.labels[:, None] == np.arange(classes)
    return jax.device_put(Rows(x, y.astype(x.dtype), np.ones_like(x[:, 0])))  # type: ignore[arg-type]


@jax.jit(static_argnames="slots")
def _set_up(learner: Learner, train: Rows, validation: Rows, slots: int) -> _Setup:
    problem = prepare(learner, train, validation)
    aimed = problem.with_validation(concatenate(validation, train))
    return _Setup(problem, aimed, start_rounds(problem, slots))


@jax.jit
def _to_float32(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.astype("float32") if leaf.dtype == float else leaf, tree)


@jax.jit
def _fit_status(problem: Problem, start: RoundState) -> jax.Array:
    return fit(problem, start.poison.rows)[1].status


@jax.jit(static_argnums=(5, 6))
def _run_round(key: jax.Array, index: int, *arguments: object) -> tuple[RoundState, RoundInfo]:
    return run_round(jax.random.fold_in(key, index), *arguments)  # type: ignore[arg-type]


@jax.jit
def _flip_labels(
    key: jax.Array, stream: int, train: Rows, rules: Constraints, split: LabelSplit
) -> Poison:
    return flip_labels(jax.random.fold_in(key, stream), train, rules, *split)  # type: ignore[arg-type]
