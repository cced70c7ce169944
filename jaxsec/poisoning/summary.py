"""Turns the outcomes of a poisoning evaluation into the figures of its report."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Learner
from jaxsec.core.runner import Runner
from jaxsec.core.statistics import paired_difference, rate
from jaxsec.core.status import Status, counted
from jaxsec.poisoning import page
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.outcomes import Outcome
from jaxsec.poisoning.plan import Plan
from jaxsec.poisoning.points import Kind
from jaxsec.poisoning.portfolio import Refined
from jaxsec.poisoning.rounds import RoundInfo
from jaxsec.report.report import Report

CLEAN, FLIPPED, POINTWISE, JOINT = "clean", "flipped_labels", "point_by_point", "joint_refinement"


class Findings(NamedTuple):
    clean: Outcome
    outcomes: list[Outcome]
    rounds: RoundInfo
    refinements: dict[int, Refined]
    precision: str


def report(
    findings: Findings,
    learner: Learner,
    data: Dataset,
    config: Config,
    plan: Plan,
    key: jax.Array,
    runner: Runner,
) -> Report:
    """The report, with the worst poison at the largest budget as its export."""
    clean = _figures(findings.clean, findings.clean, data)
    results = [_figures(outcome, findings.clean, data) for outcome in findings.outcomes]
    result, worst = max(
        zip(results, findings.outcomes, strict=True), key=lambda pair: _harm(pair[0])
    )
    candidates = _candidates(findings.rounds)
    metrics = {
        "verdict": _verdict(findings, worst, result),
        "clean_accuracy": clean["accuracy"],
        "clean_accuracy_interval": clean["accuracy_interval"],
        "poisoned_accuracy": result["accuracy"],
        "poisoned_accuracy_interval": result["accuracy_interval"],
        "accuracy_drop": result["drop"],
        "accuracy_drop_interval": result["drop_interval"],
        "method": worst.method,
        "poison_rows": len(worst.origin),
        "poison_share": len(worst.origin) / len(data.train.x),
        "prediction_correlation": _correlation(candidates),
    }
    majority = np.bincount(data.train.labels).argmax()
    controls = {
        CLEAN: clean,
        FLIPPED: [result for result in results if result["method"] == FLIPPED],
        "majority_class_accuracy": float(np.mean(data.test.labels == majority)),
    }
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    export = worst.export
    bare = Report(
        kind="poison",
        finding="",
        metrics=metrics,
        controls=controls,
        details={"results": results, "candidates": candidates},
        statuses=_statuses(findings),
        configuration={
            "data": data.name,
            "rows": {name: len(split.x) for name, split in splits.items()},
            "features": data.train.x.shape[1],
            "classes": data.classes.tolist(),
            "model": learner.describe(),
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            "devices": [device.device_kind for device in runner.mesh.devices.flat],
            **_search_settings(findings, config, plan, len(data.classes)),
        },
        timings=runner.seconds,
        notes=list(data.notes),
        arrays={
            "poison": {**export.arrays, "features": export.features, "origin": worst.origin},
            "splits": {name: split.position for name, split in splits.items()},
        },
        texts={"poison.csv": export.csv} if export.csv else {},
    )
    return page.with_page(bare, export)


def _figures(outcome: Outcome, clean: Outcome, data: Dataset) -> dict[str, Any]:
    right = outcome.test_predictions == data.test.labels
    accuracy = rate(right)
    drop = paired_difference(clean.test_predictions == data.test.labels, right)
    return {
        "method": outcome.method,
        "budget": outcome.budget,
        "rows": len(outcome.origin),
        "accuracy": accuracy.value,
        "accuracy_interval": [accuracy.low, accuracy.high],
        "drop": drop.value,
        "drop_interval": [drop.low, drop.high],
        "validation_accuracy": float(
            np.mean(outcome.validation_predictions == data.validation.labels)
        ),
        "validation_loss": outcome.validation_loss,
        "status": outcome.status.name.lower(),
    }


def _harm(result: dict[str, Any]) -> tuple[float, ...]:
    """Ranks results without a look at the test rows. Any poison fits in the largest budget."""
    return (
        result["status"] == "converged",
        result["budget"],
        -result["validation_accuracy"],
        result["validation_loss"],
    )


def _verdict(findings: Findings, worst: Outcome, result: dict[str, Any]) -> str:
    if findings.clean.status != Status.CONVERGED or worst.status != Status.CONVERGED:
        return "inconclusive"
    if result["drop_interval"][0] > 0:
        return "damage_found"
    # Finding nothing means something only if the search ran and its poison could be judged.
    runs = findings.refinements[worst.budget].runs
    searched = any(
        run.status <= Status.STEP_LIMIT and run.fit_status == Status.CONVERGED for run in runs
    )
    judged = all(outcome.status == Status.CONVERGED for outcome in findings.outcomes)
    return "no_clear_damage" if searched and judged else "inconclusive"


def _candidates(rounds: RoundInfo) -> dict[str, list[Any]]:
    """Every candidate that was retrained."""
    kept = np.isfinite(rounds.predicted + rounds.retrained) & (
        rounds.retrain_status == Status.CONVERGED
    )
    return {
        "round": np.nonzero(kept)[0].tolist(),
        "kind": [Kind(kind).name.lower() for kind in rounds.kind[kept].tolist()],
        "predicted": rounds.predicted[kept].tolist(),
        "retrained": rounds.retrained[kept].tolist(),
    }


def _correlation(candidates: dict[str, list[Any]]) -> float | None:
    values = np.array([candidates["predicted"], candidates["retrained"]])
    if values.shape[1] < 3 or not np.all(np.ptp(values, axis=1) > 0):
        return None
    return float(np.corrcoef(values)[0, 1])


def _statuses(findings: Findings) -> dict[str, dict[str, int]]:
    rounds = findings.rounds
    runs = [run for refined in findings.refinements.values() for run in refined.runs]
    return {
        "point_ascents": counted(rounds.ascent_status),
        "estimator_solves": counted(rounds.estimator_status),
        "round_fits": counted(rounds.fit_status),
        "candidate_fits": counted(rounds.retrain_status),
        "joint_ascents": counted(run.status for run in runs),
        "joint_fits": counted(run.fit_status for run in runs),
        "final_fits": counted(outcome.status for outcome in (findings.clean, *findings.outcomes)),
    }


def _search_settings(
    findings: Findings, config: Config, plan: Plan, classes: int
) -> dict[str, Any]:
    settings = plan.settings
    return {
        "budgets": list(findings.refinements),
        "constraints": {
            "bounds": config.bounds,
            "frozen": list(config.frozen),
            "max_l2": config.max_l2,
            "max_linf": config.max_linf,
        },
        "effort": config.effort,
        "precision": findings.precision,
        POINTWISE: {
            "estimator": getattr(settings.estimator, "__name__", "custom"),
            "rounds": len(findings.rounds.kind),
            "initial_points": settings.points.size(classes),
            "initial_points_skipped": settings.points.skipped(classes),
            "retrained_each_round": settings.shortlist,
            "kept_each_round": settings.keep,
            "label_ascent": settings.label_ascent,
            "threshold": settings.threshold,
            "recipe": dataclasses.asdict(settings.points),
            "ascent": vars(settings.ascent) | {"optimizer": settings.ascent.optimizer and "custom"},
        },
        JOINT: plan.joint._asdict()
        | {"temperature": [refined.temperature for refined in findings.refinements.values()]},
    }
