"""The one Report that every evaluation returns."""

import dataclasses
import io
import json
import math
import os
import platform
from importlib import metadata
from typing import Any

import numpy as np

import jaxsec
from jaxsec.report import folder
from jaxsec.report.blocks import Section

FORMAT_VERSION = 1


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

    def __repr__(self) -> str:
        return f"<Report {self.kind}: {self.finding}>"

    def to_json(self) -> str:
        """Everything but the exports and the models, as strict JSON: NaN becomes null."""
        apart = "arrays", "texts", "files", "models"
        fields = {name: value for name, value in vars(self).items() if name not in apart}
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
        folder.write(out, files, overwrite=overwrite)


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
