"""Trains every layer of a classifier: from scratch, or onward from the weights that it has."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.backdoor.crafting import features_of
from jaxsec.backdoor.head import Head
from jaxsec.core.descent import DescentInfo, Training, descend, shuffled_batches
from jaxsec.core.mapping import map_points
from jaxsec.core.network import Activations, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.status import Status

# A batch is made of groups that go to different devices. BatchNorm and dropout work within a
# group, so the number of devices changes nothing.
_GROUPS, _GROUP_SIZE = 4, 16
_STEPS_AT_ONCE = 20


class Classifier(NamedTuple):
    """A network and a last layer on its embedding; with no head, the network's own output."""

    network: Network
    head: Head | None = None

    def logits(self, x: jax.Array) -> jax.Array:
        """For one batch, inside `jit`."""
        return self._read(self.network.run(x))

    def __call__(self, x: ArrayLike, mesh: Mesh | None = None) -> jax.Array:
        """The logits of any number of rows."""
        return _all_logits(self, x, mesh)

    def _read(self, activations: Activations) -> jax.Array:
        if self.head is None:
            return activations.output
        embedding = activations.embedding
        return embedding.reshape(len(embedding), -1) @ self.head.kernel + self.head.bias


@dataclasses.dataclass(frozen=True)
class Schedule:
    """AdamW on batches of 64, with one cycle of the learning rate."""

    steps: int
    learning_rate: float

    @classmethod
    def of(cls, rows: int, epochs: float, learning_rate: float, least: int = 1) -> "Schedule":
        steps = max(rows * epochs / (_GROUPS * _GROUP_SIZE), least)
        return cls(_STEPS_AT_ONCE * math.ceil(steps / _STEPS_AT_ONCE), learning_rate)

    def optimizer(self) -> optax.GradientTransformation:
        cycle = optax.cosine_onecycle_schedule(self.steps, self.learning_rate)
        return optax.adamw(cycle, weight_decay=0.05)


@jax.jit  # on its own, because drawing weights is slow to compile
def initialized(key: jax.Array, network: Network, x: jax.Array) -> Network:
    assert network.init is not None
    return network.with_weights(*network.init(key, x))


def fresh_classifier(key: jax.Array, network: Network, x: np.ndarray, classes: int) -> Classifier:
    """New weights. The network keeps its own last layer if that has one output for each class."""
    network = initialized(key, network, x)
    shapes = jax.eval_shape(network.run, x)
    if shapes.output.shape == (len(x), classes):
        return Classifier(network)
    width = math.prod(shapes.embedding.shape[1:])
    return Classifier(
        network, Head(jnp.zeros((width, classes), x.dtype), jnp.zeros(classes, x.dtype))
    )


def train(
    key: jax.Array,
    start: Classifier,
    x: jax.Array,
    labels: jax.Array,
    schedule: Schedule,
    *,
    mesh: Mesh | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Classifier, Status]:
    """From the host, a few steps at a time. The same key gives the same batches for any `x`."""
    run, batches = _begin(key, start, len(x), schedule)
    data, status = jax.device_put((x, labels)), Status.STEP_LIMIT
    for done in range(0, schedule.steps, _STEPS_AT_ONCE):
        progress(done, schedule.steps)
        run, info = _steps(key, start.network, run, data, batches, schedule, mesh)
        if (status := Status(int(info.status))) == Status.NOT_FINITE:
            break
    progress(schedule.steps, schedule.steps)
    params, head = run.params
    return Classifier(start.network.with_weights(params, run.state), head), status


@jax.jit(static_argnames="mesh")
def _all_logits(classifier: Classifier, x: jax.Array, mesh: Mesh | None) -> jax.Array:
    return features_of(Classifier.logits, classifier, x, mesh)


@jax.jit(static_argnames=("rows", "schedule"))
def _begin(key: jax.Array, start: Classifier, rows: int, schedule: Schedule) -> PyTree:
    network = start.network
    run = Training.start((network.params, start.head), schedule.optimizer(), network.state)
    return run, shuffled_batches(key, rows, _GROUPS * _GROUP_SIZE, schedule.steps)


@jax.jit(static_argnames=("schedule", "mesh"))
def _steps(
    key: jax.Array,
    network: Network,
    run: Training,
    data: PyTree,
    batches: jax.Array,
    schedule: Schedule,
    mesh: Mesh | None,
) -> tuple[Training, DescentInfo]:
    def group_loss(weights: PyTree, group: PyTree) -> tuple[jax.Array, PyTree]:
        ((params, head), state), (key, (x, labels)) = weights, group
        classifier = Classifier(network.with_weights(params, state), head)
        activations = classifier.network.run(x, key)
        losses = optax.softmax_cross_entropy_with_integer_labels(
            classifier._read(activations), labels
        )
        return losses.mean(), activations.state

    def loss(params: PyTree, state: PyTree, key: jax.Array, batch: PyTree) -> PyTree:
        chunk_size = 1 if jax.default_backend() == "cpu" else None
        groups = jax.random.split(key, _GROUPS), batch
        results = map_points(group_loss, mesh=mesh, chunk_size=chunk_size)((params, state), groups)
        return jax.tree.map(lambda leaf: leaf.mean(axis=0).astype(leaf.dtype), results)

    rows = jax.lax.dynamic_slice_in_dim(batches, run.step, _STEPS_AT_ONCE)
    rows = rows.reshape(_STEPS_AT_ONCE, _GROUPS, _GROUP_SIZE)
    return descend(key, loss, run, data, rows, optimizer=schedule.optimizer())
