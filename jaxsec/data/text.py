"""Records of text and chats: from lines, JSON, tables, or a folder of any of these."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsec.core.corpus import Canary, Corpus, FromFiles, parse_record
from jaxsec.errors import InputError, in_brief
from jaxsec.report import listing
from jaxsec.runtime.memory import require_memory

MAX_BYTES = 200_000_000
_PLAIN = (".txt", ".text", ".md")
_JSON_LINES = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".ods")
_SUFFIXES = (*_PLAIN, *_JSON_LINES, ".json", *_TABLES)
_CHAT_FIELDS = ("messages", "conversations", "prompt", "completion", "tools")

PathLike = str | os.PathLike[str]


class _NoRecordError(InputError):
    """A row of a table or of JSON has none of the fields that make a record."""


def load_corpus(
    auxiliary: PathLike | None = None,
    *,
    training: PathLike | None = None,
    holdout: PathLike | None = None,
    canaries: PathLike | None = None,
    field: str = "text",
    record_per_file: bool = False,
) -> Corpus:
    """The `Corpus` of a leakage audit, from files or folders.

    Args:
      auxiliary: text like the training text, for the blind search.
      training: what the model was trained on, for the owner's audit.
      holdout: text of the same kind that the model never saw.
      canaries: JSON Lines, from `jaxsec.leakage.canaries_as_json_lines`.
      field: the column or key that holds the text. A row without it may hold a chat instead:
        `messages`, or `prompt` and `completion`.
      record_per_file: take each plain text file whole, where by default each line is a record.
    """
    texts = auxiliary, training, holdout
    parts = [None if path is None else read_records(path, field, record_per_file) for path in texts]
    return Corpus(
        *parts,  # type: ignore[arg-type]
        canaries=() if canaries is None else read_canaries(canaries),  # type: ignore[misc]
        name=Path(training or auxiliary or "").name,
    )


def read_records(path: PathLike, field: str = "text", record_per_file: bool = False) -> FromFiles:
    """The records of a file or folder, with their places. Outer white space is dropped."""
    files = _files(Path(path))
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise _too_large(path)
    require_memory(8 * size, f"Reading {path}", "give a sample")

    def placed() -> Iterator[tuple[str, int, Any]]:
        for file in files:
            name, found = str(file), False
            try:
                for line, record in _records(file, field, record_per_file):
                    found = True
                    if record := record.strip() if isinstance(record, str) else record:
                        yield name, line, record
            except _NoRecordError:
                # A folder's tables and JSON may be about its text, as an index or settings are.
                if found or file == Path(path) or _suffix(file) in _JSON_LINES:
                    raise

    if not (records := FromFiles(Path(path), placed())):
        raise InputError(f"{path} holds no text; give one record a line, or name a --text-field.")
    return records


def read_canaries(path: PathLike) -> FromFiles:
    """Canaries from JSON Lines, each an object with `prefix`, `secret` and `repeats`."""
    canaries = []
    for line, value in _json_lines(Path(path), _text(Path(path))):
        match value:
            case {"prefix": str(prefix), "secret": str(secret), "repeats": int(repeats)}:
                canaries.append((str(path), line, Canary(prefix, secret, repeats)))
            case _:
                raise InputError(
                    f"Line {line} of {path} is not a canary; give the strings prefix and secret, "
                    "and the whole number repeats."
                )
    return FromFiles(Path(path), canaries)


def _too_large(path: PathLike) -> InputError:
    return InputError(
        f"{path} holds over {MAX_BYTES / 1e6:.0f} MB of text; give a sample or a part."
    )


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}; check the path.")
    if not path.is_dir():
        return [path]
    files = []
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if listing.stored_report(Path(folder)) or listing.stored_manifest(Path(folder)):
            if Path(folder) == path:
                raise InputError(f"{path} holds a run of jaxsec; keep the text in its own folder.")
            folders.clear()
            continue
        listed = (Path(folder, name) for name in names if not name.startswith("."))
        files += [file for file in listed if _suffix(file) in _SUFFIXES and file.is_file()]
    if not files:
        raise InputError(f"{path} holds no {', '.join(_SUFFIXES)} file; give another folder.")
    return sorted(files)


def _text(file: Path) -> str:
    try:
        with (gzip.open if file.suffix.lower() == ".gz" else open)(  # type: ignore[operator]
            file, "rt", encoding="utf-8-sig"
        ) as stream:
            text = stream.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8; save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {file} ({in_brief(error)}); check the file.") from None
    if len(text) > MAX_BYTES:
        raise _too_large(file)
    if "\0" in text:
        raise InputError(f"{file} holds NUL bytes, so it is not plain text; save it as UTF-8.")
    return text


def _records(file: Path, field: str, whole: bool) -> Iterator[tuple[int, Any]]:
    suffix, rows = _suffix(file), None
    if suffix in _TABLES:
        from jaxsec.data.tables import named_rows

        rows = ((line, _nested(row)) for line, row in named_rows(file, (field, *_CHAT_FIELDS)))
        yield from ((line, _record(row, field, f"Row {line} of {file}")) for line, row in rows)
    elif suffix in (".json", *_JSON_LINES):
        text = _text(file)
        values = _json_lines(file, text)
        with contextlib.suppress(ValueError, RecursionError):  # many `.json` files are JSON Lines
            values = enumerate(_items(json.loads(text), field), 1) if suffix == ".json" else values
        yield from ((n, _record(value, field, f"Line {n} of {file}")) for n, value in values)
    else:
        yield from enumerate([_text(file)] if whole else _text(file).split("\n"), 1)


def _json_lines(file: Path, text: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"Line {number} of {file} is not JSON ({error}); give one value a line."
                ) from None


def _items(document: Any, field: str) -> list[Any]:
    """The records of a JSON document: its list, its columns as pandas saves them, or itself."""
    match document:
        case [{"role": _} | {"from": _, "value": _}, *_]:
            return [document]
        case list():
            return document
        case dict() if columns := _columns(document, (field, *_CHAT_FIELDS)):
            return [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)
            ]
        case {"data": [{}, *_] as rows}:
            return rows
    return [document]


def _columns(document: dict[str, Any], names: tuple[str, ...]) -> dict[str, list[Any]]:
    """Those of `names` that are whole columns, and not one record's messages."""
    cells = {name: document.get(name) for name in names}
    lists = {name: [*c.values()] if isinstance(c, dict) else c for name, c in cells.items()}
    return {
        n: c for n, c in lists.items() if isinstance(c, list) and c and not isinstance(c[0], dict)
    }


def _nested(row: dict[str, Any]) -> dict[str, Any]:
    """A table's row, with the JSON that a cell of messages holds as text decoded."""
    for name in ("messages", "conversations", "tools"):
        with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
            row[name] = json.loads(row[name])
    return row


def _record(value: Any, field: str, place: str) -> Any:
    if isinstance(value, dict):
        chat = {name: value[name] for name in _CHAT_FIELDS if value.get(name) is not None}
        is_chat = {"messages", "conversations"} & chat.keys() or {"prompt", "completion"} <= {*chat}
        if field not in value and not is_chat:
            raise _NoRecordError(
                f"{place} has no {field!r}, no messages, and no prompt with a completion; name "
                f"the field with --text-field, from {', '.join(list(value)[:12])}."
            )
        value = value.get(field) or (chat if is_chat else "")
    if value is None:
        return ""
    parse_record(value, place)
    try:
        (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        ).encode()
    except UnicodeEncodeError:
        raise InputError(f"{place} holds half of a surrogate pair; mend or drop it.") from None
    return value
