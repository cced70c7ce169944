"""The flags that say how a table is read."""

import argparse
from typing import TYPE_CHECKING, Any

from jaxsec.settings import listed

if TYPE_CHECKING:
    from jaxsec.data import TableOptions

_COLUMNS: dict[str, Any] = {
    "type": listed,
    "action": "extend",
    "default": [],
    "metavar": "COLUMNS",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tables; columns are named, or numbered from 0").add_argument
    add("--label", default=-1, metavar="COLUMN", help="default: the last")
    add("--ignore", **_COLUMNS, help="columns that the model does not see")
    add("--keep", **_COLUMNS, help="columns to use although they look like identifiers")
    add("--categorical", **_COLUMNS, help="columns of numbers that are categories")
    add("--no-standardize", action="store_true", help="use numeric columns as given")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns (default: detect)",
    )


def options(flags: argparse.Namespace) -> "TableOptions":
    from jaxsec import data

    return data.TableOptions(
        label=flags.label,
        ignore=tuple(flags.ignore),
        keep=tuple(flags.keep),
        categorical=tuple(flags.categorical),
        standardize=not flags.no_standardize,
        header=flags.header,
    )
