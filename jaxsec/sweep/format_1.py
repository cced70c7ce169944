"""The digests that sweeps of format 1 hold, so that one can resume where they saw everything."""

import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.data.cells import Cells, Dialect
from jaxsec.sweep.code import is_ours, is_users

# Fields were digested by position, and these classes have gained others since.
_FIELDS = {
    "Dataset": "name train validation test classes codec notes drawn",
    "ArrayCodec": "shape dtype value_range label_form one_hot is_table",
    "Linear": "strength kind",
    "SVM": "C gamma pair_rows",
    "TableCodec": "cells label encoders is_table",
    "Numeric": "integer fill centre spread width",
    "jaxsec.poisoning.config": "budget bounds frozen max_l2 max_linf effort estimator points "
    "ascent label_ascent threshold rounds precision screens evade seeds",
    "jaxsec.backdoor.config": "source target trigger trigger_epsilon poison_epsilon poisons "
    "triggers candidates selection fresh training C epochs learning_rate recipe refine_steps "
    "stealth bounds patch_size",
    "jaxsec.leakage.config": "candidates max_tokens base effort beams ngram prompts temperature "
    "surrogates surrogate_start steering_steps step_size score batch_size show_text",
}
# What a `Config` held where it now holds None, and the end of a note as it was worded then.
_DEFAULTS = {
    "selection": "closest",
    "training": "last-layer",
    "refine_steps": 20,
    "batch_size": 128,
}
_NOTE = (
    "(--keep uses it).",
    "(--keep uses it); each poison row copies it from the row it was made from.",
)
# Their new fields only describe how the rows, which are digested, were read.
_DATA = ("Dataset", "ArrayCodec", "TableCodec", "Numeric")


def digest(value: Any, opaque: list[str]) -> str:
    """Adds to `opaque` a phrase for each part of `value` that could change unseen."""
    total = hashlib.sha256()
    for part in _parts(value, opaque):
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()


def _parts(value: Any, opaque: list[str]) -> Iterator[Any]:
    if isinstance(value, Path):
        files = sorted(path for path in value.rglob("*") if path.is_file())
        opaque += [str(path) for path in value.rglob("*") if path.is_symlink() and path.is_dir()]
        for path in files if value.is_dir() else [value]:
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()
            yield bytes(path.relative_to(value))
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _parts(jax.random.key_data(value), opaque)
    elif isinstance(value, np.ndarray | jax.Array):
        array = np.ascontiguousarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield repr(array.tolist()).encode() if array.dtype.kind in "OT" else array.view(np.uint8)
    elif isinstance(value, str | bytes | int | float | np.generic | np.dtype | range | None):
        yield repr(value).encode()
    elif inspect.isroutine(value) or inspect.isclass(value):
        yield _code(value, opaque).encode()
    else:
        children = _children(value, opaque)
        yield f"{len(children)} {'' if children else type(value).__name__} parts".encode()
        for child in children:
            yield from _parts(child, opaque)


def _children(value: Any, opaque: list[str]) -> list[Any]:
    kind = type(value)
    if isinstance(value, Cells):
        delimiter = (value.dialect or Dialect()).delimiter
        return [value.names, value.columns, value.header is not None, delimiter]
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if dataclasses.is_dataclass(value):
        fields = {field.name: field.default for field in dataclasses.fields(value)}
        place = kind.__module__ if kind.__name__ == "Config" else kind.__name__
        old = _FIELDS.get(place, "").split() * is_ours(kind.__module__) or fields
        for name in () if kind.__name__ in _DATA else fields.keys() - set(old):
            if repr(getattr(value, name)) != repr(fields[name]):
                opaque.append(f"a {kind.__name__}'s {name}")
        held = {name: getattr(value, name, None) for name in old}
        if place.startswith("jaxsec."):
            held |= {name: was for name, was in _DEFAULTS.items() if held.get(name, was) is None}
        if place == "jaxsec.backdoor.config":
            held["recipe"] = value.crafting()  # type: ignore[union-attr]
        if isinstance(value, Dataset):
            held["notes"] = [note.replace(*_NOTE) for note in value.notes]
        return [kind, *held.values()]
    opaque.append(f"a {kind.__name__}'s state")
    return []


def _code(function: Any, opaque: list[str]) -> str:
    """The names that the user's own functions read are found by `Digester`, and not here."""
    name, body = function.__name__, getattr(function, "__code__", None)
    is_public = getattr(sys.modules.get(function.__module__), name, None) is function
    if function.__module__ == "jaxsec.cli.sweep" or (is_public and is_ours(function.__module__)):
        return name
    held = "__defaults__" if body and is_users(body.co_filename) else "__closure__"
    if inspect.ismethod(function) or getattr(function, held, None):
        opaque.append(f"the values in {name}")
    if is_ours(function.__module__):
        return name
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        opaque.append(f"the code of {name}")
        return name
