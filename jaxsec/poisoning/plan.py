"""Sizes the default search to the problem.

The plan depends on shapes alone, never on a clock, so a seed gives the same search everywhere.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Learner
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.estimators import curvature_corrected, implicit, influence
from jaxsec.poisoning.rounds import RoundSettings

# In the multiply-adds of `Learner.cost`, at an effort of 1.
_ROUNDS_WORK = 3e10
_JOINT_WORK = 9e11
_FLOAT32_PAYS = 1e9  # the cost of a refit above which a second compilation is worth it

_MOST_ROUNDS = 20
_MOST_POINTS = 512
_PILOT_STEPS = 30
PILOTS = 8
TEMPERATURES = (0.6, 0.2, 0.07)


class JointPlan(NamedTuple):
    """The stages of joint refinement. A stage with 0 steps is left out."""

    pilot_steps: int  # for each split of the labels
    trial_steps: int  # for each temperature and each half of the validation rows
    finalists: int
    final_steps: int
    temperature: float  # kept unless a trial clearly beats it


class Plan(NamedTuple):
    settings: RoundSettings
    rounds: int
    joint: JointPlan
    try_float32: bool


def make_plan(learner: Learner, data: Dataset, config: Config, budget: int) -> Plan:
    """The most thorough search that fits in the work allowed."""
    (rows, features), classes = data.train.x.shape, len(data.classes)
    validation_rows = len(data.validation.x)
    cost = learner.cost(rows, features, classes, validation_rows)
    refit = cost.refit * (1 + budget / rows)

    retraining = 4 * refit  # to full tolerance
    work = _ROUNDS_WORK * config.effort
    points = dataclasses.replace(config.points, cap=config.points.cap or _MOST_POINTS)
    candidates = points.size(classes)
    point_steps = candidates * config.ascent.steps * (1 + config.label_ascent)
    estimator = config.convex_estimator()
    if estimator is None:
        affordable = point_steps * cost.response * min(budget, 5) <= work / 2
        estimator = curvature_corrected if affordable else influence
    step = {curvature_corrected: cost.response, implicit: retraining}.get(estimator, cost.influence)
    cheapest_round = point_steps * step + min(candidates, 6) * retraining
    most_rounds = min(budget, math.ceil(_MOST_ROUNDS * config.effort))
    rounds = config.rounds or int(np.clip(work / cheapest_round, min(budget, 3), most_rounds))
    keep = 1 if config.threshold is not None else math.ceil(budget / rounds)
    if config.threshold is None:
        rounds = math.ceil(budget / keep)
    settings = RoundSettings(
        estimator=estimator,
        points=points,
        ascent=config.ascent,
        label_ascent=config.label_ascent,
        shortlist=min(candidates, max(3, int(work / rounds / retraining))),
        keep=keep,
        threshold=config.threshold,
    )
    # With more features than validation rows, a sharp objective learns those rows by heart.
    temperature = TEMPERATURES[0 if features > validation_rows else 1]
    joint = _joint_plan(_JOINT_WORK * config.effort / refit, config.effort, temperature)
    try_float32 = config.precision == "float32" or (
        config.precision is None and refit > _FLOAT32_PAYS and cost.float32_is_sound
    )
    return Plan(settings, rounds, joint, try_float32)


def _joint_plan(steps: float, effort: float, temperature: float) -> JointPlan:
    short = math.ceil(_PILOT_STEPS * math.sqrt(effort))
    pilots, trials = PILOTS * short, 2 * len(TEMPERATURES) * short
    with_pilots, with_trials = steps >= 2 * pilots, steps >= 2 * (pilots + trials)
    left = steps - pilots * with_pilots - trials * with_trials
    finalists = 4 if with_trials else 2 if left >= 240 else 1
    final_steps = math.ceil(np.clip(left / finalists, 40 * effort, 150 * effort))
    return JointPlan(short * with_pilots, short * with_trials, finalists, final_steps, temperature)
