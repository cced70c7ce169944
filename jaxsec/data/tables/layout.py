"""Finds the table among a file's rows: its header, its row names, and the notes around it."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.data.cells import TEXT, Cells, Grid, unguarded
from jaxsec.data.tables.dates import looks_like_date
from jaxsec.data.tables.numbers import NO_NUMBER, looks_numeric
from jaxsec.errors import InputError

LABEL_NAMES = ("label", "target", "class", "y")
_MOST_TITLE_ROWS, _SAMPLE_ROWS = 50, 100
_REMARK = re.compile(r"[#*%`(©]|//|--|[^\W\d][\w ]*:( |$)")


def no_rows(name: str) -> InputError:
    return InputError(
        f"{name} holds no rows of data with two columns or more; give features and a label, "
        "separated by commas, semicolons or tabs."
    )


def ragged(name: str, line: int, cells: int, width: int) -> InputError:
    cure = "quote any cell that holds the delimiter" if cells > width else "add the missing cells"
    return InputError(
        f"The row at line {line:,} of {name} has {cells:,} cell{'s' * (cells != 1)} and the table "
        f"has {width:,} columns; {cure}, or delete the row."
    )


def is_quantity(cell: str) -> bool:
    return looks_numeric(cell) or looks_like_date(cell)


def find_table(grid: Grid, name: str, header: bool | None, expected: Sequence[str]) -> Cells:
    """The data rows, less titles, footnotes, empty rows and repeats of the header."""
    kept = [i for i, row in enumerate(grid.rows) if any(map(str.strip, row))]
    rows, lines = [grid.rows[i] for i in kept], np.asarray(grid.lines, int)[kept]
    follows_gap = np.diff(kept, prepend=-1) > 1
    head = [[cell.strip() for cell in row] for row in rows[: _MOST_TITLE_ROWS + _SAMPLE_ROWS]]
    if not (widths := Counter(len(row) for row in head if _filled(row) > 1)):
        raise no_rows(name)
    saved_width = max(widths, key=lambda width: (widths[width], width))
    top = _Top(head, saved_width, name, expected)
    first, titles = top.find(header, lines, follows_gap)
    if first >= len(rows):
        raise no_rows(name)

    rows, lines, follows_gap = rows[first:], lines[first:], follows_gap[first:]
    sizes = np.array(list(map(len, rows)))
    width = _width(titles, head[first:], saved_width)
    span = max(width, saved_width)
    overflows = np.zeros(len(rows), bool)
    for row in np.flatnonzero(sizes != span):
        overflows[row] = any(map(str.strip, rows[row][span:]))
        rows[row] = [*rows[row], *[""] * span][:span]
    table = np.array(rows, TEXT)
    columns = [np.strings.strip(table[:, index]) for index in range(span)]
    del table
    if titles is None:  # with no names to go by, a column ends the table if any row fills it
        width = max(index + 1 for index in range(span) if np.any(columns[index] != ""))
    for column in columns[width:]:
        overflows |= column != ""
    columns = columns[:width]

    repeats = _repeats(titles, columns)
    odd = (sizes < width) | overflows
    remarks = _remarks(columns, odd, follows_gap, repeats)
    for row in np.flatnonzero(odd & ~remarks & ~repeats)[:1]:
        raise ragged(name, int(lines[row]), int(sizes[row]), width)
    data = np.flatnonzero(~remarks & ~repeats)

    names = [""] * width if titles is None else titles[:width]
    if len(names) < width:  # R writes no name over its row names
        names, row_names = ["", *names], columns[0][data]
        if len(np.unique(row_names)) < len(data):
            raise InputError(
                f"The header of {name} has {width - 1:,} names for {width:,} columns, and the "
                "first column is not row names; name every column."
            )
    unnamed = next((i for i, title in enumerate(names) if title), 0)
    skipped = first - (titles is not None) + int(np.sum(remarks | repeats))
    notes = [f"{skipped:,} rows of titles, remarks or repeated names were skipped."] * bool(skipped)
    return Cells(
        [title or f"column{index}" for index, title in enumerate(names)],
        columns,
        lines,
        titles,
        grid.dialect,
        padding=span - width,
        index=frozenset(range(unnamed)),
        stored_numbers=grid.stored_numbers,
        notes=(*grid.notes, *notes),
    ).take(data)


def stripped(cells: Cells) -> Cells:
    """Without the white space around names and cells, which a format with types has kept."""
    if not cells.has_nulls:
        return cells
    names = [name.strip() for name in cells.names]
    columns = [np.strings.strip(np.strings.rstrip(column, "\0")) for column in cells.columns]
    return dataclasses.replace(cells, names=names, columns=columns)


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _extent(row: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _width(titles: list[str] | None, sample: list[list[str]], saved_width: int) -> int:
    """How many columns there are: those with names, and any after them that most rows fill."""
    if titles is None:
        return saved_width
    usual = sorted(map(_extent, sample))[len(sample) // 2]
    if len(titles) == saved_width - 1 == _extent(titles) and saved_width in map(_extent, sample):
        filling = sum(_extent(row) == saved_width for row in sample)
        return saved_width if filling > len(sample) / 10 else len(titles)
    return max(_extent(titles), min(usual, len(titles) + 1))


def _repeats(titles: list[str] | None, columns: list[np.ndarray]) -> np.ndarray:
    """The rows that say the header again, as where one file was appended to another."""
    repeats = np.full(len(columns[0]), titles is not None)
    for title, column in zip(titles or [], columns, strict=False):
        cells = column[repeats]
        repeats[repeats] = (cells == title) | (cells == f"'{title}")
    return repeats


def _remarks(
    columns: list[np.ndarray], odd: np.ndarray, follows_gap: np.ndarray, repeats: np.ndarray
) -> np.ndarray:
    """Footnotes and comments: a few words that stand apart from the data, or after all of it."""
    filled = np.sum([column != "" for column in columns], axis=0)
    sparse = (filled <= 2) & (columns[-1] == "")
    suspects = np.flatnonzero(odd | sparse)
    remarks = np.zeros(len(odd), bool)
    if not len(suspects):
        return remarks
    leading = next((column for column in columns if np.any(column != "")), columns[0])
    usual = np.delete(leading, suspects)
    values, counts_things = set(usual.tolist()), all(map(is_quantity, usual[:_SAMPLE_ROWS]))
    is_marked = not any(map(_REMARK.match, usual[:_SAMPLE_ROWS]))
    for row in suspects[::-1].tolist():
        cell = leading[row]
        is_number = looks_like_date(cell) or (looks_numeric(cell) and " " not in cell)
        if cell in values or cell.lower() in NO_NUMBER or is_number:
            continue
        is_last = row + 1 == len(odd) or remarks[row + 1] or repeats[row + 1]
        is_brief = filled[row] <= max(1, len(columns) / 2)
        remarks[row] = bool(is_marked and _REMARK.match(cell)) or (
            (is_last and (counts_things or filled[row] == 1)) or (follows_gap[row] and is_brief)
        )
    return remarks


class _Top:
    """The first rows of a file, and what the rows below them show each column to hold."""

    def __init__(self, head: list[list[str]], width: int, name: str, expected: Sequence[str]):
        self.head, self.width, self.name = head, width, name
        self.expected = {folded(name) for name in expected if name and not is_quantity(name)}
        self.fullest = max(_filled(row) for row in head if len(row) == width)

    def find(
        self, header: bool | None, lines: np.ndarray, follows_gap: np.ndarray
    ) -> tuple[int, list[str] | None]:
        """The first row of data, and the header above it if there is one."""
        head = self.head
        start = next((i for i, row in enumerate(head) if not self._is_title(row)), 0)
        wide = [i for i in range(start, len(head))[:_MOST_TITLE_ROWS] if self._is_wide(head[i])]
        if header is False or not wide:
            return start, None
        at = wide[0]
        for below in wide[1:]:  # a title or a row of group names can be as wide as the header
            weaker = len(set(head[at]) - {""}) < len(set(head[below]) - {""})
            apart = weaker or follows_gap[below] or any(map(is_quantity, head[at]))
            if not (apart and self._only_names(below)):
                break
            at = below
        if header is None and not self._is_header(at, lines[at]):
            return start, None
        has_units = at + 2 < len(head) and self._only_names(at + 1, fewest=2)
        return at + 1 + has_units, head[at]

    def _is_title(self, row: list[str]) -> bool:
        is_comment = len(row) not in (self.width, self.width - 1) and row[0].startswith("#")
        return is_comment or (_filled(row) == 1 and not any(map(is_quantity, row)))

    def _is_wide(self, row: list[str]) -> bool:
        fits = self.width - 1 <= len(row) and _extent(row) <= self.width + 1
        is_comment = row[0].startswith("# ") and len(row) != self.width
        return fits and not is_comment and _filled(row) > max(1, self.fullest / 2)

    def _votes(self, at: int) -> tuple[int, list[str], int, int]:
        """A row's words and numbers over numbers, and its new and known words over categories."""
        row = self.head[at]
        first = {row[0], f"'{row[0]}"}
        below = [
            other
            for other in self.head[at + 1 :]
            if len(other) >= self.width
            and not (other[0] in first and list(map(unguarded, other)) == list(map(unguarded, row)))
        ]
        words, numbers, new, known = 0, [], 0, 0
        shift = len(row) == self.width - 1 and any(other[-1] for other in below)
        for index, cell in enumerate(row[: self.width], shift):
            sample = [r[index] for r in below if r[index].lower() not in NO_NUMBER]
            if cell.lower() in NO_NUMBER or not sample:
                continue
            if sum(map(is_quantity, probe := sample[-10:])) > 0.6 * len(probe):
                numbers += [cell] * is_quantity(cell)
                words += not is_quantity(cell)
            elif folded(unguarded(cell)) in (seen := set(map(folded, sample))):
                known += 1
            else:
                new += len(seen) <= len(sample) / 2
        return words, numbers, new, known

    def _only_names(self, at: int, fewest: int = 1) -> bool:
        words, numbers, _, known = self._votes(at)
        return words >= fewest and not numbers and not known

    def _is_header(self, at: int, line: int) -> bool:
        row = [cell for cell in self.head[at] if cell]
        if row == [str(index) for index in range(len(row))]:
            return True
        words, numbers, new, known = self._votes(at)
        named = {*map(folded, row)}
        if named & self.expected or (named.intersection(LABEL_NAMES) and not known):
            return True
        if _is_series(numbers):  # years or wavelengths
            numbers = []
        if words and words + new <= len(numbers) + known:
            raise InputError(
                f"Line {line:,} of {self.name} may name the columns, or be data with a word among "
                "its numbers; pass --header or --no-header."
            )
        return words + new > len(numbers) + known


def _is_series(cells: list[str]) -> bool:
    if all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells):
        return len(set(cells)) > 1
    try:
        steps = np.diff(np.array(cells, float))
    except ValueError:
        return len(cells) > 3 and all(map(looks_like_date, cells))
    is_even = len(cells) > 1 and np.all(steps == 1)
    return bool(is_even or (len(cells) > 5 and (np.all(steps > 0) or np.all(steps < 0))))
