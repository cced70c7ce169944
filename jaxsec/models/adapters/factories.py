"""The user's own network, from a `MODULE:FACTORY` name."""

from __future__ import annotations

import inspect
import pkgutil
import runpy
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import linen, nnx

from jaxsec.core.dataset import Dataset
from jaxsec.core.network import Network
from jaxsec.errors import InputError, users_code
from jaxsec.models.adapters.equinox import from_equinox
from jaxsec.models.adapters.keras import check_scale, from_keras
from jaxsec.models.adapters.linen import from_linen
from jaxsec.models.adapters.nnx import from_nnx
from jaxsec.models.adapters.pytorch.module import from_torch
from jaxsec.models.extras import require


class Factory:
    """The user's function, called with those facts of the data that it asks for."""

    def __init__(self, name: str, data: Dataset):
        self.name, self._function = name, find(name)
        signature = inspect.signature(self._function)
        offered = {"shape": data.codec.shape, "classes": len(data.classes) or 1}
        self._given = {key: value for key, value in offered.items() if key in signature.parameters}
        self._random = [key for key in ("rngs", "key") if key in signature.parameters]
        try:
            signature.bind(**self._given, **dict.fromkeys(self._random))
        except TypeError as error:
            raise InputError(
                f"{name} is {error}; take only shape, classes, rngs and key."
            ) from None

    @property
    def takes_randomness(self) -> bool:
        return bool(self._random)

    def __call__(self, rngs: nnx.Rngs | None = None) -> Any:
        random: dict[str, Any] = {}
        if self._random:
            rngs = nnx.Rngs(0) if rngs is None else rngs
            random = {key: rngs if key == "rngs" else rngs() for key in self._random}
        with users_code(f"{self.name} fails", "make it return the model"):
            return self._function(**self._given, **random)


def from_factory(name: str, data: Dataset, *, layer: str | None = None) -> Network:
    """Call the function that `package.module:function` or `file.py:function` names.

    This runs the user's code. The function is given those of `shape` (of a row), `classes` (their
    count), `rngs` (an `nnx.Rngs`) and `key` that it has parameters for. It returns one of:

    - a PyTorch module or a Keras model: untrained if two calls give different weights;
    - an NNX or Equinox module, or Equinox's `(module, state)`: untrained if the function takes
      `rngs` or `key`;
    - an untrained Linen module, or a trained one as `(module, variables)`;
    - `(feature_fn, params)`, or a `Network`.

    Args:
      name: of the function.
      data: what the network will run on.
      layer: the submodule whose output is the features.
    """
    factory = Factory(name, data)
    return network_of(factory(), factory, data, layer)


def network_of(built: Any, factory: Factory, data: Dataset, layer: str | None = None) -> Network:
    """Wraps what one call of `factory` returned."""
    fresh = factory.takes_randomness
    first, *rest = built if isinstance(built, tuple) and len(built) == 2 else (built,)
    if _is(built, "keras", "Model"):
        return _keras(built, factory, data, layer)
    if _is(built, "torch.nn", "Module"):
        return _torch(factory, data, layer)
    if _is(first, "equinox", "Module"):
        if fresh:
            return from_equinox(factory=lambda key: factory(nnx.Rngs(key)), layer=layer)
        return from_equinox(first, *rest, layer=layer)
    match built:
        case nnx.Module():
            return from_nnx(
                None if fresh else built, factory=factory if fresh else None, layer=layer
            )
        case linen.Module():
            return from_linen(built, layer=layer)
        case (linen.Module() as module, variables):
            return from_linen(module, variables, layer=layer)
        case _ if layer is not None:
            raise InputError(f"{factory.name} returns no module, so it has no layer {layer!r}.")
        case Network():
            return built
        case (feature_fn, params) if callable(feature_fn):
            return Network.from_function(feature_fn, params)
    if hasattr(built, "fit") and hasattr(built, "predict"):
        raise InputError(
            f"{factory.name} returned the estimator {type(built).__name__}, which has no gradient; "
            "give it to jaxsec poison as --model, or return a network."
        )
    raise InputError(
        f"{factory.name} returned a {type(built).__name__}; return a PyTorch, Flax, Equinox or "
        "Keras module, (module, variables), (feature_fn, params) or, for poisoning, an estimator."
    )


def _is(model: Any, library: str, kind: str) -> bool:
    """Imports nothing: a library that made the model has been imported."""
    return isinstance(model, getattr(sys.modules.get(library), kind, ()))


def _torch(factory: Factory, data: Dataset, layer: str | None) -> Network:
    from jaxsec.models.adapters.pytorch.capture import seeded, weights_of

    def built(seed: int) -> Any:
        with seeded(seed):
            return factory()

    module = built(0)
    drawn, kept = _compare(weights_of(module), weights_of(built(1)))
    return from_torch(
        module if kept or not drawn else None,
        factory=factory if drawn else None,
        shape=data.codec.shape,
        layer=layer,
    )


def _keras(model: Any, factory: Factory, data: Dataset, layer: str | None) -> Network:
    def sized(model: Any) -> Any:
        if not model.built:
            with users_code(f"{model.name} fails on the rows", "start it with a keras.Input"):
                model(np.zeros((2, *data.codec.shape), np.float32))
        return model

    check_scale(sized(model), float(data.train.x.max()))
    drawn, kept = _compare(model.get_weights(), sized(factory()).get_weights())
    return from_keras(
        model if kept or not drawn else None,
        factory=(lambda: sized(factory())) if drawn else None,
        layer=layer,
    )


def _compare(first: Any, second: Any) -> tuple[bool, bool]:
    """Whether some weights are drawn at each call, and whether some learned ones are kept."""
    pairs = list(zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True))
    same = [a for a, b in pairs if np.array_equal(a, b)]
    # Untrained networks have constants too, such as biases and masks, but few distinct ones.
    learned = sum(a.size for a in same if a.ndim > 1 and len(np.unique(a.ravel()[:1000])) > 16)
    return len(same) < len(pairs), learned > 0.1 * sum(a.size for a, _ in pairs)


def find(name: str) -> Callable[..., Any]:
    """The function that `package.module:function` or `file.py:function` names."""
    place, _, function = name.rpartition(":")
    try:
        found = (
            runpy.run_path(place)[function] if place.endswith(".py") else pkgutil.resolve_name(name)
        )
    except (ImportError, FileNotFoundError, AttributeError, KeyError, ValueError) as error:
        if isinstance(error, ImportError) and error.name in ("torch", "transformers"):
            require(error.name, name)
        raise InputError(
            f"Cannot load {name} ({type(error).__name__}: {error}); give module:function or "
            "file.py:function."
        ) from None
    if not callable(found):
        raise InputError(f"{name} is not a function; name one that returns the model.")
    return found
