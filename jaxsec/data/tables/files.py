"""Opens a table in any of its formats."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import IO, Any

from jaxsec.core.dataset import folded
from jaxsec.data.cells import Cells, Dialect, Grid, some_of
from jaxsec.data.tables import delimited, layout, records, stored
from jaxsec.data.tables.options import TableOptions
from jaxsec.errors import InputError, in_brief
from jaxsec.runtime.memory import require_memory

MAX_BYTES = 1_000_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
_FORMATS = "CSV, TSV, Parquet, Feather, JSON, ARFF or a workbook"


def read_cells(path: Path, options: TableOptions, expected: Sequence[str] = ()) -> Cells:
    """The data rows of a file. A row that holds one of the `expected` names is its header."""
    with _reading(path.name):
        table = _open(path, options)
        table = table if isinstance(table, Cells | Grid) else stored.from_arrow(table, path.name)
    if isinstance(table, Grid):
        return layout.find_table(table, path.name, options.header, expected)
    return table


def named_rows(path: Path, expected: Sequence[str] = ()) -> list[tuple[int, dict[str, Any]]]:
    """Each row's line from 1, and its cells by column name, exactly as they were saved.

    The header is the first row, or else the first that holds one of the `expected` names. Parquet
    and Feather have no lines, so their rows are counted; their values keep their types and nesting.
    """
    with _reading(path.name):
        table = _open(path, TableOptions(), exact=True)
        if not isinstance(table, Cells | Grid):
            return list(enumerate(table.to_pylist(), 1))
    if isinstance(table, Cells):
        header = table.names
        cells = zip(*(column.tolist() for column in table.columns), strict=True)
        rows: list[tuple[int, Any]] = list(zip(table.lines.tolist(), cells, strict=True))
    else:
        rows = [(line, row) for line, row in zip(table.lines, table.rows, strict=True) if any(row)]
        wanted = set(map(folded, expected))
        top = next((i for i, (_, row) in enumerate(rows[:30]) if wanted & {*map(folded, row)}), 0)
        header, rows = [cell.strip() for cell in rows[top][1]] if rows else [], rows[top + 1 :]
    for line, row in rows:
        if len(row) < len(header) or any(row[len(header) :]):
            raise layout.ragged(path.name, line, len(row), len(header))
    return [(line, dict(zip(header, row, strict=False))) for line, row in rows]


def _open(path: Path, options: TableOptions, exact: bool = False) -> Any:
    """The file as `Cells`, a `Grid` or an Arrow table, whichever is nearest to its format."""
    name = path.name
    content, suffix = _unpacked(path)
    if options.sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"{name} is not a workbook; drop --sheet.")
    if content.startswith(b"PAR1\x15") or suffix in (".parquet", ".pq"):
        return stored.read_parquet(content, name)
    if content.startswith(b"ARROW1\0") or suffix in (".feather", ".arrow"):
        return stored.read_feather(content)
    if suffix in _WORKBOOKS:
        return stored.read_workbook(content, name, options.sheet)
    text, encoding = _decoded(content, name, options.encoding)
    marked, text = text.startswith("\ufeff"), text.replace("\ufeff", "").replace("\0", "")
    if suffix == ".arff":
        return stored.read_arff(text, name)
    if suffix in _JSON or re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', text):
        return records.read_json(text, name)
    line_end = re.findall(r"\r\n|\r|\n", text[-100_000:])
    find = delimited.header_delimiter if exact else delimited.find_delimiter
    delimiter = options.delimiter or find(text)
    dialect = Dialect(delimiter, line_end[-1] if line_end else "\n", encoding, marked)
    return delimited.split(text, name, dialect, exact)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        RuntimeError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise stored.unreadable(name, in_brief(error)) from None


def _zstandard(path: Path) -> IO[bytes]:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


def _unpacked(path: Path) -> tuple[bytes, str]:
    """A file's content, and the suffix that names its format."""
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    openers[".zst"] = _zstandard
    too_large = InputError(
        f"{path.name} is over the limit of {MAX_BYTES / 1e9:.0f} GB for a table; use a sample."
    )
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    inner, content = PurePath(path), io.BytesIO()
    with contextlib.ExitStack() as stack:
        if (suffix := path.suffix.lower()) == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = [m for m in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", m)]
            if len(members) != 1:
                raise InputError(
                    f"{path.name} holds {some_of(members) or 'nothing'}; unpack it, and give one "
                    "table or folder."
                )
            file, inner = archive.open(members[0]), PurePath(members[0])
        elif suffix in openers:
            file, inner = openers[suffix](path), PurePath(path.stem)
        else:
            file = path.open("rb")
        stack.enter_context(file)
        while block := file.read(1 << 24):
            if content.tell() + content.write(block) > MAX_BYTES:
                raise too_large
            require_memory(4 * content.tell(), f"Reading {path.name}", "use a sample")
    if inner.suffix.lower() in (".tar", ".tgz"):
        raise InputError(f"{path.name} is an archive; unpack it, and give one table or folder.")
    return content.getvalue(), inner.suffix.lower()


def _decoded(content: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, with its byte-order mark if it has one, and the encoding that writes it back."""
    from charset_normalizer import from_bytes

    if encoding is None:
        # Cells are not prose, so no decoding is ruled out for looking odd.
        found = from_bytes(
            content, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
        )
        possible = {other for match in found for other in match.could_be_from_charset}
        encoding = next(filter(possible.__contains__, _ENCODINGS), None)
    if encoding in ("utf_16", "utf_32"):
        encoding += "_le" if content.startswith(b"\xff") else "_be"
    text = content.decode(encoding) if encoding else ""
    if not encoding or len(re.findall(r"[\0-\x08]", text[:2000])) > len(text[:2000]) / 20:
        raise InputError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252; pass --encoding, or save it as "
            f"{_FORMATS}."
        )
    return text, encoding
