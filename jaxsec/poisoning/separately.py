"""Chosen rows that were attacked one at a time, as one trial for each method."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxsec.experiment.edit import Edit
from jaxsec.experiment.goal import Goal
from jaxsec.experiment.loop import Dropped, Trial
from jaxsec.experiment.rows import export
from jaxsec.experiment.trainer import Fitted, Outputs


def as_one(trials: Sequence[Trial], goal: Goal) -> list[Trial]:
    """Each of the goal's rows is judged by the model that was poisoned for it.

    Every other figure is then a mean over those models, as it is over seeds.
    """
    groups = collections.defaultdict(list)
    for trial in trials:
        groups[trial.behind, trial.task.budget, trial.method].append(trial)
    return [_joined(group, goal) for group in groups.values()]


def _joined(trials: Sequence[Trial], goal: Goal) -> Trial:
    first, data = trials[0], trials[0].task.data
    chosen = goal.rows(data, "test").x

    def judging(model: Fitted, seed: int) -> Fitted:
        def outputs(x: np.ndarray) -> Outputs:
            if x is not chosen:
                return model.outputs(x)
            own = [t.poisoned[seed].outputs(t.task.goal.rows(data, "test").x) for t in trials]
            return Outputs(*map(np.concatenate, zip(*own, strict=True)))

        return dataclasses.replace(model, outputs=outputs)

    x, labels, origin = map(np.concatenate, zip(*(t.edit[:3] for t in trials), strict=True))
    edit = Edit(x, labels, origin)
    exported = export(data, edit)
    aim = np.repeat(np.arange(len(trials)), [len(trial.edit.x) for trial in trials])
    infos = [trial.info for trial in trials]
    statuses = {s: [c for i in infos for c in i.statuses[s]] for s in first.info.statuses}
    return dataclasses.replace(
        first,
        task=first.task.replace(goal=goal),
        info=first.info._replace(statuses=statuses, doubts=[d for i in infos for d in i.doubts]),
        edit=edit,
        export=exported._replace(arrays=exported.arrays | {"chosen_row": aim}),
        poisoned=[judging(m, seed) for t in trials for seed, m in enumerate(t.poisoned)],
        control=[model for trial in trials for model in trial.control],
        dropped=first.dropped and Dropped(*np.mean([t.dropped for t in trials], axis=0).tolist()),  # type: ignore[arg-type]
    )
