"""Runs kernels over any number of texts, a fixed batch at a time on every device."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.core.numerics import PyTree, take
from jaxsec.runtime.runner import Runner


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """Compares by value, so that a second audit reuses the first one's compiled code."""

    function: Callable[..., PyTree]
    options: tuple[tuple[str, Any], ...]
    signature: Hashable

    def __call__(self, shared: PyTree, batch: PyTree) -> PyTree:
        return self.function(shared, batch, **dict(self.options))


def in_batches(
    runner: Runner,
    stage: str,
    function: Callable[..., PyTree],
    shared: PyTree,
    rows: PyTree,
    size: int,
    **options: Hashable,
) -> PyTree:
    """`function(shared, batch, **options)` over `rows`, `size` at a time, joined in NumPy."""
    count = len(jax.tree.leaves(rows)[0])
    batches = [
        take(rows, np.arange(start, start + size).clip(max=count - 1))
        for start in range(0, count, size)
    ]
    leaves, structure = jax.tree.flatten((shared, batches[0]))
    kernel = _Kernel(function, tuple(options.items()), (structure, *map(np.shape, leaves)))
    results = runner.map(stage, kernel, shared, batches)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def padded_width(sequences: Sequence[Sequence[int]], limit: int) -> int:
    """A width for these sequences, from few enough that compiled code is often reused."""
    return min(16 * -(-max(map(len, sequences)) // 16), limit)
