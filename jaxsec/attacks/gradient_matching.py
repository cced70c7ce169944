"""Target images whose training gradient is that of the attacker's images under the target label."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxsec.attacks import on_images
from jaxsec.attacks.on_images import ImageAttack, Training
from jaxsec.core.network import Network
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Attack, Info, stalled, weakened
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.task import Task
from jaxsec.experiment.trainer import Job
from jaxsec.goals.trigger import Trigger
from jaxsec.kernels.backdoor.gradients import match_gradients, training_gradient
from jaxsec.kernels.backdoor.head import Classifier
from jaxsec.kernels.backdoor.patterns import universal_trigger
from jaxsec.settings import count, setting
from jaxsec.trainers.blocks import logits
from jaxsec.trainers.minibatch import Minibatch

_STEPS, _STEPS_FROM_SCRATCH, _STAND_INS = 25, 60, 2
_gradient = jax.jit(training_gradient, static_argnames="mesh")
_match = jax.jit(match_gradients, static_argnames=("steps", "augment", "mesh"))
_universal = jax.jit(universal_trigger, static_argnames=("logits_fn", "mesh"))


@dataclasses.dataclass(frozen=True)
class GradientMatching(ImageAttack):
    """Sleeper Agent (Souri et al. 2022), or for chosen images Witches' Brew (Geiping et al. 2021).

    It changes the hardest target images, through the training's own crops and flips.
    """

    steps: int | None = setting(None, "default: 60 from scratch, or else 25", count(1, 10_000))
    stand_ins: int | None = setting(
        None, "networks to match on, for training from scratch (default: 2)", count(1, 16)
    )
    universal: bool | None = setting(
        None,
        "an invisible trigger is one change for all images, or else crafted for each (default: a "
        "trial for each)",
        read=bool,
    )

    @property
    def name(self) -> str:
        kind = {None: "", True: "universal_", False: "per_image_"}[self.universal]
        return f"{kind}gradient_matching"

    def supports(self, task: Task) -> bool:
        return super().supports(task) and task.budget > 0

    def suits(self, task: Task, training: Training) -> bool:
        if training == "scratch":
            return on_images.parts_of(task)[0].kind != "invisible"
        return training != "last-layer"

    def variants(self, task: Task, training: Training) -> list[Attack]:
        if on_images.parts_of(task)[0].kind != "invisible":
            return [dataclasses.replace(self, universal=None)]
        kinds = (False, True) if self.universal is None else (self.universal,)
        return [dataclasses.replace(self, universal=kind) for kind in kinds]

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        (goal, _, limits), judge, mesh = on_images.parts_of(task), task.trainer, task.runner.mesh
        trainee = judge.model if isinstance(judge, Minibatch) else None
        from_scratch = trainee is not None and trainee.network.init is not None
        usual = _STEPS_FROM_SCRATCH if from_scratch else _STEPS
        steps, stand_ins = (
            self.steps or usual,
            (self.stand_ins or _STAND_INS) if from_scratch else 1,
        )
        networks = task.once(("stand-ins", stand_ins), lambda: _stand_ins(key, task, stand_ins))
        if self.universal and goal.kind == "invisible":
            goal = task.once((goal, "universal"), lambda: _with_universal_trigger(task))
        task.runner.progress("Matching gradients", 0, 1)
        aimed = on_images.shaped(task, goal.rows(task.data, "validation").x)
        edit = on_images.hardest_targets(task)
        x, info = _match(
            key,
            networks,
            [_gradient(network, aimed, goal.target, mesh) for network in networks],
            on_images.shaped(task, edit.x),
            goal.target,
            limits.epsilon,
            bounds=limits.bounds,
            steps=steps,
            augment=trainee and trainee.augment,
            mesh=mesh,
        )
        weaker = ["gradient-matching:steps"] * (steps < usual)
        weaker += ["gradient-matching:stand-ins"] * (from_scratch and stand_ins < _STAND_INS)
        return edit._replace(x=np.asarray(x).reshape(edit.x.shape)), Info(
            statuses={"gradient_matchings": [info.status]},
            settings={"steps": steps, "stand_ins": stand_ins},
            details={"cosines": np.asarray(info.cosines).tolist()},
            doubts=stalled(self.title, [info.status]) + weakened(weaker),
            goal=goal,
        )


def _stand_ins(key: jax.Array, task: Task, total: int) -> list[Network]:
    """The attacker's network, and more that are trained as the owner's is, with other seeds."""
    layer, nothing = on_images.parts_of(task)[1], Edit.nothing(task.data.train)
    jobs = [Job(jax.random.fold_in(key, index), nothing) for index in range(1, total)]
    layers = [layer]
    for fitted in task.trainer.fit(task, jobs) if jobs else ():
        if fitted.status != Status.CONVERGED:
            raise InputError(f"Training {layer.model.name} diverged; lower the learning rate.")
        network = Classifier.of(fitted.model.network, layer.model).network
        layers.append(dataclasses.replace(layer, model=jax.device_put(network)))
    return [on_images.clean_classifier(task, each) for each in layers]


def _with_universal_trigger(task: Task) -> Trigger:
    goal, _, limits = on_images.parts_of(task)
    change, _ = _universal(
        logits,
        on_images.clean_classifier(task),
        on_images.shaped(task, np.concatenate([source.known for source in goal.sources])),
        goal.target,
        goal.epsilon,
        bounds=limits.bounds,
        mesh=task.runner.mesh,
    )
    return goal.adding("universal", np.asarray(change), task.data, limits.bounds)
