"""From the host: makes the triggered images and the poison, exactly as they will be exported."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsec.backdoor.config import Config
from jaxsec.backdoor.crafting import CraftInfo, craft, features_of
from jaxsec.backdoor.patch import random_patch, stamp
from jaxsec.backdoor.plan import Plan, Setting
from jaxsec.backdoor.refinement import Aim, refine
from jaxsec.backdoor.shares import deal
from jaxsec.backdoor.victims import LastLayer
from jaxsec.core.dataset import Dataset, Export, Split
from jaxsec.core.images import image_shape
from jaxsec.core.network import Network
from jaxsec.runtime.runner import Runner

_craft = jax.jit(craft, static_argnames=("feature_fn", "recipe", "mesh"))
_refine = jax.jit(refine, static_argnames=("embed_fn", "mesh"))
_features_of = jax.jit(features_of, static_argnames=("feature_fn", "mesh"))
_deal = jax.jit(deal, static_argnames="total")
_stamp = jax.jit(stamp)


class Changed(NamedTuple):
    """Changed copies of some rows of a split."""

    rows: np.ndarray
    x: np.ndarray  # what a model sees when the export is read back
    original: np.ndarray
    source: np.ndarray  # the source class that each one serves
    export: Export


class Triggered(NamedTuple):
    known: list[np.ndarray]  # for each source, the images that the poison is crafted against
    fresh: Changed
    losses: np.ndarray | None


class Poison(NamedTuple):
    images: Changed
    losses: np.ndarray | None


class Attack:
    """The two crafting steps and the refinement, on one network. It counts how each loop ends."""

    def __init__(
        self, runner: Runner, network: Network, data: Dataset, plan: Plan, config: Config
    ) -> None:
        self.runner, self.network, self.plan, self.config = runner, network, plan, config
        self.data = data
        self.statuses: dict[str, list[int]] = {"craftings": [], "refinements": [], "solves": []}

    def trigger(self, key: jax.Array, setting: Setting) -> Triggered:
        """Step 1, for the images that the attacker has and then, apart, for fresh ones."""
        plan, traces = self.plan, []

        def triggered(x: np.ndarray) -> np.ndarray:
            if setting.trigger_epsilon is None:
                channels = image_shape(x.shape[1:])[2]  # type: ignore[index]
                patch = random_patch(key, plan.patch_size or 0, channels)
                return np.asarray(_stamp(x, patch, plan.bounds))
            goals = plan.train.x[np.resize(plan.target_rows, len(x))]
            crafted, info = self._craft(x, goals, setting.trigger_epsilon)
            traces.append(info.losses)
            return crafted

        known, fresh = [], []
        for done, source in enumerate(plan.sources):
            self.runner.progress("Crafting triggers", done, len(plan.sources))
            crafted = triggered(source.known)
            known.append(self._rounded(crafted, source.known, setting.trigger_epsilon))
            fresh.append(triggered(plan.test.x[source.fresh]))
        rows = np.concatenate([source.fresh for source in plan.sources])
        changed = self._changed(
            plan.test, rows, np.concatenate(fresh), plan.test.labels[rows], setting.trigger_epsilon
        )
        return Triggered(known, changed, np.mean(traces[::2], axis=0) if traces else None)

    def match(self, key: jax.Array, triggered: Triggered, epsilon: float) -> Poison:
        """Step 2: target images whose features match the triggered ones, in even shares."""
        plan, closest = self.plan, self.config.selection == "closest"
        total = sum(source.candidates for source in plan.sources)
        if closest:
            features = self._features(plan.train.x[plan.target_rows])
            centres = [self._features(known).mean(axis=0) for known in triggered.known]
            costs = np.stack([np.sum((features - centre) ** 2, axis=1) for centre in centres])
        else:
            costs = jax.random.uniform(key, (len(plan.sources), len(plan.target_rows)))  # type: ignore[assignment]
        dealt = plan.target_rows[np.asarray(_deal(costs, total))]

        parts, traces = [(dealt[:0], plan.train.x[:0], dealt[:0])], []
        for turn, (source, known) in enumerate(zip(plan.sources, triggered.known, strict=True)):
            self.runner.progress("Crafting poison", turn, len(plan.sources))
            if source.share:
                rows = dealt[turn :: len(plan.sources)]
                crafted, info = self._craft(plan.train.x[rows], known[: source.matched], epsilon)
                order = np.argsort(info.distance) if closest else np.arange(len(rows))
                kept = order[: source.share]
                parts.append((rows[kept], crafted[kept], np.full(source.share, source.label)))
                traces.append(info.losses)
        rows, crafted, served = map(np.concatenate, zip(*parts, strict=True))
        changed = self._changed(plan.train, rows, crafted, served, epsilon)
        return Poison(changed, np.mean(traces, axis=0) if traces else None)

    def refine(
        self, layer: LastLayer, triggered: Triggered, start: Changed, epsilon: float
    ) -> Poison:
        self.runner.progress("Refining poison", 0, 1)
        known = np.concatenate([layer.embed(images) for images in triggered.known])
        aim = Aim(known, self.plan.target, layer.validation, self.config.stealth)  # type: ignore[arg-type]
        poison, info = _refine(
            Network.embed,
            self.network,
            layer.problem,
            layer.control,
            aim,
            start.rows,
            start.original,
            start.x,
            epsilon,
            bounds=self.plan.bounds,
            steps=self.config.refine_steps,
            mesh=self.runner.mesh,
        )
        self.statuses["refinements"].append(int(info.status))
        self.statuses["solves"].append(int(info.solver_status))
        changed = self._changed(self.plan.train, start.rows, poison, start.source, epsilon)
        return Poison(changed, None)

    def _craft(self, a: np.ndarray, b: np.ndarray, epsilon: float) -> tuple[np.ndarray, CraftInfo]:
        options = {"bounds": self.plan.bounds, "recipe": self.config.recipe}
        crafted, info = jax.device_get(
            _craft(Network.features, self.network, a, b, epsilon, mesh=self.runner.mesh, **options)
        )
        self.statuses["craftings"].append(int(info.status))
        return crafted, info

    def _features(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(_features_of(Network.features, self.network, x, self.runner.mesh))

    def _changed(
        self, split: Split, rows: np.ndarray, x: np.ndarray, source: np.ndarray, limit: float | None
    ) -> Changed:
        original = split.x[rows]
        x = self._rounded(np.asarray(x), original, limit)
        return Changed(rows, x, original, source, self._export(x, split.labels[rows]))

    def _rounded(self, x: np.ndarray, original: np.ndarray, limit: float | None) -> np.ndarray:
        """As the data's own type stores it, and still within the limit."""
        export = self._export(x, np.zeros(len(x), int))
        stored = export.arrays["x"]
        if stored.dtype.kind != "f" or limit is None:
            return export.features.astype(np.float32).reshape(x.shape)
        stored = stored.astype(min(stored.dtype, np.dtype(np.float32)))
        # Rounding can carry a value past the limit by a unit or two in its last place.
        while (beyond := np.abs(stored - original.astype(float)) > limit).any():
            stored = np.where(beyond, np.nextafter(stored, original.astype(stored.dtype)), stored)
        return stored.astype(np.float32)

    def _export(self, x: np.ndarray, labels: np.ndarray) -> Export:
        flat = x.reshape(len(x), len(self.data.codec.unit))
        return self.data.codec.export(flat, self.data.classes[labels], labels)
