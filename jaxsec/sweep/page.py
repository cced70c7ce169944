"""The words, curves and heat map of a sweep's report."""

import dataclasses
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from jaxsec.report import Report
from jaxsec.report.blocks import Chart, HeatMap, Section, Series, Table
from jaxsec.sweep.chunks import NO_MEMORY
from jaxsec.sweep.grid import label
from jaxsec.sweep.tally import PAIR, Spread, Tally

_SHOWN_VALUES, _SHOWN_ERRORS = 50, 5


def with_page(report: Report, tally: Tally) -> Report:
    """`report` with its finding and its sections written from the tally."""
    metric = str(tally.metric).replace("_", " ")
    sections = [*_heat_map(tally, metric), *_more_points(tally, report, metric)]
    sections += [
        _axis(axis, spreads, metric)
        for axis, spreads in tally.by_axis.items()
        if len(spreads) > 1 and not (axis in PAIR and tally.by_pair)
    ]
    counts = [[name, f"{count:,}"] for name, count in report.statuses["rows"].items()]
    text = "Rows that failed or stalled are counted here, and left out of every figure above."
    sections.append(Section("How the rows ended", text, Table(["Status", "Rows"], counts), True))
    notes = [f"{n:,} failed: {error}" for error, n in tally.errors.most_common(_SHOWN_ERRORS)]
    table = "table.csv has" if len(report.table) == 1 else "The files in table/ have"
    notes.append(f"{table} every row. The highest of many noisy results overstates a little.")
    if any(error.startswith(NO_MEMORY) for error in tally.errors):
        notes.append("Run the sweep again to retry the rows that ran out of memory.")
    if "point" in tally.columns:
        notes.append(
            "For poisoning, a score is the predicted rise in loss from adding that one row."
        )
    finding = _finding(report, tally, metric)
    return dataclasses.replace(report, finding=finding, sections=sections, notes=notes)


def _finding(report: Report, tally: Tally, metric: str) -> str:
    metrics = report.metrics
    rows = f"{metrics['rows']:,} {'initial points' if 'point' in tally.columns else 'evaluations'}"
    unusable = f" {metrics['unusable_rows']:,} gave no usable result." * bool(
        metrics["unusable_rows"]
    )
    if metrics["highest"] is None:
        what = metric if tally.metric else "result"
        return (
            f"Inconclusive: none of the {rows} gave a usable {what}; the notes and table say why."
        )
    axes = [*report.configuration["grid"], *["point"] * ("point" in tally.columns)]
    place = ", ".join(f"{axis} {label(tally.worst_row[axis])}" for axis in axes)
    place = place and f", at {place}"
    opening = {
        "damage_found": f"Damage found in {tally.damage_found:,} of {rows}",
        "no_clear_damage": f"No clear damage in {rows}, which does not show that there is none",
        "inconclusive": f"Inconclusive over {rows}",
        "measured": f"Measured {rows}",
    }[metrics["verdict"]]
    return (
        f"{opening}. The highest {metric} was {metrics['highest']:.4g}{place}, "
        f"and the mean {metrics['mean']:.4g}.{unusable}"
    )


def _number(text: str) -> float | None:
    try:
        return float(Fraction(text.removesuffix("%")))
    except (ValueError, ZeroDivisionError):
        return None


def _ordered(values: Iterable[str]) -> list[str]:
    return sorted(set(values), key=lambda value: (_number(value) is None, _number(value), value))


def _axis(axis: str, spreads: dict[str, Spread], metric: str) -> Section:
    values, title = _ordered(spreads), f"{metric.capitalize()} by {axis}"
    numbers = [number for value in values if (number := _number(value)) is not None]
    units = {" (%)" * value.endswith("%") for value in values}
    if len(numbers) == len(values) and len(units) == 1 and axis not in ("seed", *PAIR):
        mean, low, high = (
            [float(getattr(spreads[value], name)) for value in values]
            for name in ("mean", "low", "high")
        )
        chart = Chart(
            "lines", axis + units.pop(), metric, [Series("Mean", numbers, mean, low, high)]
        )
        return Section(title, "The band runs from the lowest row to the highest.", chart)
    highest = sorted(values, key=lambda value: -spreads[value].high)[:_SHOWN_VALUES]
    rows = [
        [value, f"{s.count:,}", *(f"{figure:.4g}" for figure in (s.high, s.mean, s.low))]
        for value, s in zip(highest, map(spreads.__getitem__, highest), strict=True)
    ]
    text = f"Highest first; {len(rows)} of {len(values):,} values are shown."
    return Section(title, text, Table([axis, "Rows", "Highest", "Mean", "Lowest"], rows))


def _heat_map(tally: Tally, metric: str) -> list[Section]:
    if not tally.by_pair:
        return []
    worst_first = sorted(tally.by_pair, key=lambda pair: -tally.by_pair[pair].mean)
    sources, targets = (
        _ordered(list(dict.fromkeys(side))[:_SHOWN_VALUES])
        for side in zip(*worst_first, strict=True)
    )
    values = [
        [s.mean if (s := tally.by_pair.get((source, target))) else None for target in targets]
        for source in sources
    ]
    text = f"The mean {metric} of each pair. Darker means more damage, and blank no result."
    return [
        Section("Source against target", text, HeatMap(" \\ ".join(PAIR), sources, targets, values))
    ]


def _more_points(tally: Tally, report: Report, metric: str) -> list[Section]:
    if not tally.best_by_points:
        return []
    powers = sorted(tally.best_by_points)
    counts = np.minimum(2.0 ** np.array(powers), report.configuration["points"])
    best = np.maximum.accumulate([tally.best_by_points[power] for power in powers])
    series = Series("Best so far", np.log10(counts).tolist(), best.tolist())
    text = "Where the curve is flat, more initial points found nothing better."
    chart = Chart("lines", "Initial points, as a power of ten", metric, [series])
    return [Section("What more points bought", text, chart)]
