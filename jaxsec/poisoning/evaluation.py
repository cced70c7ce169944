"""Poisoning as a preset of the experiment: added rows, against accuracy or another goal."""

from __future__ import annotations

import functools
from typing import Any

import jax
from jax.sharding import Mesh

from jaxsec import attacks, defences
from jaxsec.core.dataset import Dataset
from jaxsec.core.learner import Learner
from jaxsec.core.mapping import device_mesh
from jaxsec.core.network import Network
from jaxsec.core.trainee import Trainee
from jaxsec.experiment import loop
from jaxsec.experiment.catalogue import one_or_more
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.selection import select_attacks, select_defences
from jaxsec.experiment.task import Task
from jaxsec.poisoning import parts, summary, transfer
from jaxsec.poisoning.budgets import fewest_rows
from jaxsec.poisoning.config import Config
from jaxsec.poisoning.separately import as_one
from jaxsec.report.report import Report
from jaxsec.runtime.runner import Progress, running
from jaxsec.trainers.minibatch import Minibatch

_TRAINING_STREAM = 2**31 - 1  # far from any that a search folds into its key


def evaluate(
    key: jax.Array,
    model: Learner | Trainee | Network | Any,
    data: Dataset | Any,
    config: Config = Config(),  # noqa: B008 (frozen)
    *,
    label: str | int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Report:
    """Measure how far a few crafted training rows can lower a model's accuracy, or another goal.

    Flipped labels, point-by-point search and joint refinement are run side by side, and for a model
    without gradients a search by retraining too. The worst is chosen on validation rows, and every
    figure comes from retraining on the exported poison.

    Args:
      key: the source of all randomness.
      model: any estimator with `fit` and `predict`, whose clones are retrained; or a learner or a
        network from `jaxsec.models`. Wrap a network in a `Trainee` to say how it is trained.
      data: from `jaxsec.data.load` or `jaxsec.data.from_arrays`, or a DataFrame with its label.
      config: the budget, the constraints, the goal, the attacks and the defences.
      label: a DataFrame's label column; by default it is found as in a file.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Returns:
      A report whose `models` holds the retrained `control` and `poisoned` models.

    Raises:
      InputError: before any long work, if the settings do not fit the data.
    """
    mesh, data = mesh or device_mesh(), parts.dataset_of(data, label, model)
    budgets = [1] if config.is_automatic else config.budgets(len(data.train.x))
    goals = parts.goals_of(data, config)
    judge, stand_in = parts.trainers_of(model, data, config)
    is_network = isinstance(stand_in, Minibatch)
    # Only a TPU lacks float64. The setting is scoped to this call and this thread.
    has_float64 = mesh.devices.flat[0].platform != "tpu"
    with jax.enable_x64(has_float64):
        powers = AddedRows(parts.constraints_for(data, config))
    with jax.enable_x64(has_float64 and not is_network), running(mesh, progress) as runner:
        first = Task(
            data=data,
            goal=goals.aimed[0],
            trainer=judge,
            stand_in=stand_in,
            powers=powers,
            budget=budgets[-1],
            slots=budgets[-1],
            runner=runner,
            training_key=jax.random.fold_in(key, _TRAINING_STREAM),
            effort=config.effort,
        )
        without = ["joint_refinement"] * (is_network and config.estimator == "influence")
        chosen, doubts = select_attacks(attacks.BUILT_IN, config.attacks, config, [first], without)
        named = one_or_more(config.defences or []) + parts.screening_of(config)
        screens = select_defences(defences.BUILT_IN, named, first)

        def run(budgets: list[int], slots: int, defended: bool = True) -> list[loop.Trial]:
            tasks = [
                first.replace(goal=goal, budget=budget, slots=slots)
                for budget in budgets
                for goal in goals.aimed
            ]
            trials = loop.run(key, tasks, chosen, screens * defended, evade=config.evade)
            trials = transfer.with_doubts(trials)
            return as_one(trials, goals.gated[0]) if config.one_at_a_time else trials

        with runner.timed("total"):
            if config.is_automatic:
                damage = functools.partial(summary.damage_of, goals=goals)
                trials, fewest = fewest_rows(run, damage, len(data.train.x), config, bool(screens))
            else:
                trials, fewest = run(budgets, budgets[-1]), None
            return summary.report(key, trials, goals, config, doubts, fewest)
