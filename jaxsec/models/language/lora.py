"""Merges a PEFT LoRA adapter into its base's tensors, to give the live adapter's outputs.

LoRA (Hu et al. 2021) makes a matrix `W + scale · B A`. DoRA (Liu et al. 2024) then gives each of
its rows a learned length. Saved modules, biases and trainable tokens replace what was there.
"""

import collections
import re
from pathlib import Path
from typing import NoReturn

import numpy as np

from jaxsec.errors import InputError
from jaxsec.models import weights
from jaxsec.models.language.checkpoint import HEAD, Tensors, by_short_name, short_name, tables
from jaxsec.models.language.families import Family
from jaxsec.models.language.lora_settings import LoraSettings
from jaxsec.models.weights import Stored

_WRAPPER = re.compile(r"\.(base_layer|token_adapter|modules_to_save)(?=\.)")
_PART = re.compile(r"(.+?)\.(lora_.+|trainable_tokens_delta|weight|bias)")


def adapt(
    folder: Path, settings: LoraSettings, family: Family, base: Tensors
) -> tuple[Tensors, Tensors]:
    """The tensors with the adapter and without it. Those that it leaves alone are in both.

    Where the adapter brings another vocabulary, the base's tables are resized to match.
    """
    try:
        return _Merger(folder, settings, family).merge(base)
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, re.error) as error:
        raise InputError(
            f"adapter_config.json in {folder} has a bad setting ({error}); save the adapter again."
        ) from None


