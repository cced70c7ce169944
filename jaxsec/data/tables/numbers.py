"""Numbers as people write them: with decimal commas, thousands marks, currencies and units."""

import dataclasses
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxsec.data.cells import TEXT

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
NO_NUMBER = (*MISSING, "none", "nat", "n.a.", r"\n", ".")
"""What marks a missing cell among words, and among numbers or dates, in lower case."""
_CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿₴₦₱]|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|BRL|MXN"
    r"|ZAR|Rs\.?|kr\.?|zł|Kč|円|元"
)
_UNIT = r" ?(?:[%‰]|°[CF]?|[kcmµμ]?[mglsLW]|[kKMGT]B?|lbs?|h|min)| [^\W\d][^\W_]*(?:/[^\W_]+)?"
_DRESSED = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<prefix>(?:{_CURRENCY}) *)?(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,']| (?=\d{3}))*(?:[eE][-+]?\d+)?)"
    rf"(?P<close>[-)]?)(?P<suffix> ?(?:{_CURRENCY})|{_UNIT})?(?P<end>\)?)"
)
_TYPOGRAPHIC = str.maketrans("−–\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


def _grammar(mark: str, groups: str) -> re.Pattern[str]:
    # Groups of two digits are Indian: 12,34,567.
    whole = rf"\d*|[1-9]\d{{0,2}}(?P<group>[{groups}])(?:\d{{3}}(?P=group))*\d{{3}}"
    whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (mark == ".")
    return re.compile(rf"(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_GRAMMARS = {".": _grammar(".", ", '"), ",": _grammar(",", ". '")}


class Written(NamedTuple):
    """One cell, taken apart."""

    sign: int
    prefix: str
    digits: str
    suffix: str
    bracketed: bool
    marks: str  # the decimal marks under which it is a number

    @property
    def unit(self) -> str:
        return (self.prefix + self.suffix).replace(" ", "")

    def value(self, mark: str) -> float:
        plain = re.sub(rf"[^\d{mark}eE+-]", "", self.digits)
        return self.sign * float(plain.replace(",", "."))


def take_apart(cell: str) -> Written | None:
    """The parts of a number, or None if the cell is not one."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHIC)
    if cell.endswith("-") and is_currency(cell[:-1].rstrip()):  # an accountant's zero
        cell = cell[:-1] + "0"
    if not (parts := _DRESSED.fullmatch(cell)):
        return None
    signs, digits = parts["sign"] + parts["inner"] + parts["close"] + parts["end"], parts["digits"]
    marks = "".join(mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(digits))
    if signs not in _SIGNS or not marks:
        return None
    prefix, suffix = parts["prefix"] or "", parts["suffix"] or ""
    return Written(_SIGNS[signs], prefix, digits, suffix, signs == "()", marks)


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number, even one with thousands marks, a currency or a unit."""
    return take_apart(cell) is not None


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def plain_numbers(cells: np.ndarray) -> np.ndarray | None:
    """The values, if every cell is a number as a program writes it."""
    try:
        values = cells.astype(float)
    except ValueError:
        return None
    return None if np.any(np.strings.find(cells, "_") >= 0) else values  # Python reads 1_0 as 10


@dataclasses.dataclass(frozen=True)
class NumberStyle:
    """How a column writes its numbers, so that poison can be written alike."""

    mark: str = "."
    group: str = ""
    prefix: str = ""
    suffix: str = ""
    bracketed: bool = False  # negatives, as accountants write them
    width: int = 0  # filled with leading zeros
    in_cents: bool = False

    @classmethod
    def of(cls, cells: list[Written], mark: str) -> "NumberStyle":
        """The style of cells that are all numbers under the decimal `mark`."""
        wholes = [cell.digits.partition(mark)[0] for cell in cells]
        groups = (group for whole in wholes for group in re.findall(r"[.,' ]", whole))
        dress = Counter((cell.prefix, cell.suffix) for cell in cells if cell.unit)
        prefix, suffix = dress.most_common(1)[0][0] if dress else ("", "")
        places = max(len(cell.digits.partition(mark)[2]) for cell in cells)
        return cls(
            mark,
            next(groups, ""),
            prefix,
            suffix,
            any(cell.bracketed for cell in cells),
            max((len(whole) for whole in wholes if re.fullmatch(r"0\d+", whole)), default=0),
            places == 2 and is_currency((prefix + suffix).strip()),
        )

    @property
    def unit(self) -> str:
        return (self.prefix + self.suffix).replace(" ", "")

    def representable(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that `write` keeps exactly."""
        return np.round(values, 2) if self.in_cents else values

    def write(self, values: np.ndarray) -> np.ndarray:
        if self == NumberStyle():
            return values.astype(TEXT)
        return np.array(list(map(self._cell, values.tolist())), TEXT)

    def _cell(self, value: float) -> str:
        size = abs(value)
        digits = f"{size:.2f}" if self.in_cents else np.format_float_positional(size, trim="-")
        whole, _, fraction = digits.partition(".")
        whole = f"{int(whole):,}".replace(",", self.group).zfill(self.width)
        text = self.prefix + whole + (fraction and self.mark + fraction) + self.suffix
        return text if value >= 0 else f"({text})" if self.bracketed else f"-{text}"
