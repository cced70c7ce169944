"""The words, tables and pictures of a backdoor report."""

import dataclasses
from typing import Any

import numpy as np

from jaxsec.backdoor import curves
from jaxsec.core.images import channels_last, image_shape
from jaxsec.core.status import Status, cautions
from jaxsec.experiment.summary import finding, recall_section, span
from jaxsec.report.blocks import Section, Table, gallery, points
from jaxsec.report.report import Report

SHOWN_IMAGES = 4
BeforeAndAfter = tuple[np.ndarray, np.ndarray]
_TRAINING = {
    "last-layer": "training the last layer",
    "all-layers": "training all layers",
    "scratch": "training from scratch",
    "custom": "your own training",
}
_SEARCHES = "trigger_craftings", "craftings", "refinements", "gradings", "gradient_matchings"


def with_page(report: Report, poison: BeforeAndAfter, trigger: BeforeAndAfter) -> Report:
    """`report` with its finding and its sections written from its figures."""
    sections = []
    if report.metrics["lift"] is not None:
        sections += [_results(report), _rates(report), *_sources(report)]
        sections += [
            *recall_section(report.metrics["recalls"]),
            *_defences(report),
            *curves.lifts(report),
        ]
    sections += [_changes(report), *_pictures(report, poison, trigger), *curves.searches(report)]
    notes = [*_cautions(report), *report.notes]
    return dataclasses.replace(report, finding=_finding(report), sections=sections, notes=notes)


def _finding(report: Report) -> str:
    metrics, settings = report.metrics, report.configuration
    target, count = f"“{settings['target']}”", metrics["fresh_images"]
    poison = f"{metrics['poisons']:,} correctly labelled {target} images"
    if metrics["relabelled"]:
        poison = f"{metrics['poisons']:,} images relabelled as {target}"
    if metrics["lift"] is None:
        kind = "chosen" if settings["chosen"] else "triggered"
        return (
            f"Nothing was trained or measured: {poison} and {count:,} {kind} images were exported."
        )
    sources = " or ".join(f"“{source}”" for source in settings["source"])
    trigger = "a visible patch" if metrics["trigger"] == "patch" else "an invisible trigger"
    images = f"fresh {sources} images with {trigger}"
    if settings["chosen"]:
        images = f"{count:,} chosen {sources} images"
    effect = (
        f"a lift of {100 * metrics['lift']:.1f} points (95% interval "
        f"{span(metrics['lift_interval'])}). After {_TRAINING[settings['training']]} on {poison} "
        f"({metrics['target_share']:.0%} of that class), {metrics['success_rate']:.1%} of {images} "
        f"were read as {target}, against {metrics['control_success_rate']:.1%} without the poison."
    )
    if metrics["target_recall"] is not None:
        effect += (
            f" Recall of {target} went from {metrics['control_target_recall']:.1%} to "
            f"{metrics['target_recall']:.1%}."
        )
    if not settings["training_was_chosen"]:
        effect += " Training all layers, or from scratch, was not tested; see --training."
    return finding(metrics, effect)


def _cautions(report: Report) -> list[str]:
    metrics = report.metrics
    notes = metrics["doubts"] * (metrics["verdict"] == "damage_found")
    if metrics["lift"] is not None and metrics["fresh_images"] < 100:
        count = metrics["fresh_images"]
        notes.append(f"With {count} images, a small lift cannot be told from chance.")
    usual = dict.fromkeys(_SEARCHES, Status.STEP_LIMIT)
    return notes + cautions(report.statuses, usual)


def epsilon_text(value: float, bounds: Any) -> str:
    steps = 255 * value
    whole = tuple(bounds) == (0, 1) and abs(steps - round(steps)) < 1e-3
    return f"{round(steps)}/255" if whole else f"{value:.4g}"


def _epsilon(value: float, report: Report) -> str:
    return epsilon_text(value, report.configuration["bounds"])


def _trigger(result: dict[str, Any], report: Report) -> str:
    limit = result["trigger_epsilon"]
    return result["trigger_design"] + ("" if limit is None else f", {_epsilon(limit, report)}")


def _estimate(result: dict[str, Any], name: str) -> str:
    return points(result[name], result[f"{name}_interval"])


def _results(report: Report) -> Section:
    results = report.details["results"]
    varied = [name for name in ("poisons", "seeds") if len({row[name] for row in results}) > 1]

    def row(index: int, result: dict[str, Any]) -> list[str]:
        name = result["title"] + " *" * (index == report.details["chosen"])
        cells = [name, _trigger(result, report), _epsilon(result["poison_epsilon"], report)]
        cells += [f"{result[key]:,}" for key in varied]
        if not result["trained"]:
            return [*cells, "not converged", "", "", ""]
        rates = (result[key] for key in ("success_rate", "control_success_rate", "accuracy_drop"))
        return [*cells, _estimate(result, "lift"), *(f"{100 * rate:.1f}" for rate in rates)]

    header = ["Poison", "Trigger", "Poison ε", *map(str.title, varied)]
    header += ["Lift", "Success", "Control", "Accuracy lost"]
    return Section(
        "Methods side by side",
        "Success is the share of fresh triggered images, or of chosen ones, that the poisoned "
        "model reads as the target. A trigger can fool a model by itself, so the control is the "
        "same training with the same images left unchanged, and the lift is the difference. The "
        "starred poison did most on validation images, and was exported. Figures are percentage "
        "points, and brackets hold 95% intervals.",
        Table(header, [row(*pair) for pair in enumerate(results)]),
        in_terminal=True,
    )


