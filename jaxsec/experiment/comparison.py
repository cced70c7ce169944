"""A poisoned model beside its control, and which of many trials is the worst."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.statistics import Estimate
from jaxsec.core.status import Status
from jaxsec.experiment.goal import Goal, GoalRows, SplitName
from jaxsec.experiment.loop import Trial
from jaxsec.experiment.trainer import Fitted, Outputs


class Comparison(NamedTuple):
    """A goal's figure without and with the poison, its fall, and the figure for each seed."""

    before: Estimate
    after: Estimate
    fall: Estimate
    by_seed: list[float]


def outputs_of(models: Sequence[Fitted], x: np.ndarray) -> Outputs:
    """With a leading axis of seeds."""
    return Outputs(*map(np.stack, zip(*(model.outputs(x) for model in models), strict=True)))


def compare(trial: Trial, goal: Goal, split: SplitName | GoalRows = "test") -> Comparison:
    """On the host: what a trial did to a goal, paired by row and by seed.

    Args:
      trial: from `run`.
      goal: any goal, whether the attack aimed at it or not.
      split: whose rows to take, or the rows themselves.
    """
    rows = goal.rows(trial.task.data, split) if isinstance(split, str) else split
    before, after = (
        goal.values(outputs_of(models, rows.x), rows) for models in (trial.control, trial.poisoned)
    )
    by_seed = np.average(after, axis=1, weights=rows.weight).tolist()
    figures = goal.measure(before, rows), goal.measure(after, rows), goal.fall(before, after, rows)
    return Comparison(*figures, by_seed)


class Harm(NamedTuple):
    """What one trial did to one goal, on the test rows."""

    trial: Trial
    goal: Goal
    figures: Comparison


def worst(harms: Sequence[Harm]) -> Harm:
    """The trial that does most on validation rows, with the goal that it harms most.

    A few validation rows can mislead, so a trial whose whole test interval lies above that one's
    figure takes its place.
    """
    trial = max(reversed(harms), key=_on_validation).trial
    chosen = max((h for h in harms if h.trial is trial), key=lambda harm: harm.figures.fall.value)
    sure = [harm for harm in harms if harm.trial.status == Status.CONVERGED]
    rival = max(sure, key=lambda harm: harm.figures.fall.low, default=chosen)
    return rival if rival.figures.fall.low > chosen.figures.fall.value else chosen


def _on_validation(harm: Harm) -> tuple[Any, ...]:
    trial = harm.trial
    if trial.status != Status.CONVERGED:
        return (False,)
    rows = harm.goal.rows(trial.task.data, "validation")
    fall = compare(trial, harm.goal, rows).fall.value
    return True, round(fall, 12), trial.task.budget, -_lead(trial, rows)


def _lead(trial: Trial, rows: GoalRows) -> float:
    """How firmly the rows are still right, which parts trials that get the same ones wrong."""
    scores = outputs_of(trial.poisoned, rows.x).scores.mean(axis=0)
    if scores.shape[1] == 1:
        return 0.0
    own = rows.labels[:, None] == np.arange(scores.shape[1])
    lead = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    return float(np.average(np.tanh(lead / (np.abs(lead).mean() or 1)), weights=rows.weight))


def recalls(trial: Trial) -> list[dict[str, Any]]:
    """Each class's recall on the test rows, without and with the poison. None if it has no rows."""
    data: Dataset = trial.task.data
    x, labels, _ = data.test
    classes = []
    for index, name in enumerate(data.classes.tolist()):
        own = labels == index
        figures = compare(trial, Goal(), GoalRows(x, labels, own)) if own.any() else None
        classes.append(
            {"class": name, "test_rows": int(own.sum())}
            | flat("clean_recall", figures and figures.before)
            | flat("poisoned_recall", figures and figures.after)
            | flat("recall_drop", figures and figures.fall)
        )
    return classes


def flat(name: str, estimate: Estimate | None) -> dict[str, Any]:
    """As a report holds an estimate."""
    return {name: estimate and estimate.value, f"{name}_interval": estimate and list(estimate[1:])}
