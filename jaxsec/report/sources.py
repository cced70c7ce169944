"""The files that a run reads. Its output replaces none of them, and is no more readable."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxsec.errors import InputError

OWNER_ONLY, _GROUP_TOO, EVERYONE = 0o600, 0o660, 0o666


def walk(root: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """`root` and all that a reader could find under it, in order. Hidden files are left out."""
    waiting, entered = [root], set()
    while waiting:
        if not (path := waiting.pop()).exists():
            continue
        yield path, (details := path.stat())
        if stat.S_ISDIR(details.st_mode) and _file_id(details) not in entered:
            entered.add(_file_id(details))
            if os.access(path, os.R_OK | os.X_OK):
                waiting += sorted((p for p in path.iterdir() if p.name[0] != "."), reverse=True)


def _file_id(details: os.stat_result) -> tuple[int, int]:
    """The same under any spelling of a path, and through any link."""
    return details.st_dev, details.st_ino


class Sources:
    """What the inputs of a run mean for its output folder `out`, which need not exist yet."""

    def __init__(self, paths: Iterable[Path], out: Path) -> None:
        place = out.resolve()
        self._around = [path for path in (place, *place.parents) if path.exists()]
        around = {_file_id(path.stat()) for path in self._around}
        self._found: dict[tuple[int, int], os.stat_result] = {}
        self._targets: set[Path] = set()
        self._missing = False
        for root in dict.fromkeys(map(Path, paths)):
            self._missing |= not root.exists()
            for path, details in walk(root):
                if stat.S_ISDIR(details.st_mode) and _file_id(details) in around:
                    raise InputError(
                        f"{out} is inside the input {root}, and would be read as a part of it; "
                        "choose another folder."
                    )
                self._found[_file_id(details)] = details
                if path == root or path.is_symlink():
                    self._targets.add(path.resolve())

    def __contains__(self, path: Path) -> bool:
        return path.exists() and _file_id(path.stat()) in self._found

    def mode(self, group: int) -> int:
        """The widest mode at which a new file of `group` gains no reader over any input."""
        if self._missing:
            return OWNER_ONLY
        # A closed folder guards an input too, unless it also holds the output.
        guards = {folder for path in self._targets for folder in path.parents} - set(self._around)
        guards |= self._targets
        every = *self._found.values(), *(path.stat() for path in guards)
        mode = min((_readers(details, group) for details in every), default=EVERYONE)
        # Under an access control list, the group's bits are only a mask for its entries.
        return OWNER_ONLY if any(map(_has_access_list, guards)) else mode


def _readers(details: os.stat_result, group: int) -> int:
    needed = stat.S_IXOTH if stat.S_ISDIR(details.st_mode) else stat.S_IROTH
    if not details.st_mode & needed << 3:
        return OWNER_ONLY
    if details.st_mode & needed:
        return EVERYONE
    return _GROUP_TOO if details.st_gid == group else OWNER_ONLY


def _has_access_list(path: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except (AttributeError, OSError):
        return False
