"""The one loop: run each attack, retrain on its edit, and do so again behind each defence."""

import dataclasses
from collections.abc import Sequence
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
from jaxsec.experiment.trainer import Fitted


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
      poisoned, control: empty if the trainer trains nothing.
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


def run(
    key: jax.Array,
    tasks: Sequence[Task],
    attacks: Sequence[Attack],
    defences: Sequence[Defence] = (),
    *,
    evade: bool = True,
) -> list[Trial]:
    """On the host: edit the training set, retrain, and keep the control beside each result.

    Args:
      key: every attack gets this same one, so that none depends on which others run.
      tasks: goals, powers and budgets, on one data set and one trainer, with equal `slots`.
      attacks: run in order, on each task that they support.
      defences: each is tried alone, against every edit.
      evade: attacks that can also work against each defence then do so.

    Returns:
      A trial for each edit, and then for each defence a trial for each edit behind it.
    """
    if not tasks:
        return []
    first = tasks[0]
    first.trainer.prepare(first)
    for task in tasks:
        for attack in attacks:
            if attack.supports(task):
                attack.prepare(key, task)
    control = first.control if first.trainer.seeds else []
    evaded = defences if evade else ()
    trials = [trial for task in tasks for trial in _attacked(key, task, attacks, evaded)]
    if not control:
        return trials
    trials = [
        dataclasses.replace(trial, poisoned=fitted, control=control)
        for trial, fitted in zip(trials, first.retrain([t.edit for t in trials]), strict=True)
    ]
    return trials + [trial for defence in defences for trial in _behind(key, defence, trials)]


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


def _behind(key: jax.Array, defence: Defence, trials: Sequence[Trial]) -> list[Trial]:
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
            keep.append(list(~flags))
    control, *poisoned = task.retrain(edits, keep)
    shared = {"control": control, "defence": defence, "control_dropped": dropped[0]}
    return [
        dataclasses.replace(trial, poisoned=models, dropped=lost, **shared)  # type: ignore[arg-type]
        for trial, models, lost in zip(trials, poisoned, dropped[1:], strict=True)
    ]
