import json
from pathlib import Path

import numpy as np
import pytest

from jaxsec.core.statistics import Estimate
from jaxsec.errors import InputError
from jaxsec.report.gate import Evidence, worst


@pytest.mark.parametrize(
    ("evidence", "outcome", "reason"),
    [
        (Evidence(Estimate(0.01, -0.02, 0.05), "3 rows"), "passed", "Tested: 3 rows."),
        (Evidence(Estimate(0.01, -0.02, 0.051)), "inconclusive", "more test data"),
        (Evidence(Estimate(0.0, 0.0, 0.01), doubts=["Search more."]), "inconclusive", "Search"),
        (Evidence(Estimate(0.0, 0.0, 0.01), reach=0.05), "inconclusive", "could not have failed"),
        (Evidence(Estimate(0.0, np.nan, np.nan)), "inconclusive", "interval"),
        (Evidence(Estimate(np.nan, 0.0, 0.0)), "inconclusive", "no figure"),
        (Evidence(None), "inconclusive", "no figure"),
        (Evidence(Estimate(0.051, -0.1, 0.2), doubts=["Search more."]), "failed", "5.10%"),
    ],
)
def test_a_pass_needs_a_sound_run_and_the_whole_interval(evidence, outcome, reason):
    stored = Evidence.from_metrics(json.loads(json.dumps(evidence.metrics())))
    for each in (evidence, stored):
        assert each.decide(0.05).outcome == outcome
        assert reason in each.decide(0.05).line


def test_several_runs_fail_if_one_does_and_pass_only_if_all_do():
    rng = np.random.default_rng(0)

    def random_evidence():
        value = rng.uniform(0, 0.06)
        damage = Estimate(value, value - 0.02, value + 0.02) if rng.random() < 0.9 else None
        return Evidence(damage, "", ["Weak."] * (rng.random() < 0.1), rng.choice([1, 1, 1, 0.04]))

    seen = set()
    for _ in range(500):
        parts = [random_evidence() for _ in range(rng.integers(1, 4))]
        outcomes = {part.decide(0.05).outcome for part in parts}
        expected = next(o for o in ("failed", "inconclusive", "passed") if o in outcomes)
        assert worst(parts, "").decide(0.05).outcome == expected
        seen.add(expected)
    assert len(seen) == 3


def test_a_figure_with_no_evidence_can_fail_but_not_pass():
    metrics = json.loads(Path(__file__).with_name("format-1.json").read_text())["metrics"]
    evidence = Evidence.from_metrics(metrics | {"damage": 0.2})
    assert evidence.decide(0.1).outcome == "failed"
    assert "run the evaluation again" in evidence.decide(0.9).line


def test_a_limit_in_points_is_refused():
    with pytest.raises(InputError, match="fraction"):
        Evidence(Estimate(0.5, 0.4, 0.6)).decide(5)
