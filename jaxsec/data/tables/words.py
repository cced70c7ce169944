"""Columns of words and labels: their spellings, and which of them mean that a cell is missing."""

import re
from collections.abc import Sequence

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.data.cells import TEXT, Cells, inert, unguarded
from jaxsec.data.tables.numbers import MISSING, NO_NUMBER, looks_numeric, take_apart
from jaxsec.data.tables.quantities import is_among
from jaxsec.errors import InputError

_NEVER_A_CLASS = ("", "?", "#n/a", "<na>")
_WRITTEN_FOR_MISSING = ("NA", "N/A", "NaN", "nan", "NULL")  # by R, pandas and databases


def spelling(word: str) -> str:
    """One form for words that differ in case, spacing, width, a last full stop or a guard.

    Single letters keep their case.
    """
    return folded(unguarded(word)).removesuffix(".") if word[1:] else word


def one_spelling(name: str, cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each word in its commonest spelling, and a sentence for the report if any changed."""
    distinct, index, counts = np.unique(cells, return_inverse=True, return_counts=True)
    words = distinct.tolist()
    usual: dict[str, str] = {}
    for place in sorted(range(len(words)), key=lambda i: (_is_guarded(words[i]), -counts[i])):
        usual.setdefault(spelling(words[place]), words[place])
    spelled = np.array([usual[spelling(word)] for word in words], TEXT)
    notes = [
        f"In column {name!r}, spellings such as {distinct[i]!r} were read as {spelled[i]!r}."
        for i in np.flatnonzero(spelled != distinct)[:1]
    ]
    return spelled[index], notes


def _is_guarded(word: str) -> bool:
    return unguarded(word) != word


def guarded(cell: str) -> str:
    """As `inert`, but a number, or a sign before letters alone as in `+ve`, can run nothing."""
    return cell if re.fullmatch(r"[+-][^\W\d_]+", cell) or looks_numeric(cell) else inert(cell)


def respelled(cells: np.ndarray, known: Sequence[str]) -> np.ndarray:
    """Each cell as the one of `known` that it equals, as a word or else as a number."""
    by_spelling = {spelling(word): word for word in known}
    by_number = {number_in(word): word for word in known}
    by_number.pop(None, None)
    distinct, index = np.unique(cells, return_inverse=True)
    found = [
        by_spelling.get(spelling(cell)) or by_number.get(number_in(cell), cell)
        for cell in distinct.tolist()
    ]
    return np.array(found, TEXT)[index]


def number_in(word: str) -> int | float | None:
    """The value of a word such as `02139`, `1.0` or `0,5`. Long whole numbers stay exact."""
    if (parts := take_apart(word)) is None or parts.unit:
        return None
    whole = parts.digits.isdecimal() and len(parts.digits) < 100
    return parts.sign * int(parts.digits) if whole else parts.value(parts.marks[0])


def _is_code(word: str, others: list[str]) -> bool:
    """Whether `NA` stands among its like, as with `EU` and `AS`, or `Na` with `K` and `Mg`."""
    in_case = str.isupper if word.isupper() else str.istitle if word.istitle() else str.islower
    codes = [other for other in others if len(other) <= 5 and in_case(other)]
    pairs = [code for code in codes if len(code) == 2 and code.lower() != "no"]
    acronyms = word.isupper() and sum(len(code) > 2 for code in codes) > 1
    return word.lower() == "na" and len(codes) > 0.7 * len(others) and bool(pairs or acronyms)


def blanked(cells: np.ndarray, missing: Sequence[str] | None) -> np.ndarray:
    """A feature's words, with every missing cell empty."""
    absent = is_among(cells, MISSING if missing is None else ("", *map(str, missing)))
    if missing is None and (words := set(cells[absent].tolist()) - {""}):
        others = np.unique(cells[~absent]).tolist()
        absent &= ~np.isin(cells, [word for word in words if _is_code(word, others)])
    return np.where(absent, "", cells)


def unlabelled(
    cells: Cells, label: int, missing: Sequence[str] | None, regression: bool
) -> np.ndarray:
    """The rows with no label. A word that may as well be a class is not taken for none."""
    column = cells.columns[label]
    if missing is not None or regression:
        return is_among(column, ("", *map(str, missing or ()), *NO_NUMBER * regression))
    no_number = is_among(column, NO_NUMBER)
    if np.all(column[no_number] == ""):
        return no_number
    others = np.unique(column[~no_number]).tolist()
    if others and sum(map(looks_numeric, others)) > 0.6 * len(others):
        return no_number
    absent = is_among(column, _NEVER_A_CLASS)
    for word in np.unique(column[is_among(column, MISSING) & ~absent]).tolist():
        rows = column == word
        if word in _WRITTEN_FOR_MISSING and rows.mean() < 0.05 and not _is_code(word, others):
            absent |= rows
        elif not cells.has_nulls:
            raise InputError(
                f"In the label column {cells.names[label]!r}, {word!r} ({rows.sum():,} rows) may "
                f"be a class or a missing label; pass --missing '' to keep it as a class, or "
                f"--missing {word} to leave those rows out."
            )
    return absent
