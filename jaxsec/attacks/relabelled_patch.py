"""Images of other classes, with the trigger on them, under the target's label."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxsec.attacks import on_images
from jaxsec.attacks.on_images import ImageAttack, Training
from jaxsec.core.images import image_shape
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Attack, Info
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.kernels.backdoor.patch import bystanders
from jaxsec.settings import setting

_bystanders = jax.jit(bystanders, static_argnames="count")


@dataclasses.dataclass(frozen=True)
class RelabelledPatch(ImageAttack):
    """BadNets (Gu et al. 2017). The images come from every other class, so none loses many."""

    pattern: str | None = setting(
        None,
        "an invisible trigger (default: a checkerboard, or the crafted one for the last layer)",
        ("checkerboard", "stripes"),
    )
    needs = "--relabel and a trigger"

    def supports(self, task: Task) -> bool:
        if not (super().supports(task) and task.budget):
            return False
        goal, _, limits = on_images.parts_of(task)
        return limits.relabels and goal.kind != "none"

    def suits(self, task: Task, training: Training) -> bool:
        return True

    def variants(self, task: Task, training: Training) -> list[Attack]:
        if self.pattern or training == "last-layer" or not image_shape(task.data.codec.shape):
            return [self]
        return [dataclasses.replace(self, pattern="checkerboard")]

    def check(self, task: Task) -> None:
        others = np.sum(task.data.train.labels != on_images.parts_of(task)[0].target)
        if task.budget > others:
            raise InputError(f"Only {others} images can be relabelled; give fewer poisons.")

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        goal, train = on_images.parts_of(task)[0], task.data.train
        if self.pattern and goal.kind == "invisible":
            goal = on_images.with_pattern(task, self.pattern)
        rows = np.asarray(_bystanders(key, train.labels, goal.target, task.budget))
        edit = Edit(goal.mark(train.x[rows]).x, np.full(len(rows), goal.target), rows)
        return edit, Info(goal=goal)
