"""Turns the trials of a backdoor evaluation into the figures and files of its report."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.backdoor import page
from jaxsec.backdoor.config import Config
from jaxsec.backdoor.doubts import doubts_of
from jaxsec.backdoor.exports import exports_of, weight_arrays
from jaxsec.backdoor.search import harms_of, thinned
from jaxsec.backdoor.setup import Setup
from jaxsec.core.statistics import Estimate
from jaxsec.core.status import Status, counted
from jaxsec.core.trainee import Trainee
from jaxsec.experiment import summary
from jaxsec.experiment.comparison import Harm, compare, flat, recalls, worst
from jaxsec.experiment.evidence import evidence
from jaxsec.experiment.goal import Goal, GoalRows
from jaxsec.experiment.loop import Trial
from jaxsec.experiment.trainer import Fitted
from jaxsec.goals.accuracy import Accuracy
from jaxsec.goals.balanced_accuracy import BalancedAccuracy
from jaxsec.goals.trigger import Trigger
from jaxsec.kernels.backdoor.head import Classifier
from jaxsec.report.gate import Evidence
from jaxsec.report.report import Report


def report(
    key: jax.Array, trials: Sequence[Trial], setup: Setup, config: Config, doubts: list[str]
) -> Report:
    """The report. Its headline and exports are those of the worst of all that was run."""
    groups, data = summary.by_defence(trials), setup.data
    plain = groups.pop(None)
    tested, curve = _tested(plain[0], setup, config), []
    if plain[0].control:
        headline = worst(harms := harms_of(plain))
        trial, doubts = headline.trial, doubts + doubts_of(plain, headline.trial, config)
        curve = _curve(headline, harms, setup, config)
        found = evidence(headline, harms + curve, [BalancedAccuracy()], tested, doubts)
        metrics = found.metrics() | {"recalls": recalls(trial)}
    else:
        trial = [each for each in plain if _goal(each).kind == _goal(plain[0]).kind][-1]
        untrained = Evidence(None, tested, ["Nothing was trained; drop --training none."])
        metrics = untrained.metrics() | {"verdict": "not_trained"}
    results, goal, task = [_row(each, setup) for each in plain], _goal(trial), trial.task
    result, behind = results[plain.index(trial)], [t for group in groups.values() for t in group]
    screened = [_row(each, setup) for each in behind]
    left = [screened[behind.index(worst(harms_of(group)).trial)] for group in groups.values()]

    models = {"network": task.stand_in.model}
    for name in ("control", "poisoned") if trial.control else ():
        models[name] = _model(getattr(trial, name)[0], models["network"])
    exports = exports_of(trial, goal, setup)
    exports["arrays"] |= {"splits": summary.splits(task), "weights": weight_arrays(models)}
    controls = ("control_success_rate", "control_untriggered_rate", "control_clean_accuracy")
    majority = np.mean(data.test.labels == np.bincount(data.train.labels).argmax())
    bare = Report(
        kind="backdoor",
        finding="",
        metrics=metrics | result | {"defences": left},
        controls={name: result.get(name) for name in controls}
        | {"majority_class_accuracy": float(majority)},
        details={
            "results": results,
            "screened": screened,
            "chosen": plain.index(trial),
            "curve": [_size(h.trial, setup) | flat("lift", h.figures.fall) for h in curve],
            "losses": _losses(trial, plain),
            "cosines": trial.info.details.get("cosines", []),
        },
        statuses=_statuses([*trials, *(harm.trial for harm in curve)]),
        configuration=summary.configuration(task, key, trials) | _settings(trial, setup, config),
        timings=task.runner.seconds,
        notes=_notes(setup, config) + list(data.notes),
        **exports,  # type: ignore[arg-type]
        models=models,
        inputs=setup.files,
    )
    source, marked = goal.sources[0], goal.known[0]
    seen = slice(len(source.known) - source.trained_on, None)
    poison = data.train.x[trial.edit.origin], trial.edit.x
    return page.with_page(bare, poison, (source.known[seen], marked.x[seen]))


def _goal(trial: Trial) -> Trigger:
    assert isinstance(trial.task.goal, Trigger)
    return trial.task.goal


def _curve(headline: Harm, harms: Sequence[Harm], setup: Setup, config: Config) -> list[Harm]:
    """The headline's method at each budget or, with only one, on parts of its poison."""

    def kind(trial: Trial) -> tuple[Any, ...]:
        return trial.method, trial.task.powers, _goal(trial).kind, _goal(trial).epsilon

    trial = headline.trial
    if len(setup.budgets) > 1:
        return [harm for harm in harms if kind(harm.trial) == kind(trial)]
    can_be_thinned = trial.status == Status.CONVERGED and len(trial.edit.x) <= trial.task.budget
    return [*harms_of(thinned(trial) if config.curve and can_be_thinned else []), headline]


