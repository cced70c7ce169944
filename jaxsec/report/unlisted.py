"""Folders from version 0.1 list no exports, so the list is worked out from their reports."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import numpy as np

_IMAGES = {"poison-images": "poison.npz", "triggered-images": "triggered.npz"}
_ARRAYS = "poison", "screened-poison", "splits", "triggered", "weights", "best"


def made_by_hand(report: dict[str, Any]) -> bool:
    """Whether a program built this report itself, so that it shows nothing of its exports."""
    return ("chunks" if report["kind"] == "sweep" else "key") not in report["configuration"]


def any_export(folder: Path) -> dict[str, list[str]]:
    """All that version 0.1 would load. It is read, but never taken to be the run's own."""
    images = (path for name in _IMAGES for path in sorted((folder / name).rglob("*.png")))
    return {
        "arrays": [f"{name}.npz" for name in _ARRAYS],
        "texts": ["poison.csv", "candidates.jsonl"],
        "files": [path.relative_to(folder).as_posix() for path in images],
    }


def written_without_a_list(folder: Path, report: dict[str, Any]) -> dict[str, list[str]]:
    """The exports that the report shows its run to have written."""
    metrics, configuration = report["metrics"], report["configuration"]
    match None if made_by_hand(report) else report["kind"]:
        case "poison":
            screened = ["screened-poison.npz"] * ("screened" in metrics)
            is_table = any(" and poison.csv." in section["text"] for section in report["sections"])
            return {
                "arrays": ["poison.npz", *screened, "splits.npz"],
                "texts": ["poison.csv"] * is_table,
            }
        case "backdoor":
            classes = set(map(str, configuration["classes"]))
            return {
                "arrays": ["poison.npz", "splits.npz", "triggered.npz", "weights.npz"],
                "files": [name for top in _IMAGES for name in _images(folder, top, classes)],
            }
        case "leakage":
            return {"texts": ["candidates.jsonl"]}
        case "sweep":
            has_best = bool(configuration["points"]) and metrics["highest"] is not None
            return {"arrays": ["best.npz"] * has_best, "table": ["table.csv"]}
    return {}


def _images(folder: Path, top: str, classes: set[str]) -> list[str]:
    """Each row of the matching archive has one image, `CLASS/INDEX.png`, if its rows are uint8."""
    try:
        with np.load(folder / _IMAGES[top], allow_pickle=False) as archive:
            indices = archive["index"].tolist() if archive["x"].dtype == np.uint8 else []
            labels = archive["y"].reshape(len(archive["index"]), -1)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return []
    allowed = {
        f"{index:06}.png": set(map(str, label)) if len(label) == 1 else classes
        for index, label in zip(indices, labels.tolist(), strict=False)
    }
    return [
        path.relative_to(folder).as_posix()
        for path in sorted((folder / top).glob("*/*.png"))
        if unquote(path.parent.name.removesuffix("%")) in allowed.get(path.name, ())
    ]
