"""Language models from safetensors, and new ones with random weights."""

import os
from collections.abc import Sequence

import jax
import numpy as np

from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.models import weights
from jaxsec.models.language.architecture import Architecture, Layer
from jaxsec.models.language.chat import read_chat
from jaxsec.models.language.decoder import network
from jaxsec.models.language.families import Family, describe
from jaxsec.models.language.tokenizer import read_tokenizer, train_tokenizer


def load(name: str | os.PathLike[str]) -> LanguageModel:
    """A GPT-2, GPT-NeoX or Llama model in float32, from a `save_pretrained` folder or the hub."""
    folder = weights.locate(name)
    settings = weights.read_config(folder)
    family, shape = describe(settings)
    tokenizer = read_tokenizer(folder, settings)
    tensors = {
        stored.removeprefix(family.prefix): tensor
        for stored, tensor in weights.read_tensors(folder).items()
    }
    empty = network(shape)
    assert empty.initialize
    expected, structure = jax.tree.flatten_with_path(
        jax.eval_shape(empty.initialize, jax.random.key(0))
    )
    params = []
    for keys, like in expected:
        path = tuple(jax.tree_util.keystr(keys, simple=True, separator=".").split("."))
        names = stored_names(family, path)
        if missing := [stored for stored in names if stored not in tensors]:
            raise InputError(f"{name} has no tensor {missing[0]}; save the whole causal model.")
        tensor = np.concatenate([tensors.pop(stored) for stored in names], dtype=np.float32)
        if family.transposed and path[0].startswith("blocks"):
            tensor = tensor.T
        if tensor.shape != like.shape:
            raise InputError(
                f"{names[0]} of {name} has the shape {tensor.shape} where config.json implies "
                f"{like.shape}; save the model again."
            )
        if family.interleaved and path[-2:-1] == ("qkv",):
            by_head = tensor.reshape(shape.heads, 3, shape.head_width, -1)
            tensor = by_head.swapaxes(0, 1).reshape(like.shape)
        params.append(jax.device_put(np.ascontiguousarray(tensor)))
    if spare := sorted(n for n in tensors if n.startswith(f"{family.block}.{len(shape.layers)}.")):
        raise InputError(
            f"{name} has a tensor {spare[0]} that config.json does not imply; save the model again."
        )
    named = weights.read_optional(folder / "tokenizer_config.json")
    special = {
        role: token["content"] if isinstance(token, dict) else token
        for role, token in named.items()
        if role.endswith("_token") and isinstance(token, str | dict)
    }
    chat = read_chat(folder, named, special)
    return LanguageModel(
        empty.with_params(jax.tree.unflatten(structure, params)), tokenizer, os.fspath(name), chat
    )


def stored_names(family: Family, path: tuple[str, ...]) -> list[str]:
    """The tensors of a checkpoint that, joined, are the parameter at `path`."""
    leaf = path[-1].replace("scale", "weight")
    if path[0] in family.outer:
        return [f"{family.outer[path[0]]}.{leaf}"]
    _, block, module, _ = path
    names = family.inner[module]
    return [
        f"{family.block}.{block}.{name}.{leaf}"
        for name in ([names] if isinstance(names, str) else names)
    ]


def create(
    key: jax.Array,
    records: Sequence[str],
    *,
    vocabulary: int = 1024,
    layers: int = 2,
    width: int = 128,
    heads: int = 4,
    context: int = 128,
) -> LanguageModel:
    """A small, untrained GPT-2, with a tokenizer fitted to `records`."""
    tokenizer = train_tokenizer(records, vocabulary)
    shape = Architecture(
        vocabulary=tokenizer.backend.get_vocab_size(),
        context=context,
        layers=(Layer(),) * layers,
        width=width,
        inner_width=4 * width,
        heads=heads,
        shared_heads=heads,
        head_width=width // heads,
        activation="gelu_new",
        epsilon=1e-5,
        tied=True,
        learned_positions=True,
        qkv_bias=True,
        mix_bias=True,
        mlp_bias=True,
        gated=False,
        rms_norm=False,
    )
    empty = network(shape)
    assert empty.initialize
    params = jax.jit(empty.initialize)(key)
    return LanguageModel(empty.with_params(params), tokenizer, f"a new GPT-2 of width {width}")