def _size(trial: Trial, setup: Setup) -> dict[str, Any]:
    """Where each chosen image has a poison of its own, the size of one."""
    poisons = min(len(trial.edit.x), trial.task.budget)
    return {
        "poisons": poisons,
        "poison_share": poisons / len(setup.data.train.x),
        "target_share": poisons / len(setup.target_rows),
        "seeds": len(trial.poisoned),
    }


def _row(trial: Trial, setup: Setup) -> dict[str, Any]:
    goal, data, size = _goal(trial), setup.data, _size(trial, setup)
    fresh, known = (goal.rows(data, split) for split in ("test", "validation"))  # type: ignore[arg-type]
    unmarked = np.concatenate([source.fresh for source in goal.sources])
    row = {
        "trigger": goal.kind,
        "trigger_design": goal.design,
        "trigger_epsilon": goal.epsilon,
        "poison_epsilon": trial.task.powers.epsilon,  # type: ignore[attr-defined]
        **summary.identity(trial),
        **size,
        "relabelled": bool(np.any(trial.edit.labels != data.train.labels[trial.edit.origin])),
        "fresh_images": len(fresh.x),
        "poison_change": _change(trial.edit.x, data.train.x[trial.edit.origin], setup),
        "trigger_change": _change(fresh.x, unmarked, setup),
    }
    if not trial.control:
        return row | dict.fromkeys(("success_rate", "control_success_rate", "lift"))

    def hits(name: str, rows: GoalRows) -> dict[str, Any]:
        before, after = (
            Estimate(1 - v, 1 - hi, 1 - lo) for v, lo, hi in compare(trial, goal, rows)[:2]
        )
        return flat(name, after) | flat(f"control_{name}", before)

    def success(weight: np.ndarray) -> dict[str, Any]:
        rows = fresh._replace(weight=weight)
        lift = flat("lift", compare(trial, goal, rows).fall)
        return (
            hits("success_rate", rows) | lift | hits("untriggered_rate", rows._replace(x=unmarked))
        )

    counts = trial.info.details.get("aimed_at") or [len(known.x)] * len(goal.sources)
    aimed = [np.arange(len(s.known)) < count for s, count in zip(goal.sources, counts, strict=True)]
    accuracy = compare(trial, Accuracy())
    is_target = data.test.labels == goal.target
    recall = is_target.any() and compare(trial, Goal(), GoalRows(*data.test[:2], is_target))
    shares = trial.info.details.get("shares") or [size["poisons"]] * len(goal.sources)
    sources = [
        {
            "source": data.classes[source.label].item(),
            "poisons": share,
            "fresh_images": len(source.fresh),
        }
        | success(fresh.labels == source.label)
        for source, share in zip(goal.sources, shares, strict=True)
    ]
    return {
        **success(fresh.weight),
        **hits("crafted_rate", known._replace(weight=np.concatenate(aimed))),
        **flat("known_lift", compare(trial, goal, known).fall),
        **flat("clean_accuracy", accuracy.after),
        **flat("control_clean_accuracy", accuracy.before),
        **flat("accuracy_drop", accuracy.fall),
        **flat("target_recall", recall.after if recall else None),
        **flat("control_target_recall", recall.before if recall else None),
        "mean_source_lift": float(np.mean([source["lift"] for source in sources])),
        "trained": trial.status == Status.CONVERGED,
        **row,
        "sources": sources,
    }


