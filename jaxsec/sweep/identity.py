"""What makes two sweeps the same work, so that a rerun resumes only that."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxsec.errors import InputError
from jaxsec.sweep import format_1
from jaxsec.sweep.digests import Digester
from jaxsec.sweep.files import Watch, digest_file, named_by

_DATA, _GRID, _CODE = "data or settings", "grid", "code"
# A run may change the values that it was given, as by fitting an estimator or filling a cache. For
# each folder, this has the digests that the last run there left, and those that it began with.
_LEFT_BY_RUNS: dict[Path, list[tuple[str, str]]] = {}


@dataclasses.dataclass(frozen=True)
class Command:
    """The inputs of `jaxsec sweep`.

    Attributes:
      settings: its name and its options.
      files: all the files and folders that those lead to, the user's modules included.
      revisions: each model that comes from the hub, with its commit.
      texts: the strings in the user's modules, which may name files that they read.
      in_format_1: the files that format 1 would have digested.
    """

    settings: dict[str, Any]
    files: list[Path]
    revisions: list[str]
    texts: list[str]
    in_format_1: list[Path]


class Work:
    """Calling `function` with `inputs` over `grid`, into the folder `out`.

    Attributes:
      identity: digests, under the words that a refusal uses for them.
      sources: the files and folders that the inputs come from.
      private: whether some of the data comes from no file.
    """

    def __init__(self, function: Callable[..., Any], inputs: Any, grid: Any, out: Path) -> None:
        importlib.invalidate_caches()
        self._function, self._inputs, self._grid, self._out = function, inputs, grid, out.resolve()
        self._values, seen = self._digest_values()
        for part, (left, began) in enumerate(_LEFT_BY_RUNS.get(self._out, ())):
            if self._values[part] == left:
                self._values[part] = began
        files, self._unrecorded = seen.files, seen.reached
        self.private = seen.from_memory or not (seen.files or seen.read_from)
        if isinstance(inputs, Command):
            files, self.private = inputs.files, False
            seen.texts = dict.fromkeys(inputs.texts, False)
            unseen = [str(file) for file in files if file not in inputs.in_format_1]
            self._unrecorded = [*unseen, *inputs.revisions]
        self.sources = *files, *seen.read_from
        named = named_by(seen.texts)
        self._unrecorded += [str(path) for path in named if not self._covers(path)]
        self.watch = Watch(named, self.sources, out)
        self._files = files
        self.identity: dict[str, str] = {}

    def read_files(self) -> None:
        """Completes `identity`. Large files take time, so quicker checks come first."""
        contents = {file: digest_file(file) for file in dict.fromkeys(self._files)}
        data = self._values[0], [contents[file] for file in self._files]
        digests = Digester().digest(data), Digester().digest(self._grid), self._values[1]
        self.identity = dict(zip((_DATA, _GRID, _CODE), digests, strict=True))

    def difference(self, manifest: dict[str, Any]) -> str | None:
        """Why the sweep with this manifest is not known to be the same work."""
        identity = self.identity
        if manifest["format_version"] == 1:
            inputs = self._inputs
            if isinstance(inputs, Command):
                inputs = inputs.settings | {"files": inputs.in_format_1}
            opaque: list[str] = []
            values = zip(identity, (inputs, self._grid, self._function), strict=True)
            identity = {name: format_1.digest(value, opaque) for name, value in values}
            if unknown := [*opaque, *self._unrecorded]:
                return f"is in format 1, which kept no record of {unknown[0]}"
        if changed := [
            name for name in identity if manifest["identity"].get(name) != identity[name]
        ]:
            return f"is other work: the {' and '.join(changed)} changed since it began"
        return None

    def remember(self) -> None:
        """Call after running, so that what the run itself changed does not count as a change."""
        with contextlib.suppress(InputError):
            left, _ = self._digest_values()
            _LEFT_BY_RUNS[self._out] = list(zip(left, self._values, strict=True))

    def _covers(self, path: Path) -> bool:
        return any(path.resolve() == source.resolve() for source in self.sources)

    def _digest_values(self) -> tuple[list[str], Digester]:
        seen, inputs = Digester(), self._inputs
        if isinstance(inputs, Command):
            return [seen.digest([inputs.settings, inputs.revisions]), "jaxsec"], seen
        name = getattr(self._function, "__name__", "the function")
        return [seen.digest(inputs), seen.digest(self._function, name)], seen
