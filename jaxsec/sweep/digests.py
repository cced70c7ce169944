"""Digests of values: equal in every process for equal values, and never guessed."""

import collections
import copyreg
import dataclasses
import enum
import functools
import hashlib
import inspect
import io
import sys
import threading
import types
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsec.errors import InputError
from jaxsec.sweep import code
from jaxsec.sweep.definitions import belongs_to_user, library_name, members, with_attributes

Parts = Iterable[tuple[Any, Any]]
"""The children of a value, each with its name or position."""

_PLAIN = str, bytes, int, float, complex, bool, range, type(None), type(...), bytearray
_WRAPPERS = type(jax.jit(abs)), type(functools.cache(abs)), staticmethod, classmethod
_LOCKS = type(threading.Lock()), type(threading.RLock()), threading.local
# These say where our data came from and how it was read, and change no result.
_PROVENANCE = ("files", "notes")
_LINEN_BOOKKEEPING = ("_id", "_state", "_parent_ref")
_MOST_TEXTS = 10_000


class _Opaque(Exception):
    """Its arguments are the type of a value that hides its state, then the way back from it."""


class Digester:
    """Walks through values, and notes what they refer to outside themselves.

    Our own classes count by name, and by the fields that are not at their defaults, so that a sweep
    resumes after an upgrade. A library's functions count by name, code and closure. The user's
    count by their globals too.

    Attributes:
      files: the `Path`s among the values. Their contents are left for the caller to digest.
      read_from: the files that data sets were read from.
      texts: strings, and `Path`s in code, that could name a file; true for those that could name
        a folder too.
      from_memory: whether there was data that came from no file.
      reached: the names of the user's globals and closed-over values that code reads.
    """

    def __init__(self) -> None:
        self.files: list[Path] = []
        self.read_from: list[Path] = []
        self.texts: dict[str, bool] = {}
        self.from_memory = False
        self.reached: list[str] = []
        self._done: dict[int, tuple[Any, bytes]] = {}  # the value is held, so its id stays its own
        self._open: dict[int, int] = {}
        self._in_code = self._in_data = 0

    def digest(self, value: Any, name: str = "inputs") -> str:
        """Raises an `InputError` that names any part of `value` which cannot be digested."""
        try:
            return self._digest(value).hex()
        except _Opaque as opaque:
            kind, *way = opaque.args
            steps = (f".{s}" if isinstance(s, str) else f"[{s}]" for s in way[::-1] if s != "")
            problem = (
                f"{name}{''.join(steps)} is of the type {kind}, whose state cannot be digested"
            )
        except RecursionError:
            problem = f"{name} is nested too deeply to be digested"
        raise InputError(
            f"{problem}, so a rerun could not tell if it had changed; make it inside your "
            "function, from plain values or a Path."
        )

    def _digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            if type(value) is str and len(value) < 1024 and len(self.texts) < _MOST_TEXTS:
                is_given = not self._in_code and not self._in_data and len(self._open) < 3
                self.texts[value] = self.texts.get(value) or is_given
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) in self._done and not isinstance(value, Path):
            return self._done[id(value)][1]
        if id(value) in self._open:
            return f"{len(self._open) - self._open[id(value)]} levels up".encode()
        in_code = isinstance(value, types.FunctionType | type | types.ModuleType)
        in_data = code.is_ours(type(value).__module__)
        self._open[id(value)] = len(self._open)
        self._in_code, self._in_data = self._in_code + in_code, self._in_data + in_data
        try:
            tag, parts = self._split(value)
        except RecursionError:
            raise
        except Exception:  # whatever a library raises to say that it cannot give out its state
            raise _Opaque(type(value).__name__) from None
        total, digests = hashlib.sha256(hashlib.sha256(_as_bytes(tag)).digest()), []
        for name, part in parts:
            try:
                digests.append(self._digest(part))
            except _Opaque as opaque:
                raise _Opaque(*opaque.args, name) from None
        total.update(b"".join(sorted(digests) if isinstance(value, set | frozenset) else digests))
        self._in_code, self._in_data = self._in_code - in_code, self._in_data - in_data
        del self._open[id(value)]
        self._done[id(value)] = value, total.digest()
        return total.digest()

    def _split(self, value: Any) -> tuple[Any, Parts]:
        """What a value is, and its children."""
        kind = type(value)
        if kind in (list, tuple):
            return "sequence", enumerate(value)
        if kind in (dict, types.MappingProxyType, collections.defaultdict):
            return "mapping", _named(sorted(value.items(), key=self._order))
        if kind in (set, frozenset):
            return "set", enumerate(sorted(value, key=repr))
        if isinstance(value, Path):
            if not self._in_code:
                self.files.append(value)
                return "file", ()
            return "path", [("", str(value))]  # as likely a log or an output as an input
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic | jax.Array):
            return self._array(value)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            tensor = value.detach().cpu().to_dense()
            tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
            return f"tensor {value.dtype} {value.requires_grad}", [("", tensor.numpy())]
        if isinstance(value, np.dtype):
            return repr(value), ()
        if isinstance(value, jax.sharding.Sharding | jax.sharding.Mesh | jax.Device):
            return "devices", ()  # which change results only by rounding
        if isinstance(value, jax.tree_util.PyTreeDef):
            return "structure", _named([("node", value.node_data()), ("below", value.children())])
        return self._code(value) or self._instance(value)

    def _order(self, item: tuple[Any, Any]) -> tuple[str, bytes]:
        return (
            (repr(item[0]), b"") if type(item[0]) in _PLAIN else ("", Digester()._digest(item[0]))
        )

    def _array(self, value: Any) -> tuple[Any, Parts]:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return str(value.dtype), [("", jax.random.key_data(value))]
        array = np.asarray(value)
        self.from_memory |= array.ndim > 1 and not self._in_data
        tag = f"{array.dtype} {array.shape}"
        if array.dtype.names:  # the padding between fields holds anything
            return tag, [(name, array[name]) for name in array.dtype.names]
        if array.dtype.kind in "OT":
            return tag, enumerate(array.ravel().tolist())
        return tag + hashlib.sha256(array.ravel().view(np.uint8)).hexdigest(), ()  # type: ignore[arg-type]

    def _code(self, value: Any) -> tuple[Any, Parts] | None:
        if isinstance(value, types.FunctionType):
            return "function", self._function(value)
        if isinstance(value, types.CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_names, value.co_varnames
            return repr(shape).encode() + value.co_code, enumerate(value.co_consts)
        if isinstance(value, type):
            if (defined := members(value)) is None:
                return f"{value.__module__.partition('.')[0]} {value.__qualname__}", ()
            return value.__qualname__, [("__bases__", value.__bases__), *_named(defined)]
        if isinstance(value, types.ModuleType):
            return value.__name__, self._sources(value.__name__) if belongs_to_user(value) else ()
        if isinstance(value, _WRAPPERS):
            return type(value).__name__, [("", value.__wrapped__)]  # type: ignore[union-attr]
        if isinstance(value, types.MethodType):
            return "method", [("", value.__func__), ("__self__", value.__self__)]
        if isinstance(value, property):
            return "property", [("", value.fget)]
        if isinstance(value, functools.cached_property):
            return "property", [("", value.func)]
        if callable(value) and (name := library_name(value)):
            return name, ()
        return None

    def _function(self, function: types.FunctionType) -> Parts:
        body, home = function.__code__, function.__globals__
        yield "", function.__qualname__
        if not code.is_ours(home.get("__name__")):
            yield "", body
            yield "defaults", (function.__defaults__, function.__kwdefaults__)
        is_users = not code.is_ours(home.get("__name__")) and code.is_users(
            home.get("__file__") or body.co_filename
        )
        if not is_users and library_name(function):
            return  # what it closes over was fixed when its library was imported
        cells = zip(body.co_freevars, function.__closure__ or (), strict=True)
        closed_over = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        values = code.values_read(body, home | closed_over if is_users else closed_over)
        if not is_users:
            yield from _named(values.items())
            return
        attributes = {name for part in code.nested(body) for name in part.co_names}
        for name, value in with_attributes(values, attributes, set()):
            if not (library_name(value) or inspect.ismodule(value)) or belongs_to_user(value):
                self.reached.append(name)
            yield from _named([(name, value)])
        yield from _named((k, v) for k, v in vars(function).items() if not k.startswith("_"))
        for module in code.imported_by(body, home.get("__package__") or ""):
            if (file := code.module_files(module).get(module)) and code.is_users(file):
                self.reached.append(module)
                yield from self._sources(module)

    def _sources(self, module: str) -> Parts:
        files, texts = code.sources(module)
        self.texts = dict.fromkeys(texts, False) | self.texts
        return [("", file.read_bytes()) for file in files]

    def _instance(self, value: Any) -> tuple[Any, Parts]:
        kind = type(value)
        is_output = isinstance(value, io.IOBase) and (value.closed or not value.readable())
        if self._in_code and (is_output or kind is object or isinstance(value, _LOCKS)):
            return "no value", ()
        if isinstance(value, enum.Enum):
            return value.name, [("", kind), ("value", value.value)]
        if isinstance(value, weakref.ref):
            return "reference", [("", value())]
        if (defaults := _defaults(value)) is not None:
            fields = {name: getattr(value, name, None) for name in defaults}
            if code.is_ours(kind.__module__):
                return kind.__name__, self._own_fields(fields, defaults)
            more = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in fields}
            fields |= {k: v for k, v in sorted(more.items()) if k not in _LINEN_BOOKKEEPING}
            return "fields", [("", kind), *_named(fields.items())]
        if jax.tree_util.is_tree_node(kind):
            children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
            return "pytree", [("", structure), *enumerate(children)]
        return "object", _state(value)

    def _own_fields(self, fields: dict[str, Any], defaults: dict[str, Any]) -> Parts:
        if "files" in fields or "auxiliary" in fields:  # a data set or a corpus
            self.read_from += fields.get("files") or ()
            self.from_memory |= not fields.get("files")
        for name in sorted(fields.keys() - set(_PROVENANCE)):
            value, default = fields[name], defaults[name]
            try:
                if default is dataclasses.MISSING or self._digest(value) != self._digest(default):
                    yield from _named([(name, value)])
            except _Opaque as opaque:
                raise _Opaque(*opaque.args, name) from None


