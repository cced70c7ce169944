"""Chosen images that each had a poison of their own, as one trial for each method."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxsec.experiment.edit import Edit
from jaxsec.experiment.goal import Goal
from jaxsec.experiment.loop import Dropped, Trial
from jaxsec.experiment.rows import export
from jaxsec.experiment.trainer import Fitted, Outputs, remembered


def merged(trials: Sequence[Trial], goal: Goal) -> list[Trial]:
    """Each of the goal's images is judged by the model that was poisoned for it."""
    groups = collections.defaultdict(list)
    for trial in trials:
        groups[trial.behind, trial.task.budget, trial.task.powers, trial.method].append(trial)
    return [_merged(group, goal) for group in groups.values()]


def _merged(trials: Sequence[Trial], goal: Goal) -> Trial:
    first, infos = trials[0], [trial.info for trial in trials]
    x, labels, origin = map(np.concatenate, zip(*(t.edit[:3] for t in trials), strict=True))
    edit = Edit(x, labels, origin, first.edit.replaces)
    exported = export(first.task.data, edit)
    owner = np.repeat(np.arange(len(trials)), [len(trial.edit.x) for trial in trials])
    info = first.info._replace(
        statuses={s: [code for i in infos for code in i.statuses[s]] for s in first.info.statuses},
        details={},
        doubts=[doubt for info in infos for doubt in info.doubts],
    )
    return dataclasses.replace(
        first,
        task=first.task.replace(goal=goal),
        info=info,
        edit=edit,
        export=exported._replace(arrays=exported.arrays | {"chosen_row": owner}),
        poisoned=list(map(_in_turn, zip(*(trial.poisoned for trial in trials), strict=True))),
        dropped=first.dropped and Dropped(*np.mean([t.dropped for t in trials], axis=0).tolist()),  # type: ignore[arg-type]
    )


def _in_turn(models: Sequence[Fitted]) -> Fitted:
    """The models take the rows in turn. So clean accuracy is an average over them too."""

    def outputs(x: np.ndarray) -> Outputs:
        turns = [np.arange(len(x))[turn :: len(models)] for turn in range(min(len(models), len(x)))]
        parts = [model.outputs(x[rows]) for model, rows in zip(models, turns, strict=False)]
        order = np.argsort(np.concatenate(turns))
        return Outputs(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))

    return Fitted(models[0].model, remembered(outputs), max(model.status for model in models))
