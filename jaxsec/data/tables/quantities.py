"""Reads a whole column as numbers or dates, and stops where it could be read in two ways."""

import functools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxsec.data.cells import Cells
from jaxsec.data.tables import dates, numbers
from jaxsec.data.tables.dates import DateStyle
from jaxsec.data.tables.numbers import NO_NUMBER, NumberStyle, Written
from jaxsec.data.tables.options import TableOptions
from jaxsec.errors import InputError

Style = NumberStyle | DateStyle
_MARKS = {"point": ".", "comma": ",", None: None}
_THOUSANDS = re.compile(r"[+-]?([1-9]\d{0,2}\.\d{3}|\d+)")
_ODDLY_DRESSED = re.compile(r"\W{0,3}[\d,]*\d[.,]\d+\D{0,8}|'\d+")
_FEWEST_MEASURES = 10  # fewer distinct cells such as "720p" or "36 months" are categories
_PROBE = 200


class Quantity(NamedTuple):
    values: np.ndarray  # NaN where a cell is missing
    style: Style


def is_among(cells: np.ndarray, texts: tuple[str, ...]) -> np.ndarray:
    """Which cells are one of `texts`, in any letter case."""
    among = np.strings.str_len(cells) <= max(map(len, texts))  # most cells are longer
    among[among] = np.isin(np.strings.lower(cells[among]), [text.lower() for text in texts])
    return among


