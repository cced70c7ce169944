"""What a PEFT adapter's `adapter_config.json` says, and which of its settings are refused."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

from jaxsec.errors import InputError
from jaxsec.models import weights

# Either implemented, or without effect on a trained adapter's output.
_KNOWN = set(
    """alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying eva_config
    exclude_modules fan_in_fan_out inference_mode layers_pattern layers_to_transform lora_alpha
    lora_bias lora_dropout megatron_core modules_to_save peft_version qalora_group_size r
    rank_pattern revision runtime_config target_modules trainable_token_indices use_dora
    use_rslora""".split()  # noqa: SIM905
)
_CHOICES: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM", None),
    # The others change the base's weights as they begin, or how the factors are used.
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
}
_METHODS = {
    "pissa": "PiSSA",
    "olora": "OLoRA",
    "loftq": "LoftQ",
    "corda": "CorDA",
    "alora": "aLoRA",
}


@dataclasses.dataclass(frozen=True)
class LoraSettings:
    """An adapter's settings. A `module` is a full name, such as `model.layers.0.mlp.up_proj`."""

    given: dict[str, Any]

    def scale(self, module: str, rank: int) -> float:
        """`alpha / r`, or `alpha / √r` for rank-stabilised LoRA (Kalajdzievski 2023)."""
        patterns = self.given.get("alpha_pattern") or {}
        alphas = (alpha for key, alpha in patterns.items() if re.match(rf"(.*\.)?({key})$", module))
        alpha = next(alphas, self.given.get("lora_alpha", 8))
        return alpha / (math.sqrt(rank) if self.given.get("use_rslora") else rank)

    def targets(self, module: str) -> bool | None:
        """Whether PEFT gives this module low-rank factors, or `None` if the file does not say."""
        targets, layers = self.given.get("target_modules"), self.given.get("layers_to_transform")
        if targets in (None, "all-linear"):
            return None
        saved = any(f".{name}." in f".{module}." for name in self._saved())
        if saved or _matches(self.given.get("exclude_modules") or (), module):
            return False
        if layers not in (None, []) and not isinstance(targets, str) and module not in targets:
            index = re.search(r"\.(\d+)\.", module)
            if not index or int(index[1]) not in (layers if isinstance(layers, list) else [layers]):
                return False
        return _matches(targets, module)

    def copies(self, module: str) -> bool:
        """Whether a copy of this module was trained whole, apart from any that it is tied to."""
        return _matches(self._saved(), module)

    def token_indices(self, module: str) -> Any:
        """The rows of this table that were trained."""
        indices = self.given.get("trainable_token_indices")
        if isinstance(indices, dict):
            return next((rows for name, rows in indices.items() if module.endswith(name)), None)
        return indices

    def _saved(self) -> tuple[str, ...]:
        return tuple(self.given.get("modules_to_save") or ())


def read_lora_settings(folder: Path) -> LoraSettings | None:
    """The settings of the folder's adapter, if it has one."""
    path = folder / "adapter_config.json"
    if not path.exists() and not any(folder.glob("adapter_model.*")):
        return None
    given = {"peft_type": None} | weights.read_json(path)
    for name, value in given.items():
        # PEFT writes every setting that it has, and those not in use are empty.
        if value not in _CHOICES[name] if name in _CHOICES else value and name not in _KNOWN:
            text = f"{name} {value}".lower()
            method = "".join(f" ({each})" for key, each in _METHODS.items() if key in text)
            raise InputError(
                f"The adapter sets {name} to {value!r:.80}{method}, which is not implemented; "
                "merge it with PEFT's merge_and_unload, and give the merged model."
            )
    return LoraSettings(given)


def _matches(pattern: Any, module: str) -> bool:
    if isinstance(pattern, str):
        return bool(re.fullmatch(pattern, module))
    return any(f".{module}".endswith(f".{name}") for name in pattern)
