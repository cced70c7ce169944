"""Rounds of single points: climb the predicted Δ, retrain on the best, keep them, begin again."""

import dataclasses
import math
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec import settings as declared
from jaxsec.attacks.convex_problem import convex_problem, cost_of
from jaxsec.attacks.options import PointOptions
from jaxsec.core.numerics import PyTree
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Attack, Info, weakened
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.rows import as_edit, as_poison, rows_of
from jaxsec.experiment.task import Task
from jaxsec.kernels.poisoning.estimators import Estimator, curvature_corrected, implicit, influence
from jaxsec.kernels.poisoning.network_rounds import run_network_round
from jaxsec.kernels.poisoning.poison import Poison
from jaxsec.kernels.poisoning.rounds import RoundInfo, RoundSettings, run_round, start_rounds
from jaxsec.kernels.poisoning.settings import Kind
from jaxsec.runtime.memory import working_bytes
from jaxsec.trainers.convex import CURE, Convex
from jaxsec.trainers.minibatch import Minibatch

_ESTIMATORS = {
    "influence": influence,
    "curvature-corrected": curvature_corrected,
    "implicit": implicit,
}
# At an effort of 1: in the multiply-adds of `Learner.cost`, and in a network's operations.
_CONVEX_WORK, _RETRAINING_WORK, _INFLUENCE_WORK = 3e10, 1e11, 1e11
_MOST_ROUNDS, _MOST_POINTS, _MOST_CHECKS = 20, 512, 60
_STAGE = "Searching point by point"


class _Rounds(NamedTuple):
    """A search that is ready to run: `compiled(key, index, *shared, state)`."""

    settings: RoundSettings
    limit: int
    compiled: Future[Any]
    shared: tuple[PyTree, ...]
    start: PyTree


@dataclasses.dataclass(frozen=True)
class PointByPoint(PointOptions, Attack):
    """The procedure of patent JP7517448B2. A network's Δ is damped Gauss-Newton influence."""

    title = "Point-by-point search"

    def supports(self, task: Task) -> bool:
        return isinstance(task.powers, AddedRows) and isinstance(task.stand_in, Convex | Minibatch)

    def check(self, task: Task) -> None:
        if isinstance(task.stand_in, Convex):
            convex_estimator(self)
        else:
            check_network_options(self, len(task.data.classes))

    def prepare(self, key: jax.Array, task: Task) -> None:
        self._rounds(key, task)

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        # Rounds fill the slots in order, so one search serves every budget.
        name = "poison", id(self), id(task.goal), task.slots
        poison, info = task.once(name, lambda: self._search(key, task))
        return as_edit(poison.first(task.budget), task.data), info

    def _rounds(self, key: jax.Array, task: Task) -> _Rounds:
        ready = self._on_convex if isinstance(task.stand_in, Convex) else self._on_network
        return task.once(("rounds", id(self), id(task.goal), task.slots), lambda: ready(key, task))

    def _on_convex(self, key: jax.Array, task: Task) -> _Rounds:
        cost, work, slots = cost_of(task), _CONVEX_WORK * task.effort, task.slots
        retraining, candidates = 4 * cost.refit, self._candidates(task)  # to full tolerance
        point_steps = candidates * self.ascent.steps * (1 + self.label_ascent)
        affordable = point_steps * cost.response * min(slots, 5) <= work / 2
        estimator = convex_estimator(self) or (curvature_corrected if affordable else influence)
        costs: dict[Any, float] = {curvature_corrected: cost.response, implicit: retraining}
        cheapest = (
            point_steps * costs.get(estimator, cost.influence) + min(candidates, 6) * retraining
        )
        most = min(slots, math.ceil(_MOST_ROUNDS * task.effort))
        rounds = int(np.clip(work / cheapest, min(slots, 3), most))
        settings, rounds = self._settings(task, estimator, rounds, work / retraining, 3)
        problem, _, rules = convex_problem(task)
        start = jax.device_get(_start_rounds(problem, slots))
        arguments = key, 0, problem, rules, start, settings, task.runner.mesh
        compiled = task.runner.in_background(_round.lower(*arguments).compile)
        return _Rounds(settings, rounds, compiled, (problem, rules), start)

    def _on_network(self, key: jax.Array, task: Task) -> _Rounds:
        assert isinstance(task.stand_in, Minibatch) and isinstance(task.powers, AddedRows)
        size, data = task.stand_in.size, task.data
        trainings = _RETRAINING_WORK * task.effort / size.training
        settings, rounds = self._settings(task, influence, 1 + (trainings >= 12), trainings, 1)
        sample = int(np.clip(_INFLUENCE_WORK * task.effort / (400 * size.row), 128, 1024))
        validation = rows_of(data, "validation", task.goal)
        shared = task.stand_in.model, task.train, validation, task.powers.constraints
        start = as_poison(Edit.nothing(data.train), data, task.slots)
        arguments = key, 0, *shared, start, settings, sample, task.runner.mesh
        compiled = task.runner.in_background(_network_round.lower(*arguments).compile)
        return _Rounds(settings, rounds, compiled, shared, start)

    def _capped(self) -> Any:
        cap = self.points.cap
        return dataclasses.replace(self.points, cap=_MOST_POINTS if cap is None else cap)

    def _candidates(self, task: Task) -> int:
        return self._capped().size(len(task.data.classes)) or _MOST_POINTS

    def _settings(
        self, task: Task, estimator: Estimator, rounds: int, retrainings: float, fewest: int
    ) -> tuple[RoundSettings, int]:
        """With about as many `retrainings` in all, and no fewer than `fewest` a round."""
        rounds, candidates = self.rounds or rounds, self._candidates(task)
        keep = 1 if self.threshold is not None else math.ceil(task.slots / rounds)
        if self.threshold is None:
            rounds = math.ceil(task.slots / keep)
        shortlist = max(fewest, int(retrainings / rounds))
        settings = RoundSettings(
            estimator=estimator,
            points=self._capped(),
            ascent=self.ascent,
            label_ascent=self.label_ascent,
            shortlist=min(candidates, shortlist if self.shortlist is None else self.shortlist)
            or None,
            keep=keep,
            threshold=self.threshold,
            retrain_chunk=task.runner.chunk_size,
            checks=min(
                math.ceil(_MOST_CHECKS / rounds), shortlist // fewest * fewest * (fewest > 1)
            ),
        )
        return settings, rounds

    def _search(self, key: jax.Array, task: Task) -> tuple[Poison, Info]:
        """A round at a time, so that progress shows."""
        settings, count, compiling, shared, state = self._rounds(key, task)
        task.runner.progress(_STAGE, 0, count)
        compiled, infos = compiling.result(), []
        dampings: list[float] = []
        task.runner.require(working_bytes(compiled), "The search", CURE)
        for index in range(count):
            state, info, *damping = jax.device_get(compiled(key, index, *shared, state))
            poison = state if isinstance(state, Poison) else state.poison
            infos.append(info)
            dampings += map(float, damping)
            task.runner.progress(_STAGE, index + 1, count)
            if poison.rows.weight.all():
                break
        rounds = jax.tree.map(lambda *leaves: np.stack(leaves), *infos)
        statuses = {
            "point_ascents": list(rounds.ascent_status),
            "estimator_solves": list(rounds.estimator_status),
            "round_fits": list(rounds.fit_status),
            "candidate_fits": list(rounds.retrain_status),
        }
        described = _described(settings, rounds, len(task.data.classes))
        if dampings:
            described |= {"estimator": "gauss_newton_influence", "damping": dampings}
        doubts = weakened(self._weaker())
        return poison, Info(statuses, described, _measurements(rounds), doubts)

    def _weaker(self) -> list[str]:
        """Options that could only add to the search raise no doubt."""
        harmless = {"--label-ascent", "--draws", "--mix"}
        harmless |= {"--shortlist"} if self.shortlist == 0 else set()
        harmless |= {"--max-points"} if not 0 < (self.points.cap or 0) < _MOST_POINTS else set()
        harmless |= {"--ascent-steps"} if self.ascent.steps > PointOptions.ascent.steps else set()
        harmless |= {"--rounds"} if (self.rounds or 0) >= _MOST_ROUNDS else set()
        if self.estimator in ("curvature-corrected", "implicit", "unrolled"):
            harmless.add("--estimator")
        return [flag for flag in declared.flags_changed(self, PointOptions) if flag not in harmless]


