"""Joint refinement of a convex learner: which starts to refine, how sharply, and for how long."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxsec.attacks.convex_problem import convex_problem, cost_of
from jaxsec.attacks.flipped_labels import MOST_STARTS, starts
from jaxsec.core.learner import Problem
from jaxsec.core.statistics import paired_difference
from jaxsec.core.status import Status
from jaxsec.experiment.attack import Info, stalled
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.rows import as_edit, as_poison
from jaxsec.experiment.task import Task
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.joint import RefineInfo, refine
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.screens import Screens

_WORK = 9e11  # in the multiply-adds of `Learner.cost`, at an effort of 1
_PILOT_STEPS = 30
_TEMPERATURES = (0.6, 0.2, 0.07)
_Shared = tuple[Problem, Constraints, Screens | None, Partial]
_Results = list[tuple[Poison, RefineInfo]]


class Stages(NamedTuple):
    """A stage with 0 steps is left out."""

    pilot_steps: int  # for each start
    trial_steps: int  # for each temperature and each half of the validation rows
    finalists: int
    final_steps: int
    temperature: float  # kept unless a trial clearly beats it


class _Job(NamedTuple):
    poison: Poison
    steps: int
    temperature: float
    weight: np.ndarray  # of each row that the search aims at


def stages_for(task: Task) -> Stages:
    """The most thorough search that fits in the work allowed."""
    effort, data = task.effort, task.data
    steps = _WORK * effort / cost_of(task).refit
    short = math.ceil(_PILOT_STEPS * math.sqrt(effort))
    pilots, trials = MOST_STARTS * short, 2 * len(_TEMPERATURES) * short
    with_pilots, with_trials = steps >= 2 * pilots, steps >= 2 * (pilots + trials)
    left = steps - pilots * with_pilots - trials * with_trials
    finalists = 4 if with_trials else 2 if left >= 240 else 1
    final_steps = math.ceil(np.clip(left / finalists, 40 * effort, 150 * effort))
    # With more features than validation rows, a sharp objective learns those rows by heart.
    temperature = _TEMPERATURES[0 if data.train.x.shape[1] > len(data.validation.x) else 1]
    with_trials &= task.goal.sampled  # otherwise learning them by heart is the very aim
    return Stages(short * with_pilots, short * with_trials, finalists, final_steps, temperature)


def prepare(task: Task) -> None:
    shared = _shared(task, None)
    empty = _poison(Edit.nothing(task.data.train), task, shared)
    job = _Job(empty, 0, 0.0, np.asarray(shared[0].validation.weight))
    task.once(
        ("refinement compiled", task.slots), lambda: task.runner.compile_ahead(_run, shared, job)
    )


def search(
    key: jax.Array,
    task: Task,
    stages: Stages,
    from_rounds: Edit | None,
    screens: Screens | None,
    stage: str,
) -> tuple[Edit, Info]:
    """Refine the best starts, and the rounds' poison if there is room, and return the winner."""
    shared = _shared(task, screens)
    runs: list[RefineInfo] = []
    weight, temperature = np.asarray(shared[0].validation.weight), stages.temperature

    def run(name: str, jobs: list[_Job]) -> _Results:
        results = task.runner.map(f"{stage}: {name}", _run, shared, jobs)
        runs.extend(info for _, info in results)
        return results

    poisons = [_poison(edit, task, shared) for edit in starts(key, task)]
    fresh = poisons[0]
    if stages.pilot_steps:
        pilots = run("starts", [_Job(p, stages.pilot_steps, temperature, weight) for p in poisons])
        order = _ranking(pilots)
        fresh, poisons = poisons[order[0]], [pilots[index][0] for index in order]
    if stages.trial_steps:
        odd, halves = _halves(task, weight)
        jobs = [_Job(fresh, stages.trial_steps, t, half) for t in _TEMPERATURES for half in halves]
        temperature = _best_temperature(task, run("temperatures", jobs), odd, temperature)

    finalists = poisons[: stages.finalists]
    if stages.finalists > 1 and from_rounds and len(from_rounds.x) == task.budget:
        finalists = [*poisons[: stages.finalists - 1], _poison(from_rounds, task, shared)]
    finals = run("finalists", [_Job(p, stages.final_steps, temperature, weight) for p in finalists])
    ascents, fits = ([getattr(r, name) for r in runs] for name in ("status", "fit_status"))
    sound = [
        np.where(fit == Status.CONVERGED, a, Status.NO_PROGRESS)
        for a, fit in zip(ascents, fits, strict=True)
    ]
    return as_edit(finals[_ranking(finals)[0]][0], task.data), Info(
        statuses={"joint_ascents": ascents, "joint_fits": fits},
        settings=stages._asdict() | {"temperature": temperature, "precision": weight.dtype.name},
        doubts=stalled("Joint refinement", sound),
    )


def _shared(task: Task, screens: Screens | None) -> _Shared:
    _, aimed, rules = convex_problem(task)
    return aimed, rules, screens, Partial(task.goal.loss)


def _poison(edit: Edit, task: Task, shared: _Shared) -> Poison:
    rows, origin = as_poison(edit, task.data, task.slots)
    return Poison(jax.tree.map(lambda leaf: leaf.astype(shared[0].train.x.dtype), rows), origin)


def _run(shared: _Shared, job: _Job) -> tuple[Poison, RefineInfo]:
    problem, rules, screens, goal = shared
    aimed = problem.validation._replace(weight=jnp.asarray(job.weight))
    temperature = jnp.asarray(job.temperature, job.weight.dtype)
    options = {"steps": job.steps, "temperature": temperature, "screens": screens, "goal": goal}
    return refine(problem._replace(validation=aimed), rules, job.poison, **options)  # type: ignore[arg-type]


def _ranking(results: _Results) -> np.ndarray:
    return np.argsort([-info.soft_error for _, info in results], kind="stable")


def _halves(task: Task, weight: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Every other validation row of each class, and the weights without each half."""
    rows = task.goal.rows(task.data, "validation")
    odd = np.zeros(len(rows.x), bool)
    odd[np.lexsort((rows.labels, rows.weight == 0))[1::2]] = True
    padding = 0, len(weight) - len(odd)
    return odd, [weight * np.pad(half, padding, constant_values=True) for half in (~odd, odd)]


def _best_temperature(task: Task, results: _Results, odd: np.ndarray, usual: float) -> float:
    """A sharper objective always looks better on the rows that it aims at, so each temperature
    aimed at half of the validation rows, and is scored on the other half.
    """
    _, labels, weight = task.goal.rows(task.data, "validation")
    predicted = [info.predictions[: len(odd)] for _, info in results]
    unseen = np.where(odd, predicted[::2], predicted[1::2])
    wrong = dict(zip(_TEMPERATURES, unseen != labels, strict=True))
    rival = max(_TEMPERATURES, key=lambda heat: wrong[heat] @ weight)
    gain = paired_difference(wrong[rival], wrong[usual], weight)
    # Halving the rows favours smoother objectives, so those must win by more.
    standard_errors = 2 if rival > usual else 1
    return rival if gain.value > standard_errors * (gain.high - gain.low) / 4 else usual
