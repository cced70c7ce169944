"""A `torch.nn.Module` as a `Network`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxsec.core.network import Activations, Init, Network
from jaxsec.core.numerics import PyTree
from jaxsec.errors import InputError, users_code
from jaxsec.models.adapters.layouts import Layout, choose_layout
from jaxsec.models.extras import require

if TYPE_CHECKING:
    from torch import nn


def from_torch(
    module: nn.Module | None = None,
    *,
    factory: Callable[[], nn.Module] | None = None,
    shape: tuple[int, ...] | None = None,
    layer: str | None = None,
    has_head: bool = True,
    channels_first: bool | None = None,
) -> Network:
    """Wrap a PyTorch module that takes a batch. It is exported, and then runs in JAX alone.

    `params` holds the parameters that require gradients, and `state` the frozen ones and the
    buffers, under their PyTorch names. A pass with a key is in `train()` mode, and any other in
    `eval()` mode.

    Args:
      module: it is copied, not changed. None leaves the network to be built and trained.
      factory: builds the module afresh, which training from scratch needs. It is called on the
        host for each key, with PyTorch's generator seeded from that key.
      shape: of one row of the data. If it is given, both modes are exported and checked now, and
        otherwise when they are first used.
      layer: the submodule whose output is the features, such as `"layer3.1"`. The default is the
        input of the last layer.
      has_head: whether the last `Linear` that runs is a classification layer.
      channels_first: whether pictures reach it as `[rows, channels, height, width]` or as they
        are stored. By default it gets the form that it runs on.

    Raises:
      InputError: if PyTorch cannot export the module, or it uses an operation that is not
        supported, which is named.
    """
    torch = require("torch", "A PyTorch module")
    from jaxsec.models.adapters.pytorch import capture

    if module is None and factory is None:
        raise TypeError("from_torch needs a module, a factory or both.")
    with capture.seeded(0), users_code("The factory fails", "make it return the module"):
        built: Any = factory() if module is None else module  # type: ignore[misc]
    if not isinstance(built, torch.nn.Module):
        raise InputError(f"The model is a {type(built).__name__}; give a torch.nn.Module.")
    built = getattr(built, "_orig_mod", built)  # inside torch.compile
    weights, exporter = capture.weights_of(built), capture.Exporter(built, layer, has_head)
    in_doubt = module is not None and not any(w.ndim > 3 for w in jax.tree.leaves(weights))

    @functools.cache
    def layout(shape: tuple[int, ...]) -> Layout:
        return choose_layout(exporter.name, shape, exporter.attempt, channels_first, in_doubt)

    def forward(params: PyTree, state: PyTree, x: jax.Array, key: jax.Array | None) -> Activations:
        x = layout(x.shape[1:])(x)
        graph, _, frozen = exporter.exported(x.shape, key is not None)
        key = jax.random.key(0) if key is None else key
        (output, features, embedding), changed = graph.run(params | state, x, key, frozen)
        return Activations(output, features, embedding, state | changed)

    if shape is not None:
        x = jax.ShapeDtypeStruct((16, *shape), np.float32)
        for key in (None, jax.random.key(0)):
            jax.eval_shape(forward, *weights, x, key)
    params, state = (None, None) if module is None else jax.device_put(weights)
    return Network(
        params, state, forward, factory and _on_the_host(factory, weights), exporter.name
    )


def _on_the_host(factory: Callable[[], Any], example: PyTree) -> Init:
    """The user's own code draws the weights, so any scheme of theirs is kept exactly."""
    from jaxsec.models.adapters.pytorch import capture

    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), example)

    def draw(seed: np.ndarray) -> PyTree:
        with capture.seeded(int(seed)):
            built = factory()
        return capture.weights_of(getattr(built, "_orig_mod", built))

    def init(key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        seed = jax.random.bits(key, dtype=np.uint32)
        return jax.pure_callback(draw, shapes, seed, vmap_method="sequential")

    return init
