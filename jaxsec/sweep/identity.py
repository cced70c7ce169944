"""Digests of what a sweep depends on, so that a rerun can tell if any of it has changed."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np


def digest(value: Any) -> str:
    """Of arrays, containers, dataclasses and functions. A `Path` stands for its contents."""
    total = hashlib.sha256()
    for part in _parts(value):
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Path):
        files = sorted(path for path in value.rglob("*") if path.is_file())
        for path in files if value.is_dir() else [value]:
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()
            yield bytes(path.relative_to(value))
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _parts(jax.random.key_data(value))
    elif isinstance(value, np.ndarray | jax.Array):
        array = np.ascontiguousarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield repr(array.tolist()).encode() if array.dtype.kind in "OT" else array.view(np.uint8)
    elif isinstance(value, str | bytes | int | float | np.generic | np.dtype | range | None):
        yield repr(value).encode()
    elif inspect.isroutine(value) or inspect.isclass(value):
        yield _code(value).encode()
    else:
        children = _children(value)
        yield f"{len(children)} {'' if children else type(value).__name__} parts".encode()
        for child in children:
            yield from _parts(child)


def _children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    leaves = jax.tree.leaves(value)
    return [] if len(leaves) == 1 and leaves[0] is value else leaves


def _code(function: Any) -> str:
    """The user's own source. Ours is left out, so that a sweep can resume after an upgrade."""
    if str(function.__module__).partition(".")[0] == "jaxsec":
        return function.__name__
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return function.__name__
