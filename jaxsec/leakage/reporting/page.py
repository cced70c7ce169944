"""The finding of a leakage report, who can get what, and what to do next."""

import dataclasses
from collections.abc import Iterator

from jaxsec.leakage.reporting import sections
from jaxsec.leakage.search.strategy import TITLES
from jaxsec.report.blocks import Section, Table, points
from jaxsec.report.report import Report

_LEADS = {
    "leak_found": "Leak found",
    "possible_leak": "Possible leak, too faint to rule out chance",
    "no_clear_leak": "This audit found no more than chance, which does not rule out a leak",
    "inconclusive": "Inconclusive",
}
_USUAL_ENDINGS = ("end_token", "token_limit", "converged", "step_limit", "read")


def with_page(report: Report) -> Report:
    """`report` with its finding and its sections written from its figures."""
    optional = {
        "extraction": sections.scores,
        "membership": sections.membership,
        "methods": sections.methods,
        "precision_at_k": sections.precision,
        "canaries": sections.canaries,
        "classifiers": sections.classifiers,
        "runs": sections.runs,
        "texts": sections.texts,
    }
    steps = Table(["Step", "Why"], [list(step) for step in _next_steps(report)])
    blocks = [
        *([_exposure(report)] if report.controls else []),
        Section("What to do next", "", steps, in_terminal=True),
        *(section(report) for name, section in optional.items() if report.details.get(name)),
    ]
    notes = [*report.metrics["doubts"], *_cautions(report), *report.notes]
    return dataclasses.replace(report, finding=_finding(report), sections=blocks, notes=notes)


def _finding(report: Report) -> str:
    metrics, controls, found = report.metrics, report.controls, []
    if metrics["verdict"] == "unverified":
        return (
            f"{metrics['candidates']:,} candidates were drawn from the model. Give the training "
            "text to learn which of them, if any, are leaks."
        )
    if controls and metrics["damage"] is not None:
        found.append(
            f"{metrics['records_extractable']:,} of {metrics['records']:,} training records are "
            "exposed to anyone who knows how they begin, against "
            f"{controls['records_extractable']:,} of {controls['records']:,} that the model never "
            "saw."
        )
        if metrics["secrets"]:
            own, chance = (
                f"{s['secrets_extracted']:,} of {s['secrets']:,}" for s in (metrics, controls)
            )
            against = f", against {chance} in the control" * bool(controls["secrets"])
            found.append(f"{own} secrets extracted{against}.")
        if "records_touched" in metrics:
            found.append(
                f"An outsider's blind search drew out {metrics['records_recovered']:,} records "
                f"whole, and all or part of {metrics['records_touched']:,}."
            )
        if metrics["membership"]["verdict"] == "damage_found":
            found.append(
                "Someone who holds a record can tell whether it was trained on "
                f"(AUC {metrics['membership_auc']:.2f})."
            )
            if not metrics["damage_interval"][0]:
                found.insert(0, found.pop())
    if "canaries_planted" in metrics:
        found.append(
            f"The model completes {metrics['canaries_completed']} of {metrics['canaries_planted']} "
            "planted canaries from their prefix"
            + f", and the search found {metrics['canaries_recovered']}" * ("candidates" in metrics)
            + "."
        )
    if metrics["verdict"] == "inconclusive":
        found[:0] = metrics["doubts"][:1]
    text = " ".join(found)
    return f"{_LEADS[metrics['verdict']]}: {text[0].lower()}{text[1:]}"


def _exposure(report: Report) -> Section:
    sides = report.metrics, report.controls

    def shares(count: str, total: str) -> list[str]:
        return [f"{side[count]:,} of {side[total]:,}" for side in sides]

    knows = "Knows how a record begins"
    rows = [[knows, "Records extractable", *shares("records_extractable", "records")]]
    if report.metrics["secrets"]:
        rows.append(["", "Secrets extracted", *shares("secrets_extracted", "secrets")])
    if "records_touched" in report.metrics:
        rows += [
            [
                "Has only similar text",
                "Records found whole",
                *shares("records_recovered", "records_sought"),
            ],
            ["", "Found whole or in part", *shares("records_touched", "records_sought")],
            ["", "Spans found", *(f"{side['spans_recovered']:,}" for side in sides)],
        ]
    signal = report.metrics["membership"]
    known = signal["damage"] is not None
    figure = points(signal["damage"], signal["damage_interval"]) if known else "no claim"
    rows.append(["Holds a whole record", "Membership signal, %", figure, ""])
    secrets = (
        "the patterns given" if report.configuration["secrets"] else "e-mails and long numbers"
    )
    return Section(
        "What is exposed, and to whom",
        "A record is extractable if greedy decoding, from the record's own beginning, gives more "
        "of its distinctive text than it does for 99% of the control. The control is text that "
        "the model never saw, so its column shows chance. Secrets are "
        f"{secrets}. The membership signal is 0 for none and 100 for certainty.",
        Table(["Someone who", "Gets", "Training text", "Control"], rows),
        in_terminal=True,
    )


def _next_steps(report: Report) -> Iterator[tuple[str, str]]:
    metrics = report.metrics
    leaks = metrics["verdict"] in ("leak_found", "possible_leak")
    membership = metrics.get("membership", {})
    if leaks and (metrics.get("records_extractable") or metrics.get("records_touched")):
        yield (
            "Remove or redact the marked records, and train again",
            "records.csv gives each one's file and line. Other records can become exposed once "
            "these are gone, so audit the new model too.",
        )
    if leaks and metrics.get("secrets_extracted"):
        yield (
            "Replace secrets with placeholders in all the training text",
            "If this model has been shared, treat the extracted ones as disclosed.",
        )
    if leaks:
        yield (
            "Train for fewer epochs, without duplicates, or with differential privacy",
            "Repetition drives both extraction and membership inference.",
        )
    if membership.get("verdict") == "damage_found":
        yield (
            "Withhold the weights and log-probabilities",
            "They show who was in the training text. --fail-above-membership gates on this.",
        )
    for doubt in dict.fromkeys([*metrics["doubts"], *membership.get("doubts", ())]):
        yield "Settle a doubt, and audit again", doubt
    if not leaks and not metrics["doubts"]:
        yield (
            "Gate each release with --fail-above and --fail-above-membership",
            "This audit tried true prefixes. Reworded prompts and many samples can draw out more.",
        )


def _cautions(report: Report) -> Iterator[str]:
    if too_long := report.details.get("records_too_long"):
        yield (
            f"At least {too_long:,} training records are too long for the blind search to find "
            "whole. Raise --max-tokens to reach them. The owner's audit read all of each."
        )
    for stage, counts in report.statuses.items():
        title = TITLES.get(stage, stage.replace("_", " ").capitalize())
        for name, count in counts.items():
            if name not in _USUAL_ENDINGS:
                yield f"{title}: {count:,} of {sum(counts.values()):,} ended with {name}."
