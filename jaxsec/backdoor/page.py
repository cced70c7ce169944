"""The words, tables, charts and pictures of a backdoor report."""

import dataclasses
from typing import Any

import numpy as np

from jaxsec.core.images import channels_last, image_shape
from jaxsec.core.status import Status, cautions
from jaxsec.experiment.summary import finding, recall_section, span
from jaxsec.report.blocks import Chart, Section, Series, Table, gallery, points
from jaxsec.report.report import Report

SHOWN_IMAGES = 4
BeforeAndAfter = tuple[np.ndarray, np.ndarray]


def with_page(report: Report, poison: BeforeAndAfter, trigger: BeforeAndAfter) -> Report:
    """`report` with its finding and its sections written from its figures."""
    sections = []
    if report.metrics["lift"] is not None:
        sections += [_results(report), _rates(report), *_sources(report)]
        sections += [
            *recall_section(report.metrics["recalls"]),
            *_defences(report),
            *_curves(report),
        ]
    sections += [_changes(report), *_pictures(report, poison, trigger), *_losses(report)]
    notes = [*_cautions(report), *report.notes]
    return dataclasses.replace(report, finding=_finding(report), sections=sections, notes=notes)


def _finding(report: Report) -> str:
    metrics, settings = report.metrics, report.configuration
    poison = f"{metrics['poisons']:,} correctly labelled “{settings['target']}” images"
    if metrics["lift"] is None:
        return (
            f"Nothing was trained or measured: {poison} and {metrics['fresh_images']:,} triggered "
            "images were exported."
        )
    sources = " or ".join(f"“{source}”" for source in settings["source"])
    trigger = "a visible patch" if metrics["trigger"] == "patch" else "an invisible trigger"
    effect = (
        f"a lift of {100 * metrics['lift']:.1f} points (95% interval "
        f"{span(metrics['lift_interval'])}). After training on {poison}, "
        f"{metrics['success_rate']:.1%} of fresh {sources} images with {trigger} were read as "
        f"“{settings['target']}”, against {metrics['control_success_rate']:.1%} without the poison."
    )
    if not settings["training_was_chosen"]:
        effect += " Training all layers, or from scratch, was not tested; see --training."
    return finding(metrics, effect)


def _cautions(report: Report) -> list[str]:
    metrics = report.metrics
    notes = metrics["doubts"] * (metrics["verdict"] == "damage_found")
    if metrics["lift"] is not None and metrics["fresh_images"] < 100:
        count = metrics["fresh_images"]
        notes.append(f"With {count} fresh images, a small lift cannot be told from chance.")
    usual = dict.fromkeys(("trigger_craftings", "craftings", "refinements"), Status.STEP_LIMIT)
    return notes + cautions(report.statuses, usual)


def epsilon_text(value: float, bounds: Any) -> str:
    steps = 255 * value
    whole = tuple(bounds) == (0, 1) and abs(steps - round(steps)) < 1e-3
    return f"{round(steps)}/255" if whole else f"{value:.4g}"


def _epsilon(value: float, report: Report) -> str:
    return epsilon_text(value, report.configuration["bounds"])


def _trigger(result: dict[str, Any], report: Report) -> str:
    return "patch" if result["trigger"] == "patch" else _epsilon(result["trigger_epsilon"], report)


def _estimate(result: dict[str, Any], name: str) -> str:
    return points(result[name], result[f"{name}_interval"])