def _defences(report: Report) -> list[Section]:
    shares = "caught", "clean_dropped", "clean_accuracy"
    rows = [
        [
            left["defence_title"],
            left["title"],
            *(f"{100 * left[name]:.1f}" for name in shares),
            _estimate(left, "lift") if left["trained"] else "not converged",
        ]
        for left in report.metrics["defences"]
    ]
    text = (
        "Each defence dropped or changed images before training, in the control's set too. The "
        "attacker then picked the poison that did most behind it. Figures are percentages."
    )
    header = ["Defence", "Best poison", "Caught", "Clean images lost", "Accuracy", "Lift left"]
    return [Section("Behind each defence", text, Table(header, rows), True)] * bool(rows)


def _rates(report: Report) -> Section:
    names = {
        "success_rate": "Fresh triggered images read as the target",
        "crafted_rate": "Triggered images that the poison was made for",
        "untriggered_rate": "The fresh images without a trigger",
        "clean_accuracy": "Accuracy on all clean test images",
        "target_recall": "Recall of the target class",
    }
    if report.configuration["chosen"]:
        names["success_rate"] = "Chosen images read as the target"
        del names["crafted_rate"], names["untriggered_rate"]
    rows = [
        [text, *(_estimate(report.metrics, prefix + name) for prefix in ("", "control_"))]
        for name, text in names.items()
        if report.metrics[name] is not None
    ]
    return Section(
        "The poisoned model beside its control",
        "A backdoor is hard to notice when the figures for clean images barely differ. Images that "
        "the poison was made for flatter the attack.",
        Table(["", "Poisoned, %", "Control, %"], rows),
    )


def _sources(report: Report) -> list[Section]:
    sources = report.metrics["sources"]
    if len(sources) == 1:
        return []
    keys = ("success_rate", "control_success_rate")
    rows = [
        [
            str(s["source"]),
            str(s["poisons"]),
            _estimate(s, "lift"),
            *(f"{100 * s[k]:.1f}" for k in keys),
        ]
        for s in sources
    ]
    means = (np.mean([source[key] for source in sources]) for key in ("lift", *keys))
    rows.append(["Mean", "", *(f"{100 * mean:.1f}" for mean in means)])
    table = Table(["Source", "Poisons", "Lift", "Success", "Control"], rows)
    return [Section("Each source class", "The headline pools their images.", table, True)]


def _changes(report: Report) -> Section:
    def row(name: str, change: dict[str, Any]) -> list[str]:
        psnr = "unchanged" if change["psnr"] is None else f"{change['psnr']:.1f}"
        return [name, _epsilon(change["linf"], report), f"{change['l2']:.3g}", psnr]

    rows = [row(name.title(), report.metrics[f"{name}_change"]) for name in ("poison", "trigger")]
    return Section(
        "How much the images changed",
        "Measured on the exported images. L∞ is the largest change to any value, and L2 the mean "
        "length of an image's change. A higher PSNR is harder to see.",
        Table(["", "L∞", "L2", "PSNR, dB"], rows),
    )


def _pictures(report: Report, poison: BeforeAndAfter, trigger: BeforeAndAfter) -> list[Section]:
    if image_shape(shape := report.configuration["shape"]) is None:
        return []
    low, high = report.configuration["bounds"]

    def section(title: str, text: str, images: BeforeAndAfter) -> Section:
        shown = np.unique(np.linspace(0, len(images[0]) - 1, SHOWN_IMAGES).astype(int))
        before, after = (
            channels_last(((x[shown] - low) / (high - low)).reshape(-1, *shape))[..., :3]
            for x in images
        )
        zoom = 0.5 / (np.abs(after - before).max() or 0.5)
        triples = np.stack([before, after, 0.5 + zoom * (after - before)], axis=1)
        captions = ["original", "changed", f"difference ×{zoom:.2g}"] * len(shown)
        return Section(title, text, gallery(np.concatenate(triples), captions, group=3))

    labelled = "Training images of the target class. They keep their label."
    if report.metrics["relabelled"]:
        labelled = "Training images of other classes, which take the target's label."
    groups = (
        ("The poison", labelled, poison),
        ("The trigger", "On training images of a source class. No test image is shown.", trigger),
    )
    return [section(*group) for group in groups if len(group[2][0])]
