"""Whose a loaded module, class or function is: the user's, a library's or ours."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from jaxsec.sweep import code

_IMMUTABLE, _ON_THE_HEAP = 1 << 8, 1 << 9  # CPython's flags of a type
_BOOKKEEPING = ("_abc_impl", "_value2member_map_", "_field_defaults")


def belongs_to_user(thing: Any) -> bool:
    """Of a module, or of something that a module defines."""
    name = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
    if code.is_ours(name) or str(name).partition(".")[0] in sys.stdlib_module_names:
        return False
    module = sys.modules.get(name) if isinstance(name, str) else None
    places = getattr(module, "__file__", None), *vars(module or object).get("__path__", ())
    if place := next(filter(None, places), None):
        return code.is_users(place)
    # A notebook's code, or a script's that was run without being imported.
    top = sys.modules.get(str(name).partition(".")[0])
    return top is None or top is module or belongs_to_user(top)


def library_name(value: Any) -> str | None:
    """The name under which a library, or jaxsec, offers this very object."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str) or belongs_to_user(value):
        return None
    if getattr(sys.modules.get(module), name, None) is not value:
        return None
    return name if code.is_ours(module) else f"{module}.{name}"


def members(kind: type) -> list[tuple[str, Any]] | None:
    """What a class of the user's defines. None for any other class."""
    is_written_in_c = kind.__flags__ & _IMMUTABLE or not kind.__flags__ & _ON_THE_HEAP
    if is_written_in_c or not (belongs_to_user(kind) or _made_by_exec(kind)):
        return None
    return [
        (name, member)
        for name, member in sorted(vars(kind).items())
        if name not in _BOOKKEEPING
        and (inspect.isfunction(member) or not name.startswith("__"))
        and not (inspect.isdatadescriptor(member) and not isinstance(member, property))
    ]


def _made_by_exec(kind: type) -> bool:
    return kind.__module__ == "builtins" and any(map(inspect.isfunction, vars(kind).values()))


def with_attributes(
    values: dict[str, Any], attributes: set[str], seen: set[int]
) -> Iterator[tuple[str, Any]]:
    """The values and, of the user's modules among them, the members that the code names."""
    for name, value in values.items():
        yield name, value
        if inspect.ismodule(value) and belongs_to_user(value) and id(value) not in seen:
            used = {f"{name}.{a}": vars(value)[a] for a in sorted(attributes & vars(value).keys())}
            yield from with_attributes(used, attributes, seen | {id(value)})
