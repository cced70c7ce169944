"""A network together with the way that it is trained, which is what poison has to work through."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxsec.core.descent import DescentInfo, Training, descend
from jaxsec.core.images import rows_at_once
from jaxsec.core.learner import Rows
from jaxsec.core.mapping import map_points
from jaxsec.core.network import Network
from jaxsec.core.numerics import PyTree
from jaxsec.errors import InputError

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]
"""`(outputs[rows, k], y[rows, k]) -> [rows]`."""

_STATIC = {"static": True}
_CLIP = 5.0
# Adam and its kin take the root of a squared gradient, which has no derivative at exactly zero.
_NUDGE = optax.stateless_with_tree_map(lambda gradient, _: gradient + 1e-12)


def squared_error(outputs: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum((outputs - y) ** 2, axis=1) / 2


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

    def __post_init__(self) -> None:
        for name in ("learning_rate", "epochs", "batch_size"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} is {value}; give a finite number above 0.")

    def steps(self, rows: int) -> int:
        """By default ten epochs, but no fewer than 200 steps."""
        each_epoch = rows / min(self.batch_size, rows)
        return math.ceil(self.epochs * each_epoch if self.epochs else max(10 * each_epoch, 200))

    def losses(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        default = squared_error if y.shape[1] == 1 else optax.softmax_cross_entropy
        return (self.loss or default)(outputs, y)

    def outputs(self, x: jax.Array) -> jax.Array:
        """Of flat rows, in inference mode and in chunks: `[rows, k]`."""
        # Recomputed on the way back, so that memory does not grow with the number of rows.
        chunk = jax.checkpoint(lambda trainee, x: trainee.run(x)[0])
        return map_points(chunk, chunk_size=rows_at_once(x.shape[1:]), batched=True)(self, x)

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
        self, key: jax.Array, clean: Rows, added: Rows, *, checkpoint: bool = False
    ) -> tuple["Trainee", DescentInfo]:
        """Train on both sets of rows, leaving out those of weight 0. Differentiable in `added`.

        `key` decides the first weights, the order of the rows and the dropout.
        """
        init_key, order_key, key = jax.random.split(key, 3)
        start, count = self.initialized(init_key, clean.x), len(clean.x)
        steps = self.steps(count)
        used = jnp.concatenate([clean.weight, added.weight]) > 0
        batches = _batches(order_key, used, steps, min(self.batch_size, count))

        def loss(params: PyTree, state: PyTree, key: jax.Array, rows: jax.Array) -> PyTree:
            # The two sets stay apart, so that the gradient has the size of `added` alone.
            x, y, weight = jax.tree.map(
                lambda a, b: jnp.where(rows < count, _take(a, rows).T, _take(b, rows - count).T).T,
                clean,
                added,
            )
            outputs, state = start.with_weights(params, state).run(x, key)
            return jnp.mean(weight * self.losses(outputs, y)), state

        cycle = optax.cosine_onecycle_schedule(max(steps, 4), self.learning_rate)
        default = optax.chain(optax.clip_by_global_norm(_CLIP), optax.sgd(cycle, 0.9))
        optimizer = optax.chain(_NUDGE, self.optimizer or default)
        first = Training.start(start.network.params, optimizer, start.network.state)
        end, info = descend(
            key,
            loss,
            first,
            jnp.arange(len(used)),
            batches,
            optimizer=optimizer,
            checkpoint=checkpoint,
        )
        return self.with_weights(end.params, end.state), info

    def _shaped(self, x: jax.Array) -> jax.Array:
        return x if self.shape is None else x.reshape(len(x), *self.shape)


def _take(leaf: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.take(leaf, rows, axis=0, mode="clip")


def _batches(key: jax.Array, used: jax.Array, steps: int, size: int) -> jax.Array:
    """Shuffled passes over the used rows, however many those turn out to be."""
    passes = -(-steps * size // len(used)) + 1
    orders = jnp.argsort(jnp.where(used, jax.random.uniform(key, (passes, len(used))), 2), axis=1)
    turn, place = jnp.divmod(jnp.arange(steps * size), used.sum())
    return orders[turn % passes, place].reshape(steps, size)
