"""Writes that happen whole or not at all, even if the process is killed."""

import contextlib
import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from jaxsec.errors import InputError
from jaxsec.report.listing import HIDDEN, is_inside

NEW, _OLD, _JOURNAL = "new", "old", "journal.json"
_LOCK, _STAGED = f"{HIDDEN}lock", HIDDEN + "?" * 8


def make_folders(root: Path, name: str, mode: int) -> None:
    """The folders above `root/name`, open to those who may read files of `mode`."""
    for parent in reversed(Path(name).parents[:-1]):
        (root / parent).mkdir(mode | (mode & 0o444) >> 2, exist_ok=True)


@contextlib.contextmanager
def created(path: Path, mode: int) -> Iterator[BinaryIO]:
    """A new file that has `mode` from its first moment, and is on the disk when the block ends."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden place for new files. They go under `NEW`, and `swap` moves them into `folder`."""
    stage = Path(tempfile.mkdtemp(prefix=HIDDEN, dir=folder))
    try:
        (stage / NEW).mkdir()
        yield stage
    finally:
        if not (stage / _JOURNAL).exists():  # else it holds old files, for `recover` to put back
            shutil.rmtree(stage, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: Path, mode: int) -> Iterator[BinaryIO]:
    """A file to write that appears at `path` whole, or not at all."""
    with tempfile.TemporaryDirectory(prefix=HIDDEN, dir=path.parent) as stage:
        with created(Path(stage, path.name), mode) as file:
            yield file
        Path(stage, path.name).replace(path)


def swap(stage: Path, leaving: Sequence[str], arriving: Sequence[str], mode: int) -> None:
    """In the folder above `stage`, exchange the files `leaving` for the staged ones, in order."""
    folder = stage.parent
    try:
        with replacing(stage / _JOURNAL, 0o600) as journal:
            journal.write(json.dumps([leaving, arriving]).encode())
        _move(folder, stage / _OLD, leaving, mode)
        _move(stage / NEW, folder, arriving, mode)
        (stage / _JOURNAL).unlink()
    finally:
        _undo(stage)


def recover(folder: Path) -> None:
    """Undo a swap that a kill cut short, and remove what was being written."""
    for stage in list(folder.glob(f"{HIDDEN}*")):
        if stage.is_dir() and not stage.is_symlink():
            _undo(stage)
            if stage.match(_STAGED):
                shutil.rmtree(stage, ignore_errors=True)


def _undo(stage: Path) -> None:
    if not os.path.lexists(stage / _JOURNAL):
        return
    folder, (leaving, arriving) = stage.parent, json.loads((stage / _JOURNAL).read_bytes())
    for name in *leaving, *arriving:
        if not all(is_inside(stage, f"{part}/{name}") for part in (NEW, _OLD)):
            raise InputError(f"{stage / _JOURNAL} is damaged; remove {stage}.")
    arrived = [n for n in arriving if not (stage / NEW / n).exists() and (folder / n).exists()]
    left = [name for name in leaving if (stage / _OLD / name).exists()]
    _move(folder, stage / NEW, [name for name in arrived if is_inside(folder, name)], 0o600)
    _move(stage / _OLD, folder, [name for name in left[::-1] if is_inside(folder, name)], 0o600)
    (stage / _JOURNAL).unlink()


def _move(source: Path, destination: Path, names: Iterable[str], mode: int) -> None:
    """Folders are made as needed, and go when the last file leaves them."""
    destination.mkdir(exist_ok=True)
    emptied: set[Path] = set()
    for name in names:
        make_folders(destination, name, mode)
        (source / name).replace(destination / name)
        emptied.update(Path(name).parents[:-1])
    for parent in sorted(emptied, reverse=True):
        with contextlib.suppress(OSError):
            (source / parent).rmdir()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Raise `BlockingIOError` if another run holds `folder`. A lock ends with its process."""
    path, flags = folder / _LOCK, os.O_RDWR | os.O_CREAT
    if sys.platform == "win32":
        try:
            descriptor = os.open(path, flags | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            raise BlockingIOError from None
        with os.fdopen(descriptor):
            yield
        return
    import fcntl

    with os.fdopen(os.open(path, flags | os.O_NOFOLLOW, 0o666)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):  # it has no locks
                raise
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))):
            raise BlockingIOError  # its holder removed it just now, and another may have a new one
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