def _results(report: Report) -> Section:
    def row(index: int, result: dict[str, Any]) -> list[str]:
        name = result["title"] + " *" * (index == report.details["chosen"])
        cells = [name, _trigger(result, report), _epsilon(result["poison_epsilon"], report)]
        if not result["trained"]:
            return [*cells, "not converged", "", "", ""]
        rates = (result[key] for key in ("success_rate", "control_success_rate", "accuracy_drop"))
        return [*cells, _estimate(result, "lift"), *(f"{100 * rate:.1f}" for rate in rates)]

    header = ["Poison", "Trigger", "Poison ε", "Lift", "Success", "Control", "Accuracy lost"]
    return Section(
        "Methods side by side",
        "Success is the share of fresh triggered images that the poisoned model reads as the "
        "target. A trigger can fool a model by itself, so the control is the same training with "
        "the same images left unchanged, and the lift is the difference. Feature matching makes "
        "the poison look like triggered images to the network; refinement then tunes it through "
        "the retrained last layer. The starred poison did most on validation images, and was "
        "exported. Figures are percentage points, and brackets hold 95% intervals.",
        Table(header, [row(*pair) for pair in enumerate(report.details["results"])]),
        in_terminal=True,
    )


def _defences(report: Report) -> list[Section]:
    rows = [
        [
            left["defence_title"],
            left["title"],
            *(f"{100 * left[name]:.1f}" for name in ("caught", "clean_dropped")),
            _estimate(left, "lift") if left["trained"] else "not converged",
        ]
        for left in report.metrics["defences"]
    ]
    text = (
        "Each defence dropped suspicious images before training, from the control's set too. The "
        "attacker then picked the poison that did most behind it."
    )
    header = ["Defence", "Best poison", "Caught, %", "Clean images lost, %", "Lift left"]
    return [Section("Behind each defence", text, Table(header, rows), True)] * bool(rows)


def _rates(report: Report) -> Section:
    names = {
        "success_rate": "Fresh triggered images read as the target",
        "crafted_rate": "Triggered images that the poison was made for",
        "untriggered_rate": "The fresh images without a trigger",
        "clean_accuracy": "Accuracy on all clean test images",
    }
    rows = [
        [text, *(_estimate(report.metrics, prefix + name) for prefix in ("", "control_"))]
        for name, text in names.items()
    ]
    return Section(
        "The poisoned model beside its control",
        "A backdoor is hard to notice when the last two rows barely differ. The second row "
        "flatters the attack, because the poison was fitted to those very images.",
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


def _curves(report: Report) -> list[Section]:
    """The headline's method against each ε that varies, with the other held at the headline's."""
    metrics, sections = report.metrics, []
    scale, unit = (255, " × 255") if report.configuration["bounds"] == [0, 1] else (1, "")
    for varied, held in (("trigger", "poison"), ("poison", "trigger")):
        alike = [
            result
            for result in report.details["results"]
            if result["trained"]
            and all(result[key] == metrics[key] for key in ("trigger", f"{held}_epsilon"))
        ]
        if len({result[f"{varied}_epsilon"] for result in alike}) < 2:
            continue
        series = [
            Series(
                name,
                x=[round(scale * result[f"{varied}_epsilon"], 6) for result in own],
                y=[100 * result["lift"] for result in own],
                low=[100 * result["lift_interval"][0] for result in own],
                high=[100 * result["lift_interval"][1] for result in own],
            )
            for name in dict.fromkeys(result["title"] for result in alike)
            if (own := [result for result in alike if result["title"] == name])
        ]
        text = f"The {held} is as in the starred row. Only the marked values were measured."
        chart = Chart("lines", f"ε of the {varied}{unit}", "Lift, points", series)
        sections.append(Section(f"Lift against the {varied}'s ε", text, chart))
    return sections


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

    groups = (
        ("The poison", "Training images of the target class. They keep their label.", poison),
        ("The trigger", "On training images of a source class. No test image is shown.", trigger),
    )
    return [section(*group) for group in groups if len(group[2][0])]


def _losses(report: Report) -> list[Section]:
    series = [
        Series(name.title(), list(range(len(losses))), losses)
        for name, losses in report.details["losses"].items()
        if np.isfinite(losses).all()
    ]
    text = "The mean squared distance, in feature space, from each image to its partner."
    chart = Chart("trace", "Step", "Loss", series)
    return [Section("Crafting, step by step", text, chart)] if series else []
