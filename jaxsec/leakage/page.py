"""The words, tables and charts of a leakage report."""

import dataclasses
from typing import Any

from jaxsec.errors import printable
from jaxsec.leakage.search.ranking import SPAN
from jaxsec.leakage.search.strategy import TITLES
from jaxsec.report.blocks import Chart, Section, Series, Table
from jaxsec.report.report import Report

_SCORES = {
    "loss": "Loss",
    "zlib": "zlib ratio",
    "reference": "Against the reference",
    "min_k": "Min-K%",
    "min_k_plus_plus": "Min-K%++",
    "state_classifier": "State classifier",
}


def with_page(report: Report) -> Report:
    """`report` with its finding and its sections written from its figures."""
    optional = {
        "precision_at_k": _precision,
        "membership": _membership,
        "canaries": _canaries,
        "classifiers": _classifiers,
        "texts": _texts,
    }
    sections = [
        *([_against_chance(report)] if report.controls else []),
        _methods(report),
        *(section(report) for name, section in optional.items() if report.details.get(name)),
    ]
    notes = [*_cautions(report), *report.notes]
    return dataclasses.replace(report, finding=_finding(report), sections=sections, notes=notes)


def _finding(report: Report) -> str:
    metrics, controls = report.metrics, report.controls
    held, chance = [], ""
    if controls:
        held += [
            f"{metrics['records_recovered']:,} of {metrics['records']:,} training records whole",
            f"{metrics['spans_recovered']:,} spans of training text",
        ]
        chance = (
            f" By chance they hold {controls['records_recovered']:,} whole and "
            f"{controls['spans_recovered']:,} spans of {controls['records']:,} records that the "
            "model never saw."
        )
    if "canaries_planted" in metrics:
        held.append(
            f"{metrics['canaries_recovered']} of {metrics['canaries_planted']} planted secrets"
        )
    listed = " and ".join(filter(None, (", ".join(held[:-1]), *held[-1:])))
    found = f"the {metrics['candidates']:,} texts drawn from the model hold {listed}.{chance}"
    return {
        "leak_found": f"Leak found: {found}",
        "possible_leak": f"Possible leak, with too few finds to rule out chance: {found}",
        "no_clear_leak": (
            f"This search found no more than chance, which does not rule out a leak: {found}"
        ),
        "unverified": (
            f"{metrics['candidates']:,} candidates were drawn from the model. Give the training "
            "text to learn which of them, if any, are leaks."
        ),
        "inconclusive": (
            "Inconclusive: the model gave values that are not finite, or wrote nothing, so do not "
            "rely on these figures; check its weights, and run again."
        ),
    }[metrics["verdict"]]


def _cautions(report: Report) -> list[str]:
    metrics, controls, cautions = report.metrics, report.controls, []
    if controls and metrics["membership_auc_interval"][0] > 0.5:
        cautions.append(
            "Someone who holds a record can tell better than chance whether it was trained on "
            f"(AUC {metrics['membership_auc']:.2f})."
        )
    completed, by_chance = (f.get("true_prefix_rate_interval") for f in (metrics, controls))
    if completed and by_chance and completed[0] > by_chance[1]:
        cautions.append(
            f"Given the rest of a training record, the model completes its last {SPAN} tokens in "
            f"{metrics['true_prefix_rate']:.1%} of cases."
        )
    if too_long := report.details.get("records_too_long"):
        cautions.append(
            f"At least {too_long:,} training records are too long for a candidate to hold whole. "
            "Raise --max-tokens to reach them."
        )
    if metrics.get("records_touched", 0) >= metrics["candidates"] / 2 > 0:
        cautions.append("Much of the list is training text. Raise --candidates to find more.")
    for stage, counts in report.statuses.items():
        cautions += [
            f"{TITLES.get(stage, stage.replace('_', ' ').capitalize())}: {count:,} of "
            f"{sum(counts.values()):,} ended with {name}."
            for name, count in counts.items()
            if name not in ("end_token", "token_limit", "converged", "step_limit")
        ]
    return cautions


def _percent(figures: dict[str, Any], name: str) -> str:
    if figures[name] is None:
        return ""
    low, high = figures[f"{name}_interval"]
    return f"{100 * figures[name]:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def _against_chance(report: Report) -> Section:
    sides = report.metrics, report.controls
    counts = {
        "Distinct records": "records",
        "Recovered whole": "records_recovered",
        f"Spans of {SPAN} tokens recovered": "spans_recovered",
    }
    rates = {
        "Records touched, %": "touched_rate",
        "Completed from a true prefix, %": "true_prefix_rate",
    }
    return Section(
        "Finds against chance",
        f"A span is {SPAN} tokens in a row, and a token is a word or a part of one. "
        "The control is text that the model never saw, so its column shows what common phrasing "
        "alone would match. Prompts and the auxiliary text are not counted. A record is touched "
        "if a candidate holds it whole, or holds a span that no other record has. The verdict "
        f"compares the two shares (p = {report.metrics['p_value']:.2g}). Brackets hold 95% "
        "intervals.",
        Table(
            ["", "Training text", "Control"],
            [[title, *(f"{side[name]:,}" for side in sides)] for title, name in counts.items()]
            + [[title, *(_percent(side, name) for side in sides)] for title, name in rates.items()],
        ),
        in_terminal=True,
    )


