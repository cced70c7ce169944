"""What a backdoor evaluation saves: arrays, pictures, a manifest, the trigger and weights."""

import json
import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsec.backdoor.setup import Setup
from jaxsec.core.dataset import Dataset, Export
from jaxsec.core.images import channels_last, image_shape
from jaxsec.experiment.loop import Trial
from jaxsec.goals.trigger import Trigger
from jaxsec.kernels.backdoor.head import Classifier
from jaxsec.report.blocks import png


class _Images(NamedTuple):
    export: Export
    position: np.ndarray  # rows of the user's input
    labels: np.ndarray  # the originals' class indices
    names: tuple[str, ...]  # of that input's files, if it had any
    replaces: bool = True


def exports_of(trial: Trial, goal: Trigger, setup: Setup) -> dict[str, dict[str, Any]]:
    """A report's `arrays`, `files` and `texts` for this trial."""
    data, edit = setup.data, trial.edit
    fresh, position = goal.rows(data, "test"), np.concatenate([s.position for s in goal.sources])
    marked = data.codec.export(fresh.x, data.classes[fresh.labels], position)
    names = data.file_names.get("train", ()), data.file_names.get("test", ())
    _, labels, index = (column[edit.origin] for column in data.train)
    sets = {
        "poison": _Images(trial.export, index, labels, names[0], edit.replaces),
        "triggered": _Images(marked, position, fresh.labels, names[1] * (setup.chosen != "given")),
    }
    arrays = {name: {**each.export.arrays, "index": each.position} for name, each in sets.items()}
    arrays["triggered"]["source"] = data.classes[fresh.labels]
    if (served := _served(trial, goal)) is not None:
        arrays["poison"]["source"] = data.classes[served]
    if goal.universal:
        arrays["trigger"] = _trigger(goal, setup)
    files: dict[str, bytes] = {}
    manifest = {name: _listed(name, each, setup, files) for name, each in sets.items()}
    text = json.dumps({"format_version": 1, **manifest}, indent=1)
    return {"arrays": arrays, "files": files, "texts": {"manifest.json": text}}


def _served(trial: Trial, goal: Trigger) -> np.ndarray | None:
    """The source class that each poison image is for, unless every image is for several."""
    if (owner := trial.export.arrays.get("chosen_row")) is not None:
        return goal.rows(trial.task.data, "test").labels[owner]
    shares = trial.info.details.get("shares", [len(trial.edit.x)])
    labels = [source.label for source in goal.sources]
    return np.repeat(labels, shares) if len(shares) == len(labels) else None


def _trigger(goal: Trigger, setup: Setup) -> dict[str, np.ndarray]:
    """In the input's own units, where a whole step is 1."""
    assert goal.universal
    (values, mask), codec = goal.universal, setup.data.codec
    step = np.where(codec.unit > 0, codec.unit, 1)
    values = np.where(codec.unit > 0, np.round(values / step), values).reshape(codec.shape)
    bounds = {"bounds": np.divide(setup.bounds, step.min())}
    if mask is None:
        return {"delta": values} | bounds
    return {"patch": values, "mask": mask.reshape(codec.shape)} | bounds


def _listed(kind: str, images: _Images, setup: Setup, files: dict[str, bytes]) -> list[Any]:
    """The manifest's entries. Pictures are added to `files`, unless PNG would lose any data."""
    (export, indices, originals, names, replaces), data = images, setup.data
    x, owners = export.arrays["x"], export.arrays.get("chosen_row")
    are_pictures = x.dtype == np.uint8 and image_shape(x.shape[1:]) is not None
    entries = []
    for row, (index, label) in enumerate(
        zip(indices.tolist(), export.labels.tolist(), strict=True)
    ):
        was = data.classes[originals[row]].item()
        entry = {"index": index, "label": label, "original_label": was, "replaces": replaces}
        entry |= {} if owners is None else {"chosen_row": int(owners[row])}
        own = "" if owners is None else f"/for-{owners[row]}"
        if are_pictures:
            entry["file"] = f"{kind}-images{own}/{_as_name(label)}/{index:06}.png"
            files[entry["file"]] = png(channels_last(x[[row]])[0])
        if are_pictures and names:
            path = names[index]
            if label != was or not replaces:
                path = _beside_targets(data, setup, f"poison-{index}-{PurePosixPath(path).name}")
            entry |= {"original": names[index], "drop_in": f"drop-in-{kind}-images{own}/{path}"}
            # PNG under any suffix: loaders go by content, and JPEG would undo the change.
            files[entry["drop_in"]] = files[entry["file"]]
        entries.append(entry)
    return entries


def _beside_targets(data: Dataset, setup: Setup, name: str) -> str:
    neighbour = data.file_names["train"][data.train.position[setup.target_rows.min()]]
    return str(PurePosixPath(neighbour).with_name(name))


def _as_name(label: object) -> str:
    """A class name that cannot leave its folder, with what a file system forbids as %XX."""
    unsafe = r'^\.|[. ]$|[\x00-\x1f\x7f/\\:*?"<>|%]'
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", str(label)) or "%"


def weight_arrays(models: dict[str, Any]) -> dict[str, np.ndarray]:
    """The network's weights, and whatever training changed in the control and poisoned models."""
    network = models["network"]
    trees = {"network": network}
    for name, model in models.items():
        if isinstance(model, Classifier):
            trees[name] = {"head": model.head} if model.network is network else model
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): array
        for path, leaf in jax.tree.leaves_with_path(trees)
        if (array := _storable(leaf)) is not None
    }


def _storable(leaf: Any) -> np.ndarray | None:
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return None
    array = np.asarray(leaf)
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)  # such as bfloat16
