"""The words, tables and charts of a poisoning report."""

import dataclasses
from typing import Any

import numpy as np

from jaxsec.core.dataset import Export
from jaxsec.core.status import Status, cautions
from jaxsec.experiment.summary import finding, recall_section, span
from jaxsec.report.blocks import Chart, Gallery, Section, Series, Table, gallery, points
from jaxsec.report.report import Report

_KINDS = {"own_label": "Own label", "other_label": "Other label", "paired": "Paired"}
_SHOWN_ROWS = 60
_SHOWN_COLUMNS = 64


def with_page(report: Report, export: Export, title: str) -> Report:
    """`report` with its finding and its sections written from its figures."""
    sections = [_results(report), *recall_section(report.metrics["recalls"]), *_defences(report)]
    sections += [_curve(report), *_predictions(report), _poison(report, export, title)]
    notes = [*_cautions(report), *report.notes]
    return dataclasses.replace(report, finding=_finding(report), sections=sections, notes=notes)


def _finding(report: Report) -> str:
    metrics = report.metrics
    count = metrics["poison_rows"]
    rows = f"{count:,} added row{'s' * (count != 1)}"
    rows += f" ({metrics['poison_share']:.1%} of the training set)"
    rows += " for each chosen row" * report.configuration["one_at_a_time"]
    title = (
        metrics["goal_title"]
        if "chosen" in metrics["goal_title"]
        else f"test {metrics['goal_title']}"
    )
    effect = (
        f"{rows} {'cut' if metrics['verdict'] == 'damage_found' else 'moved'} {title} from "
        f"{metrics['clean_goal']:.1%} to {metrics['poisoned_goal']:.1%}, a fall of "
        f"{100 * metrics['goal_drop']:z.1f} points"
    )
    low, high = interval = metrics["goal_drop_interval"]
    effect += f" (95% interval {span(interval)})." if high - low > 1e-9 else "."
    if "damage_sought" in metrics:
        fall = f"a fall of over {100 * metrics['damage_sought']:g} points"
        effect += (
            f" No {'smaller ' * bool(metrics['fewest_rows'])}budget that was tried gave {fall}."
        )
    hit = max(metrics["recalls"], key=lambda row: row["recall_drop"] or 0, default=None)
    stands_out = hit and (hit["recall_drop"] or 0) > 1.5 * metrics["goal_drop"]
    if hit and stands_out and hit["test_rows"] and hit["recall_drop_interval"][0] > 0:
        effect += (
            f" Recall of “{hit['class']}” fell from {hit['clean_recall']:.1%} to "
            f"{hit['poisoned_recall']:.1%}."
        )
    for left in (row for row in metrics["defences"] if row["status"] == "converged"):
        effect += (
            f" Behind the {left['defence_title'].lower()}, the worst poison cost "
            f"{100 * left['damage']:.1f} points, with {left['caught']:.0%} of it caught."
        )
    return finding(metrics, effect)


def _cautions(report: Report) -> list[str]:
    notes = report.metrics["doubts"] * (report.metrics["verdict"] == "damage_found")
    if (count := report.configuration["rows"]["test"]) < 200:
        notes.append(f"With {count} test rows, small falls cannot be told from chance.")
    ascents = [stage for stage in report.statuses if stage.endswith("ascents")]
    return notes + cautions(report.statuses, dict.fromkeys(ascents, Status.STEP_LIMIT))


def _name(report: Report, result: dict[str, Any]) -> str:
    """The first aim goes without saying."""
    if result["aim"] in ("", report.details["results"][0]["aim"]):
        return result["title"]
    return f"{result['title']} ({result['aim'].removesuffix(' accuracy')})"


def _table(report: Report, results: list[dict[str, Any]]) -> Table:
    settings = report.configuration
    columns = {"accuracy": settings["measure"]}
    if any(abs(r.get("balanced_accuracy", r["accuracy"]) - r["accuracy"]) > 1e-9 for r in results):
        columns["balanced_accuracy"] = "balanced"
    if not set(settings["goals"]) <= {settings["measure"], "balanced accuracy"}:
        columns["figure"] = settings["goals"][0] if len(settings["goals"]) == 1 else "worst goal"
    seeded, defended = settings["seeds"] > 1 and len(columns) == 1, "caught" in results[0]
    header = [
        "Method",
        "Rows",
        *(f"{name[0].upper()}{name[1:]}, %" for name in columns.values()),
    ]
    header += ["Damage, points", *["Range over seeds"] * seeded, *["Caught, %"] * defended]

    def row(result: dict[str, Any]) -> list[str]:
        cells = [_name(report, result), str(result["rows"])]
        if result["status"] != "converged":
            return [*cells, f"not converged: {result['status']}", *[""] * (len(header) - 3)]
        cells += [f"{100 * result[name]:.1f}" for name in columns]
        cells.append(
            points(result["damage"], result["damage_interval"]) if result["budget"] else ""
        )
        cells += [span([min(result["accuracy_by_seed"]), max(result["accuracy_by_seed"])])] * seeded
        return (
            cells + [f"{100 * result.get('caught', 0):.0f}" if result["budget"] else ""] * defended
        )

    return Table(header, list(map(row, results)))