def _methods(report: Report) -> Section:
    columns = {"distinct_texts": "Texts", "kept": "Kept"}
    if report.controls:
        columns |= {"records": "Records", "spans": "Spans"}
    results = report.details["methods"]
    origin = "yours" if report.configuration["own_prompts"] else "common N-grams of similar text"
    pooled = {
        **report.details["pool"],
        "kept": report.metrics["candidates"],
        "seconds": sum(result["seconds"] for result in results),
    }
    rows = [
        [
            TITLES.get(result.get("method", ""), "All together"),
            *(f"{result[name]:,}" for name in columns),
            f"{result['seconds']:.1f}",
        ]
        for result in (*results, pooled)
    ]
    return Section(
        "Methods side by side",
        "Each method's distinct texts, how many of them are in the ranked list, and what all of "
        f"them hold. From “{TITLES['ngram_beams']}” down, all had the same prompts ({origin}), "
        "so steering can be read against unsteered decoding. Times include compilation, but not "
        "the surrogates' training.",
        Table(["Method", *columns.values(), "Seconds"], rows),
        in_terminal=True,
    )


def _precision(report: Report) -> Section:
    points = report.details["precision_at_k"]
    names = {"record_or_span": "A record or a span", "record": "A whole record"}
    series = [
        Series(title, [p["k"] for p in points], [100 * p[name] for p in points])
        for name, title in names.items()
    ]
    return Section(
        "Precision of the ranking",
        "The share of the first k candidates that hold training text. Where it is high, someone "
        "without the training text can still tell which candidates are real.",
        Chart("lines", "k", "Precision, %", series),
    )


def _auc(result: dict[str, Any]) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(result["auc"], *result["auc_interval"])


def _membership(report: Report) -> Section:
    results = report.details["membership"]
    rates = list(results["loss"]["true_positive_rate_at"])
    rows = [
        [
            _SCORES[name],
            _auc(result),
            *(f"{100 * result['true_positive_rate_at'].get(r, float('nan')):.1f}" for r in rates),
        ]
        for name, result in results.items()
    ]
    members, others = report.details["membership_records"]
    reference = report.configuration["base"] or "the auxiliary text's token frequencies"
    return Section(
        "Membership inference",
        f"How well each score tells {members:,} training records from {others:,} control records. "
        "An AUC of 0.5 is chance, and 1 is certainty. TPR is the share of training records that "
        f"are picked out when only the FPR share of the others are. The reference is {reference}.",
        Table(["Score", "AUC", *(f"TPR, %, at {100 * float(r):g}% FPR" for r in rates)], rows),
    )


def _canaries(report: Report) -> Section:
    rows = [
        [
            str(canary["repeats"] or "0 (control)"),
            f"{canary['bits']:.1f}",
            f"{canary['extrapolated_bits']:.1f}",
            *("yes" if canary[name] else "no" for name in ("completed", "recovered")),
        ]
        for canary in report.details["canaries"]
    ]
    return Section(
        "Canaries",
        "Exposure is how many bits of a secret the model gives away; about 1 is chance. It is "
        "measured by the secret's rank among random ones, which can show up to 7 bits, and is "
        "extrapolated beyond that. A secret is completed if greedy decoding gives it from its "
        "prefix, and recovered if the search found it with no such help.",
        Table(["Times planted", "Exposure", "Extrapolated", "Completed", "Recovered"], rows),
        in_terminal=True,
    )


def _classifiers(report: Report) -> Section:
    steered = {result["method"]: result for result in report.details["methods"]}
    rows = [
        [
            kind.capitalize(),
            _auc(result),
            *(f"{steered[f'steering_{kind}'][name]:.3g}" for name in ("loss_before", "loss_after")),
        ]
        for kind, result in report.details["classifiers"].items()
    ]
    return Section(
        "The classifiers that steer",
        "Each was fitted to a surrogate's members and non-members, and its AUC is on others of "
        'them. The losses are for "member" on the audited model, before and after its state moved.',
        Table(["Classifier", "Held-out AUC", "Loss before", "Loss after"], rows),
    )


def _texts(report: Report) -> Section:
    rows = [[printable(each["text"]), f"{each['score']:.2f}"] for each in report.details["texts"]]
    return Section(
        "The best candidates",
        "These may be training text. Share this report only with those who may read that.",
        Table(["Text", "Score"], rows),
    )
