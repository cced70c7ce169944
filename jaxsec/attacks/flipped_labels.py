"""Real rows under wrong labels: the control that a search must beat, and where searches start."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.learner import Rows
from jaxsec.experiment.attack import Attack, Info
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.goal import GoalRows
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.rows import as_edit
from jaxsec.experiment.task import Task
from jaxsec.kernels.poisoning.constraints import Constraints
from jaxsec.kernels.poisoning.poison import Poison, flip_labels, flip_targets

MOST_STARTS = 8
_TWO_CLASS_SHARES = (0.45, 0.55, 0.35, 0.65, 0.2, 0.8, 0.0, 1.0)
_LOPSIDED_SHARES = (1.0, 0.0, 0.8, 0.2, 0.5, 0.65, 0.35)  # for a goal that favours some rows


@dataclasses.dataclass(frozen=True)
class FlippedLabels(Attack):
    """Copies of random rows under wrong labels (Biggio et al. 2011), in even shares.

    If the goal cares most for some rows, it copies those, each under its look-alike's label.
    """

    def supports(self, task: Task) -> bool:
        return isinstance(task.powers, AddedRows)

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        classes, slot = len(task.data.classes), np.arange(task.slots)
        if not classes:
            return _flipped(key, 0, task, (np.zeros(task.slots),)), Info()
        if (focus := focus_of(task)) is None:
            return _flipped(key, 0, task, (slot % classes, np.ones(classes, bool))), Info()
        return focus.relabelled(task, _shuffled(key, len(focus.x)), focus.rivals), Info()


class Focus(NamedTuple):
    """The rows that count most toward a goal, and the classes that they are nearest to."""

    x: np.ndarray
    origin: np.ndarray | None  # None if they are not training rows
    rivals: np.ndarray  # for each row, the clean model's best wrong class
    typical: np.ndarray  # the rows, nearest to their own class's mean first
    labels: np.ndarray

    def relabelled(self, task: Task, order: np.ndarray, labels: np.ndarray) -> Edit:
        rows, train = np.resize(order, task.budget), task.data.train.x
        if self.origin is not None:
            return Edit(self.x[rows], labels[rows], self.origin[rows])
        scale = np.ptp(train, axis=0) + 1e-12
        nearest = [
            np.argmin(np.sum(((train - x) / scale) ** 2, axis=1))
            for x in self.x[order[: task.budget]]
        ]
        return Edit(self.x[rows], labels[rows], np.resize(nearest, task.budget))


def focus_of(task: Task) -> Focus | None:
    """None if every row counts about alike."""
    if not len(task.data.classes):
        return None
    return task.once(("focus", id(task.goal)), lambda: _focus(task))


def _focus(task: Task) -> Focus | None:
    rows: GoalRows = task.goal.rows(task.data, "train")
    are_trained_on = rows.x is task.data.train.x and rows.weight.any()
    if not rows.weight.any():
        rows = task.goal.rows(task.data, "validation")
    elif rows.weight.max() <= 1.5 * rows.weight.min():
        return None
    index = np.flatnonzero(rows.weight >= rows.weight.max() / 1.5)
    x, labels = rows.x[index], rows.labels[index]
    scores = task.control[0].outputs(x).scores.astype(float)
    scores[np.arange(len(x)), labels] = -np.inf
    distance = np.zeros(len(x))
    for label in np.unique(labels):
        own = x[labels == label]
        distance[labels == label] = np.sum((own - own.mean(axis=0)) ** 2, axis=1)
    origin = index if are_trained_on else None
    return Focus(x, origin, scores.argmax(axis=1), np.argsort(distance, stable=True), labels)


def starts(key: jax.Array, task: Task) -> list[Edit]:
    """Several ways to share the budget among labels, the most promising first."""
    if not len(task.data.classes):
        ways = [(np.full(task.slots, side),) for side in (1, -1, 0)]
        return [_flipped(key, 1 + index, task, way) for index, way in enumerate(ways)]
    aimed = []
    if focus := focus_of(task):
        commonest = np.argsort(-np.bincount(focus.rivals), stable=True)[:2]
        # A class's own label would teach the truth, so such a row keeps its own rival.
        shared = [np.where(focus.labels == c, focus.rivals, c) for c in commonest]
        for labels in {each.tobytes(): each for each in (focus.rivals, *shared)}.values():
            aimed.append(focus.relabelled(task, focus.typical, labels))
        aimed.append(focus.relabelled(task, _shuffled(key, len(focus.x)), focus.rivals))
    shares = _LOPSIDED_SHARES if focus else _TWO_CLASS_SHARES
    splits = _label_splits(_confusion(task), task.budget, task.slots, shares)
    splits = splits[: MOST_STARTS - len(aimed)]
    return aimed + [_flipped(key, 1 + index, task, way) for index, way in enumerate(splits)]


def _confusion(task: Task) -> np.ndarray:
    """How many validation rows of each class the clean model gives each class."""
    validation, confusion = task.data.validation, np.zeros((len(task.data.classes),) * 2, int)
    np.add.at(confusion, (validation.labels, task.control[0].outputs(validation.x).predicted), 1)
    return confusion


def _label_splits(
    confusion: np.ndarray, budget: int, slots: int, shares: tuple[float, ...]
) -> list[tuple[np.ndarray, ...]]:
    """Labels for each slot, each with the classes whose rows may be copied.

    Two classes get each of the `shares`. More get an even share, then the pairs of classes that the
    clean model confuses most, then the single labels that it most often gives.
    """
    classes, slot = len(confusion), np.arange(slots)
    every = np.ones(classes, bool)
    if classes == 2:
        counts = dict.fromkeys(round(share * budget) for share in shares)
        return [((slot < count).astype(int), every) for count in counts]

    sizes = confusion.sum(axis=1)
    by_size = np.argsort(-sizes, kind="stable")
    first, second = np.triu_indices(classes, 1)
    # Among pairs that are confused equally often, the larger has more rows to lose.
    order = np.lexsort((sizes[first] + sizes[second], (confusion + confusion.T)[first, second]))
    pairs = np.column_stack([first, second])[order[::-1]][:4]
    mistaken_for = confusion.sum(axis=0) - np.diag(confusion)
    splits = [(by_size[slot % classes], every)]
    splits += [(pair[slot % 2], np.isin(np.arange(classes), pair)) for pair in pairs]
    return splits + [(np.full(slots, label), every) for label in np.argsort(-mistaken_for)]


def _shuffled(key: jax.Array, count: int) -> np.ndarray:
    return np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(count)


def _flipped(key: jax.Array, stream: int, task: Task, way: tuple[np.ndarray, ...]) -> Edit:
    assert isinstance(task.powers, AddedRows)
    # The first streams are those of the point-by-point search's rounds.
    poison = _flip(key, task.slots + stream, task.train, task.powers.constraints, way)
    return as_edit(jax.device_get(poison).first(task.budget), task.data)


@jax.jit
def _flip(key: jax.Array, stream: int, train: Rows, rules: Constraints, way: tuple) -> Poison:
    flip = flip_labels if train.y.shape[1] > 1 else flip_targets
    return flip(jax.random.fold_in(key, stream), train, rules, *way)  # type: ignore[operator]
