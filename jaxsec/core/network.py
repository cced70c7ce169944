"""What kernels know of a neural network: plain functions and a pytree of parameters."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax

from jaxsec.core.cpu.fastpath import fast_gradients
from jaxsec.core.numerics import PyTree
from jaxsec.core.tracing import Trace, count_operations

FeatureFunction = Callable[[PyTree, jax.Array], jax.Array]


class Activations(NamedTuple):
    """One pass over a batch. Under `jit`, the parts that are not used cost nothing."""

    output: jax.Array
    features: jax.Array  # the chosen layer
    embedding: jax.Array  # the input of the last layer
    state: PyTree


Forward = Callable[[PyTree, PyTree, jax.Array, jax.Array | None], Activations]
"""`(params, state, x, key)`. Without a key the pass is in inference mode."""
Init = Callable[[jax.Array, jax.Array], tuple[PyTree, PyTree]]
"""`(key, x) -> (params, state)`, for a batch like `x`."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    """A model and its weights. `jaxsec.models` makes these from other frameworks' models.

    Attributes:
      params: what gradients train; None if the network is yet to be initialised and trained.
      state: the rest, such as BatchNorm's statistics.
      forward: runs it.
      init: draws fresh weights; None if that is not possible.
      name: for reports.
      image_size: `(height, width)`, if it takes pictures in [0, 1] and scales them to that size.
    """

    params: PyTree
    state: PyTree
    forward: Forward = dataclasses.field(metadata={"static": True})
    init: Init | None = dataclasses.field(default=None, metadata={"static": True})
    name: str = dataclasses.field(default="network", metadata={"static": True})
    image_size: tuple[int, int] | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def from_function(cls, feature_fn: FeatureFunction, params: PyTree) -> "Network":
        """A network that is only `feature_fn(params, x)`, over a batch `x`."""

        def forward(params: PyTree, state: None, x: jax.Array, key: object) -> Activations:
            features = feature_fn(params, x)
            return Activations(features, features, features, state)

        name = getattr(feature_fn, "__name__", "feature function")
        return cls(() if params is None else params, None, forward, name=name)

    def run(self, x: jax.Array, key: jax.Array | None = None) -> Activations:
        """A pass over the batch `x` on the fast path, in training mode if there is a key."""
        return fast_gradients(self.forward)(self.params, self.state, x, key)

    def features(self, x: jax.Array) -> jax.Array:
        """The chosen layer, `[rows, width]`. `Network.features` is itself a feature function."""
        return self.run(x).features.reshape(len(x), -1)

    def embed(self, x: jax.Array) -> jax.Array:
        """The input of the last layer, `[rows, width]`."""
        return self.run(x).embedding.reshape(len(x), -1)

    def operations(self, shape: tuple[int, ...]) -> float:
        """On the host: the floating-point operations in one row's forward pass.

        They are counted as written, before the fast path, so the count is alike on every backend.
        """
        x = jax.ShapeDtypeStruct((16, *shape), "float32")
        traced = jax.make_jaxpr(self.forward)(self.params, self.state, x, None)
        return max(count_operations(traced.jaxpr) / 16, 1.0)

    def keeps_statistics(self, shape: tuple[int, ...]) -> bool:
        """On the host: whether training on rows of `shape` changes the state, as BatchNorm does.

        Frozen weights are state too, but stay as they are. The network must have weights.
        """
        x = jax.ShapeDtypeStruct((16, *shape), "float32")
        trace = Trace(self.forward, self.params, self.state, x, jax.random.key(0))
        return any(trace.maker(leaf) for leaf in jax.tree.leaves(trace.results.state))

    def with_weights(self, params: PyTree, state: PyTree) -> Self:
        return dataclasses.replace(self, params=params, state=state)
