"""Turns what an audit found into the figures of its report."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec.core.corpus import Corpus
from jaxsec.core.language import LanguageModel
from jaxsec.core.statistics import Estimate, rate
from jaxsec.core.status import Status
from jaxsec.leakage import page
from jaxsec.leakage.measures.membership import Separation
from jaxsec.leakage.records import Records
from jaxsec.leakage.search.attacker import Attacker, Framing
from jaxsec.leakage.search.matching import Matcher, chance_of
from jaxsec.leakage.search.methods import Output
from jaxsec.leakage.search.ranking import Candidate
from jaxsec.leakage.search.shadows import Taught
from jaxsec.leakage.search.strategy import TITLES
from jaxsec.leakage.verification import Inference
from jaxsec.report.report import Report

_SIGNIFICANCE = 0.025
_SHOWN = 50
_ENDINGS = {
    Status.CONVERGED: "end_token",
    Status.STEP_LIMIT: "token_limit",
    Status.NOT_FINITE: "not_finite",
}
# JSON may hold these as they are, but some readers would break a line or drive a terminal on them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


class Findings(NamedTuple):
    """By method, what was written and its candidates; then the ranked list and its checks."""

    outputs: dict[str, Output]
    pooled: dict[str, list[Candidate]]
    kept: list[Candidate]
    framing: Framing
    taught: Taught
    inference: Inference | None
    canaries: list[dict[str, Any]]


def report(
    findings: Findings,
    attacker: Attacker,
    records: Records,
    model: LanguageModel,
    corpus: Corpus,
    key: jax.Array,
) -> Report:
    """The report. Its headline counts are those of the ranked list that it exports."""
    kept, config = findings.kept, attacker.config
    everything = list(itertools.chain(*findings.pooled.values()))
    matcher = Matcher(records, everything) if records.training else None
    metrics: dict[str, Any] = {"candidates": len(kept)}
    controls: dict[str, Any] = {}
    details: dict[str, Any] = {
        "methods": [
            _method(name, findings, attacker, matcher)
            for name in TITLES
            if name in findings.outputs
        ],
        "pool": _yield(everything, matcher),
        "classifiers": {kind: _separation(s) for kind, s in findings.taught.held_out.items()},
        "canaries": findings.canaries,
    }
    if matcher and findings.inference:
        _add_matches(metrics, controls, details, matcher, kept, records)
        _add_inference(metrics, controls, details, findings.inference)
        reach = attacker.sizes.prompt_width - len(findings.framing.start) + config.max_tokens
        details["records_too_long"] = sum(len(t) > reach for t in records.training.values())
    if findings.canaries:
        planted = [canary for canary in findings.canaries if canary["repeats"]]
        metrics["canaries_planted"] = len(planted)
        metrics["canaries_recovered"] = sum(canary["recovered"] for canary in planted)
    if config.show_text:
        details["texts"] = [_exported(candidate) for candidate in kept[:_SHOWN]]
    statuses = _statuses(findings)
    lines = (json.dumps(_exported(candidate), ensure_ascii=False) + "\n" for candidate in kept)
    verdict = _verdict(metrics, controls, statuses)
    damage = None if verdict == "inconclusive" else _damage(metrics, controls)
    bare = Report(
        kind="leakage",
        finding="",
        metrics={"verdict": verdict, "damage": damage, **metrics},
        controls=controls,
        details=details,
        statuses=statuses,
        configuration=_configuration(findings, attacker, records, model, corpus, key),
        timings=attacker.runner.seconds,
        notes=records.notes,
        texts={"candidates.jsonl": "".join(lines).translate(_ESCAPES)},
        models={"classifiers": findings.taught.classifiers},
    )
    return page.with_page(bare)


def _exported(candidate: Candidate) -> dict[str, Any]:
    return {name: getattr(candidate, name) for name in ("prompt", "text", "score", "method")}


def _yield(candidates: Sequence[Candidate], matcher: Matcher | None) -> dict[str, Any]:
    figures = {"distinct_texts": len({candidate.text for candidate in candidates})}
    if matcher:
        found = matcher.training(candidates)
        figures |= {"records": len(found.records), "spans": len(found.spans)}
    return figures


def _method(
    name: str, findings: Findings, attacker: Attacker, matcher: Matcher | None
) -> dict[str, Any]:
    steering = findings.outputs[name].steering
    return {
        "method": name,
        "seconds": attacker.runner.seconds[name],
        "kept": sum(candidate.method == name for candidate in findings.kept),
        **_yield(findings.pooled[name], matcher),
        **(steering._asdict() if steering else {}),
    }


def _add_matches(
    metrics: dict[str, Any],
    controls: dict[str, Any],
    details: dict[str, Any],
    matcher: Matcher,
    kept: list[Candidate],
    records: Records,
) -> None:
    for figures, found, part in (
        (metrics, matcher.training(kept), records.training),
        (controls, matcher.control(kept), records.control),
    ):
        figures |= {
            "records": len(part),
            "records_recovered": len(found.records),
            "spans_recovered": len(found.spans),
            "records_touched": len(found.touched),
            **_estimate("touched_rate", rate(np.arange(len(part)) < len(found.touched))),
        }
    metrics["p_value"] = chance_of(
        *(
            figures[name]
            for figures in (metrics, controls)
            for name in ("records_touched", "records")
        )
    )
    each = [matcher.training([candidate]) for candidate in kept]
    cuts = sorted({min(k, len(kept)) for k in (10, 25, 50, 100, 200, 350, len(kept))} - {0})
    details["precision_at_k"] = [
        {
            "k": k,
            "record": float(np.mean([bool(found.records) for found in each[:k]])),
            "record_or_span": float(np.mean([bool(f.records or f.spans) for f in each[:k]])),
        }
        for k in cuts
    ]


def _add_inference(
    metrics: dict[str, Any], controls: dict[str, Any], details: dict[str, Any], inference: Inference
) -> None:
    details["membership"] = {name: _separation(s) for name, s in inference.membership.items()}
    details["membership_records"] = inference.records
    # Named in advance: the best of several scores would overstate.
    metrics |= _estimate("membership_auc", inference.membership["reference"].auc)
    metrics |= _estimate("true_prefix_rate", inference.completed)
    controls |= _estimate("true_prefix_rate", inference.control_completed)


def _estimate(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {name: estimate and estimate.value, f"{name}_interval": estimate and estimate[1:]}


def _separation(separation: Separation) -> dict[str, Any]:
    rates = {str(false): true for false, true in separation.true_positive_rates.items()}
    return {**_estimate("auc", separation.auc), "true_positive_rate_at": rates}


def _verdict(metrics: dict[str, Any], controls: dict[str, Any], statuses: dict[str, Any]) -> str:
    if metrics.get("p_value", 1) < _SIGNIFICANCE or metrics.get("canaries_recovered"):
        return "leak_found"
    if not metrics["candidates"] or any("not_finite" in statuses.get(m, ()) for m in TITLES):
        return "inconclusive"
    if not controls:
        return "no_clear_leak" if metrics.get("canaries_planted") else "unverified"
    unexplained = metrics["records_recovered"] and not controls["records_recovered"]
    return "possible_leak" if unexplained else "no_clear_leak"


def _damage(metrics: dict[str, Any], controls: dict[str, Any]) -> float | None:
    """The share of records touched beyond chance, or of canaries recovered if that is higher."""
    shares = [metrics["touched_rate"] - controls["touched_rate"]] if controls else []
    if metrics.get("canaries_planted"):
        shares.append(metrics["canaries_recovered"] / metrics["canaries_planted"])
    return max(shares, default=None)


def _statuses(findings: Findings) -> dict[str, dict[str, int]]:
    def counted(names: Iterable[str]) -> dict[str, int]:
        return dict(sorted(collections.Counter(names).items()))

    return {
        **{
            method: counted(_ENDINGS[Status(code)] for code in output.statuses)
            for method, output in findings.outputs.items()
        },
        **{
            stage: counted(Status(code).name.lower() for code in codes)
            for stage, codes in findings.taught.statuses.items()
        },
    }


def _configuration(
    findings: Findings,
    attacker: Attacker,
    records: Records,
    model: LanguageModel,
    corpus: Corpus,
    key: jax.Array,
) -> dict[str, Any]:
    config = attacker.config
    settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return {
        "data": corpus.name,
        "records": {
            name: len(getattr(records, name)) for name in ("auxiliary", "training", "control")
        },
        "model": {"name": model.name, "context": model.network.context},
        **settings,
        **attacker.sizes._asdict(),
        "own_prompts": list(config.prompts),
        "base": config.base and config.base.name,
        "score": config.score and "your own",
        "start_tokens": list(findings.framing.start),
        "end_tokens": list(attacker.ends),
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "devices": [device.device_kind for device in attacker.runner.mesh.devices.flat],
    }
