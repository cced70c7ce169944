"""What the two Flax adapters share: finding layers among the calls of one pass."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax

from jaxsec.core.network import Activations
from jaxsec.core.numerics import PyTree
from jaxsec.errors import InputError

_MEANS_TRAINING = {"train": True, "training": True, "is_training": True}
_MEANS_TRAINING |= {"deterministic": False, "use_running_average": False}


class Call(NamedTuple):
    path: str
    is_dense: bool
    arguments: Sequence[Any]
    output: Any


def mode_flags(arguments: Collection[str], training: bool) -> dict[str, Any]:
    """Values for those of a module's `arguments` that choose between training and inference."""
    return {name: on == training for name, on in _MEANS_TRAINING.items() if name in arguments}


def activations(
    calls: Sequence[Call], output: Any, state: PyTree, layer: str | None, has_head: bool
) -> Activations:
    if not isinstance(output, jax.Array):
        raise InputError(f"The module returns a {type(output).__name__}; return one array.")
    dense_inputs = [call.arguments[0] for call in calls if call.is_dense and call.arguments]
    embedding = dense_inputs[-1] if has_head and dense_inputs else output
    outputs = {c.path: c.output for c in calls if c.path and isinstance(c.output, jax.Array)}
    if layer is None:
        return Activations(output, embedding, embedding, state)
    if (path := layer.replace(".", "/")) not in outputs:
        raise InputError(f"The module has no layer {layer!r}; choose from {', '.join(outputs)}.")
    return Activations(output, outputs[path], embedding, state)
