"""Packages whose names load on first use, so that `jaxsec --help` does not wait for JAX."""

import ast
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Exports = tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]
"""A package's `__getattr__`, `__dir__` and `__all__`."""


def exports(package: str, homes: Mapping[str, str]) -> Exports:
    """Exports each name from its home, a module that need not be inside the package."""

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name], package), name)

    return attribute, lambda: sorted(homes), sorted(homes)


def exports_of_stub(package: str, file: str) -> Exports:
    """Exports what the package's `__init__.pyi` imports, which is also what editors see."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    homes = {
        alias.name: "." * node.level + str(node.module)
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    return exports(package, homes)
