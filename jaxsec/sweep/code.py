"""What the user's code depends on, found without running any of it."""

import ast
import contextlib
import csv
import dis
import functools
import importlib.util
import io
import itertools
import queue
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_METHOD", "LOAD_ATTR")
_ADDS = ("append", "extend", "write", "writerow", "flush", "put")
_LOGS = list, io.IOBase, queue.Queue, csv.DictWriter, type(csv.writer(io.StringIO()))
_PACKAGE = Path(__file__).resolve().parents[1]


def is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "jaxsec"


@functools.cache
def is_users(file: str | Path) -> bool:
    """Whether code in this file is neither ours, nor Python's, nor an installed library's."""
    if str(file).startswith("<frozen"):
        return False
    path = Path(file).resolve()
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(
        map(path.is_relative_to, (_PACKAGE, Path(sysconfig.get_path("stdlib")).resolve()))
    )


def nested(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def values_read(code: CodeType, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `scope` that a function reads. A list or a file that it only adds to is not one."""
    names = set()
    for steps in map(_steps, nested(code)):
        for step, following in itertools.pairwise(steps):
            if step.opname in _READS and step.argval in scope:
                method = following.argval if following.opname in _ATTRIBUTES else None
                if not (method in _ADDS and isinstance(scope[step.argval], _LOGS)):
                    names.add(step.argval)
    return {name: scope[name] for name in sorted(names)}


def imported_by(code: CodeType, package: str) -> Iterator[str]:
    """The names of the modules that a function's own `import` statements could load."""
    for steps in map(_steps, nested(code)):
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                yield from _modules("." * level.argval + step.argval, names.argval or (), package)


def _modules(name: str, members: tuple[str, ...], package: str) -> Iterator[str]:
    with contextlib.suppress(ImportError):
        yield (module := importlib.util.resolve_name(name, package))
        yield from (f"{module}.{member}" for member in members)


def module_files(name: str, *beside: Path) -> dict[str, Path]:
    """The file of the module `name` and of each package above it. None of them is imported."""
    files, (top, *rest) = {}, name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        spec = None
    spec = spec or PathFinder.find_spec(top, list(map(str, (Path.cwd(), *beside))))
    while spec:
        if spec.has_location and spec.origin:
            files[top] = Path(spec.origin)
        if not rest or spec.submodule_search_locations is None:
            break
        top = f"{top}.{rest[0]}"
        spec = PathFinder.find_spec(rest.pop(0), list(spec.submodule_search_locations))
    return files


def sources(module: str) -> tuple[list[Path], list[str]]:
    """The files of a module, or of a `.py` file, and of the user's modules that it imports.

    Also the texts in them, any of which could name a file that they read.
    """
    is_file = module.endswith(".py")
    waiting = {"": Path(module)} if is_file else module_files(module)
    own, beside = module.partition(".")[0], [Path(module).parent] * is_file
    found: dict[Path, None] = {}
    texts = []
    while waiting:
        name, path = waiting.popitem()
        if path in found or is_ours(name) or not path.is_file():
            continue
        if name and name.partition(".")[0] != own and not is_users(path):
            continue
        found[path] = None
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in _nodes(path):
            imported = []
            if isinstance(node, ast.Import):
                imported = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                members = tuple(alias.name for alias in node.names)
                imported = list(_modules("." * node.level + (node.module or ""), members, package))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts += [node.value, f"{path.parent}/{node.value}"]
            for other in imported:
                waiting |= module_files(other, *beside)
    return list(found), texts


def _nodes(path: Path) -> Iterator[ast.AST]:
    with contextlib.suppress(
        SyntaxError, ValueError
    ):  # compiled, or the run will say what is wrong
        yield from ast.walk(ast.parse(path.read_bytes()))
