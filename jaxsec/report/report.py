"""The one Report that every evaluation returns."""

import dataclasses
import html
import io
import json
import math
import os
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

import jaxsec
from jaxsec.errors import InputError, in_brief
from jaxsec.report import listing, unlisted
from jaxsec.report.blocks import Section
from jaxsec.report.folder import Folder, claimed
from jaxsec.report.gate import Decision, Evidence
from jaxsec.report.rows import Row, aligned, flat, read_csv

FORMAT_VERSION = 1
_NOT_IN_JSON = "arrays", "texts", "files", "models", "folder", "inputs", "table"
_UNREADABLE = OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, BadZipFile


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")}
    return {"jaxsec": jaxsec.__version__, "python": platform.python_version(), **libraries}


@dataclasses.dataclass(frozen=True)
class Report:
    """What an evaluation found, how it looked, and what it made.

    Attributes:
      kind: which evaluation this is.
      finding: the result in a sentence.
      metrics: the headline figures. Rates are fractions.
      controls: what those figures should be compared with.
      details: every measurement behind them.
      statuses: for each stage, how many of its loops ended in each way.
      configuration: the data, the model and the search as it was run.
      timings: wall-clock seconds, compilation included.
      notes: cautions, and how the input was read.
      sections: the page.
      arrays: saved as `NAME.npz`.
      texts, files: saved under their own names.
      models: what was trained, for use in Python. They are not saved.
      folder: where it was loaded from, or where a sweep saved it.
      inputs: the files and folders that its data came from. `save` replaces none of them, and
        makes nothing more readable than they are. With none, only the owner can read what it saves.
      table: for a sweep, the file of each part of its table, by the name that it is saved under.
    """

    kind: str
    finding: str
    metrics: dict[str, Any]
    controls: dict[str, Any]
    details: dict[str, Any]
    statuses: dict[str, dict[str, int]]
    configuration: dict[str, Any]
    timings: dict[str, float]
    notes: list[str]
    versions: dict[str, str] = dataclasses.field(default_factory=_versions)
    sections: list[Section] = dataclasses.field(default_factory=list)
    arrays: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    models: dict[str, Any] = dataclasses.field(default_factory=dict)
    folder: Path | None = None
    inputs: tuple[Path, ...] = ()
    table: dict[str, Path] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Report {self.kind}: {self.finding}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's stay apart.
        page, style = html.escape(self.to_html()), "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox title="jaxsec report" style="{style}" srcdoc="{page}"></iframe>'

    @property
    def damage(self) -> float | None:
        """The headline as a fraction, where higher is worse; None if the run cannot say."""
        return self.metrics.get("damage")

    def gate(self, limit: float, harm: str | None = None) -> Decision:
        """The release gate's outcome at `limit`, and its reason in a line.

        `harm` names a harm that has a gate of its own, such as leakage's `"membership"`.
        """
        figures = self.metrics if harm is None else self.metrics.get(harm) or {}
        return Evidence.from_metrics(figures).decide(limit, harm or "damage")

    def passes(self, limit: float, harm: str | None = None) -> bool:
        """Whether the run is sound, and the whole of the damage's interval is within `limit`."""
        return self.gate(limit, harm).outcome == "passed"

    def rows(self) -> list[Row]:
        """A flat row for each method and setting, or each row of a sweep, with the same keys."""
        if self.kind == "sweep" and self.folder:
            if not self.table:
                raise InputError(f"The sweep's table is not in {self.folder}; run the sweep again.")
            return read_csv(list(self.table.values()))
        clean = [self.controls["clean"]] if "clean" in self.controls else []
        results = [*clean, *self.details.get("results", ()), *self.details.get("methods", ())]
        if screened := self.details.get("screened"):
            results = [result | {"screened": False} for result in results]
            results += [result | {"screened": True} for result in screened]
        return aligned(list(map(flat, results)))

    def to_json(self) -> str:
        """Everything but the exports and the models, as strict JSON: NaN becomes null."""
        return self._json()

    def _json(self, **more: Any) -> str:
        fields = {name: value for name, value in vars(self).items() if name not in _NOT_IN_JSON}
        return json.dumps(_plain({"format_version": FORMAT_VERSION, **fields, **more}), indent=1)

    def to_html(self) -> str:
        """One self-contained page."""
        from jaxsec.report.html import render

        return render(self)

    def save(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write `report.json`, `report.html` and the exports into the folder `out`.

        With `overwrite`, the files that an earlier run there listed are replaced, and no others.
        """
        with claimed(
            out, overwrite=overwrite, inputs=self.inputs, private=not self.inputs
        ) as folder:
            self.save_in(folder)

    def save_in(self, folder: Folder) -> None:
        """As `save`, into a folder that has been held since before the work began."""
        exports: dict[str, Mapping[str, bytes | Path]] = {
            "arrays": {f"{name}.npz": _archive(arrays) for name, arrays in self.arrays.items()},
            "texts": {name: text.encode() for name, text in self.texts.items()},
            "files": self.files,
            "table": self.table,
        }
        files = {name: content for part in exports.values() for name, content in part.items()}
        if taken := files.keys() & {listing.REPORT, listing.PAGE, listing.MANIFEST}:
            raise InputError(f"An export is named {taken.pop()}; give it another name.")
        files[listing.PAGE] = self.to_html().encode()
        # This marks a finished run, so it is the last to arrive.
        names = {field: list(part) for field, part in exports.items() if part}
        files[listing.REPORT] = self._json(exports=names).encode()
        at_home = self.table and self.folder and self.folder.resolve() == folder.path.resolve()
        folder.reading(self.inputs).write(files, checkpoints=not at_home)

    @classmethod
    def load(cls, place: str | os.PathLike[str]) -> Self:
        """A saved report with its exports, from its folder or its `report.json`."""
        path = Path(place, listing.REPORT) if Path(place).is_dir() else Path(place)
        folder = path.parent.absolute()
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("format_version")) != FORMAT_VERSION:
                raise InputError(f"{path} has format {version}; upgrade jaxsec to read it.")
            names = listing.exports(folder, fields)
            if fields.pop("exports", None) is None and unlisted.made_by_hand(fields):
                names = unlisted.any_export(folder)
            fields["sections"] = list(map(Section.from_json, fields["sections"]))
            return cls(**fields, **_exports(folder, names), folder=folder)
        except InputError:
            raise
        except _UNREADABLE as error:
            raise InputError(
                f"Cannot read {path} and its exports ({in_brief(error)}); give a folder "
                "that jaxsec wrote."
            ) from None


def _archive(arrays: dict[str, Any]) -> bytes:
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def _unarchived(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def _exports(folder: Path, names: dict[str, list[str]]) -> dict[str, Any]:
    def present(field: str) -> list[tuple[str, Path]]:
        # A report is often shared without its exports.
        return [(name, folder / name) for name in names.get(field, ()) if (folder / name).is_file()]

    return {
        "arrays": {name.removesuffix(".npz"): _unarchived(at) for name, at in present("arrays")},
        "texts": {name: path.read_bytes().decode() for name, path in present("texts")},
        "files": {name: path.read_bytes() for name, path in present("files")},
        "table": dict(present("table")),
    }


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
