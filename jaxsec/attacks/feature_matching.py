"""Target images whose features match those of triggered images, or of chosen ones."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsec.attacks.on_images import ImageAttack, Training
from jaxsec.attacks.options import MatchingOptions
from jaxsec.core.network import Network
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Info, stalled, weakened
from jaxsec.experiment.edit import Edit
from jaxsec.experiment.powers import ChangedImages
from jaxsec.experiment.task import Task
from jaxsec.goals.trigger import Trigger
from jaxsec.kernels.backdoor.crafting import CraftInfo, Recipe, craft
from jaxsec.kernels.backdoor.shares import deal, even_shares
from jaxsec.trainers.blocks import in_blocks

_craft = jax.jit(craft, static_argnames=("feature_fn", "recipe", "mesh"))
_deal = jax.jit(deal, static_argnames="total")


@dataclasses.dataclass(frozen=True)
class FeatureMatching(MatchingOptions, ImageAttack):
    """The clean-label procedure of patent JP7630464B2, after Saha et al. (2020).

    Each source class gets its own target images, and an even share of the budget.
    """

    def suits(self, task: Task, training: Training) -> bool:
        return training != "scratch"

    def check(self, task: Task) -> None:
        assert isinstance(task.goal, Trigger)
        sources, images = len(task.goal.sources), np.sum(task.data.train.labels == task.goal.target)
        if self.candidates and not task.budget <= self.candidates * sources <= images:
            raise InputError(
                f"{self.candidates} candidates a source cannot supply {task.budget} poisons from "
                f"{images} images; give from {-(-task.budget // sources)} to {images // sources}."
            )
        if (self.triggers or 0) > (known := min(len(s.known) for s in task.goal.sources)):
            raise InputError(f"The attacker has {known} source images; give --triggers itself.")

    def __call__(
        self, key: jax.Array, task: Task, earlier: Mapping[str, Edit]
    ) -> tuple[Edit, Info]:
        goal, train = task.goal, task.data.train
        assert isinstance(goal, Trigger) and isinstance(task.powers, ChangedImages)
        shares = even_shares(task.budget, len(goal.sources))
        dealt = self._dealt(key, task, goal, sum(self.candidates or share for share in shares))
        rows, images, infos = [dealt[:0]], [train.x[:0]], []
        for turn, (share, known) in enumerate(zip(shares, goal.known, strict=True)):
            task.runner.progress("Crafting poison", turn, len(shares))
            if share:
                own, aimed = dealt[turn :: len(shares)], known.x[: self.aimed_at(share)]
                x, info = crafted(task, train.x[own], aimed, task.powers, self.crafting())
                kept = np.argsort(info.distance)[:share] if self.takes_closest else slice(share)
                rows.append(own[kept])
                images.append(x[kept])
                infos.append(info)
        edit = Edit.copies(train, np.concatenate(rows))._replace(x=np.concatenate(images))
        statuses = [info.status for info in infos]
        details: dict[str, Any] = {
            "aimed_at": [self.aimed_at(share) for share in shares],
            "shares": shares,
        }
        details |= {"losses": np.mean([i.losses for i in infos], axis=0).tolist()} if infos else {}
        doubts = stalled(self.title, [max(statuses)] if infos else []) + weakened(
            self._weaker(shares)
        )
        recipe = vars(self.crafting()) | {
            "pairing": getattr(self.crafting().pairing, "__name__", "custom")
        }
        described = {"recipe": recipe, "selection": "closest" if self.takes_closest else "random"}
        return edit, Info({"craftings": statuses}, described, details, doubts)

    def aimed_at(self, share: int) -> int:
        """K₁."""
        return self.triggers or max(self.candidates or share, 1)

    def _dealt(self, key: jax.Array, task: Task, goal: Trigger, total: int) -> np.ndarray:
        """Target images for the sources in turn."""
        rows = np.flatnonzero(task.data.train.labels == goal.target)
        if not self.takes_closest:
            return rows[
                np.asarray(_deal(jax.random.uniform(key, (len(goal.sources), len(rows))), total))
            ]

        def features(x: np.ndarray) -> np.ndarray:
            network, shape = task.stand_in.model, task.data.codec.shape
            return in_blocks(Network.features, network, x, shape, task.runner.mesh)

        own = features(task.data.train.x[rows])
        costs = [np.sum((own - features(k.x).mean(axis=0)) ** 2, axis=1) for k in goal.known]
        return rows[np.asarray(_deal(np.stack(costs), total))]

    def _weaker(self, shares: list[int]) -> list[str]:
        recipe, usual = self.crafting(), Recipe()
        same_rule = dataclasses.replace(recipe, steps=usual.steps, bfloat16=False) == usual
        weaker = {
            "--recipe": not same_rule,
            "--steps": recipe.steps < usual.steps,
            "--triggers": (self.triggers or np.inf) < 2 * shares[0],
            "--selection": self.selection == "random",
        }
        return [flag for flag, holds in weaker.items() if holds]


def crafted(
    task: Task, a: np.ndarray, b: np.ndarray, limits: ChangedImages, recipe: Recipe
) -> tuple[np.ndarray, CraftInfo]:
    """`craft` on the attacker's network, for flat rows."""
    shaped = (x.reshape(len(x), *task.data.codec.shape) for x in (a, b))
    options = {"bounds": limits.bounds, "recipe": recipe, "mesh": task.runner.mesh}
    result = _craft(Network.features, task.stand_in.model, *shaped, limits.epsilon, **options)
    x, info = jax.device_get(result)
    return x.reshape(a.shape), info
