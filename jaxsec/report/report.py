"""The one Report that every evaluation returns."""

import dataclasses
import html
import io
import json
import math
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

import jaxsec
from jaxsec.errors import InputError, in_brief
from jaxsec.report import folder as folders
from jaxsec.report.blocks import Section
from jaxsec.report.gate import Decision, Evidence
from jaxsec.report.rows import Row, aligned, flat, read_csv

FORMAT_VERSION = 1
_NOT_IN_JSON = "arrays", "texts", "files", "models", "folder", "inputs"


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
      folder: where it was loaded from, or where a sweep keeps its table.
      inputs: the files and folders that its data came from. They are not saved.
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
            return read_csv(self.folder / "table.csv")
        clean = [self.controls["clean"]] if "clean" in self.controls else []
        results = [*clean, *self.details.get("results", ()), *self.details.get("methods", ())]
        if screened := self.details.get("screened"):
            results = [result | {"screened": False} for result in results]
            results += [result | {"screened": True} for result in screened]
        return aligned(list(map(flat, results)))

    def to_json(self) -> str:
        """Everything but the exports and the models, as strict JSON: NaN becomes null."""
        fields = {name: value for name, value in vars(self).items() if name not in _NOT_IN_JSON}
        return json.dumps(_plain({"format_version": FORMAT_VERSION, **fields}), indent=1)

    def to_html(self) -> str:
        """One self-contained page."""
        from jaxsec.report.html import render

        return render(self)

    def save(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write `report.json`, `report.html` and the exports into the folder `out`."""
        files = {name: text.encode() for name, text in self.texts.items()} | self.files
        for name, arrays in self.arrays.items():
            archive = io.BytesIO()
            np.savez_compressed(archive, allow_pickle=False, **arrays)
            files[f"{name}.npz"] = archive.getvalue()
        files["report.html"] = self.to_html().encode()
        files["report.json"] = self.to_json().encode()
        folders.write(out, files, overwrite=overwrite)

    @classmethod
    def load(cls, place: str | os.PathLike[str]) -> Self:
        """A saved report with its exports, from its folder or its `report.json`."""
        path = Path(place, "report.json") if Path(place).is_dir() else Path(place)
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("format_version")) != FORMAT_VERSION:
                raise InputError(f"{path} has format {version}; upgrade jaxsec to read it.")
            fields["sections"] = list(map(Section.from_json, fields["sections"]))
            return cls(**fields, **_exports(path.parent), folder=path.parent.absolute())
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError, BadZipFile) as e:
            raise InputError(
                f"Cannot read {path} and its exports ({in_brief(e)}); give a folder "
                "that jaxsec wrote."
            ) from None


def _exports(folder: Path) -> dict[str, Any]:
    arrays, texts = {}, {}
    files: dict[str, bytes] = {}
    for path in filter(Path.exists, (folder / name for name in folders.EXPORTS)):
        if path.is_dir():
            pictures = sorted(path.rglob("*.png"))
            files |= {file.relative_to(folder).as_posix(): file.read_bytes() for file in pictures}
        elif path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                arrays[path.stem] = dict(archive)
        else:
            texts[path.name] = path.read_bytes().decode()
    return {"arrays": arrays, "texts": texts, "files": files}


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
