"""What a user can say about how a table is read."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxsec.errors import InputError
from jaxsec.settings import check, listed, setting


def _columns(help: str) -> Any:
    return setting((), help, read=listed, metavar="COLUMNS", repeated=True)


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How to read a table. Columns are named, or numbered from 0.

    Each field is also a flag, and `jaxsec poison --help` describes it. Those from `header` on are
    needed only where a file is ambiguous, and the message then names the one that settles it.
    """

    label: str | int | None = setting(
        None,
        "the column to predict (default: the one named label, target, class or y; else the last)",
        metavar="COLUMN",
    )
    ignore: Sequence[str | int] = _columns("columns that the model does not see")
    keep: Sequence[str | int] = _columns("columns to use although they look like identifiers")
    categorical: Sequence[str | int] = _columns("columns of numbers or dates that are categories")
    standardize: bool = setting(
        True, "scale numeric columns to mean 0 and variance 1 on the clean training rows"
    )
    header: bool | None = setting(
        None, "whether the first row names the columns (default: detect)", read=bool
    )
    missing: Sequence[str] | None = setting(
        None,
        "the texts that mark a missing cell; with '', a word such as NA is a class or a category",
        read=listed,
        metavar="TEXTS",
        repeated=True,
    )
    decimal: str | None = setting(None, "the decimal mark (default: detect)", ("point", "comma"))
    date_order: str | None = setting(
        None, "the order of day, month and year (default: detect)", ("dmy", "mdy", "ymd")
    )
    sheet: str | None = setting(None, "the sheet of a workbook to read", metavar="NAME")
    delimiter: str | None = setting(
        None, "the character between cells, or tab (default: detect)", metavar="CHARACTER"
    )
    encoding: str | None = setting(
        None, "a text encoding other than UTF-8, UTF-16 or Windows-1252", metavar="NAME"
    )

    def __post_init__(self) -> None:
        for name in ("ignore", "keep", "categorical", "missing"):
            if (given := getattr(self, name)) is not None:
                several = (given,) if isinstance(given, str | int) else tuple(given)
                object.__setattr__(self, name, several)
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"delimiter is {self.delimiter!r}; give one character, or tab.")
        check(self)