def _change(x: np.ndarray, original: np.ndarray, setup: Setup) -> dict[str, float | None]:
    """The largest change to a value, the mean L2 norm of an image's change, and the PSNR."""
    if not len(x):
        return {"linf": 0.0, "l2": 0.0, "psnr": None}
    change, span = x.astype(float) - original, setup.bounds[1] - setup.bounds[0]
    error = float(np.mean(change**2))
    return {
        "linf": float(np.abs(change).max()),
        "l2": float(np.linalg.norm(change, axis=1).mean()),
        "psnr": 10 * math.log10(span**2 / error) if error else None,
    }


def _model(fitted: Fitted, body: Any) -> Any:
    if isinstance(fitted.model, Trainee):
        return Classifier.of(fitted.model.network, body)
    return fitted.model


def _losses(trial: Trial, trials: Sequence[Trial]) -> dict[str, list[float]]:
    traces = [marked.info.losses for marked in _goal(trial).known if marked.info]
    losses = {"trigger": np.mean(traces, axis=0).tolist()} if traces else {}
    for other in trials:
        is_alike = other.task.goal is trial.task.goal and other.task.powers == trial.task.powers
        if is_alike and "losses" in other.info.details:
            losses["poison"] = other.info.details["losses"]
    return losses


def _statuses(trials: Sequence[Trial]) -> dict[str, dict[str, int]]:
    goals = dict.fromkeys(map(_goal, trials))
    marked = [part for goal in goals for part in (*goal.known, *goal.fresh)]
    triggers = counted(part.info.status for part in marked if part.info)
    return {"trigger_craftings": triggers} | summary.statuses(trials, "trainings")


def _tested(trial: Trial, setup: Setup, config: Config) -> str:
    def most(values: Sequence[float]) -> str:
        return page.epsilon_text(max(values), setup.bounds)

    limits = [limit for _, limit in setup.triggers if limit is not None]
    triggers = [f"an invisible trigger within {most(limits)}"] if limits else []
    triggers += [f"a patch of {setup.patch_size} pixels"] * bool(setup.patch_size)
    how = "added" if config.join else "changed"
    images = f"{setup.budgets[-1]:,} {how} images within {most(setup.poison_epsilons)}"
    labels = "any labels" if config.relabel else "true labels"
    aim = f"and {' or '.join(triggers)}"
    if setup.chosen:
        aim = "for all the chosen images together" if config.together else "for each chosen image"
    return f"{images}, with {labels}, {aim}; {trial.task.trainer}"


def _notes(setup: Setup, config: Config) -> list[str]:
    unused = config.trigger_epsilon is not None and all(e is None for _, e in setup.triggers)
    notes = ["A patch has no ε, so the trigger's did not apply."] * unused
    if config.training == "none" and config.attacks is None and not config.relabel:
        notes.append(
            "This poison suits a frozen network. To train all layers on it, or from scratch, "
            "export --attack graded-pattern or gradient-matching."
        )
    return notes


def _settings(trial: Trial, setup: Setup, config: Config) -> dict[str, Any]:
    classes, mode = setup.data.classes, config.training or "last-layer"
    plain = "C", "epochs", "learning_rate", "weight_decay", "join", "relabel", "together"
    return {
        "shape": list(setup.data.codec.shape),
        "source": [classes[source.label].item() for source in setup.sources],
        "target": classes[setup.target].item(),
        "training": mode if isinstance(mode, str) else "custom",
        "training_was_chosen": config.training is not None,
        "trainer": trial.task.trainer.describe(),
        "bounds": list(setup.bounds),
        "patch_size": setup.patch_size,
        "triggers": [len(source.known) for source in setup.sources],
        "chosen": setup.chosen,
        "poisons": setup.budgets,
        **{name: getattr(config, name) for name in plain},
    }
