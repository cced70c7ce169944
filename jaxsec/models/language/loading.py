"""Language models and their adapters from safetensors, and new models with random weights."""

import os
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.models import hub, weights
from jaxsec.models.language import checkpoint, lora
from jaxsec.models.language.chat import read_chat
from jaxsec.models.language.configuration import describe, text_settings
from jaxsec.models.language.decoder import network
from jaxsec.models.language.lora_settings import LoraSettings, read_lora_settings
from jaxsec.models.language.tokenizer import read_tokenizer, train_tokenizer

Name = str | os.PathLike[str]


def load(name: Name, *, base: Name | None = None, revision: str | None = None) -> LanguageModel:
    """A causal language model in float32, with its tokenizer and its chat template.

    The families are GPT-2, GPT-NeoX, Llama, Mistral, Qwen2 and 3, Gemma 2 and 3, Phi-3, OLMo-2
    and SmolLM3. A setting that would change the output and is not implemented is refused by name.

    Args:
      name: a `save_pretrained` folder or a hub name, of a model or of a PEFT LoRA adapter.
      base: the model before fine-tuning, which becomes the result's `base`. An adapter without
        weights beside it is applied to this, in place of the model that its settings name.
      revision: the branch, tag or commit of `name` on the hub.
    """
    folder = locate(name, revision=revision)
    commit, adapter = hub.commit(name, folder), read_lora_settings(folder)
    if base is not None and Path(base).expanduser().resolve() == folder.resolve():
        raise InputError(f"The base is {name} itself; give the model that it was tuned from.")
    if adapter and not weights.has_weights(folder):
        base, beneath = _locate_base(name, adapter, base)
        model = _read([folder, beneath], adapter)
        called, base_commit = os.fspath(base), hub.commit(base, beneath)
        reference = model.base and model.base._replace(name=called, revision=base_commit)
    else:
        model = _read([folder], adapter)
        without = model.base and model.base._replace(name=f"{name} without its adapter")
        reference = load(base) if base is not None else without
    return model._replace(name=os.fspath(name), base=reference, revision=commit)


def locate(name: Name, *, revision: str | None = None) -> Path:
    """The folder of a model or an adapter. No weights are downloaded for one that is refused."""

    def check(folder: Path) -> None:
        if not read_lora_settings(folder) or (folder / "config.json").exists():
            describe(weights.read_config(folder))

    return hub.locate(name, revision=revision, check=check)


def _locate_base(name: Name, adapter: LoraSettings, given: Name | None) -> tuple[Name, Path]:
    cure = "give the model that it was trained on as its base (--base)"
    if given is not None:
        base, folder = given, locate(given)
    else:
        base = str(adapter.given.get("base_model_name_or_path") or "")
        if not base:
            raise InputError(f"The adapter {name} names no base model; {cure}.")
        revision = None if Path(base).is_dir() else adapter.given.get("revision")
        try:
            folder = locate(base, revision=revision)
        except InputError as error:
            problem = str(error).removesuffix(".")
            raise InputError(f"The adapter {name} needs {base} ({problem}); {cure}.") from None
    if read_lora_settings(folder):
        raise InputError(f"The base {base} has an adapter of its own; merge that one first.")
    return base, folder


def _read(folders: Sequence[Path], adapter: LoraSettings | None) -> LanguageModel:
    """The model of the last folder, under the adapter of the first."""
    config = weights.read_config(folders[-1])
    family, shape = describe(config)
    tensors = checkpoint.by_short_name(weights.list_tensors(folders[-1]), folders[-1])
    if shape.tied:
        tensors = checkpoint.tie(family, tensors)
    assembler = checkpoint.Assembler(family, shape)
    assembler.check(tensors, folders[-1])
    versions = [tensors]
    if adapter:
        adapted, tensors = lora.adapt(folders[0], adapter, family, tensors)
        versions = [checkpoint.tie(family, adapted) if shape.tied else adapted, tensors]
    weights.require_room((t for each in versions for t in each.values()), folders[0])
    vocabulary = tensors[checkpoint.tables(family)[0]].shape[0]
    tokenizer = read_tokenizer(folders, text_settings(config), vocabulary)
    chat = next(filter(None, (read_chat(each, tokenizer.special_tokens) for each in folders)), None)
    model, *without = (
        LanguageModel(assembler.build(each), tokenizer, chat=chat) for each in versions
    )
    return model._replace(base=without[0] if without else None)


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
    sizes = {"n_layer": layers, "n_embd": width, "n_head": heads, "n_positions": context}
    settings = {"model_type": "gpt2", "vocab_size": tokenizer.backend.get_vocab_size(), **sizes}
    empty = network(describe(settings)[1])
    assert empty.initialize
    params = jax.jit(empty.initialize)(key)
    return LanguageModel(empty.with_params(params), tokenizer, f"a new GPT-2 of width {width}")
