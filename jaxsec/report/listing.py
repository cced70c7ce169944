"""Which files in a folder belong to the run that it holds."""

import json
import re
from pathlib import Path
from typing import Any

from jaxsec.errors import InputError, in_brief
from jaxsec.report.unlisted import written_without_a_list

REPORT, PAGE, MANIFEST = "report.json", "report.html", "sweep.json"
CHUNK, CELL = "chunks/{:07}.npz", "reports/{:06}"
HIDDEN = ".jaxsec-"


def is_inside(folder: Path, name: object) -> bool:
    """Whether `name` is a plain path under `folder`, with no link or `..` on the way."""
    if not isinstance(name, str) or "\0" in name or name.startswith(HIDDEN):
        return False
    path = folder
    for part in name.split("/"):
        if part in ("", ".", "..") or Path(part).name != part or (path := path / part).is_symlink():
            return False
    return True


def exports(folder: Path, report: dict[str, Any]) -> dict[str, list[str]]:
    """The exports that a stored report lists, by the field of `Report` that each belongs in."""
    if "exports" not in report:
        return written_without_a_list(folder, report)
    for names in report["exports"].values():
        for name in names if isinstance(names, list) else [None]:
            if not is_inside(folder, name):
                raise InputError(
                    f"{folder / REPORT} lists {name!r}, which is a link or lies outside its "
                    "folder; put the file itself there, or remove it from the list."
                )
    return report["exports"]


def owned(folder: Path, *, checkpoints: bool = True) -> list[str]:
    """The files that the run in `folder` wrote, `report.json` first.

    With `checkpoints`, these include a sweep's manifest, its chunks and its cells' own runs.
    """
    names = []
    try:
        if report := stored_report(folder):
            names += [REPORT, PAGE, *(n for part in exports(folder, report).values() for n in part)]
        if manifest := stored_manifest(folder):
            if not report and manifest["format_version"] == 1:
                # Format 1 wrote these before its report, and left them when it started again.
                names += [PAGE, "table.csv", *["best.npz"] * ("points" in manifest)]
            names += _checkpoints(folder, manifest) if checkpoints else []
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"The run in {folder} is damaged ({in_brief(error)}), so its files cannot be told from "
            "yours; remove them, or choose another folder."
        ) from None
    return [n for n in dict.fromkeys(names) if is_inside(folder, n) and (folder / n).is_file()]


def chunk_count(manifest: dict[str, Any]) -> int:
    return len(manifest["cells"]) * -(-manifest.get("points", 1) // manifest.get("chunk_size", 1))


def stored_report(folder: Path) -> dict[str, Any] | None:
    return _stored(folder / REPORT, "kind", "finding", "metrics")


def stored_manifest(folder: Path) -> dict[str, Any] | None:
    return _stored(folder / MANIFEST, "identity", "cells")


def _stored(path: Path, *keys: str) -> dict[str, Any] | None:
    """A JSON file of ours, or None if it is absent or someone else's."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else None
    except (ValueError, RecursionError):
        return None
    is_ours = isinstance(content, dict) and content.keys() >= {"format_version", *keys}
    return content if is_ours else None


def _checkpoints(folder: Path, manifest: dict[str, Any]) -> list[str]:
    def present(pattern: str) -> list[str]:
        found = folder.glob(f"{Path(pattern).parent}/*")
        numbers = {int(path.stem) for path in found if re.fullmatch("[0-9]+", path.stem)}
        return [pattern.format(n) for n in sorted(numbers) if n < chunk_count(manifest)]

    cells = [cell for cell in present(CELL) if "points" not in manifest and is_inside(folder, cell)]
    runs = (f"{cell}/{name}" for cell in cells for name in owned(folder / cell, checkpoints=False))
    return [*present(CHUNK), *runs, MANIFEST]
