"""The built-in attacks, goals or defences by name. A file loads only when its name is used."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from jaxsec import lazy, settings
from jaxsec.errors import InputError


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """`entries` maps each name on the command line to `module.Class` within `package`."""

    package: str
    kind: str
    entries: Mapping[str, str]

    def __str__(self) -> str:
        return ", ".join(self.entries)

    def exports(self) -> lazy.Exports:
        places = (entry.split(".") for entry in self.entries.values())
        return lazy.exports(self.package, {name: f".{module}" for module, name in places})

    def find(self, name: str) -> Any:
        if (entry := self.entries.get(name.strip().lower().replace("_", "-"))) is None:
            raise InputError(f"There is no {self.kind} {name!r}; choose from {self}.")
        module, kind = entry.split(".")
        return getattr(importlib.import_module(f".{module}", self.package), kind)

    def with_options(self, text: str) -> Any:
        """From `NAME`, or `NAME:OPTION=VALUE:OPTION=VALUE`."""
        name, *options = text.split(":")
        return settings.from_text(self.find(name), options, f"The {self.kind} {name}")


def one_or_more(given: Any) -> list[Any]:
    """A list of names and objects. An `OPTION=VALUE` that a comma cut off rejoins its name."""
    items: list[Any] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        for part in item.split(",") if isinstance(item, str) else [item]:
            is_option = isinstance(part, str) and "=" in part.partition(":")[0]
            if is_option and items and isinstance(items[-1], str):
                items[-1] += f":{part}"
            else:
                items.append(part)
    return items
