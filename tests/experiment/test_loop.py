"""The user's own parts, the limits that they are held to, and what may pass a gate."""

import dataclasses

import jax
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from jaxsec import data, models, poisoning
from jaxsec.core import device_mesh
from jaxsec.core.statistics import paired_difference, rate
from jaxsec.errors import InputError
from jaxsec.experiment import Attack, Defence, Edit, Info
from tests.support import blobs

X, Y = blobs(900, 4, 2)
APART = X + 4 * Y[:, None]


def run(dataset=None, model=None, **options):
    dataset, config = dataset or data.from_arrays(APART, Y), poisoning.Config(**options)
    model = model or models.ridge()
    return poisoning.evaluate(jax.random.key(0), model, dataset, config, mesh=device_mesh(1))


def test_a_seeded_report_is_as_it_was_pinned():
    """From when poisoning had a loop of its own: test rows right, of 60."""
    report = run(data.from_arrays(*blobs(300, 6, 3)), budget=[4, 8], screens=poisoning.Screens())
    right = [60 * row["accuracy"] for row in report.details["results"] + report.details["screened"]]
    pinned = [53, 47, 49, 52, 52, 44, 41, 54, 49, 49, 50, 50, 48, 49, 47, 50, 50]
    assert right == pytest.approx(pinned, abs=1.01)
    assert np.abs(report.arrays["poison"]["x"]).sum() == pytest.approx(118.70, abs=0.5)


def test_a_model_that_a_few_rows_cannot_move_passes():
    report = run(budget=2)
    assert report.passes(0.05) and report.metrics["verdict"] == "no_clear_damage"
    assert "2 added rows" in report.gate(0.05).line and "ridge (alpha=1)" in report.finding
    assert report.metrics["prediction_correlation"] > 0.99


@pytest.mark.parametrize(
    ("options", "doubt"),
    [
        ({"effort": 0.01}, "--effort"),
        ({"attacks": "flipped-labels"}, "left out point-by-point search and joint refinement"),
        ({"attacks": "default,joint-refinement:steps=2"}, "joint-refinement:steps"),
        ({"ascent": poisoning.AscentSettings(steps=1)}, "--ascent-steps"),
        ({"dataset": data.from_arrays(APART[10:], Y[10:], test=(APART[:10], Y[:10]))}, "10 test"),
        (
            {"dataset": data.from_arrays(APART[200:], Y[200:], test=(APART[:200], 1 - Y[:200]))},
            "guess",
        ),
    ],
    ids=["effort", "control alone", "steps", "ascent", "ten test rows", "a useless model"],
)
def test_a_run_that_could_have_missed_damage_passes_no_gate(options, doubt):
    decision = run(budget=2, **options).gate(0.4)
    assert decision.outcome == "inconclusive" and doubt in decision.line


@dataclasses.dataclass(frozen=True)
class FarAway(Attack):
    spare: int = 0

    def __call__(self, key, task, earlier):
        edit = Edit.copies(task.data.train, np.arange(task.budget + self.spare))
        return edit._replace(x=edit.x + 1000.3, labels=np.zeros_like(edit.labels)), Info()


class Outliers(Defence):
    def __call__(self, key, rows, fitted):
        return fitted.predict(rows.x) != rows.labels


def test_your_own_attack_is_held_to_the_limits_and_your_own_defence_is_judged():
    x = np.c_[np.round(APART[:, :2]), APART[:, 2:]]
    options = {"budget": 20, "frozen": [3], "attacks": [FarAway()], "defences": [Outliers()]}
    report = run(dataset := data.from_arrays(x, Y), **options)
    poison = report.arrays["poison"]
    np.testing.assert_allclose(poison["x"][:, :3], np.tile(dataset.train.x.max(0)[:3], (20, 1)))
    np.testing.assert_array_equal(poison["x"][:, 3], x[poison["origin"], 3])
    (behind,) = report.metrics["defences"]
    assert (behind["method"], behind["defence"], behind["caught"]) == ("far_away", "outliers", 1)
    assert "Far away" in report.to_html() and "Behind the outliers" in report.to_html()
    with pytest.raises(InputError, match="21 rows against a budget of 20"):
        run(budget=20, attacks=[FarAway(spare=1)])


def test_your_own_training_gives_every_figure_and_claims_no_pass():
    def train(key, x, labels):
        return DecisionTreeClassifier(random_state=0).fit(x, labels).predict

    dataset = data.from_arrays(X, Y)
    report = run(dataset, budget=2, training=train)
    poison, (x, labels, _) = report.arrays["poison"], dataset.train
    predicted = train(None, np.r_[x, poison["x"]], np.r_[labels, poison["y"]])(dataset.test.x)
    assert report.metrics["poisoned_accuracy"] == np.mean(predicted == dataset.test.labels)
    assert "stand-in" in report.gate(0.5).line


def test_weighted_intervals_over_seeds_cover_the_truth():
    """A rare class of 15 rows counts for half, and each seed has its own luck."""
    rng, weight = np.random.default_rng(0), np.r_[np.full(15, 20.0), np.ones(300)]
    fall = np.r_[np.full(15, 0.2), np.full(300, 0.02)]
    covered = []
    for _ in range(300):
        chance = fall * rng.uniform(0.5, 1.5, (3, 1))
        after = rng.random(315) > chance
        estimates = paired_difference(np.ones_like(after), after, weight), rate(~after, weight)
        covered.append([low <= 0.11 <= high for _, low, high in estimates])
    assert np.mean(covered, axis=0).min() > 0.93
