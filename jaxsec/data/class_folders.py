"""Which folders are splits and which are classes."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from jaxsec.data.npz import SPLIT_WORDS
from jaxsec.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".ppm", ".pgm", ".pbm"}
_RUN_MARKS = {"report.json", "sweep.json"}
_FILLER = "(?:set|data|dataset|images?|imgs?|split)?"


class _Folder(NamedTuple):
    path: Path
    images: list[Path]  # directly inside
    folders: list["_Folder"]  # those with images somewhere below

    def all_images(self) -> list[Path]:
        return sorted([*self.images, *(p for child in self.folders for p in child.all_images())])


def labelled_files(root: Path) -> tuple[dict[str, dict[Path, str]], list[str]]:
    """For each split that `root` has, its images and their classes; and notes for the report."""
    top = _unwrapped(whole := _scan(root))
    splits = _splits(top) or {"train": top}
    listed = {split: _classes(_unwrapped(folder)) for split, folder in splits.items()}
    notes = []
    if top not in splits.values():
        read = ", ".join(f"{folder.path.name}/ as {split}" for split, folder in splits.items())
        notes.append(f"The folders were read as splits: {read}.")
    used = {path for files in listed.values() for path in files}
    if unused := [path for path in whole.all_images() if path not in used]:
        notes.append(
            f"{len(unused):,} images are in no class folder of a split and were left out, such as "
            f"{unused[0].relative_to(root).as_posix()}."
        )
    return listed, notes


def _scan(path: Path, above: tuple[Path, ...] = ()) -> _Folder:
    entries = sorted(p for p in path.iterdir() if not p.name.startswith((".", "__MACOSX")))
    if any(entry.name in _RUN_MARKS for entry in entries):
        # A run's own pictures are in folders such as poison-images/. It may share a class's folder.
        entries = [entry for entry in entries if not entry.name.endswith("-images")]
    above = (*above, path.resolve())
    images = [entry for entry in entries if entry.suffix.lower() in _SUFFIXES]
    others = (entry for entry in entries if entry.suffix.lower() not in _SUFFIXES)
    folders = (_scan(p, above) for p in others if p.is_dir() and p.resolve() not in above)
    return _Folder(path, images, [child for child in folders if child.images or child.folders])


def _unwrapped(folder: _Folder) -> _Folder:
    """Archives often unpack to a folder within a folder."""
    while len(folder.folders) == 1 and (only := folder.folders[0]).folders and not only.images:
        if len(only.folders) == 1 and only.folders[0].images and only.path.name != folder.path.name:
            break  # one class, whose pictures are a level down
        folder = only
    return folder


def _split_named(name: str) -> str | None:
    words = re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower())
    named = [
        split
        for split, spellings in SPLIT_WORDS.items()
        if any(re.fullmatch(f"(?:{'|'.join(spellings)}){_FILLER}", word) for word in words)
    ]
    return named[0] if len(named) == 1 else None


def _splits(top: _Folder) -> dict[str, _Folder]:
    """Empty if the folders are classes. A class may be called `train` or `test tube`."""
    named = [(split, child) for child in top.folders if (split := _split_named(child.path.name))]
    only_splits = len(named) == len(top.folders) and len(dict(named)) > 1
    if not only_splits and not any(
        split == "train" and len(_unwrapped(child).folders) > 1 for split, child in named
    ):
        return {}
    splits: dict[str, _Folder] = {}
    for split, child in named:
        if splits.setdefault(split, child) is not child:
            raise InputError(
                f"Both {splits[split].path} and {child.path.name} could be the {split} split; "
                "join them, or move one away."
            )
    if "train" not in splits:
        raise InputError(f"{top.path} has {_listed(top.folders)} but no train/; add it.")
    others = [child for child in top.folders if child not in splits.values()]
    for other in others if "test" not in splits else ():
        if _shared_names([splits["train"], other]):
            raise InputError(
                f"{other.path} has the classes of {splits['train'].path.name}/, so it could be a "
                "split; rename it val or test, or move it away."
            )
    return {split: splits[split] for split in SPLIT_WORDS if split in splits}


def _classes(folder: _Folder) -> dict[Path, str]:
    if not folder.folders:
        raise InputError(
            f"{folder.path} has no class folders of images; use {folder.path}/CLASS/image.png."
        )
    if shared := _shared_names(folder.folders):
        raise InputError(
            f"In {folder.path}, {_listed(folder.folders)} hold the same folders "
            f"({', '.join(shared[:3])}), so they could be splits or classes; name splits train, "
            "val and test, and put each class's images directly in its folder."
        )
    return {path: child.path.name for child in folder.folders for path in child.all_images()}


def _shared_names(folders: list[_Folder]) -> list[str]:
    """The names of subfolders that recur, if there are enough of them to be classes."""
    counts = Counter(
        child.path.name
        for folder in map(_unwrapped, folders)
        if not folder.images
        for child in folder.folders
    )
    shared = [name for name, count in counts.items() if count > 1]
    return shared if len(shared) > 1 else []


def _listed(folders: list[_Folder]) -> str:
    return ", ".join(f"{folder.path.name}/" for folder in folders[:4]) + ", …" * (len(folders) > 4)
