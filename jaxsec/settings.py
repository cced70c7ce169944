"""A setting is declared once, as a dataclass field. Its flag, help, check and sweep key follow.

Nothing here imports JAX, and neither may a module that declares settings: `--help` reads them.
"""

import argparse
import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

from jaxsec.errors import InputError

Settings = TypeVar("Settings")


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that a setting takes. With `above`, the lower end itself is left out."""

    low: float = 0
    high: float = math.inf
    whole: bool = False
    above: bool = False

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, numbers.Real) or not math.isfinite(number := float(value)):
            return False
        inside = self.low <= number <= self.high and not (self.above and number == self.low)
        return inside and not (self.whole and number % 1)

    def __str__(self) -> str:
        low = f"above {self.low:,g}" if self.above else f"{self.low:,g} or more"
        high = f", and up to {self.high:,}" if self.high < math.inf else ""
        return f"a {'whole' if self.whole else 'finite'} number, {low}{high}"


POSITIVE, NOT_NEGATIVE = Range(above=True), Range()


def count(low: int = 1, high: float = math.inf) -> Range:
    return Range(low, high, whole=True)


@dataclasses.dataclass(frozen=True)
class _Declaration:
    help: str
    allowed: Range | Sequence[str] | None
    read: Callable[[str], Any] | None
    metavar: str | None
    group: str | None
    flag: str | None
    repeated: bool


def setting(
    default: Any,
    help: str,
    allowed: Range | Sequence[str] | None = None,
    *,
    read: Callable[[str], Any] | None = None,
    metavar: str | None = None,
    group: str | None = None,
    flag: str | None = None,
    repeated: bool = False,
) -> Any:
    """A dataclass field that is also a flag. Other fields are for Python alone.

    Args:
      default: `dataclasses.MISSING` makes it required. A Boolean gives `--NAME` and `--no-NAME`.
      help: what it does. A default other than None is added to it.
      allowed: the numbers or names that `check` lets through, each of them if it is a list.
      read: turns the flag's text into the value; by default it follows from `allowed`. `bool`
        makes a switch of a setting whose default is None.
      metavar: what stands for the value in `--help`.
      group: the heading that `--help` lists it under.
      flag: its name on the command line, if that is not the field's.
      repeated: the flag may be given several times, and its values are gathered.
    """
    declaration = _Declaration(help, allowed, read, metavar, group, flag, repeated)
    return dataclasses.field(default=default, metadata={"setting": declaration})


def _declared(settings: Any) -> list[tuple[dataclasses.Field[Any], _Declaration]]:
    fields = dataclasses.fields(settings)
    return [(field, field.metadata["setting"]) for field in fields if "setting" in field.metadata]


def _nested(settings: Any) -> dict[str, type]:
    """A field whose default is itself settings brings those along."""
    fields = dataclasses.fields(settings)
    return {f.name: type(f.default) for f in fields if dataclasses.is_dataclass(f.default)}


def _every(settings: Any) -> list[tuple[dataclasses.Field[Any], _Declaration]]:
    inner = [pair for kind in _nested(settings).values() for pair in _every(kind)]
    return _declared(settings) + inner


def _key(field: dataclasses.Field[Any], declared: _Declaration) -> str:
    return (declared.flag or field.name).replace("-", "_")


def _built(settings: type[Settings], values: Mapping[str, Any], **others: Any) -> Settings:
    given: dict[str, Any] = {name: _built(kind, values) for name, kind in _nested(settings).items()}
    for field, declared in _declared(settings):
        if (value := values.get(_key(field, declared))) is not None:
            given[field.name] = tuple(value) if isinstance(value, list) else value
    return settings(**given | others)


def check(settings: Any) -> None:
    """Raise an `InputError` for a value that its declaration does not allow.

    None stands for "not given", and an object of the user's own may stand for a name.
    """
    for field, declared in _declared(settings):
        given, allowed = getattr(settings, field.name), declared.allowed
        for value in given if isinstance(given, list | tuple) else [given]:
            if allowed is None or (value is None and field.default is None):
                continue
            if isinstance(allowed, Range):
                if value not in allowed:
                    raise InputError(f"{field.name} is {value}; give {allowed}.")
            elif isinstance(value, str) and value not in allowed:
                raise InputError(f"{field.name} is {value!r}; choose from {', '.join(allowed)}.")


def changed(settings: Any, kind: type | None = None) -> list[str]:
    """The fields, or those that the base class `kind` has, that do not hold their defaults."""
    fields = dataclasses.fields(kind or settings)
    return [
        field.name for field in fields if _differs(getattr(settings, field.name), field.default)
    ]


def _differs(value: Any, default: Any) -> bool:
    """Without comparing the arrays that the user's own objects may hold."""
    return value is not default and (default is None or bool(value != default))


