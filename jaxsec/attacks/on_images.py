"""What attacks on a trigger's goal share: the training that each suits, and the clean model."""

import abc
from typing import Literal

import jax
import numpy as np

from jaxsec.core.network import Network
from jaxsec.experiment.attack import Attack
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import ChangedImages
from jaxsec.experiment.task import Task
from jaxsec.goals.trigger import Trigger
from jaxsec.kernels.backdoor.patterns import hardest, pattern
from jaxsec.trainers.last_layer import LastLayer

Training = Literal["last-layer", "all-layers", "scratch", "custom"]
_hardest = jax.jit(hardest, static_argnames="count")


class ImageAttack(Attack, abc.ABC):
    """Changes training images, with a frozen network and its last layer as the stand-in."""

    def supports(self, task: Task) -> bool:
        return isinstance(task.goal, Trigger) and isinstance(task.stand_in, LastLayer)

    @abc.abstractmethod
    def suits(self, task: Task, training: Training) -> bool:
        """Whether it is among the first to try against this training."""

    def variants(self, task: Task, training: Training) -> list[Attack]:
        """Itself with the options that were left open filled in, in each way worth a trial."""
        return [self]


def parts_of(task: Task) -> tuple[Trigger, LastLayer, ChangedImages]:
    goal, layer, limits = task.goal, task.stand_in, task.powers
    assert isinstance(goal, Trigger) and isinstance(layer, LastLayer)
    assert isinstance(limits, ChangedImages)
    return goal, layer, limits


def clean_classifier(task: Task, layer: LastLayer | None = None) -> Network:
    """The attacker's network, under a last layer that was fitted to the clean images."""
    return (layer or parts_of(task)[1]).clean(task).model.as_network()


def hardest_targets(task: Task) -> Edit:
    """As many target images as the budget allows, unchanged, the hardest to classify first."""
    (goal, layer, _), train = parts_of(task), task.data.train
    rows = np.flatnonzero(train.labels == goal.target)
    scores = task.once(("scores", goal.target), lambda: layer.clean(task)(train.x[rows]))
    return Edit.copies(train, rows[np.asarray(_hardest(scores, goal.target, task.budget))])


def with_pattern(task: Task, name: str) -> Trigger:
    """The task's goal, with this pattern at the trigger's ε as its trigger."""
    goal, _, limits = parts_of(task)
    amplitude = goal.epsilon or 0

    def made() -> Trigger:
        change = amplitude * np.asarray(pattern(name, task.data.codec.shape))  # type: ignore[arg-type]
        return goal.adding(name, change, task.data, limits.bounds)

    return task.once((goal, name), made)


def shaped(task: Task, x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), *task.data.codec.shape)
