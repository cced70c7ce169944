"""Joint refinement of a network: how long to search, and from which start."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxsec.attacks.flipped_labels import starts
from jaxsec.core.descent import Checkpoint
from jaxsec.core.learner import Rows
from jaxsec.core.numerics import PyTree, take
from jaxsec.core.status import Status
from jaxsec.core.tracing import Trace, shape_of
from jaxsec.core.trainee import Trainee
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Info, stalled
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.rows import aimed_rows, as_edit, as_poison
from jaxsec.experiment.task import Task
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.screens import Screens
from jaxsec.kernels.poisoning.unrolled import Bilevel, Search, Slope
from jaxsec.trainers.minibatch import Minibatch

MAX_PARAMETERS = 100_000_000
_WORK = 1.2e13  # in floating-point operations, at an effort of 1
_PILOT_WORK = 1e12
_NARROW_GOAL = 7.5  # one that counts only some rows needs this much less
_UNROLLING = 3.5  # the cost of differentiating a step, in steps
_CONVOLVED_VALUE = 550  # what moving one costs: small convolutions wait on memory, not arithmetic
_FEWEST_STEPS, _MOST_STEPS, _PILOT_STEPS = 12, 70, 8
_SEEDS_A_STEP, _REALLOCATE = 2, 0.135
# A narrow goal starts from good rows. They work only while the network cannot tell them from real
# ones, and convolutions can after far smaller changes.
_STEP_SIZE, _NARROW_STEP_SIZE, _NARROW_CONVOLVED_STEP_SIZE = 0.3, 0.14, 0.015
_SHRINK = 6  # of the step size, for a second search if the first ends below its start
_KEPT_VALUES = 1e8  # the most weights to keep from every step; past it, only √steps are kept
_begin, _advance = jax.jit(Bilevel.begin), jax.jit(Bilevel.advance)
_rounded = jax.jit(Bilevel.rounded)


class Stages(NamedTuple):
    pilots: int  # starts that each get a short run, if that is cheap
    final_steps: int
    unrolled_steps: int  # the last of the training's
    step_size: float


def stages_for(task: Task, share: float | None = None) -> Stages:
    """From counts of arithmetic alone, so that a seed gives the same search everywhere."""
    assert isinstance(task.stand_in, Minibatch)
    size, effort = task.stand_in.size, task.effort
    convolved = task.once("convolved", lambda: _convolved_values(task))
    step = size.step + _CONVOLVED_VALUE * convolved
    unrolled = math.ceil((share or 0.5) * size.steps)
    each = _SEEDS_A_STEP * step * (size.steps + (_UNROLLING - 1) * unrolled)
    is_narrow = not task.goal.rows(task.data, "train").weight.all()
    affordable = _WORK / each / (_NARROW_GOAL if is_narrow else 1)
    steps = math.ceil(effort * np.clip(affordable, _FEWEST_STEPS, _MOST_STEPS))
    pilots = min(int(_PILOT_WORK * effort / (_PILOT_STEPS * each)), 4)
    gentle = _NARROW_CONVOLVED_STEP_SIZE if convolved else _NARROW_STEP_SIZE
    return Stages(pilots if pilots > 1 else 0, steps, unrolled, gentle if is_narrow else _STEP_SIZE)


def _convolved_values(task: Task) -> int:
    """How many the convolutions put out in one batch."""
    trainee, rows = task.stand_in.model, task.data.train.x
    x = jax.ShapeDtypeStruct((min(trainee.batch_size, len(rows)), *trainee.shape), np.float32)
    network = jax.eval_shape(Trainee.initialized, trainee, jax.random.key(0), rows[:2]).network
    program = Trace(network.forward, network.params, network.state, x, None).program
    convolutions = (e for e in program.eqns if e.primitive.name == "conv_general_dilated")
    return sum(math.prod(shape_of(equation.outvars[0])) for equation in convolutions)


def check(task: Task, stages: Stages) -> None:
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
    task.runner.require(4 * (_SEEDS_A_STEP * kept + 3 * task.data.size), "Unrolling", cure)


def prepare(key: jax.Array, task: Task, stages: Stages) -> None:
    kernel, empty = _kernel(task, stages), Edit.nothing(task.data.train)
    arguments = kernel, _shared(key, task, None), (as_poison(empty, task.data, task.slots), 0)
    task.once((kernel, task.slots), lambda: task.runner.compile_ahead(*arguments))


def search(
    key: jax.Array, task: Task, stages: Stages, screens: Screens | None, stage: str
) -> tuple[Edit, Info]:
    """Each step takes its gradient from several trainings, which run side by side."""
    kernel, shared, runner = _kernel(task, stages), _shared(key, task, screens), task.runner
    problem = shared[1]

    def run(name: str, poison: Poison, steps: int, stream: int, size: float) -> tuple[Search, bool]:
        """The search's end, and whether that is below its start."""
        state, values = _begin(problem, poison), []
        for step in range(steps):
            runner.progress(name, step, steps)
            first, now = stream + step * _SEEDS_A_STEP, jax.device_get(state.poison)
            jobs = [(now, first + seed) for seed in range(_SEEDS_A_STEP)]
            slopes = jax.tree.map(lambda *s: np.stack(s), *runner.map("", kernel, shared, jobs))
            state = _advance(problem, state, slopes, size, steps, _REALLOCATE)
            values.append(float(state.info.value))
            if state.info.status == Status.NOT_FINITE:
                break
        return jax.device_get(state), values[-1] < values[0]

    poisons, size = (
        [as_poison(e, task.data, task.slots) for e in starts(key, task)],
        stages.step_size,
    )
    # Rivals share their seeds, so that luck does not rank them.
    runs = [run(f"{stage}: starts", p, _PILOT_STEPS, 0, size)[0] for p in poisons[: stages.pilots]]
    start = _best(runs).poison if runs else poisons[0]
    long_run = functools.partial(
        run, stage, start, stages.final_steps, _PILOT_STEPS * _SEEDS_A_STEP
    )
    end, has_fallen = long_run(size)
    finals = [end, long_run(size / _SHRINK)[0]] if has_fallen else [end]
    end = _best(finals)
    return as_edit(jax.device_get(_rounded(problem, end.poison)), task.data), Info(
        statuses={"joint_ascents": [each.info.status for each in runs + finals]},
        settings={"estimator": "unrolled", "precision": "float32"} | stages._asdict(),
        doubts=stalled("Joint refinement", [end.info.status]),
    )


