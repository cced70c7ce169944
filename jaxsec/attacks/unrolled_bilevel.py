"""Joint refinement of a network: how much of its training to unroll, and for how many steps."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxsec.attacks.flipped_labels import starts
from jaxsec.core.descent import Checkpoint
from jaxsec.core.numerics import PyTree
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Info, stalled
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.rows import aimed_rows, as_edit, as_poison
from jaxsec.experiment.task import Task
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.screens import Screens
from jaxsec.kernels.poisoning.unrolled import UnrolledInfo, refine_unrolled
from jaxsec.trainers.minibatch import Minibatch

MAX_PARAMETERS = 100_000_000
_WORK = 1.0e13  # in floating-point operations, at an effort of 1
_UNROLLING = 3.5  # the cost of differentiating a step, in steps
_FEWEST_STEPS, _STEP_SIZE, _STEPS_AT_ONCE = 24, 0.15, 12
_KEPT_VALUES = 1e8  # the most weights to keep from every step; past it, only √steps are kept


class Stages(NamedTuple):
    pilots: int
    pilot_steps: int
    finalists: int
    final_steps: int
    unrolled_steps: int  # the last of the training's
    refresh: int  # the steps of the search between fresh trainings of the part before those


def stages_for(task: Task, share: float | None = None) -> Stages:
    """From counts of arithmetic alone, so that a seed gives the same search everywhere."""
    assert isinstance(task.stand_in, Minibatch)
    size, effort = task.stand_in.size, task.effort
    unrolled, refresh = math.ceil((share or 0.5) * size.steps), 1
    each = size.step * (_UNROLLING * unrolled + (size.steps - unrolled) / refresh)
    affordable = _WORK * effort / each / (4 if focus_of_goal(task) else 1)
    pilot_steps = math.ceil(8 * math.sqrt(effort))
    pilots = int(np.clip(affordable / 2.5 / pilot_steps // 2 * 2, 0, 4))
    finalists = 2 if pilots else 1
    left = (affordable - pilots * pilot_steps) / finalists
    final_steps = math.ceil(np.clip(left, min(1, effort) * _FEWEST_STEPS, 120 * effort))
    return Stages(pilots, pilot_steps, finalists, final_steps, unrolled, refresh)


def focus_of_goal(task: Task) -> bool:
    return not task.goal.rows(task.data, "train").weight.all()


def prepare(key: jax.Array, task: Task, stages: Stages) -> None:
    assert isinstance(task.stand_in, Minibatch)
    name, parameters = task.stand_in.model.network.name, task.stand_in.size.parameters
    if not 0 < parameters <= MAX_PARAMETERS:
        raise InputError(
            f"{name} has {parameters:,} parameters to train, and from 1 to {MAX_PARAMETERS:,} can "
            "be unrolled; freeze it and train a head."
        )
    # Weights and optimiser state, at two levels of checkpoints.
    kept = (4 * math.sqrt(stages.unrolled_steps) + 8) * parameters
    cure = "use a smaller network, fewer epochs or fewer rows"
    task.runner.require(4 * (kept + 3 * task.data.size), "Unrolling", cure)
    kernel, empty = (
        _kernel(task, stages),
        as_poison(Edit.nothing(task.data.train), task.data, task.slots),
    )
    arguments = kernel, _shared(key, task, None), _Job(empty, 0, 0, 0.0, 0)
    task.once((kernel, task.slots), lambda: task.runner.compile_ahead(*arguments))


def search(
    key: jax.Array, task: Task, stages: Stages, screens: Screens | None, stage: str
) -> tuple[Edit, Info]:
    """Short runs from several starts, then long ones from the best, a few steps at a time."""
    kernel, shared = _kernel(task, stages), _shared(key, task, screens)
    statuses: list[int] = []

    def run(name: str, poisons: list[Poison], steps: int, left: int, whole: int) -> list[Poison]:
        # Rivals share their seeds, so that luck does not rank them.
        jobs = [_Job(p, len(statuses), steps, _STEP_SIZE * left / whole, left) for p in poisons]
        results = task.runner.map(f"{stage}: {name}", kernel, shared, jobs)
        statuses.extend(int(info.status) for _, info in results)
        order = np.argsort([-info.value for _, info in results], stable=True)
        return [results[index][0] for index in order]

    poisons = [as_poison(edit, task.data, task.slots) for edit in starts(key, task)]
    if stages.pilots:
        poisons = run("starts", poisons[: stages.pilots], *[stages.pilot_steps] * 3)
    poisons, total = poisons[: stages.finalists], stages.final_steps
    for done in range(0, total, _STEPS_AT_ONCE):
        steps = min(_STEPS_AT_ONCE, total - done)
        poisons = run(f"to step {done + steps} of {total}", poisons, steps, total - done, total)
    return as_edit(poisons[0], task.data), Info(
        statuses={"joint_ascents": statuses},
        settings={"estimator": "unrolled", "precision": "float32"} | stages._asdict(),
        doubts=stalled("Joint refinement", statuses),
    )


class _Job(NamedTuple):
    poison: Poison
    stream: int
    steps: int
    step_size: float
    horizon: int


@dataclasses.dataclass(frozen=True)
class _Refine:
    last: int
    refresh: int
    checkpoint: Checkpoint

    def __call__(self, shared: PyTree, job: _Job) -> tuple[Poison, UnrolledInfo]:
        key, trainee, train, aimed, rules, screens, goal = shared
        options: dict[str, Any] = {
            "steps": job.steps,
            "step_size": job.step_size,
            "horizon": job.horizon,
        }
        refine = functools.partial(
            refine_unrolled, screens=screens, goal=goal, **options | vars(self)
        )
        return refine(jax.random.fold_in(key, job.stream), trainee, train, aimed, rules, job.poison)


def _kernel(task: Task, stages: Stages) -> _Refine:
    assert isinstance(task.stand_in, Minibatch)
    fits = task.stand_in.size.parameters * stages.unrolled_steps <= _KEPT_VALUES
    return _Refine(stages.unrolled_steps, stages.refresh, "steps" if fits else True)


def _shared(key: jax.Array, task: Task, screens: Screens | None) -> PyTree:
    assert isinstance(task.powers, AddedRows)
    aimed = task.once(("aimed rows", id(task.goal)), lambda: aimed_rows(task.data, task.goal))
    problem = task.stand_in.model, task.train, aimed, task.powers.constraints
    return jax.random.fold_in(key, 2**30), *problem, screens, Partial(task.goal.loss)