def flags_changed(settings: Any, kind: type | None = None) -> list[str]:
    """The same fields as the command line spells them, for messages."""
    flags = {field.name: _key(field, declared) for field, declared in _declared(settings)}
    spelled = []
    for name in changed(settings, kind):
        inner = flags_changed(getattr(settings, name)) if name in _nested(settings) else []
        spelled += inner or ["--" + flags[name].replace("_", "-") if name in flags else name]
    return spelled


def _reader(field: dataclasses.Field[Any], declared: _Declaration) -> Callable[[str], Any]:
    if declared.read or isinstance(field.default, bool):
        return declared.read or bool
    if isinstance(declared.allowed, Range):
        return int if declared.allowed.whole else number
    return str


def add_flags(parser: argparse.ArgumentParser, settings: type, group: str = "settings") -> None:
    """A flag for each setting of a dataclass. One that is not given is None."""
    groups = {existing.title: existing for existing in parser._action_groups}
    for field, declared in _every(settings):
        default, read = field.default, _reader(field, declared)
        options: dict[str, Any] = {"required": default is dataclasses.MISSING, "default": None}
        text = declared.help
        if read is bool:
            options["action"] = argparse.BooleanOptionalAction
            text += " (default: yes)" if default is True else ""
        else:
            names = declared.allowed if isinstance(declared.allowed, Sequence) else None
            metavar = "|".join(names) if names else "N" if read is int else "X"
            options |= {"type": read, "metavar": declared.metavar or metavar}
            if declared.repeated:
                options["action"] = "extend" if read is listed else "append"
            shown = f"{default:g}" if isinstance(default, float) else default
            text += f" (default: {shown})" if isinstance(default, str | int | float) else ""
        if (title := declared.group or group) not in groups:
            groups[title] = parser.add_argument_group(title)
        name = _key(field, declared).replace("_", "-")
        groups[title].add_argument(f"--{name}", help=text.replace("%", "%%"), **options)


def from_flags(settings: type[Settings], flags: argparse.Namespace, **others: Any) -> Settings:
    """The settings that `add_flags` parsed. `others` are fields with no flag, or overrule one."""
    return _built(settings, vars(flags), **others)


def from_text(settings: type[Settings], options: Sequence[str], owner: str) -> Settings:
    """Settings from texts such as `steps=40`. `owner` names what they belong to."""
    known = {_key(*pair): _reader(*pair) for pair in _every(settings)}
    given = {}
    for option in options:
        name, _, text = option.partition("=")
        if (name := name.strip().replace("-", "_")) not in known:
            offered = f"choose from {', '.join(known)}" if known else "it takes none"
            raise InputError(f"{owner} has no option {name!r}; {offered}.")
        try:
            given[name] = (_switch if known[name] is bool else known[name])(text)
        except (ValueError, argparse.ArgumentTypeError):
            raise InputError(f"{owner} cannot take {option!r}; correct the value.") from None
    return _built(settings, given)


def _switch(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


def listed(text: str) -> list[str]:
    return text.split(",")


def number(text: str) -> float:
    """Such as 0.5, 1e-3 or 4/255."""
    try:
        return float(Fraction(text)) if "/" in text else float(text)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.5 or 4/255") from None


def numbers_listed(text: str) -> list[float]:
    return list(map(number, listed(text)))


def bounds(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, listed(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers such as 0,1") from None
    return low, high


def check_bounds(given: tuple[float, float] | None) -> None:
    if given is not None and not -math.inf < given[0] < given[1] < math.inf:
        raise InputError(f"bounds are {given}; give two finite numbers, the lower first.")


def rate(text: str) -> float:
    """Such as 0.05 or 5%."""
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= value < 1:  # a bare 5 would pass every run
        raise argparse.ArgumentTypeError(f"{text} is not a rate below 1, such as 0.05 or 5%")
    return value
