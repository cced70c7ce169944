"""When little damage to an estimator is evidence, although the search could not see inside it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxsec.experiment.comparison import compare
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.loop import Trial
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Job
from jaxsec.poisoning.stand_ins import is_local
from jaxsec.trainers.estimator import Estimator

_UNLIKE = 0.05  # how far a stand-in's clean figure may lie below the estimator's
_UNREACHED = 0.02  # the share of the goal's rows that may rest on what poison cannot hold


def with_doubts(trials: Sequence[Trial]) -> list[Trial]:
    """The trials, with each task's doubts on its first."""
    if not trials or not isinstance(trainer := trials[0].task.trainer, Estimator):
        return list(trials)
    plain = [trial for trial in trials if trial.defence is None]
    doubted = {}
    for task in dict.fromkeys(trial.task for trial in plain if trial.task.evading is None):
        own = [trial for trial in plain if trial.task is task]
        doubts = [
            *task.once("learns", lambda: _learns_nothing(trainer)),
            *_unreached(task, trainer),
        ]
        doubts += [] if is_local(trainer) else _not_carried_over(own)
        info = own[0].info._replace(doubts=[*own[0].info.doubts, *doubts])
        doubted[own[0]] = dataclasses.replace(own[0], info=info)
    return [doubted.get(trial, trial) for trial in trials]


def _not_carried_over(trials: Sequence[Trial]) -> list[str]:
    task = trials[0].task
    if task.stand_in is task.trainer:
        return ["No attack with gradients ran, and one may do far more to this kind of model."]
    edits = [Edit.nothing(task.data.train), *(trial.edit for trial in trials)]
    control, *poisoned = task.stand_in.fit(task, [Job(task.training_key, edit) for edit in edits])
    theirs = [
        compare(dataclasses.replace(trial, control=[control], poisoned=[model]), task.goal)
        for trial, model in zip(trials, poisoned, strict=True)
    ]
    ours = [compare(trial, task.goal) for trial in trials]
    name = f"The stand-in ({task.stand_in.describe()['name']})"
    if (lost := max(each.fall.value for each in theirs)) > max(each.fall.high for each in ours):
        return [
            f"{name} lost {100 * lost:.1f} points of {task.goal.title}, so poison that is made for "
            "the estimator itself may do far more than this did; give a smaller budget, or an "
            "attack of your own."
        ]
    if theirs[0].before.high < ours[0].before.value - _UNLIKE:
        return [
            f"{name} has a {task.goal.title} of {theirs[0].before.value:.1%} without poison, too "
            "far below the estimator's to speak for it; give an attack of your own."
        ]
    return []


def _learns_nothing(trainer: Estimator) -> list[str]:
    """A frozen or prefitted model would shrug off any poison, and its real training would not."""
    inputs, train = trainer.inputs, trainer.inputs.data.train
    classes, rows = len(inputs.data.classes), inputs.rows(inputs.data.validation.x)
    wrong = (train.labels + 1) % classes if classes else train.labels[::-1]
    misled = trainer.trained(inputs.training()[0], inputs.to_labels(wrong), 0)
    if np.any(trainer.read(misled, rows).predicted != trainer.read(trainer.clean, rows).predicted):
        return []
    return [
        "The estimator predicts the same when every training label is wrong; give one whose fit "
        "trains it."
    ]


def _unreached(task: Task, trainer: Estimator) -> list[str]:
    """Poison has no missing cells, and nothing in the columns that are not features."""
    x, _, weight = task.goal.rows(task.data, "validation")
    if not trainer.inputs.form.endswith("columns"):
        return []
    forms = trainer.inputs.rows(x), trainer.inputs.crafted(x)
    real, crafted = (trainer.read(trainer.clean, rows).predicted for rows in forms)
    if (share := np.average(np.abs(real - crafted) > 0.1, weights=weight)) <= _UNREACHED:
        return []
    left_out = "".join(f" or on {name}" for name in trainer.inputs.left_out[:5])
    return [
        f"For {share:.0%} of the goal's rows the prediction rests on missing cells{left_out}, "
        "which poison cannot imitate; fill those cells in the table"
        + ", and pass --keep for the columns that the estimator uses" * bool(left_out)
        + "."
    ]
