"""Images as class folders of PNG files, and trained weights as named arrays."""

import re
from typing import Any

import jax
import numpy as np

from jaxsec.core.dataset import Export
from jaxsec.core.images import channels_last, image_shape
from jaxsec.kernels.backdoor.head import Classifier
from jaxsec.report.blocks import png


def class_folders(folder: str, export: Export, indices: np.ndarray) -> dict[str, bytes]:
    """`folder/CLASS/INDEX.png` for each image, or nothing if PNG would lose any of the data."""
    x = export.arrays["x"]
    if x.dtype != np.uint8 or image_shape(x.shape[1:]) is None:
        return {}
    rows = zip(channels_last(x), export.labels.tolist(), indices.tolist(), strict=True)
    return {
        f"{folder}/{_as_name(label)}/{index:06}.png": png(image) for image, label, index in rows
    }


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
