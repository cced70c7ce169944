"""A network together with the way that it is trained, which is what poison has to work through."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jaxsec.core.descent import Checkpoint, DescentInfo, Training, descend
from jaxsec.core.images import rows_at_once
from jaxsec.core.learner import ClassWeight, Rows, class_weights
from jaxsec.core.mapping import map_points
from jaxsec.core.network import Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.optimizers import one_cycle
from jaxsec.errors import InputError

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]
"""`(outputs[rows, k], y[rows, k]) -> [rows]`."""
Augment = Callable[[jax.Array, jax.Array], jax.Array]

_STATIC = {"static": True}
_CLIP = 5.0
# Adam and its kin take the root of a squared gradient, which has no derivative at exactly zero.
_NUDGE = optax.stateless_with_tree_map(lambda gradient, _: gradient + 1e-12)


def squared_error(outputs: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum((outputs - y) ** 2, axis=1) / 2


class Run(NamedTuple):
    """A training in progress, with all that it will draw."""

    training: Training
    batches: jax.Array  # [steps, batch_size]: indices of the clean rows, and then the added ones
    key: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trainee:
    """How a network is trained. Each training draws fresh weights, if the network can.

    Attributes:
      network: from `jaxsec.models`. Without an `init`, every training starts from its weights.
      optimizer: any Optax optimiser. None is SGD with momentum 0.9, one cycle of the rate, and
        gradients clipped to a norm of 5.
      learning_rate: the peak rate of that default.
      loss: None is cross-entropy for classes, and squared error for one numeric target.
      epochs, batch_size: set the number of steps, from the clean rows alone.
      shape: of one row as the network takes it. None leaves rows flat.
      class_weight: `"balanced"` or a weight for each class, as in scikit-learn.
      frozen_statistics: train in inference mode, so that BatchNorm keeps the statistics it has.
      groups: cuts each batch into this many, which can go to different devices. Leave it at 1
        for a network that takes statistics over its batch.
      augment: `(key, batch) -> batch`, applied to each training batch, such as an `Augmentation`.
    """

    network: Network
    optimizer: optax.GradientTransformation | None = dataclasses.field(
        default=None, metadata=_STATIC
    )
    learning_rate: float = dataclasses.field(default=0.1, metadata=_STATIC)
    loss: RowLoss | None = dataclasses.field(default=None, metadata=_STATIC)
    epochs: float | None = dataclasses.field(default=None, metadata=_STATIC)
    batch_size: int = dataclasses.field(default=128, metadata=_STATIC)
    shape: tuple[int, ...] | None = dataclasses.field(default=None, metadata=_STATIC)
    class_weight: ClassWeight = dataclasses.field(default=None, metadata=_STATIC)
    frozen_statistics: bool = dataclasses.field(default=False, metadata=_STATIC)
    groups: int = dataclasses.field(default=1, metadata=_STATIC)
    augment: Augment | None = dataclasses.field(default=None, metadata=_STATIC)

    def __post_init__(self) -> None:
        for name in ("learning_rate", "epochs", "batch_size"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} is {value}; give a finite number above 0.")

    def steps(self, rows: int) -> int:
        """By default ten epochs, but no fewer than 200 steps."""
        each_epoch = rows / min(self.batch_size, rows)
        steps = self.epochs * each_epoch if self.epochs else max(10 * each_epoch, 200)
        return math.ceil(steps * (1 - 1e-12))  # a whole number may have been rounded up

    def losses(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        default = squared_error if y.shape[1] == 1 else optax.softmax_cross_entropy
        return (self.loss or default)(outputs, y)

    def outputs(self, x: jax.Array) -> jax.Array:
        """Of flat rows, in inference mode and in chunks: `[rows, k]`."""
        # Recomputed on the way back, so that memory does not grow with the number of rows.
        chunk = jax.checkpoint(lambda trainee, x: trainee.run(x)[0])
        size = rows_at_once(self.shape or x.shape[1:], self)
        return map_points(chunk, chunk_size=size, batched=True)(self, x)

    def run(self, x: jax.Array, key: jax.Array | None = None) -> tuple[jax.Array, PyTree]:
        """The outputs of one batch of flat rows, and the network's state after it."""
        activations = self.network.run(self._shaped(x), key)
        return activations.output.reshape(len(x), -1), activations.state

    def with_weights(self, params: PyTree, state: PyTree) -> "Trainee":
        return dataclasses.replace(self, network=self.network.with_weights(params, state))

    def initialized(self, key: jax.Array, x: jax.Array) -> "Trainee":
        if self.network.init is None:
            return self
        return self.with_weights(*self.network.init(key, self._shaped(x[:2])))

    def train(
        self,
        key: jax.Array,
        clean: Rows,
        added: Rows | None = None,
        *,
        checkpoint: Checkpoint = False,
    ) -> tuple["Trainee", DescentInfo]:
        """Train on both sets of rows, leaving out those of weight 0. Differentiable in `added`.

        `key` decides the first weights, the order of the rows and the dropout.
        """
        added = clean.empty(1) if added is None or not len(added.x) else added
        run = self.start(key, clean, added)
        run, info = self.advance(run, clean, added, len(run.batches), checkpoint=checkpoint)
        return self.at(run), info

    def start(self, key: jax.Array, clean: Rows, added: Rows) -> Run:
        """A training before its first step."""
        init_key, order_key, key = jax.random.split(key, 3)
        network, count = self.initialized(init_key, clean.x).network, len(clean.x)
        used = jnp.concatenate([clean.weight, added.weight]) > 0
        batches = _batches(order_key, used, self.steps(count), min(self.batch_size, count))
        first = Training.start(network.params, self._optimizer(count), network.state)
        return Run(first, batches, key)

    def advance(
        self,
        run: Run,
        clean: Rows,
        added: Rows,
        steps: int,
        *,
        checkpoint: Checkpoint = False,
        mesh: Mesh | None = None,
    ) -> tuple[Run, DescentInfo]:
        """The next `steps` steps. With a `mesh`, each batch's groups are shared among devices."""
        count = len(clean.x)
        if self.class_weight:
            weights = class_weights(self.class_weight, clean, added)
            clean, added = (r._replace(weight=r.weight * (r.y @ weights)) for r in (clean, added))

        def group_loss(weights: PyTree, group: PyTree) -> tuple[jax.Array, PyTree]:
            key, (x, y, weight) = group
            if self.augment:
                key, draw = jax.random.split(key)
                x = self.augment(draw, self._shaped(x)).reshape(x.shape)
            key = None if self.frozen_statistics else key
            outputs, state = self.with_weights(*weights).run(x, key)
            return jnp.mean(weight * self.losses(outputs, y)), state

        def loss(params: PyTree, state: PyTree, key: jax.Array, rows: jax.Array) -> PyTree:
            # The two sets stay apart, so that the gradient has the size of `added` alone.
            batch = jax.tree.map(
                lambda a, b: _either(rows < count, _take(a, rows), _take(b, rows - count)),
                clean,
                added,
            )
            if (groups := math.gcd(self.groups, len(rows))) == 1:
                return group_loss((params, state), (key, batch))
            batch = jax.tree.map(lambda leaf: leaf.reshape(groups, -1, *leaf.shape[1:]), batch)
            # On a CPU, one group at a time stays in the cache.
            each = map_points(
                group_loss, mesh=mesh, chunk_size=1 if jax.default_backend() == "cpu" else None
            )
            value, states = each((params, state), (jax.random.split(key, groups), batch))
            return value.mean(), jax.tree.map(lambda leaf: leaf[0], states)

        training, info = descend(
            run.key,
            loss,
            run.training,
            jnp.arange(count + len(added.x)),
            jax.lax.dynamic_slice_in_dim(run.batches, run.training.step, steps),
            optimizer=self._optimizer(count),
            checkpoint=checkpoint,
        )
        return run._replace(training=training), info

    def at(self, run: Run) -> "Trainee":
        """With the weights that `run` has reached."""
        return self.with_weights(run.training.params, run.training.state)

    def _optimizer(self, rows: int) -> optax.GradientTransformation:
        default = one_cycle("sgd", self.steps(rows), self.learning_rate, clip=_CLIP)
        return optax.chain(_NUDGE, self.optimizer or default)

    def _shaped(self, x: jax.Array) -> jax.Array:
        return x if self.shape is None else x.reshape(len(x), *self.shape)


def _take(leaf: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.take(leaf, rows, axis=0, mode="clip")


def _either(rows: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.where(rows.reshape(-1, *[1] * (first.ndim - 1)), first, second)


def _batches(key: jax.Array, used: jax.Array, steps: int, size: int) -> jax.Array:
    """Shuffled passes over the used rows, however many those turn out to be."""
    passes = -(-steps * size // len(used)) + 1
    orders = jnp.argsort(jnp.where(used, jax.random.uniform(key, (passes, len(used))), 2), axis=1)
    turn, place = jnp.divmod(jnp.arange(steps * size), used.sum())
    return orders[turn % passes, place].reshape(steps, size)
