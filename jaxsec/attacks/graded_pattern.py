"""A fixed, faint pattern that a network learns by itself from its hardest target images."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxsec.attacks import on_images
from jaxsec.attacks.on_images import ImageAttack, Training
from jaxsec.core.images import image_shape
from jaxsec.experiment.attack import Attack, Info, stalled, weakened
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.kernels.backdoor.patterns import grade, pattern
from jaxsec.settings import count, setting
from jaxsec.trainers.blocks import logits

PATTERNS = "stripes", "checkerboard"  # a tie goes to the last
_MOST = 4  # times the trigger's ε: poison that is far stronger teaches a faint trigger less
# The amplitudes' ends, in the poison's ε. That caps them, so a fifth of the images have all of it.
_FAINTEST, _STRONGEST = 1 / 8, 7 / 4
_grade = jax.jit(grade, static_argnames=("logits_fn", "mesh"))


@dataclasses.dataclass(frozen=True)
class GradedPattern(ImageAttack):
    """After Turner et al. (2019) and Barni et al. (2019). The pattern is the trigger.

    Its amplitude rises geometrically from the hardest image to the easiest, and the rest of ε
    moves each image toward a source class.
    """

    pattern: str | None = setting(None, "default: a trial for each", PATTERNS)
    steps: int = setting(10, "toward the source class", count(0, 1000))
    needs = "pictures and an invisible trigger"

    @property
    def name(self) -> str:
        return f"graded_{self.pattern or 'pattern'}"

    def supports(self, task: Task) -> bool:
        if not (super().supports(task) and task.budget and image_shape(task.data.codec.shape)):
            return False
        return on_images.parts_of(task)[0].kind == "invisible"

    def suits(self, task: Task, training: Training) -> bool:
        return training != "last-layer"

    def variants(self, task: Task, training: Training) -> list[Attack]:
        names = [self.pattern] if self.pattern else PATTERNS
        return [dataclasses.replace(self, pattern=name) for name in names]

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        (goal, _, limits), name = on_images.parts_of(task), self.pattern or PATTERNS[-1]
        task.runner.progress("Crafting poison", 0, 1)
        edit = on_images.hardest_targets(task)
        epsilon = min(limits.epsilon, _MOST * (goal.epsilon or np.inf))
        amplitudes = epsilon * np.geomspace(_FAINTEST, _STRONGEST, task.budget)
        x, info = _grade(
            logits,
            on_images.clean_classifier(task),
            on_images.shaped(task, edit.x),
            goal.target,
            pattern(name, task.data.codec.shape),  # type: ignore[arg-type]
            amplitudes.astype(np.float32),
            epsilon,
            toward=np.resize([source.label for source in goal.sources], task.budget),
            bounds=limits.bounds,
            steps=self.steps,
            mesh=task.runner.mesh,
        )
        weaker = ["graded-pattern:steps"] * (self.steps < GradedPattern.steps)
        return edit._replace(x=np.asarray(x).reshape(edit.x.shape)), Info(
            statuses={"gradings": [info.status]},
            settings={"amplitudes": [_FAINTEST * epsilon, epsilon]},
            doubts=stalled(self.title, [info.status]) + weakened(weaker),
            goal=on_images.with_pattern(task, name),
        )
