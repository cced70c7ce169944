"""Digests of files, and a watch on those that a sweep reads without having been given them."""

import contextlib
import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from jaxsec.errors import InputError
from jaxsec.report.sources import walk
from jaxsec.sweep import code

Stamp = tuple[tuple[int, int], ...]


def digest_file(root: Path) -> str:
    """Of a file's contents, or of the names and contents of a folder's files."""
    if not root.exists():
        raise InputError(f"The input {root} does not exist; check the path.")
    total = hashlib.sha256()
    for path, details in walk(root):
        if stat.S_ISDIR(details.st_mode) or "__pycache__" in path.relative_to(root).parts:
            continue
        if not stat.S_ISREG(details.st_mode):
            raise InputError(
                f"{path} is a pipe or a device, which cannot be digested; give a file."
            )
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
        total.update(hashlib.sha256(bytes(path.relative_to(root))).digest())
    return total.hexdigest()


def named_by(texts: Mapping[str, bool]) -> list[Path]:
    """The files and model folders that these texts name, and any folder where the value is true.

    A `MODULE:FACTORY` names its file and the user's modules that it imports.
    """
    found: list[Path] = []
    for text, may_be_folder in texts.items():
        if factory := re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d][\w.]*", text):
            found += filter(code.is_users, code.sources(factory[1])[0])
        for path in map(
            Path, filter(None, (text, text.partition(":")[2], text.rpartition(":")[0]))
        ):
            with contextlib.suppress(OSError, ValueError):  # most texts are no path at all
                is_folder = path.is_dir() if may_be_folder else (path / "config.json").is_file()
                if (is_folder or path.is_file()) and path.name not in ("", ".."):
                    found.append(path)
    return found


class Watch:
    """Each chunk records these files' digests, and a rerun is refused if one has changed.

    A file that changes while the sweep runs, such as a log, is no input, and is left out.
    """

    def __init__(self, named: Iterable[Path], covered: Iterable[Path], out: Path) -> None:
        self._out, self._started = out.resolve(), time.time_ns()
        self._skipped = {path.resolve() for path in covered}
        self._modules = set(sys.modules)
        self._stamps: dict[Path, Stamp] = {}
        self._digests: dict[Path, str] = {}
        self._add(named)

    def record(self, read: Iterable[Path] = ()) -> dict[str, str]:
        """After a cell that says it has `read` these files, and that may have imported modules."""
        modules = [sys.modules.get(name) for name in set(sys.modules) - self._modules]
        self._modules = set(sys.modules)
        files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
        imported = (Path(file) for file in files if isinstance(file, str) and code.is_users(file))
        self._add((*read, *imported))
        self._stamps = {path: was for path, was in self._stamps.items() if _stamp(path) == was}
        here = Path.cwd()  # so that a project can move
        return {
            str(path.relative_to(here) if path.is_relative_to(here) else path): self._digest(path)
            for path in self._stamps
        }

    def changed(self, recorded: Mapping[str, str]) -> list[str]:
        present = (name for name in recorded if Path(name).exists())
        return [name for name in present if self._digest(Path(name).absolute()) != recorded[name]]

    def _add(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if (real := path.resolve()) in self._skipped:
                continue
            self._skipped.add(real)
            is_output = self._out.is_relative_to(real) or real.is_relative_to(self._out)
            if is_output or not os.access(real, os.R_OK):
                continue
            stamp, now = _stamp(path), time.time_ns()
            if not any(self._started <= changed <= now for _, changed in stamp):
                self._stamps[path.absolute()] = stamp

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = digest_file(path)
        return self._digests[path]


def _stamp(root: Path) -> Stamp:
    return tuple((details.st_size, details.st_ctime_ns) for _, details in walk(root))
