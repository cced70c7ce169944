"""Records of text: lines of a file, JSON Lines, or a folder of either."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsec.core.corpus import Canary, Corpus
from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

MAX_BYTES = 200_000_000
_JSON_LINES = (".jsonl", ".ndjson")
_IN_FOLDERS = (".txt", ".text", ".md", *_JSON_LINES)
_OTHER_FORMATS = (".json", ".csv", ".tsv", ".parquet", ".arrow")

PathLike = str | os.PathLike[str]


def load_corpus(
    auxiliary: PathLike,
    *,
    training: PathLike | None = None,
    holdout: PathLike | None = None,
    canaries: PathLike | None = None,
    field: str = "text",
) -> Corpus:
    """The `Corpus` of an audit, from files or folders as `read_records` takes them."""
    return Corpus(
        read_records(auxiliary, field),
        None if training is None else read_records(training, field),
        None if holdout is None else read_records(holdout, field),
        () if canaries is None else read_canaries(canaries),
        Path(auxiliary if training is None else training).name,
    )


def read_records(path: PathLike, field: str = "text") -> list[str]:
    """The records of a UTF-8 file, or of every text file in a folder, without outer white space.

    Each line that is not blank is a record. In `.jsonl` files it is a string, or an object whose
    `field` is one.
    """
    files = _files(Path(path))
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB of text; give a sample of up to "
            f"{MAX_BYTES / 1e6:.0f} MB."
        )
    require_memory(8 * size, f"Reading {path}", "give a sample")
    records = [text for file in files for text in map(str.strip, _records(file, field)) if text]
    if not records:
        raise InputError(f"{path} holds no text; give one record a line.")
    return records


def read_canaries(path: PathLike) -> list[Canary]:
    """Canaries from JSON Lines, each an object with `prefix`, `secret` and `repeats`."""
    canaries = []
    for place, value in _json_values(Path(path)):
        match value:
            case {"prefix": str(prefix), "secret": str(secret), "repeats": int(repeats)}:
                canaries.append(Canary(prefix, secret, repeats))
            case _:
                raise InputError(
                    f"{place} is not a canary; give the strings prefix and secret, and the whole "
                    "number repeats."
                )
    return canaries


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}; check the path.")
    if path.suffix.lower() in _OTHER_FORMATS and not path.is_dir():
        raise InputError(
            f"{path} is a {path.suffix} file; give one record a line, as .txt or as .jsonl."
        )
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _IN_FOLDERS
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path} holds no {', '.join(_IN_FOLDERS)} file; give another folder.")
    return files


def _lines(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 (byte {error.start:,}); save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{file} holds NUL bytes, so it is not plain text; save it as UTF-8.")
    return text.split("\n")


def _json_values(file: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(_lines(file), 1):
        if line.strip():
            place = f"Line {number} of {file}"
            try:
                yield place, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{place} is not JSON ({error}); give one value a line.") from None


def _records(file: Path, field: str) -> Iterator[str]:
    if file.suffix.lower() not in _JSON_LINES:
        yield from _lines(file)
        return
    for place, value in _json_values(file):
        text = value.get(field) if isinstance(value, dict) else value
        if not isinstance(text, str):
            raise InputError(f"{place} has no string {field!r}; name the field with --text-field.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{place} holds half of a surrogate pair; mend or drop it.") from None
        yield text
