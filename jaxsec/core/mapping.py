"""The one device-mapping helper: `vmap`, in chunks, over `shard_map`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec

from jaxsec.core.numerics import PyTree, take
from jaxsec.errors import InputError

DEFAULT_CHUNK_SIZE = 1024


def device_mesh(devices: int | None = None) -> Mesh:
    """On the host: a mesh with one axis, for `map_points` and the evaluations.

    Args:
      devices: how many of the local devices to take; by default all.
    """
    available = jax.local_devices()
    count = len(available) if devices is None else devices
    if not 1 <= count <= len(available):
        raise InputError(f"{count} devices were asked for; choose from 1 to {len(available)}.")
    return Mesh(available[:count], ("points",), axis_types=(AxisType.Auto,))


def map_points(
    function: Callable[[PyTree, PyTree], PyTree],
    *,
    mesh: Mesh | None = None,
    chunk_size: int | None = None,
    batched: bool = False,
) -> Callable[[PyTree, PyTree], PyTree]:
    """Turn `function(shared, point)` into `mapped(shared, points)`.

    Points are split evenly over the devices of `mesh`. Each device works through its share
    `chunk_size` at a time, so working memory does not grow with the number of points. Results do
    not depend on either choice beyond rounding. Give each point its own key among its leaves.

    Args:
      function: of what all points share, and one point. Pass large arrays in `shared`: closed-over
        arrays become constants and slow compilation.
      mesh: from `device_mesh`; None is one device.
      chunk_size: by default 1,024. With 1 there is no `vmap`, so each loop ends when it can.
      batched: `function` takes a chunk of points itself, and must treat each on its own.

    >>> mapped = map_points(lambda scale, x: scale * x, chunk_size=2)
    >>> jax.jit(mapped)(10, jnp.arange(5)).tolist()
    [0, 10, 20, 30, 40]
    """

    def on_one_device(shared: PyTree, points: PyTree) -> PyTree:
        each, limit = functools.partial(function, shared), chunk_size or DEFAULT_CHUNK_SIZE
        if limit == 1 and not batched:
            # Without vmap, `cond` stays a branch and each loop ends when its own point is done.
            _count(points)
            return jax.lax.map(each, points)
        return _in_chunks(each if batched else jax.vmap(each), points, limit)

    if mesh is None or mesh.size == 1:
        return on_one_device
    split = PartitionSpec(mesh.axis_names)
    # With check_vma on, gradients with respect to `shared` would be summed across devices.
    sharded = jax.shard_map(
        on_one_device,
        mesh=mesh,
        in_specs=(PartitionSpec(), split),
        out_specs=split,
        check_vma=False,
    )

    def on_mesh(shared: PyTree, points: PyTree) -> PyTree:
        count = _count(points)
        spare = -count % mesh.size
        if not spare:
            return sharded(shared, points)
        padded = take(points, np.arange(count + spare) % count)
        return take(sharded(shared, padded), slice(count))

    return on_mesh


def _count(points: PyTree) -> int:
    counts = {len(leaf) for leaf in jax.tree.leaves(points)}
    if len(counts) != 1:
        raise InputError(f"The points' leaves have lengths {sorted(counts)}; make them equal.")
    return counts.pop()


def _in_chunks(function: Callable[[PyTree], PyTree], points: PyTree, limit: int) -> PyTree:
    count = _count(points)
    if count <= limit:
        return function(points)
    chunks = -(-count // limit)
    size = -(-count // chunks)
    batched = jax.jit(function)  # traced once for both its shapes and its body

    def chunk(start: jax.Array | int) -> PyTree:
        return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size), points)

    def fill(index: jax.Array, results: PyTree) -> PyTree:
        # A ragged last chunk overlaps the one before: no padded copy, no second compilation.
        start = jnp.minimum(index * size, count - size)
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0),
            results,
            batched(chunk(start)),
        )

    shapes = jax.eval_shape(batched, chunk(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, chunks, fill, empty)
