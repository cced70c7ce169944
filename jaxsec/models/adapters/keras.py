"""A Keras 3 model as a `Network`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsec.core.images import channels_last, image_shape
from jaxsec.core.network import Activations, Init, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.tracing import with_embedding
from jaxsec.errors import InputError
from jaxsec.models.extras import require


def from_keras(
    model: Any = None,
    *,
    factory: Callable[[], Any] | None = None,
    layer: str | None = None,
    has_head: bool = True,
) -> Network:
    """Wrap a built Keras 3 model on the JAX backend. `training` follows the mode of each pass.

    Args:
      model: it is not changed. None leaves the network to be built and trained.
      factory: builds the model afresh, which training from scratch needs. The weights that differ
        from one call to the next are drawn for each key by their layers' initialisers.
      layer: the name of the layer whose output is the features, in a Sequential or functional
        model. The default is the input of the last layer.
      has_head: whether the last product with a matrix of weights is a classification layer.
    """
    keras = require("keras", "A Keras model")
    if model is None and factory is None:
        raise TypeError("from_keras needs a model, a factory or both.")
    if keras.backend.backend() != "jax":
        raise InputError(
            f"Keras runs on {keras.backend.backend()}; set KERAS_BACKEND=jax before it is imported."
        )
    built = factory() if model is None else model  # type: ignore[misc]
    if not built.built:
        raise InputError(f"{built.name} has no weights yet; start it with a keras.Input.")
    runner = built if layer is None else _with_features(keras, built, layer)
    variables = {f"{index:03}/{v.path}": v for index, v in enumerate(built.weights)}
    weights = tuple(
        {name: jnp.array(v.value) for name, v in variables.items() if v.trainable == trained}
        for trained in (True, False)
    )
    streams = [v for v in built.variables if v.name == "seed_generator_state"]
    wanted = getattr(built, "input_shape", None)

    def forward(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        values = [(variables[name], value) for name, value in (params | state).items()]
        if key is not None:
            values += zip(streams, jax.random.bits(key, (len(streams), 2), "uint32"), strict=True)

        def call(x: jax.Array) -> tuple[Any, Any]:
            with keras.StatelessScope(values) as scope:
                results = jax.tree.leaves(runner(x, training=key is not None))
            if len(results) != 1 + (layer is not None):
                raise InputError(f"{built.name} has several outputs; return one.")
            after = {name: scope.get_current_value(variables[name]) for name in state}
            return results[0], (after, results[1:])

        output, (after, seen), embedding = with_embedding(call, _shaped(x, wanted), has_head)
        return Activations(output, seen[0] if seen else embedding, embedding, after)

    init = factory and _redrawing(built, factory(), variables, weights)
    params, state = (None, None) if model is None else weights
    return Network(params, state, forward, init, built.name)


def check_scale(model: Any, largest: float) -> None:
    """Refuse a model that would scale down pixels which are in [0, 1] already."""
    for layer in _layers(model):
        if type(layer).__name__ == "Rescaling" and largest <= 1 and np.max(layer.scale) < 0.01:
            raise InputError(
                f"{model.name} rescales pixels from 0 to 255, and it is given them from 0 to 1; "
                "put keras.layers.Rescaling(255) before it."
            )
        if type(layer).__name__ == "Rescaling":
            return


def _layers(model: Any) -> list[Any]:
    """Every layer, in order. Keras has no public walk that enters custom layers."""
    return [model, *(part for child in model._layers for part in _layers(child))]


def _shaped(x: jax.Array, wanted: Any) -> jax.Array:
    """Rows in the shape that the model declares, such as (28, 28, 1) for rows of (28, 28)."""
    if not isinstance(wanted, tuple) or wanted[1:] == x.shape[1:]:
        return x
    if len(wanted) == 4 and image_shape(x.shape[1:]):
        return channels_last(x)
    fits = None not in wanted[1:] and math.prod(wanted[1:]) == math.prod(x.shape[1:])
    return x.reshape(len(x), *wanted[1:]) if fits else x


def _with_features(keras: Any, model: Any, layer: str) -> Any:
    names = [part.name for part in model.layers]
    if layer not in names:
        raise InputError(f"The model has no layer {layer!r}; choose from {', '.join(names)}.")
    try:
        return keras.Model(model.inputs[0], [*model.outputs, model.get_layer(layer).output])
    except (AttributeError, ValueError):
        raise InputError(
            f"Keras does not expose the output of {layer!r}; drop the layer option, or make the "
            "model Sequential or functional."
        ) from None


def _redrawing(model: Any, other: Any, variables: dict[str, Any], weights: PyTree) -> Init:
    owners = {id(v): layer for layer in _layers(model) for v in layer.weights}  # the innermost
    initializers = {}
    for (name, variable), again in zip(variables.items(), other.weights, strict=True):
        if not np.array_equal(variable.value, again.value):
            owner, kind = owners[id(variable)], variable.name
            names = kind, kind.removesuffix("_kernel"), "depthwise"
            found = (getattr(owner, f"{prefix}_initializer", None) for prefix in names)
            initializers[name] = next((each for each in found if hasattr(each, "seed")), None)
            if initializers[name] is None:
                raise InputError(
                    f"{variable.path} cannot be drawn afresh; keep its initialiser on the layer as "
                    f"{kind}_initializer."
                )

    def init(key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        seeds, drawn = jax.random.bits(key, (len(initializers), 2), "uint32"), {}
        for (name, initializer), seed in zip(initializers.items(), seeds, strict=True):
            seeded: Any = copy.copy(initializer)
            seeded.seed = seed
            drawn[name] = seeded(variables[name].shape, variables[name].dtype)
        params, state = ({n: drawn.get(n, old) for n, old in part.items()} for part in weights)
        return params, state

    return init
