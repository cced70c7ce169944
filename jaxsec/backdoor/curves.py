"""The charts of a backdoor report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsec.report.blocks import Chart, Section, Series
from jaxsec.report.report import Report


def lifts(report: Report) -> list[Section]:
    """The lift against the number of poisons, and against each ε that varies."""
    return [*_by_count(report), *_by_epsilon(report, "trigger"), *_by_epsilon(report, "poison")]


def searches(report: Report) -> list[Section]:
    """How the crafting of the headline's images went."""
    traces = (
        (
            "Crafting, step by step",
            "The mean squared distance, in feature space, from each image to its partner.",
            "Loss",
            report.details["losses"],
        ),
        (
            "Gradient matching, step by step",
            "How closely the poison's training gradient follows the one that the attacker wants.",
            "Cosine",
            {"poison": report.details["cosines"]},
        ),
    )
    return [
        Section(title, text, Chart("trace", "Step", label, series))
        for title, text, label, values in traces
        if (series := _traces(values))
    ]


def _traces(values: dict[str, list[float]]) -> list[Series]:
    known = {name: own for name, own in values.items() if own and np.isfinite(own).all()}
    return [Series(name.title(), list(range(len(own))), own) for name, own in known.items()]


def _by_count(report: Report) -> list[Section]:
    points = report.details["curve"]
    if len(points) < 2:
        return []
    shares = ", ".join(f"{point['target_share']:.0%}" for point in points)
    text = f"The marked numbers are {shares} of the target class. "
    if len(report.configuration["poisons"]) > 1:
        text += "The starred method was run for each."
    else:
        text += (
            "The smaller ones are parts of the starred poison, trained on once. Poison that is "
            "crafted for them may do more; give --poisons a list for that."
        )
    series = _series(report.metrics["title"], [point["poisons"] for point in points], points)
    chart = Chart("lines", "Poisons", "Lift, points", [series])
    return [Section("Lift against the number of poisons", text, chart)]


def _by_epsilon(report: Report, varied: str) -> list[Section]:
    held, name = "poison" if varied == "trigger" else "trigger", f"{varied}_epsilon"
    scale, unit = (255, " × 255") if report.configuration["bounds"] == [0, 1] else (1, "")
    same = "trigger", "poisons", f"{held}_epsilon"
    alike = [
        result
        for result in report.details["results"]
        if result["trained"] and all(result[key] == report.metrics[key] for key in same)
    ]
    if len({result[name] for result in alike}) < 2:
        return []
    series = [
        _series(title, [round(scale * result[name], 6) for result in own], own)
        for title in dict.fromkeys(result["title"] for result in alike)
        if (own := [result for result in alike if result["title"] == title])
    ]
    text = f"The {held} is as in the starred row. Only the marked values were measured."
    chart = Chart("lines", f"ε of the {varied}{unit}", "Lift, points", series)
    return [Section(f"Lift against the {varied}'s ε", text, chart)]


def _series(name: str, x: list[float], results: Sequence[dict[str, Any]]) -> Series:
    y, low, high = 100 * np.array([[row["lift"], *row["lift_interval"]] for row in results]).T
    return Series(name, x, y.tolist(), low.tolist(), high.tolist())