def convex_estimator(options: PointOptions) -> Estimator | None:
    if options.estimator == "unrolled":
        raise InputError("The unrolled estimator is for networks; use implicit, which is exact.")
    chosen = options.estimator
    return _ESTIMATORS[chosen] if isinstance(chosen, str) else chosen  # type: ignore[return-value]


def check_network_options(options: PointOptions, classes: int) -> None:
    if options.estimator not in (None, "influence", "unrolled"):
        raise InputError("That estimator is for convex models; choose influence or unrolled.")
    by_class = {"--label-ascent", "--own-label", "--other-labels", "--paired", "--mix"}
    for flag in declared.flags_changed(options, PointOptions):
        if flag in by_class and not classes:
            raise InputError(f"{flag} needs classes, and the target is a number; drop it.")


def _measurements(rounds: RoundInfo) -> dict[str, Any]:
    """The shortlisted candidates, and the checks, which span the whole range of predictions."""

    def listed(kind: np.ndarray, predicted: np.ndarray, retrained: np.ndarray) -> dict[str, Any]:
        kept = np.isfinite(predicted + retrained)
        return {
            "round": np.nonzero(kept)[0].tolist(),
            "kind": [Kind(each).name.lower() for each in kind[kept].tolist()],
            "predicted": predicted[kept].tolist(),
            "retrained": retrained[kept].tolist(),
        }

    retrained = np.where(rounds.retrain_status == Status.CONVERGED, rounds.retrained, np.nan)
    shortlisted: Any = rounds.kind, rounds.predicted, retrained
    return {"candidates": listed(*shortlisted), "checks": listed(*map(np.asarray, rounds.checked))}


def _described(settings: RoundSettings, rounds: RoundInfo, classes: int) -> dict[str, Any]:
    count, points = rounds.kind.shape
    return {
        "estimator": getattr(settings.estimator, "__name__", "custom"),
        "rounds": count,
        "initial_points": points,
        "initial_points_skipped": settings.points.skipped(classes) if classes else 0,
        "retrained_each_round": min(settings.shortlist or points, points),
        "kept_each_round": settings.keep,
        "label_ascent": settings.label_ascent,
        "threshold": settings.threshold,
        "recipe": dataclasses.asdict(settings.points),
        "ascent": vars(settings.ascent) | {"optimizer": settings.ascent.optimizer and "custom"},
    }


_start_rounds = jax.jit(start_rounds, static_argnums=1)


@jax.jit(static_argnums=(5, 6))
def _round(key: jax.Array, index: int, *arguments: Any) -> PyTree:
    return run_round(jax.random.fold_in(key, index), *arguments)


@jax.jit(static_argnums=(7, 8, 9))
def _network_round(key: jax.Array, index: int, *arguments: Any) -> PyTree:
    return run_network_round(jax.random.fold_in(key, index), *arguments)
