"""A pretrained model's files. No pickle is loaded, and no code run."""

import contextlib
import functools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jaxsec.errors import InputError
from jaxsec.models.hub import locate as locate
from jaxsec.runtime.memory import require_memory

_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor that is read only when it is needed, so that few are in memory twice."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


def read_config(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The folder's `config.json`."""
    return read_json(Path(folder, "config.json"))


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's JSON files."""
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}; give a folder from save_pretrained.")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}); save the model again.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no JSON object; save the model again.")
    return content


def read_optional(path: Path) -> dict[str, Any]:
    """A JSON file that a model may lack."""
    return read_json(path) if path.is_file() else {}


def read_text(path: Path) -> str:
    """One of a model's text files."""
    try:
        return path.read_text("utf-8")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}); save it again in UTF-8.") from None


def read_tensors(folder: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Every tensor of the folder's safetensors files, with 16-bit floats widened to float32."""

    def widened(tensor: np.ndarray) -> np.ndarray:
        narrow = tensor.dtype in (np.float16, ml_dtypes.bfloat16)
        return tensor.astype(np.float32) if narrow else tensor

    tensors = list_tensors(Path(folder))
    require_room(tensors.values(), folder)
    return {name: widened(tensor.read()) for name, tensor in tensors.items()}


def list_tensors(folder: Path, stem: str = "model") -> dict[str, Stored]:
    """The tensors of `stem.safetensors` or its shards, as yet unread."""
    tensors = {}
    for path in _weight_files(folder, stem):
        with _opened(path) as file:
            names = file.keys()
            for name in names:
                shape = tuple(file.get_slice(name).get_shape())
                tensors[name] = Stored(shape, functools.partial(_read, path, name))
    return tensors


def require_room(tensors: Iterable[Stored], name: object) -> None:
    """Refuse tensors that will not fit in memory in float32."""
    values = sum(math.prod(tensor.shape) for tensor in set(tensors))
    require_memory(4 * values, f"Loading {name}", "use a smaller model")


def has_weights(folder: Path) -> bool:
    """Whether the folder holds a whole model's weights, in any format."""
    return any(folder.glob("model*.safetensors*")) or any(folder.glob("pytorch_model*.bin"))


def _read(path: Path, name: str) -> np.ndarray:
    # While a file is open, every page that was read of it counts towards the process's memory.
    with _opened(path) as file:
        return file.get_tensor(name)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}); save it again in float32, float16 or bfloat16."
        ) from None


def _weight_files(folder: Path, stem: str) -> list[Path]:
    whole, index = folder / f"{stem}.safetensors", folder / f"{stem}.safetensors.index.json"
    if whole.is_file():
        return [whole]
    if index.is_file():
        shards = read_json(index).get("weight_map")
        names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
        if not names or any(Path(name).name != name for name in names):
            raise InputError(f"{index} must list files of its own folder; save it again.")
        return [folder / name for name in names]
    pickles = [path.name for path in folder.iterdir() if path.suffix in _PICKLES]
    pickle = min(pickles, key=lambda name: (stem not in name, name), default=None)
    cause = f"has only {pickle}, a pickle that could run code" if pickle else "has no weights"
    raise InputError(f"{folder} {cause}; save the model as {whole.name}.")
