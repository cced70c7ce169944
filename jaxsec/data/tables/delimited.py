"""Splits delimited text into rows. The dialect is RFC 4180's; only the delimiter varies."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from jaxsec.data.cells import Dialect, Grid, require_room
from jaxsec.data.tables.numbers import looks_numeric
from jaxsec.errors import InputError

_DELIMITERS = "\t;,|"  # in a tie, commas are decimal ones
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 1_000_000, 200
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'


def split(text: str, name: str, dialect: Dialect, exact: bool) -> Grid:
    """The rows of `text`. Unless `exact`, spaces around a cell's quotes are padding.

    A quote that is out of place is refused, since it can swallow rows.
    """
    delimiter = dialect.delimiter
    require_room(text.count(delimiter) + text.count("\n"), name)
    if not exact and delimiter != " " and '" ' in text:
        text = re.sub(rf"(?<![^{re.escape(delimiter)}\r\n]) *({_QUOTED}) *", r"\1", text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=not exact, strict=True
    )
    rows: list[Sequence[str]] = []
    lines = [1]
    limit = csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            rows.append(tuple(row))  # which the garbage collector soon stops visiting
            lines.append(reader.line_num + 1)
    except csv.Error:
        raise InputError(
            f"The row at line {lines[-1]:,} of {name} has a quote that is not closed at the end of "
            'its cell; put the whole cell in quotes, and write a quote inside it as "".'
        ) from None
    finally:
        csv.field_size_limit(limit)
    return Grid(rows, lines[:-1], dialect)


def _sample(text: str) -> list[str]:
    """The first rows, with a letter in place of each quoted cell."""
    plain = re.sub(rf"(?<![^{_DELIMITERS} \r\n]){_QUOTED}", "q", text[:_SAMPLE_CHARACTERS])
    return [line for line in re.split(r"[\r\n]+", plain) if line.strip()][:_SAMPLE_LINES]


def find_delimiter(text: str) -> str:
    """Of those that split most rows alike, the one that leaves the others in the fewest cells."""
    lines = _sample(text)

    def share_alike(delimiter: str | None) -> float:
        widths = Counter(len(line.split(delimiter)) for line in lines)
        return max((n / len(lines) for width, n in widths.items() if width > 1), default=0)

    def tidy(delimiter: str) -> Iterator[bool]:
        for line in lines[-20:]:
            for cell in line.split(delimiter):
                yield not any(map(cell.__contains__, likely)) or looks_numeric(cell.strip())

    def merit(delimiter: str) -> tuple[float, float]:
        cells = list(tidy(delimiter))
        return sum(cells) / len(cells), shares[delimiter]

    shares = {delimiter: share_alike(delimiter) for delimiter in _DELIMITERS}
    best = max(shares.values())
    if best < 0.3 and share_alike(None) > 0.6:
        return " "
    likely = [delimiter for delimiter, share in shares.items() if share > 0.5 * best]
    return max(likely, key=merit, default=",")


def header_delimiter(text: str) -> str:
    """The commonest in the first row: the rows of a column of prose are no guide."""
    return max("," + _DELIMITERS, key="".join(_sample(text)[:1]).count)
