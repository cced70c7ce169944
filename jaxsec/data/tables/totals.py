"""Finds the rows that sum up others: totals, subtotals, means and the like."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxsec.data.cells import Cells
from jaxsec.data.tables.layout import is_quantity
from jaxsec.errors import InputError

_TOTAL = (
    r"(?:sub-?|grand )?totals?|sum|(?:gesamt|zwischen)?summe|(?:ins)?gesamt(?:ergebnis)?"
    r"|tota(?:le|al|lt|ux)|somme|suma|soma|razem|итого|всего|合計|合计|总计|小計|小计|합계"
)
_KEYWORD = re.compile(
    rf"(?:(?P<total>{_TOTAL})|(?P<phrase>(?:.* )?(?:sub-?)?totals?(?: .*)?|sum of .*)"
    r"|(?P<mean>(?:.* )?(?:mean|average)|avg|mittelwert|durchschnitt|moyenne|promedio|平均)"
    r"|(?P<median>median)|(?P<min>min(?:imum)?)|(?P<max>max(?:imum)?)"
    r"|(?P<other>all|overall|summary|count|std|sd|st(?:d|andard)\.? ?dev(?:iation)?))[:. ]*",
    re.IGNORECASE,
)
_TOTALS = ("total", "phrase")
_FEWEST_SUMMED = 5


def _keywords(column: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """The rows of each rare word that may head a summary, and the kind of summary."""
    wordy = np.flatnonzero(column >= "A")
    wordy = wordy[np.strings.str_len(column[wordy]) < 40]
    for word, count in Counter(column[wordy].tolist()).items():
        kind = (match := _KEYWORD.fullmatch(word)) and match.lastgroup
        if kind and count <= (min(len(column) / 3, 1000) if kind in _TOTALS else 1):
            yield wordy[column[wordy] == word], kind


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
    """The rows whose `numbers`, by column, are the sums or other statistics of the rest.

    A word alone proves nothing: `Max` is also a name, and `average` a grade.
    """
    found = np.zeros(len(cells.lines), bool)
    if len(found) <= _FEWEST_SUMMED or not (suspects := _suspects(cells, numbers, label)):
        return found
    data = ~np.isin(np.arange(len(found)), list(suspects))
    rest = {i: column[data & ~np.isnan(column)] for i, column in numbers.items()}
    statistics = {i: _statistics(values) for i, values in rest.items() if len(values)}
    sums, subtotals = dict.fromkeys(statistics, 0.0), dict.fromkeys(statistics, 0.0)

    start = 0
    for row, kind in sorted(suspects.items()):
        agree: Counter[str] = Counter()
        filled = beyond = 0
        for i, known in statistics.items():
            since, value = np.nansum(numbers[i][start:row]), numbers[i][row]
            sums[i], subtotals[i] = sums[i] + since, subtotals[i] + since
            if not np.isnan(value):
                options = known | {"above": sums[i], "subtotal": subtotals[i]}
                rounding = min(_precision(value), (known["max"] - known["min"]) / 20)
                agree.update(k for k, v in options.items() if abs(v - value) <= rounding)
                filled, beyond = filled + 1, beyond + (not known["min"] <= value <= known["max"])
        half, is_end = filled / 2, not data[row:].any() or not data[:row].any()
        is_sum = max(agree["sum"], agree["above"], agree["subtotal"]) > half and beyond > 0
        follows_summary = row > 0 and found[row - 1]
        if kind in _TOTALS:
            is_sum |= beyond > half or (is_end and kind == "total" and not filled)
        elif kind == "unnamed":
            is_sum |= agree["mean"] == filled > 2
        elif kind == "other":
            is_sum |= follows_summary or (is_end and agree["mean"] > max(half, 1))
        elif kind != "sum" and (is_end or follows_summary or kind == "mean"):
            is_sum |= agree[kind] >= max(filled - (label in statistics), 2)
        if kind == "total" and is_end and not is_sum:
            raise InputError(
                f"The row at {cells.place(row)} is called a total, but is not the sum of the "
                "others; delete it, or rename it if it is data."
            )
        found[row], start = is_sum, row + is_sum
        subtotals = dict.fromkeys(statistics, 0.0) if is_sum else subtotals
    return found


def _suspects(cells: Cells, numbers: dict[int, np.ndarray], label: int) -> dict[int, str]:
    """The rows that may be summaries, and of what kind."""
    labels = cells.columns[label]
    is_alone = np.sum(labels == labels[-1]) == 1  # a row of means makes a class of its own
    suspects = dict.fromkeys([len(labels) - 1] * bool(is_alone), "unnamed")
    suspects |= dict.fromkeys(_running_sums(numbers), "sum")
    for index in set(range(len(cells.columns))) - set(numbers):
        for rows, kind in _keywords(cells.columns[index]):
            suspects |= dict.fromkeys(rows.tolist(), kind if len(rows) == 1 else "sum")
    return suspects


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


def _statistics(values: np.ndarray) -> dict[str, float]:
    return {name: getattr(np, name)(values) for name in ("sum", "mean", "median", "min", "max")}


def _precision(value: float) -> float:
    """Half of the last place that `value` shows."""
    places = len(np.format_float_positional(value, trim="-").partition(".")[2])
    return 0.5 * 10.0**-places + 1e-9 * abs(value)
