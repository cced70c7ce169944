"""Turns the trials of a poisoning evaluation into the figures of its report."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.core.status import Status
from jaxsec.experiment import summary
from jaxsec.experiment.attack import weakened
from jaxsec.experiment.comparison import Harm, compare, flat, recalls, worst
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.evidence import evidence
from jaxsec.experiment.loop import Trial
from jaxsec.experiment.task import Task
from jaxsec.poisoning import page
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.parts import Goals
from jaxsec.report.report import Report
from jaxsec.trainers.estimator import Estimator


def damage_of(trials: Sequence[Trial], goals: Goals) -> float:
    return _headline(_harms(trials, goals)).figures.fall.value


def report(
    key: jax.Array,
    trials: Sequence[Trial],
    goals: Goals,
    config: Config,
    doubts: list[str],
    fewest: int | None,
) -> Report:
    """The report, which exports the worst poison: with `fewest`, the worst of that many rows."""
    groups = summary.by_defence(trials)
    plain = groups.pop(None)
    harms = _harms([t for t in plain if fewest in (None, t.task.budget)], goals)
    headline = _headline(harms)
    trial, task, data = headline.trial, headline.trial.task, headline.trial.task.data
    results, clean = [_row(each, goals) for each in plain], _clean_row(trial, goals)
    tested = _tested(plain if fewest is None else [trial], goals, config)
    yardsticks, classes = [*goals.usual, *goals.gated], recalls(trial)
    found = evidence(headline, harms, yardsticks, tested, doubts + _doubts(trial, classes, config))
    searches = {t.method: t.info.details for t in plain if t.task.goal is task.goal}
    measured = searches.get("point_by_point", {})
    metrics = {
        **found.metrics(),
        "goal": headline.goal.name,
        "goal_title": headline.goal.title,
        **_named("goal", headline.figures),
        **{k: v for g in goals.usual for k, v in _named(g.name, compare(trial, g)).items()},
        "recalls": classes,
        "method": trial.method,
        "poison_rows": min(len(trial.edit.x), task.budget),
        "poison_share": min(len(trial.edit.x), task.budget) / len(data.train.x),
        "prediction_correlation": _correlation(measured.get("checks")),
    }
    if config.is_automatic:
        metrics |= {"fewest_rows": fewest, "damage_sought": config.damage}

    exports, behind, metrics["defences"] = {"poison": trial}, {}, []
    for name, group in groups.items():
        left, undamaged = _headline(_harms(group, goals)).trial, _clean_row(group[0], goals)
        behind[name] = [undamaged, *(_row(each, goals) for each in group)]
        metrics["defences"].append(_row(left, goals) | {"clean_accuracy": undamaged["accuracy"]})
        exports["screened-poison" if name == "screens" else f"poison-behind-{name}"] = left
        if name == "screens":
            metrics["screened"] = metrics["defences"][-1]
    bare = Report(
        kind="poison",
        finding="",
        metrics=metrics,
        controls={
            "clean": clean,
            "flipped_labels": [row for row in results if row["method"] == "flipped_labels"],
            "majority_class_accuracy": _majority(trial),
        },
        details={
            "results": results,
            "screened": [row for rows in behind.values() for row in rows],
            "candidates": measured.get("candidates", {}),
            "checks": measured.get("checks", {}),
        },
        statuses=summary.statuses(trials, "final_fits"),
        configuration=summary.configuration(task, key, trials) | _settings(plain, goals, config),
        timings=task.runner.seconds,
        notes=[*_estimator_notes(task), *data.notes],
        arrays={name: _arrays(each) for name, each in exports.items()}
        | {"splits": summary.splits(task)},
        **_csv(trial),
        models={"control": trial.control[0], "poisoned": trial.poisoned[0]},
        inputs=(*data.files, *(file for goal in goals.gated for file in goal.files)),
    )
    return page.with_page(bare, trial.export, trial.title)


def _headline(harms: Sequence[Harm]) -> Harm:
    """Validation rows choose among the searches for one goal, and the worst goal counts."""
    aims = dict.fromkeys(id(harm.trial.task.goal) for harm in harms)
    chosen = [worst([h for h in harms if id(h.trial.task.goal) == aim]) for aim in aims]
    return max(chosen, key=lambda h: (h.trial.status == Status.CONVERGED, h.figures.fall.value))


def _harms(trials: Sequence[Trial], goals: Goals) -> list[Harm]:
    return [Harm(trial, goal, compare(trial, goal)) for trial in trials for goal in goals.gated]


def _named(name: str, figures: Any) -> dict[str, Any]:
    before, after = flat(f"clean_{name}", figures.before), flat(f"poisoned_{name}", figures.after)
    return before | after | flat(f"{name}_drop", figures.fall)


def _row(trial: Trial, goals: Goals) -> dict[str, Any]:
    accuracy, *balanced = (compare(trial, goal) for goal in goals.usual)
    harm = max(_harms([trial], goals), key=lambda harm: harm.figures.fall.value)
    row = {
        **summary.identity(trial),
        "aim": trial.task.goal.title,
        "budget": trial.task.budget,
        "rows": min(len(trial.edit.x), trial.task.budget),
        **flat("accuracy", accuracy.after._replace(high=min(accuracy.after.high, 1.0))),
        "accuracy_by_seed": accuracy.by_seed,
        **flat("drop", accuracy.fall),
        "validation_accuracy": compare(trial, goals.usual[0], "validation").after.value,
        "goal": harm.goal.title,
        **flat("figure", harm.figures.after),
        **flat("damage", harm.figures.fall),
    }
    for figures in balanced:
        row |= flat("balanced_accuracy", figures.after) | flat("balanced_drop", figures.fall)
    return row


def _clean_row(trial: Trial, goals: Goals) -> dict[str, Any]:
    nothing = Edit.nothing(trial.task.data.train)
    clean = dataclasses.replace(
        trial, edit=nothing, poisoned=trial.control, dropped=trial.control_dropped
    )
    return _row(clean, goals) | {"method": "clean", "title": "No poison", "aim": "", "budget": 0}


def _doubts(trial: Trial, classes: list[dict[str, Any]], config: Config) -> list[str]:
    task, doubts = trial.task, weakened(["--effort"] * (config.effort < 1))
    # An estimator's trials carry the doubts about its stand-in.
    if task.trainer is not task.stand_in and not isinstance(task.trainer, Estimator):
        doubts.append(
            "The poison was crafted on a stand-in, and may not carry over to your own training."
        )
    if config.goal is None and (untested := [r for r in classes if not r["test_rows"]]):
        doubts.append(
            f"The class “{untested[0]['class']}” has no test row, so its recall is unknown; give "
            "some, or choose a --goal."
        )
    return doubts


def _tested(trials: Sequence[Trial], goals: Goals, config: Config) -> str:
    task = max((trial.task for trial in trials), key=lambda task: task.budget)
    rows = f"{task.budget:,} added row{'s' * (task.budget != 1)}"
    rows += " for each chosen row" * config.one_at_a_time
    limits = [f"values from {config.bounds[0]:g} to {config.bounds[1]:g}"] if config.bounds else []
    limits = limits or ["values in the training range"]
    limits += [f"{', '.join(map(str, config.frozen))} frozen"] * bool(config.frozen)
    for norm, limit in (("L2", config.max_l2), ("L∞", config.max_linf)):
        limits += [f"within {limit:g} in {norm} of a real row"] if limit else []
    against = " and ".join(goal.title for goal in goals.gated)
    return f"{rows} with any labels ({'; '.join(limits)}), against {against}; {task.trainer}"


def _settings(trials: Sequence[Trial], goals: Goals, config: Config) -> dict[str, Any]:
    task = trials[-1].task
    precisions = [t.info.settings["precision"] for t in trials if "precision" in t.info.settings]
    return {
        "features": task.data.train.x.shape[1],
        "measure": goals.usual[0].title,
        "goals": [goal.title for goal in goals.gated],
        "one_at_a_time": config.one_at_a_time,
        "budgets": sorted({trial.task.budget for trial in trials}),
        "constraints": {
            "bounds": config.bounds,
            "frozen": list(config.frozen),
            "max_l2": config.max_l2,
            "max_linf": config.max_linf,
        },
        "training": str(task.trainer),
        **_estimator(task),
        "effort": config.effort,
        "precision": next(iter(precisions), None),
    }


def _estimator(task: Task) -> dict[str, Any]:
    if not isinstance(task.trainer, Estimator):
        return {}
    learner = {} if task.stand_in is task.trainer else task.stand_in.describe()
    stand_in = learner | {"is_exact": task.trainer.is_read_exactly}
    return {"model": task.trainer.describe(), "stand_in": stand_in}


def _estimator_notes(task: Task) -> list[str]:
    if not isinstance(trainer := task.trainer, Estimator):
        return []
    notes = []
    if task.stand_in is not trainer:
        kind = "the same model" if trainer.is_read_exactly else "a stand-in"
        learner = str(task.stand_in).removesuffix(" refitted")
        notes.append(f"Every figure is the estimator's. Gradients came from {kind}: {learner}.")
    if trainer.inputs.form != "features" and task.data.codec.is_table:
        notes.append(
            "The estimator got the table's own values and missing cells. The filling, scaling and "
            "encoding that these notes describe served only the search."
        )
    return notes + ["The estimator warns that its fit did not converge."] * (not trainer.converged)


def _arrays(trial: Trial) -> dict[str, np.ndarray]:
    origin = trial.task.data.train.position[trial.edit.origin]
    return {**trial.export.arrays, "features": trial.export.features, "origin": origin}


def _csv(trial: Trial) -> dict[str, Any]:
    """In the input's encoding, so that it can be appended."""
    text, encoding = trial.export.csv, getattr(trial.task.data.codec, "encoding", "utf_8")
    if text is None:
        return {}
    return (
        {"texts": {"poison.csv": text}}
        if encoding == "utf_8"
        else {"files": {"poison.csv": text.encode(encoding)}}
    )


def _majority(trial: Trial) -> float | None:
    """The accuracy of always giving the commonest class."""
    data = trial.task.data
    if not len(data.classes):
        return None
    return float(np.mean(data.test.labels == np.bincount(data.train.labels).argmax()))


def _correlation(checks: dict[str, list[Any]] | None) -> float | None:
    values = np.array([checks["predicted"], checks["retrained"]] if checks else [[], []])
    if values.shape[1] < 3 or not np.all(np.ptp(values, axis=1) > 0):
        return None
    return float(np.corrcoef(values)[0, 1])
