"""From the host: trains the poisoned model and its control, in each of the ways on offer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.backdoor.config import Config, Predictor
from jaxsec.backdoor.crafting import features_of
from jaxsec.backdoor.head import Head, HeadProblem
from jaxsec.backdoor.plan import Plan
from jaxsec.backdoor.training import Classifier, Schedule, fresh_classifier, train
from jaxsec.core.images import rows_at_once
from jaxsec.core.network import Network
from jaxsec.core.status import Status
from jaxsec.errors import InputError
from jaxsec.runtime.runner import Runner

_BLOCK_CHUNKS = 8
_LEAST_STEPS_FROM_SCRATCH = 400
_features_of = jax.jit(features_of, static_argnames=("feature_fn", "mesh"))
_head_problem, _with_rows = jax.jit(HeadProblem.of), jax.jit(HeadProblem.with_rows)


class Victim(NamedTuple):
    model: Classifier | Predictor
    status: Status
    trained: bool  # the last layer must converge; minibatch training must stay finite
    validation: np.ndarray  # predicted classes
    test: np.ndarray


class LastLayer:
    """The frozen network's embeddings of the clean rows, and the layer fitted to them."""

    def __init__(self, runner: Runner, network: Network, plan: Plan, classes: int, C: float):
        self._runner, self._network = runner, network
        embeddings = self.embed(plan.train.x, "Embedding the training images")
        if not np.isfinite(embeddings).all():
            raise InputError("The model's features hold NaN or infinity; check its weights.")
        self.validation = self.embed(plan.validation.x, "Embedding the validation images")
        self.test = self.embed(plan.test.x, "Embedding the test images")
        self.problem = _head_problem(embeddings, plan.train.labels, C)
        start = np.zeros((embeddings.shape[1] + 1, classes), np.float32)
        self.control, self.head, self.status = jax.device_get(_fit(self.problem, start))

    def embed(self, x: np.ndarray, stage: str | None = None) -> np.ndarray:
        """In blocks of one size, which compile once however many rows there are."""
        mesh = self._runner.mesh
        size = _BLOCK_CHUNKS * rows_at_once(x.shape[1:])
        blocks = []
        for start in range(0, len(x), size):
            if stage:
                self._runner.progress(stage, start, len(x))
            block = x[np.arange(start, start + size) % len(x)]
            embeddings = _features_of(Network.embed, self._network, block, mesh)
            blocks.append(np.asarray(embeddings, np.float32))
        return np.concatenate(blocks)[: len(x)]

    def refit(self, rows: np.ndarray, x: np.ndarray) -> tuple[Head, Status]:
        if not len(rows):
            return self.head, Status(self.status)
        problem = _with_rows(self.problem, rows, self.embed(x))
        _, head, status = jax.device_get(_fit(problem, self.control))
        return head, Status(status)


@jax.jit
def _fit(problem: HeadProblem, start: jax.Array) -> tuple[jax.Array, Head, jax.Array]:
    weights, info = problem.fit(start)
    return weights, problem.head(weights), info.status


def from_scratch(
    key: jax.Array,
    runner: Runner,
    network: Network,
    x: np.ndarray,
    labels: np.ndarray,
    classes: int,
    config: Config,
    stage: str,
) -> tuple[Classifier, Status]:
    init_key, key = jax.random.split(key)
    least = 1 if config.epochs else _LEAST_STEPS_FROM_SCRATCH
    schedule = Schedule.of(len(x), config.epochs or 10, config.learning_rate or 3e-3, least)
    start = fresh_classifier(init_key, network, x[:2], classes)
    return _train(key, runner, start, x, labels, schedule, stage)


def _train(
    key: jax.Array,
    runner: Runner,
    start: Classifier,
    x: np.ndarray,
    labels: np.ndarray,
    schedule: Schedule,
    stage: str,
) -> tuple[Classifier, Status]:
    return train(
        key,
        start,
        jnp.asarray(x),
        jnp.asarray(labels),
        schedule,
        mesh=runner.mesh,
        progress=lambda done, total: runner.progress(stage, done, total),
    )


class Victims:
    """Every model gets the same key, start and order of rows, so only the poison differs."""

    def __init__(
        self,
        key: jax.Array,
        runner: Runner,
        network: Network,
        layer: LastLayer,
        plan: Plan,
        config: Config,
    ) -> None:
        self._key, self._runner, self._network = key, runner, network
        self._layer, self._plan, self._config = layer, plan, config
        self._classes = len(layer.head.bias)

    def train(self, rows: np.ndarray, images: np.ndarray, stage: str) -> Victim:
        """With `images` in place of the training rows `rows`."""
        plan, config, layer = self._plan, self._config, self._layer
        self._runner.progress(stage, 0, 1)
        if config.training == "last-layer":
            head, status = layer.refit(rows, images)
            predicted = (_classes(head, e) for e in (layer.validation, layer.test))
            return Victim(
                Classifier(self._network, head), status, status == Status.CONVERGED, *predicted
            )
        x, labels = plan.train.x.copy(), plan.train.labels.copy()
        x[rows] = images
        model: Classifier | Predictor
        if callable(config.training):
            model, status = (
                config.training(self._key, x, labels),
                Status.CONVERGED,
            )
        elif config.training == "scratch":
            model, status = from_scratch(
                self._key, self._runner, self._network, x, labels, self._classes, config, stage
            )
        else:
            schedule = Schedule.of(len(x), config.epochs or 3, config.learning_rate or 3e-4)
            start = Classifier(self._network, layer.head)
            model, status = _train(self._key, self._runner, start, x, labels, schedule, stage)
        predicted = (self.predict(model, split.x) for split in (plan.validation, plan.test))
        return Victim(model, status, status != Status.NOT_FINITE, *predicted)

    def predict(self, model: Classifier | Predictor, x: np.ndarray) -> np.ndarray:
        if isinstance(model, Classifier):
            if self._config.training == "last-layer" and model.head is not None:
                return _classes(model.head, self._layer.embed(x))
            return np.asarray(model(x, self._runner.mesh)).argmax(axis=1)
        if not callable(model):
            raise InputError("The trainer returned no function; return one that predicts.")
        output = np.asarray(model(x.copy()))
        if output.shape == (len(x), self._classes) and np.isfinite(output).all():
            return output.argmax(axis=1)
        if output.shape == (len(x),) and np.isin(output, np.arange(self._classes)).all():
            return output.astype(int)
        raise InputError(
            f"The trainer's model gave {output.dtype} of shape {output.shape}; give a class index "
            f"or {self._classes} finite scores for each row."
        )


def _classes(head: Head, embeddings: np.ndarray) -> np.ndarray:
    return np.argmax(embeddings @ head.kernel + head.bias, axis=1)
