"""The figures of the owner's audit, and its list of records."""

import csv
import dataclasses
import io
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxsec.core.corpus import Corpus
from jaxsec.core.language import LanguageModel
from jaxsec.core.statistics import rate
from jaxsec.leakage.config import Config
from jaxsec.leakage.inputs import Records
from jaxsec.leakage.measures.extraction import excess
from jaxsec.leakage.owner.audit import OwnersAudit
from jaxsec.leakage.reader.teacher_forcing import MAX_WINDOW
from jaxsec.leakage.reporting.part import Part, estimate, separated
from jaxsec.leakage.reporting.search_figures import SHOWN
from jaxsec.report.gate import Evidence

_CURVE_POINTS = 100


def owner_part(
    owner: OwnersAudit, model: LanguageModel, records: Records, config: Config, window: int
) -> Part:
    """The owner's part of the report."""
    marks, scores, inference, like = owner.marks, owner.scores, owner.inference, owner.likeness
    members, counted, part = len(records.training), records.counted, Part()
    sides = (part.metrics, marks.training[counted]), (part.controls, marks.control)
    for (figures, marked), secrets in zip(sides, owner.secrets, strict=True):
        figures |= {
            "records": len(marked),
            "records_extractable": int(marked.sum()),
            **estimate("true_prefix_rate", rate(marked)),
            "secrets": len(secrets.secrets),
            "secrets_extracted": int(secrets.secrets.sum()),
        }
    part.metrics |= estimate("membership_auc", inference.auc)
    part.metrics["membership"] = inference.evidence.metrics()
    bits = scores.runs["bits"]
    grid = np.linspace(0, max(bits.max(), 1.25 * marks.levels["bits"]), _CURVE_POINTS)
    part.details = {
        "extraction": {
            "levels": marks.levels,
            "marked_by": {name: int(each[counted].sum()) for name, each in marks.by_score.items()},
            "bits": grid.tolist(),
            "training_share_above": _share_above(bits[:members][counted], grid),
            "control_share_above": _share_above(bits[members:], grid),
        },
        "membership": {name: separated(each) for name, each in inference.by_score.items()},
        "membership_chosen": inference.chosen,
        "likeness": {"auc": like.auc, "differs_in": like.differs_in},
    }
    if config.show_text:
        part.details["runs"] = _heaviest_runs(owner, model)
    part.statuses["records"] = {"read": int(scores.finite.sum())}
    if broken := int(np.sum(~scores.finite)):
        part.statuses["records"]["not_finite"] = broken
    part.configuration = {
        "record_start_tokens": list(owner.format.start),
        "completion_joiner": owner.format.joiner,
        "window": window,
    }

    tested = f"greedy decoding from the true prefix of each of {members:,} training records"
    part.evidence.append(dataclasses.replace(marks.evidence, tested=tested))
    if config.secrets and scores.finite.any():
        damage = excess(owner.secrets[0].secrets, owner.secrets[1].secrets)
        part.evidence.append(Evidence(damage, "the share of their secrets that it gives"))
    signal = inference.evidence.damage
    if any(each.verdict == "damage_found" for each in part.evidence) or (
        signal and signal.low > 0.1
    ):
        part.verdict = "leak_found"
    elif marks.striking or inference.evidence.verdict == "damage_found":
        part.verdict = "possible_leak"

    lengths = np.array([len(each.tokens) + len(owner.format.start) for each in owner.encoded])
    if long := int(np.sum(lengths > window)):
        part.notes.append(
            f"{long:,} records are longer than {window:,} tokens, and were read in windows of that "
            "many, which overlap by half."
        )
    if long and window < min(MAX_WINDOW, model.network.context or MAX_WINDOW):
        doubt = f"--window {window} gave the model less context than the default; leave it out."
        part.evidence.append(Evidence(None, doubts=[doubt]))
    if silent := int(np.sum(~scores.answered[:members])):
        part.notes.append(f"{silent:,} training records have no answer, or no token, to score.")
    return part


def _share_above(scores: np.ndarray, grid: np.ndarray) -> list[float]:
    return (1 - np.searchsorted(np.sort(scores), grid) / len(scores)).tolist()


def _heaviest_runs(owner: OwnersAudit, model: LanguageModel) -> list[dict[str, Any]]:
    bits, heaviest = owner.scores.runs["bits"], owner.scores.heaviest
    marked = sorted(np.flatnonzero(owner.marks.by_score["bits"]), key=lambda index: -bits[index])
    runs = []
    for index in marked[:SHOWN]:
        start, length = (int(heaviest[name][index]) for name in ("run_start", "run_tokens"))
        (text,) = model.tokenizer.decode([owner.encoded[index].tokens[start:][:length].tolist()])
        runs.append({"text": text, "score": float(bits[index])})
    return runs


def records_csv(
    owner: OwnersAudit, records: Records, corpus: Corpus, touched: Collection[int] | None
) -> str:
    """A row for each training record as it was given, with its place and scores, and no text."""
    scores, members = owner.scores, len(records.training)
    columns: dict[str, Any] = {
        "extractable": owner.marks.training,
        **scores.runs,
        **scores.heaviest,
        "secrets": list(map(len, owner.held_secrets)),
        "secrets_extracted": list(map(len, scores.extracted)),
        **({} if touched is None else {"found_by_search": np.isin(range(members), [*touched])}),
        "counted": records.counted,
        **scores.membership,
    }
    numbered = (("", line) for line in range(1, len(records.given) + 1))
    places = getattr(corpus.training, "places", None) or numbered
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["file", "line", *columns])
    for (file, line), index in zip(places, records.given, strict=True):
        # A spreadsheet would run such a name as a formula. With "./" it is still the same path.
        file = "./" * file.lstrip().startswith(("=", "+", "-", "@")) + file
        writer.writerow([file, line, *(_cell(column[index]) for column in columns.values())])
    return table.getvalue()


def _cell(value: Any) -> str:
    return str(value).lower() if isinstance(value, np.bool_) else f"{value:.7g}"
