"""The one loop: run each attack, retrain on its edit, and do so again behind each defence."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.dataset import Export
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Attack, Info
from jaxsec.experiment.defence import Defence
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, remembered


class Dropped(NamedTuple):
    """The shares of the poison, and of the clean rows, that a defence dropped."""

    poison: float
    clean: float


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """One attack's edit, and the models with and without it, seed by seed.

    Attributes:
      task, attack, info: what was asked, of which attack, and what that said of its search.
      edit, export: the rows as the model saw them, and in the user's own form.
      poisoned, control: of the same seeds. Empty if the trainer trains nothing.
      defence: what both were trained behind.
      dropped, control_dropped: what that took from each one's training set.
    """

    task: Task
    attack: Attack
    info: Info
    edit: Edit
    export: Export
    poisoned: Sequence[Fitted] = ()
    control: Sequence[Fitted] = ()
    defence: Defence | None = None
    dropped: Dropped | None = None
    control_dropped: Dropped | None = None

    @property
    def method(self) -> str:
        evading = self.task.evading
        return self.attack.name if evading is None else f"inside_the_{evading.name}"

    @property
    def title(self) -> str:
        evading = self.task.evading
        return self.attack.title if evading is None else f"Inside the {evading.title.lower()}"

    @property
    def behind(self) -> str | None:
        """The name of its defence."""
        return self.defence.name if self.defence else None

    @property
    def status(self) -> Status:
        """The worst of its trainings'."""
        return max((fit.status for fit in (*self.control, *self.poisoned)), default=Status.RUNNING)


Shortlist = Callable[[Sequence[Trial]], Sequence[Trial]]
"""Picks the trials that deserve every seed, from some that may have only the first."""


def run(
    key: jax.Array,
    tasks: Sequence[Task],
    attacks: Sequence[Attack] | Callable[[Task], Sequence[Attack]],
    defences: Sequence[Defence] = (),
    *,
    evade: bool = True,
    shortlist: Shortlist | None = None,
) -> list[Trial]:
    """On the host: edit the training set, retrain, and keep the control beside each result.

    Args:
      key: every attack gets this same one, so that none depends on which others run.
      tasks: goals, powers and budgets, on one data set and one trainer, with equal `slots`.
      attacks: run in order, on each task that they support. A function gives each task its own.
      defences: each is tried alone, against every edit.
      evade: attacks that can also work against each defence then do so.
      shortlist: with it, each edit is trained on with one seed, and with the others only once it
        is picked. It is asked again until all that it picks have every seed.

    Returns:
      A trial for each edit, and then for each defence a trial for each edit behind it.
    """
    if not tasks:
        return []
    first = tasks[0]
    plans = [(task, attacks(task) if callable(attacks) else attacks) for task in tasks]
    if not any(planned for _, planned in plans):
        return []
    first.trainer.prepare(first)
    for task, planned in plans:
        for attack in planned:
            if attack.supports(task):
                attack.prepare(key, task)
    control = first.control if first.trainer.seeds else []
    evaded = defences if evade else ()
    trials = [trial for task, planned in plans for trial in _attacked(key, task, planned, evaded)]
    if not control:
        return trials

    def retrain(which: Sequence[int], seeds: range) -> list[list[Fitted]]:
        return first.retrain([trials[index].edit for index in which], seeds=seeds)

    plain = _trained(trials, control, retrain, shortlist)
    return plain + [t for defence in defences for t in _behind(key, defence, plain, shortlist)]


def _trained(
    untrained: Sequence[Trial],
    control: Sequence[Fitted],
    retrain: Callable[[Sequence[int], range], list[list[Fitted]]],
    shortlist: Shortlist | None,
) -> list[Trial]:
    trials = [dataclasses.replace(trial, poisoned=()) for trial in untrained]
    which, seeds = list(range(len(trials))), range(1 if shortlist else len(control))
    while which:
        for index, models in zip(which, retrain(which, seeds), strict=True):
            trial, paired = trials[index], control[: seeds.stop]
            poisoned = [*trial.poisoned, *models]
            trials[index] = dataclasses.replace(trial, poisoned=poisoned, control=paired)
        seeds = range(1, len(control))
        picked = shortlist(trials) if shortlist and seeds else ()
        which = [trials.index(trial) for trial in picked if len(trial.poisoned) < len(control)]
    return trials


