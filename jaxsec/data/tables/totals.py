"""Finds the rows that sum up others: totals, subtotals, means and the like."""

import re
from collections.abc import Iterator

import numpy as np

from jaxsec.data.cells import Cells
from jaxsec.data.tables.layout import is_quantity
from jaxsec.errors import InputError

_TOTAL = re.compile(
    r"(.* )?(sub-?)?totals?( .*)?|sum( of .*)?|(gesamt|zwischen)?summe|(ins)?gesamt(ergebnis)?"
    r"|tota(le|al|lt|ux)|somme|suma|soma|razem|итого|всего|合計|合计|总计|小計|小计|합계",
    re.IGNORECASE,
)
_STATISTIC = re.compile(
    r"(.* )?(mean|average)|avg|median|(min|max)(imum)?|count|std|sd|st(d|andard)\.? ?dev(iation)?"
    r"|all|overall|summary|mittelwert|durchschnitt|moyenne|promedio|平均",
    re.IGNORECASE,
)
_FEWEST_SUMMED = 5


def _keywords(column: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """The rows of each rare word that may head a summary, and whether it means a total."""
    wordy = np.flatnonzero(column >= "A")
    wordy = wordy[np.strings.str_len(column[wordy]) < 40]
    words, counts = np.unique(column[wordy], return_counts=True)
    for word, count in zip(words.tolist(), counts.tolist(), strict=True):
        is_total = bool(_TOTAL.fullmatch(bare := word.rstrip(":. ")))
        if count <= (len(column) / 3 if is_total else 1) and (
            is_total or _STATISTIC.fullmatch(bare)
        ):
            yield wordy[column[wordy] == word], is_total


def headed(cells: Cells) -> np.ndarray:
    """The rows that begin with a word such as `Total` where the others have a number or a date."""
    found = np.zeros(len(cells.lines), bool)
    begun = found.copy()
    for column in cells.columns:
        if begun.all():
            break
        probe = [cell for cell in column[:100].tolist() if cell]
        if sum(map(is_quantity, probe)) > 0.6 * len(probe) and len(set(probe)) > 5:
            for rows, _ in _keywords(column):
                found[rows] |= ~begun[rows]
        begun |= column != ""
    return found


def adding_up(cells: Cells, numbers: dict[int, np.ndarray], label: int) -> np.ndarray:
    """The rows whose `numbers`, by column, are the sums or other statistics of the rest."""
    found = np.zeros(len(cells.lines), bool)
    if len(found) <= _FEWEST_SUMMED:
        return found
    suspects = dict.fromkeys(_running_sums(numbers), "")
    is_alone = np.sum(cells.columns[label] == cells.columns[label][-1]) == 1
    for index in set(range(len(cells.columns))) - set(numbers):
        for rows, is_total in _keywords(cells.columns[index]):
            kind = "statistic" if not is_total else "total" if len(rows) == 1 else "subtotal"
            suspects |= dict.fromkeys(rows[:1000].tolist(), kind)
    if is_alone:  # a last row of means has a class of its own
        suspects.setdefault(len(found) - 1, "unnamed")
    if not suspects:
        return found
    data = ~np.isin(np.arange(len(found)), list(suspects))
    rest = {i: column[data & ~np.isnan(column)] for i, column in numbers.items()}
    statistics = {i: _statistics(values) for i, values in rest.items() if len(values)}

    start = 0
    for row, kind in sorted(suspects.items()):
        filled = [i for i in statistics if not np.isnan(numbers[i][row])]
        agrees, beyond = np.zeros(7), 0
        for i in filled:
            value, (*_, low, high) = numbers[i][row], statistics[i]
            above = np.where(found[:row], 0, numbers[i][:row])
            sums = [np.nansum(above), np.nansum(above[start:])]
            agrees += np.abs([*sums, *statistics[i]] - value) <= _precision(value)
            beyond += not low <= value <= high
        half, is_end = len(filled) / 2, not data[row:].any() or not data[:row].any()
        if kind == "statistic":  # "Max" is also a name, and "average" a grade
            is_new_class = np.sum(cells.columns[label] == cells.columns[label][row]) == 1
            found[row] = agrees.max() > (0 if is_new_class and is_end else max(half, 1))
        elif kind == "unnamed":
            found[row] = len(filled) > 2 and agrees[:4].max() == len(filled)
        elif kind == "total":
            found[row] = agrees[:3].max() > half or beyond > half or not filled
        else:
            found[row] = agrees[:3].max() > half and beyond > 0
        if kind == "total" and is_end and not found[row]:
            raise InputError(
                f"The row at {cells.place(row)} is called a total, but is not the sum of the "
                "others; delete it, or rename it if it is data."
            )
        start = row + 1 if found[row] else start
    return found


def _running_sums(numbers: dict[int, np.ndarray]) -> list[int]:
    """The rows that hold the greatest value of a column, and the sum of all that is above it."""
    rows = []
    for column in numbers.values():
        values = np.nan_to_num(column)
        row = int(np.abs(values).argmax())
        is_sum = abs(values[:row].sum() - values[row]) <= _precision(values[row])
        rows += [row] * bool(is_sum and np.count_nonzero(values[:row]) >= _FEWEST_SUMMED)
    is_sure = [rows.count(row) > 1 or row == len(values) - 1 for row in rows]
    return [row for row, sure in zip(rows, is_sure, strict=True) if sure]


def _statistics(values: np.ndarray) -> list[float]:
    return [values.sum(), values.mean(), np.median(values), values.min(), values.max()]


def _precision(value: float) -> float:
    """Half of the last place that `value` shows."""
    places = len(np.format_float_positional(value, trim="-").partition(".")[2])
    return 0.5 * 10.0**-places + 1e-9 * abs(value)
