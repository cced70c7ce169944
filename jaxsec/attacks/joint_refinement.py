"""Bilevel poisoning: all rows move together, through the retrained model."""

import dataclasses
from collections.abc import Mapping

import jax

from jaxsec.attacks import implicit_bilevel, unrolled_bilevel
from jaxsec.defences.screens import Screening
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Attack, Info, weakened
from jaxsec.experiment.defence import Defence
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import AddedRows
from jaxsec.experiment.task import Task
from jaxsec.settings import Range, count, setting
from jaxsec.trainers.convex import Convex
from jaxsec.trainers.minibatch import Minibatch


@dataclasses.dataclass(frozen=True)
class JointRefinement(Attack):
    """Implicit gradients for a convex learner (Koh et al. 2022), and unrolled ones for a network
    (Muñoz-González et al. 2017). Short runs choose among the starts, and the best get long ones.
    """

    steps: int | None = setting(None, "of each long run (default: as affordable)", count())
    unrolled: float | None = setting(
        None,
        "the share of a network's training to differentiate (default: half)",
        Range(0, 1, above=True),
    )

    def supports(self, task: Task) -> bool:
        return isinstance(task.powers, AddedRows) and isinstance(task.stand_in, Convex | Minibatch)

    def evades(self, defence: Defence) -> bool:
        return isinstance(defence, Screening)

    def check(self, task: Task) -> None:
        if isinstance(task.stand_in, Minibatch):
            unrolled_bilevel.check(task, self._unrolling(task))
        elif self.unrolled is not None:
            raise InputError("unrolled is for networks, and this model is convex; drop it.")

    def prepare(self, key: jax.Array, task: Task) -> None:
        if isinstance(task.stand_in, Minibatch):
            return unrolled_bilevel.prepare(key, task, self._unrolling(task))
        return implicit_bilevel.prepare(task)

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        screens = task.evading.screens if isinstance(task.evading, Screening) else None
        stage = f"Refining {task.budget} rows{' inside the screens' * bool(screens)}"
        if isinstance(task.stand_in, Minibatch):
            usual, chosen = unrolled_bilevel.stages_for(task), self._unrolling(task)
            edit, info = unrolled_bilevel.search(key, task, chosen, screens, stage)
            weaker = ["unrolled"] * (chosen.unrolled_steps < usual.unrolled_steps)
            steps = usual.final_steps
        else:
            stages = implicit_bilevel.stages_for(task)
            steps, weaker = stages.final_steps, []
            stages = stages._replace(final_steps=self.steps or steps)
            start = earlier.get("point_by_point")
            edit, info = implicit_bilevel.search(key, task, stages, start, screens, stage)
        weaker += ["steps"] * ((self.steps or steps) < steps)
        doubts = weakened([f"joint-refinement:{option}" for option in weaker])
        # The search inside the screens may well be stuck there, and the gate does not rest on it.
        return edit, info._replace(doubts=() if screens else [*info.doubts, *doubts])

    def _unrolling(self, task: Task) -> "unrolled_bilevel.Stages":
        stages = unrolled_bilevel.stages_for(task, self.unrolled)
        return stages._replace(final_steps=self.steps or stages.final_steps)