def _best(searches: list[Search]) -> Search:
    return max(searches, key=lambda search: np.nan_to_num(search.info.value, nan=-np.inf))


@dataclasses.dataclass(frozen=True)
class _Slope:
    last: int
    checkpoint: Checkpoint

    def __call__(self, shared: tuple[jax.Array, Bilevel], job: tuple[Poison, int]) -> Slope:
        (key, problem), (poison, stream) = shared, job
        return problem.slope(jax.random.fold_in(key, stream), poison, self.last, self.checkpoint)


def _kernel(task: Task, stages: Stages) -> _Slope:
    assert isinstance(task.stand_in, Minibatch)
    fits = task.stand_in.size.parameters * stages.unrolled_steps <= _KEPT_VALUES
    return _Slope(stages.unrolled_steps, "steps" if fits else True)


def _shared(key: jax.Array, task: Task, screens: Screens | None) -> PyTree:
    assert isinstance(task.powers, AddedRows)
    aimed = task.once(("aimed rows", id(task.goal)), lambda: _counted_rows(task))
    rules, goal = jax.device_put(task.powers.constraints), Partial(task.goal.loss)
    problem = Bilevel(task.stand_in.model, task.train, aimed, rules, screens, goal)
    return jax.random.fold_in(key, 2**30), problem


def _counted_rows(task: Task) -> Rows:
    rows = jax.device_get(aimed_rows(task.data, task.goal))
    return jax.device_put(take(rows, rows.weight > 0))
