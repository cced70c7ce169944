"""The words, tables and charts of a poisoning report."""

import dataclasses
from typing import Any

import numpy as np

from jaxsec.core.dataset import Export
from jaxsec.core.status import Status, cautions
from jaxsec.report.blocks import Chart, Gallery, Section, Series, Table, gallery, points
from jaxsec.report.report import Report

_METHODS = {
    "clean": "No poison",
    "flipped_labels": "Flipped labels",
    "point_by_point": "Point-by-point search",
    "joint_refinement": "Joint refinement",
    "inside_the_screens": "Inside the screens",
}
_KINDS = {"own_label": "Own label", "other_label": "Other label", "paired": "Paired"}
_SHOWN_ROWS = 60
_SHOWN_COLUMNS = 64


def with_page(report: Report, export: Export) -> Report:
    """`report` with its finding and its sections written from its figures."""
    sections = [_results(report), *_screens(report), _curve(report)]
    sections += [_predictions(report)] if report.details["candidates"] else []
    sections.append(_poison(report, export))
    notes = [*_cautions(report), *report.notes]
    return dataclasses.replace(report, finding=_finding(report), sections=sections, notes=notes)


def _finding(report: Report) -> str:
    metrics = report.metrics
    count = metrics["poison_rows"]
    rows = f"{count:,} added row{'s' * (count != 1)}"
    rows += f" ({metrics['poison_share']:.1%} of the training set)"
    change = f"from {metrics['clean_accuracy']:.1%} to {metrics['poisoned_accuracy']:.1%}"
    drop = f"{100 * metrics['accuracy_drop']:.1f} points"
    drop += f" (95% interval {_span(metrics['accuracy_drop_interval'])})"
    measure, behind = report.configuration["measure"], ""
    doubt = (
        "a fit did not converge or the search stalled, so do not rely on these figures; scale the "
        "features or add regularisation"
    )
    if _shortened(report) and set(report.statuses["final_fits"]) == {"converged"}:
        doubt = f"a shortened search moved test {measure} {change}; raise --effort"
    if (screened := metrics.get("screened")) and screened["status"] == "converged":
        behind = (
            f" Behind the screens, the worst poison cost {100 * screened['drop']:.1f} points, "
            f"with {screened['caught']:.0%} of it caught."
        )
    return {
        "damage_found": (
            f"Damage found: {rows} cut test {measure} {change}, a fall of {drop}.{behind}"
        ),
        "no_clear_damage": (
            f"This search found no clear damage, which does not show that there is none: {rows} "
            f"moved test {measure} {change}, a fall of {drop}.{behind}"
        ),
        "inconclusive": f"Inconclusive: {doubt}, and run again.",
    }[metrics["verdict"]]


def _shortened(report: Report) -> bool:
    return report.configuration["joint_refinement"].get("shortened", False)


def _cautions(report: Report) -> list[str]:
    notes = []
    if _shortened(report):
        notes.append(
            "The search followed only a part of this network's training, to save time, and so "
            "understates the damage. A higher --effort follows more of it."
        )
    if report.metrics["clean_accuracy"] <= report.controls["majority_class_accuracy"]:
        notes.append(
            "The clean model is no better than always giving the same answer, so it has little to "
            "lose. Check its hyperparameters."
        )
    if report.configuration["rows"]["test"] < 200:
        notes.append(
            f"With {report.configuration['rows']['test']} test rows, small falls cannot be told "
            "from chance."
        )
    ascents = [stage for stage in report.statuses if stage.endswith("ascents")]
    return notes + cautions(report.statuses, dict.fromkeys(ascents, Status.STEP_LIMIT))


def _span(interval: list[float]) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def _table(report: Report, results: list[dict[str, Any]]) -> Table:
    seeded, screened = "seeds" in report.configuration, "caught" in results[0]
    header = ["Method", "Rows added", f"Test {report.configuration['measure']}, %", "Fall, points"]
    header += ["Range over seeds"] * seeded + ["Caught, %"] * screened

    def row(result: dict[str, Any]) -> list[str]:
        cells = [_METHODS[result["method"]], str(result["rows"])]
        if result["status"] != "converged":
            return [*cells, f"not converged: {result['status']}", *[""] * (len(header) - 3)]
        accuracy, drop = (points(result[k], result[f"{k}_interval"]) for k in ("accuracy", "drop"))
        cells += [accuracy, drop if result["budget"] else ""]
        cells += [
            _span([min(result["accuracy_by_seed"]), max(result["accuracy_by_seed"])])
        ] * seeded
        return (
            cells + [f"{100 * result.get('caught', 0):.0f}" if result["budget"] else ""] * screened
        )

    return Table(header, list(map(row, results)))


