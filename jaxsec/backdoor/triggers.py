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
from jaxsec.goals.chosen_images import ChosenImages
from jaxsec.goals.trigger import Marked, Trigger, Universal
from jaxsec.kernels.backdoor.patch import random_patch, stamp

_stamp = jax.jit(stamp)


def trigger_goals(key: jax.Array, task: Task, setup: Setup, config: Config) -> list[Trigger]:
    """One for each kind and ε. An invisible one moves an image's features to a target image's."""
    data, aim = setup.data, (setup.target, setup.sources)
    if setup.chosen:
        return [ChosenImages.of(*aim, sampled=setup.chosen == "test")]

    def craft(epsilon: float, x: np.ndarray) -> Marked:
        limits = ChangedImages(epsilon, setup.bounds)
        with task.runner.timed("triggers"):
            task.runner.progress("Crafting triggers", 0, 1)
            goals = data.train.x[np.resize(setup.target_rows, len(x))]
            changed, info = crafted(task, x, goals, limits, config.crafting())
            return Marked(limits.stored(changed, x, data), info)

    def patched() -> Trigger:
        patch = random_patch(key, setup.patch_size or 0, image_shape(data.codec.shape)[2])  # type: ignore[index]
        blank = np.full((1, *data.codec.shape), np.nan, np.float32)
        values = np.ravel(_stamp(blank, patch, setup.bounds))
        mask, limits = ~np.isnan(values), ChangedImages(np.inf, setup.bounds)

        def mark(x: np.ndarray) -> Marked:
            return Marked(limits.stored(np.where(mask, values, x), x, data))

        return Trigger("patch", None, *aim, mark, "patch", Universal(np.nan_to_num(values), mask))

    return [
        patched() if limit is None else Trigger(kind, limit, *aim, functools.partial(craft, limit))
        for kind, limit in setup.triggers
    ]
