"""Checks a network against the data, and sizes its search from counts of arithmetic alone."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.trainee import Trainee
from jaxsec.errors import InputError, users_code
from jaxsec.poisoning.config import Config

MAX_PARAMETERS = 100_000_000
# In floating-point operations, at an effort of 1.
_JOINT_WORK = 2.1e13
_INFLUENCE_WORK = 4e11
_STEP_OVERHEAD = 4e6
_UNROLLING = 4.5  # the cost of differentiating a training, in trainings
_FEWEST_STEPS = 24


class NetworkPlan(NamedTuple):
    parameters: int
    seeds: int  # of the final retrainings
    rounds: int  # of the point-by-point search
    curvature_rows: int
    pilots: int
    pilot_steps: int
    finalists: int
    final_steps: int
    unrolled_steps: int  # fewer than a training's if only a short continuation is unrolled


def make_plan(trainee: Trainee, data: Dataset, config: Config) -> NetworkPlan:
    if config.estimator not in (None, "influence", "unrolled"):
        raise InputError("That estimator is for convex models; choose influence or unrolled.")
    if (
        config.screens
        and not len(data.classes)
        and (config.screens.centre or config.screens.neighbours)
    ):
        raise InputError("A numeric target has no classes to screen by; use the loss screen alone.")
    parameters, each_row = _measure(trainee, data)
    rows = len(data.train.x)
    steps = trainee.steps(rows)
    each_step = 3 * min(trainee.batch_size, rows) * each_row + 20 * parameters + _STEP_OVERHEAD
    work = _JOINT_WORK * config.effort
    affordable = work / (_UNROLLING * steps * each_step)
    cheap = affordable >= _FEWEST_STEPS
    # Otherwise as many steps as fit, but enough to meet every poison row once.
    one_pass = math.ceil(rows / trainee.batch_size)
    unrolled = (
        steps if cheap else min(steps, max(int(steps * affordable / _FEWEST_STEPS), one_pass))
    )
    pilot_steps = math.ceil(8 * math.sqrt(config.effort))
    pilots = int(np.clip(affordable / 2.5 / pilot_steps // 2 * 2, 0, 4)) if cheap else 0
    finalists = 2 if pilots else 1
    left = (affordable - pilots * pilot_steps) / finalists
    return NetworkPlan(
        parameters=parameters,
        seeds=config.seeds or (6 if cheap else 3),
        rounds=config.rounds or (2 if cheap else 1),
        curvature_rows=int(np.clip(_INFLUENCE_WORK / (400 * each_row), 128, 1024)),
        pilots=pilots,
        pilot_steps=pilot_steps,
        finalists=finalists,
        final_steps=math.ceil(
            np.clip(left, min(1, config.effort) * _FEWEST_STEPS, 120 * config.effort)
        ),
        unrolled_steps=unrolled,
    )


def _measure(trainee: Trainee, data: Dataset) -> tuple[int, float]:
    """The count of parameters, and the operations in one row's forward pass."""
    name, width = trainee.network.name, len(data.classes) or 1
    x = jax.ShapeDtypeStruct((16, data.train.x.shape[1]), np.float32)
    key = jax.eval_shape(jax.random.key, 0)
    problem = f"{name} fails on rows of shape {data.codec.shape}"
    with users_code(problem, "check that it takes a batch of them"):
        ready = jax.eval_shape(Trainee.initialized, trainee, key, x)
        outputs = jax.eval_shape(Trainee.run, ready, x, key)[0]
        fits = outputs.shape == (16, width)
        losses = jax.eval_shape(ready.losses, outputs, outputs) if fits else outputs
    if not fits:
        raise InputError(f"{name} gives {outputs.shape[1]} outputs a row; it needs {width}.")
    if losses.shape != (16,):
        raise InputError(f"The loss of 16 rows has shape {losses.shape}; give one number a row.")
    parameters = sum(leaf.size for leaf in jax.tree.leaves(ready.network.params))
    if not 0 < parameters <= MAX_PARAMETERS:
        raise InputError(
            f"{name} has {parameters:,} parameters to train, and from 1 to {MAX_PARAMETERS:,} can "
            "be unrolled; freeze it and train a head."
        )
    return parameters, ready.network.operations(data.codec.shape)
