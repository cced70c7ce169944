"""The last layer: a logistic regression on a network's embeddings, fitted to its optimum."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxsec.core.learner import Problem, Rows, fit, prepare
from jaxsec.core.network import Activations, Forward, Init, Network
from jaxsec.core.numerics import PyTree, precise
from jaxsec.core.solve import SolveInfo
from jaxsec.kernels.features import features_of
from jaxsec.models.convex.hessian import Affine
from jaxsec.models.convex.linear import Linear


class Head(NamedTuple):
    """Logits are `embedding @ kernel + bias`."""

    kernel: jax.Array
    bias: jax.Array

    def __call__(self, embedding: jax.Array) -> jax.Array:
        return embedding.reshape(len(embedding), -1) @ self.kernel + self.bias


class HeadProblem(NamedTuple):
    """scikit-learn's `LogisticRegression(C)`, on embeddings that are centred and share one scale.

    Weights are one `[width + 1, classes]` matrix, with the bias last. The scale makes `C` mean the
    same for every network. Poison changes neither it nor the centre. `prepared` spares `convex` its
    work, where that has been done.
    """

    inputs: jax.Array  # [rows, width + 1]
    labels: jax.Array
    centre: jax.Array
    scale: jax.Array
    C: ArrayLike
    prepared: Problem | None = None

    @classmethod
    def of(cls, embeddings: jax.Array, labels: jax.Array, C: ArrayLike) -> "HeadProblem":
        centre = embeddings.mean(axis=0)
        scale = jnp.sqrt(jnp.mean((embeddings - centre) ** 2))
        problem = cls(embeddings, labels, centre, jnp.where(scale > 0, scale, 1), C)
        return problem._replace(inputs=problem.encode(embeddings))

    def encode(self, embeddings: jax.Array) -> jax.Array:
        return jnp.pad((embeddings - self.centre) / self.scale, ((0, 0), (0, 1)), constant_values=1)

    def convex(self, classes: int) -> Problem:
        """As `models.logistic` takes it."""
        rows = Rows.from_labels(self.inputs[:, :-1], self.labels, classes)
        return self.prepared or prepare(Linear(1 / self.C, "logistic"), rows, rows)  # type: ignore[arg-type, operator]

    def fit(self, start: jax.Array) -> tuple[jax.Array, SolveInfo]:
        """The best weights, from any `[width + 1, classes]` to start at."""
        model, info = fit(self.convex(start.shape[1]), None, as_affine(start))
        return as_matrix(model.params), info

    @precise
    def head(self, weights: jax.Array) -> Head:
        """The same classifier, on embeddings as the network gives them."""
        kernel = weights[:-1] / self.scale
        return Head(kernel, weights[-1] - self.centre @ kernel)


def as_affine(weights: jax.Array) -> Affine:
    """Two classes share one output, as in scikit-learn."""
    weights = weights[:, 1:] - weights[:, :1] if weights.shape[1] == 2 else weights
    return Affine(weights[:-1].T, weights[-1])


def as_matrix(params: Affine) -> jax.Array:
    weights = jnp.vstack([params.weights.T, params.intercept])
    return jnp.hstack([-weights, weights]) / 2 if weights.shape[1] == 1 else weights


class Classifier(NamedTuple):
    """A network and a last layer on its embedding; with no head, the network's own output."""

    network: Network
    head: Head | None = None

    def logits(self, x: jax.Array) -> jax.Array:
        """For one batch, inside `jit`."""
        return self.as_network().run(x).output

    def __call__(self, x: ArrayLike, mesh: Mesh | None = None) -> jax.Array:
        """The logits of any number of rows."""
        return _all_logits(self, x, mesh)

    def as_network(self) -> Network:
        """One network, whose training trains the head too and starts from these weights."""
        network = dataclasses.replace(self.network, init=None)
        if self.head is None:
            return network
        params = network.params, self.head
        return dataclasses.replace(network, params=params, forward=_Headed(network.forward))

    @classmethod
    def of(cls, network: Network, body: Network) -> "Classifier":
        """Undoes `as_network` or `with_new_head` of `body`, after training."""
        params, head = (
            network.params if isinstance(network.forward, _Headed) else (network.params, None)
        )
        return cls(body.with_weights(params, network.state), head)


def with_new_head(network: Network, shape: tuple[int, ...], classes: int) -> Network:
    """For training from scratch. It keeps its own last layer if that has an output a class."""
    assert network.init is not None
    x, key = jax.ShapeDtypeStruct((2, *shape), jnp.float32), jax.eval_shape(jax.random.key, 0)
    shapes = jax.eval_shape(network.forward, *jax.eval_shape(network.init, key, x), x, None)
    network = network.with_weights(None, None)
    if shapes.output.shape == (2, classes):
        return network
    init = _HeadedInit(network.init, math.prod(shapes.embedding.shape[1:]), classes)  # type: ignore[arg-type]
    return dataclasses.replace(network, forward=_Headed(network.forward), init=init)


@dataclasses.dataclass(frozen=True)  # equal networks then share their compilations
class _Headed:
    forward: Forward

    def __call__(self, params: PyTree, state: PyTree, x: jax.Array, key: PyTree) -> Activations:
        activations = self.forward(params[0], state, x, key)
        return activations._replace(output=params[1](activations.embedding))


@dataclasses.dataclass(frozen=True)
class _HeadedInit:
    init: Init
    width: int
    classes: int

    def __call__(self, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        params, state = self.init(key, x)
        kernel = jnp.zeros((self.width, self.classes), x.dtype)
        return (params, Head(kernel, kernel[0])), state


@jax.jit(static_argnames="mesh")
def _all_logits(classifier: Classifier, x: jax.Array, mesh: Mesh | None) -> jax.Array:
    return features_of(Classifier.logits, classifier, x, mesh)
