"""Builds a saved transformers or timm model in PyTorch, from its settings and safetensors alone.

The libraries' own loaders are never given the folder, since its files could send them to a
pickle, to another model or to code on the hub.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from jaxsec.errors import InputError, users_code
from jaxsec.models import weights
from jaxsec.models.adapters.pytorch.capture import seeded
from jaxsec.models.vision.preprocessing import Preprocessing, timm_preprocessing
from jaxsec.models.vision.processors import processor_preprocessing

_TIMM_LOADERS = ("pretrained", "checkpoint", "cache_dir")


class Saved(NamedTuple):
    name: str
    module: nn.Module
    fresh: Callable[[], nn.Module]
    has_head: bool
    preprocessing: Preprocessing


def from_timm(source: object, folder: Path, image_size: int | None) -> Saved:
    import timm

    config = weights.read_config(folder)
    name, settings = str(config["architecture"]), config.get("pretrained_cfg", config)
    options = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    options |= config.get("model_args") or {}
    if ":" in name or not timm.is_model(name):
        raise InputError(f"timm has no architecture {name}; upgrade timm, or check {source}.")
    if loaders := [key for key in options if key.startswith(_TIMM_LOADERS)]:
        raise InputError(f"{source} sets {loaders[0]}, which would load other files; remove it.")
    preprocessing = timm_preprocessing(settings, image_size)
    if settings.get("fixed_input_size") and list(preprocessing.size) != settings["input_size"][1:]:
        raise InputError(f"{name} takes only {settings['input_size'][-1]} pixels; drop the size.")
    fresh = functools.partial(timm.create_model, name, pretrained=False, **options)
    with seeded(0), users_code(f"{source} is not a whole {name}", "save it again with timm"):
        module = fresh()
        module.load_state_dict(_tensors(folder))
    return Saved(name, module, fresh, bool(module.num_classes), preprocessing)


def transformers_class(source: object, settings: dict[str, Any]) -> tuple[Any, Any, bool]:
    """The model's class and configuration, and whether it is a classifier."""
    import transformers
    from transformers.models.auto import modeling_auto as auto

    kind = str(settings.get("model_type"))
    known = {*auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES}
    if kind not in known | {*auto.MODEL_FOR_BACKBONE_MAPPING_NAMES} or kind.startswith("timm"):
        raise InputError(
            f"{source} is a {kind}, which is not an image classifier or backbone that transformers "
            "knows; give one such as ViT, DINOv2, ResNet or ConvNeXt, or use MODULE:FACTORY."
        )
    # An attention implementation can name code on the hub.
    settings = {key: value for key, value in settings.items() if "_implementation" not in key}
    saved_as = "".join(settings.get("architectures") or ())
    with _silent(), users_code(f"The settings of {source} are not valid", "save it again"):
        config = transformers.AutoConfig.for_model(**settings)
        config._attn_implementation = "eager"
        if "ForImageClassification" in saved_as:
            found = auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
            classes: Any = found if isinstance(found, tuple) else (found,)
            return next((c for c in classes if c.__name__ == saved_as), classes[0]), config, True
        config = getattr(config, "vision_config", config)
        return auto.MODEL_MAPPING[type(config)], config, False


def from_transformers(source: object, folder: Path, image_size: int | None) -> Saved:
    model_class, config, classifies = transformers_class(source, weights.read_config(folder))
    with _silent():
        preprocessing = processor_preprocessing(source, folder, config, image_size)
    problem = f"The weights of {source} do not fit a {model_class.__name__}"
    with _silent(), seeded(0), users_code(problem, "save it again"):
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=_tensors(folder),
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
        )
    missing = sorted(report["missing_keys"])
    pooled = not any(name.startswith("pooler.") for name in missing)
    if missing := [name for name in missing if not name.startswith("pooler.")]:
        raise InputError(f"{problem}: {missing[0]} is missing; save it again.")
    trained_at = getattr(config, "image_size", None)
    resized = preprocessing.size != (trained_at, trained_at)

    def fresh() -> nn.Module:
        return _as_one_tensor(model_class(config), pooled, resized)

    module = _as_one_tensor(model, pooled, resized)
    has_head = classifies and config.num_labels > 0
    return Saved(config.model_type, module, fresh, has_head, preprocessing)


def _as_one_tensor(model: nn.Module, pooled: bool, resized: bool) -> nn.Module:
    """Makes the model return its logits or pooled features. Its layers keep their names."""
    options = {"return_dict": True}
    if resized and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        options["interpolate_pos_encoding"] = True
    has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def result(_: nn.Module, inputs: Any, output: Any) -> torch.Tensor:
        if "logits" in output:
            return output.logits
        if pooled and "pooler_output" in output:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if has_class_token else hidden.mean(1)

    model.register_forward_pre_hook(
        lambda _, args, kwargs: ((), {"pixel_values": args[0], **options}), with_kwargs=True
    )
    model.register_forward_hook(result)
    return model


def _tensors(folder: Path) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in weights.read_tensors(folder).items()}


@contextlib.contextmanager
def _silent() -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