def _attacked(
    key: jax.Array, task: Task, attacks: Sequence[Attack], defences: Sequence[Defence]
) -> list[Trial]:
    suited = [attack for attack in attacks if attack.supports(task)]
    turns = [(attack, task) for attack in suited]
    turns += [(a, task.replace(evading=d)) for d in defences for a in suited if a.evades(d)]
    trials: list[Trial] = []
    for attack, asked in turns:
        earlier = {trial.method: trial.edit for trial in trials}
        with task.runner.timed(attack.name):
            edit, info = attack(key, asked, earlier)
        edit, export = task.powers.enforce(_checked(edit, attack, task), task.data, task.slots)
        judged = asked if info.goal is None else asked.replace(goal=info.goal)
        trials.append(Trial(judged, attack, info, edit, export))
    return trials


def _checked(edit: Edit, attack: Attack, task: Task) -> Edit:
    x, labels, origin = map(np.asarray, edit[:3])
    train, classes = task.data.train, len(task.data.classes)
    problems = {
        f"{len(x)} rows against a budget of {task.budget}": len(x) > task.budget,
        f"x of shape {x.shape}": x.size != len(x) * train.x.shape[1],
        "no one label and origin for each row": {labels.shape, origin.shape} != {(len(x),)},
        "an origin that is no training row": not np.isin(origin, np.arange(len(train.x))).all(),
        "a label that is no class's index": classes and not np.isin(labels, range(classes)).all(),
        "NaN or infinity": not np.isfinite(x).all(),
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        raise InputError(f"The attack {attack.name} gave {problem}; see `help(experiment.Edit)`.")
    labels = labels.astype(train.labels.dtype)
    return Edit(x.reshape(len(x), train.x.shape[1]), labels, origin.astype(int), edit.replaces)


def _behind(
    key: jax.Array, defence: Defence, trials: Sequence[Trial], shortlist: Shortlist | None
) -> list[Trial]:
    """The defender cannot tell whether there is poison, so the control is defended too."""
    task = trials[0].task
    edits = [Edit.nothing(task.data.train), *(trial.edit for trial in trials)]
    keep: list[list[np.ndarray]] = []
    dropped = []
    with task.runner.timed(defence.name):
        for edit, models in zip(edits, [task.control, *(t.poisoned for t in trials)], strict=True):
            task.runner.progress(f"Defence: {defence.title.lower()}", len(keep), len(edits))
            rows = edit.applied(task.data)
            flags = np.array([defence(key, rows, fitted) for fitted in models], bool)
            if flags.shape != (len(models), len(rows.x)):
                raise InputError(f"The defence {defence.name} must give a Boolean for each row.")
            share, places = flags.mean(axis=0), edit.places(task.data.train)
            caught = share[places].sum() / max(len(places), 1)
            dropped.append(Dropped(float(caught), float(np.delete(share, places).mean())))
            # An edit that has only its first seed's model is judged by that for every seed.
            keep.append([~flags[seed % len(flags)] for seed in range(task.trainer.seeds)])
        defended, edits = _transformed(defence, task, edits)

    def retrain(which: Sequence[int], seeds: range) -> list[list[Fitted]]:
        kept = [keep[index] for index in which]
        fitted = defended.retrain([edits[index] for index in which], kept, seeds)
        return [[_guarded(model, defence, task) for model in models] for models in fitted]

    shared = {"defence": defence, "control_dropped": dropped[0]}
    trials = [
        dataclasses.replace(trial, dropped=lost, **shared)  # type: ignore[arg-type]
        for trial, lost in zip(trials, dropped[1:], strict=True)
    ]
    (control,) = retrain([0], range(task.trainer.seeds))
    return _trained(
        trials, control, lambda which, seeds: retrain([i + 1 for i in which], seeds), shortlist
    )


def _transformed(defence: Defence, task: Task, edits: list[Edit]) -> tuple[Task, list[Edit]]:
    data = task.data
    if (x := defence.transform(data.train.x, data)) is data.train.x:
        return task, edits
    if np.shape(x) != data.train.x.shape:
        raise InputError(f"The defence {defence.name} must keep the shape of the rows.")
    changed = dataclasses.replace(data, train=data.train._replace(x=x))
    edits = [edit._replace(x=defence.transform(edit.x, data)) for edit in edits]
    return task.on(changed, task.trainer), edits


def _guarded(model: Fitted, defence: Defence, task: Task) -> Fitted:
    if not defence.at_prediction:
        return model
    outputs = remembered(lambda x: model.outputs(defence.transform(x, task.data)))
    return dataclasses.replace(model, outputs=outputs)
