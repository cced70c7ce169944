"""Decides what each column of a table is, and converts it to and from the model's features."""

import dataclasses
import re

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.errors import InputError

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
MAX_CATEGORIES = 1000
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?([1-9]\d{0,2},\d{3}|\d{1,3})")
_DRESSED_NUMBER = re.compile(r"[-+−($€£\s]*\d[\d.,'\s]*[%)$€£\s]*")
_ID_NAME = re.compile(
    r"(.*[\W_])?id|.*[a-z]I[Dd]|index|row(_?n(o|um|umber))?|unnamed: 0|column0", re.IGNORECASE
)


def is_missing(cells: np.ndarray) -> np.ndarray:
    missing = np.strings.str_len(cells) <= max(map(len, MISSING))  # most cells are longer
    missing[missing] = np.isin(np.strings.lower(cells[missing]), MISSING)
    return missing


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number, even one with separators, a currency or a percent sign."""
    return bool(_NUMBER.fullmatch(cell) or _DRESSED_NUMBER.fullmatch(cell))


def parse_numbers(name: str, cells: np.ndarray) -> np.ndarray | None:
    """A column's numbers, NaN where a cell is missing, or None if it is a column of words."""
    present = ~is_missing(cells)
    numbers = np.full(len(cells), np.nan)
    try:
        numbers[present] = cells[present].astype(float)
    except ValueError:
        distinct = np.unique(cells[present]).tolist()
        if not all(map(_DECIMAL_COMMA.fullmatch, distinct)):
            _refuse_mixed(name, distinct)
            return None
        if all(map(_THOUSANDS.fullmatch, distinct)):
            example = next(cell for cell in distinct if "," in cell)
            raise InputError(
                f"In column {name!r}, the comma in {example!r} may mark decimals or thousands; "
                "save the numbers with a decimal point and no separator."
            ) from None
        numbers[present] = np.strings.replace(cells[present], ",", ".").astype(float)
    if np.isinf(numbers).any():
        raise InputError(f"Column {name!r} holds infinity; replace it, or leave the cell empty.")
    return numbers


def _refuse_mixed(name: str, distinct: list[str]) -> None:
    """Numbers with a slip or a unit among them must not quietly become categories."""
    odd = [cell for cell in distinct if not _NUMBER.fullmatch(cell)]
    if odd and sum(map(looks_numeric, distinct)) > 0.7 * len(distinct):
        raise InputError(
            f"Column {name!r} holds numbers but also {odd[0]!r}; write plain numbers and leave "
            "missing cells empty, or pass --categorical or --ignore for it."
        )


def one_spelling(name: str, cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Words that differ only in case, spacing, width or a last full stop take the commonest form.

    Single letters keep their case. Also returns a sentence for the report, if anything changed.
    """
    distinct, index, counts = np.unique(cells, return_inverse=True, return_counts=True)
    usual: dict[str, str] = {}
    spelled = distinct.copy()
    for place in np.argsort(-counts, kind="stable").tolist():
        word = distinct[place]
        spelled[place] = usual.setdefault(
            folded(word).removesuffix(".") if word[1:] else word, word
        )
    notes = [
        f"In column {name!r}, spellings such as {distinct[i]!r} were read as {spelled[i]!r}."
        for i in np.flatnonzero(spelled != distinct)[:1]
    ]
    return spelled[index], notes


def is_identifier(name: str, cells: np.ndarray, numbers: np.ndarray | None) -> bool:
    """Whether a column names its rows: nearly all distinct, and words or ID-like whole numbers."""
    if numbers is not None and not (_ID_NAME.fullmatch(name) and _whole(numbers)):
        return False
    return len(cells) >= 20 and len(np.unique(cells)) >= 0.9 * len(cells)


def _whole(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers == np.round(numbers)) | np.isnan(numbers)))


@dataclasses.dataclass(frozen=True)
class Numeric:
    """One feature: `(value − centre) / spread`, with `fill` standing in for missing cells."""

    integer: bool
    fill: float
    centre: float
    spread: float
    width: int = 1

    @classmethod
    def fit(cls, numbers: np.ndarray, train: np.ndarray, standardize: bool) -> "Numeric":
        seen = numbers[train][~np.isnan(numbers[train])]
        fill = float(np.quantile(seen, 0.5, method="lower"))  # a value that really occurs
        filled = np.nan_to_num(numbers[train], nan=fill)
        if not standardize:
            return cls(_whole(numbers), fill, 0.0, 1.0)
        return cls(_whole(numbers), fill, filled.mean(), filled.std() if np.ptp(filled) else 1.0)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        return (np.nan_to_num(numbers, nan=self.fill)[:, None] - self.centre) / self.spread

    def decode(self, features: np.ndarray) -> np.ndarray:
        numbers = features[:, 0].astype(float) * self.spread + self.centre
        if self.integer:
            return np.round(numbers).astype(np.int64)
        # Undoing the scaling leaves noise in the last digits, which could cross a bound.
        digits = 12 - int(np.floor(np.log10(abs(self.centre) + self.spread)))
        return np.array([round(number, digits) + 0.0 for number in numbers.tolist()])


@dataclasses.dataclass(frozen=True)
class Categorical:
    """One 0/1 feature for each category in the training rows; the commonest fills missing cells."""

    categories: np.ndarray
    fill: str

    @classmethod
    def fit(cls, name: str, cells: np.ndarray, train: np.ndarray) -> "Categorical":
        categories, counts = np.unique(cells[train][~is_missing(cells[train])], return_counts=True)
        if len(categories) > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(categories):,} categories and the limit is "
                f"{MAX_CATEGORIES:,}; pass --ignore for it."
            )
        return cls(categories, str(categories[counts.argmax()]))

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return (np.where(is_missing(cells), self.fill, cells)[:, None] == self.categories).astype(
            float
        )

    def decode(self, features: np.ndarray) -> np.ndarray:
        return self.categories[features.argmax(axis=1)]
