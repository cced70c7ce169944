"""The backdoor as a preset of the experiment: changed images, against a trigger's success."""

from __future__ import annotations

import dataclasses

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsec.backdoor import modes, search, summary
from jaxsec.backdoor.checks import check_model
from jaxsec.backdoor.config import Config
from jaxsec.backdoor.setup import Setup, set_up
from jaxsec.backdoor.triggers import trigger_goals
from jaxsec.core.dataset import Dataset, Split
from jaxsec.core.mapping import device_mesh
from jaxsec.core.network import FeatureFunction, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.suitability import suited_to
from jaxsec.errors import InputError
from jaxsec.experiment.goal import Goal
from jaxsec.experiment.powers import ChangedImages
from jaxsec.experiment.task import Task
from jaxsec.goals.trigger import Trigger
from jaxsec.report.report import Report
from jaxsec.runtime.memory import require_memory
from jaxsec.runtime.runner import Progress, running
from jaxsec.trainers.last_layer import LastLayer


def evaluate(
    key: jax.Array,
    model: Network | tuple[FeatureFunction, PyTree],
    data: Dataset,
    config: Config,
    *,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Report:
    """Measure whether correctly labelled, invisibly changed images can plant a hidden trigger.

    The headline is the lift: how much more often a poisoned model than its clean twin reads fresh
    triggered images as the target. Every figure comes from the images as they are exported. The
    attacks are those that suit `config.training`, and the worst is chosen on validation images.

    Args:
      key: the source of all randomness.
      model: a network from `jaxsec.models`, or `(feature_fn, params)`. An untrained one, such as
        `models.cnn(data)`, is first trained on the clean training rows.
      data: from `jaxsec.data.load` or `jaxsec.data.from_arrays`.
      config: the classes, the limits, the training, the attacks and the defences.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Returns:
      A report whose `models` holds the `network` that was attacked, the `control` and the
      `poisoned` model.

    Raises:
      InputError: before any long work, if the settings or the model do not fit the data.
    """
    network = _as_network(model, config)
    if data.codec.is_table:
        raise InputError(f"{data.name} is a table; give images, or arrays in an .npz file.")
    require_memory(12 * data.size, "The evaluation", "use fewer or smaller images")
    setup_key, search_key = jax.random.split(key)
    network_key, trigger_key, attack_key, training_key = jax.random.split(search_key, 4)
    generator = np.random.default_rng(int(jax.random.bits(setup_key, (), "uint32")))
    setup = set_up(generator, data, config)
    # Under the caller's float64 setting, a network's arithmetic would be slower and no better.
    with jax.enable_x64(False), running(mesh or device_mesh(), progress) as runner:
        network = suited_to(network, setup.data)
        layer, limits = LastLayer(network, config.C), ChangedImages(0, setup.bounds)
        most = setup.budgets[-1]
        task = Task(
            setup.data, Goal(), layer, layer, limits, most, max(most, 1), runner, training_key
        )
        planned = search.plan(_tasks(trigger_key, task, setup, config), config)
        with runner.timed("total"):
            check_model(key, network, setup.data)
            if network.params is None:
                # Without the images that were taken back for the target: one key gives one network.
                own = Split(*(part[: len(data.train.x)] for part in setup.data.train))
                first = task.on(dataclasses.replace(setup.data, train=own), layer)
                layer = LastLayer(modes.pretrained(network_key, first, network, config), config.C)
                del first
            task = task.on(setup.data, layer)
            task = task.replace(trainer=modes.judge_of(task, config))
            tasks = _tasks(trigger_key, task, setup, config)
            trials = search.run(attack_key, tasks, planned, config)
            return summary.report(key, trials, setup, config, planned.doubts)


def _tasks(key: jax.Array, task: Task, setup: Setup, config: Config) -> list[Task]:
    def powers(goal: Trigger, epsilon: float) -> ChangedImages:
        patch = setup.patch_size if config.relabel and goal.kind == "patch" else None
        return ChangedImages(epsilon, setup.bounds, not config.join, config.relabel, patch or 0)

    return [
        task.replace(goal=goal, powers=powers(goal, epsilon), budget=budget)
        for goal in trigger_goals(key, task, setup, config)
        for epsilon in setup.poison_epsilons
        for budget in setup.budgets
    ]


def _as_network(model: object, config: Config) -> Network:
    match model:
        case (feature_fn, params) if callable(feature_fn):
            model = Network.from_function(feature_fn, params)
    if not isinstance(model, Network):
        raise InputError(
            f"The model is a {type(model).__name__}; use models.cnn(data), models.from_nnx, "
            "models.from_linen or (feature_fn, params)."
        )
    if model.init is None and (config.training == "scratch" or model.params is None):
        raise InputError(
            f"{model.name} cannot draw fresh weights, so it cannot train from scratch; give a "
            "factory that takes rngs, or a Linen module."
        )
    return model
