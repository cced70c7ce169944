"""Turns the outcomes of a poisoning evaluation into the figures of its report."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsec.core.dataset import Dataset, Split
from jaxsec.core.statistics import over_seeds, paired_difference, rate
from jaxsec.core.status import Status, counted
from jaxsec.poisoning import page
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.inputs import targets_of
from jaxsec.poisoning.outcomes import CLEAN, FLIPPED, JOINT, Findings, Outcome
from jaxsec.report.report import Report
from jaxsec.runtime.runner import Runner


def report(
    findings: Findings, data: Dataset, config: Config, key: jax.Array, runner: Runner
) -> Report:
    """The report, with the worst poison at the largest budget as its export."""
    clean = _figures(findings.clean, findings.clean, data)
    results = [_figures(outcome, findings.clean, data) for outcome in findings.outcomes]
    screened = [_figures(outcome, findings.screened[0], data) for outcome in findings.screened]
    result, worst = _worst(results, findings.outcomes)
    candidates = findings.candidates
    verdict = _verdict(findings, worst, result)
    # A shortened search may find a small fall where a full one would find a large one.
    can_gate = verdict != "inconclusive" and not findings.settings[JOINT].get("shortened")
    metrics = {
        "verdict": verdict,
        "damage": result["drop"] if can_gate else None,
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
    exports = {"poison": worst}
    if screened:
        behind, exports["screened-poison"] = _worst(screened[1:], findings.screened[1:])
        metrics["screened"] = behind | {"clean_accuracy": screened[0]["accuracy"]}
    every_fit = findings.clean, *findings.outcomes, *findings.screened
    statuses = findings.statuses | {"final_fits": [outcome.status for outcome in every_fit]}
    # The best that a model can do without looking at the features.
    blind = np.bincount(data.train.labels).argmax() if len(data.classes) else 0
    controls = {
        CLEAN: clean,
        FLIPPED: [result for result in results if result["method"] == FLIPPED],
        "majority_class_accuracy": float(_scores(np.array([[blind]]), data.test, data).mean()),
    }
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    export = worst.export
    bare = Report(
        kind="poison",
        finding="",
        metrics=metrics,
        controls=controls,
        details={"results": results, "screened": screened, "candidates": candidates},
        statuses={stage: counted(codes) for stage, codes in statuses.items()},
        configuration={
            "data": data.name,
            "rows": {name: len(split.x) for name, split in splits.items()},
            "features": data.train.x.shape[1],
            "classes": data.classes.tolist(),
            "measure": "accuracy" if len(data.classes) else "R²",
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            "devices": [device.device_kind for device in runner.mesh.devices.flat],
            "budgets": sorted({result["budget"] for result in results}),
            "constraints": {
                "bounds": config.bounds,
                "frozen": list(config.frozen),
                "max_l2": config.max_l2,
                "max_linf": config.max_linf,
            },
            "screens": config.screens and dataclasses.asdict(config.screens),
            "effort": config.effort,
            **findings.settings,
        },
        timings=runner.seconds,
        notes=list(data.notes),
        arrays={
            name: {**o.export.arrays, "features": o.export.features, "origin": o.origin}
            for name, o in exports.items()
        }
        | {"splits": {name: split.position for name, split in splits.items()}},
        texts={"poison.csv": export.csv} if export.csv else {},
    )
    return page.with_page(bare, export)


def _scores(predictions: np.ndarray, split: Split, data: Dataset) -> np.ndarray:
    """`[seeds, rows]`, with a mean that is the accuracy or, for a numeric target, R²."""
    if len(data.classes):
        return predictions == split.labels
    truth = targets_of(split.labels, data)[:, 0]
    return 1 - (predictions - truth) ** 2 / (truth.var() or 1)


def _figures(outcome: Outcome, clean: Outcome, data: Dataset) -> dict[str, Any]:
    before, after = (_scores(o.test_predictions, data.test, data) for o in (clean, outcome))
    if len(after) == 1:
        accuracy, drop = rate(after[0]), paired_difference(before[0], after[0])
    else:
        accuracy, drop = over_seeds(after), over_seeds(before.astype(float) - after)
    validation = _scores(outcome.validation_predictions, data.validation, data)
    figures = {
        "method": outcome.method,
        "budget": outcome.budget,
        "rows": len(outcome.origin),
        "accuracy": accuracy.value,
        "accuracy_interval": [accuracy.low, min(accuracy.high, 1.0)],
        "accuracy_by_seed": after.mean(axis=1).tolist(),
        "drop": drop.value,
        "drop_interval": [drop.low, drop.high],
        "validation_accuracy": float(validation.mean()),
        "validation_loss": outcome.validation_loss,
        "status": outcome.status.name.lower(),
    }
    if outcome.caught is not None:
        figures |= {"caught": outcome.caught, "clean_dropped": outcome.clean_dropped}
    return figures


def _worst(
    results: list[dict[str, Any]], outcomes: list[Outcome]
) -> tuple[dict[str, Any], Outcome]:
    return max(zip(results, outcomes, strict=True), key=lambda pair: _harm(pair[0]))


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
    judged = all(outcome.status == Status.CONVERGED for outcome in findings.outcomes)
    return "no_clear_damage" if findings.searched and judged else "inconclusive"


def _correlation(candidates: dict[str, list[Any]]) -> float | None:
    values = np.array([candidates.get("predicted", []), candidates.get("retrained", [])])
    if values.shape[1] < 3 or not np.all(np.ptp(values, axis=1) > 0):
        return None
    return float(np.corrcoef(values)[0, 1])
