"""Pretrained weights from a folder or the Hugging Face hub. No pickle is loaded, no code run."""

import json
import math
import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jaxsec.errors import InputError
from jaxsec.runtime.memory import require_memory

_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_DOWNLOADED = ["config.json", "*_config.json", "tokenizer.json", "model*.safetensors", _INDEX]
_DOWNLOADED += ["chat_template.*"]
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder `name` or, if there is none, a local copy of the hub's model of that name."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(f"{name} is a file; give the folder that holds config.json.")
    # A mistyped local path is not sent to the hub.
    if not isinstance(name, str) or name.startswith((".", "~")) or _is_in_a_folder(path):
        raise InputError(f"There is no folder {name}; give a model's folder or its hub name.")

    import huggingface_hub

    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=_DOWNLOADED, ignore_patterns="*/*"
        )
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        raise InputError(
            f"{name} is not a folder, and the hub did not supply it ({type(error).__name__}); "
            "check the name and the connection, or give a local folder."
        ) from None
    return Path(folder)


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
    import safetensors

    tensors = {}
    for path in _weight_files(Path(folder)):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                names = file.keys()
                values = sum(math.prod(file.get_slice(name).get_shape()) for name in names)
                require_memory(4 * values, f"Loading {path.name}", "use a smaller model")
                for name in names:
                    tensor = file.get_tensor(name)
                    narrow = tensor.dtype in (np.float16, ml_dtypes.bfloat16)
                    tensors[name] = tensor.astype(np.float32) if narrow else tensor
        except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read {path} ({error}); save it again in float32, float16 or bfloat16."
            ) from None
    return tensors


def _is_in_a_folder(path: Path) -> bool:
    return (
        path.is_absolute() or len(path.parts) > 2 or (len(path.parts) > 1 and path.parent.is_dir())
    )


def _weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    if (folder / _INDEX).is_file():
        shards = read_json(folder / _INDEX).get("weight_map")
        names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
        if not names or any(Path(name).name != name for name in names):
            raise InputError(f"{folder / _INDEX} must list files of its own folder; save it again.")
        return [folder / name for name in names]
    pickles = sorted(path.name for path in folder.iterdir() if path.suffix in _PICKLES)
    cause = f"has only {pickles[0]}, a pickle that could run code" if pickles else "has no weights"
    raise InputError(f"{folder} {cause}; save the model as {_WEIGHTS}.")
