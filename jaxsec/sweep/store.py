"""A sweep's folder: its manifest, and one file for each finished chunk."""

import contextlib
import dataclasses
import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxsec.errors import InputError
from jaxsec.report import Report, atomic, listing
from jaxsec.report.folder import NEXT_SWEEP, Folder, claimed
from jaxsec.report.listing import CELL, CHUNK, MANIFEST
from jaxsec.runtime.runner import Progress
from jaxsec.sweep import hosts
from jaxsec.sweep.chunks import FORMAT_VERSION, UNREADABLE, Chunk
from jaxsec.sweep.identity import Work

_POLL_SECONDS, _SECONDS_TO_APPEAR = 0.1, 120
_FOLDERS = [Path(pattern).parts[0] for pattern in (CHUNK, CELL)]


class Store:
    """The chunks of one sweep. Each process takes every nth of them.

    A sweep that replaces another run grows in a hidden folder, `root`, until it is whole.
    """

    def __init__(self, folder: Folder, work: Work, replaces: bool, mode: int) -> None:
        self.out, self.mode, self.replaces = folder.path, mode, replaces
        self.root = self.out / NEXT_SWEEP / atomic.NEW if replaces else self.out
        self.inputs = () if work.private else work.sources
        self.manifest: dict[str, Any] = {}
        self._folder, self._work = folder, work

    @property
    def count(self) -> int:
        return listing.chunk_count(self.manifest)

    def complete(self, run: Callable[[int], Chunk], progress: Progress | None) -> None:
        """Run this process's missing chunks, and wait for those of the others."""
        mine = range(hosts.index(), self.count, hosts.count())
        missing: list[int] = []
        hosts.gather(lambda: missing.extend(index for index in mine if not self._holds(index)))

        def run_missing() -> None:
            for done, index in enumerate(missing, len(mine) - len(missing)):
                if progress:
                    progress("Sweeping", done, len(mine))
                hosts.stop_with_the_others()
                chunk = run(index)
                files = self._work.watch.record(map(Path, chunk.record.get("files", ())))
                atomic.make_folders(self.root, CHUNK, self.mode)
                chunk = chunk._replace(record={**chunk.record, "files": files})
                chunk.save(self.root / CHUNK.format(index), self.mode)

        hosts.gather(run_missing)

    def share(self) -> Iterator[Chunk]:
        """This process's stretch of the chunks, one at a time so that memory does not grow."""
        for index in hosts.share(self.count):
            yield Chunk.load(shared(self.root / CHUNK.format(index)))

    def save_cell(self, index: int, report: Report) -> str:
        """Saves one evaluation's own report, and returns its place in the sweep's folder."""
        place, folder = CELL.format(index), self._folder
        atomic.make_folders(self.root, f"{place}/{listing.REPORT}", self.mode)
        with claimed(
            self.root / place, overwrite=True, inputs=folder.inputs, private=folder.private
        ) as cell:
            report.save_in(cell)
        return place

    def publish(self, report: Report) -> None:
        """In the first process: saves the sweep's report, and only then lets an older run go."""
        root = dataclasses.replace(self._folder, path=self.root)
        dataclasses.replace(report, folder=self.root).save_in(root)
        if self.replaces:
            self._folder.commit(self.root.parent, listing.owned(self.root)[::-1], self.mode)

    def abandon(self) -> None:
        """Drops a sweep that was to replace another run."""
        shutil.rmtree(self.out / NEXT_SWEEP, ignore_errors=True)

    def begin(self, manifest: dict[str, Any]) -> None:
        if self.replaces:
            self.abandon()
            self.root.mkdir(parents=True)
        with atomic.replacing(self.root / MANIFEST, self.mode) as file:
            file.write(json.dumps(manifest, indent=1).encode())

    def adopt(self) -> None:
        """Reads the manifest, which the first process has checked against its own work only."""
        self.manifest = json.loads(shared(self.root / MANIFEST).read_bytes())
        if hosts.index() and (difference := self._work.difference(self.manifest)):
            raise InputError(f"The sweep in {self.out} {difference}; give every host the same.")

    def _holds(self, index: int) -> bool:
        try:
            chunk = Chunk.load(self.root / CHUNK.format(index))
        except UNREADABLE:
            return False  # a damaged chunk is simply run again
        if changed := self._work.watch.changed(chunk.record.get("files", {})):
            raise _other_work(self.out, f"is other work: {changed[0]} changed since it began")
        return not chunk.ran_out_of_memory


@contextlib.contextmanager
def opened(
    out: Path,
    describe: Callable[[], Work],
    layout: Callable[[], dict[str, Any]],
    outputs: Iterable[str],
    overwrite: bool,
) -> Iterator[Store]:
    """Start a sweep in `out` with this `layout`, or find the same one there and adopt its own.

    `outputs` are the files that it will write beside its report.
    """
    works: list[Work] = []
    hosts.gather(lambda: works.append(describe()))
    work = works[0]
    options: dict[str, Any] = {"overwrite": True, "inputs": work.sources, "private": work.private}
    folder = Folder(out, **options)
    with contextlib.ExitStack() as stack:

        def claim() -> int:
            held = stack.enter_context(claimed(out, **options))
            held.check([*outputs, MANIFEST])
            return held.mode()

        mode = hosts.from_first(claim)
        hosts.gather(work.read_files)
        stack.callback(work.remember)
        replaces, resumes = hosts.from_first(lambda: _plan(folder, work, overwrite))
        store = Store(folder, work, replaces, mode)
        if resumes:
            hosts.from_first(lambda: _remove_leftovers(store.root))
        else:
            manifest = {"format_version": FORMAT_VERSION, "identity": work.identity}
            hosts.gather(lambda: manifest.update(layout()))
            hosts.from_first(lambda: store.begin(manifest))
        hosts.gather(store.adopt)
        yield store


def shared(path: Path) -> Path:
    """`path`, once the file that another process has written there can be seen from this one."""
    deadline = time.monotonic() + _SECONDS_TO_APPEAR * (hosts.count() > 1)
    while not path.exists():
        if time.monotonic() >= deadline:
            raise InputError(f"{path} has not appeared; give a folder that every host shares.")
        time.sleep(_POLL_SECONDS)
    return path


def _plan(folder: Folder, work: Work, overwrite: bool) -> tuple[bool, bool]:
    """Whether this sweep replaces another run, and whether it has begun already."""
    out = folder.path
    manifest, report = listing.stored_manifest(out), listing.stored_report(out)
    for path in (out / name for name in _FOLDERS if not manifest):
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise InputError(f"{path} exists and is not a sweep's; choose another folder.")
    if overwrite:
        return bool(manifest or report), False
    begun = listing.stored_manifest(out / NEXT_SWEEP / atomic.NEW)
    if begun and not work.difference(begun):
        return True, True
    if report and not (manifest and report["kind"] == "sweep"):
        raise _other_work(out, "is no sweep that can be resumed")
    if manifest and (version := manifest["format_version"]) not in (1, FORMAT_VERSION):
        raise InputError(f"{out / MANIFEST} has format {version}; upgrade jaxsec to resume it.")
    if manifest and (difference := work.difference(manifest)):
        raise _other_work(out, difference)
    return False, bool(manifest)


def _other_work(out: Path, difference: str) -> InputError:
    return InputError(
        f"{out} already holds a run that {difference}; choose another folder, or start again with "
        "--overwrite."
    )


def _remove_leftovers(root: Path) -> None:
    """Of writes that a kill cut short. A cell's own folder is tidied when the cell runs again."""
    atomic.recover(root)
    atomic.recover(root / _FOLDERS[0])
