"""The parts of a report that every preset of the experiment has."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.core.status import Status, counted
from jaxsec.experiment.loop import Trial
from jaxsec.experiment.task import Task
from jaxsec.report.blocks import Section, Table, points

_SHOWN_CLASSES = 30


def statuses(trials: Sequence[Trial], fits: str) -> dict[str, dict[str, int]]:
    """How every loop ended. The trainings are counted under `fits`."""
    codes: dict[str, list[Any]] = collections.defaultdict(list)
    for info in _distinct(trial.info for trial in trials):
        for stage, ended in info.statuses.items():
            codes[stage] += np.ravel(ended).tolist()
    models = _distinct(model for t in trials for model in (*t.control, *t.poisoned))
    codes[fits] = [model.status for model in models]
    return {stage: counted(ended) for stage, ended in codes.items()}


def configuration(task: Task, key: jax.Array, trials: Sequence[Trial]) -> dict[str, Any]:
    """The data, the devices, and each attack's options and search, as for its last task."""
    data = task.data
    return {
        "data": data.name,
        "rows": {name: len(position) for name, position in splits(task).items()},
        "classes": data.classes.tolist(),
        "model": task.stand_in.describe(),
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "devices": [device.device_kind for device in task.runner.mesh.devices.flat],
        "seeds": task.trainer.seeds,
        "attacks": list(dict.fromkeys(trial.method for trial in trials)),
        "defences": {t.defence.name: t.defence.options() for t in trials if t.defence},
        **{trial.method: trial.attack.options() | dict(trial.info.settings) for trial in trials},
    }


def splits(task: Task) -> dict[str, np.ndarray]:
    return {name: getattr(task.data, name).position for name in ("train", "validation", "test")}


def by_defence(trials: Sequence[Trial]) -> dict[str | None, list[Trial]]:
    """Those with no defence come first, under None."""
    groups = collections.defaultdict(list)
    for trial in trials:
        groups[trial.behind].append(trial)
    return dict(groups)


def identity(trial: Trial) -> dict[str, Any]:
    """The start of a row of results."""
    row = {
        "method": trial.method,
        "title": trial.title,
        "status": Status(trial.status).name.lower(),
    }
    if trial.defence and trial.dropped and trial.control_dropped:
        row |= {"defence": trial.defence.name, "defence_title": trial.defence.title}
        row |= {"caught": trial.dropped.poison, "clean_dropped": trial.dropped.clean}  # type: ignore[dict-item]
    return row


def recall_section(recalls: Sequence[dict[str, Any]]) -> list[Section]:
    """With many classes, those that fell furthest."""
    text = "The share of each class's test rows that is classed rightly, in percent."
    if len(recalls) > _SHOWN_CLASSES:
        recalls = sorted(recalls, key=lambda row: -(row["recall_drop"] or 0))[:_SHOWN_CLASSES]
        text += f" These {_SHOWN_CLASSES} classes fell furthest; report.json has them all."

    def cells(row: dict[str, Any]) -> list[str]:
        if not row["test_rows"]:
            return ["", "", ""]
        before, after = (f"{100 * row[name]:.1f}" for name in ("clean_recall", "poisoned_recall"))
        return [before, after, points(row["recall_drop"], row["recall_drop_interval"])]

    header = ["Class", "Test rows", "Without poison", "With poison", "Fall, points"]
    rows = [[str(row["class"]), f"{row['test_rows']:,}", *cells(row)] for row in recalls]
    return [Section("Each class's recall", text, Table(header, rows), len(rows) <= 12)] * bool(rows)


def finding(metrics: dict[str, Any], effect: str) -> str:
    """The verdict, then `effect`, which is a sentence that starts in lower case."""
    doubts = " ".join(metrics["doubts"])
    if metrics["damage"] is None:
        return f"Inconclusive: do not rely on these figures. {doubts}"
    opening = {
        "damage_found": "Damage found",
        "no_clear_damage": "This search found no clear damage, which does not show there is none",
        "inconclusive": "Inconclusive",
    }[metrics["verdict"]]
    doubts = f" {doubts}" * (metrics["verdict"] == "inconclusive")
    return f"{opening}: {effect}{doubts} Tested: {metrics['tested']}."


def span(interval: Sequence[float]) -> str:
    return f"{100 * interval[0]:z.1f} to {100 * interval[1]:z.1f}"


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())