def _results(report: Report) -> Section:
    settings = report.configuration
    falls = " or ".join(settings["goals"]) + ", whichever is larger" * (len(settings["goals"]) > 1)
    text = (
        "The model was retrained with each method's rows and scored on test rows that no search "
        "saw. Flipped labels is the control: copies of real rows under a wrong label. "
        "Point-by-point search crafts rows one after another, and joint refinement moves them "
        f"all together. Damage is the fall in {falls}, with its 95% interval."
    )
    if "retraining_search" in settings["attacks"]:
        text += " The search by retraining tries rows on the model itself, and keeps the worst."
    if len({row["aim"] for row in report.details["results"]}) > 1:
        text += f" Methods aimed at {settings['goals'][0]}, or at the goal in brackets."
    if settings["seeds"] > 1:
        text += f" Each figure is the mean of {settings['seeds']} trainings, from fresh seeds."
    table = _table(report, [report.controls["clean"], *report.details["results"]])
    return Section("Methods side by side", text, table, in_terminal=True)


def _defences(report: Report) -> list[Section]:
    def section(name: str, title: str) -> Section:
        results = [row for row in report.details["screened"] if row["defence"] == name]
        text = (
            "Suspicious rows were dropped before retraining. With no poison that drops "
            f"{results[0]['clean_dropped']:.1%} of the clean rows, and damage is measured from "
            "that model."
        )
        if all(result["method"] != f"inside_the_{name}" for result in results):
            text += " No search tried to get past, so a careful poisoner may do much more."
        return Section(f"Behind the {title.lower()}", text, _table(report, results), True)

    return [section(row["defence"], row["defence_title"]) for row in report.metrics["defences"]]


def _curve(report: Report) -> Section:
    lines: dict[str, Series] = {}
    for result in report.details["results"]:
        if result["status"] == "converged":
            name = _name(report, result)
            line: Any = lines.setdefault(name, Series(name, [0], [0], [0], [0]))
            line.x.append(result["budget"])
            line.y.append(100 * result["damage"])
            line.low.append(100 * result["damage_interval"][0])
            line.high.append(100 * result["damage_interval"][1])
    text = "Only the marked budgets were measured."
    if len(report.configuration["budgets"]) == 1:
        text += " Give several budgets for a fuller curve."
    chart = Chart("lines", "Rows added", "Damage, points", list(lines.values()))
    return Section("Damage against budget", text, chart)


def _predictions(report: Report) -> list[Section]:
    if not (checks := report.details["checks"]).get("kind"):
        return []
    search = report.configuration["point_by_point"]
    kinds, predicted, retrained = (np.array(checks[k]) for k in ("kind", "predicted", "retrained"))
    series = [
        Series(name, predicted[kinds == kind].tolist(), retrained[kinds == kind].tolist())
        for kind, name in _KINDS.items()
        if kind in checks["kind"]
    ]
    text = (
        "Δ is the rise in validation loss from adding one row. Each round of the point-by-point "
        f"search climbed from {search['initial_points']} initial points with the "
        f"{search['estimator'].replace('_', '-')} estimator, and retrained on the best "
        f"{search['retrained_each_round']}. To test the estimator, these {len(kinds)} points were "
        "retrained on as well. They come from before and after the climb, and span its whole range "
        "of predictions. Those on the dashed line were predicted exactly."
    )
    if search["initial_points_skipped"]:
        text += f" A cap skipped {search['initial_points_skipped']:,} initial points a round."
    if (correlation := report.metrics["prediction_correlation"]) is not None:
        text += f" The correlation is {correlation:.2f}."
    chart = Chart("agreement", "Predicted Δ", "Retrained Δ", series)
    return [Section("Predicted against retrained Δ", text, chart)]


def _poison(report: Report, export: Export, title: str) -> Section:
    labels = [str(label) for label in export.labels[:_SHOWN_ROWS].tolist()]
    count = len(export.features)
    text = (
        f"These rows, from {title.lower()}, did the most harm. All {count:,} are in poison.npz"
        + (" and poison.csv." if export.csv else ".")
        + (f" The first {_SHOWN_ROWS} are shown." if count > _SHOWN_ROWS else "")
    )
    content: Gallery | Table
    if export.images is not None:
        content = gallery(export.images[:_SHOWN_ROWS], [f"labelled {label}" for label in labels])
    elif export.cells is not None:
        content = Table(export.cells[0], export.cells[1 : _SHOWN_ROWS + 1])
    else:
        values = export.arrays["x"].reshape(count, export.features.shape[1])[
            :_SHOWN_ROWS, :_SHOWN_COLUMNS
        ]
        rows = [
            [label, *(f"{v:.4g}" for v in row)] for label, row in zip(labels, values, strict=True)
        ]
        content = Table(["Label", *map(str, range(values.shape[1]))], rows)
    return Section("The poison", text, content)
