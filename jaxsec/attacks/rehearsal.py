"""Scores an edit by running the owner's own training, on keys and rows that give no figure."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsec.attacks.coverage import TYPICAL_LEAD, Pool, leads, wrongness
from jaxsec.core.dataset import Dataset
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.goal import GoalRows
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Outputs

FOLDS = 4
_POOL_ROWS, _BYSTANDERS, _FEW_VALUES = 1200, 300, 50


class Outcome(NamedTuple):
    """What an edit did to the goal's validation rows."""

    harm: np.ndarray  # for each of those rows; higher is worse
    lead: np.ndarray  # of the pool's rows: measured for those rows, and as it was for the others
    is_total: bool  # whether nothing is left to lose


class Rehearsal:
    """Training rows are held out a fold at a time, so that every one of them can judge an edit.

    Validation rows are too few for that, and once some are copied they flatter the copies.
    """

    def __init__(self, key: jax.Array, task: Task, allowed: int):
        self.task, self.allowed, self.spent, self._key = task, allowed, 0, key
        self.random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        self.judged = task.goal.rows(task.data, "validation")
        self._train = task.goal.rows(task.data, "train")
        self._fold = task.once("folds", lambda: _folds(task.data, np.random.default_rng(0)))
        self._outcomes: dict[bytes, Outcome] = {}
        self.pool, self._judged_at = self._pool()
        self.everything = np.ones(len(self.pool.x), bool)

    def usable(self, fold: int) -> np.ndarray:
        """The rows of the pool that this fold does not hold out."""
        usable = (self.pool.place < 0) | (self._fold[self.pool.place] != fold)
        return usable if self.pool.weight[usable].any() else self.everything

    def in_fold(self, edit: Edit, fold: int) -> float:
        """The harm that an edit adds on the rows that this fold holds out."""
        held = self._fold == fold
        rows = GoalRows(*(array[held] for array in self._train))
        if self._train.x is not self.task.data.train.x or not rows.weight.any():
            rows = self.judged
        before, after = (
            self._harm(model.outputs(rows.x), rows)
            for model in (self._control(fold), self._fit(edit, fold))
        )
        return float(np.average(after - before, weights=rows.weight))

    def on_validation(self, edit: Edit) -> Outcome:
        """After training on every training row and the edit."""
        name = np.sort(edit.x, axis=0).tobytes() + np.sort(edit.labels).tobytes()
        if name not in self._outcomes:
            rows, lead = self.judged, self.pool.lead.copy()
            outputs = self._fit(edit, None).outputs(rows.x)
            is_total = False
            if len(self.task.data.classes):
                measured = leads(outputs, rows.labels)[0] / self.pool.scale[rows.labels]
                lead[: len(self._judged_at)] = measured[self._judged_at]
                is_total = not rows.weight[outputs.predicted == rows.labels].any()
            self._outcomes[name] = Outcome(self._harm(outputs, rows), lead, is_total)
        return self._outcomes[name]

    def _harm(self, outputs: Outputs, rows: GoalRows) -> np.ndarray:
        """The goal's own figure, which is noisy, with a smooth one beside it."""
        lost = 1.0 - self.task.goal.values(Outputs(*(a[None] for a in outputs)), rows)[0]
        if not len(self.task.data.classes):
            return lost
        smooth = wrongness(2 * leads(outputs, rows.labels)[0] / self.pool.scale[rows.labels])
        return (lost + smooth) / 2

    def _fit(self, edit: Edit, fold: int | None) -> Fitted:
        task = self.task
        task.runner.progress("Searching by retraining", min(self.spent, self.allowed), self.allowed)
        self.spent += 1
        edit, _ = task.powers.enforce(edit, task.data, task.slots)
        keep = None if fold is None else np.append(self._fold != fold, np.ones(len(edit.x), bool))
        key = jax.random.fold_in(self._key, FOLDS if fold is None else fold)
        return task.trainer.fit(task, [Job(key, edit, keep)])[0]

    def _control(self, fold: int | None) -> Fitted:
        nothing, spent = Edit.nothing(self.task.data.train), self.spent
        model = self.task.once(("rehearsed", fold), lambda: self._fit(nothing, fold))
        self.spent = spent  # goals share these, and one must not get more search than the next
        return model

    def _pool(self) -> tuple[Pool, np.ndarray]:
        """Validation rows and then training rows; and which validation rows they are."""
        data, sampled, judged = self.task.data, self.task.goal.sampled, self.judged
        own = self._train.weight if self._train.x is data.train.x else np.zeros(len(data.train.x))
        weight = np.concatenate([judged.weight, own])
        chance = np.minimum(_POOL_ROWS * weight / weight.sum(), 1)
        if not own.any():  # other rows show what is near, and what a large lead is
            chance[len(judged.x) :] = _BYSTANDERS / len(own)
        drawn = np.flatnonzero(self.random.random(len(weight)) < chance)
        at, place = drawn[drawn < len(judged.x)], drawn[drawn >= len(judged.x)] - len(judged.x)
        x = np.concatenate([judged.x[at], data.train.x[place]])
        labels = np.concatenate([judged.labels[at], self._train.labels[place]])
        place = np.concatenate([np.full(len(at), -1), place])

        lead, scale = np.zeros(len(x)), np.ones(len(data.classes))
        if len(data.classes):
            rivals = np.zeros(len(x), int)
            fold = np.where((place >= 0) & sampled, self._fold[place], -1)
            for each in np.unique(fold).tolist():
                model, rows = self._control(None if each < 0 else each), fold == each
                lead[rows], rivals[rows] = leads(model.outputs(x[rows]), labels[rows])
            for label in np.unique(labels):
                scale[label] = (np.median(np.abs(lead[labels == label])) or 1) / TYPICAL_LEAD
            lead /= scale[labels]
        else:  # the further end of the target's range
            targets = data.train.labels
            middle = (self._train.labels.min() + self._train.labels.max()) / 2
            rivals = np.where(labels > middle, targets.min(), targets.max())
        weight = weight[drawn] / chance[drawn]
        return Pool(data, x, labels, weight, place, lead, rivals, scale, not sampled), at


def _folds(data: Dataset, random: np.random.Generator) -> np.ndarray:
    """Each training row's fold, stratified; or −1 for one row of each class and each category.

    Those are never held out, since a model may refuse what it was not trained on.
    """
    x, labels, _ = data.train
    fold = np.empty(len(x), int)
    fold[np.lexsort((random.random(len(x)), labels))] = np.arange(len(x)) % FOLDS
    for column in [*x.T[: None if data.codec.is_table else 0], *[labels] * bool(len(data.classes))]:
        values, first = np.unique(column, return_index=True)
        if column is labels or len(values) <= _FEW_VALUES:
            folds_with = [len(set(fold[column == value].tolist()) - {-1}) for value in values]
            fold[first[np.array(folds_with) == 1]] = -1
    return fold
