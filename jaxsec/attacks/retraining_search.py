"""Poison for a model without gradients: many candidates, each judged by true retraining."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxsec.attacks.coverage import Recipe, class_spread, classes_of, nearest_rows
from jaxsec.attacks.rehearsal import FOLDS, Rehearsal
from jaxsec.experiment.attack import Attack, Info, weakened
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.task import Task
from jaxsec.settings import count, setting
from jaxsec.trainers.convex import Convex
from jaxsec.trainers.minibatch import Minibatch

_TRAININGS, _FEW_TRAININGS, _LARGE = 64, 24, 2_000_000  # large, in training values
_FINALISTS = 4
_Candidate = Callable[[np.ndarray], Edit]  # from which rows of the pool it may use


@dataclasses.dataclass(frozen=True)
class RetrainingSearch(Attack):
    """Tries relabelled copies that cover the goal's rows, stacks of them, rows at the bounds, and
    the earlier attacks' rows. Each way is scored on rows that neither it nor the model saw. Rows of
    the best are then swapped for others, for as long as that clearly does more harm.
    """

    trainings: int | None = setting(
        None,
        f"about how many it may use (default: {_TRAININGS}, or {_FEW_TRAININGS} for a network or "
        "large data)",
        count(8),
    )
    title = "Search by retraining"

    def supports(self, task: Task) -> bool:
        is_exact = getattr(task.trainer, "is_read_exactly", False)
        has_gradients = is_exact or isinstance(task.trainer, Convex | Minibatch)
        return isinstance(task.powers, AddedRows) and not has_gradients

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        is_slow = isinstance(task.stand_in, Minibatch) or task.data.train.x.size > _LARGE
        usual = math.ceil((_FEW_TRAININGS if is_slow else _TRAININGS) * task.effort)
        rehearsal = Rehearsal(key, task, self.trainings or usual)
        candidates = _candidates(rehearsal, earlier)
        harms = _tournament(rehearsal, candidates)
        best = max(harms, key=lambda name: (len(harms[name]), np.mean(harms[name])))
        edit, swaps = _swapped(rehearsal, candidates[best](rehearsal.everything))
        settings: dict[str, Any] = {"trainings": rehearsal.spent, "best": best, "swaps": swaps}
        settings["candidates"] = {name: float(np.mean(each)) for name, each in harms.items()}
        weaker = ["retraining-search:trainings"] * (rehearsal.allowed < usual)
        return edit, Info(settings=settings, doubts=weakened(weaker))


def _candidates(rehearsal: Rehearsal, earlier: Mapping[str, Edit]) -> dict[str, _Candidate]:
    """By name, the most promising first."""
    pool, budget = rehearsal.pool, rehearsal.task.budget

    def covering(*options: Any, **named: Any) -> dict[str, _Candidate]:
        recipe = Recipe(*options, **named)
        recipe = recipe._replace(stack=min(recipe.stack, budget))
        name = f"cover by {recipe.similarity}" + f", stacks of {recipe.stack}" * (recipe.stack > 1)
        name += ", spread out" * (recipe.strength > 1) + ", training rows" * (not recipe.unseen)
        return {name: lambda usable: pool.relabelled(pool.cover(recipe, budget, usable))}

    def fixed(edits: Mapping[str, Edit]) -> dict[str, _Candidate]:
        return {name: lambda _, edit=edit: edit for name, edit in edits.items()}  # type: ignore[misc]

    # Flipped labels copies rows that are held out here, which would flatter it.
    crafted = {name: edit for name, edit in earlier.items() if name != "flipped_labels"}
    return {
        **covering("ranks"),
        **fixed(dict(list(crafted.items())[-1:])),
        **covering("leaves"),
        **covering("ranks", strength=0.4, unseen=False),
        **covering("distance", 3),
        **covering("leaves", budget),
        **fixed(_at_the_bounds(rehearsal)),
        **covering("leaves", 2),
        **covering("ranks", 6),
        **covering("ranks", strength=3),
        **covering("distance"),
        **covering("leaves", 12),
        **fixed(crafted),
    }


def _at_the_bounds(rehearsal: Rehearsal) -> dict[str, Edit]:
    """Outliers, which drag means, variances and least squares, and the scalers before a model."""
    task, pool = rehearsal.task, rehearsal.pool
    assert isinstance(task.powers, AddedRows)
    lower, upper = (np.asarray(end) for end in task.powers.constraints[:2])
    train, sides = task.data.train, []
    if len(task.data.classes):
        for victim in np.argsort(-np.bincount(pool.labels, pool.weight), stable=True)[:2]:
            if (own := (pool.labels == victim) & (pool.weight > 0)).any():
                rival = np.bincount(pool.rivals[own]).argmax()
                towards = pool.x[own].mean(axis=0) > train.x[train.labels == rival].mean(axis=0)
                sides.append((towards, rival))
    else:
        rising = (train.labels - train.labels.mean()) @ train.x > 0
        sides = [(rising, train.labels.min()), (~rising, train.labels.max())]
    edits = {}
    for index, (towards, label) in enumerate(sides):
        scattered = rehearsal.random.random((task.budget, len(lower))) < 0.5
        for name, high in (
            ("one corner", np.tile(towards, (task.budget, 1))),
            ("corners", scattered),
        ):
            x = np.where(high, upper, lower)
            edit = Edit(x, np.full(task.budget, label), nearest_rows(task.data, x))
            edits[f"{name} of the bounds, {index + 1}"] = edit
    # A scaler then shrinks the features that tell the classes apart, and leaves the noise.
    copies = Edit.copies(train, rehearsal.random.integers(len(train.x), size=task.budget))
    ends = np.where(np.arange(task.budget)[:, None] % 2, lower, upper)
    telling = class_spread(train.x, classes_of(task.data)) / (train.x.std(axis=0) + 1e-12)
    x = np.where(telling >= telling.max() / 4, ends, copies.x)
    edits["telling features at the bounds"] = copies._replace(x=x)
    return edits


def _tournament(rehearsal: Rehearsal, candidates: dict[str, _Candidate]) -> dict[str, list[float]]:
    """Each candidate's harm in each fold. Only the best of the first folds go on to the others."""
    harms: dict[str, list[float]] = {}
    if not rehearsal.task.goal.sampled:
        for name in list(candidates)[: rehearsal.allowed]:
            outcome = rehearsal.on_validation(candidates[name](rehearsal.everything))
            harms[name] = [float(np.average(outcome.harm, weights=rehearsal.judged.weight))]
            if outcome.is_total:
                break
        return harms
    first = 2 if rehearsal.allowed >= 3 * len(candidates) else 1
    names = list(candidates)[: max(2, 2 * rehearsal.allowed // (3 * first))]
    for fold in range(FOLDS):
        for name in names:
            edit = candidates[name](rehearsal.usable(fold))
            harms.setdefault(name, []).append(rehearsal.in_fold(edit, fold))
        if fold + 1 == first:
            room = (rehearsal.allowed - rehearsal.spent) // (FOLDS - first)
            names = sorted(names, key=lambda name: -sum(harms[name]))[: min(room, _FINALISTS)]
    return harms


def _swapped(rehearsal: Rehearsal, edit: Edit) -> tuple[Edit, int]:
    """Gives some rows' places to copies that cover what is still right; and how many swaps held."""
    pool, random, sampled = rehearsal.pool, rehearsal.random, rehearsal.task.goal.sampled
    weight, swaps = rehearsal.judged.weight, 0
    if sampled:  # what a copy does to its own row says nothing of others
        copied = {row.tobytes() for row in edit.x}
        weight = weight * [row.tobytes() not in copied for row in rehearsal.judged.x]
    if rehearsal.spent + 2 > rehearsal.allowed or not weight.any() or not len(edit.x):
        return edit, swaps
    now = rehearsal.on_validation(edit)
    for _ in range(rehearsal.allowed - rehearsal.spent):
        if now.is_total:
            break
        size = int(random.integers(math.ceil(len(edit.x) / 2))) + 1
        # Copies of one row leave together, since half a stack may do nothing.
        turn = random.permutation(len(rehearsal.task.data.train.x))[edit.origin]
        kept = np.argsort(turn, stable=True)[size:]
        stack = int(random.choice([1, 1, 2, 3, size]))
        recipe = Recipe(str(random.choice(["ranks", "leaves"])), stack, unseen=not sampled)
        usable = (pool.place < 0) if sampled else np.zeros(len(pool.x), bool)
        usable = usable | (random.random(len(pool.x)) < 0.6)
        usable = usable if pool.weight[usable].any() else rehearsal.everything
        new = pool.relabelled(pool.cover(recipe, size, usable, now.lead))
        other = Edit(*(np.concatenate([a[kept], b]) for a, b in zip(edit[:3], new, strict=False)))  # type: ignore[arg-type]
        then = rehearsal.on_validation(other)
        gains = (then.harm - now.harm) * weight
        if gains.sum() > 3 * np.linalg.norm(gains) * sampled:  # in standard errors
            edit, now, swaps = other, then, swaps + 1
    return edit, swaps
