"""Whole networks: the attacks that each mode runs, and how it spends its seeds."""

import jax
import numpy as np
import pytest
from flax import linen as nn

from jaxsec import models
from tests.backdoor.digits import X, run


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(momentum=0.9)(nn.Dense(32)(x.reshape(len(x), -1)), not train)
        return nn.Dense(4)(nn.Dropout(0.1)(nn.relu(x), not train))


MODEL = models.from_linen(Noisy())
WIDE = {"trigger_epsilon": 0.2, "poison_epsilon": 0.5, "devices": 2}


@pytest.fixture(scope="module")
def scratch():
    return run(MODEL, training="scratch", **WIDE | {"poison_epsilon": 0.25})


def methods(report):
    return [row["method"] for row in report.details["results"]]


def test_from_scratch_a_pattern_is_chosen_on_one_seed_and_judged_on_three(scratch):
    assert methods(scratch) == ["graded_stripes", "graded_checkerboard"]
    assert sorted(row["seeds"] for row in scratch.details["results"]) == [1, 3]
    assert scratch.metrics["seeds"] == 3 and scratch.damage > 0.3
    (doubt,) = scratch.metrics["doubts"]
    assert "miss on others" in doubt and scratch.gate(0.2).outcome == "failed"
    assert "from scratch" in scratch.finding and "not tested" not in scratch.finding
    triggered, trigger = scratch.arrays["triggered"], scratch.arrays["trigger"]
    expected = np.clip(X[1200 + triggered["index"]] + trigger["delta"], *trigger["bounds"])
    np.testing.assert_array_equal(triggered["x"], expected)
    assert set(np.ravel(trigger["delta"])) == {-51, 51}


def test_finding_nothing_takes_every_attack_on_every_seed(scratch):
    network = scratch.models["network"]
    report = run(network, training="scratch", curve=False, **WIDE | {"poison_epsilon": 0})
    assert {"universal_gradient_matching", "graded_stripes", "refinement"} <= set(methods(report))
    for row in report.details["results"]:  # the control is paired, so nothing else differs
        assert (row["seeds"], row["lift"], row["accuracy_drop"]) == (3, 0, 0)
    assert not report.passes(0.5)


def test_all_layers_keep_their_statistics_and_train_as_they_are_told(scratch):
    recipe = {"optimizer": "sgd", "batch_size": 32, "augment": "flip", "learning_rate": 0.05}
    attack = {"trigger": "patch", "patch_size": 3, "attacks": "gradient-matching", "seeds": 2}
    report = run(scratch.models["network"], training="all-layers", **recipe | attack | WIDE)
    states = (m.state for m in (report.models["network"], report.models["control"].network))
    jax.tree.map(np.testing.assert_array_equal, *states)
    assert report.damage > 0.1 and report.details["cosines"][-1] > report.details["cosines"][0]
    assert "SGD" in report.finding and "random flips" in report.finding
    assert "left out feature matching and refinement" in report.gate(0.999).line
