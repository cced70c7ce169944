"""The trainer behind each of a backdoor's training modes."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxsec.backdoor.config import Config
from jaxsec.core.dataset import Dataset
from jaxsec.core.network import Network
from jaxsec.core.optimizers import one_cycle
from jaxsec.core.status import Status
from jaxsec.core.trainee import Trainee
from jaxsec.errors import InputError
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Fitted, Job, Trainer
from jaxsec.kernels.backdoor.head import Classifier, with_new_head
from jaxsec.trainers.function import Function
from jaxsec.trainers.last_layer import LastLayer
from jaxsec.trainers.minibatch import Minibatch, size_of

_BATCH, _GROUPS, _SEEDS = 64, 4, 3
_LEAST_STEPS_FROM_SCRATCH = 400
_ROUND_STEPS = 20  # so that a training divides evenly into the parts between signs of progress


class NoTraining(Trainer):
    seeds = 0

    def fit(self, task: Task, jobs: Sequence[Job]) -> list[Fitted]:
        return []

    def __str__(self) -> str:
        return "nothing trained"


def pretrained(key: jax.Array, task: Task, network: Network, config: Config) -> Network:
    """An untrained network, after training on `task.data`."""
    trainer = _from_scratch(network, task.data, config)
    job = Job(key, Edit.nothing(task.data.train))
    with task.runner.timed("network"):
        (fitted,) = trainer.fit(task.replace(slots=1), [job], "Training the network")
    if fitted.status != Status.CONVERGED:
        raise InputError(f"Training {network.name} diverged; lower the learning rate.")
    return jax.device_put(Classifier.of(fitted.model.network, network).network)


def judge_of(task: Task, config: Config) -> Trainer:
    """`task.stand_in` is the last layer of the network that is attacked."""
    layer, mode = task.stand_in, config.training
    assert isinstance(layer, LastLayer)
    if isinstance(mode, Trainer):
        return mode
    if callable(mode):
        return Function(mode, config.seeds or 1)
    if mode == "scratch":
        return _from_scratch(layer.model, task.data, config)
    if mode == "all-layers":
        start = last_layer_control(task).model.as_network()
        epochs, rate = config.epochs or 3, config.learning_rate or 3e-4
        # A pretrained network's statistics are better than any that its small batches would give.
        return _minibatch(start, task.data, config, epochs, rate, 1, frozen_statistics=True)
    return NoTraining() if mode == "none" else layer


def last_layer_control(task: Task) -> Fitted:
    """The clean model that the attacker has."""
    job = Job(task.training_key, Edit.nothing(task.data.train))
    return task.once("last layer's control", lambda: task.stand_in.fit(task, [job])[0])


def _from_scratch(network: Network, data: Dataset, config: Config) -> Minibatch:
    start = with_new_head(network, data.codec.shape, len(data.classes))
    least = 1 if config.epochs else _LEAST_STEPS_FROM_SCRATCH
    epochs, rate = config.epochs or 10, config.learning_rate or 3e-3
    return _minibatch(start, data, config, epochs, rate, least, frozen_statistics=False)


def _minibatch(
    network: Network,
    data: Dataset,
    config: Config,
    epochs: float,
    rate: float,
    least: int,
    frozen_statistics: bool,
) -> Minibatch:
    rows, shape = len(data.train.x), data.codec.shape
    batch = min(_BATCH, rows)
    steps = _ROUND_STEPS * math.ceil(max(rows * epochs / batch, least) / _ROUND_STEPS)
    optimizer = one_cycle("adamw", steps, rate, weight_decay=0.05)
    trainee = Trainee(network, optimizer, rate, None, steps * batch / rows, batch, shape)
    state = jax.eval_shape(
        Trainee.initialized, trainee, jax.random.key(0), data.train.x[:2]
    ).network.state
    has_statistics = any(
        jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(state)
    )
    trainee = dataclasses.replace(
        trainee,
        frozen_statistics=has_statistics and frozen_statistics,
        groups=1 if has_statistics and not frozen_statistics else _GROUPS,
    )
    recipe = f"AdamW, one cycle up to {rate:g}"
    return Minibatch(trainee, size_of(trainee, data), config.seeds or _SEEDS, recipe)
