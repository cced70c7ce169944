"""Output folders: checked before work starts, and never left with a half-written file."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jaxsec.errors import InputError

STAGING = ".jaxsec-"
EXPORTS = (
    "poison.npz",
    "poison.csv",
    "screened-poison.npz",
    "splits.npz",
    "triggered.npz",
    "weights.npz",
    "poison-images",
    "triggered-images",
    "candidates.jsonl",
    "best.npz",
)
# report.json marks a finished run, so it is the first to go and the last to be written.
RUN_FILES = ("report.json", "report.html", *EXPORTS)
# Recovered training text is readable by its owner only, from the moment that the file exists.
PRIVATE_FILES = ("candidates.jsonl",)


def check(out: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Raise an `InputError` if a run could not be saved in `out`. Nothing is created."""
    folder = Path(out).absolute()
    try:
        nearest = next(
            path for path in (folder, *folder.parents) if path.exists() or path.is_symlink()
        )
        with tempfile.TemporaryDirectory(prefix=STAGING, dir=nearest):
            pass
    except OSError as error:
        raise InputError(
            f"Cannot write to {out} ({error.strerror}); choose another folder."
        ) from None
    taken = [name for name in (*RUN_FILES, "sweep.json") if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(
            f"{out} already holds {taken[0]}; choose another folder, or overwrite it with "
            "--overwrite."
        )


def write(out: str | os.PathLike[str], files: dict[str, bytes], *, overwrite: bool = False) -> None:
    """Write every file in full, and only then move them into place, in order."""
    check(out, overwrite=overwrite)
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        new, old = Path(staging, "new"), Path(staging, "old")
        for name, content in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).touch(0o600 if name in PRIVATE_FILES else 0o666)
            with _synced(new / name) as file:
                file.write(content)
        old.mkdir()
        moves = [
            (folder / name, old / name) for name in RUN_FILES if os.path.lexists(folder / name)
        ]
        tops = dict.fromkeys(Path(name).parts[0] for name in files)
        _move_all(moves + [(new / name, folder / name) for name in tops])


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All of them or, after an error or Ctrl-C, none."""
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            undo.callback(_move_back, source, destination)
            source.replace(destination)
        undo.pop_all()


def _move_back(source: Path, destination: Path) -> None:
    if not os.path.lexists(source):
        destination.replace(source)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write that appears at `path` whole, or not at all."""
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=path.parent) as staging:
        with _synced(Path(staging, path.name)) as file:
            yield file
        Path(staging, path.name).replace(path)


@contextlib.contextmanager
def _synced(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