class Quantities:
    """The columns of one table. They share a decimal mark, which one may show and another need."""

    def __init__(self, cells: Cells, options: TableOptions):
        self.cells, self.options = cells, options
        self.given_missing = ("", *map(str, options.missing or ()))

    def read(self, index: int, like: Style | None = None) -> Quantity | None:
        """A column's values, or None if it holds words. `like` settles what it leaves in doubt."""
        column = self.cells.columns[index]
        present, plain = self._plain(column)
        cells, found = column[present] if not present.all() else column, None
        if not len(cells):
            return Quantity(np.full(len(column), np.nan), like or NumberStyle())
        if isinstance(like, DateStyle) or (like is None and _holds_dates(cells, plain)):
            found = self._dates(index, cells, like)
        elif plain is not None and self._is_as_it_seems(index, cells):
            found = Quantity(plain, NumberStyle(width=_padded_width(cells, plain)))
        else:
            found = self._numbers(index, cells, like)
        if found is None:
            return None
        for row in np.flatnonzero(~(np.abs(found.values) < 1e150))[:1]:
            raise self._odd(index, cells[row], "finite numbers", " (infinity, or too near it)")
        values = np.full(len(column), np.nan)
        values[present] = found.values
        return Quantity(values, found.style)

    def _plain(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Which cells are not missing, and their values if all are plain numbers."""
        if len(self.given_missing) == 1 and (values := numbers.plain_numbers(column)) is not None:
            present = ~np.isnan(values)
            return present, values[present]
        present = ~is_among(column, (*NO_NUMBER, *self.given_missing))
        return present, numbers.plain_numbers(column[present])

    def _is_as_it_seems(self, index: int, cells: np.ndarray) -> bool:
        """Whether plain numbers need no second look: 2.844 might be thousands."""
        if index in self.cells.stored_numbers:
            return True
        if self.options.decimal != "comma" and not all(map(_THOUSANDS.fullmatch, cells[:_PROBE])):
            return True
        pointed = cells[np.strings.find(cells, ".") >= 0]
        in_doubt = self.options.decimal == "comma" or all(map(_THOUSANDS.fullmatch, pointed))
        return not (len(pointed) and in_doubt)

    def _numbers(self, index: int, cells: np.ndarray, like: Style | None) -> Quantity | None:
        probe = np.unique(cells[:: max(1, len(cells) // _PROBE)]).tolist()
        if like is None and not any(map(_is_number_like, probe)):
            return None
        texts, inverse = _distinct(cells)
        parts = list(map(numbers.take_apart, texts))
        written = [part for part in parts if part]
        if like is None and len(written) <= 0.7 * len(texts):
            if sum(map(_is_number_like, texts)) > max(0.7 * len(texts), _FEWEST_MEASURES):
                raise InputError(
                    f"Column {self.cells.names[index]!r} seems to hold numbers, but "
                    f"{texts[parts.index(None)][:40]!r} is in no known form; write plain numbers, "
                    "or pass --categorical or --ignore for it."
                )
            return None
        units = Counter(part.unit for part in written if part.unit)
        unit = units.most_common(1)[0][0] if units else ""
        is_measure = bool(unit) and unit != "%" and not numbers.is_currency(unit)
        if like is None and is_measure and len(texts) < _FEWEST_MEASURES:
            return None
        if None in parts:
            odd = texts[parts.index(None)]
            raise self._odd(index, odd, "numbers", " (infinity)" * odd.lower().endswith("inf"))
        # A sum of money needs no sign, and nor does zero; a share or a weight does.
        bare = [p for p in written if not p.unit and p.digits.strip("0.,")]
        if bare and not numbers.is_currency(unit) and len(bare) > len(written) / 2:
            unit = ""
        for text, part in zip(texts, written, strict=True):
            is_bare = not part.unit and (numbers.is_currency(unit) or not part.digits.strip("0.,"))
            if part.unit != unit and not is_bare:
                raise self._odd(index, text, f"numbers in {unit}" if unit else "plain numbers")
        mark = self._mark(index, texts, written, like)
        values = np.array([part.value(mark) for part in written])
        return Quantity(values[inverse], NumberStyle.of(written, mark))

    def _mark(self, index: int, texts: list[str], parts: list[Written], like: Style | None) -> str:
        """The decimal mark: as told, or as the column shows, or as the other columns show."""
        told = "." if index in self.cells.stored_numbers else _MARKS[self.options.decimal]
        shown = Counter(part.marks for part in parts if len(part.marks) == 1)
        if mark := told or next((mark for mark, _ in shown.most_common(1)), None):
            for text, part in zip(texts, parts, strict=True):
                if mark not in part.marks:
                    kind = "points" if mark == "." else "commas"
                    raise self._odd(index, text, f"numbers with decimal {kind}")
            return mark
        doubts = {m: t for t, p in zip(texts, parts, strict=True) for m in ".," if m in p.digits}
        if not doubts:
            return "."
        if len(doubts) == 1:
            if len(self._marks_shown) == 1:
                return next(iter(self._marks_shown))
            if isinstance(like, NumberStyle) and (like.group or like.mark) in doubts:
                return like.mark
            semicolons = self.cells.dialect is not None and self.cells.dialect.delimiter == ";"
            if "." in doubts and not semicolons and "," not in self._marks_shown:
                return "."
            if "," in doubts and parts[0].prefix.strip() in ("$", "£", "¥", "₹"):
                return "."
        mark, text = doubts.popitem()
        raise InputError(
            f"In column {self.cells.names[index]!r}, the {'point' if mark == '.' else 'comma'} in "
            f"{text!r} at {self._place(index, text)} may mark decimals or thousands; pass "
            "--decimal point or --decimal comma."
        )

    @functools.cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks of the columns whose numbers can be read in one way only."""
        shown = set()
        for index, column in enumerate(self.cells.columns):
            sample = column[:: max(1, len(column) // (10 * _PROBE))]
            sample = np.unique(sample[~is_among(sample, NO_NUMBER)]).tolist()
            if all(map(numbers.looks_numeric, sample)):
                parts = list(filter(None, map(numbers.take_apart, sample)))
                if index in self.cells.stored_numbers:  # only cells that were typed as text tell
                    parts = [part for part in parts if "," in part.digits]
                shown |= {part.marks for part in parts if len(part.marks) == 1}
        return shown

    def _dates(self, index: int, cells: np.ndarray, like: DateStyle | None) -> Quantity | None:
        texts, inverse = _distinct(cells)
        parts = list(map(dates.take_apart, texts))
        if None in parts:
            raise self._odd(index, texts[parts.index(None)], "dates")
        moments = [part for part in parts if part]
        forms = dates.best_forms(moments, self.options.date_order)
        if like and len(forms) > 1:
            forms = [f for f in forms if dates.order_of(f) == dates.order_of(like.form)] or forms
        if not forms:
            raise InputError(
                f"Column {self.cells.names[index]!r} seems to hold dates, but {texts[0]!r} is in "
                "no known form; write them as 2024-01-31, or pass --categorical or --ignore for it."
            )
        seconds = np.array([moment.value(forms[0]) for moment in moments])
        for odd in np.flatnonzero(np.isnan(seconds))[:1]:
            example = texts[int(np.argmin(np.isnan(seconds)))]
            raise self._odd(index, texts[odd], f"dates such as {example!r}")
        if len(forms) > 1:
            orders = " or ".join(f"--date-order {dates.order_of(form)}" for form in forms)
            raise InputError(
                f"In column {self.cells.names[index]!r}, dates such as {texts[0]!r} can be read "
                f"in more than one order; pass {orders}."
            )
        style = like or DateStyle.of(moments, forms[0])
        return Quantity(style.from_seconds(seconds)[inverse], style)

    def _place(self, index: int, cell: str) -> str:
        return self.cells.place(int(np.argmax(self.cells.columns[index] == cell)))

    def _odd(self, index: int, cell: str, kind: str, remark: str = "") -> InputError:
        """A slip among numbers must not quietly turn them into categories."""
        return InputError(
            f"Column {self.cells.names[index]!r} holds {kind} but also {cell[:40]!r}{remark}, at "
            f"{self._place(index, cell)}; correct it, pass --missing if it marks a missing cell, "
            "or pass --categorical or --ignore for the column."
        )


def _is_number_like(cell: str) -> bool:
    """A number, or one in a dress that is not known, as 1.2M is. Such a column is no identifier."""
    return numbers.looks_numeric(cell) or bool(_ODDLY_DRESSED.fullmatch(cell))


def _distinct(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct cells in the order of the rows, and each row's place among them."""
    places: dict[str, int] = {}
    inverse = [places.setdefault(cell, len(places)) for cell in cells.tolist()]
    return list(places), np.array(inverse)


def _holds_dates(cells: np.ndarray, plain: np.ndarray | None) -> bool:
    if plain is None:
        probe = np.unique(cells[:: max(1, len(cells) // _PROBE)]).tolist()
        return sum(map(dates.looks_like_date, probe)) > 0.7 * len(probe)
    if not 19000101 <= plain.min() < plain.max() <= 21001231 or np.any(plain % 1):
        return False
    days = map(dates.take_apart, np.unique(cells).tolist())  # such as 20240131
    return all(day and not np.isnan(day.value("%Y%m%d")) for day in days)


def _padded_width(cells: np.ndarray, values: np.ndarray) -> int:
    """The length of whole numbers such as 00501, or 0 if none has a leading zero."""
    if np.any(values != np.round(values)):
        return 0
    padded = cells[np.strings.startswith(cells, "0") & np.strings.isdecimal(cells)]
    width = int(np.strings.str_len(padded).max(initial=0))
    return width if width > 1 else 0
