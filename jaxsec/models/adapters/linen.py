"""A Flax Linen module as a `Network`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import linen as nn

from jaxsec.core.network import Activations, Network
from jaxsec.core.numerics import PyTree
from jaxsec.models.adapters.layers import Call, activations, mode_flags

_MODE_FIELDS = {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}


def from_linen(
    module: nn.Module,
    variables: Mapping[str, PyTree] | None = None,
    *,
    layer: str | None = None,
    has_head: bool = True,
) -> Network:
    """Wrap a module that takes a batch. Dropout and BatchNorm are set to the mode of each pass.

    Args:
      module: it is not changed.
      variables: as `module.init` returns them; None leaves the network to be trained.
      layer: the submodule whose output is the features, such as `"Dense_0"` or `"block/conv"`.
        The default is the input of the last layer.
      has_head: whether the last `Dense` that runs is a classification layer.
    """
    arguments = inspect.signature(type(module).__call__).parameters

    def forward(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        calls: list[Call] = []
        training = key is not None
        with nn.intercept_methods(_recorder(calls, training)):
            output, changed = module.apply(
                {"params": params, **state},
                x,
                rngs=key,
                mutable=list(state) if training else [],
                **mode_flags(arguments, training),
            )
        return activations(calls, output, {**state, **changed}, layer, has_head)

    def init(key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        with nn.intercept_methods(_recorder([], True)):
            return _split(module.init(key, x, **mode_flags(arguments, True)))

    params, state = (None, None) if variables is None else _split(variables)
    return Network(params, state, forward, init, type(module).__name__)


def _split(variables: Mapping[str, PyTree]) -> tuple[PyTree, PyTree]:
    state = dict(variables) if "params" in variables else {"params": variables}
    return state.pop("params"), state


def _recorder(calls: list[Call], training: bool) -> Callable[..., Any]:
    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module  # a copy that lives for this pass alone
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        for kind, field in _MODE_FIELDS.items():
            if isinstance(module, kind):
                object.__setattr__(module, field, None)
                args, kwargs = args[:1], {**kwargs, field: not training}
        output = call(*args, **kwargs)
        calls.append(Call("/".join(module.path), isinstance(module, nn.Dense), args, output))
        return output

    return intercept
