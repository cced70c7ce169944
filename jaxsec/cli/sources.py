"""What a command's flags say that it will read and write, worked out before any of it is loaded."""

import argparse
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxsec.errors import InputError

DATA = ("data", "auxiliary", "training_text", "holdout_text", "canaries")
_MODELS = ("model", "base", "backbone")
# Names of methods and goals, among which may be `rows:FILE` or the user's `MODULE:NAME`.
_CHOICES = ("goal", "training", "attack", "defence", "trigger", "chosen")
_FLAGS = (DATA[0], *_MODELS, *DATA[1:], *_CHOICES)  # in the order in which sweeps digest them
_MODULE = re.compile(r"(?:^|,)([\w.]+)(?<!\.py):[^\W\d][\w.]*(?![^,:])")


class Reading(NamedTuple):
    """The paths that flags name, the user's modules behind them, and the strings in those."""

    named: list[Path]
    modules: list[Path]
    texts: list[str]


def given(flags: argparse.Namespace) -> tuple[tuple[str, str], ...]:
    """The flags that could name a file, each with one of its values."""
    values = ((name, getattr(flags, name, None)) for name in _FLAGS)
    each = ((n, v) for n, value in values for v in (value if isinstance(value, list) else [value]))
    return tuple((name, value) for name, value in each if isinstance(value, str))


def paths_in(name: str, text: str, base: Path) -> list[str]:
    """The parts of a flag's value that are files or folders, as seen from the folder `base`."""
    if name in DATA:
        return [text] * (base / text).exists()
    if name in _MODELS and any((base / Path(text).expanduser()).glob("*config.json")):
        return [text]
    if name not in _FLAGS:
        return []
    parts = text.rpartition(":")[0], text.removeprefix("rows:"), *re.split("[,:=]", text)
    files = [part for part in parts if Path(part).suffix and (base / part).is_file()]
    return list(dict.fromkeys(files))


def reading(values: tuple[tuple[str, str], ...]) -> Reading:
    """From what `given` returns."""
    found = Reading([], [], [])
    for name, text in values:
        if name == "data" and is_built_in(text):
            continue
        paths = [Path(part).expanduser() for part in paths_in(name, text, Path())]
        found.named.extend(paths)
        scripts = [str(path) for path in paths if path.suffix == ".py"]
        for module in () if name in DATA else (*scripts, *_MODULE.findall(text)):
            from jaxsec.sweep.code import sources

            files, texts = sources(module)
            found.modules.extend(files)
            found.texts.extend(texts)
    return found


def is_built_in(data: str) -> bool:
    from jaxsec.data.loading import BUILT_IN

    return data in BUILT_IN


def pretrained(command: str, flags: argparse.Namespace) -> Iterator[Path | str]:
    """Each pretrained model, and an adapter's base: its folder, or its commit on the hub."""
    from jaxsec.models import hub, weights

    for name, text in given(flags):
        if name not in _MODELS or not (command == "leakage" or ("/" in text and ":" not in text)):
            continue
        revision = getattr(flags, "revision", None) if name == "model" else None
        found = {text: (folder := _settings_of(text, revision))}
        adapter = weights.read_optional(folder / "adapter_config.json")
        base = adapter.get("base_model_name_or_path")
        is_replaced = name == "model" and getattr(flags, "base", None)
        if base and not is_replaced and not weights.has_weights(folder):
            with contextlib.suppress(InputError):  # the run itself will say if it needs one
                revision = None if Path(base).is_dir() else adapter.get("revision")
                found[base] = _settings_of(base, revision)
        for model, folder in found.items():
            yield f"{model} at {commit}" if (commit := hub.commit(model, folder)) else folder


class _Located(Exception):
    """Stops a download before the weights, which the run fetches once it has checked the rest."""


def _settings_of(model: str, revision: str | None) -> Path:
    from jaxsec.models import hub

    def stop(folder: Path) -> None:
        raise _Located(folder)

    try:
        return hub.locate(model, revision=revision, check=stop)
    except _Located as located:
        return located.args[0]


def expected_exports(command: str, flags: argparse.Namespace) -> list[str]:
    """Those that are known before the work. Any other is checked when the run is saved."""
    if command == "leakage":
        searches = flags.auxiliary or flags.demo
        return ["candidates.jsonl"] * bool(searches) + ["records.csv"] * bool(flags.training_text)
    if command == "backdoor":
        arrays = "poison", "splits", "trigger", "triggered", "weights"
        return ["manifest.json", *(f"{name}.npz" for name in arrays)]
    if command == "poison":
        is_table = Path(flags.data).is_file() and Path(flags.data).suffix.lower() != ".npz"
        screened = ["screened-poison.npz"] * bool(getattr(flags, "screens", None))
        return ["poison.npz", "splits.npz", *["poison.csv"] * is_table, *screened]
    return []
