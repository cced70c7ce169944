"""Finds the rows and labels of each split in an `.npz` file."""

import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

MAX_BYTES = 4_000_000_000
SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "holdout"),
}
_PART_WORDS = {
    "x": ("x", "images", "image", "imgs", "data", "features", "inputs"),
    "y": ("y", "labels", "label", "targets", "target"),
}
# Spellings without case or separators, such as xtrain and trainimages.
_NAMES = {
    (split, part): [
        name
        for word in words
        for prefix in (*prefixes, *[""] * (split == "train"))
        for name in (word + prefix, prefix + word)
    ]
    for split, prefixes in SPLIT_WORDS.items()
    for part, words in _PART_WORDS.items()
}
_DOCUMENTED = ("x_train", "y_train", "x_val", "y_val", "x_test", "y_test")


def read_pairs(path: Path) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], list[str]]:
    """`(x, y)` of each split that the file has, and the names of the arrays that were not used."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise InputError(
                f"{path.name} unpacks to {size / 1e9:.1f} GB and the limit is "
                f"{MAX_BYTES / 1e9:.0f} GB; use a sample."
            )
        require_memory(2 * size, f"Reading {path.name}", "use a sample")
        with np.load(path, allow_pickle=False) as file:
            chosen = _choose(file.files, path)
            pairs = {split: (file[x], file[y]) for split, (x, y) in chosen.items()}
            return pairs, [key for key in file.files if key not in sum(chosen.values(), ())]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError) as error:
        raise InputError(
            f"Cannot read {path.name} ({error}); save plain arrays with numpy.savez."
        ) from None


def _choose(keys: list[str], path: Path) -> dict[str, tuple[str, str]]:
    found = defaultdict(list)
    for key in keys:
        for place, names in _NAMES.items():
            if re.sub(r"[\W_]", "", key.lower()) in names:
                found[place].append(key)
    chosen = {}
    for split in SPLIT_WORDS:
        x, y = (_one_of(found[split, part], path) for part in _PART_WORDS)
        if x and y:
            chosen[split] = x, y
        elif x or y or split == "train":
            raise InputError(
                f"{path.name} holds {', '.join(keys) or 'nothing'}; it needs x and y, or x_train "
                "and y_train, and both x and y of any other split."
            )
    return chosen


def _one_of(keys: list[str], path: Path) -> str | None:
    for preferred in (_DOCUMENTED, ("x", "y")):
        keys = [key for key in keys if key.lower() in preferred] or keys
    if len(keys) > 1:
        raise InputError(
            f"{path.name} holds both {keys[0]} and {keys[1]}, and either could be meant; keep one."
        )
    return keys[0] if keys else None
