"""A sweep's folder: its manifest, and one file for each finished chunk."""

import json
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec.errors import InputError
from jaxsec.report import folder
from jaxsec.runtime.runner import Progress

FORMAT_VERSION = 1
Columns = dict[str, np.ndarray]
_MANIFEST, _POLL_SECONDS, _SECONDS_TO_SEE_MANIFEST = "sweep.json", 0.1, 120


class Chunk(NamedTuple):
    """Rows of the table for one cell of the grid, and whatever is kept of the best of them."""

    cell: int
    rows: Columns
    best: Columns
    seconds: float


class Store:
    """Processes share the folder and nothing else: each takes every nth chunk that is missing."""

    def __init__(
        self,
        out: str | os.PathLike[str],
        identity: dict[str, str],
        layout: dict[str, Any],
        overwrite: bool,
    ) -> None:
        """Start a sweep in `out`, or find the same one there and adopt its `layout`."""
        self.root, self.leads = Path(out), jax.process_index() == 0
        path = self.root / _MANIFEST
        if overwrite and jax.process_count() > 1:
            raise InputError("Several processes cannot overwrite a sweep; choose another folder.")
        if self.leads:
            folder.check(out, overwrite=overwrite or path.exists())
            if overwrite and path.exists():
                self._clear()
            if overwrite or not path.exists():
                self._begin({"format_version": FORMAT_VERSION, "identity": identity, **layout})
        elif not _wait(path.exists, _SECONDS_TO_SEE_MANIFEST):
            raise InputError(f"{path} has not appeared; give a folder that every host shares.")
        try:
            self.manifest = json.loads(path.read_bytes())
            version, stored = self.manifest["format_version"], self.manifest["identity"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged; start again with --overwrite.") from None
        if version != FORMAT_VERSION:
            raise InputError(f"{path} has format {version}; upgrade jaxsec to resume it.")
        if changed := [name for name in identity if stored.get(name) != identity[name]]:
            raise InputError(
                f"The {' and '.join(changed)} changed since the sweep in {out} began; choose "
                "another folder, or start again with --overwrite."
            )

    def complete(self, count: int, run: Callable[[int], Chunk], progress: Progress | None) -> None:
        """Run this process's missing chunks, and wait for those of the others."""
        mine = range(jax.process_index(), count, jax.process_count())
        for done, index in enumerate(mine):
            if progress:
                progress("Sweeping", done, len(mine))
            if not self._holds(index):
                self._save(index, run(index))
        for index in range(count):
            _wait(self._path(index).exists)

    def chunks(self, count: int) -> Iterator[Chunk]:
        """One at a time, so that memory does not grow with the sweep."""
        return map(self._load, range(count))

    def remove_leftovers(self) -> None:
        """Of writes that a kill cut short."""
        for pattern in ("", "chunks/", "reports/*/"):
            for path in list(self.root.glob(f"{pattern}{folder.STAGING}*")):
                shutil.rmtree(path, ignore_errors=True)

    def _begin(self, manifest: dict[str, Any]) -> None:
        for name in ("chunks", "reports", "table.csv"):
            path = self.root / name
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                raise InputError(f"{path} exists and is not a sweep's; choose another folder.")
        (self.root / "chunks").mkdir(parents=True, exist_ok=True)
        with folder.replacing(self.root / _MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode())

    def _clear(self) -> None:
        for name in ("report.json", "table.csv"):
            (self.root / name).unlink(missing_ok=True)
        for name in ("chunks", "reports"):
            if (self.root / name).exists():
                shutil.rmtree(self.root / name)

    def _path(self, index: int) -> Path:
        return self.root / "chunks" / f"{index:07}.npz"

    def _holds(self, index: int) -> bool:
        try:
            self._load(index)
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
            return False  # a damaged chunk is simply run again
        return True

    def _save(self, index: int, chunk: Chunk) -> None:
        arrays: dict[str, Any] = {"cell": chunk.cell, "seconds": chunk.seconds}
        for part, columns in (("rows", chunk.rows), ("best", chunk.best)):
            arrays |= {f"{part}/{name}": column for name, column in columns.items()}
        self._path(index).parent.mkdir(exist_ok=True)
        with folder.replacing(self._path(index)) as file:
            np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)

    def _load(self, index: int) -> Chunk:
        with self._path(index).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            rows, best = (
                {name.removeprefix(part): arrays[name] for name in arrays if name.startswith(part)}
                for part in ("rows/", "best/")
            )
            return Chunk(int(arrays["cell"]), rows, best, float(arrays["seconds"]))


def _wait(ready: Callable[[], bool], seconds: float = np.inf) -> bool:
    # No limit is needed for chunks: `jax.distributed` ends every process if one of them dies.
    deadline = time.monotonic() + seconds
    while not ready() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return ready()
