"""The trainer behind each of a backdoor's training modes."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import optax

from jaxsec.backdoor.config import Config, several
from jaxsec.core.augmentation import Augmentation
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

_GROUPS, _SEEDS, _CLIP = 4, 3, 5.0
_TITLES = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD", "rmsprop": "RMSprop"}
_RATES = {"adamw": 3e-3, "adam": 3e-3, "sgd": 0.05, "rmsprop": 3e-3}
_DECAYS = {"adamw": 0.05, "sgd": 5e-4}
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
        (fitted,) = trainer.fit(task, [job], "Training the network")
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
        start = layer.clean(task).model.as_network()
        epochs, rate = config.epochs or 3, config.learning_rate or _RATES[config.optimizer] / 10
        # A pretrained network's statistics are better than any that its small batches would give.
        return _minibatch(start, task.data, config, epochs, rate, 1, config.freeze_statistics)
    return NoTraining() if mode == "none" else layer


def _from_scratch(network: Network, data: Dataset, config: Config) -> Minibatch:
    start = with_new_head(network, data.codec.shape, len(data.classes))
    least = 1 if config.epochs else _LEAST_STEPS_FROM_SCRATCH
    epochs, rate = config.epochs or 10, config.learning_rate or _RATES[config.optimizer]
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
    rows, shape, name = len(data.train.x), data.codec.shape, config.optimizer
    batch = min(int(config.batch_size), rows)
    steps = _ROUND_STEPS * math.ceil(max(rows * epochs / batch, least) / _ROUND_STEPS)
    decay = _DECAYS.get(name, 0.0) if config.weight_decay is None else config.weight_decay
    kinds = several(config.augment or ())
    augment = Augmentation("crop" in kinds, "flip" in kinds) if kinds else None
    optimizer = _optimizer(name, steps, rate, decay)
    trainee = Trainee(network, optimizer, rate, None, steps * batch / rows, batch, shape)
    ready = jax.eval_shape(Trainee.initialized, trainee, jax.random.key(0), data.train.x[:2])
    has_statistics = ready.network.keeps_statistics(shape)
    trainee = dataclasses.replace(
        trainee,
        frozen_statistics=has_statistics and frozen_statistics,
        groups=1 if has_statistics and not frozen_statistics else _GROUPS,
        augment=augment,
    )
    recipe = f"{_TITLES[name]}, one cycle up to {rate:g}"
    return Minibatch(trainee, size_of(trainee, data), int(config.seeds or _SEEDS), recipe)


@functools.cache  # equal settings then share their compilations
def _optimizer(name: str, steps: int, rate: float, decay: float) -> optax.GradientTransformation:
    """Weight decay means what it does in PyTorch, where only AdamW's bypasses the gradient."""
    if name == "adamw":
        return one_cycle(name, steps, rate, weight_decay=decay)
    rule = one_cycle(name, steps, rate, clip=_CLIP if name == "sgd" else None)
    return optax.chain(optax.add_decayed_weights(decay), rule)