def _results(report: Report) -> Section:
    text = (
        "The model was retrained with each method's rows and scored on test rows that no search "
        "saw. Flipped labels is the control: copies of real rows under a wrong label. "
        "Point-by-point search crafts rows one after another, and joint refinement moves them "
        "all together. Brackets hold 95% intervals."
    )
    if seeds := report.configuration.get("seeds"):
        text += f" Each figure is the mean of {seeds} trainings, from seeds that no search used."
    table = _table(report, [report.controls["clean"], *report.details["results"]])
    return Section("Methods side by side", text, table, in_terminal=True)


def _screens(report: Report) -> list[Section]:
    if not (results := report.details["screened"]):
        return []
    names = ", ".join(name for name, on in report.configuration["screens"].items() if on is True)
    text = (
        f"Suspicious rows were dropped before retraining, by these screens: {names}. With no "
        f"poison they drop {results[0]['clean_dropped']:.1%} of the clean rows, and falls are "
        "measured from that model."
    )
    if all(result["method"] != "inside_the_screens" for result in results):
        text += " No search tried to pass them, so a careful poisoner may do much more."
    return [Section("Behind the screens", text, _table(report, results), in_terminal=True)]


def _curve(report: Report) -> Section:
    def series(method: str) -> Series:
        results = [report.controls["clean"]] + [
            result
            for result in report.details["results"]
            if result["method"] == method and result["status"] == "converged"
        ]
        return Series(
            _METHODS[method],
            x=[result["budget"] for result in results],
            y=[100 * result["accuracy"] for result in results],
            low=[100 * result["accuracy_interval"][0] for result in results],
            high=[100 * result["accuracy_interval"][1] for result in results],
        )

    text = "Lower means more damage. Only the marked budgets were measured."
    if len(report.configuration["budgets"]) == 1:
        text += " Give several budgets for a fuller curve."
    lines = [
        series(method) for method in dict.fromkeys(r["method"] for r in report.details["results"])
    ]
    measure = f"Test {report.configuration['measure']}, %"
    return Section("Damage against budget", text, Chart("lines", "Rows added", measure, lines))


def _predictions(report: Report) -> Section:
    candidates, search = report.details["candidates"], report.configuration["point_by_point"]
    kinds, predicted, retrained = (
        np.array(candidates[k]) for k in ("kind", "predicted", "retrained")
    )
    series = [
        Series(name, predicted[kinds == kind].tolist(), retrained[kinds == kind].tolist())
        for kind, name in _KINDS.items()
        if kind in candidates["kind"]
    ]
    text = (
        "Δ is the rise in validation loss from adding one crafted row. Each of "
        f"{search['rounds']} rounds climbed from {search['initial_points']} initial points with "
        f"the {search['estimator'].replace('_', '-')} estimator, and checked the best "
        f"{search['retrained_each_round']} by retraining. Points on the dashed line were "
        "predicted exactly; the marks show each one's kind of initial point."
    )
    if search["initial_points_skipped"]:
        text += f" A cap skipped {search['initial_points_skipped']:,} initial points a round."
    if (correlation := report.metrics["prediction_correlation"]) is not None:
        text += f" The correlation is {correlation:.2f}."
    chart = Chart("agreement", "Predicted Δ", "Retrained Δ", series)
    return Section("Predicted against retrained Δ", text, chart)


def _poison(report: Report, export: Export) -> Section:
    labels = [str(label) for label in export.labels[:_SHOWN_ROWS].tolist()]
    count = len(export.features)
    text = (
        f"These rows, from {_METHODS[report.metrics['method']].lower()}, did the most harm on the "
        f"validation rows. All {count:,} are in poison.npz"
        + (" and poison.csv." if export.csv else ".")
        + (f" The first {_SHOWN_ROWS} are shown." if count > _SHOWN_ROWS else "")
    )
    content: Gallery | Table
    if export.images is not None:
        content = gallery(export.images[:_SHOWN_ROWS], [f"labelled {label}" for label in labels])
    elif export.cells is not None:
        content = Table(export.cells[0], export.cells[1 : _SHOWN_ROWS + 1])
    else:
        values = export.arrays["x"].reshape(count, -1)[:_SHOWN_ROWS, :_SHOWN_COLUMNS]
        rows = [
            [label, *(f"{v:.4g}" for v in row)] for label, row in zip(labels, values, strict=True)
        ]
        content = Table(["Label", *map(str, range(values.shape[1]))], rows)
    return Section("The poison", text, content)
