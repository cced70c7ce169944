"""A task as the searches on a convex learner take it, in the precision that they run in."""

from typing import NamedTuple

import jax

from jaxsec.core.learner import Cost, Problem, Rows, fit
from jaxsec.core.numerics import to_float32
from jaxsec.core.status import Status
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.rows import aimed_rows, rows_of
from jaxsec.experiment.task import Task
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.trainers.convex import Convex

_FLOAT32_PAYS = 1e9  # the cost of a refit above which a second compilation is worth it


class ConvexProblem(NamedTuple):
    """`problem` has the goal's validation rows, and `aimed` its training rows as well."""

    problem: Problem
    aimed: Problem
    rules: Constraints


def cost_of(task: Task) -> Cost:
    """From shapes alone, never from a clock, so that a seed gives the same search everywhere."""
    data = task.data
    rows, features = data.train.x.shape
    cost = task.stand_in.model.cost(rows, features, len(data.classes), len(data.validation.x))
    return cost._replace(refit=cost.refit * (1 + task.slots / rows))


def convex_problem(task: Task) -> ConvexProblem:
    def for_the_goal() -> ConvexProblem:
        problem, rules = task.once("search precision", lambda: _in_search_precision(task))
        sets = rows_of(task.data, "validation", task.goal), aimed_rows(task.data, task.goal)
        validated, aimed = _judged_on(problem, sets)
        return ConvexProblem(validated, aimed, rules)

    return task.once(("convex problem", id(task.goal)), for_the_goal)


def _in_search_precision(task: Task) -> tuple[Problem, Constraints]:
    assert isinstance(task.stand_in, Convex) and isinstance(task.powers, AddedRows)
    exact = task.stand_in.problem(task), jax.device_put(task.powers.constraints)
    cost, asked = cost_of(task), task.stand_in.search_precision
    pays = asked is None and cost.refit > _FLOAT32_PAYS and cost.float32_is_sound
    if asked == "float32" or pays:
        narrow = to_float32(exact)
        if _fit_status(narrow[0], task.slots) == Status.CONVERGED:
            return narrow
    return exact


@jax.jit
def _judged_on(problem: Problem, sets: tuple[Rows, ...]) -> list[Problem]:
    dtype = problem.train.x.dtype
    return [problem.with_validation(Rows(*(a.astype(dtype) for a in rows))) for rows in sets]


@jax.jit(static_argnums=1)
def _fit_status(problem: Problem, slots: int) -> jax.Array:
    return fit(problem, problem.train.empty(slots))[1].status