def _as_bytes(tag: str | bytes) -> bytes:
    return tag if isinstance(tag, bytes) else tag.encode(errors="surrogatepass")


def _named(items: Iterable[tuple[Any, Any]]) -> Parts:
    for name, value in items:
        yield "", name.encode(errors="surrogatepass") if type(name) is str else name
        yield name, value


def _defaults(value: Any) -> dict[str, Any] | None:
    """Of each field of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(value):
        ours = code.is_ours(type(value).__module__)
        return {
            field.name: make()
            if ours and callable(make := field.default_factory)
            else field.default
            for field in dataclasses.fields(value)
        }
    if isinstance(value, tuple) and hasattr(value, "_field_defaults"):
        return {n: value._field_defaults.get(n, dataclasses.MISSING) for n in value._fields}  # type: ignore[attr-defined]
    return None


def _state(value: Any) -> Parts:
    """All that `copy.deepcopy` would carry over. Nothing is pickled or loaded."""
    kind = type(value)
    if kind is object:
        raise TypeError("It stands for something, and does not say what.")
    reduce = copyreg.dispatch_table.get(kind)
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [("", kind), ("", recipe.encode())]
    make, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    rest = list(items or ()), list(pairs or ())
    return [("", kind), ("", make), ("", arguments), ("", state), ("", rest)]
