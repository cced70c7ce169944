"""Puts a trigger on source images, exactly as they will be exported."""

import functools

import jax
import numpy as np

from jaxsec.attacks.feature_matching import crafted
from jaxsec.backdoor.config import Config
from jaxsec.backdoor.setup import Setup
from jaxsec.core.images import image_shape
from jaxsec.experiment.powers import ChangedImages
from jaxsec.experiment.task import Task
from jaxsec.goals.trigger import Marked, Trigger
from jaxsec.kernels.backdoor.patch import random_patch, stamp

_stamp = jax.jit(stamp)


def trigger_goals(key: jax.Array, task: Task, setup: Setup, config: Config) -> list[Trigger]:
    """One for each kind and ε. An invisible one moves an image's features to a target image's."""
    data = setup.data

    def mark(epsilon: float | None, x: np.ndarray) -> Marked:
        limits = ChangedImages(np.inf if epsilon is None else epsilon, setup.bounds)
        with task.runner.timed("triggers"):
            if epsilon is None:
                channels = image_shape(data.codec.shape)[2]  # type: ignore[index]
                patch = random_patch(key, setup.patch_size or 0, channels)
                stamped = _stamp(x.reshape(len(x), *data.codec.shape), patch, setup.bounds)
                return Marked(limits.stored(np.reshape(stamped, x.shape), x, data))
            task.runner.progress("Crafting triggers", 0, 1)
            goals = data.train.x[np.resize(setup.target_rows, len(x))]
            changed, info = crafted(task, x, goals, limits, config.crafting())
            return Marked(limits.stored(changed, x, data), info)

    return [
        Trigger(kind, epsilon, setup.target, setup.sources, functools.partial(mark, epsilon))
        for kind, epsilon in setup.triggers
    ]
