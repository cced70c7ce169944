"""An Equinox module as a `Network`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxsec.core.network import Activations, Network
from jaxsec.core.numerics import PyTree
from jaxsec.core.tracing import with_embedding
from jaxsec.errors import InputError
from jaxsec.models.adapters.layers import mode_flags
from jaxsec.models.adapters.layouts import Layout, choose_layout
from jaxsec.models.extras import require


def from_equinox(
    module: Any = None,
    state: Any = None,
    *,
    factory: Callable[[jax.Array], Any] | None = None,
    layer: str | None = None,
    has_head: bool = True,
    channels_first: bool | None = None,
) -> Network:
    """Wrap an Equinox module that takes one row, as `module(x)` or `module(x, state)`.

    It is mapped over the batch under the axis name that its BatchNorm layers use. It is given a
    `key` if it takes one, and `eqx.nn.inference_mode` follows the mode of each pass.

    Args:
      module: its floating-point arrays are trained. None leaves the network to be built.
      state: the `eqx.nn.State` of a stateful module, from `eqx.nn.make_with_state`.
      factory: from a key, builds the module or `(module, state)` afresh.
      layer: the submodule whose output is the features, such as `"layers/2"`. The default is the
        input of the last layer.
      has_head: whether the last product with a matrix of weights is a classification layer.
      channels_first: as for `from_torch`.
    """
    eqx = require("equinox", "An Equinox module")
    if module is None and factory is None:
        raise TypeError("from_equinox needs a module, a factory or both.")

    def build(key: jax.Array) -> tuple[Any, Any]:
        built = factory(key)  # type: ignore[misc]
        return built if isinstance(built, tuple) else (built, None)

    trained = module is not None
    module, state = (module, state) if trained else build(jax.random.key(0))
    arrays, rest = eqx.partition(module, eqx.is_inexact_array)
    name, arguments = type(module).__name__, inspect.signature(module.__call__).parameters
    parts = jax.tree.leaves(module, lambda part: isinstance(part, eqx.nn.BatchNorm))
    axis = next((p.axis_name for p in parts if isinstance(p, eqx.nn.BatchNorm)), "batch")
    stateful = state is not None
    find = None if layer is None else _finder(eqx, module, layer)

    def on_row(model: Any, state: Any, training: bool, x: jax.Array, key: jax.Array) -> Activations:
        def call(x: jax.Array) -> tuple[Any, Any]:
            seen: list[Any] = []
            run = eqx.tree_at(find, model, replace_fn=_recording(seen)) if find else model
            options = mode_flags(arguments, training) | ({"key": key} if "key" in arguments else {})
            # A State may be used only once, so each trace takes a copy.
            given = (jax.tree.map(lambda leaf: leaf, state),) if stateful else ()
            result = run(x, *given, **options)
            output, after = result if stateful else (result, None)
            if not isinstance(output, jax.Array):
                raise InputError(f"{name} returns a {type(output).__name__}; return one array.")
            return output, (after, seen[-1:])

        output, (after, seen), embedding = with_embedding(call, x, has_head)
        return Activations(output, seen[0] if seen else embedding, embedding, after)

    def on_batch(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        training = key is not None
        model = eqx.nn.inference_mode(eqx.combine(params, rest), not training)
        keys = jax.random.split(jax.random.key(0) if key is None else key, len(x))
        one = functools.partial(on_row, model, state, training)
        return jax.vmap(one, out_axes=Activations(0, 0, 0, None), axis_name=axis)(x, keys)  # type: ignore[arg-type]

    @functools.cache
    def layout(shape: tuple[int, ...]) -> Layout:
        def attempt(shape: tuple[int, ...]) -> None:
            jax.eval_shape(on_batch, arrays, state, jnp.zeros((2, *shape), "float32"), None)

        in_doubt = trained and not any(leaf.ndim > 3 for leaf in jax.tree.leaves(arrays))
        return choose_layout(name, shape, attempt, channels_first, in_doubt)

    def forward(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        return on_batch(params, state, layout(x.shape[1:])(x), key)

    def init(key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        fresh, fresh_state = build(key)
        # In the first module's structure, since each call may make its own static functions.
        leaves = jax.tree.leaves((eqx.filter(fresh, eqx.is_inexact_array), fresh_state))
        return jax.tree.unflatten(jax.tree.structure((arrays, state)), leaves)

    params, first_state = (arrays, state) if trained else (None, None)
    return Network(params, first_state, forward, init if factory else None, name)


def _finder(eqx: Any, module: Any, layer: str) -> Callable[[Any], Any]:
    def find(part: Any) -> Any:
        for step in layer.replace(".", "/").split("/"):
            part = part[int(step)] if step.isdecimal() else getattr(part, step)
        return part

    try:
        if callable(find(module)):
            return find
    except (AttributeError, IndexError, TypeError):
        pass
    paths = (path[:-1] for path, leaf in jax.tree.leaves_with_path(module) if eqx.is_array(leaf))
    names = dict.fromkeys(jax.tree_util.keystr(p, simple=True, separator="/") for p in paths)
    raise InputError(f"The module has no layer {layer!r}; choose from {', '.join(names)}.")


def _recording(seen: list[Any]) -> Callable[[Any], Any]:
    def wrap(part: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            output = part(*args, **kwargs)
            seen.append(output[0] if isinstance(output, tuple) else output)
            return output

        return call

    return wrap
