"""The search on a convex learner: rounds of single points, then joint refinement."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Learner, Problem, Rows, fit, prepare
from jaxsec.core.numerics import PyTree, concatenate, to_float32
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.constraints import Constraints
from jaxsec.poisoning.inputs import rows_of
from jaxsec.poisoning.objectives import validation_loss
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
from jaxsec.poisoning.plan import Plan, make_plan
from jaxsec.poisoning.points import Kind
from jaxsec.poisoning.poison import Poison, flip_labels
from jaxsec.poisoning.portfolio import (
    Job,
    LabelSplit,
    Refined,
    confusion_of,
    label_splits,
    refine_best,
    run_job,
)
from jaxsec.poisoning.rounds import RoundInfo, RoundState, run_round, start_rounds
from jaxsec.runtime.memory import working_bytes
from jaxsec.runtime.runner import Runner

_ROUNDS_STAGE = "Searching point by point"
_BYTES_A_VALUE, _CURE = 40, "use fewer rows or features"


class _Setup(NamedTuple):
    """The problem in one precision. `aimed` counts the training rows among its validation rows."""

    problem: Problem
    aimed: Problem
    start: RoundState


def search(
    runner: Runner,
    key: jax.Array,
    learner: Learner,
    data: Dataset,
    rules: Constraints,
    config: Config,
    budgets: list[int],
) -> Findings:
    classes, slots = len(data.classes), budgets[-1]
    if not classes:
        raise InputError("The convex learners are classifiers; use a network for a numeric target.")
    learner = learner.sized_for(data.train.x, data.train.labels)
    plan = make_plan(learner, data, config, slots)
    with runner.timed("setup"):
        runner.progress("Preparing", 0, 1)
        runner.require(_BYTES_A_VALUE * data.size, "The search", _CURE)
        splits = [rows_of(split, data) for split in (data.train, data.validation)]
        set_up = _set_up.lower(learner, *splits, slots).compile()
        runner.require(working_bytes(set_up), "The search", _CURE)
        exact = setup = set_up(learner, *splits)
        del splits
        exact_rules = rules
        if plan.try_float32:
            narrow = to_float32(exact)
            if _fit_status(narrow.problem, narrow.start) == Status.CONVERGED:
                setup, rules = narrow, to_float32(rules)
        dtype = setup.problem.train.x.dtype
        judged = exact.problem, jax.device_put(data.test.x.astype(exact.problem.train.x.dtype))
        judge = Judge(runner, _retrain, judged, exact.problem.train, data, exact_rules)
        empty = jax.device_get(setup.start.poison)
        weight = np.asarray(setup.aimed.validation.weight)

    with runner.timed(POINTWISE):
        runner.progress(_ROUNDS_STAGE, 0, plan.rounds)
        settings = dataclasses.replace(plan.settings, retrain_chunk=runner.chunk_size)
        start = jax.device_get(setup.start)
        # A round is the slowest to compile, so it is traced first, and the rest while it compiles.
        lowered = _run_round.lower(key, 0, setup.problem, rules, start, settings, runner.mesh)
        runner.compile_ahead(run_job, (setup.aimed, rules, None), Job(empty, 0, 0.0, weight))
        judge.compile_ahead(jax.device_get(exact.start.poison.rows))
        compiled = lowered.compile()
        runner.require(working_bytes(compiled), "The search", _CURE)
        from_rounds, rounds = _run_rounds(
            runner,
            lambda i, state: compiled(key, i, setup.problem, rules, state),
            start,
            plan.rounds,
        )

    def flipped(stream: int, split: LabelSplit, budget: int) -> Poison:
        poison = _flip_labels(key, plan.rounds + stream, setup.problem.train, rules, split)
        return jax.device_get(poison).first(budget)

    (clean,) = judge({(CLEAN, 0): empty})
    confusion = confusion_of(data, clean.validation_predictions[0])
    even = LabelSplit(np.arange(slots) % classes, np.ones(classes, bool))

    poisons, refined = {}, {}
    for budget in budgets:
        poisons[FLIPPED, budget] = flipped(0, even, budget)
        poisons[POINTWISE, budget] = from_rounds.first(budget)
        splits_to_try = label_splits(confusion, budget, slots)
        starts = [flipped(1 + index, split, budget) for index, split in enumerate(splits_to_try)]
        for screens in config.joint_searches():
            method = EVASIVE if screens else JOINT
            with runner.timed(method):
                refined[method, budget] = refine_best(
                    runner,
                    (setup.aimed, rules, screens),
                    plan.joint,
                    starts,
                    from_rounds.first(budget),
                    data.validation.labels,
                    f"Refining {budget} rows{' inside the screens' * (method == EVASIVE)}",
                )
            poisons[method, budget] = refined[method, budget].poison
    return Findings(
        *judge_all(judge, clean, empty, poisons, config.screens),
        searched=any(
            run.status <= Status.STEP_LIMIT and run.fit_status == Status.CONVERGED
            for run in refined[JOINT, slots].runs
        ),
        statuses=_statuses(rounds, list(refined.values())),
        candidates=_candidates(rounds),
        settings={"model": learner.describe(), "precision": dtype.name}
        | _settings(plan, len(rounds.kind), list(refined.values()), classes),
    )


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


def _retrain(
    shared: tuple[Problem, jax.Array], added: Rows, weight: jax.Array | None, seed: jax.Array
) -> tuple[Fit, jax.Array]:
    problem, test_x = shared
    if weight is not None:
        problem = prepare(
            problem.learner, problem.train._replace(weight=weight), problem.validation
        )
    model, info = fit(problem, added)
    loss = validation_loss(problem, model.scores())
    losses = [problem.learner.loss(model.scores(r.x), r.y) for r in (problem.train, added)]
    return Fit(model.predict(), model.predict(test_x), loss, info.status), jnp.concatenate(losses)


def _candidates(rounds: RoundInfo) -> dict[str, list[Any]]:
    """Every candidate that was retrained."""
    kept = np.isfinite(rounds.predicted + rounds.retrained) & (
        rounds.retrain_status == Status.CONVERGED
    )
    return {
        "round": np.nonzero(kept)[0].tolist(),
        "kind": [Kind(kind).name.lower() for kind in rounds.kind[kept].tolist()],
        "predicted": rounds.predicted[kept].tolist(),
        "retrained": rounds.retrained[kept].tolist(),
    }


def _statuses(rounds: RoundInfo, refinements: list[Refined]) -> dict[str, list[Any]]:
    runs = [run for refined in refinements for run in refined.runs]
    return {
        "point_ascents": list(rounds.ascent_status),
        "estimator_solves": list(rounds.estimator_status),
        "round_fits": list(rounds.fit_status),
        "candidate_fits": list(rounds.retrain_status),
        "joint_ascents": [run.status for run in runs],
        "joint_fits": [run.fit_status for run in runs],
    }


def _settings(plan: Plan, rounds: int, refinements: list[Refined], classes: int) -> dict[str, Any]:
    settings = plan.settings
    return {
        POINTWISE: {
            "estimator": getattr(settings.estimator, "__name__", "custom"),
            "rounds": rounds,
            "initial_points": settings.points.size(classes),
            "initial_points_skipped": settings.points.skipped(classes),
            "retrained_each_round": settings.shortlist,
            "kept_each_round": settings.keep,
            "label_ascent": settings.label_ascent,
            "threshold": settings.threshold,
            "recipe": dataclasses.asdict(settings.points),
            "ascent": vars(settings.ascent) | {"optimizer": settings.ascent.optimizer and "custom"},
        },
        JOINT: plan.joint._asdict() | {"temperature": [r.temperature for r in refinements]},
    }


@jax.jit(static_argnames="slots")
def _set_up(learner: Learner, train: Rows, validation: Rows, slots: int) -> _Setup:
    problem = prepare(learner, train, validation)
    aimed = problem.with_validation(concatenate(validation, train))
    return _Setup(problem, aimed, start_rounds(problem, slots))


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
