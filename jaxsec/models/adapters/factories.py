"""The user's own network, from a `MODULE:FACTORY` name."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable
from typing import Any

from flax import linen, nnx

from jaxsec.core.dataset import Dataset
from jaxsec.core.network import Network
from jaxsec.errors import InputError
from jaxsec.models.adapters.linen import from_linen
from jaxsec.models.adapters.nnx import from_nnx


def from_factory(name: str, data: Dataset, *, layer: str | None = None) -> Network:
    """Call the function that `package.module:function` or `file.py:function` names.

    This runs the user's code. The function is given those of `shape` (of a row), `classes` (their
    count) and `rngs` (an `nnx.Rngs`) that it has parameters for. It returns one of:

    - an NNX module: untrained if the function takes `rngs`, and otherwise trained;
    - an untrained Linen module, or a trained one as `(module, variables)`;
    - `(feature_fn, params)`, or a `Network`.
    """
    factory = _find(name)
    wanted = inspect.signature(factory).parameters

    def build(rngs: nnx.Rngs) -> Any:
        offered = {"shape": data.codec.shape, "classes": len(data.classes) or 1, "rngs": rngs}
        given = {key: value for key, value in offered.items() if key in wanted}
        try:
            inspect.signature(factory).bind(**given)
        except TypeError as error:
            raise InputError(f"{name} is {error}; take only shape, classes and rngs.") from None
        return factory(**given)

    match build(nnx.Rngs(0)):
        case nnx.Module() as module:
            fresh = "rngs" in wanted
            return from_nnx(
                None if fresh else module, factory=build if fresh else None, layer=layer
            )
        case linen.Module() as module:
            return from_linen(module, layer=layer)
        case (linen.Module() as module, variables):
            return from_linen(module, variables, layer=layer)
        case _ if layer is not None:
            raise InputError(f"{name} returns no Flax module, so it has no layer {layer!r}.")
        case Network() as network:
            return network
        case (feature_fn, params) if callable(feature_fn):
            return Network.from_function(feature_fn, params)
        case other:
            raise InputError(
                f"{name} returned a {type(other).__name__}; return a Flax module, "
                "(module, variables) or (feature_fn, params)."
            )


def _find(name: str) -> Callable[..., Any]:
    place, _, function = name.rpartition(":")
    try:
        found = (
            runpy.run_path(place)[function] if place.endswith(".py") else pkgutil.resolve_name(name)
        )
    except (ImportError, FileNotFoundError, AttributeError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot load {name} ({type(error).__name__}: {error}); give module:function or "
            "file.py:function."
        ) from None
    if not callable(found):
        raise InputError(f"{name} is not a function; name one that returns the model.")
    return found
