"""Clean-label poison that is tuned through the retrained last layer."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxsec.attacks.feature_matching import FeatureMatching
from jaxsec.attacks.on_images import ImageAttack, Training, parts_of
from jaxsec.attacks.options import RefinementOptions
from jaxsec.core.network import Network
from jaxsec.experiment.attack import Info, stalled, weakened
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.kernels.backdoor.head import as_matrix
from jaxsec.kernels.backdoor.refinement import Aim, refine
from jaxsec.kernels.backdoor.shares import even_shares

STEPS = 20
_refine = jax.jit(refine, static_argnames=("embed_fn", "replaces", "mesh"))


@dataclasses.dataclass(frozen=True)
class Refinement(RefinementOptions, ImageAttack):
    """From feature matching's images, climbs a smooth success rate by implicit gradients."""

    def supports(self, task: Task) -> bool:
        return super().supports(task) and task.budget > 0

    def suits(self, task: Task, training: Training) -> bool:
        return training != "scratch"

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        (goal, layer, limits), data = parts_of(task), task.data
        start = earlier.get("feature_matching") or FeatureMatching()(key, task, earlier)[0]
        steps = STEPS if self.refine_steps is None else self.refine_steps
        task.runner.progress("Refining poison", 0, 1)
        inner, problem, embed = layer.embedded(task)
        triggered = embed(goal.rows(data, "validation").x)
        x, info = _refine(
            Network.embed,
            layer.model,
            problem._replace(prepared=inner.trainer.problem(inner)),  # type: ignore[attr-defined]
            as_matrix(inner.control[0].model.params),
            Aim(triggered, goal.target, embed(data.validation.x), self.stealth),
            start.origin,
            *(x.reshape(len(x), *data.codec.shape) for x in (data.train.x[start.origin], start.x)),
            limits.epsilon,
            bounds=limits.bounds,
            steps=steps,
            replaces=limits.replaces,
            mesh=task.runner.mesh,
        )
        weaker = ["--refine-steps"] * (steps < STEPS)
        weaker += ["--stealth"] * (self.stealth > RefinementOptions.stealth)
        return start._replace(x=np.asarray(x).reshape(start.x.shape)), Info(
            statuses={"refinements": [info.status], "solves": [info.solver_status]},
            settings={"steps": steps, "stealth": self.stealth},
            details={"shares": even_shares(len(start.x), len(goal.sources))},
            doubts=stalled(self.title, [info.status]) + weakened(weaker),
        )