class _Merger:
    """Takes each of the adapter's tensors as it uses it, so that none is ignored."""

    def __init__(self, folder: Path, settings: LoraSettings, family: Family) -> None:
        self.folder, self.settings, self.family = folder, settings, family
        stored = weights.list_tensors(folder, "adapter_model")
        self.parts: dict[str, Tensors] = collections.defaultdict(dict)
        for name, tensor in by_short_name(stored, folder).items():
            found = _PART.fullmatch(_WRAPPER.sub("", name))
            if not found:
                self._refuse(f"has a tensor {name} that is not LoRA's")
            if not found[1].endswith(".original_module"):  # a saved copy stands in for it
                self.parts[found[1]][re.sub(r"(?<=.)\.weight$", "", found[2])] = tensor
        if not self.parts:
            self._refuse("has no tensors for the language model")
        # Settings match modules by their full names.
        inner = (f"{family.block}.", f"{family.outer['tokens']}.")
        prefixes = (
            n.removesuffix(short_name(n)) for n in stored if short_name(n).startswith(inner)
        )
        self.prefix = next(prefixes, "model.").removeprefix("base_model.model.")

    def merge(self, base: Tensors) -> tuple[Tensors, Tensors]:
        names = tables(self.family)
        embeddings, head = (name.removesuffix(".weight") for name in names)
        saved = self.parts[embeddings].get("weight") or self.parts[head].get("weight")
        rows = sum((saved or base[names[0]]).shape[:1])
        if base[names[0]] is base[names[1]]:
            self._tie(embeddings, head)
        if rows != base[names[0]].shape[0]:
            if not all("weight" in self.parts[module] for module in (embeddings, head)):
                self._refuse(f"changes the vocabulary's size in only one of {' and '.join(names)}")
            resized = {base[name]: _resized(base[name], rows) for name in names}
            base = base | {name: resized[base[name]] for name in names}
        adapted = dict(base)
        for module in [name.removesuffix(".weight") for name in base if name.endswith(".weight")]:
            adapted |= self._module(module, base)
        for module, parts in self.parts.items():
            if parts:
                self._refuse(f"has a tensor {module}.{min(parts)} that its base has no use for")
        return adapted, base

    def _tie(self, embeddings: str, head: str) -> None:
        """What is written in place reaches both tables. Factors and saved copies reach one."""
        for one, other in ((embeddings, head), (head, embeddings)):
            if "weight" in self.parts[one] and not self.settings.copies(self._full(one)):
                self.parts[other].setdefault("weight", self.parts[one]["weight"])
        if delta := self.parts[embeddings].get("trainable_tokens_delta"):
            self.parts[head].setdefault("trainable_tokens_delta", delta)

    def _module(self, module: str, base: Tensors) -> Tensors:
        parts, full = self.parts[module], self._full(module)
        weight, bias = base[f"{module}.weight"], base.get(f"{module}.bias")
        if "weight" in parts or self.settings.copies(full):
            weight = self._take(module, "weight", weight.shape)
        if bias and "bias" in parts:
            bias = self._take(module, "bias", bias.shape)
        indexed = self.settings.token_indices(full) and module == self.family.outer["tokens"]
        if "trainable_tokens_delta" in parts or indexed:
            weight = self._with_tokens(module, weight)
        has_factors, targeted = any("lora_" in part for part in parts), self.settings.targets(full)
        tying = self.settings.given.get("ensure_weight_tying")
        if targeted is None or (tying and f"{module}.weight" in tables(self.family)):
            targeted = has_factors
        if targeted and len(weight.shape) == 2:
            weight, bias = self._with_factors(module, weight, bias)
        return {f"{module}.weight": weight} | ({f"{module}.bias": bias} if bias else {})

    def _with_tokens(self, module: str, table: Stored) -> Stored:
        owners = self._full(module), self._full(self.family.outer["tokens"])
        indices: list[int] = next(filter(None, map(self.settings.token_indices, owners)), [])
        rows = self._take(module, "trainable_tokens_delta", (len(indices), table.shape[1]))
        if not all(isinstance(index, int) and 0 <= index < table.shape[0] for index in indices):
            self._refuse("has trainable_token_indices outside its base's vocabulary")

        def read() -> np.ndarray:
            values = _float32(table)
            values[indices] = _float32(rows)
            return values

        return Stored(table.shape, read)

    def _with_factors(
        self, module: str, weight: Stored, bias: Stored | None
    ) -> tuple[Stored, Stored | None]:
        is_table = module in (self.family.outer["tokens"], self.family.outer.get("places"))
        # PEFT goes by the kind of layer, whatever `fan_in_fan_out` says.
        transposed = is_table or (self.family.transposed and module != HEAD)
        outputs, inputs = weight.shape[::-1] if transposed else weight.shape
        stem, given = "lora_embedding" if is_table else "lora", self.settings.given
        first = self.parts[module].get(f"{stem}_A")
        rank = max((*first.shape[:1], 1)) if first else 1
        down = self._take(module, f"{stem}_A", (rank, inputs))
        up = self._take(module, f"{stem}_B", (outputs, rank))
        dora = given.get("use_dora")
        lengths = self._take(module, "lora_magnitude_vector", (outputs,)) if dora else None
        scale = float(self.settings.scale(self._full(module), rank))

        def read() -> np.ndarray:
            values = _float32(weight)
            matrix = values.T if transposed else values
            matrix += (scale * _float32(up)) @ _float32(down)
            if lengths:
                matrix *= (_float32(lengths) / np.linalg.norm(matrix, axis=1))[:, None]
            return values

        if given.get("lora_bias") and not is_table and module != HEAD:
            old, added = bias, self._take(module, "lora_B.bias", (outputs,))
            bias = Stored(
                (outputs,), lambda: scale * _float32(added) + (_float32(old) if old else 0)
            )
        return Stored(weight.shape, read), bias

    def _take(self, module: str, part: str, shape: tuple[int, ...]) -> Stored:
        tensor = self.parts[module].pop(part, None)
        if tensor is None:
            self._refuse(f"has no tensor {module}.{part}, which adapter_config.json implies")
        if tensor.shape != shape:
            self._refuse(f"has {module}.{part} of shape {tensor.shape}, and its base needs {shape}")
        return tensor

    def _full(self, module: str) -> str:
        return module if module == HEAD else self.prefix + module

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(
            f"The adapter in {self.folder} {cause}; give the base that it was trained on, or save "
            "it again."
        )


def _float32(tensor: Stored) -> np.ndarray:
    return tensor.read().astype(np.float32)


def _resized(table: Stored, rows: int) -> Stored:
    """Cut short, or with the mean of the old rows for each token that the base never had."""

    def read() -> np.ndarray:
        kept = _float32(table)[:rows]
        return np.vstack([kept, np.tile(kept.mean(0), (rows - len(kept), 1))])

    return Stored((rows, *table.shape[1:]), read)
