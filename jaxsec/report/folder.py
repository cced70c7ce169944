"""An output folder: one run at a time holds it, and replaces only what an earlier run listed."""

import contextlib
import dataclasses
import functools
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxsec.errors import InputError
from jaxsec.report import atomic, listing
from jaxsec.report.sources import OWNER_ONLY, Sources

# Recovered training text is its owner's alone, whoever can read the inputs.
PRIVATE_FILES = ("candidates.jsonl",)
NEXT_SWEEP = f"{listing.HIDDEN}next"


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder that `claimed` holds.

    Attributes:
      overwrite: whether an earlier run in it may be replaced.
      inputs: the files and folders that the run reads.
      private: whether some of its data came from memory, so that only the owner may read its files.
    """

    path: Path
    overwrite: bool
    inputs: tuple[Path, ...] = ()
    private: bool = False

    @functools.cached_property
    def sources(self) -> Sources:
        """Raises an `InputError` if this folder is inside an input."""
        return Sources(self.inputs, self.path)

    def reading(self, inputs: Iterable[Path]) -> "Folder":
        """This folder, for a run that reads `inputs` too."""
        known = {path.resolve() for path in self.inputs}
        more = tuple(path for path in map(Path, inputs) if path.resolve() not in known)
        return dataclasses.replace(self, inputs=self.inputs + more) if more else self

    def check(self, names: Iterable[str] = (), *, checkpoints: bool = True) -> list[str]:
        """The earlier run's files, or an `InputError` if `names` could not take their place.

        Without `checkpoints`, a sweep's manifest, chunks and cells stay where they are.
        """
        leaving = listing.owned(self.path, checkpoints=checkpoints)
        ours = set(leaving)
        wanted = listing.REPORT, listing.PAGE, *names
        for path in (self.path / name for name in (*leaving, *wanted)):
            if path in self.sources:
                raise InputError(
                    f"{path} is an input of this run, and would be replaced; choose another folder."
                )
        for name in wanted:
            if obstacle := self._in_the_way(name, ours):
                raise InputError(
                    f"{obstacle} is in the way, and no run in {self.path} lists it as its own; "
                    "move it, or choose another folder."
                )
        if leaving and not self.overwrite:
            raise InputError(
                f"{self.path} already holds a run; choose another folder, or replace it with "
                "--overwrite."
            )
        return leaving

    def mode(self) -> int:
        """The mode of new files, before the umask."""
        if self.private:
            return OWNER_ONLY
        with atomic.staging(self.path) as stage:  # which shows the group that new files get
            return self.sources.mode(stage.stat().st_gid)

    def write(self, files: Mapping[str, bytes | Path], *, checkpoints: bool = True) -> None:
        """Write every file in full, and only then exchange them for the earlier run's.

        A `Path` is copied, or moved if it lies in one of this folder's staging places.
        """
        mode = self.mode()
        with atomic.staging(self.path) as stage:
            new = stage / atomic.NEW
            for name, content in files.items():
                if not listing.is_inside(new, name):
                    raise InputError(f"An export is named {name!r}; give a path inside the folder.")
                atomic.make_folders(new, name, mode)
                if isinstance(content, Path) and self._stages(content):
                    content.replace(new / name)
                    continue
                with atomic.created(
                    new / name, OWNER_ONLY if name in PRIVATE_FILES else mode
                ) as to:
                    if isinstance(content, bytes):
                        to.write(content)
                    else:
                        with content.open("rb") as file:
                            shutil.copyfileobj(file, to)
            self.commit(stage, list(files), mode, checkpoints=checkpoints)

    def commit(
        self, stage: Path, names: Sequence[str], mode: int, *, checkpoints: bool = True
    ) -> None:
        """Exchange the earlier run's files for the complete ones in `stage`."""
        atomic.swap(stage, self.check(names, checkpoints=checkpoints), names, mode)
        if checkpoints:
            shutil.rmtree(self.path / NEXT_SWEEP, ignore_errors=True)

    def _stages(self, path: Path) -> bool:
        inside = path.is_relative_to(self.path)
        return inside and path.relative_to(self.path).parts[0].startswith(listing.HIDDEN)

    def _in_the_way(self, name: str, ours: set[str]) -> Path | None:
        for step in (*reversed(Path(name).parents[:-1]), Path(name)):
            path = self.path / step
            if step.as_posix() in ours or not os.path.lexists(path):
                return None
            if step == Path(name) or path.is_symlink() or not path.is_dir():
                return path
        return None


@contextlib.contextmanager
def claimed(
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
    private: bool = False,
) -> Iterator[Folder]:
    """Hold `out` for the length of a block. Folders made for it go again if they stay empty."""
    folder = Folder(Path(out), overwrite, tuple(map(Path, inputs)), private)
    _ = folder.sources  # refuses a folder inside an input, before it is made
    with contextlib.ExitStack() as stack:
        try:
            upwards = folder.path.absolute(), *folder.path.absolute().parents
            for path in reversed(list(itertools.takewhile(lambda p: not p.exists(), upwards))):
                stack.callback(_remove_if_empty, path)
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(atomic.locked(folder.path))
        except BlockingIOError:
            raise InputError(
                f"Another run is writing to {out}; wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {out} ({error.strerror}); choose another folder."
            ) from None
        atomic.recover(folder.path)
        yield folder


def _remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()
