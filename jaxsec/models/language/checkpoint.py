"""From a checkpoint's tensors to the decoder's parameters, with each array in memory once."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxsec.core.language import Network
from jaxsec.errors import InputError
from jaxsec.models.language.architecture import Architecture
from jaxsec.models.language.decoder import network
from jaxsec.models.language.families import Family
from jaxsec.models.weights import Stored

Tensors = dict[str, Stored]

HEAD = "lm_head"
_WRAPPERS = re.compile(r"^((base_model|model|language_model|transformer|gpt_neox)\.)*")
_ALIGNMENT = 64  # JAX takes over a buffer that is aligned so, and copies any other
# Masks and frequencies that older versions saved, and parts that no token's logits depend on.
_IRRELEVANT = re.compile(
    r".*\.(attn|attention)\.(masked_)?bias|.*rotary_emb\.inv_freq"
    r"|(vision_tower|multi_modal_projector|v_head|multiple_choice_head)\..*"
)


def short_name(name: str) -> str:
    """A tensor's name without the modules that wrap the decoder, which differ between versions."""
    return re.sub(r"^embed_out\b", HEAD, _WRAPPERS.sub("", name))


def by_short_name(tensors: Tensors, source: object) -> Tensors:
    """The tensors that bear on the logits."""
    found: Tensors = {}
    for name, tensor in tensors.items():
        short = short_name(name)
        if not _IRRELEVANT.fullmatch(short) and found.setdefault(short, tensor) is not tensor:
            raise InputError(f"{source} has two tensors for {short}; save the model again.")
    return found


def tables(family: Family) -> tuple[str, str]:
    """The names of the embeddings and of the output layer's matrix."""
    return f"{family.outer['tokens']}.weight", f"{HEAD}.weight"


def tie(family: Family, tensors: Tensors) -> Tensors:
    """One tensor for both tables, unless they differ: then each is kept, as in transformers."""
    found = [tensors[name] for name in tables(family) if name in tensors]
    if not found or (len(set(found)) == 2 and not np.array_equal(found[0].read(), found[1].read())):
        return tensors
    return tensors | dict.fromkeys(tables(family), found[0])


def stored_modules(family: Family, module: str, layer: int | None = None) -> list[str]:
    """The checkpoint's modules that, stacked, are this module of the decoder."""
    if layer is None:
        return [family.outer[module]]
    return [f"{family.block}.{layer}.{name}" for name in family.inner[module].split()]


@dataclasses.dataclass
class Assembler:
    """Builds networks of one family, which share the arrays that come from the same tensors."""

    family: Family
    shape: Architecture
    _arrays: dict[tuple[Stored, ...], jax.Array] = dataclasses.field(default_factory=dict)

    def check(self, tensors: Tensors, source: object) -> None:
        """Refuse tensors that are missing, unused or of the wrong shape, before any is read."""
        unused = set(tensors)
        for layer, module, leaf, size in self._parameters(
            dataclasses.replace(self.shape, tied=False)
        ):
            names = self._names(layer, module, leaf)
            if missing := [name for name in names if name not in tensors]:
                raise InputError(
                    f"{source} has no tensor {missing[0]}; save the whole causal model."
                )
            shapes = [tensors[name].shape for name in names]
            size = size[::-1] if self.family.transposed and layer is not None else size
            rows = sum(sum(shape[:1]) for shape in shapes)
            if any((rows, *shape[1:]) != size for shape in shapes):
                raise InputError(
                    f"{' with '.join(names)} of {source} has the shape {(rows, *shapes[0][1:])} "
                    f"where config.json implies {size}; save the model again."
                )
            unused -= set(names)
        if unused:
            raise InputError(
                f"{source} has a tensor {min(unused)} that config.json does not imply; save the "
                "causal model again."
            )

    def build(self, tensors: Tensors) -> Network:
        """The network with these tensors, in float32."""
        embeddings, output = (tensors[name] for name in tables(self.family))
        shape = dataclasses.replace(
            self.shape, tied=embeddings is output, vocabulary=embeddings.shape[0]
        )
        params: dict[str, Any] = {"blocks": [{} for _ in shape.layers]}
        for layer, module, leaf, _ in self._parameters(shape):
            owner = (params if layer is None else params["blocks"][layer]).setdefault(module, {})
            owner[leaf] = self._array(tensors, layer, module, leaf)
            # An adapter may give a bias to a layer that had none.
            if leaf == "weight" and set(self._names(layer, module, "bias")) & set(tensors):
                owner["bias"] = self._array(tensors, layer, module, "bias")
        return network(shape).with_params(params)

    def _parameters(self, shape: Architecture) -> Iterator[tuple[Any, str, str, tuple[int, ...]]]:
        for layer in (None, *range(len(shape.layers))):
            modules = shape.outer_shapes() if layer is None else shape.block_shapes()
            for module, leaves in modules.items():
                yield from ((layer, module, leaf, size) for leaf, size in leaves.items())

    def _names(self, layer: int | None, module: str, leaf: str) -> list[str]:
        suffix = "bias" if leaf == "bias" else "weight"
        return [f"{name}.{suffix}" for name in stored_modules(self.family, module, layer)]

    def _array(self, tensors: Tensors, layer: int | None, module: str, leaf: str) -> jax.Array:
        names, matrices = self._names(layer, module, leaf), self._names(layer, module, "weight")
        parts = tuple(
            tensors.get(name) or _zeros(tensors[matrix].shape[0])
            for name, matrix in zip(names, matrices, strict=True)
        )
        if parts not in self._arrays:
            values = [part.read() for part in parts]
            if any(np.issubdtype(value.dtype, np.integer) for value in values):
                raise InputError(f"{names[0]} is quantized; save the model in float32 or bfloat16.")
            if self.family.transposed and layer is not None:
                values = [value.T for value in values]
            array = _stacked(values)
            if self.family.interleaved and module == "qkv":
                by_head = array.reshape(self.shape.heads, 3, self.shape.head_width, -1)
                array[:] = by_head.swapaxes(0, 1).reshape(array.shape)
            if leaf == "scale":
                array += self.family.norm_offset
            self._arrays[parts] = jax.device_put(array)
        return self._arrays[parts]


def _zeros(count: int) -> Stored:
    return Stored((count,), lambda: np.zeros(count, np.float32))


def _stacked(values: Sequence[np.ndarray]) -> np.ndarray:
    shape = (sum(map(len, values)), *values[0].shape[1:])
    room = np.empty(4 * math.prod(shape) + _ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % _ALIGNMENT :][: 4 * math.prod(shape)]
    return np.concatenate(values, out=aligned.view(np.float32).reshape(shape))
