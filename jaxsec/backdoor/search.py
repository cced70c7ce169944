"""Which attacks a backdoor evaluation runs, and how it spends its trainings on them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxsec import attacks, defences
from jaxsec.attacks.on_images import ImageAttack, Training
from jaxsec.backdoor.config import Config
from jaxsec.backdoor.one_at_a_time import merged
from jaxsec.experiment import loop
from jaxsec.experiment.attack import Attack
from jaxsec.experiment.comparison import Harm, compare, worst
from jaxsec.experiment.defence import Defence
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.loop import Trial
from jaxsec.experiment.selection import select_attacks, select_defences
from jaxsec.experiment.summary import by_defence
from jaxsec.experiment.task import Task
from jaxsec.goals.chosen_images import ChosenImages
from jaxsec.trainers.function import Function
from jaxsec.trainers.last_layer import LastLayer

_ENOUGH = 0.3  # a lift below which the attacks in reserve are run too
_PARTS = 4, 2


class Plan(NamedTuple):
    """The attacks and the defences, and the doubts about that choice."""

    training: Training
    attacks: list[Attack]
    defences: list[Defence]
    doubts: list[str]


def plan(tasks: Sequence[Task], config: Config) -> Plan:
    """Before anything is trained. Raises an `InputError` for a choice that does not fit."""
    training = _training(config)
    unrefined = config.refine_steps == 0 or (
        config.refine_steps is None and config.recipe == "literal"
    )
    if unrefined:
        config = dataclasses.replace(config, refine_steps=None)

    def usual(attack: Attack) -> bool:
        return training != "last-layer" or any(_suits(attack, task, training) for task in tasks)

    without = ["refinement"] * unrefined
    chosen, doubts = select_attacks(attacks.BUILT_IN, config.attacks, config, tasks, without, usual)
    for task in tasks:
        for attack in (attack for attack in chosen if attack.supports(task)):
            attack.check(task)
    judged = tasks[0]
    if callable(config.training):
        judged = judged.replace(trainer=Function(config.training))
    return Plan(
        training, chosen, select_defences(defences.BUILT_IN, config.defences, judged), doubts
    )


def run(key: jax.Array, tasks: Sequence[Task], planned: Plan, config: Config) -> list[Trial]:
    """The attacks that suit the training, and then the rest unless those found plenty."""
    whole = tasks[0].goal
    apart = isinstance(whole, ChosenImages) and not config.together
    if isinstance(whole, ChosenImages) and apart:
        tasks = [task.replace(goal=goal) for goal in whole.one_by_one() for task in tasks]

    def trials_of(in_reserve: bool) -> list[Trial]:
        def attacks_on(task: Task) -> list[Attack]:
            due = [a for a in planned.attacks if is_held_back(a, task) == in_reserve]
            variants = [each for a in due for each in _variants(a, task, planned.training)]
            return list({attack.name: attack for attack in variants}.values())

        options = {"evade": config.evade, "shortlist": None if apart else _shortlist}
        trials = loop.run(key, tasks, attacks_on, planned.defences, **options)  # type: ignore[arg-type]
        return merged(trials, whole) if apart else trials

    def is_held_back(attack: Attack, task: Task) -> bool:
        return config.attacks is None and not _suits(attack, task, planned.training)

    trials = trials_of(in_reserve=False)
    lifts = (worst(harms_of(g)).figures.fall.value for g in by_defence(trials).values())
    if trials and (not trials[0].control or min(lifts) >= _ENOUGH):
        return trials
    return trials + trials_of(in_reserve=True)


def harms_of(trials: Sequence[Trial]) -> list[Harm]:
    return [Harm(trial, trial.task.goal, compare(trial, trial.task.goal)) for trial in trials]


def thinned(trial: Trial) -> list[Trial]:
    """The trial with an evenly spread quarter, and half, of its poison, on the first seed."""
    total, edit = len(trial.edit.x), trial.edit
    picks = [np.arange(0, total, part) for part in _PARTS if total >= 2 * part]
    edits = [Edit(edit.x[p], edit.labels[p], edit.origin[p], edit.replaces) for p in picks]
    fitted = trial.task.retrain(edits, seeds=range(1)) if edits else []
    return [
        dataclasses.replace(trial, edit=part, poisoned=models, control=trial.control[:1])
        for part, models in zip(edits, fitted, strict=True)
    ]


def _shortlist(trials: Sequence[Trial]) -> Sequence[Trial]:
    """One seed can miss a backdoor altogether, so finding none takes every seed of every poison."""
    harm = worst(harms_of(trials))
    return [harm.trial] if harm.figures.fall.low > 0 else trials


def _training(config: Config) -> Training:
    if config.training in (None, "none") or isinstance(config.training, LastLayer):
        return "last-layer"
    return config.training if isinstance(config.training, str) else "custom"  # type: ignore[return-value]


def _suits(attack: Attack, task: Task, training: Training) -> bool:
    return attack.supports(task) and (
        not isinstance(attack, ImageAttack) or attack.suits(task, training)
    )


def _variants(attack: Attack, task: Task, training: Training) -> list[Attack]:
    if not attack.supports(task):
        return []
    return attack.variants(task, training) if isinstance(attack, ImageAttack) else [attack]
