"""Decides what each column of a table is, and converts it to and from the model's features."""

import dataclasses
import re

import numpy as np

from jaxsec.core.dataset import folded
from jaxsec.data.cells import Cells, find_column, some_of
from jaxsec.data.tables.layout import LABEL_NAMES
from jaxsec.data.tables.numbers import NumberStyle
from jaxsec.data.tables.options import TableOptions
from jaxsec.data.tables.quantities import Quantity, Style
from jaxsec.errors import InputError

MAX_CATEGORIES = 1000
_THINGS = (
    "account|acct|applicant|application|booking|case|client|customer|cust|device|emp|employee|"
    "household|invoice|item|listing|loan|member|obs|order|participant|passenger|patient|person|"
    "policy|product|record|respondent|row|sample|session|student|subject|ticket|transaction|user"
)
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid|identifier|ssn|mrn|iban)( \d+)?|id .*"
    rf"|({_THINGS}) ?(id|key|no|num|number)"
)
_MAY_BE_ID_NAME = re.compile(
    r"(.* )?(pk|key|ref|reference|serial|number|no|nr|nbr|code|#|isbn|sku|barcode|phone|telephone"
    rf"|tel|mobile|fax)( \d+)?|\w+nummer|({_THINGS})( ?index)?|idx|index|sno|rownames"
)
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|\.\.\.1")


def find_label(cells: Cells, options: TableOptions, regression: bool) -> int:
    """The column that was asked for, or the one that is named like a label, or the last."""
    if options.label is not None:
        return find_column(cells.names, options.label)
    left_out = {find_column(cells.names, column) for column in options.ignore}
    usable = [i for i in range(len(cells.names)) if i not in left_out and not is_index(cells, i)]
    names = {index: folded(cells.names[index]) for index in usable}
    named = [index for index, name in names.items() if name in LABEL_NAMES]
    in_doubt = not cells.is_ordered and not named
    pair = {name: index for index, name in names.items() if name in ("x", "y")}
    if len(pair) == 2 and len(usable) > 2:  # y may be a coordinate
        few_x, few_y = (len(np.unique(cells.columns[pair[name]])) <= 20 for name in "xy")
        if len(named) > 1 or not (few_y or regression):
            named.remove(pair["y"])
        else:
            in_doubt = pair["y"] != usable[-1] and (few_x or regression)
    if not usable or in_doubt or (len(named) > 1 and usable[-1] not in named):
        likely = dict.fromkeys([*named, *usable[-1:]]) if named else range(len(cells.names))
        raise InputError(
            "It is not clear which column is the label; pass --label with one of: "
            f"{some_of([cells.names[index] for index in likely])}."
        )
    return (named or usable)[-1]


def is_index(cells: Cells, index: int) -> bool:
    """Whether a column is the row names that R or pandas saved with the table."""
    return index in cells.index or bool(_INDEX_NAME.fullmatch(cells.names[index]))


def is_named_identifier(cells: Cells, index: int) -> bool:
    """Whether a column's name and the variety of its cells both say that it names things.

    Whole words decide: `customer_number` and `userId` may be such a column, and `bid` is not.
    """
    column = cells.columns[index]
    if cells.header is None:
        return index == 0 and names_its_rows(column, 20)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z#])|(?<=[A-Z]{2})(?=Id)", " ", cells.names[index])
    name = " ".join(re.findall(r"[^\W_]+|#", spaced)).lower()
    if _ID_NAME.fullmatch(name) or any(
        map(_EMAIL.fullmatch, column[:20])
    ):  # a customer may have several rows
        return len(np.unique(column)) > max(20, len(column) / 10) or names_its_rows(column, 5)
    return bool(_MAY_BE_ID_NAME.fullmatch(name)) and names_its_rows(column, 5)


def names_its_rows(column: np.ndarray, fewest: int) -> bool:
    """Whether nearly all the cells differ, of at least `fewest` that are filled."""
    filled = column[column != ""]
    return len(filled) >= fewest and len(np.unique(filled)) >= 0.9 * len(filled)


def is_code(quantity: Quantity) -> bool:
    """Whether numbers such as 02139 are a few codes, which recur, and not amounts."""
    if not isinstance(quantity.style, NumberStyle) or quantity.style.width < 3:
        return False
    values = quantity.values[~np.isnan(quantity.values)]
    return is_whole(values) and len(np.unique(values)) <= min(len(values) / 2, MAX_CATEGORIES)


def is_whole(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers == np.round(numbers)) | np.isnan(numbers)))


@dataclasses.dataclass(frozen=True)
class Numeric:
    """One feature: `(value − centre) / spread`, with `fill` standing in for missing cells."""

    style: Style
    integer: bool
    fill: float
    centre: float
    spread: float
    width: int = 1

    @classmethod
    def fit(cls, quantity: Quantity, train: np.ndarray, standardize: bool) -> "Numeric":
        numbers, style = quantity
        seen = numbers[train][~np.isnan(numbers[train])]
        fill = float(np.quantile(seen, 0.5, method="lower"))  # a value that really occurs
        filled = np.nan_to_num(numbers[train], nan=fill)
        if not standardize:
            return cls(style, is_whole(numbers), fill, 0.0, 1.0)
        spread = filled.std() if np.ptp(filled) else 1.0
        return cls(style, is_whole(numbers), fill, filled.mean(), spread)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        return (np.nan_to_num(numbers, nan=self.fill)[:, None] - self.centre) / self.spread

    def decode(self, features: np.ndarray) -> np.ndarray:
        numbers = features[:, 0].astype(float) * self.spread + self.centre
        if self.integer:
            whole = self.style.representable(np.round(numbers))
            return whole.astype(np.int64) if np.all(np.abs(whole) < 2**63) else whole
        # Undoing the scaling leaves noise in the last digits, which could cross a bound.
        digits = 12 - int(np.floor(np.log10(abs(self.centre) + self.spread)))
        rounded = [round(number, digits) + 0.0 for number in numbers.tolist()]
        return self.style.representable(np.array(rounded))


@dataclasses.dataclass(frozen=True)
class Categorical:
    """One 0/1 feature for each category in the training rows; the commonest fills empty cells."""

    categories: np.ndarray
    fill: str

    @classmethod
    def fit(cls, name: str, cells: np.ndarray, train: np.ndarray) -> "Categorical":
        categories, counts = np.unique(cells[train][cells[train] != ""], return_counts=True)
        if len(categories) > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(categories):,} categories and the limit is "
                f"{MAX_CATEGORIES:,}; pass --ignore for it."
            )
        if len(categories) == 1 and counts[0] < len(train):  # a tick, or none
            return cls(np.unique(cells[train]), "")
        return cls(categories, str(categories[counts.argmax()]))

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return (np.where(cells == "", self.fill, cells)[:, None] == self.categories).astype(float)

    def decode(self, features: np.ndarray) -> np.ndarray:
        return self.categories[features.argmax(axis=1)]
