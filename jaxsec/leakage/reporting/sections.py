"""The tables and charts of a leakage report."""

from typing import Any

from jaxsec.errors import printable
from jaxsec.leakage.search.strategy import TITLES
from jaxsec.report.blocks import Chart, Section, Series, Table
from jaxsec.report.report import Report

_SCORES = {
    "loss": "Loss",
    "zlib": "zlib ratio",
    "reference": "Against the reference",
    "min_k": "Min-K%",
    "min_k_plus_plus": "Min-K%++",
    "error_zone": "Error zone",
    "other_turns": "The other turns, against the reference",
}
_MARKS = {
    "bits": "by this score",
    "shared_bits": "when text that training records share counts too",
    "other_turn_bits": "by turns other than the assistant's",
    "beyond_base_bits": "when what the base predicts is left out",
    "secret": "by a secret",
}


def scores(report: Report) -> Section:
    found = report.details["extraction"]
    level = found["levels"]["bits"]
    control, training = (
        Series(title, found["bits"], [100 * share for share in found[f"{side}_share_above"]])
        for side, title in (("control", "Control"), ("training", "Training text"))
    )
    marked = [f"{n:,} {_MARKS[name]}" for name, n in found["marked_by"].items() if n]
    return Section(
        "Scores of training and control records",
        "A record's score is its heaviest run of tokens that greedy decoding gives. Each token "
        "weighs its surprise in bits under the other records' N-grams, so boilerplate weighs "
        "nothing. If the model had memorised nothing, the two curves would lie together. A record "
        f"is extractable above {level:.1f} bits."
        + f" Training records marked: {'; '.join(marked)}."
        * bool(marked),
        Chart(
            "trace",
            "Score, bits",
            "Records with this score or more, %",
            [control, Series("Level", [level, level], [0, 100]), training],
        ),
    )


def methods(report: Report) -> Section:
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
        "The blind search's methods, side by side",
        "Each method's distinct texts, how many of them are in the ranked list, and what all of "
        f"them hold. From “{TITLES['ngram_beams']}” down, all had the same prompts ({origin}), "
        "so steering can be read against unsteered decoding. Times include compilation, but not "
        "the shadow models' training.",
        Table(["Method", *columns.values(), "Seconds"], rows),
        in_terminal=not report.controls,
    )


def precision(report: Report) -> Section:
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


def membership(report: Report) -> Section:
    results = report.details["membership"]
    rates = list(next(iter(results.values()))["true_positive_rate_at"])
    rows = [
        [
            _SCORES[name],
            _auc(result),
            *(f"{100 * result['true_positive_rate_at'].get(r, float('nan')):.1f}" for r in rates),
        ]
        for name, result in results.items()
    ]
    members, others = report.metrics["records"], report.controls["records"]
    reference = report.configuration["base"] or "a 4-gram model of the other records"
    return Section(
        "Membership inference",
        f"How well each score tells {members:,} training records from {others:,} control records. "
        "An AUC of 0.5 is chance, and 1 is certainty. TPR is the share of training records that "
        f"are picked out when only the FPR share of the others are. The reference is {reference}. "
        f"The best score, chosen on other records, has {report.metrics['membership_auc']:.3f}. "
        f"Without the model, a classifier reaches {report.details['likeness']['auc']:.3f}.",
        Table(["Score", "AUC", *(f"TPR, %, at {100 * float(r):g}% FPR" for r in rates)], rows),
    )


def canaries(report: Report) -> Section:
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


def classifiers(report: Report) -> Section:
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
        "Each was fitted to a shadow model's members and non-members, and its AUC is on others "
        'of them. The losses are for "member" on the audited model, before and after steering.',
        Table(["Classifier", "Held-out AUC", "Loss before", "Loss after"], rows),
    )


def runs(report: Report) -> Section:
    return _shown("The heaviest extractable runs", "These are", report.details["runs"])


def texts(report: Report) -> Section:
    return _shown("The best candidates", "These may be", report.details["texts"])


def _shown(title: str, claim: str, items: list[dict[str, Any]]) -> Section:
    return Section(
        title,
        f"{claim} training text. Share this report only with those who may read that.",
        Table(["Text", "Score"], [[printable(e["text"]), f"{e['score']:.2f}"] for e in items]),
    )
