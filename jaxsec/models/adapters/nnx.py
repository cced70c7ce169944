"""A Flax NNX module as a `Network`."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxsec.core.network import Activations, Network
from jaxsec.core.numerics import PyTree
from jaxsec.models.adapters.layers import Call, activations, mode_flags

_PARTS = nnx.Param, nnx.RngKey, nnx.RngCount, ...


def from_nnx(
    module: nnx.Module | None = None,
    *,
    factory: Callable[[nnx.Rngs], nnx.Module] | None = None,
    layer: str | None = None,
    has_head: bool = True,
) -> Network:
    """Wrap a module that takes a batch. Dropout and BatchNorm are set to the mode of each pass.

    Args:
      module: it is copied, not changed. None leaves the network to be built and trained.
      factory: builds the module afresh, which training from scratch needs.
      layer: the submodule whose output is the features, such as `"linear1"` or `"blocks/2"`.
        The default is the input of the last layer.
      has_head: whether the last `Linear` that runs is a classification layer.
    """
    if module is None and factory is None:
        raise TypeError("from_nnx needs a module, a factory or both.")
    built = module if module is not None else factory(nnx.Rngs(0))  # type: ignore[misc]
    graph, params, keys, counts, state = nnx.split(nnx.clone(built), *_PARTS)  # type: ignore[misc]
    arguments = inspect.signature(type(built).__call__).parameters

    def forward(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        streams = keys if key is None else _redrawn(key, keys)
        copy = nnx.merge(graph, params, streams, counts, state, copy=True)
        (copy.eval if key is None else copy.train)()
        with _recording(copy) as calls:
            output = copy(x, **mode_flags(arguments, key is not None))
        return activations(calls, output, nnx.state(copy, *_PARTS)[-1], layer, has_head)

    def init(key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        params, *_, state = nnx.state(factory(nnx.Rngs(key)), *_PARTS)  # type: ignore[misc]
        return params, state

    if module is None:
        params = state = None
    return Network(params, state, forward, init if factory else None, type(built).__name__)


def _redrawn(key: jax.Array, keys: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(keys)
    fresh = jax.random.split(key, len(leaves))
    return jax.tree.unflatten(
        structure,
        [jax.random.split(new, old.shape) for new, old in zip(fresh, leaves, strict=True)],
    )


@contextlib.contextmanager
def _recording(module: nnx.Module) -> Iterator[list[Call]]:
    """NNX has no hooks, so each submodule of this throw-away copy joins a class that records."""
    calls: list[Call] = []
    parts = [(path, part, type(part)) for path, part in nnx.iter_modules(module) if callable(part)]
    for path, part, kind in parts:
        vars(part)["_jaxsec_record"] = calls, "/".join(map(str, path))
        object.__setattr__(part, "__class__", _recorder(kind))
    yield calls
    for _, part, kind in parts:
        del vars(part)["_jaxsec_record"]
        object.__setattr__(part, "__class__", kind)


@functools.cache
def _recorder(kind: Any) -> type:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        run = _batch_norm if kind.__call__ is nnx.BatchNorm.__call__ else kind.__call__
        output = run(self, *args, **kwargs)
        calls, path = self._jaxsec_record
        calls.append(Call(path, isinstance(self, nnx.Linear), args, output))
        return output

    return type(kind)(kind.__name__, (kind,), {"__call__": call})


def _batch_norm(norm: Any, x: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
    """NNX hides its running statistics from gradients, but poison works through them too."""
    before = norm.mean[...], norm.var[...]
    output = nnx.BatchNorm.__call__(norm, x, *args, **kwargs)
    if norm.mean[...] is not before[0]:
        over = {"axis": np.delete(range(x.ndim), norm.axis).tolist(), "where": kwargs.get("mask")}
        batch = x.mean(**over), x.var(**over)
        for running, old, new in zip((norm.mean, norm.var), before, batch, strict=True):
            moved = (norm.momentum * old + (1 - norm.momentum) * new).astype(old.dtype)
            running[...] = jax.lax.stop_gradient(running[...] - moved) + moved
    return output
